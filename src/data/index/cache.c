/* Listings kept in the user's cache folder, never beside the data. A file is a CacheHeader, then the stamps,
 * paths, entries, names and labels as they lie in memory. Whatever is wrong with one, the data is simply
 * scanned again. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/index/scan.h"
#include "io/checksum.h"
#include "io/file.h"

enum { FORMAT_VERSION = 2, MIN_ENTRIES = 2000, MAX_CACHED_FILES = 16, PARTS = 5 };
static const char magic[8] = {'C', 'V', 'Y', 'I', 'N', 'D', 'E', 'X'};

typedef struct {
    char magic[8];
    uint32_t version, checksum;
    int64_t in_archives;
    int64_t part_bytes[PARTS];
} CacheHeader;

static bool cache_folder(char folder[PATH_MAX]) {
    const char *own = getenv("CONVOY_CACHE_DIR"), *common = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own)
        snprintf(folder, PATH_MAX, "%s", own);
    else if (common && *common)
        snprintf(folder, PATH_MAX, "%s/convoy", common);
    else
        snprintf(folder, PATH_MAX, "%s%s", home ? home : "", home && *home ? "/.cache/convoy" : "");
    return *folder;
}

static const char *cache_file(const char *folder, uint64_t key, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%016" PRIx64 ".index", folder, key);
    return path;
}

static uint32_t checksum_of(CacheHeader header, void *const parts[PARTS]) {
    header.checksum = 0;
    uint32_t crc = cvy_crc32c(0, &header, sizeof header);
    for (int i = 0; i < PARTS; i++)
        crc = cvy_crc32c(crc, parts[i], (size_t)header.part_bytes[i]);
    return crc;
}

static bool read_parts(int file, CacheHeader *header, void *parts[PARTS]) {
    struct stat status;
    if (fstat(file, &status) != 0 ||
        cvy_file_read_at(file, "", 0, header, sizeof *header, NULL) != CONVOY_OK ||
        memcmp(header->magic, magic, sizeof magic) != 0 || header->version != FORMAT_VERSION)
        return false;
    int64_t offset = sizeof *header;
    for (int i = 0; i < PARTS; offset += header->part_bytes[i++]) {
        int64_t size_bytes = header->part_bytes[i];
        if (size_bytes < 0 || size_bytes > status.st_size - offset)
            return false;
        parts[i] = malloc((size_t)size_bytes + 1);
        if (!parts[i] || cvy_file_read_at(file, "", offset, parts[i], size_bytes, NULL) != CONVOY_OK)
            return false;
    }
    return checksum_of(*header, parts) == header->checksum;
}

/* Adding, removing or renaming a file changes its folder's times, so the files themselves need no stamps. */
static bool is_current(const Listing *listing) {
    for (int64_t i = 0; i < listing->stamps.count; i++) {
        const Stamp *then = &listing->stamps.items[i];
        char path[PATH_MAX];
        struct stat status;
        if (stat(cvy_listing_path(listing, listing->paths.items + then->path, path), &status) != 0)
            return false;
        Stamp now = cvy_stamp_of(&status);
        if (now.size_bytes != then->size_bytes || now.modified_ns != then->modified_ns ||
            now.changed_ns != then->changed_ns)
            return false;
    }
    return true;
}

#define ARRAY_OF(Type, part)                                                                                 \
    {                                                                                                        \
        parts[part], header.part_bytes[part] / (int64_t)sizeof(Type),                                        \
            header.part_bytes[part] / (int64_t)sizeof(Type)                                                  \
    }

bool cvy_index_load(uint64_t key, Listing *listing) {
    char folder[PATH_MAX], path[PATH_MAX];
    int file = cache_folder(folder) ? open(cache_file(folder, key, path), O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    CacheHeader header = {0};
    void *parts[PARTS] = {0};
    bool whole = read_parts(file, &header, parts);
    Listing loaded = {.root = listing->root,
                      .stamps = ARRAY_OF(Stamp, 0),
                      .paths = ARRAY_OF(char, 1),
                      .entries = ARRAY_OF(Entry, 2),
                      .names = ARRAY_OF(char, 3),
                      .in_archives = header.in_archives,
                      .labels = ARRAY_OF(char, 4)};
    bool usable = whole && is_current(&loaded);
    if (usable) {
        *listing = loaded;
        futimens(file, NULL); /* it is in use, so it is the last to be evicted */
    }
    for (int i = 0; !usable && i < PARTS; i++)
        free(parts[i]);
    close(file);
    return usable;
}

/* A change within the same tick of the file system's clock would leave a stamp as it is. */
static bool stamps_have_settled(const Listing *listing, int64_t scan_began_ns) {
    const int64_t second = 1000000000;
    for (int64_t i = 0; i < listing->stamps.count; i++) {
        int64_t changed_ns = listing->stamps.items[i].changed_ns;
        int64_t tick_ns = changed_ns % second == 0 ? 2 * second : second / 100;
        if (llabs(scan_began_ns - changed_ns) < tick_ns)
            return false;
    }
    return true;
}

/* Data staged on a node's own disk has a new path in every job, so the cache would grow without end. */
static void evict_oldest(const char *folder) {
    DIR *files = opendir(folder);
    if (!files)
        return;
    char oldest[NAME_MAX + 1] = "";
    int64_t oldest_ns = INT64_MAX, count = 0;
    for (const struct dirent *item = readdir(files); item; item = readdir(files)) {
        struct stat status;
        bool is_ours =
            strspn(item->d_name, "0123456789abcdef") == 16 && strcmp(item->d_name + 16, ".index") == 0;
        if (!is_ours || fstatat(dirfd(files), item->d_name, &status, 0) != 0)
            continue;
        count++;
        if (cvy_stamp_of(&status).modified_ns < oldest_ns) {
            oldest_ns = cvy_stamp_of(&status).modified_ns;
            snprintf(oldest, sizeof oldest, "%s", item->d_name);
        }
    }
    if (count > MAX_CACHED_FILES)
        unlinkat(dirfd(files), oldest, 0);
    closedir(files);
}

static convoy_status write_index(const char *path, const Listing *listing, convoy_error *err) {
    void *parts[PARTS] = {listing->stamps.items, listing->paths.items, listing->entries.items,
                          listing->names.items, listing->labels.count ? listing->labels.items : ""};
    CacheHeader header = {.version = FORMAT_VERSION,
                          .in_archives = listing->in_archives,
                          .part_bytes = {listing->stamps.count * (int64_t)sizeof(Stamp), listing->paths.count,
                                         listing->entries.count * (int64_t)sizeof(Entry),
                                         listing->names.count, listing->labels.count}};
    memcpy(header.magic, magic, sizeof magic);
    header.checksum = checksum_of(header, parts);
    AtomicFile file;
    CVY_TRY(cvy_atomic_open(path, &file, err));
    fwrite(&header, sizeof header, 1, file.stream);
    for (int i = 0; i < PARTS; i++)
        fwrite(parts[i], 1, (size_t)header.part_bytes[i], file.stream);
    return cvy_atomic_commit(&file, err);
}

void cvy_index_store(uint64_t key, const Listing *listing, int64_t scan_began_ns,
                     const convoy_logger *logger) {
    char folder[PATH_MAX], path[PATH_MAX];
    if (listing->entries.count < MIN_ENTRIES || listing->has_doubt || !cache_folder(folder) ||
        !stamps_have_settled(listing, scan_began_ns))
        return;
    convoy_error err;
    if (cvy_make_folders(folder, &err) == CONVOY_OK &&
        write_index(cache_file(folder, key, path), listing, &err) == CONVOY_OK)
        evict_oldest(folder);
    else
        cvy_log(logger, CONVOY_LOG_WARNING,
                "the index is not cached (%s); set CONVOY_CACHE_DIR to a writable folder", err.message);
}
