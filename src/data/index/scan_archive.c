/* Lists the images in a tar: plain members, links to them, WebDataset's pairs, and the tars inside a tar. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/index/scan.h"

enum { MAX_LINK_HOPS = 8, MAX_LABEL_BYTES = 32 };

/* While an archive is scanned, an entry's offset can also say that it is a link or a label. */
enum { OFFSET_LINK = -100, OFFSET_LABEL_FILE = -101 };

typedef struct {
    Listing *listing;
    TarReader *reader;
    const convoy_logger *logger;
    bool is_inner;
    int64_t first_entry;
    char prefix[PATH_MAX]; /* "folder/stem/" or empty */
    size_t stem_bytes;     /* the part of it that is "stem/" */
    Entries inner_tars;
    Strings targets; /* of links, whose size_bytes is a position here */
    bool has_labels;
    TarMember member;
    char name[2 * TAR_NAME_BYTES + 2], key[PATH_MAX + 2 * TAR_NAME_BYTES + 8];
} Scan;

static convoy_status scan_tar(Listing *listing, TarReader *reader, const char *shard_name, bool is_inner,
                              const convoy_logger *logger, convoy_error *err);

/* Drops "./", leading and doubled slashes, and whatever ".." undoes. No name can then point upwards. */
static void normalize(char *path) {
    char *to = path;
    for (const char *from = path; *from;) {
        size_t length = strcspn(from, "/");
        const char *next = from + length + (from[length] == '/');
        if (length == 2 && from[0] == '.' && from[1] == '.') {
            char *slash = memrchr(path, '/', (size_t)(to - path));
            to = slash ? slash : path;
        } else if (length > 1 || (length == 1 && from[0] != '.')) {
            if (to > path)
                *to++ = '/';
            memmove(to, from, length);
            to += length;
        }
        from = next;
    }
    *to = 0;
}

static bool has_hidden_part(const char *name) {
    for (const char *part = name; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
        if (cvy_is_hidden(part))
            return true;
    return false;
}

static convoy_status read_label(Scan *scan, int32_t *label, convoy_error *err) {
    const TarMember *member = &scan->member;
    char text[MAX_LABEL_BYTES + 1] = "", *end;
    const uint8_t *data;
    if (member->size_bytes <= MAX_LABEL_BYTES) {
        CVY_TRY(cvy_tar_peek(scan->reader, member->offset, member->size_bytes, &data, err));
        /* Byte order marks and the zero halves of UTF-16 fall away. */
        for (int i = 0, length = 0; i < member->size_bytes; i++)
            if (data[i] > 0 && (data[i] < 0x80 || i >= 3))
                text[length++] = (char)data[i];
    }
    long value = strtol(text, &end, 10);
    if (end == text || end[strspn(end, " \t\r\n")] || value < 0 || value >= MAX_CLASSES)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s:%.300s must hold one class number from 0 to %d, as text",
                        scan->reader->path, member->name, MAX_CLASSES - 1);
    *label = (int32_t)value;
    return CONVOY_OK;
}

static convoy_status note_link(Scan *scan, Entry *entry, convoy_error *err) {
    const TarMember *member = &scan->member;
    int folder_bytes = member->kind == MEMBER_SYMLINK ? (int)(basename(member->name) - member->name) : 0;
    snprintf(scan->name, sizeof scan->name, "%.*s%s", folder_bytes, member->name, member->target);
    normalize(scan->name);
    entry->offset = OFFSET_LINK;
    return cvy_strings_add(&scan->targets, scan->prefix, scan->name, &entry->size_bytes, err);
}

static convoy_status add_member(Scan *scan, convoy_error *err) {
    TarMember *member = &scan->member;
    normalize(member->name);
    if (!member->name[0] || has_hidden_part(member->name) || member->kind == MEMBER_OTHER)
        return CONVOY_OK;
    Entry entry = {member->offset, (uint32_t)cvy_min(member->size_bytes, UINT32_MAX),
                   .archive = (int32_t)scan->listing->stamps.count - 1, .label = NO_LABEL};
    if (member->kind == MEMBER_FOLDER) {
        snprintf(scan->name, sizeof scan->name, "%s/", member->name);
        return cvy_listing_add(scan->listing, scan->prefix, scan->name, entry, err);
    }
    bool wanted = cvy_image_has_extension(member->name);
    if (member->kind == MEMBER_SPARSE) {
        entry.offset = OFFSET_SPARSE;
    } else if (member->kind != MEMBER_FILE) {
        wanted |= cvy_ends_with(member->name, ".cls");
        CVY_TRY(note_link(scan, &entry, err));
    } else if (cvy_ends_with(member->name, ".cls")) {
        CVY_TRY(read_label(scan, &entry.label, err));
        entry.offset = OFFSET_LABEL_FILE;
        wanted = scan->has_labels = true;
    } else if (cvy_ends_with(member->name, ".tar") && !scan->is_inner) {
        /* Sizes of 4 GiB and more do not fit an entry, so they are kept in blocks. */
        entry.size_bytes = (uint32_t)cvy_min(member->size_bytes / TAR_BLOCK_BYTES, UINT32_MAX);
        CVY_TRY(cvy_strings_add(&scan->targets, member->name, "", &entry.name, err));
        return CVY_PUSH(scan->inner_tars, entry) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    } else if (!wanted) {
        const uint8_t *start;
        int64_t size_bytes = cvy_min(member->size_bytes, IMAGE_SIGNATURE_BYTES);
        CVY_TRY(cvy_tar_peek(scan->reader, member->offset, size_bytes, &start, err));
        wanted = cvy_image_has_signature(start, size_bytes);
    }
    return wanted ? cvy_listing_add(scan->listing, scan->prefix, member->name, entry, err) : CONVOY_OK;
}

static const Entry *find(const Scan *scan, const char *name) {
    const Listing *listing = scan->listing;
    for (int64_t low = scan->first_entry, high = listing->entries.count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        int order = strcmp(name, cvy_entry_name(listing, &listing->entries.items[middle]));
        if (order == 0)
            return &listing->entries.items[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

static void follow_link(const Scan *scan, Entry *link) {
    const Entry *target = find(scan, scan->targets.items + link->size_bytes);
    for (int hop = 0; hop < MAX_LINK_HOPS && target && target->offset == OFFSET_LINK; hop++)
        target = find(scan, scan->targets.items + target->size_bytes);
    if (target && target->offset != OFFSET_LINK)
        *link = (Entry){target->offset, target->size_bytes, link->name, link->archive, target->label};
    else
        link->offset = OFFSET_BROKEN_LINK;
}

static void find_label(Scan *scan, Entry *image) {
    const char *name = cvy_entry_name(scan->listing, image), *dot = strrchr(basename(name), '.');
    snprintf(scan->key, sizeof scan->key, "%.*s.cls", dot ? (int)(dot - name) : (int)strlen(name), name);
    const Entry *label_file = find(scan, scan->key);
    if (label_file && label_file->offset == OFFSET_LABEL_FILE)
        image->label = label_file->label;
    else
        image->offset = OFFSET_NO_LABEL;
}

/* Leaves one entry for each image and folder. Of members that share a name the last holds, as on unpacking.
 */
static void settle_entries(Scan *scan) {
    Listing *listing = scan->listing;
    Entry *entries = listing->entries.items;
    cvy_listing_sort(listing, scan->first_entry);
    int64_t kept = scan->first_entry, count = listing->entries.count;
    for (int64_t i = scan->first_entry; i < count; i++)
        if (i + 1 == count || strcmp(cvy_name_in_pass(listing, entries, count, i),
                                     cvy_entry_name(listing, &entries[i + 1])) != 0)
            entries[kept++] = entries[i];
    count = listing->entries.count = kept;
    for (int64_t i = scan->first_entry; i < count; i++)
        if (entries[i].offset == OFFSET_LINK)
            follow_link(scan, &entries[i]);
    if (!scan->has_labels)
        return;
    listing->numbered = true;
    for (int64_t i = scan->first_entry; i < count; i++)
        if (entries[i].offset != OFFSET_LABEL_FILE)
            find_label(scan, &entries[i]);
    kept = scan->first_entry;
    for (int64_t i = scan->first_entry; i < count; i++)
        if (entries[i].offset != OFFSET_LABEL_FILE)
            entries[kept++] = entries[i];
    listing->entries.count = kept;
}

static bool has_images(const Scan *scan, bool in_folders) {
    for (int64_t i = scan->first_entry; i < scan->listing->entries.count; i++) {
        const char *name =
            cvy_entry_name(scan->listing, &scan->listing->entries.items[i]) + strlen(scan->prefix);
        if (!cvy_ends_with(name, "/") && (!in_folders || strchr(name, '/')))
            return true;
    }
    return false;
}

/* The stem is the class of an archive of bare images, and the split of train.tar. Otherwise it means nothing.
 */
static void drop_needless_stem(Scan *scan) {
    size_t folder_bytes = strlen(scan->prefix) - scan->stem_bytes;
    const char *stem = scan->prefix + folder_bytes;
    bool names_split = strcmp(stem, "train/") == 0 || strcmp(stem, "val/") == 0;
    if (!scan->stem_bytes || scan->has_labels || names_split ||
        (has_images(scan, false) && !has_images(scan, true)))
        return;
    for (int64_t i = scan->first_entry; i < scan->listing->entries.count; i++) {
        char *rest = scan->listing->names.items + scan->listing->entries.items[i].name + folder_bytes;
        memmove(rest, rest + scan->stem_bytes, strlen(rest + scan->stem_bytes) + 1);
    }
    scan->prefix[folder_bytes] = 0;
}

static void set_prefix(Scan *scan, const char *shard_name) {
    const char *base = basename(shard_name), *dot = strrchr(base, '.');
    snprintf(scan->name, sizeof scan->name, "%.*s", dot ? (int)(dot - base) : (int)strlen(base), base);
    const char *split = cvy_split_of_archive(scan->name), *stem = split ? split : scan->name;
    int folder_bytes = (int)cvy_min(base - shard_name, PATH_MAX / 2);
    snprintf(scan->prefix, sizeof scan->prefix, "%.*s%.255s/", folder_bytes, shard_name, stem);
    scan->stem_bytes = strlen(scan->prefix) - (size_t)folder_bytes;
}

static convoy_status scan_inner_tars(Scan *scan, convoy_error *err) {
    for (int64_t i = 0; i < scan->inner_tars.count; i++) {
        const Entry *inner = &scan->inner_tars.items[i];
        const char *name = scan->targets.items + inner->name;
        snprintf(scan->key, sizeof scan->key, "%s%s", scan->prefix, name);
        snprintf(scan->name, sizeof scan->name, "%s:%s", scan->reader->path, name);
        TarReader reader = {scan->name, scan->reader->memory, scan->reader->descriptor, inner->offset,
                            inner->offset + (int64_t)inner->size_bytes * TAR_BLOCK_BYTES};
        convoy_status status = scan_tar(scan->listing, &reader, scan->key, true, scan->logger, err);
        free(reader.buffer.items);
        CVY_TRY(status);
    }
    return CONVOY_OK;
}

static convoy_status run_scan(Scan *scan, convoy_error *err) {
    for (;;) {
        CVY_TRY(cvy_tar_next(scan->reader, &scan->member, err));
        if (scan->member.kind == MEMBER_END)
            break;
        CVY_TRY(add_member(scan, err));
    }
    if (!scan->reader->saw_end_marker) {
        scan->listing->has_doubt = true;
        cvy_log(scan->logger, CONVOY_LOG_WARNING,
                "%s ends at offset %" PRId64 " without an end marker, so it may be truncated",
                scan->reader->path, scan->reader->end);
    }
    settle_entries(scan);
    bool holds_images = has_images(scan, false);
    drop_needless_stem(scan);
    if (scan->is_inner)
        return CONVOY_OK;
    scan->listing->stamps.items[scan->listing->stamps.count - 1].prefix_bytes =
        (uint32_t)strlen(scan->prefix);
    return holds_images ? CONVOY_OK : scan_inner_tars(scan, err);
}

static convoy_status scan_tar(Listing *listing, TarReader *reader, const char *shard_name, bool is_inner,
                              const convoy_logger *logger, convoy_error *err) {
    Scan *scan = calloc(1, sizeof *scan);
    if (!scan)
        return CVY_OUT_OF_MEMORY(err);
    scan->listing = listing;
    scan->reader = reader;
    scan->logger = logger;
    scan->is_inner = is_inner;
    scan->first_entry = listing->entries.count;
    if (shard_name)
        set_prefix(scan, shard_name);
    convoy_status status = run_scan(scan, err);
    free(scan->inner_tars.items);
    free(scan->targets.items);
    free(scan);
    return status;
}

convoy_status cvy_scan_members(Listing *listing, TarReader *reader, const char *shard_name,
                               const convoy_logger *logger, convoy_error *err) {
    listing->in_archives = true;
    return scan_tar(listing, reader, shard_name, false, logger, err);
}

static convoy_status require_plain_tar(TarReader *reader, convoy_error *err) {
    static const struct {
        const char *signature, *command;
    } compressors[] = {{"\x1f\x8b", "gzip -dc"},
                       {"BZh", "bzip2 -dc"},
                       {"\xfd"
                        "7zXZ",
                        "xz -dc"},
                       {"\x28\xb5\x2f\xfd", "zstd -dc"},
                       {"\x04\x22\x4d\x18", "lz4 -dc"}};
    uint8_t start[TAR_BLOCK_BYTES] = {0};
    const uint8_t *data;
    int64_t size_bytes = cvy_min(reader->end, TAR_BLOCK_BYTES);
    if (size_bytes > 0) {
        CVY_TRY(cvy_tar_peek(reader, 0, size_bytes, &data, err));
        memcpy(start, data, (size_t)size_bytes);
    }
    bool is_empty_tar =
        size_bytes == TAR_BLOCK_BYTES && memcmp(start, (uint8_t[TAR_BLOCK_BYTES]){0}, sizeof start) == 0;
    if (cvy_tar_is_header(start) || is_empty_tar)
        return CONVOY_OK;
    const char *path = reader->path;
    for (int i = 0; i < CVY_COUNT_OF(compressors); i++)
        if (memcmp(start, compressors[i].signature, strlen(compressors[i].signature)) == 0)
            return CVY_FAIL(
                err, CONVOY_ERROR_INPUT,
                "%s is compressed, which rules out random access; convert it with: %s '%s' > plain.tar", path,
                compressors[i].command, path);
    if (memcmp(start, "PK\3\4", 4) == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is a zip archive; unpack it with: unzip '%s'", path,
                        path);
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s is %s; give a folder of class folders, a tar or an IDX images file", path,
                    size_bytes == 0                              ? "empty, or not a regular file"
                    : cvy_image_has_signature(start, size_bytes) ? "a single image"
                                                                 : "not a data set");
}

convoy_status cvy_scan_archive(Listing *listing, const char *relative, const char *shard_name,
                               const convoy_logger *logger, convoy_error *err) {
    char path[PATH_MAX];
    TarReader reader = {.path = cvy_listing_path(listing, relative, path)};
    reader.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (reader.descriptor < 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    struct stat file = {0};
    if (fstat(reader.descriptor, &file) == 0 && S_ISREG(file.st_mode))
        reader.end = file.st_size;
    convoy_status status = require_plain_tar(&reader, err);
    if (status == CONVOY_OK)
        status = cvy_listing_stamp(listing, relative, &file, err);
    if (status == CONVOY_OK)
        status = cvy_scan_members(listing, &reader, shard_name, logger, err);
    free(reader.buffer.items);
    close(reader.descriptor);
    return status;
}
