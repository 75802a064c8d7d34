/* From a path or a pattern to its listing, through the cache. */
#include "data/index/scan.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/random.h"

enum { MAX_SHARDS = 1000000 };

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
        cvy_index_store(key, listing, began.tv_sec * 1000000000 + began.tv_nsec, logger);
    return CONVOY_OK;
}

convoy_status cvy_listing_open(const char *path, bool write_index, const convoy_logger *logger,
                               Listing *listing, convoy_error *err) {
    Strings shards = {0};
    convoy_status status = open_listing(path, write_index, &shards, logger, listing, err);
    free(shards.items);
    return status;
}
