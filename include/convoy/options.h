/* The settings of a job, addressed by name. One table describes them all, and drives
 * help texts, result records, saved settings and the comparison of ranks.
 *
 * A value is the one that was set, else the recipe's, else the table's default. Names are given without the
 * leading dashes, and `-` and `_` in them are alike. */
#ifndef CONVOY_OPTIONS_H
#define CONVOY_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "convoy/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct convoy_options convoy_options;

typedef enum convoy_option_type {
    CONVOY_OPTION_FLAG,     /* "true" or "false"; takes no value on a command line */
    CONVOY_OPTION_INTEGER,  /* "32" */
    CONVOY_OPTION_NUMBER,   /* "1e-4" */
    CONVOY_OPTION_BYTES,    /* "22GiB", "500MB" or a count; reads back as a count */
    CONVOY_OPTION_CHOICE,   /* one of the words in `values` */
    CONVOY_OPTION_TEXT,     /* a name, path or endpoint */
    CONVOY_OPTION_INTEGERS, /* "16,8" */
    CONVOY_OPTION_NUMBERS   /* "0.485,0.456,0.406" */
} convoy_option_type;

/* What a job is for. The values are bits, so that an option can name several. */
typedef enum convoy_task {
    CONVOY_TASK_BENCH = 1,   /* training steps on --data, on --fake-location or on fed batches */
    CONVOY_TASK_TRAIN = 2,   /* training and scoring, on --data and --val or on fed batches */
    CONVOY_TASK_EVAL = 4,    /* scoring --data */
    CONVOY_TASK_PREDICT = 8, /* scoring files or fed images */
    CONVOY_TASK_PLAN = 16,   /* convoy/plan.h */
    CONVOY_TASK_DATA = 32    /* the input pipeline alone */
} convoy_task;

typedef struct convoy_option {
    const char *name; /* "image-size" */
    convoy_option_type type;
    const char *values;        /* for help: "sgd|rmsprop|lars|adamw", "N", "FILE"; "" for a flag */
    const char *default_value; /* NULL where there is none, or the job decides */
    const char *group;         /* a heading; the rows of a group follow each other */
    unsigned tasks;            /* the convoy_task bits that it matters to */
    const char *help;          /* one line */
} convoy_option;

/* NULL past the last row. */
CONVOY_API const convoy_option *convoy_option_at(int index);
/* NULL where there is no such option. */
CONVOY_API const convoy_option *convoy_option_find(const char *name);
/* The name that a mistyped one most likely means, among the options of `tasks` and the NULL-terminated
 * `others` (which may be NULL); NULL where none is close. */
CONVOY_API const char *convoy_option_nearest(const char *name, unsigned tasks, const char *const *others);

/* The library's errors and log lines name an option as `batch`, or with a value as `batch=8`. This respells
 * them in place for a command line, as --batch and --batch 8. */
CONVOY_API void convoy_message_use_flags(char *message);

typedef struct convoy_recipe {
    const char *name, *summary;
    const char *settings; /* "name = value" lines, as in a settings file */
} convoy_recipe;

/* NULL past the last. */
CONVOY_API const convoy_recipe *convoy_recipe_at(int index);

CONVOY_API convoy_status convoy_options_create(convoy_options **out, convoy_error *err);
CONVOY_API convoy_status convoy_options_copy(const convoy_options *options, convoy_options **out,
                                             convoy_error *err);
CONVOY_API void convoy_options_destroy(convoy_options *options);

/* An unknown name or a bad value is CONVOY_ERROR_USAGE, and changes nothing. NULL unsets the option.
 * Setting "settings" reads that file at once; options that are set, before or after, override it. */
CONVOY_API convoy_status convoy_options_set(convoy_options *options, const char *name, const char *value,
                                            convoy_error *err);
/* Whether it was set directly or by a settings file, rather than by a recipe, a default or the job. */
CONVOY_API bool convoy_options_is_set(const convoy_options *options, const char *name);

/* The value as text, valid until the next change; NULL where it has none. Numbers, and lists put in brackets,
 * are valid JSON. */
CONVOY_API const char *convoy_options_text(const convoy_options *options, const char *name);
/* These give false or 0 where there is no value. The integer of a choice is its position in `values`. */
CONVOY_API bool convoy_options_flag(const convoy_options *options, const char *name);
CONVOY_API int64_t convoy_options_integer(const convoy_options *options, const char *name);
CONVOY_API double convoy_options_number(const convoy_options *options, const char *name);
/* Copies up to `capacity` items of a list, and returns its length. */
CONVOY_API int convoy_options_list(const convoy_options *options, const char *name, double *items,
                                   int capacity);

#ifdef __cplusplus
}
#endif
#endif
