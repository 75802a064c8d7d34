#include "io/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "io/file.h"

enum { SNIFFED_LINES = 200 };

/* The length of a blank at `text`: a space, a tab, or a no-break or zero-width space. */
static int blank_length(const char *text) {
    if (*text == ' ' || *text == '\t')
        return 1;
    return strncmp(text, "\xc2\xa0", 2) == 0 ? 2 : strncmp(text, "\xe2\x80\x8b", 3) == 0 ? 3 : 0;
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

/* The candidate found outside quotes on the most lines. Commas lose ties, since files with another
 * separator leave them unquoted in names and decimals. */
static char choose_separator(const char *text) {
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

/* Where the field that opens with the quote at `open` ends, or NULL if it is not quoted as a whole. */
static char *closing_quote(char *open, char separator) {
    const char *stops = separator == '\n' ? "\"\n" : "\"";
    char *close = open + 1;
    while (*(close += strcspn(close, stops)) == '"' && close[1] == '"')
        close += 2;
    if (*close != '"')
        return NULL;
    const char *after = close + 1;
    while (*after != separator && blank_length(after))
        after += blank_length(after);
    return *after == separator || *after == '\n' || *after == '\0' ? close : NULL;
}

typedef struct {
    char *next;
    char separator; /* \n where a line is one field */
    char ended_by;  /* what followed the last field */
    int64_t line;
} Splitter;

/* Cuts the next field out in place. NULL means a quote that never closes. */
static char *take_field(Splitter *splitter) {
    char *field = splitter->next;
    while (*field != splitter->separator && blank_length(field))
        field += blank_length(field);
    char *close = *field == '"' ? closing_quote(field, splitter->separator) : NULL;
    if (*field == '"' && !close && splitter->separator != '\n')
        return NULL;
    char *end = close ? close : field;
    end += strcspn(end, (char[]){splitter->separator, '\n', '\0'});
    splitter->ended_by = *end;
    splitter->next = end + (*end != '\0');
    *end = '\0';
    if (close) {
        char *out = field;
        for (char *in = field + 1; in < close; in += *in == '"' ? 2 : 1) {
            splitter->line += *in == '\n';
            *out++ = *in;
        }
        *out = '\0';
    }
    return trim(field);
}

static convoy_status take_row(const char *name, Splitter *splitter, TextTable *table, convoy_error *err) {
    TextRow row = {.line = splitter->line};
    int64_t first = table->fields.count;
    do {
        char *field = take_field(splitter);
        if (!field)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s, line %" PRId64
                            ": a quoted field does not end with a quote; close or remove it",
                            name, splitter->line);
        if (!CVY_PUSH(table->fields, field))
            return CVY_OUT_OF_MEMORY(err);
        if (*field)
            row.field_count = table->fields.count - first;
    } while (splitter->ended_by != '\n' && splitter->ended_by != '\0');
    splitter->line++;
    table->fields.count = first + row.field_count;
    return row.field_count == 0 || CVY_PUSH(table->rows, row) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

convoy_status cvy_text_parse(const char *name, const void *data, int64_t size_bytes, TextShape shape,
                             TextTable *table, convoy_error *err) {
    *table = (TextTable){0};
    CVY_TRY(cvy_text_decode(name, data, size_bytes, &table->characters, err));
    Splitter splitter = {.next = table->characters, .separator = '\n', .line = 1};
    const char *text = table->characters;
    bool declares_separator =
        strncasecmp(text, "sep=", 4) == 0 && text[4] && text[4] != '"' && text[5] == '\n';
    if (shape == TEXT_CSV)
        splitter.separator = declares_separator ? text[4] : choose_separator(text);
    if (declares_separator) {
        splitter.next += 6;
        splitter.line++;
    }
    while (*splitter.next) {
        convoy_status status = take_row(name, &splitter, table, err);
        if (status != CONVOY_OK) {
            cvy_text_release(table);
            return status;
        }
    }
    for (int64_t row = 0, first = 0; row < table->rows.count; first += table->rows.items[row++].field_count)
        table->rows.items[row].fields = table->fields.items + first;
    return CONVOY_OK;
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
