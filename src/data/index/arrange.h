#pragma once

#include "data/index/set.h"
#include "io/text.h"

/* Works out splits, classes and labels from the entries in the set's `samples`, and drops those that are no
 * samples. `table` is the label table that was given as the data, or NULL. */
convoy_status cvy_dataset_arrange(Reading *reading, TextTable *table, convoy_error *err);
