/* From a path or a pattern to its listing, through the cache. */
#include "data/index/scan.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/random.h"
#include "data/index/splits.h"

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

static bool has_images(const Listing *listing, bool in_folders) {
    for (const Entry *entry = listing->entries.items; entry < listing->entries.items + listing->entries.count;
         entry++)
        if (entry->label >= NO_LABEL && (!in_folders || strchr(cvy_entry_name(listing, entry), '/')))
            return true;
    return false;
}

#define EACH_PATH(path, strings)                                                                             \
    for (const char *(path) = (strings)->items; (path) && (path) < (strings)->items + (strings)->count;      \
         (path) += strlen(path) + 1)

static bool has_plain_twin(const Listing *listing, const char *archive) {
    char twin[PATH_MAX], path[PATH_MAX];
    snprintf(twin, sizeof twin, "%.*s.tar", (int)cvy_archive_stem_bytes(archive), archive);
    return access(cvy_listing_path(listing, twin, path), F_OK) == 0;
}

/* Archives are the data only where no folder holds an image. A compressed one among them is scanned for its
 * refusal. */
static convoy_status scan_folder_or_shards(const ArchiveScanner *scanner, Strings *archives,
                                           convoy_error *err) {
    Listing *listing = scanner->listing;
    CVY_TRY(cvy_scan_folder(listing, "", archives, scanner->logger, err));
    bool has_tars = false;
    EACH_PATH(path, archives)
    has_tars |= cvy_ends_with(path, ".tar");
    bool are_the_data = !has_images(listing, has_tars);
    EACH_PATH(path, archives)
    if (!are_the_data)
        CVY_TRY(cvy_listing_add(listing, path, "", (Entry){.archive = LOOSE_FILE, .label = SIDE_FILE}, err));
    else if (cvy_ends_with(path, ".tar") ||
             !(strstr(basename(path), "devkit") || has_plain_twin(listing, path)))
        CVY_TRY(cvy_scan_archive(scanner, path, path, err));
    return CONVOY_OK;
}

/* A pattern's shards keep the name of their folder if that tells their split. */
static convoy_status scan_shards(const ArchiveScanner *scanner, const Strings *shards, convoy_error *err) {
    EACH_PATH(path, shards) {
        const char *name = basename(path), *folder = name - (name > path);
        while (folder > path && folder[-1] != '/')
            folder--;
        CVY_TRY(cvy_scan_archive(
            scanner, path, cvy_exact_role(folder, (size_t)(name - folder) - (name > path)) ? folder : name,
            err));
    }
    return CONVOY_OK;
}

static uint64_t hash_text(uint64_t key, const char *text) {
    return cvy_hash(key, text, text ? strlen(text) + 1 : 0);
}

static uint64_t cache_key(const char *root, const Strings *shards, const convoy_dataset_choices *choices) {
    char *absolute = realpath(*root ? root : ".", NULL);
    uint64_t key = hash_text(hash_text(hash_text(0, absolute ? absolute : root), choices->file_column),
                             choices->label_column);
    free(absolute);
    return cvy_hash(key, shards->items, (size_t)shards->count);
}

static convoy_status open_listing(const ArchiveScanner *scanner, const char *path, bool write_index,
                                  Strings *shards, convoy_error *err) {
    Listing *listing = scanner->listing;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    int cause = errno;
    if (!exists && strpbrk(path, "*?[{"))
        CVY_TRY(expand_pattern(path, shards, err));
    if (!exists && shards->count == 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_IO,
            "cannot open %s: %s; give a folder of class folders, a tar, a label table or an IDX images file",
            path, strerror(cause));
    listing->root = strdup(exists ? path : "");
    if (!listing->root)
        return CVY_OUT_OF_MEMORY(err);
    uint64_t key = cache_key(listing->root, shards, scanner->choices);
    if (cvy_index_load(key, listing))
        return CONVOY_OK;

    struct timespec began;
    clock_gettime(CLOCK_REALTIME, &began);
    CVY_TRY(!exists                   ? scan_shards(scanner, shards, err)
            : S_ISDIR(status.st_mode) ? scan_folder_or_shards(scanner, shards, err)
                                      : cvy_scan_archive(scanner, "", NULL, err));
    cvy_listing_sort(listing, 0);
    if (write_index)
        cvy_index_store(key, listing, began.tv_sec * 1000000000 + began.tv_nsec, scanner->logger);
    return CONVOY_OK;
}

convoy_status cvy_listing_open(const convoy_dataset_options *options, const convoy_dataset_choices *choices,
                               Listing *listing, convoy_error *err) {
    Strings shards = {0};
    convoy_status status = open_listing(&(ArchiveScanner){listing, choices, &options->logger}, options->path,
                                        options->write_index, &shards, err);
    free(shards.items);
    return status;
}
