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
#include "data/index/splits.h"
#include "data/index/webdataset.h"

enum { MAX_LINK_HOPS = 8 };

/* While an archive is scanned, an entry's offset can also say that it is a link. */
enum { OFFSET_LINK = -100 };

typedef struct {
    const ArchiveScanner *scanner;
    Listing *listing;
    TarReader *reader;
    bool is_inner;
    int64_t first_entry;
    char prefix[PATH_MAX]; /* "folder/split/stem/", or less */
    size_t split_bytes, stem_bytes;
    Entries inner_tars;
    Strings targets; /* of links, whose size_bytes is a position here */
    bool has_side_files, has_labels;
    TarMember member;
    char name[2 * TAR_NAME_BYTES + 2], key[PATH_MAX + 2 * TAR_NAME_BYTES + 8];
} Scan;

static convoy_status scan_tar(const ArchiveScanner *scanner, TarReader *reader, const char *shard_name,
                              bool is_inner, convoy_error *err);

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
                   .archive = (int32_t)scan->listing->stamps.count - 1, .label = FOLDER_ENTRY};
    if (member->kind == MEMBER_FOLDER) {
        snprintf(scan->name, sizeof scan->name, "%s/", member->name);
        return cvy_listing_add(scan->listing, scan->prefix, scan->name, entry, err);
    }
    bool is_image = cvy_image_has_extension(member->name);
    if (member->kind == MEMBER_SPARSE) {
        entry.offset = OFFSET_SPARSE;
    } else if (member->kind != MEMBER_FILE) {
        CVY_TRY(note_link(scan, &entry, err));
    } else if (cvy_ends_with(member->name, ".tar") && !scan->is_inner) {
        /* Sizes of 4 GiB and more do not fit an entry, so they are kept in blocks. */
        Entry inner = {entry.offset, (uint32_t)cvy_min(member->size_bytes / TAR_BLOCK_BYTES, UINT32_MAX)};
        CVY_TRY(cvy_strings_add(&scan->targets, member->name, "", &inner.name, err));
        if (!CVY_PUSH(scan->inner_tars, inner))
            return CVY_OUT_OF_MEMORY(err);
    } else if (!is_image) {
        const uint8_t *start;
        int64_t size_bytes = cvy_min(member->size_bytes, IMAGE_SIGNATURE_BYTES);
        CVY_TRY(cvy_tar_peek(scan->reader, member->offset, size_bytes, &start, err));
        is_image = cvy_image_has_signature(start, size_bytes);
    }
    entry.label = is_image ? NO_LABEL : SIDE_FILE;
    scan->has_side_files |= !is_image;
    return cvy_listing_add(scan->listing, scan->prefix, member->name, entry, err);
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

/* A link to a folder would be a class, or part of one, that is lost. */
static convoy_status follow_link(Scan *scan, Entry *link, convoy_error *err) {
    const char *name = cvy_entry_name(scan->listing, link) + strlen(scan->prefix),
               *dot = strrchr(basename(name), '.');
    snprintf(scan->key, sizeof scan->key, "%s/", scan->targets.items + link->size_bytes);
    const Entry *target = find(scan, scan->targets.items + link->size_bytes);
    for (int hop = 0; hop < MAX_LINK_HOPS && target && target->offset == OFFSET_LINK; hop++)
        target = find(scan, scan->targets.items + target->size_bytes);
    if (target && target->offset != OFFSET_LINK)
        *link = (Entry){target->offset, target->size_bytes, link->name, link->archive,
                        (int32_t)cvy_max(link->label, target->label)};
    else if (find(scan, scan->key) ||
             (link->label == SIDE_FILE && (!dot || strlen(dot) > 6 || strchr(dot, ' '))))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s:%.300s is a link to a folder, or to something outside the archive; pack it with tar -h",
            scan->reader->path, name);
    else
        link->offset = OFFSET_BROKEN_LINK;
    return CONVOY_OK;
}

/* Of members that share a name the last holds, as on unpacking. Gives how many images that drops. */
static int64_t drop_replaced(Scan *scan) {
    Listing *listing = scan->listing;
    Entry *entries = listing->entries.items;
    int64_t kept = scan->first_entry, count = listing->entries.count, images = 0;
    for (int64_t i = scan->first_entry; i < count; i++)
        if (i + 1 == count || strcmp(cvy_name_in_pass(listing, entries, count, i),
                                     cvy_entry_name(listing, &entries[i + 1])) != 0)
            entries[kept++] = entries[i];
        else
            images += entries[i].label == NO_LABEL;
    listing->entries.count = kept;
    return images;
}

/* Inner tars that will be read are no side files. */
static void thin_side_files(Scan *scan, bool reads_inner_tars) {
    Listing *listing = scan->listing;
    int64_t kept = scan->first_entry;
    const char *last = "";
    int listed = 0;
    for (int64_t i = scan->first_entry; i < listing->entries.count; i++) {
        const char *name = cvy_entry_name(listing, &listing->entries.items[i]);
        if (listing->entries.items[i].label == SIDE_FILE) {
            listed = strncmp(name, last, (size_t)(basename(name) - name)) == 0 ? listed : 0;
            last = name;
            if ((reads_inner_tars && cvy_ends_with(name, ".tar")) || !cvy_lists_side_file(name, &listed))
                continue;
        }
        listing->entries.items[kept++] = listing->entries.items[i];
    }
    listing->entries.count = kept;
}

static convoy_status settle_entries(Scan *scan, convoy_error *err) {
    Listing *listing = scan->listing;
    cvy_listing_sort(listing, scan->first_entry);
    int64_t replaced = drop_replaced(scan);
    for (int64_t i = scan->first_entry; i < listing->entries.count; i++)
        if (listing->entries.items[i].offset == OFFSET_LINK)
            CVY_TRY(follow_link(scan, &listing->entries.items[i], err));
    if (scan->has_side_files)
        CVY_TRY(cvy_webdataset_label(listing, scan->first_entry, strlen(scan->prefix), scan->reader,
                                     scan->scanner->choices, &scan->has_labels, err));
    if (scan->has_labels && replaced > 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s has %" PRId64
            " samples whose keys come again in it, as when shards are joined; keep the shards apart",
            scan->reader->path, replaced);
    return CONVOY_OK;
}

static bool has_images(const Scan *scan, bool in_folders) {
    for (int64_t i = scan->first_entry; i < scan->listing->entries.count; i++) {
        const Entry *entry = &scan->listing->entries.items[i];
        if (entry->label >= NO_LABEL &&
            (!in_folders || strchr(cvy_entry_name(scan->listing, entry) + strlen(scan->prefix), '/')))
            return true;
    }
    return false;
}

/* A shard's name keeps WebDataset's keys apart, and is the class of bare images unless it only numbers them.
 * Otherwise it tells no more than the split. */
static void trim_prefix(Scan *scan) {
    size_t end = strlen(scan->prefix), stem_at = end - scan->stem_bytes;
    const char *stem = scan->prefix + stem_at;
    bool only_numbers = (scan->split_bytes || strcasestr(stem, "shard")) && strpbrk(stem, "0123456789");
    bool is_class = !only_numbers && has_images(scan, false) && !has_images(scan, true);
    size_t at = is_class ? stem_at - scan->split_bytes : stem_at,
           length = is_class ? scan->split_bytes : scan->stem_bytes;
    if (scan->has_labels || length == 0)
        return;
    for (int64_t i = scan->first_entry; i < scan->listing->entries.count; i++) {
        char *rest = scan->listing->names.items + scan->listing->entries.items[i].name + at;
        memmove(rest, rest + length, strlen(rest + length) + 1);
    }
    memmove(scan->prefix + at, scan->prefix + at + length, end - at - length + 1);
}

static void set_prefix(Scan *scan, const char *shard_name) {
    const char *base = basename(shard_name), *dot = strrchr(base, '.');
    int stem_bytes = (int)cvy_min(dot ? dot - base : (int64_t)strlen(base), NAME_MAX);
    const char *split = cvy_role_names[cvy_split_role(base, (size_t)stem_bytes)];
    snprintf(scan->prefix, sizeof scan->prefix, "%.*s%s%s%.*s/",
             (int)cvy_min(base - shard_name, PATH_MAX / 2), shard_name, split, *split ? "/" : "", stem_bytes,
             base);
    scan->split_bytes = strlen(split) + (*split != '\0');
    scan->stem_bytes = (size_t)stem_bytes + 1;
}

static convoy_status scan_inner_tars(Scan *scan, convoy_error *err) {
    for (int64_t i = 0; i < scan->inner_tars.count; i++) {
        const Entry *inner = &scan->inner_tars.items[i];
        const char *name = scan->targets.items + inner->name;
        snprintf(scan->key, sizeof scan->key, "%s%s", scan->prefix, name);
        snprintf(scan->name, sizeof scan->name, "%s:%s", scan->reader->path, name);
        TarReader reader = {scan->name, scan->reader->memory, scan->reader->descriptor, inner->offset,
                            inner->offset + (int64_t)inner->size_bytes * TAR_BLOCK_BYTES};
        convoy_status status = scan_tar(scan->scanner, &reader, scan->key, true, err);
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
    const TarReader *reader = scan->reader;
    scan->listing->has_doubt |= !reader->saw_end_marker || reader->trailing_bytes > 0;
    if (!reader->saw_end_marker)
        cvy_log(scan->scanner->logger, CONVOY_LOG_WARNING,
                "%s ends at offset %" PRId64 " without an end marker, so it may be truncated", reader->path,
                reader->end);
    if (reader->trailing_bytes > 0)
        cvy_log(scan->scanner->logger, CONVOY_LOG_WARNING,
                "%s has %" PRId64 " bytes after its end, which are not read", reader->path,
                reader->trailing_bytes);
    CVY_TRY(settle_entries(scan, err));
    bool holds_images = has_images(scan, false);
    if (scan->has_side_files)
        thin_side_files(scan, !holds_images && !scan->is_inner);
    trim_prefix(scan);
    if (scan->is_inner)
        return CONVOY_OK;
    scan->listing->stamps.items[scan->listing->stamps.count - 1].prefix_bytes =
        (uint32_t)strlen(scan->prefix);
    return holds_images ? CONVOY_OK : scan_inner_tars(scan, err);
}

static convoy_status scan_tar(const ArchiveScanner *scanner, TarReader *reader, const char *shard_name,
                              bool is_inner, convoy_error *err) {
    Scan *scan = calloc(1, sizeof *scan);
    if (!scan)
        return CVY_OUT_OF_MEMORY(err);
    scan->scanner = scanner;
    scan->listing = scanner->listing;
    scan->reader = reader;
    scan->is_inner = is_inner;
    scan->first_entry = scan->listing->entries.count;
    if (shard_name)
        set_prefix(scan, shard_name);
    convoy_status status = run_scan(scan, err);
    free(scan->inner_tars.items);
    free(scan->targets.items);
    free(scan);
    return status;
}

convoy_status cvy_scan_members(const ArchiveScanner *scanner, TarReader *reader, const char *shard_name,
                               convoy_error *err) {
    scanner->listing->in_archives = true;
    return scan_tar(scanner, reader, shard_name, false, err);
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
                "%s is compressed, which rules out random access; convert it with: %s '%s' > '%.*s.tar'",
                path, compressors[i].command, path,
                cvy_ends_with(path, ".tar") || !cvy_archive_stem_bytes(path)
                    ? (int)strlen(path)
                    : (int)cvy_archive_stem_bytes(path),
                path);
    if (memcmp(start, "PK\3\4", 4) == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is a zip archive; unpack it with: unzip '%s'", path,
                        path);
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s is %s; give a folder of class folders, a tar, a label table or an IDX images file",
                    path,
                    size_bytes == 0                              ? "empty, or not a regular file"
                    : cvy_image_has_signature(start, size_bytes) ? "a single image"
                    : cvy_archive_stem_bytes(path)               ? "no plain tar, and must be unpacked"
                                                                 : "not a data set");
}

convoy_status cvy_scan_archive(const ArchiveScanner *scanner, const char *relative, const char *shard_name,
                               convoy_error *err) {
    Listing *listing = scanner->listing;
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
        status = cvy_scan_members(scanner, &reader, shard_name, err);
    free(reader.buffer.items);
    close(reader.descriptor);
    return status;
}
