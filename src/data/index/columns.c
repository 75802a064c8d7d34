#include "data/index/columns.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "data/index/labels.h"

enum { SAMPLED_ROWS = 256, MAX_TITLE_ROWS = 64, WORDNET_ID_BYTES = 9 };

static int sample_size(const Columns *columns) {
    return (int)cvy_min(columns->text->rows.count - columns->first_row, SAMPLED_ROWS);
}

/* Spread over the whole table, which may be sorted by anything. */
static TextRow *sampled_row(const Columns *columns, int i) {
    int64_t rows = columns->text->rows.count - columns->first_row;
    return &columns->text->rows.items[columns->first_row + i * rows / sample_size(columns)];
}

static bool is_headed(const TextRow *row, int column, const char *words) {
    return cvy_is_one_of(cvy_cell(row, column), strlen(cvy_cell(row, column)), words);
}

#define FILE_HEADINGS                                                                                        \
    "image|imageid|imagename|imagepath|imagefile|img|imgpath|file|files|filename|filenames|filepath|"        \
    "filepaths|fname|path"

static convoy_status ambiguous(const Columns *columns, const bool *is_candidate, const char *what,
                               const char *option, convoy_error *err) {
    ClassNames names = {0};
    for (int column = 0; column < columns->width; column++) {
        char name[64];
        const char *heading = cvy_cell(columns->heading, column);
        int length = *heading ? sprintf(name, "'%.40s'", heading)
                              : sprintf(name, "%d ('%.20s')", column + 1,
                                        cvy_cell(sampled_row(columns, sample_size(columns) / 2), column));
        if (!is_candidate || is_candidate[column])
            cvy_class_names_add(&names, name, (size_t)length, NULL);
    }
    cvy_error_set(err, CONVOY_ERROR_INPUT, "%s: %s %s; choose with `%s`", columns->path, what,
                  cvy_names_text(&names).text, option);
    cvy_class_names_release(&names);
    return CONVOY_ERROR_INPUT;
}

/* By its number from 1, or by its heading in one of the top rows. */
static convoy_status find_named(Columns *columns, const char *name, const char *option, int *found,
                                convoy_error *err) {
    *found = cvy_name_number(name) - 1;
    for (int64_t i = 0; *found < 0 && i < cvy_min(columns->text->rows.count, MAX_TITLE_ROWS); i++) {
        const TextRow *row = columns->heading ? columns->heading : &columns->text->rows.items[i];
        for (int column = row->field_count - 1; column >= 0; column--)
            *found = strcasecmp(row->fields[column], name) == 0 ? column : *found;
    }
    char what[100];
    snprintf(what, sizeof what, "there is no column '%.40s' among", name);
    return *found >= 0 && *found < columns->width ? CONVOY_OK : ambiguous(columns, NULL, what, option, err);
}

/* The space between IMAGE and CLASS, either of which may have spaces of its own; NULL if there is none. */
static char *dividing_space(char *line) {
    for (char *space = strchr(line, ' '); space; space = strchr(space + 1, ' ')) {
        *space = '\0';
        bool ends_name = cvy_image_has_extension(line);
        *space = ' ';
        if (ends_name || space - line > PATH_MAX)
            return space;
    }
    return strchr(line, ' ');
}

static convoy_status split_at_spaces(Columns *columns, ImageFinder *finder, convoy_error *err) {
    TextTable *text = columns->text;
    int64_t found[2] = {NO_IMAGE};
    for (int i = 0; i < sample_size(columns) && found[0] == NO_IMAGE; i++) {
        TextRow *row = sampled_row(columns, i);
        char *space = row->field_count == 1 ? dividing_space(row->fields[0]) : NULL, name[PATH_MAX];
        snprintf(name, sizeof name, "%.*s", space ? (int)(space - row->fields[0]) : 0, row->fields[0]);
        CVY_TRY(cvy_finder_find(finder, name, found, err));
    }
    if (found[0] == NO_IMAGE)
        return CONVOY_OK;
    char **fields = calloc((size_t)text->rows.count, 2 * sizeof *fields);
    if (!fields)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < text->rows.count; i++) {
        TextRow *row = &text->rows.items[i];
        char *space = dividing_space(fields[2 * i] = row->fields[0]);
        if (space) {
            *space++ = '\0';
            fields[2 * i + 1] = space + strspn(space, " ");
        }
        *row = (TextRow){fields + 2 * i, space ? 2 : 1, row->line};
    }
    free(text->fields.items);
    text->fields.items = fields;
    return CONVOY_OK;
}

/* How many different images the sample names in a column. Those named with an extension count twice. */
static convoy_status count_images(const Columns *columns, ImageFinder *finder, int column, int *score,
                                  convoy_error *err) {
    int64_t seen[SAMPLED_ROWS], found[2];
    *score = 0;
    for (int i = 0, count = 0; i < sample_size(columns); i++) {
        const char *name = cvy_cell(sampled_row(columns, i), column);
        CVY_TRY(cvy_finder_find(finder, name, found, err));
        bool is_new = found[0] != NO_IMAGE;
        for (int j = 0; is_new && j < count; j++)
            is_new = seen[j] != found[0];
        if (is_new)
            seen[count++] = found[0];
        *score += is_new ? 1 + cvy_image_has_extension(name) : 0;
    }
    return CONVOY_OK;
}

/* The heading is the last row above the first image that could not itself name one. */
static convoy_status find_heading(Columns *columns, ImageFinder *finder, int file, convoy_error *err) {
    int64_t found[2];
    for (int64_t i = 0; i < cvy_min(columns->text->rows.count - 1, MAX_TITLE_ROWS); i++) {
        const TextRow *row = &columns->text->rows.items[i];
        const char *name = cvy_cell(row, file);
        CVY_TRY(cvy_finder_find(finder, name, found, err));
        if (found[0] != NO_IMAGE)
            break;
        if (row->field_count > 1 && !cvy_image_has_extension(name) && !strpbrk(name, "0123456789")) {
            columns->heading = row;
            columns->first_row = i + 1;
        }
        if (is_headed(columns->heading, file, FILE_HEADINGS "|id|name"))
            break;
    }
    return CONVOY_OK;
}

/* pandas and R write their row numbers without a heading. */
static bool is_row_number(const Columns *columns, int column) {
    return columns->heading && (strncmp(cvy_cell(columns->heading, column), "Unnamed:", 8) == 0 ||
                                (column == 0 && !*cvy_cell(columns->heading, 0)));
}

static int count_true(const bool *flags, int count, int *last) {
    int found = 0;
    for (int i = 0; i < count; i++)
        if (flags[i])
            found++, *last = i;
    return found;
}

/* The column whose values are the names of images that are there. Headings only settle a tie. */
static convoy_status find_file_column(Columns *columns, ImageFinder *finder, const char *name,
                                      convoy_error *err) {
    int scores[MAX_COLUMNS] = {0}, best = 0, named = NO_COLUMN;
    if (name)
        CVY_TRY(find_named(columns, name, "file-column", &named, err));
    for (int column = 0; column < columns->width; column++) {
        if (!name || column == named)
            CVY_TRY(count_images(columns, finder, column, &scores[column], err));
        if (scores[column] > best)
            best = scores[columns->file = column];
    }
    if (best == 0)
        return CONVOY_OK;
    CVY_TRY(find_heading(columns, finder, columns->file, err));
    bool is_candidate[MAX_COLUMNS], is_usual[MAX_COLUMNS];
    for (int column = 0; column < columns->width; column++) {
        is_candidate[column] = 2 * scores[column] > best && !is_row_number(columns, column) &&
                               !cvy_is_label_heading(cvy_cell(columns->heading, column));
        is_usual[column] = scores[column] > 0 && is_headed(columns->heading, column, FILE_HEADINGS);
    }
    if (count_true(is_usual, columns->width, &columns->file) == 1 ||
        count_true(is_candidate, columns->width, &columns->file) <= 1)
        return CONVOY_OK;
    return ambiguous(columns, is_candidate, "the images may be in any of the columns", "file-column", err);
}

/* 1 or 0 as it says yes or no, and otherwise -1. */
static int truth_of(const char *cell) {
    char *end;
    double number = strtod(cell, &end);
    if (!*end || strcmp(end, ".0") == 0) /* under a locale with decimal commas, strtod stops there */
        return number == 1 ? 1 : number == 0 ? 0 : -1;
    return cvy_is_one_of(cell, strlen(cell), "true")    ? 1
           : cvy_is_one_of(cell, strlen(cell), "false") ? 0
                                                        : -1;
}

const char *cvy_row_split(const Columns *columns, const TextRow *row) {
    const char *cell = cvy_cell(row, columns->split);
    return is_headed(columns->heading, columns->split, "isvalid")
               ? cvy_role_names[truth_of(cell) == 1 ? ROLE_VAL : ROLE_TRAIN]
               : cell;
}

typedef struct {
    int rows, filled, numbers, truths, splits;
} ColumnTally;

/* Footers and code fences have one field, and are not counted. */
static ColumnTally tally_column(const Columns *columns, int column) {
    ColumnTally tally = {0};
    for (int i = 0; i < sample_size(columns); i++) {
        char *end, *cell = cvy_cell(sampled_row(columns, i), column);
        if (sampled_row(columns, i)->field_count == 1)
            continue;
        (void)strtod(cell, &end);
        tally.rows++;
        tally.filled += *cell != '\0';
        tally.numbers += *cell && !*end;
        tally.truths += truth_of(cell) >= 0;
        tally.splits += cvy_exact_role(cell, strlen(cell)) != ROLE_NONE;
    }
    return tally;
}

static void find_split_column(Columns *columns) {
    for (int column = columns->width - 1; column >= 0 && columns->width > 2; column--) {
        ColumnTally tally = tally_column(columns, column);
        if (column != columns->file && column != columns->label && tally.filled > 0 &&
            !cvy_is_label_heading(cvy_cell(columns->heading, column)) &&
            (tally.splits == tally.filled ||
             is_headed(columns->heading, column, "split|partition|usage|isvalid") ||
             (tally.splits > 0 && is_headed(columns->heading, column, "set|subset|dataset|phase"))))
            columns->split = column;
    }
}

static convoy_status find_label_column(Columns *columns, bool is_one_hot, convoy_error *err) {
    bool is_candidate[MAX_COLUMNS], is_usual[MAX_COLUMNS], is_text[MAX_COLUMNS];
    int width = columns->width, last;
    for (int column = 0; column < width; column++) {
        ColumnTally tally = tally_column(columns, column);
        is_usual[column] =
            column != columns->file && cvy_is_label_heading(cvy_cell(columns->heading, column));
        is_candidate[column] = column != columns->file && column != columns->split && tally.filled > 0 &&
                               !is_row_number(columns, column);
        is_text[column] = is_candidate[column] && tally.numbers < tally.filled;
        columns->is_hot[column] =
            is_candidate[column] && tally.truths == tally.rows && *cvy_cell(columns->heading, column);
    }
    int candidates = count_true(is_candidate, width, &last), hot = count_true(columns->is_hot, width, &last),
        usual = count_true(is_usual, width, &last);
    if (hot > 1 && (is_one_hot || (hot == candidates && usual == 0)))
        return CONVOY_OK;
    if (usual == 1 || (usual == 0 && count_true(is_candidate, width, &last) == 1)) {
        columns->label = last;
        return CONVOY_OK;
    }
    /* Tiny ImageNet's rows are an image, its class and the four numbers of a box. */
    if (!columns->heading && width == 6 && count_true(is_text, width, &columns->label) == 1 &&
        columns->label == 1)
        return CONVOY_OK;
    if (candidates == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has no column of classes beside its images; add one",
                        columns->path);
    return ambiguous(columns, usual ? is_usual : is_candidate, "the class may be in any of the columns",
                     hot > 1 ? "label-column`, or give `label-column=one-hot" : "label-column", err);
}

convoy_status cvy_columns_find(Columns *columns, ImageFinder *finder, const convoy_dataset_choices *choices,
                               convoy_error *err) {
    columns->file = columns->label = columns->split = NO_COLUMN;
    CVY_TRY(split_at_spaces(columns, finder, err));
    for (int64_t i = 0; i < columns->text->rows.count; i++)
        columns->width = (int)cvy_max(columns->width, columns->text->rows.items[i].field_count);
    if (columns->width > MAX_COLUMNS)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has more than %d columns; keep the image's and the class's", columns->path,
                        MAX_COLUMNS);
    CVY_TRY(find_file_column(columns, finder, choices->file_column, err));
    if (columns->file == NO_COLUMN)
        return CONVOY_OK;
    const char *name = cvy_is_none(choices->label_column) ? NULL : choices->label_column;
    bool is_one_hot = name && strcmp(name, "one-hot") == 0;
    if (name && !is_one_hot)
        CVY_TRY(find_named(columns, name, "label-column", &columns->label, err));
    find_split_column(columns);
    return columns->label != NO_COLUMN || choices->without_labels
               ? CONVOY_OK
               : find_label_column(columns, is_one_hot, err);
}

static convoy_status hot_label(const Columns *columns, const TextRow *row, const char **label,
                               convoy_error *err) {
    int marks = 0;
    for (int column = 0; column < row->field_count; column++)
        if (columns->is_hot[column] && truth_of(row->fields[column]) != 0) {
            marks += truth_of(row->fields[column]) == 1 ? 1 : 2;
            *label = cvy_cell(columns->heading, column);
        }
    return marks == 1 ? CONVOY_OK
                      : CVY_FAIL(err, CONVOY_ERROR_INPUT,
                                 "%s, line %d: a row of one-hot columns needs exactly one 1; give each image "
                                 "one class, or choose a column with `label-column`",
                                 columns->path, row->line);
}

convoy_status cvy_row_label(const Columns *columns, const TextRow *row, const char **label,
                            convoy_error *err) {
    if (columns->heading && row->field_count > columns->heading->field_count)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s, line %d has %d fields under %d headings; quote the values that hold the separator",
            columns->path, row->line, row->field_count, columns->heading->field_count);
    if (columns->label == NO_COLUMN)
        return hot_label(columns, row, label, err);
    char *cell = cvy_cell(row, columns->label);
    if (!*cell)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s, line %d has no class; fill it in, or remove the row",
                        columns->path, row->line);
    /* Words or boxes may follow a WordNet ID, and pandas writes whole numbers as 3.0 once a value is missing.
     */
    size_t digits = strspn(cell, "0123456789");
    bool is_wordnet_id = cell[0] == 'n' && strspn(cell + 1, "0123456789") == WORDNET_ID_BYTES - 1;
    if (is_wordnet_id && (cell[WORDNET_ID_BYTES] == ' ' || cell[WORDNET_ID_BYTES] == '\xc2'))
        cell[WORDNET_ID_BYTES] = '\0';
    else if (digits > 0 && strcmp(cell + digits, ".0") == 0)
        cell[digits] = '\0';
    else if (strchr(cell, ' ') && is_headed(columns->heading, columns->label, "predictionstring"))
        *strchr(cell, ' ') = '\0';
    *label = cell;
    return CONVOY_OK;
}
