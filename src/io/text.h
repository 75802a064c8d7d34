/* Lists and tables in text files. Fields come out as UTF-8, unquoted and trimmed. Blank rows are dropped, and
 * so are empty fields at the end of a row. */
#pragma once

#include "io/bytes.h"

#define CVY_TEXT_LIMIT_BYTES ((int64_t)256 << 20)

typedef enum {
    TEXT_LINES, /* one field a row: the whole line, commas included */
    TEXT_CSV    /* split at commas, semicolons, tabs or bars, whichever the file uses */
} TextShape;

typedef struct {
    char **fields;
    int32_t field_count; /* at least 1 */
    int32_t line;        /* in the file, from 1, for messages */
} TextRow;

typedef struct {
    CVY_ARRAY(TextRow) rows;
    CVY_ARRAY(char *) fields; /* of all rows; with TEXT_LINES, simply the lines */
    char *characters;
} TextTable;

/* After a failure the table is empty. */
convoy_status cvy_text_read(const char *path, TextShape shape, TextTable *table, convoy_error *err);
/* The same for bytes in memory; `name` is for messages. */
convoy_status cvy_text_parse(const char *name, const void *data, int64_t size_bytes, TextShape shape,
                             TextTable *table, convoy_error *err);
void cvy_text_release(TextTable *table);

/* The whole text as one UTF-8 string with \n line endings, for the caller to free. It may be UTF-8, UTF-16 or
 * UTF-32 with a byte order mark, or Windows-1252; a build without libgsttag takes it as UTF-8. */
convoy_status cvy_text_decode(const char *name, const void *data, int64_t size_bytes, char **text,
                              convoy_error *err);
