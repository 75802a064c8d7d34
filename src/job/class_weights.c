#include "job/class_weights.h"

#include <stdlib.h>
#include <strings.h>

#include "base/random.h"
#include "io/text.h"

static const double MOST_WEIGHT = 1e9;

/* As scikit-learn has it, so that the mean over the images is 1. A class without images gets 0. */
static convoy_status balance(const convoy_dataset *training, int classes, float *weights, convoy_error *err) {
    if (!training)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`class-weights=balanced` counts the images of a data set; give `data`, or the "
                        "weights themselves");
    int64_t images = convoy_dataset_describe(training).count, present = 0;
    int64_t *counts = calloc((size_t)classes, sizeof *counts);
    if (!counts)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < images; i++)
        present += counts[convoy_dataset_label(training, i)]++ == 0;
    for (int i = 0; i < classes; i++)
        weights[i] = counts[i] ? (float)((double)images / (double)(present * counts[i])) : 0;
    free(counts);
    return CONVOY_OK;
}

/* NaN for other text. A comma that the table has left in a field is a decimal one. */
static double read_weight(const char *field) {
    char text[64], *end;
    if (snprintf(text, sizeof text, "%s", field) >= (int)sizeof text)
        return NAN;
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    double weight = cvy_option_read_number(text, &end);
    return end == text || *end ? NAN : weight;
}

typedef struct {
    const char *origin;
    const ClassNames *names; /* composed */
    float *weights;          /* NaN until given */
    int64_t given;
    bool goes_by_order;
} WeightList;

/* The number of classes where there is none of that name. */
static int64_t find_class(const WeightList *list, const char *name) {
    char *composed = cvy_compose(name);
    int64_t label = 0;
    while (label < list->names->count && strcmp(list->names->items[label], composed ? composed : name) != 0)
        label++;
    free(composed);
    return label;
}

/* `name` is NULL for the next class in order. */
static convoy_status take_weight(WeightList *list, const char *name, const char *text, int line,
                                 convoy_error *err) {
    int64_t count = list->names->count, label = name ? find_class(list, name) : list->given;
    double weight = read_weight(text);
    if (!(weight >= 0 && weight <= MOST_WEIGHT))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s, line %d: '%.40s' is no weight; give a class's name, and then a number from 0 to %g",
            list->origin, line, text, MOST_WEIGHT);
    if (label == count && name)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s, line %d: there is no class '%.100s'; spell it as the data does, like '%.100s'",
                        list->origin, line, name, list->names->items[0]);
    if (label == count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has more weights than the %d classes; give one for each",
                        list->origin, (int)count);
    if (!isnan(list->weights[label]))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s, line %d: class '%.100s' has a weight already; keep one of the rows",
                        list->origin, line, list->names->items[label]);
    list->weights[label] = (float)weight;
    list->given++;
    list->goes_by_order = !name;
    return CONVOY_OK;
}

/* A row's last field, or the last word of one that has a single field. */
static char *weight_text(const TextRow *row) {
    char *last = row->fields[row->field_count - 1], *blank = strrchr(last, ' ');
    return row->field_count == 1 && blank ? blank + 1 : last;
}

/* What comes before that, or NULL. */
static const char *cut_name(const TextRow *row, char *weight) {
    if (weight == row->fields[row->field_count - 1])
        return row->field_count > 1 ? row->fields[row->field_count - 2] : NULL;
    while (*--weight == ' ')
        *weight = '\0';
    return row->fields[0];
}

static int find_heading(const TextRow *row, const char *words) {
    for (int i = 0; i < row->field_count; i++)
        if (cvy_is_one_of(row->fields[i], strlen(row->fields[i]), words))
            return i;
    return -1;
}

/* Sets `has_headings` where a row names both columns, which may then stand anywhere among others. */
static convoy_status take_headed_rows(WeightList *list, const TextTable *table, bool *has_headings,
                                      convoy_error *err) {
    int name = -1, weight = -1;
    for (const TextRow *row = table->rows.items; row < table->rows.items + table->rows.count; row++)
        if (name < 0 || weight < 0) {
            name = find_heading(row, "class|classes|classname|name|label|category");
            weight = find_heading(row, "weight|weights|classweight");
        } else {
            CVY_TRY(take_weight(list, name < row->field_count ? row->fields[name] : "",
                                weight < row->field_count ? row->fields[weight] : "", row->line, err));
        }
    *has_headings = name >= 0 && weight >= 0;
    return CONVOY_OK;
}

/* Rows of a name and a weight, or bare weights in the order of the classes, in one column or one row. */
static convoy_status take_plain_rows(WeightList *list, const TextTable *table, convoy_error *err) {
    const TextRow *row = table->rows.items, *end = row + table->rows.count;
    while (row < end && isnan(read_weight(weight_text(row))) &&
           find_class(list, row->fields[0]) == list->names->count)
        row++; /* titles and headings */
    bool is_one_row = end - row == 1 && !isnan(read_weight(row->fields[0]));
    for (int i = 0; is_one_row && i < row->field_count; i++)
        CVY_TRY(take_weight(list, NULL, row->fields[i], row->line, err));
    for (int width = row < end ? row->field_count : 0; !is_one_row && row < end; row++) {
        if (row->field_count != width)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s, line %d has %d fields, not %d; give each class's name and weight",
                            list->origin, row->line, row->field_count, width);
        char *weight = weight_text(row);
        CVY_TRY(take_weight(list, cut_name(row, weight), weight, row->line, err));
    }
    return CONVOY_OK;
}

static convoy_status take_rows(WeightList *list, const TextTable *table, convoy_error *err) {
    bool has_headings;
    CVY_TRY(take_headed_rows(list, table, &has_headings, err));
    if (!has_headings)
        CVY_TRY(take_plain_rows(list, table, err));
    double sum = 0;
    for (int64_t label = 0; label < list->names->count; label++)
        if (isnan(sum += list->weights[label]))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s has no weight for class '%.100s'; give each class a row such as %.100s,1.5",
                            list->origin, list->names->items[label], list->names->items[label]);
    return sum > 0 ? CONVOY_OK
                   : CVY_FAIL(err, CONVOY_ERROR_INPUT, "all weights in %s are 0; raise some", list->origin);
}

convoy_status cvy_class_weights_settle(JobSetup *job, const Inputs *inputs, convoy_error *err) {
    const char *source = job->config.class_weights;
    int classes = job->layout.classes;
    if (!source || job->task != CONVOY_TASK_TRAIN)
        return CONVOY_OK;
    if (!(job->class_weights = malloc((size_t)classes * sizeof *job->class_weights)))
        return CVY_OUT_OF_MEMORY(err);
    if (strcasecmp(source, "balanced") == 0)
        return balance(inputs->training, classes, job->class_weights, err);
    for (int i = 0; i < classes; i++)
        job->class_weights[i] = NAN;
    bool is_list = strchr(source, ',') && !source[strspn(source, "0123456789.,e+- ")];
    const ClassNames *names = &inputs->classes.names;
    ClassNames composed = {0};
    WeightList list = {is_list ? "`class-weights`" : source, &composed, job->class_weights};
    TextTable table;
    CVY_TRY(is_list ? cvy_text_parse(list.origin, source, (int64_t)strlen(source), TEXT_CSV, &table, err)
                    : cvy_text_read(source, TEXT_CSV, &table, err));
    convoy_status status =
        cvy_class_names_copy(&composed, (const char *const *)names->items, names->count, true, err);
    if (status == CONVOY_OK)
        status = take_rows(&list, &table, err);
    if (status == CONVOY_OK && list.goes_by_order)
        cvy_log(&job->notes, CONVOY_LOG_INFO, "%s names no classes, so its weights go in their order: %s",
                list.origin, cvy_names_text(names).text);
    cvy_class_names_release(&composed);
    cvy_text_release(&table);
    return status;
}

uint32_t cvy_class_weights_hash(const JobSetup *job) {
    size_t size_bytes = (size_t)job->layout.classes * sizeof *job->class_weights;
    return job->class_weights ? (uint32_t)cvy_hash(0, job->class_weights, size_bytes) | 1 : 0;
}
