/* What a split's name says, and which split serves a purpose. */
#pragma once

#include "convoy/data.h"
#include "data/index/class_names.h"

typedef enum { ROLE_NONE, ROLE_TRAIN, ROLE_VAL, ROLE_TEST } SplitRole;
extern const char *const cvy_role_names[];

/* Of a name that is nothing but a split's word: "Train", "validation", "test_set". */
SplitRole cvy_exact_role(const char *name, size_t length);
/* Of a name that has the words of just one split in it: "seg_train", "set-val-000", "PublicTest". */
SplitRole cvy_split_role(const char *name, size_t length);

/* The value "none" of a choice says that there is no such thing in the data. */
bool cvy_is_none(const char *choice);

/* Gives the place in `splits` of the one that is named, or else of the one for the options' purpose. */
convoy_status cvy_split_choose(const ClassNames *splits, const convoy_dataset_options *options,
                               const convoy_dataset_choices *choices, int *chosen, convoy_error *err);
