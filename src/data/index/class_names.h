/* Lists of names: of classes above all, and also of splits and columns. */
#pragma once

#include "base/array.h"
#include "base/error.h"

typedef CVY_ARRAY(char *) ClassNames;

convoy_status cvy_class_names_add(ClassNames *names, const char *name, size_t length, convoy_error *err);
/* Adds them all; with `composed`, as cvy_compose spells them. */
convoy_status cvy_class_names_copy(ClassNames *names, const char *const *from, int64_t count, bool composed,
                                   convoy_error *err);
/* Sorts bytewise and drops repeats. */
void cvy_class_names_sort(ClassNames *names);
/* In sorted names; -1 if it is not there. */
int cvy_class_names_find(const ClassNames *names, const char *name, size_t length);
void cvy_class_names_release(ClassNames *names);

typedef struct {
    char text[200];
} NamesText;

/* "a, b, c", or as many of them as fit a message and ", ...". */
NamesText cvy_names_text(const ClassNames *names);

/* A copy with its accents composed (NFC), which macOS stores apart from their letters. NULL without memory.
 */
char *cvy_compose(const char *name);
/* A copy without what typing gets wrong: case, width, the kind of gap between words, and marks at the end. */
char *cvy_fold(const char *name);
/* The value of a name that is up to six digits, or else -1. */
int cvy_name_number(const char *name);
/* Whether it is one of "a|b|c", which are in lower case. Its case, spaces and punctuation do not count. */
bool cvy_is_one_of(const char *name, size_t length, const char *words);
