/* The life of a data set, and what it tells of itself. */
#include "data/index/set.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "base/sizes.h"

convoy_status cvy_dataset_create(Store *store, const convoy_logger *logger, convoy_dataset **out,
                                 convoy_error *err) {
    convoy_dataset *dataset = calloc(1, sizeof *dataset);
    if (dataset)
        dataset->store = store ? store : calloc(1, sizeof *store);
    if (!dataset || !dataset->store) {
        free(dataset);
        return CVY_OUT_OF_MEMORY(err);
    }
    dataset->store->users++;
    if (logger)
        dataset->logger = *logger;
    *out = dataset;
    return CONVOY_OK;
}

static void release_store(Store *store) {
    if (--store->users > 0)
        return;
    for (int64_t i = 0; store->descriptors && i < store->listing.stamps.count; i++)
        if (store->descriptors[i] >= 0)
            close(store->descriptors[i]);
    free(store->descriptors);
    cvy_listing_release(&store->listing);
    free(store);
}

void convoy_dataset_destroy(convoy_dataset *dataset) {
    if (!dataset)
        return;
    for (int64_t i = 0; dataset->failure_count > 0 && i < dataset->samples.count; i++)
        free(dataset->failures[i]);
    free(dataset->failures);
    free(dataset->samples.items);
    free(dataset->unread_file);
    free(dataset->digests);
    cvy_class_names_release(&dataset->classes);
    cvy_class_names_release(&dataset->splits);
    release_store(dataset->store);
    free(dataset);
}

void cvy_dataset_refresh_fingerprint(convoy_dataset *dataset) {
    const Listing *listing = &dataset->store->listing;
    uint64_t hash = 0;
    for (int64_t i = 0; i < dataset->samples.count; i++) {
        const Entry *sample = &dataset->samples.items[i];
        const char *name =
            basename(cvy_name_in_pass(listing, dataset->samples.items, dataset->samples.count, i));
        hash = cvy_hash(hash + (uint32_t)sample->label, name, strlen(name));
    }
    for (int64_t i = 0; i < dataset->classes.count; i++)
        hash = cvy_hash(hash, dataset->classes.items[i], strlen(dataset->classes.items[i]) + 1);
    dataset->fingerprint = hash;
}

convoy_status cvy_dataset_seal(convoy_dataset *dataset, convoy_error *err) {
    dataset->failures = calloc((size_t)dataset->samples.count + 1, sizeof *dataset->failures);
    cvy_dataset_refresh_fingerprint(dataset);
    return dataset->failures ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

convoy_dataset_info convoy_dataset_describe(const convoy_dataset *dataset) {
    const Listing *listing = &dataset->store->listing;
    return (convoy_dataset_info){.count = dataset->samples.count,
                                 .class_count = (int)dataset->classes.count,
                                 .class_names = (const char *const *)dataset->classes.items,
                                 .image_size = (int)cvy_min(listing->raw.width, listing->raw.height),
                                 .has_val = dataset->has_val,
                                 .fingerprint = dataset->fingerprint,
                                 .format = dataset->format};
}

const char *convoy_dataset_split(const convoy_dataset *dataset) {
    return convoy_dataset_split_at(dataset, dataset->split);
}

const char *convoy_dataset_split_at(const convoy_dataset *dataset, int index) {
    return index >= 0 && index < dataset->splits.count ? dataset->splits.items[index] : NULL;
}

int convoy_dataset_label(const convoy_dataset *dataset, int64_t sample) {
    return dataset->samples.items[sample].label;
}

const char *convoy_dataset_name(const convoy_dataset *dataset, int64_t sample, char *buffer,
                                size_t buffer_bytes) {
    const Listing *listing = &dataset->store->listing;
    const Entry *entry = &dataset->samples.items[sample];
    const char *name = cvy_entry_name(listing, entry);
    char path[PATH_MAX];
    if (listing->raw.channels) {
        int64_t header_bytes = listing->raw.pixels.items[3] * 4 + 4;
        snprintf(buffer, buffer_bytes, "%s:%" PRId64, listing->root,
                 (entry->offset - header_bytes) / entry->size_bytes);
    } else if (entry->archive == LOOSE_FILE) {
        snprintf(buffer, buffer_bytes, "%s", cvy_listing_path(listing, name, path));
    } else {
        const Stamp *archive = &listing->stamps.items[entry->archive];
        snprintf(buffer, buffer_bytes, "%s:%s",
                 cvy_listing_path(listing, listing->paths.items + archive->path, path),
                 name + strnlen(name, archive->prefix_bytes));
    }
    return buffer;
}
