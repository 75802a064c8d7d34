/* Labels for images that lie in no class folder. */
#pragma once

#include "data/index/set.h"

typedef struct {
    char *image; /* its name without folder or extension; NULL where row k is for the image numbered k + 1 */
    int label;
} ValRow;

typedef struct {
    ClassNames classes; /* sorted, which gives ImageNet the numbers that everyone trains with */
    CVY_ARRAY(ValRow) rows;
    bool numbered; /* the file gave class numbers; labels are those, not places in `classes` */
} ValLabels;

/* Reads the ILSVRC devkit (its archive, its folder, or a file in its data/), a table of image and class such
 * as Kaggle's, or a list of one class a line. Release it after a failure too. */
convoy_status cvy_val_labels_read(const char *path, ValLabels *labels, convoy_error *err);
/* NO_LABEL if it has none. */
int cvy_val_labels_find(const ValLabels *labels, const char *file_name);
void cvy_val_labels_release(ValLabels *labels);
