#include "data/index/val_labels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/devkit.h"
#include "io/text.h"

void cvy_val_labels_release(ValLabels *labels) {
    for (int64_t i = 0; i < labels->rows.count; i++)
        free(labels->rows.items[i].image);
    free(labels->rows.items);
    cvy_class_names_release(&labels->classes);
}

static size_t stem_length(const char *file_name) {
    return cvy_image_has_extension(file_name) ? (size_t)(strrchr(file_name, '.') - file_name)
                                              : strlen(file_name);
}

static int compare_rows(const void *a, const void *b) {
    return strcmp(((const ValRow *)a)->image, ((const ValRow *)b)->image);
}

int cvy_val_labels_find(const ValLabels *labels, const char *file_name) {
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%.*s", (int)stem_length(file_name), file_name);
    if (labels->rows.items[0].image) {
        const ValRow *row = bsearch(&(ValRow){stem}, labels->rows.items, (size_t)labels->rows.count,
                                    sizeof(ValRow), compare_rows);
        return row ? row->label : NO_LABEL;
    }
    const char *digits = stem + strlen(stem);
    while (digits > stem && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    long long number = strtoll(digits, NULL, 10);
    return number >= 1 && number <= labels->rows.count ? labels->rows.items[number - 1].label : NO_LABEL;
}

typedef struct {
    const char *image, *class_name;
    size_t class_bytes;
} Pair;

enum { WORDNET_ID_BYTES = 9 };

static bool is_wordnet_id(const char *text) {
    if (text[0] != 'n' || strspn(text + 1, "0123456789") != WORDNET_ID_BYTES - 1)
        return false;
    const char *rest = text + WORDNET_ID_BYTES;
    return !*rest || *rest == ' ' || strncmp(rest, "\xc2\xa0", 2) == 0;
}

typedef struct {
    int64_t image, class_name;
    bool has_heading, is_kaggle;
} Columns;

static const char *field_at(const TextRow *row, int64_t column) {
    return column < row->field_count ? row->fields[column] : "";
}

/* Kaggle follows the class with its boxes. Lists without commas have "IMAGE CLASS", or the class alone. */
static Pair split_row(TextRow *row, Columns columns) {
    Pair pair = {NULL, row->fields[0]};
    char *space = strrchr(row->fields[0], ' ');
    if (row->field_count > 1) {
        pair = (Pair){field_at(row, columns.image), field_at(row, columns.class_name)};
    } else if (space && !is_wordnet_id(row->fields[0])) {
        *space = 0;
        if (cvy_image_has_extension(row->fields[0]) || is_wordnet_id(space + 1))
            pair = (Pair){row->fields[0], space + 1};
        else
            *space = ' ';
    }
    pair.class_bytes = is_wordnet_id(pair.class_name)
                           ? WORDNET_ID_BYTES
                           : strcspn(pair.class_name, columns.is_kaggle ? " " : "");
    return pair;
}

static bool looks_like_image_name(const char *text) {
    return cvy_image_has_extension(text) || strpbrk(text, "0123456789");
}

static int64_t find_file_name(const TextRow *row) {
    for (int64_t column = 0; column < row->field_count; column++)
        if (cvy_image_has_extension(row->fields[column]))
            return column;
    return -1;
}

/* The column under the earliest of the headings that the row has, or -1. Beside a file name, such a word is a
 * class. */
static int64_t find_heading(const TextRow *row, const char *const *headings) {
    if (find_file_name(row) >= 0)
        return -1;
    for (; row->field_count > 1 && *headings; headings++)
        for (int64_t column = 0; column < row->field_count; column++)
            if (strcasecmp(row->fields[column], *headings) == 0)
                return column;
    return -1;
}

/* Failing headings that tell, the image is in the first column with a file name, and its class beside it. */
static Columns find_columns(const TextTable *table) {
    static const char *const images[] = {"ImageId", "image", "file", "filename", "path", NULL};
    static const char *const classes[] = {"PredictionString", "label", "labels", "class",
                                          "category",         "wnid",  "synset", NULL};
    if (table->rows.count == 0)
        return (Columns){0};
    const TextRow *top = &table->rows.items[0], *last = &table->rows.items[table->rows.count - 1];
    Columns columns = {find_heading(top, images), find_heading(top, classes)};
    columns.has_heading = columns.class_name >= 0;
    if (columns.image < 0)
        columns.image = find_file_name(last);
    for (int64_t i = 0; columns.image < 0; i++)
        if (i != columns.class_name && (i >= last->field_count || *last->fields[i]))
            columns.image = i;
    if (columns.class_name < 0)
        columns.class_name = columns.image > 0 && columns.image + 1 == last->field_count ? columns.image - 1
                                                                                         : columns.image + 1;
    columns.has_heading |= top->field_count > 1 && !looks_like_image_name(field_at(top, columns.image)) &&
                           looks_like_image_name(field_at(last, columns.image));
    columns.is_kaggle = strcasecmp(field_at(top, columns.class_name), classes[0]) == 0;
    return columns;
}

static convoy_status label_by_rows(const char *path, TextTable *table, Pair *pairs, ValLabels *labels,
                                   convoy_error *err) {
    const Columns columns = find_columns(table);
    const int64_t first = columns.has_heading;
    for (int64_t i = first; i < table->rows.count; i++) {
        pairs[i] = split_row(&table->rows.items[i], columns);
        if (!pairs[i].image != !(first || pairs[first].image) || pairs[i].class_bytes == 0)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s line %d: expected an image and its class on every line", path,
                            table->rows.items[i].line);
        CVY_TRY(cvy_class_names_add(&labels->classes, pairs[i].class_name, pairs[i].class_bytes, err));
    }
    cvy_class_names_sort(&labels->classes);
    if (!CVY_RESERVE(labels->rows, table->rows.count))
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = first; i < table->rows.count; i++) {
        ValRow *row = &labels->rows.items[labels->rows.count++];
        *row =
            (ValRow){NULL, cvy_class_names_find(&labels->classes, pairs[i].class_name, pairs[i].class_bytes)};
        if (!pairs[i].image)
            continue;
        const char *name = basename(pairs[i].image), *backslash = strrchr(name, '\\');
        name = backslash ? backslash + 1 : name;
        row->image = strndup(name, stem_length(name));
        if (!row->image)
            return CVY_OUT_OF_MEMORY(err);
    }
    return CONVOY_OK;
}

static convoy_status sort_rows(const char *path, ValLabels *labels, convoy_error *err) {
    ValRow *rows = labels->rows.items;
    if (labels->rows.count == 0 || !rows[0].image)
        return CONVOY_OK;
    qsort(rows, (size_t)labels->rows.count, sizeof *rows, compare_rows);
    for (int64_t i = 1; i < labels->rows.count; i++)
        if (compare_rows(&rows[i - 1], &rows[i]) == 0 && rows[i - 1].label != rows[i].label)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s gives %s two classes; keep one", path,
                            rows[i].image);
    int64_t kept = 1;
    for (int64_t i = 1; i < labels->rows.count; i++)
        if (compare_rows(&rows[kept - 1], &rows[i]) == 0)
            free(rows[i].image);
        else
            rows[kept++] = rows[i];
    labels->rows.count = kept;
    return CONVOY_OK;
}

/* Numbers are class indices, whose order is not that of their digits as names. */
static convoy_status use_numbers(const char *path, ValLabels *labels, convoy_error *err) {
    for (int64_t i = 0; i < labels->classes.count; i++) {
        const char *name = labels->classes.items[i];
        if (name[strspn(name, "0123456789")] || (name[0] == '0' && name[1]) || strlen(name) > 6)
            return CONVOY_OK;
    }
    if (labels->rows.count > 0 && !labels->rows.items[0].image)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds bare numbers, which may be the devkit's IDs or class indices; give the "
                        "whole devkit, or put each image's name before its index",
                        path);
    labels->numbered = true;
    for (int64_t i = 0; i < labels->rows.count; i++)
        labels->rows.items[i].label =
            (int)strtol(labels->classes.items[labels->rows.items[i].label], NULL, 10);
    return CONVOY_OK;
}

static convoy_status read_table(const char *path, const Bytes *text, ValLabels *labels, convoy_error *err) {
    TextTable table;
    CVY_TRY(cvy_text_parse(path, text->items, text->count, TEXT_CSV, &table, err));
    Pair *pairs = calloc((size_t)table.rows.count + 1, sizeof *pairs);
    convoy_status status = pairs ? label_by_rows(path, &table, pairs, labels, err) : CVY_OUT_OF_MEMORY(err);
    free(pairs);
    cvy_text_release(&table);
    CVY_TRY(status);
    CVY_TRY(use_numbers(path, labels, err));
    return sort_rows(path, labels, err);
}

convoy_status cvy_val_labels_read(const char *path, ValLabels *labels, convoy_error *err) {
    *labels = (ValLabels){0};
    Bytes text = {0};
    convoy_status status = cvy_read_labels_text(path, &text, err);
    if (status == CONVOY_OK)
        status = read_table(path, &text, labels, err);
    free(text.items);
    CVY_TRY(status);
    if (labels->rows.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds no labels; give the devkit or LOC_val_solution.csv", path);
    return CONVOY_OK;
}
