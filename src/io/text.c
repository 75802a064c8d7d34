#include "io/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "io/file.h"

#ifdef CVY_HAVE_GSTTAG
char *gst_tag_freeform_string_to_utf8(const char *data, int size_bytes, const char **variables);
#define TO_UTF8(data, size_bytes) gst_tag_freeform_string_to_utf8(data, (int)(size_bytes), NULL)
#define ENCODINGS "UTF-8, or as UTF-16 with a byte order mark"
#else
#define TO_UTF8(data, size_bytes) (memchr(data, 0, size_bytes) ? NULL : strndup(data, size_bytes))
#define ENCODINGS "UTF-8 (this build lacks libgsttag, which reads other encodings)"
#endif

convoy_status cvy_text_decode(const char *name, const void *data, int64_t size_bytes, char **text,
                              convoy_error *err) {
    size_t size = (size_t)size_bytes;
    char *line_ended = calloc(size + 2, 1);
    if (!line_ended)
        return CVY_OUT_OF_MEMORY(err);
    /* The library drops zero bytes at the end, and with them the last character of UTF-16. */
    *(char *)mempcpy(line_ended, size ? data : "", size) = '\n';
    /* Any other zero byte would end the string early, and in silence. */
    bool is_binary = strlen(line_ended) <= size && !memchr(line_ended, 0xfe, size < 4 ? size : 4);
    *text = is_binary                              ? NULL
            : strspn(line_ended, " \t\r\n") > size ? strdup("")
                                                   : TO_UTF8(line_ended, size + 1);
    free(line_ended);
    if (!*text)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s is not a text file%s; save it as text or CSV in " ENCODINGS, name,
                        size > 2 && memcmp(data, "PK", 2) == 0 ? " (it looks like a workbook or a zip)" : "");
    /* Byte order marks also turn up inside files that were joined together, and ^Z ends DOS's files. */
    char *to = *text;
    for (const char *from = *text; *from; from++)
        if (*from == '\xef' && strncmp(from, "\xef\xbb\xbf", 3) == 0)
            from += 2;
        else if (*from != '\x1a' && !(*from == '\r' && from[1] == '\n'))
            *to++ = *from == '\r' ? '\n' : *from;
    *to = '\0';
    return CONVOY_OK;
}

/* The length of a blank at `text`: a space, a tab, or a no-break or zero-width space. */
static int blank_length(const char *text) {
    if (*text == ' ' || *text == '\t')
        return 1;
    return (uint8_t)*text < 0x80                   ? 0
           : strncmp(text, "\xc2\xa0", 2) == 0     ? 2
           : strncmp(text, "\xe2\x80\x8b", 3) == 0 ? 3
                                                   : 0;
}

static char *trim(char *text) {
    while (blank_length(text))
        text += blank_length(text);
    char *end = text;
    for (char *at = text; *at;)
        if (blank_length(at))
            at += blank_length(at);
        else
            end = ++at;
    *end = '\0';
    return text;
}

typedef struct {
    TextTable *table;
    char *end; /* of the fields so far, which are written over the text that they came from */
    int64_t row_begin, filled_fields;
    int line;
    bool out_of_memory;
} TableBuilder;

static void add_field(void *field, size_t length, void *user) {
    TableBuilder *builder = user;
    char *copy = memmove(builder->end, length ? field : "", length);
    copy[length] = '\0';
    builder->end += length + 1;
    copy = trim(copy);
    builder->out_of_memory |= !CVY_PUSH(builder->table->fields, copy);
    if (*copy)
        builder->filled_fields = builder->table->fields.count;
}

static void end_row(int terminator, void *user) {
    (void)terminator;
    TableBuilder *builder = user;
    TextRow row = {NULL, (int32_t)(builder->filled_fields - builder->row_begin), builder->line};
    builder->out_of_memory |= row.field_count > 0 && !CVY_PUSH(builder->table->rows, row);
    builder->row_begin = builder->table->fields.count = builder->filled_fields;
}

/* A spreadsheet quotes a line that holds a comma or a quote. */
static char *unquote(char *line) {
    char *close = line + 1;
    while (*line == '"' && *(close += strcspn(close, "\"")) && close[1] == '"')
        close += 2;
    if (*line != '"' || strcmp(close, "\"") != 0)
        return line;
    char *to = line;
    for (const char *from = line + 1; from < close; from += *from == '"' ? 2 : 1)
        *to++ = *from;
    *to = '\0';
    return line;
}

static void split_lines(char *text, TableBuilder *builder) {
    for (; text; builder->line++) {
        char *line = unquote(trim(strsep(&text, "\n")));
        add_field(line, strlen(line), builder);
        end_row(0, builder);
    }
}

#ifdef CVY_HAVE_CSV

#include <csv.h>

/* The candidate found outside quotes on the most lines. Commas lose ties, since files with another
 * separator leave them unquoted in names and decimals. */
static char choose_separator(const char *text) {
    enum { SNIFFED_LINES = 200 };
    static const char candidates[] = "\t;|,";
    int lines_with[4] = {0}, line = 0, seen = 0;
    bool quoted = false;
    for (; *text && line < SNIFFED_LINES; text++) {
        const char *candidate = strchr(candidates, *text);
        if (*text == '"') {
            quoted = !quoted;
        } else if (*text == '\n') {
            line++;
            seen = 0;
        } else if (candidate && !quoted && !(seen >> (candidate - candidates) & 1)) {
            /* A tab that only pads the end of a line separates nothing. */
            if (*text == '\t' && (text[1] == '\n' || text[1] == '\0' || blank_length(text + 1)))
                continue;
            seen |= 1 << (candidate - candidates);
            lines_with[candidate - candidates]++;
        }
    }
    int best = 3;
    for (int i = 2; i >= 0; i--)
        if (lines_with[i] > 0 && lines_with[i] >= lines_with[best])
            best = i;
    return candidates[best];
}

static convoy_status split_fields(const char *name, char *text, char separator, TableBuilder *builder,
                                  convoy_error *err) {
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, (unsigned char)(separator ? separator : choose_separator(text)));
    /* A line at a time, so that a row knows the line on which it begins. */
    for (int line = builder->line; *text && !csv_error(&parser); line++) {
        size_t length = strcspn(text, "\n");
        length += text[length] == '\n';
        int64_t rows = builder->table->rows.count;
        bool is_blank = builder->line == line && text[strspn(text, " \t,;|")] == '\n';
        csv_parse(&parser, text, length, add_field, end_row, builder);
        if (is_blank || builder->table->rows.count > rows)
            builder->line = line + 1;
        text += length;
    }
    /* A quote inside a field is only a character, but one that never closes has swallowed the rest. */
    csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
    builder->out_of_memory |= csv_error(&parser) != CSV_SUCCESS;
    bool closed = csv_fini(&parser, add_field, end_row, builder) == 0;
    csv_free(&parser);
    return closed ? CONVOY_OK
                  : CVY_FAIL(err, CONVOY_ERROR_INPUT,
                             "%s, line %d: a quoted field does not end with a quote; close or remove it",
                             name, builder->line);
}

#else
#define split_fields(name, text, separator, builder, err) CVY_LACKS_LIBRARY(err, name, "libcsv")
#endif

convoy_status cvy_text_parse(const char *name, const void *data, int64_t size_bytes, TextShape shape,
                             TextTable *table, convoy_error *err) {
    *table = (TextTable){0};
    CVY_TRY(cvy_text_decode(name, data, size_bytes, &table->characters, err));
    char *text = table->characters;
    /* Excel reads the separator from a first line such as "sep=;". */
    char separator =
        strncasecmp(text, "sep=", 4) == 0 && text[4] && text[4] != '"' && text[5] == '\n' ? text[4] : 0;
    TableBuilder builder = {table, text, .line = separator ? 2 : 1};
    text += separator ? 6 : 0;
    convoy_status status = shape == TEXT_CSV ? split_fields(name, text, separator, &builder, err) : CONVOY_OK;
    if (shape == TEXT_LINES)
        split_lines(text, &builder);
    if (builder.out_of_memory)
        status = CVY_OUT_OF_MEMORY(err);
    if (status != CONVOY_OK)
        cvy_text_release(table);
    for (int64_t row = 0, first = 0; row < table->rows.count; first += table->rows.items[row++].field_count)
        table->rows.items[row].fields = table->fields.items + first;
    return status;
}

convoy_status cvy_text_read(const char *path, TextShape shape, TextTable *table, convoy_error *err) {
    *table = (TextTable){0};
    char *data;
    int64_t size_bytes;
    CVY_TRY(cvy_file_read(path, CVY_TEXT_LIMIT_BYTES, &data, &size_bytes, err));
    convoy_status status = cvy_text_parse(path, data, size_bytes, shape, table, err);
    free(data);
    return status;
}

void cvy_text_release(TextTable *table) {
    free(table->rows.items);
    free(table->fields.items);
    free(table->characters);
    *table = (TextTable){0};
}
