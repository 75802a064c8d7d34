/* Everything below a path that may be an image, every folder, and the side files that bear on its layout,
 * sorted by name. A listing knows nothing of splits and classes, so one scan or one cached index serves both
 * the training and the validation set. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "data/image/image.h"

/* An entry's offset, where it has no contents. */
enum { OFFSET_BROKEN_LINK = -1, OFFSET_SPARSE = -2, OFFSET_NO_LABEL = -3 };
/* An entry's label, where it has none. Only an entry of NO_LABEL or above is an image to use. */
enum { NO_LABEL = -1, FOLDER_ENTRY = -2, SIDE_FILE = -3, OTHER_SPLIT = -4, LEFT_OUT = -5 };
enum { LOOSE_FILE = -1, MAX_CLASSES = 1 << 20, SIDE_FILES_PER_FOLDER = 16 };

typedef struct {
    int64_t offset;
    uint32_t size_bytes;
    uint32_t name;   /* in Listing.names. A folder's ends in a slash. */
    int32_t archive; /* its stamp, or LOOSE_FILE */
    int32_t label;   /* in a listing, its text's position in Listing.labels; in a set, its class */
} Entry;
typedef CVY_ARRAY(Entry) Entries;
typedef CVY_ARRAY(char) Strings; /* one after another, each with its NUL */

/* A folder or archive that was read, as it was then. */
typedef struct {
    int64_t size_bytes, modified_ns, changed_ns;
    uint32_t path;         /* in Listing.paths */
    uint32_t prefix_bytes; /* how much the names of its entries have before the names of its members */
} Stamp;

typedef struct {
    char *root; /* names and paths are relative to it */
    Entries entries;
    Strings names, paths, labels;
    CVY_ARRAY(Stamp) stamps;
    bool in_archives;
    bool has_doubt; /* the scan gave a warning, which a cached copy would lose */
    struct {
        Bytes pixels; /* IDX only; offsets point into it */
        int width, height, channels;
    } raw;
} Listing;

void cvy_listing_release(Listing *listing);

static inline const char *cvy_entry_name(const Listing *listing, const Entry *entry) {
    return listing->names.items + entry->name;
}

/* For a pass over `count` entries. Names lie in the order in which they were met, so in a large set each
 * would otherwise be a wait for memory. */
static inline const char *cvy_name_in_pass(const Listing *listing, const Entry *entries, int64_t count,
                                           int64_t i) {
    enum { AHEAD = 16, LINE_BYTES = 64 };
    if (i + AHEAD < count) {
        __builtin_prefetch(cvy_entry_name(listing, &entries[i + AHEAD]));
        __builtin_prefetch(cvy_entry_name(listing, &entries[i + AHEAD]) + LINE_BYTES);
    }
    return cvy_entry_name(listing, &entries[i]);
}

/* The root joined with `relative`; either may be empty, and an absolute one stands alone. */
const char *cvy_listing_path(const Listing *listing, const char *relative, char path[PATH_MAX]);

/* For the scanners. */
convoy_status cvy_strings_add(Strings *strings, const char *first, const char *second, uint32_t *position,
                              convoy_error *err);
convoy_status cvy_listing_add(Listing *listing, const char *prefix, const char *name, Entry entry,
                              convoy_error *err);
Stamp cvy_stamp_of(const struct stat *status);
convoy_status cvy_listing_stamp(Listing *listing, const char *relative, const struct stat *status,
                                convoy_error *err);
/* Sorts the entries from `first` on by name, and then by where they lie. */
void cvy_listing_sort(Listing *listing, int64_t first);
/* Dot files and macOS's resource folders. */
bool cvy_is_hidden(const char *component);
bool cvy_ends_with(const char *text, const char *suffix); /* in either case */
/* The length of an archive's name without its ending; 0 for any other file. */
size_t cvy_archive_stem_bytes(const char *name);
bool cvy_is_table(const char *name);
/* One of those that mark a run's folder. */
bool cvy_is_run_file(const char *name);
/* Whether to list a file that is no image. `listed` counts those of its folder that bear on nothing else. */
bool cvy_lists_side_file(const char *name, int *listed);
