/* From labels to classes. */
#pragma once

#include "data/index/set.h"

/* Whether a heading, or a key in JSON, is one of the usual ones for a class. */
bool cvy_is_label_heading(const char *name);

/* Makes the set's classes of its samples' labels, which come as positions in `texts` or as NO_LABEL. Whole
 * numbers are put in order of their values; with `as_indices`, every number up to the highest is a class. */
convoy_status cvy_label_by_text(convoy_dataset *set, const char *texts, bool as_indices, convoy_error *err);
/* Names the classes of samples whose labels are indices already. */
convoy_status cvy_label_by_index(convoy_dataset *set, convoy_error *err);
/* Of class names that differ only as cvy_fold allows. */
convoy_status cvy_warn_of_lookalikes(const convoy_dataset *set, convoy_error *err);
