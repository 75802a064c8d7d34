/* The option table's private columns, and what the trainer does to options beyond the public calls. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "convoy/options.h"

enum { OPTION_CAPACITY = 96, OPTION_LIST_CAPACITY = 256 };

typedef enum {
    OPTION_PER_RANK = 1,   /* ranks may differ in it */
    OPTION_NOT_SAVED = 2,  /* belongs to one invocation, not to the run */
    OPTION_SHAPES_RUN = 4, /* a resume says so where it has changed */
    OPTION_IS_PATH = 8     /* saved as an absolute path */
} OptionTrait;

typedef struct {
    convoy_option option;
    double least, most; /* of a number, or of each item of a list */
    unsigned traits;
} OptionRow;

/* NULL past the last row. */
const OptionRow *cvy_option_row(int index);
/* -1 where there is no such option. */
int cvy_option_index(const char *name);

/* Checks `text` and gives its one spelling, which the caller frees. */
convoy_status cvy_option_parse(const OptionRow *row, const char *text, char **canonical, convoy_error *err);
/* strtod in the C locale. */
double cvy_option_read_number(const char *text, char **end);
/* The position of `word` among the row's choices, or -1. */
int cvy_option_choice(const OptionRow *row, const char *word);

/* Records what the job decided, where the user has set nothing. */
convoy_status cvy_options_suggest(convoy_options *options, const char *name, const char *value,
                                  convoy_error *err);
convoy_status cvy_options_set_number(convoy_options *options, const char *name, double value,
                                     convoy_error *err);
/* Removes the value that was set and the recipe's. */
void cvy_options_forget(convoy_options *options, const char *name);
/* Reads "name = value" lines as a settings file; `origin` is for messages. */
convoy_status cvy_options_read_settings(convoy_options *options, const char *origin, const char *text,
                                        convoy_error *err);

static inline bool cvy_options_has(const convoy_options *options, const char *name) {
    return convoy_options_text(options, name) != NULL;
}
bool cvy_options_is(const convoy_options *options, const char *name, const char *value);

/* The text of a settings file for `task`, without the options that have a trait in `left_out`. The caller
 * frees it. */
convoy_status cvy_settings_format(const convoy_options *options, convoy_task task, unsigned left_out,
                                  char **text, convoy_error *err);
