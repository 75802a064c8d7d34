/* The built-in networks: a file for each family, with a row for each size. */
#pragma once

#include "base/error.h"
#include "models/builder.h"

/* Adds the layers of a design to an empty model, and returns the scores. */
typedef convoy_tensor ZooBuilder(convoy_model *model, const void *design, int classes);

typedef struct {
    const char *name; /* NULL ends a family; one that ends in "-LxD" stands for all names that begin alike */
    int image_size;
    ZooBuilder *build;
    const void *design;
} ZooEntry;

extern const ZooEntry cvy_zoo_resnet[], cvy_zoo_vgg[], cvy_zoo_inception[], cvy_zoo_densenet[],
    cvy_zoo_mobilenet[], cvy_zoo_efficientnet[], cvy_zoo_regnet[], cvy_zoo_convnext[], cvy_zoo_amoebanet[],
    cvy_zoo_tf_trivial[];

typedef struct {
    char text[128];
} Name;

/* Formats a tensor or layer name, for use within one expression. */
Name cvy_name(const char *format, ...) CVY_PRINTF(1);
