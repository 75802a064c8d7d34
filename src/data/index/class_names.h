#pragma once

#include "base/array.h"
#include "base/error.h"

typedef CVY_ARRAY(char *) ClassNames;

convoy_status cvy_class_names_add(ClassNames *names, const char *name, size_t length, convoy_error *err);
/* Sorts bytewise and drops repeats. */
void cvy_class_names_sort(ClassNames *names);
/* In sorted names; -1 if it is not there. */
int cvy_class_names_find(const ClassNames *names, const char *name, size_t length);
void cvy_class_names_release(ClassNames *names);
