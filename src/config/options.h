/* The option table's private columns, and what the library does to options beyond the public calls. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "convoy/options.h"

enum { OPTION_CAPACITY = 128, OPTION_LIST_CAPACITY = 256 };

typedef enum {
    OPTION_PER_RANK = 1,     /* ranks may differ in it */
    OPTION_NOT_SAVED = 2,    /* belongs to one invocation, not to the run */
    OPTION_SHAPES_RUN = 4,   /* a resume says so where it has changed */
    OPTION_IS_PATH = 8,      /* saved as an absolute path */
    OPTION_FITS_MACHINE = 16 /* saved as it was asked for, so that another machine decides afresh */
} OptionTrait;

/* The C type of an option's field in a Config. An enumeration counts as int. */
typedef enum { FIELD_FLAG, FIELD_INT, FIELD_INT64, FIELD_NUMBER, FIELD_TEXT, FIELD_LIST } FieldType;

/* Where a value comes from, strongest first. */
typedef enum {
    ORIGIN_DECIDED,
    ORIGIN_SET,
    ORIGIN_FILE,
    ORIGIN_WEIGHTS,
    ORIGIN_RECIPE,
    ORIGIN_DEFAULT
} Origin;

typedef struct {
    convoy_option option;
    double least, most; /* of a number, or of each item of a list */
    unsigned traits;
    FieldType field;
    size_t offset;
} OptionRow;

/* NULL past the last row. */
const OptionRow *cvy_option_row(int index);
/* -1 where there is no such option. */
int cvy_option_index(const char *name);

/* Checks `text` and gives its one spelling, which the caller frees. */
convoy_status cvy_option_parse(const OptionRow *row, const char *text, char **canonical, convoy_error *err);
/* strtod in the C locale. */
double cvy_option_read_number(const char *text, char **end);
/* To 15 digits, which hide the rounding of a product, and whatever the locale. */
void cvy_option_write_number(double number, char text[24]);
/* The choice at that position; of length 0 where there is none. */
const char *cvy_option_word(const OptionRow *row, int index, int *length);
/* The position of `word` among the row's choices, or -1. */
int cvy_option_choice(const OptionRow *row, const char *word);

Origin cvy_options_origin(const convoy_options *options, const char *name);
/* Notes what a weights file states, which yields to the user and overrides a recipe. */
convoy_status cvy_options_suggest(convoy_options *options, const char *name, const char *value,
                                  convoy_error *err);
/* Notes what the job decided, beside what was asked for. An empty value takes the option away. */
convoy_status cvy_options_decide(convoy_options *options, int index, const char *value, convoy_error *err);
/* Reads "name = value" lines as a settings file; `origin` is for messages. */
convoy_status cvy_options_read_settings(convoy_options *options, const char *origin, const char *text,
                                        convoy_error *err);

/* The text of a settings file for `task`, without the options that have a trait in `left_out`. The caller
 * frees it. */
convoy_status cvy_settings_format(const convoy_options *options, convoy_task task, unsigned left_out,
                                  char **text, convoy_error *err);
