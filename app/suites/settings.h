/* Options for the cases of a suite. */
#pragma once

#include "base/error.h"
#include "convoy/options.h"

enum { LIST_CAPACITY = 64 };

/* Copies `base`, or starts from the defaults if it is NULL, and applies settings such as "batch=2 data=",
 * which hold no spaces. An empty value unsets the option. */
convoy_status cvy_options_derive(const convoy_options *base, convoy_options **out, convoy_error *err,
                                 const char *format, ...) CVY_PRINTF(4);
/* Sets the option unless it is set already. */
convoy_status cvy_options_default(convoy_options *options, const char *name, const char *value,
                                  convoy_error *err);

typedef struct {
    char items[LIST_CAPACITY][24];
    int count;
} WordList;

/* Rising, and each size once. */
typedef struct {
    int items[LIST_CAPACITY];
    int count;
} SizeList;

/* Splits `text` at commas, and checks each item as a value of the option `name`. NULL is an empty list. */
convoy_status cvy_words_parse(const char *name, const char *text, WordList *list, convoy_error *err);
convoy_status cvy_sizes_parse(const char *name, const char *text, SizeList *sizes, convoy_error *err);
/* Adds first, 2 x first, 4 x first, ... and last. */
void cvy_sizes_add_doublings(SizeList *sizes, int first, int last);
