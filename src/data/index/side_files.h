/* What lies among the images and is none: runs, archives and tables. */
#pragma once

#include "data/index/set.h"
#include "data/index/tree.h"

/* Moves the side files from the set's samples to the reading's list, and drops the folders of runs. */
convoy_status cvy_side_files_take(Reading *reading, convoy_error *err);
/* Refuses an unread archive that stands where a class or a split of `classes` would, and names any other.
 * `folders_are_classes` is false where the labels come from elsewhere. */
convoy_status cvy_side_files_check_archives(const Reading *reading, const Tree *root, const Tree *classes,
                                            bool folders_are_classes, convoy_error *err);
/* The likeliest label table for the images of `tree`, in its folder or in one above; NULL if there is none.
 */
const char *cvy_side_files_table(const Reading *reading, const Tree *tree, bool with_text_files);
/* One that lies in `tree`, or NULL. */
const char *cvy_side_files_within(const Reading *reading, const Tree *tree);
