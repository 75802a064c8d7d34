/* Which columns of a label table hold the images, the classes and the splits. */
#pragma once

#include "data/index/image_finder.h"
#include "io/text.h"

enum { NO_COLUMN = -1, MAX_COLUMNS = 4096 };

typedef struct {
    const char *path;
    TextTable *text;
    const TextRow *heading; /* NULL where there is none */
    int64_t first_row;      /* below the heading, and any titles above that */
    int width;
    int file;  /* NO_COLUMN in a list of classes, whose row k is for the image numbered k */
    int label; /* NO_COLUMN where the table is one-hot, or its labels are not wanted */
    int split; /* may be NO_COLUMN */
    bool is_hot[MAX_COLUMNS];
} Columns;

/* Fills in `columns`, whose `path` and `text` are set. It may split the table's rows at their spaces. */
convoy_status cvy_columns_find(Columns *columns, ImageFinder *finder, const convoy_dataset_choices *choices,
                               convoy_error *err);

/* Empty where the row is shorter. */
static inline char *cvy_cell(const TextRow *row, int column) {
    return row && column >= 0 && column < row->field_count ? row->fields[column] : "";
}

/* The name of the split that a row is in. */
const char *cvy_row_split(const Columns *columns, const TextRow *row);
/* The class that a row gives, which lies in the table's characters. */
convoy_status cvy_row_label(const Columns *columns, const TextRow *row, const char **label,
                            convoy_error *err);
