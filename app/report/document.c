#include "report/document.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

void cvy_table_begin(Document *document, const char *title, const char *note, const char *const *columns) {
    ReportTable table = {title, note, columns};
    while (columns[table.column_count])
        table.column_count++;
    assert(table.column_count <= MOST_COLUMNS);
    document->out_of_memory |= !CVY_PUSH(document->tables, table);
}

static void add_cell(Document *document, const char *text) {
    char *cell = document->out_of_memory ? NULL : strdup(text);
    for (char *at = cell; at && *at; at++) /* no format wants a line break or a terminal escape in a cell */
        if ((unsigned char)*at < ' ')
            *at = ' ';
    if (!cell || !CVY_PUSH(document->tables.items[document->tables.count - 1].cells, cell)) {
        free(cell);
        document->out_of_memory = true;
    }
}

void cvy_table_row(Document *document, const char *format, ...) {
    va_list cells;
    va_start(cells, format);
    for (const char *at = format; (at = strchr(at, '%')); at++) {
        char number[48] = "";
        double value = at[1] == 's' ? NAN : va_arg(cells, double);
        if (isfinite(value))
            snprintf(number, sizeof number, "%.*f", at[2] - '0', value);
        add_cell(document, at[1] == 's' ? va_arg(cells, const char *) : number);
    }
    va_end(cells);
}

void cvy_table_note(Document *document, const char *note) {
    if (!document->out_of_memory)
        document->tables.items[document->tables.count - 1].note = note;
}

void cvy_document_release(Document *document) {
    for (int64_t table = 0; table < document->tables.count; table++) {
        for (int64_t i = 0; i < document->tables.items[table].cells.count; i++)
            free(document->tables.items[table].cells.items[i]);
        free(document->tables.items[table].cells.items);
    }
    free(document->tables.items);
    *document = (Document){0};
}

static int characters(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* The headings come first, as cells -column_count to -1. */
static const char *cell_at(const ReportTable *table, int64_t index) {
    return index < 0 ? cvy_column_name(table, (int)index + table->column_count) : table->cells.items[index];
}

static void write_text_table(FILE *stream, const ReportTable *table) {
    int count = table->column_count, widths[MOST_COLUMNS] = {0};
    for (int64_t i = -count; i < table->cells.count; i++)
        widths[(i + count) % count] =
            (int)cvy_max(widths[(i + count) % count], characters(cell_at(table, i)));
    fprintf(stream, "%s\n", table->title);
    for (int64_t i = -count; i < table->cells.count; i++) {
        int column = (int)((i + count) % count), padding = widths[column] - characters(cell_at(table, i));
        bool is_last = column == count - 1, is_numeric = cvy_column_is_numeric(table, column);
        fprintf(stream, "  %*s%s%*s%s", is_numeric ? padding : 0, "", cell_at(table, i),
                is_numeric || is_last ? 0 : padding, "", is_last ? "\n" : "");
    }
    if (table->note)
        fprintf(stream, "%s\n", table->note);
    fputc('\n', stream);
}

void cvy_write_text(FILE *stream, const Document *document) {
    for (int64_t i = 0; i < document->tables.count; i++)
        if (document->tables.items[i].cells.count > 0)
            write_text_table(stream, &document->tables.items[i]);
}

static void write_markdown_row(FILE *stream, const ReportTable *table, int64_t first) {
    for (int column = 0; column < table->column_count; column++) {
        fputs("| ", stream);
        for (const char *at = cell_at(table, first + column); *at; at++) {
            if (strchr("<>&", *at))
                fputs(*at == '<' ? "&lt;" : *at == '>' ? "&gt;" : "&amp;", stream);
            else
                fprintf(stream, "%s%c", strchr("\\`*_[]|~$", *at) ? "\\" : "", *at);
        }
        fputc(' ', stream);
    }
    fputs("|\n", stream);
}

void cvy_write_markdown(FILE *stream, const Document *document) {
    for (int64_t i = 0; i < document->tables.count; i++) {
        const ReportTable *table = &document->tables.items[i];
        if (table->cells.count == 0)
            continue;
        fprintf(stream, "## %s\n\n", table->title);
        write_markdown_row(stream, table, -table->column_count);
        for (int column = 0; column < table->column_count; column++)
            fputs(cvy_column_is_numeric(table, column) ? "|--:" : "|---", stream);
        fputs("|\n", stream);
        for (int64_t first = 0; first < table->cells.count; first += table->column_count)
            write_markdown_row(stream, table, first);
        fprintf(stream, "\n%s%s", table->note ? table->note : "", table->note ? "\n\n" : "");
    }
}

/* An apostrophe keeps a spreadsheet from running text as a formula. */
void cvy_write_csv_text(FILE *stream, const char *text) {
    char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", stream);
    for (; *text; text++)
        fprintf(stream, "%s%c", *text == '"' ? "\"" : "", *text);
    fputc('"', stream);
}

static int find_column(const ReportTable *table, const char *name) {
    for (int column = 0; table->cells.count > 0 && column < table->column_count; column++)
        if (strcmp(cvy_column_name(table, column), name) == 0)
            return column;
    return -1;
}

/* Writes a row of `table` under the columns of all tables, or their names if it is NULL. */
static void write_csv_row(FILE *stream, const Document *document, const ReportTable *table, int64_t first) {
    const ReportTable *tables = document->tables.items;
    cvy_write_csv_text(stream, table ? table->title : "table");
    for (int64_t owner = 0; owner < document->tables.count; owner++)
        for (int owned = 0; owned < tables[owner].column_count; owned++) {
            const char *name = cvy_column_name(&tables[owner], owned);
            int64_t first_owner = 0;
            while (first_owner <= owner && find_column(&tables[first_owner], name) < 0)
                first_owner++;
            if (first_owner != owner)
                continue;
            fputc(',', stream);
            int column = table ? find_column(table, name) : -1;
            if (column >= 0 && cvy_column_is_numeric(table, column))
                fputs(table->cells.items[first + column], stream);
            else if (column >= 0 || !table)
                cvy_write_csv_text(stream, table ? table->cells.items[first + column] : name);
        }
    fputc('\n', stream);
}

void cvy_write_csv(FILE *stream, const Document *document) {
    write_csv_row(stream, document, NULL, 0);
    for (int64_t i = 0; i < document->tables.count; i++) {
        const ReportTable *table = &document->tables.items[i];
        for (int64_t first = 0; first < table->cells.count; first += table->column_count)
            write_csv_row(stream, document, table, first);
    }
}
