/* Label tables and devkit archives, which are read from a path, against a few images. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/index/arrange.h"
#include "data/index/table.h"
#include "fuzz/target.h"

static void label_images(const char *path, bool is_the_data) {
    static const char *const names[] = {"test/val_3.JPEG", "train/a b.png", "train/val_1.JPEG",
                                        "val/val_1.JPEG", "val/val_2.JPEG"};
    convoy_dataset *set;
    if (cvy_dataset_create(NULL, NULL, &set, NULL) != CONVOY_OK)
        return;
    Listing *listing = &set->store->listing;
    listing->root = strdup("images");
    for (int i = 0; i < CVY_COUNT_OF(names); i++)
        cvy_listing_add(listing, names[i], "", (Entry){.archive = LOOSE_FILE, .label = NO_LABEL}, NULL);
    set->samples = listing->entries;
    listing->entries = (Entries){0};
    Reading reading = {
        set,
        {.path = path, .split = is_the_data ? CONVOY_SPLIT_TRAIN : CONVOY_SPLIT_VAL, .val_labels = path}};
    TextTable table = {0};
    bool is_labelled = (!is_the_data || cvy_table_read(path, &table, NULL) == CONVOY_OK) &&
                       cvy_dataset_arrange(&reading, is_the_data ? &table : NULL, NULL) == CONVOY_OK;
    assert(!is_labelled || set->samples.count > 0);
    for (int64_t i = 0; is_labelled && i < set->samples.count; i++)
        assert(set->samples.items[i].label >= 0 && set->samples.items[i].label < set->classes.count);
    cvy_text_release(&table);
    convoy_dataset_destroy(set);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int file = memfd_create("labels", 0);
    ssize_t written = write(file, data, size);
    assert(written == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    label_images(path, false);
    label_images(path, true);
    close(file);
    return 0;
}
