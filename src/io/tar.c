#include "io/tar.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "io/file.h"

typedef struct {
    char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], type, target[100], magic[6],
        version[2], owner_name[32], group_name[32], device[16], prefix[155], padding[12];
} TarHeader;
_Static_assert(sizeof(TarHeader) == TAR_BLOCK_BYTES, "a header is one block");

enum {
    MAX_RECORDS_BYTES = 1 << 24,
    MAX_PADDING_BYTES = 1 << 24,
    GNU_SPARSE_FLAG = 482,
    GNU_SPARSE_MORE_FLAG = 504
};

/* Octal, or big-endian after a first byte of 0x80. Gives -1 for anything else. */
static int64_t parse_number(const char *field, int length) {
    int64_t value = 0;
    if ((uint8_t)field[0] == 0x80) {
        for (int i = 1; i < length; i++) {
            if (value >> 54)
                return -1;
            value = value << 8 | (uint8_t)field[i];
        }
        return value;
    }
    int i = 0;
    while (i < length && field[i] == ' ')
        i++;
    for (; i < length && field[i] >= '0' && field[i] <= '7'; i++)
        value = value * 8 + field[i] - '0';
    return i == length || field[i] == ' ' || field[i] == 0 ? value : -1;
}

/* Old Sun and HP tars added the bytes up as signed ones. */
static int64_t checksum(const uint8_t *block, bool is_signed) {
    int32_t sum = 8 * ' ', sign = is_signed ? 0x80 : 0;
    for (int i = 0; i < TAR_BLOCK_BYTES; i++)
        sum += (block[i] ^ sign) - sign;
    for (int i = 0; i < 8; i++)
        sum -= (block[offsetof(TarHeader, checksum) + i] ^ sign) - sign;
    return sum;
}

bool cvy_tar_is_header(const uint8_t block[TAR_BLOCK_BYTES]) {
    int64_t stored = parse_number((const char *)block + offsetof(TarHeader, checksum), 8);
    return stored > 0 && (stored == checksum(block, false) || stored == checksum(block, true));
}

static bool is_zero(const uint8_t *data, int64_t size_bytes) {
    return data[0] == 0 && memcmp(data, data + 1, (size_t)size_bytes - 1) == 0;
}

static convoy_status damaged(const TarReader *reader, const char *what, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s is damaged at offset %" PRId64 ": %s; fetch or pack it again", reader->path,
                    reader->position, what);
}

static convoy_status cut_short(const TarReader *reader, const char *inside, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s is truncated: it ends at offset %" PRId64
                    ", inside %.300s, which begins at offset %" PRId64 "; fetch or pack it again",
                    reader->path, reader->end, inside, reader->position);
}

convoy_status cvy_tar_peek(TarReader *reader, int64_t offset, int64_t size_bytes, const uint8_t **data,
                           convoy_error *err) {
    if (size_bytes > reader->end - offset)
        return cut_short(reader, "a header", err);
    if (reader->memory) {
        *data = reader->memory + offset;
        return CONVOY_OK;
    }
    Bytes *buffer = &reader->buffer;
    if (offset < reader->buffer_offset || offset + size_bytes > reader->buffer_offset + buffer->count) {
        int64_t wanted = cvy_min(cvy_max(size_bytes, reader->read_ahead_bytes), reader->end - offset);
        buffer->count = 0;
        if (!CVY_RESERVE(*buffer, wanted + 1))
            return CVY_OUT_OF_MEMORY(err);
        CVY_TRY(cvy_file_read_at(reader->descriptor, reader->path, offset, buffer->items, wanted, err));
        buffer->count = wanted;
        reader->buffer_offset = offset;
    }
    *data = buffer->items + (offset - reader->buffer_offset);
    return CONVOY_OK;
}

static bool copy_name(char *to, const char *from, int64_t limit) {
    size_t length = strnlen(from, (size_t)limit);
    if (length >= TAR_NAME_BYTES)
        return false;
    memcpy(to, from, length);
    to[length] = 0;
    return true;
}

/* Reads digits up to `end`; gives -1 if there are none or too many. */
static int64_t parse_decimal(const char **at, const char *end) {
    int64_t value = 0;
    int digits = 0;
    for (; *at < end && **at >= '0' && **at <= '9'; ++*at) {
        if (++digits > 18)
            return -1;
        value = value * 10 + **at - '0';
    }
    return digits ? value : -1;
}

static bool key_is(const char *key, const char *value, const char *expected) {
    return (size_t)(value - key) >= strlen(expected) && memcmp(key, expected, strlen(expected)) == 0;
}

/* PAX records are "LENGTH KEY=VALUE\n". */
static bool apply_records(const char *at, const char *end, TarMember *member) {
    while (at < end && *at) {
        const char *key = at;
        int64_t length = parse_decimal(&key, end);
        if (length < key - at + 3 || length > end - at || *key++ != ' ')
            return false;
        at += length;
        const char *equals = memchr(key, '=', (size_t)(at - 1 - key));
        if (!equals)
            return false;
        const char *value = equals + 1;
        bool valid = true;
        if (key_is(key, value, "GNU.sparse."))
            member->kind = MEMBER_SPARSE;
        if (key_is(key, value, "path=") || key_is(key, value, "GNU.sparse.name="))
            valid = copy_name(member->name, value, at - 1 - value);
        else if (key_is(key, value, "linkpath="))
            valid = copy_name(member->target, value, at - 1 - value);
        else if (key_is(key, value, "size=")) {
            member->size_bytes = parse_decimal(&value, at - 1);
            valid = member->size_bytes >= 0;
        }
        if (!valid)
            return false;
    }
    return true;
}

/* Reads what a pseudo-member says about the member after it. */
static convoy_status read_extension(TarReader *reader, char type, int64_t size_bytes, TarMember *member,
                                    convoy_error *err) {
    if (size_bytes > MAX_RECORDS_BYTES)
        return damaged(reader, "an extended header is larger than 16 MiB", err);
    const uint8_t *data;
    CVY_TRY(cvy_tar_peek(reader, reader->position + TAR_BLOCK_BYTES, size_bytes, &data, err));
    const char *text = (const char *)data;
    bool valid = type == 'L'   ? copy_name(member->name, text, size_bytes)
                 : type == 'K' ? copy_name(member->target, text, size_bytes)
                               : type == 'g' || apply_records(text, text + size_bytes, member);
    if (!valid)
        return damaged(reader, "an extended header is malformed, or a name is over 4095 bytes", err);
    reader->position += TAR_BLOCK_BYTES + cvy_round_up(size_bytes, TAR_BLOCK_BYTES);
    return CONVOY_OK;
}

/* Steps over end markers, since archives may have been joined with cat. */
static convoy_status find_header(TarReader *reader, TarHeader *header, bool *found, convoy_error *err) {
    *found = false;
    for (int64_t began = reader->position; reader->position < reader->end;
         reader->position += TAR_BLOCK_BYTES) {
        if (reader->position - began > MAX_PADDING_BYTES) {
            reader->position = began;
            return damaged(reader, "over 16 MiB of zeros begin there, as in an unfinished download", err);
        }
        if (reader->saw_end_marker && reader->end - reader->position < TAR_BLOCK_BYTES)
            break;
        const uint8_t *block;
        CVY_TRY(cvy_tar_peek(reader, reader->position, TAR_BLOCK_BYTES, &block, err));
        if (cvy_tar_is_header(block)) {
            memcpy(header, block, sizeof *header);
            reader->saw_end_marker = false;
            *found = true;
            break;
        }
        if (!is_zero(block, TAR_BLOCK_BYTES) && reader->position - began >= 2 * TAR_BLOCK_BYTES) {
            reader->trailing_bytes = reader->end - reader->position;
            break;
        }
        if (!is_zero(block, TAR_BLOCK_BYTES))
            return damaged(reader, "no valid header is there", err);
        reader->saw_end_marker = true;
    }
    return CONVOY_OK;
}

static MemberKind kind_of(char type, const char *name) {
    bool is_file = type == '0' || type == 0 || type == '7';
    if (type == '5' || type == 'D' || (is_file && *name && name[strlen(name) - 1] == '/'))
        return MEMBER_FOLDER;
    if (type == '1' || type == '2')
        return type == '1' ? MEMBER_HARD_LINK : MEMBER_SYMLINK;
    return is_file ? MEMBER_FILE : type == 'S' ? MEMBER_SPARSE : MEMBER_OTHER;
}

/* Fills in whatever no extended header gave. */
static void apply_header(const TarHeader *header, int64_t size_bytes, TarMember *member) {
    if (!member->name[0]) {
        /* GNU archives, whose magic ends in a space, keep other things where the prefix would be. */
        bool has_prefix = memcmp(header->magic, "ustar", 6) == 0 && header->prefix[0];
        if (has_prefix)
            snprintf(member->name, sizeof member->name, "%.155s/%.100s", header->prefix, header->name);
        else
            copy_name(member->name, header->name, sizeof header->name);
    }
    if (!member->target[0])
        copy_name(member->target, header->target, sizeof header->target);
    if (member->kind != MEMBER_SPARSE)
        member->kind = kind_of(header->type, member->name);
    if (member->size_bytes < 0)
        member->size_bytes = size_bytes;
    if (header->type >= '1' && header->type <= '6')
        member->size_bytes = 0;
}

convoy_status cvy_tar_next(TarReader *reader, TarMember *member, convoy_error *err) {
    member->kind = MEMBER_END;
    member->size_bytes = -1;
    member->name[0] = member->target[0] = 0;
    TarHeader header;
    int64_t size_bytes;
    for (;;) {
        bool found;
        CVY_TRY(find_header(reader, &header, &found, err));
        if (!found) {
            member->kind = MEMBER_END;
            return member->name[0] ? cut_short(reader, member->name, err) : CONVOY_OK;
        }
        size_bytes = parse_number(header.size, sizeof header.size);
        if (size_bytes < 0)
            return damaged(reader, "a member's size is not a number", err);
        if (!header.type || !strchr("LKxXg", header.type))
            break;
        CVY_TRY(read_extension(reader, header.type, size_bytes, member, err));
    }
    apply_header(&header, size_bytes, member);
    member->offset = reader->position + TAR_BLOCK_BYTES;
    for (bool more = header.type == 'S' && ((char *)&header)[GNU_SPARSE_FLAG]; more;) {
        const uint8_t *map;
        CVY_TRY(cvy_tar_peek(reader, member->offset, TAR_BLOCK_BYTES, &map, err));
        more = map[GNU_SPARSE_MORE_FLAG];
        member->offset += TAR_BLOCK_BYTES;
    }
    if (member->size_bytes > reader->end - member->offset)
        return cut_short(reader, member->name, err);
    reader->position = member->offset + cvy_round_up(member->size_bytes, TAR_BLOCK_BYTES);
    /* Among small members one read brings many headers; among large ones it would only waste bandwidth. */
    reader->read_ahead_bytes = member->size_bytes < 8192 ? 1 << 16 : 2048;
    return CONVOY_OK;
}

static void write_block(const char *name, char type, int64_t size_bytes, uint8_t *out) {
    TarHeader header = {
        .owner = "0000000", .group = "0000000", .type = type, .magic = "ustar", .version = {'0', '0'}};
    memcpy(header.name, name, strnlen(name, sizeof header.name));
    snprintf(header.mode, sizeof header.mode, "%07o", type == '5' ? 0755 : 0644);
    snprintf(header.size, sizeof header.size, "%011" PRIo64, size_bytes);
    /* A fixed time makes archives reproducible. GNU tar warns of a time of zero. */
    snprintf(header.time, sizeof header.time, "%011o", 1000000000);
    snprintf(header.checksum, sizeof header.checksum, "%06o", (unsigned)checksum((uint8_t *)&header, false));
    memcpy(out, &header, sizeof header);
}

int64_t cvy_tar_write_header(const char *name, int64_t size_bytes, uint8_t out[TAR_HEADER_MAX_BYTES]) {
    int64_t length = (int64_t)strnlen(name, TAR_NAME_BYTES - 1), written = 0;
    if (length > (int64_t)sizeof((TarHeader *)0)->name) {
        written = TAR_BLOCK_BYTES + cvy_round_up(length + 1, TAR_BLOCK_BYTES);
        memset(out, 0, (size_t)written);
        write_block("././@LongLink", 'L', length + 1, out);
        memcpy(out + TAR_BLOCK_BYTES, name, (size_t)length);
    }
    write_block(name, name[length - 1] == '/' ? '5' : '0', size_bytes, out + written);
    return written + TAR_BLOCK_BYTES;
}
