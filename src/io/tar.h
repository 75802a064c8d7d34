/* Reading the headers of ustar, GNU and PAX archives in place, and writing headers. */
#pragma once

#include "io/bytes.h"

enum {
    TAR_BLOCK_BYTES = 512,
    TAR_NAME_BYTES = 4096,
    TAR_HEADER_MAX_BYTES = 3 * TAR_BLOCK_BYTES + TAR_NAME_BYTES
};

typedef enum {
    MEMBER_END,
    MEMBER_FILE,
    MEMBER_FOLDER,
    MEMBER_HARD_LINK,
    MEMBER_SYMLINK,
    MEMBER_SPARSE,
    MEMBER_OTHER
} MemberKind;

typedef struct {
    MemberKind kind;
    int64_t offset, size_bytes; /* of the contents */
    char name[TAR_NAME_BYTES], target[TAR_NAME_BYTES];
} TarMember;

/* Reads the bytes from `position` to `end` of `memory`, or without that of `descriptor`. Set those and
 * `path`, which is for messages; free(buffer.items) releases it. */
typedef struct {
    const char *path;
    const uint8_t *memory;
    int descriptor;
    int64_t position, end;
    bool saw_end_marker;
    int64_t trailing_bytes; /* after the end marker, such as a signature */
    Bytes buffer;
    int64_t buffer_offset, read_ahead_bytes;
} TarReader;

bool cvy_tar_is_header(const uint8_t block[TAR_BLOCK_BYTES]);
convoy_status cvy_tar_next(TarReader *reader, TarMember *member, convoy_error *err);
/* Bytes of the archive, valid until the next call on the reader. */
convoy_status cvy_tar_peek(TarReader *reader, int64_t offset, int64_t size_bytes, const uint8_t **data,
                           convoy_error *err);

/* Writes the blocks that go before a member's contents, and returns their size. A name that ends in a slash
 * makes a folder. */
int64_t cvy_tar_write_header(const char *name, int64_t size_bytes, uint8_t out[TAR_HEADER_MAX_BYTES]);
