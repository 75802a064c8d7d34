/* A tar in memory, through the scan and the search for splits and classes. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/arrange.h"
#include "data/index/scan.h"
#include "fuzz/target.h"

/* Mutations would otherwise hardly ever get past a header's checksum. */
static void repair_checksums(uint8_t *data, size_t size) {
    enum { CHECKSUM = 148, MAGIC = 257 };
    for (uint8_t *block = data; block + TAR_BLOCK_BYTES <= data + size; block += TAR_BLOCK_BYTES) {
        if (block[MAGIC] != 'u')
            continue;
        memset(block + CHECKSUM, ' ', 8);
        unsigned sum = 0;
        for (int i = 0; i < TAR_BLOCK_BYTES; i++)
            sum += block[i];
        snprintf((char *)block + CHECKSUM, 7, "%06o", sum);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *archive = malloc(size + 1);
    memcpy(archive, data, size);
    repair_checksums(archive, size);
    for (int variant = 0; variant < 2; variant++) {
        Store store = {.listing.root = strdup("fuzz.tar")};
        Listing *listing = &store.listing;
        ArchiveScanner scanner = {listing, &(convoy_dataset_choices){0}};
        TarReader reader = {.path = "fuzz.tar", .memory = archive, .end = (int64_t)size};
        convoy_error err;
        if (cvy_listing_stamp(listing, "", &(struct stat){0}, &err) == CONVOY_OK &&
            cvy_scan_members(&scanner, &reader, variant ? "shards/val.tar" : NULL, &err) == CONVOY_OK) {
            cvy_listing_sort(listing, 0);
            convoy_dataset set = {.store = &store, .samples = listing->entries};
            Reading reading = {&set, {.path = "fuzz.tar", .split = (convoy_split)variant}};
            bool arranged = cvy_dataset_arrange(&reading, NULL, &err) == CONVOY_OK;
            assert(!arranged || set.samples.count > 0);
            for (int64_t i = 0; arranged && i < set.samples.count; i++) {
                const Entry *sample = &set.samples.items[i];
                assert(sample->offset < 0 || sample->offset + sample->size_bytes <= (int64_t)size);
                assert(sample->label >= 0 && sample->label < set.classes.count);
                assert(!strstr(cvy_entry_name(listing, sample), "/../"));
            }
            cvy_class_names_release(&set.classes);
            cvy_class_names_release(&set.splits);
            free(set.unread_file);
        }
        cvy_listing_release(listing);
    }
    free(archive);
    return 0;
}
