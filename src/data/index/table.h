/* Label tables: the one reader for a table given as the data, and for the labels of a flat validation set. */
#pragma once

#include "data/index/set.h"
#include "data/index/tree.h"
#include "io/text.h"

/* Also reads the ILSVRC devkit, as a list of classes. */
convoy_status cvy_table_read(const char *path, TextTable *text, convoy_error *err);
/* Adds to the listing the files that the table names outside its root, by an absolute path or through "..".
 */
convoy_status cvy_table_add_outsiders(const TextTable *text, Listing *listing, convoy_error *err);
/* Makes the set's samples and classes of the images in `tree` that have a row. `path` is the table's. */
convoy_status cvy_table_label(const Reading *reading, const char *path, TextTable *text, const Tree *tree,
                              convoy_error *err);
