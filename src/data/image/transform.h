/* From an image file to the square that the network sees: choosing the crop, decoding no more than it needs,
 * resizing and augmenting. */
#pragma once

#include "base/random.h"
#include "convoy/data.h"
#include "data/image/resize.h"

/* One thread's buffers, which grow to the largest image met. A zeroed one is ready. */
typedef struct {
    Bytes file, decoded, upright, spare;
    Resizer resizer;
} ImageWorkspace;

void cvy_workspace_release(ImageWorkspace *workspace);

convoy_status cvy_transform_check(const convoy_transform *transform, convoy_error *err);
/* Fills image_size x image_size x 3 bytes. Without `random` it is the evaluation transform. */
convoy_status cvy_transform_apply(const convoy_transform *transform, const ImageFile *file, Random *random,
                                  ImageWorkspace *workspace, uint8_t *out, convoy_error *err);
/* The whole picture, resized into `storage` so that its shorter side is `side`. */
convoy_status cvy_transform_shrink(const ImageFile *file, int side, ImageWorkspace *workspace, Bytes *storage,
                                   Picture *out, convoy_error *err);
/* torchvision's RandomResizedCrop with its default ranges. */
Box cvy_random_crop(int width, int height, Random *random);
