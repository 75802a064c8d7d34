#include "data/index/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void cvy_listing_release(Listing *listing) {
    free(listing->root);
    free(listing->entries.items);
    free(listing->names.items);
    free(listing->paths.items);
    free(listing->labels.items);
    free(listing->stamps.items);
    free(listing->raw.pixels.items);
    *listing = (Listing){0};
}

const char *cvy_listing_path(const Listing *listing, const char *relative, char path[PATH_MAX]) {
    bool needs_slash = *listing->root && *relative && *relative != '/' && !cvy_ends_with(listing->root, "/");
    snprintf(path, PATH_MAX, "%s%s%s", *relative == '/' ? "" : listing->root, needs_slash ? "/" : "",
             relative);
    return path;
}

convoy_status cvy_strings_add(Strings *strings, const char *first, const char *second, uint32_t *position,
                              convoy_error *err) {
    int64_t end = strings->count + (int64_t)(strlen(first) + strlen(second)) + 1;
    if (end > UINT32_MAX)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the file names add up to more than 4 GiB; split the data set");
    if (!CVY_RESERVE(*strings, end))
        return CVY_OUT_OF_MEMORY(err);
    stpcpy(stpcpy(strings->items + strings->count, first), second);
    if (position)
        *position = (uint32_t)strings->count;
    strings->count = end;
    return CONVOY_OK;
}

convoy_status cvy_listing_add(Listing *listing, const char *prefix, const char *name, Entry entry,
                              convoy_error *err) {
    CVY_TRY(cvy_strings_add(&listing->names, prefix, name, &entry.name, err));
    return CVY_PUSH(listing->entries, entry) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static int64_t nanoseconds(struct timespec time) {
    /* Unsigned, because a file's time can be set to any year. */
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

Stamp cvy_stamp_of(const struct stat *status) {
    return (Stamp){status->st_size, nanoseconds(status->st_mtim), nanoseconds(status->st_ctim)};
}

convoy_status cvy_listing_stamp(Listing *listing, const char *relative, const struct stat *status,
                                convoy_error *err) {
    Stamp stamp = cvy_stamp_of(status);
    CVY_TRY(cvy_strings_add(&listing->paths, relative, "", &stamp.path, err));
    return CVY_PUSH(listing->stamps, stamp) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static int compare_entries(const void *left, const void *right, void *listing) {
    const Entry *a = left, *b = right;
    int order = strcmp(cvy_entry_name(listing, a), cvy_entry_name(listing, b));
    return order ? order : (a->name > b->name) - (a->name < b->name); /* names are stored as they are met */
}

void cvy_listing_sort(Listing *listing, int64_t first) {
    Entry *entries = listing->entries.items;
    for (int64_t i = first + 1; i < listing->entries.count; i++)
        if (strcmp(cvy_entry_name(listing, &entries[i - 1]),
                   cvy_name_in_pass(listing, entries, listing->entries.count, i)) >= 0) {
            qsort_r(entries + first, (size_t)(listing->entries.count - first), sizeof(Entry), compare_entries,
                    listing);
            return;
        }
}

bool cvy_is_hidden(const char *component) {
    return component[0] == '.' ||
           (strncmp(component, "__MACOSX", 8) == 0 && (!component[8] || component[8] == '/'));
}

bool cvy_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcasecmp(text + length - suffix_length, suffix) == 0;
}

/* The length of the first of the NULL-terminated endings that the name has, or 0. */
static size_t ending_bytes(const char *name, const char *const *endings) {
    while (*endings && !cvy_ends_with(name, *endings))
        endings++;
    return *endings ? strlen(*endings) : 0;
}

size_t cvy_archive_stem_bytes(const char *name) {
    static const char *const endings[] = {".tar",    ".tar.gz", ".tgz",     ".tar.bz2", ".tbz2",
                                          ".tar.xz", ".txz",    ".tar.zst", ".tar.lz4", ".zip",
                                          ".7z",     ".rar",    NULL};
    size_t length = ending_bytes(name, endings);
    return length ? strlen(name) - length : 0;
}

bool cvy_is_table(const char *name) {
    static const char *const endings[] = {".csv",    ".tsv",  ".tab", ".txt", ".lst", ".csv.gz",
                                          ".tsv.gz", ".xlsx", ".xls", ".ods", NULL};
    return ending_bytes(name, endings) > 0;
}

bool cvy_is_run_file(const char *name) {
    name = basename(name);
    return strcmp(name, "checkpoint.safetensors") == 0 || strcmp(name, "model.safetensors") == 0 ||
           strcmp(name, "metrics.jsonl") == 0;
}

bool cvy_lists_side_file(const char *name, int *listed) {
    if (cvy_ends_with(name, "Thumbs.db") || cvy_ends_with(name, "desktop.ini"))
        return false;
    return cvy_archive_stem_bytes(name) || cvy_is_run_file(name) || cvy_ends_with(name, ".csv") ||
           (*listed)++ < SIDE_FILES_PER_FOLDER;
}
