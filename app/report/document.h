/* A report as tables of text, and the formats that they are written in. */
#pragma once

#include <stdio.h>

#include "verdict/verdict.h"

enum { MOST_COLUMNS = 16 };

typedef struct {
    const char *title, *note;
    const char *const *columns; /* a name that starts with # is of a column of numbers */
    int column_count;
    CVY_ARRAY(char *) cells; /* row by row */
} ReportTable;

typedef struct {
    CVY_ARRAY(ReportTable) tables;
    char headline[128]; /* the title of the verdict's table */
    bool out_of_memory;
} Document;

/* The arguments must outlive the document; `columns` ends with NULL. A table without rows is not written. */
void cvy_table_begin(Document *document, const char *title, const char *note, const char *const *columns);
/* Adds a cell to the last table for each %s or %.Nf. A number that is not finite leaves its cell empty. */
void cvy_table_row(Document *document, const char *format, ...) CVY_PRINTF(2);
/* Replaces the note of the last table. */
void cvy_table_note(Document *document, const char *note);
void cvy_document_release(Document *document);

static inline bool cvy_column_is_numeric(const ReportTable *table, int column) {
    return table->columns[column][0] == '#';
}

static inline const char *cvy_column_name(const ReportTable *table, int column) {
    return table->columns[column] + cvy_column_is_numeric(table, column);
}

/* Adds every table that the records and the verdict give rows to. */
void cvy_document_fill(Document *document, const RecordSet *set, const Verdict *verdict);

void cvy_write_text(FILE *stream, const Document *document);
void cvy_write_markdown(FILE *stream, const Document *document);
/* A quoted field, which no spreadsheet runs as a formula. */
void cvy_write_csv_text(FILE *stream, const char *text);
/* One table: the columns of all, after one that names the table of each row. */
void cvy_write_csv(FILE *stream, const Document *document);
/* One page that loads nothing else, with plots of the records. */
void cvy_write_html(FILE *stream, const Document *document, const RecordSet *set, const Verdict *verdict);
