/* Opening data sets. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/arrange.h"
#include "data/index/idx.h"
#include "data/index/labels.h"
#include "data/index/scan.h"
#include "data/index/splits.h"
#include "data/index/table.h"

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

static convoy_status read_idx(Reading *reading, bool is_pair, convoy_error *err) {
    convoy_dataset *dataset = reading->set;
    const convoy_dataset_options *options = &reading->options;
    const char *wanted = reading->choices.split;
    convoy_split split = options->split;
    if (wanted && !cvy_is_none(wanted)) {
        SplitRole role = strcmp(wanted, "t10k") == 0 ? ROLE_TEST : cvy_exact_role(wanted, strlen(wanted));
        if (!role || !is_pair)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has no split '%.40s'; leave out `split`",
                            options->path, wanted);
        split = role == ROLE_TRAIN ? CONVOY_SPLIT_TRAIN : CONVOY_SPLIT_VAL;
    }
    char images[PATH_MAX];
    cvy_idx_locate(options->path, split, images, &dataset->has_val);
    CVY_TRY(cvy_class_names_copy(&dataset->splits, (const char *[]){"train", "t10k"}, is_pair ? 2 : 0, false,
                                 err));
    dataset->split = is_pair && split == CONVOY_SPLIT_VAL;
    dataset->format = "idx";
    CVY_TRY(cvy_idx_open(images, split == CONVOY_SPLIT_VAL ? options->val_labels : NULL,
                         &dataset->store->listing, err));
    take_entries(dataset);
    return cvy_label_by_index(dataset, err);
}

/* `table` has been read, or is NULL. */
static convoy_status read_files(Reading *reading, TextTable *table, convoy_error *err) {
    convoy_dataset *dataset = reading->set;
    Listing *listing = &dataset->store->listing;
    convoy_dataset_options where = reading->options;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(basename(where.path) - where.path), where.path);
    if (table)
        where.path = reading->choices.images ? reading->choices.images : *folder ? folder : ".";
    CVY_TRY(cvy_listing_open(
        &where, table ? &(convoy_dataset_choices){.label_column = "none"} : &reading->choices, listing, err));
    if (table)
        CVY_TRY(cvy_table_add_outsiders(table, listing, err));
    dataset->format = table ? "table" : listing->in_archives ? "tar" : "folders";
    take_entries(dataset);
    int64_t listed = dataset->samples.count;
    CVY_TRY(cvy_dataset_arrange(reading, table, err));
    for (int i = 0; i < dataset->splits.count; i++)
        dataset->has_val |=
            cvy_split_role(dataset->splits.items[i], strlen(dataset->splits.items[i])) == ROLE_VAL &&
            dataset->splits.count > 1 && (i != dataset->split || where.split == CONVOY_SPLIT_VAL);
    for (int64_t i = 0; reading->choices.without_labels && i < dataset->samples.count; i++)
        dataset->samples.items[i].label = 0;
    if (dataset->samples.count < listed / 4)
        CVY_TRY(drop_unused_names(dataset, err));
    return listing->in_archives ? open_archives(dataset, err) : CONVOY_OK;
}

static void tell_findings(const Reading *reading) {
    const convoy_dataset *dataset = reading->set;
    char classes[256] = "", splits[400] = "";
    if (dataset->classes.count > 0)
        snprintf(classes, sizeof classes, " in %" PRId64 " class%s (%s)", dataset->classes.count,
                 dataset->classes.count == 1 ? "" : "es", cvy_names_text(&dataset->classes).text);
    if (dataset->splits.count > 0)
        snprintf(splits, sizeof splits, " the split '%.80s' (of %s) has", convoy_dataset_split(dataset),
                 cvy_names_text(&dataset->splits).text);
    cvy_log(&dataset->logger, CONVOY_LOG_INFO, "%s:%s %" PRId64 " image%s%s%s%s", reading->options.path,
            splits, dataset->samples.count, dataset->samples.count == 1 ? "" : "s", classes,
            *reading->folder ? ", below " : "", reading->folder);
}

static convoy_status fill(Reading *reading, convoy_error *err) {
    const char *path = reading->options.path;
    char images[PATH_MAX];
    bool is_pair;
    struct stat file;
    if (cvy_idx_locate(path, CONVOY_SPLIT_TRAIN, images, &is_pair)) {
        CVY_TRY(read_idx(reading, is_pair, err));
    } else if (cvy_is_table(path) && !(stat(path, &file) == 0 && S_ISDIR(file.st_mode))) {
        TextTable table = {0};
        convoy_status status = cvy_table_read(path, &table, err);
        if (status == CONVOY_OK)
            status = read_files(reading, &table, err);
        cvy_text_release(&table);
        CVY_TRY(status);
    } else {
        CVY_TRY(read_files(reading, NULL, err));
    }
    tell_findings(reading);
    CVY_TRY(cvy_warn_of_lookalikes(reading->set, err));
    return cvy_dataset_seal(reading->set, err);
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
    return convoy_dataset_open_with(options, NULL, out, err);
}

convoy_status convoy_dataset_open_with(const convoy_dataset_options *options,
                                       const convoy_dataset_choices *choices, convoy_dataset **out,
                                       convoy_error *err) {
    *out = NULL;
    if (choices && choices->struct_size != sizeof *choices)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "set the choices' struct_size, from this version's header");
    if (options->struct_size != sizeof *options)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "call convoy_dataset_options_init first, from this version's header");
    if (!options->path || !*options->path)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "no data set was named; give `data=PATH`");
    CVY_TRY(cvy_dataset_create(NULL, &options->logger, out, err));
    Reading reading = {*out, *options, choices ? *choices : (convoy_dataset_choices){0}};
    if (reading.choices.validates_training && !cvy_is_none(reading.choices.split))
        reading.choices.split = NULL; /* it names the split that is trained on */
    return keep_if_ok(fill(&reading, err), out);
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
    for (int64_t i = first; i < listing->entries.count; i++) {
        const char *name = cvy_entry_name(listing, &listing->entries.items[i]);
        if (listing->entries.items[i].label == SIDE_FILE && cvy_archive_stem_bytes(name))
            cvy_log(&dataset->logger, CONVOY_LOG_WARNING,
                    "%s is an archive, and is not read; unpack it to have its images", name);
    }
    for (int64_t i = first; i < listing->entries.count; i++)
        if (listing->entries.items[i].label == NO_LABEL) {
            listing->entries.items[i].label = 0;
            listing->entries.items[kept++] = listing->entries.items[i];
        }
    listing->entries.count = kept;
    if (kept > first)
        cvy_log(&dataset->logger, CONVOY_LOG_INFO, "%s: %" PRId64 " image%s", path, kept - first,
                kept - first == 1 ? "" : "s");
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
