/* Opening data sets. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/idx.h"
#include "data/index/scan.h"
#include "data/index/set.h"

/* The usual limit is 1024 open files for the whole process. */
enum { MAX_OPEN_ARCHIVES = 128 };

void convoy_dataset_options_init(convoy_dataset_options *options) {
    *options = (convoy_dataset_options){.struct_size = sizeof *options, .write_index = true};
}

static convoy_status open_archives(convoy_dataset *dataset, convoy_error *err) {
    Store *store = dataset->store;
    const Listing *listing = &store->listing;
    store->descriptors = malloc((size_t)listing->stamps.count * sizeof(int));
    if (!store->descriptors)
        return CVY_OUT_OF_MEMORY(err);
    memset(store->descriptors, -1, (size_t)listing->stamps.count * sizeof(int));
    for (int64_t i = 0, opened = 0; i < dataset->samples.count && opened < MAX_OPEN_ARCHIVES; i++) {
        int32_t archive = dataset->samples.items[i].archive;
        if (archive == LOOSE_FILE || store->descriptors[archive] >= 0)
            continue;
        char path[PATH_MAX];
        cvy_listing_path(listing, listing->paths.items + listing->stamps.items[archive].path, path);
        store->descriptors[archive] = open(path, O_RDONLY | O_CLOEXEC);
        if (store->descriptors[archive] < 0)
            return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
        opened++;
    }
    return CONVOY_OK;
}

static void take_entries(convoy_dataset *dataset) {
    dataset->samples = dataset->store->listing.entries;
    dataset->store->listing.entries = (Entries){0};
}

/* A validation set would otherwise hold on to all the names of the training set beside it. */
static convoy_status drop_unused_names(convoy_dataset *dataset, convoy_error *err) {
    Listing *listing = &dataset->store->listing;
    Strings used = {0};
    convoy_status status = CONVOY_OK;
    for (int64_t i = 0; status == CONVOY_OK && i < dataset->samples.count; i++) {
        Entry *sample = &dataset->samples.items[i];
        status = cvy_strings_add(&used, cvy_entry_name(listing, sample), "", &sample->name, err);
    }
    free(listing->names.items);
    listing->names = used;
    Entry *fitted = realloc(dataset->samples.items, (size_t)(dataset->samples.count + 1) * sizeof(Entry));
    if (fitted)
        dataset->samples = (Entries){fitted, dataset->samples.count, dataset->samples.count + 1};
    return status;
}

static convoy_status fill(convoy_dataset *dataset, const convoy_dataset_options *options, convoy_error *err) {
    Listing *listing = &dataset->store->listing;
    char images[PATH_MAX];
    if (cvy_idx_locate(options->path, options->split, images, &dataset->has_val)) {
        dataset->format = "idx";
        CVY_TRY(cvy_idx_open(images, options->split == CONVOY_SPLIT_VAL ? options->val_labels : NULL, listing,
                             err));
    } else {
        CVY_TRY(cvy_listing_open(options->path, options->write_index, &options->logger, listing, err));
        dataset->format = listing->numbered ? "webdataset" : listing->in_archives ? "tar" : "folders";
    }
    take_entries(dataset);
    int64_t listed = dataset->samples.count;
    CVY_TRY(cvy_dataset_arrange(dataset, options, err));
    if (dataset->samples.count < listed / 4)
        CVY_TRY(drop_unused_names(dataset, err));
    if (listing->in_archives)
        CVY_TRY(open_archives(dataset, err));
    return cvy_dataset_seal(dataset, err);
}

static convoy_status keep_if_ok(convoy_status status, convoy_dataset **out) {
    if (status != CONVOY_OK) {
        convoy_dataset_destroy(*out);
        *out = NULL;
    }
    return status;
}

convoy_status convoy_dataset_open(const convoy_dataset_options *options, convoy_dataset **out,
                                  convoy_error *err) {
    *out = NULL;
    if (options->struct_size != sizeof *options)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "call convoy_dataset_options_init first, from this version's header");
    if (!options->path || !*options->path)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "no data set was named; give --data PATH");
    CVY_TRY(cvy_dataset_create(NULL, &options->logger, out, err));
    return keep_if_ok(fill(*out, options, err), out);
}

static convoy_status add_path(convoy_dataset *dataset, const char *path, convoy_error *err) {
    Listing *listing = &dataset->store->listing;
    struct stat status;
    if (stat(path, &status) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return cvy_listing_add(listing, path, "", (Entry){.archive = LOOSE_FILE}, err);
    int64_t first = listing->entries.count, kept = first;
    CVY_TRY(cvy_scan_folder(listing, path, NULL, &dataset->logger, err));
    cvy_listing_sort(listing, first);
    for (int64_t i = first; i < listing->entries.count; i++)
        if (!cvy_ends_with(cvy_entry_name(listing, &listing->entries.items[i]), "/")) {
            listing->entries.items[i].label = 0;
            listing->entries.items[kept++] = listing->entries.items[i];
        }
    listing->entries.count = kept;
    return kept > first ? CONVOY_OK : CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s holds no images", path);
}

static convoy_status fill_from_files(convoy_dataset *dataset, const char *const *paths, int count,
                                     convoy_error *err) {
    dataset->format = "files";
    dataset->store->listing.root = strdup("");
    if (!dataset->store->listing.root)
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < count; i++)
        CVY_TRY(add_path(dataset, paths[i], err));
    take_entries(dataset);
    return cvy_dataset_seal(dataset, err);
}

convoy_status convoy_dataset_from_files(const char *const *paths, int count, const convoy_logger *logger,
                                        convoy_dataset **out, convoy_error *err) {
    *out = NULL;
    if (count < 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "no images were named; give files or folders");
    CVY_TRY(cvy_dataset_create(NULL, logger, out, err));
    return keep_if_ok(fill_from_files(*out, paths, count, err), out);
}
