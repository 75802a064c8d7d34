#include "data/listing.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "base/sizes.h"

enum { MAX_SHARDS = 1000000 };

void cvy_listing_release(Listing *listing) {
    free(listing->root);
    free(listing->entries.items);
    free(listing->names.items);
    free(listing->paths.items);
    free(listing->stamps.items);
    free(listing->raw.pixels.items);
    *listing = (Listing){0};
}

const char *cvy_listing_path(const Listing *listing, const char *relative, char path[PATH_MAX]) {
    bool needs_slash = *listing->root && *relative && !cvy_ends_with(listing->root, "/");
    snprintf(path, PATH_MAX, "%s%s%s", listing->root, needs_slash ? "/" : "", relative);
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

const char *cvy_split_of_archive(const char *stem) {
    if (strcmp(stem, "train") == 0 || strcmp(stem, "ILSVRC2012_img_train") == 0)
        return "train";
    return strcmp(stem, "val") == 0 || strcmp(stem, "ILSVRC2012_img_val") == 0 ? "val" : NULL;
}

/* Expands WebDataset's "shard-{000..123}.tar", or else the shell's wildcards. */
static convoy_status expand_pattern(const char *pattern, Strings *paths, convoy_error *err) {
    const char *brace = strchr(pattern, '{');
    char first[10], last[10], path[PATH_MAX];
    int used = 0;
    if (brace && sscanf(brace, "{%9[0-9]..%9[0-9]}%n", first, last, &used) == 2 && used) {
        long begin = strtol(first, NULL, 10), end = strtol(last, NULL, 10);
        if (end - begin >= MAX_SHARDS)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s names more than %d shards", pattern, MAX_SHARDS);
        for (long number = begin; number <= end; number++) {
            snprintf(path, sizeof path, "%.*s%0*ld", (int)(brace - pattern), pattern, (int)strlen(first),
                     number);
            CVY_TRY(cvy_strings_add(paths, path, brace + used, NULL, err));
        }
        return CONVOY_OK;
    }
    glob_t matches = {0};
    convoy_status status = CONVOY_OK;
    if (glob(pattern, 0, NULL, &matches) == 0)
        for (size_t i = 0; status == CONVOY_OK && i < matches.gl_pathc; i++)
            status = cvy_strings_add(paths, matches.gl_pathv[i], "", NULL, err);
    globfree(&matches);
    return status;
}

static bool has_images_in_folders(const Listing *listing) {
    for (int64_t i = 0; i < listing->entries.count; i++) {
        const char *slash = strrchr(cvy_entry_name(listing, &listing->entries.items[i]), '/');
        if (slash && slash[1])
            return true;
    }
    return false;
}

/* Archives are the data only where no class folder holds an image: otherwise they are someone's backup. */
static convoy_status scan_folder_or_shards(Listing *listing, Strings *archives, const convoy_logger *logger,
                                           convoy_error *err) {
    CVY_TRY(cvy_scan_folder(listing, "", archives, logger, err));
    if (archives->count == 0)
        return CONVOY_OK;
    if (has_images_in_folders(listing)) {
        cvy_log(logger, CONVOY_LOG_INFO,
                "%s has folders of images, so archives in it, such as %s, are not read", listing->root,
                archives->items);
        return CONVOY_OK;
    }
    int64_t folder_entries = listing->entries.count;
    /* Compressed ones come last, and only for the message on how to convert them. */
    for (int compressed = 0; compressed < 2 && listing->entries.count == folder_entries; compressed++)
        for (const char *path = archives->items; path < archives->items + archives->count;
             path += strlen(path) + 1)
            if (cvy_ends_with(path, ".tar") != compressed)
                CVY_TRY(cvy_scan_archive(listing, path, path, logger, err));
    return CONVOY_OK;
}

static convoy_status scan_shards(Listing *listing, const Strings *shards, const convoy_logger *logger,
                                 convoy_error *err) {
    for (const char *path = shards->items; path < shards->items + shards->count; path += strlen(path) + 1)
        CVY_TRY(cvy_scan_archive(listing, path, basename(path), logger, err));
    return CONVOY_OK;
}

static uint64_t cache_key(const char *root, const Strings *shards) {
    char *absolute = realpath(*root ? root : ".", NULL);
    const char *name = absolute ? absolute : root;
    uint64_t key = cvy_hash(0, name, strlen(name));
    free(absolute);
    return shards->count ? cvy_hash(key, shards->items, (size_t)shards->count) : key;
}

static convoy_status open_listing(const char *path, bool write_index, Strings *shards,
                                  const convoy_logger *logger, Listing *listing, convoy_error *err) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    int cause = errno;
    if (!exists && strpbrk(path, "*?[{"))
        CVY_TRY(expand_pattern(path, shards, err));
    if (!exists && shards->count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO,
                        "cannot open %s: %s; give a folder of class folders, a tar or an IDX images file",
                        path, strerror(cause));
    listing->root = strdup(exists ? path : "");
    if (!listing->root)
        return CVY_OUT_OF_MEMORY(err);
    uint64_t key = cache_key(listing->root, shards);
    if (cvy_index_load(key, listing))
        return CONVOY_OK;

    struct timespec began;
    clock_gettime(CLOCK_REALTIME, &began);
    if (!exists)
        CVY_TRY(scan_shards(listing, shards, logger, err));
    else if (S_ISDIR(status.st_mode))
        CVY_TRY(scan_folder_or_shards(listing, shards, logger, err));
    else
        CVY_TRY(cvy_scan_archive(listing, "", NULL, logger, err));
    cvy_listing_sort(listing, 0);
    if (write_index)
        cvy_index_store(key, listing, nanoseconds(began), logger);
    return CONVOY_OK;
}

convoy_status cvy_listing_open(const char *path, bool write_index, const convoy_logger *logger,
                               Listing *listing, convoy_error *err) {
    *listing = (Listing){0};
    Strings shards = {0};
    convoy_status status = open_listing(path, write_index, &shards, logger, listing, err);
    free(shards.items);
    return status;
}
