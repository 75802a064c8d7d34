/* Finds the image that a table's row names. The name may lack the extension, lack folders at its front, or
 * have more there than the image's path does, as a path from another machine has. */
#pragma once

#include "data/index/splits.h"
#include "data/index/tree.h"

enum { FINDER_MAX_PARTS = 8, NO_IMAGE = -1 };

/* Images by the last so many parts of their paths. Places are counted from 1, so that 0 is none. */
typedef struct {
    int32_t *first, *next;
    uint64_t mask;
} EndingMap;

typedef struct {
    Tree tree;
    SplitRole own_role; /* if it is set, the images of other splits are found only by their whole paths */
    uint8_t *roles;     /* by entry: the split in whose folder it lies */
    EndingMap by_parts[FINDER_MAX_PARTS];
} ImageFinder;

/* `role` is that of the table's name. Release it after a failure too. */
convoy_status cvy_finder_open(ImageFinder *finder, const Tree *tree, SplitRole role, convoy_error *err);
/* Gives the place in the tree of the image that fits best, and of one that fits as well; either may be
 * NO_IMAGE. */
convoy_status cvy_finder_find(ImageFinder *finder, const char *name, int64_t found[2], convoy_error *err);
void cvy_finder_release(ImageFinder *finder);
