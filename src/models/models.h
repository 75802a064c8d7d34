/* The built-in families. Each adds its layers to an empty model and returns the scores. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"
#include "convoy/model.h"

typedef struct {
    int blocks[4]; /* in each group; 0 ends the list */
    bool bottleneck;
    bool small_images; /* a 3x3 stem of 16 channels, and no max pool */
    bool version1;     /* the stride on a block's first convolution, and TensorFlow's padding */
} ResNetShape;

convoy_tensor cvy_build_resnet(convoy_model *model, const ResNetShape *shape, int classes);

/* Parses "LxD", and checks it with the image size. */
convoy_status cvy_amoebanet_parse(const char *text, int image_size, int *depth, int *width,
                                  convoy_error *err);
convoy_tensor cvy_build_amoebanet(convoy_model *model, int depth, int width, int classes);

typedef struct {
    char text[128];
} Name;

/* Formats a tensor or layer name, for use within one expression. */
Name cvy_name(const char *format, ...) CVY_PRINTF(1);
