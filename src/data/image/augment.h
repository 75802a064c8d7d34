/* torchvision's RandAugment and TrivialAugmentWide with their defaults, and with the arithmetic that they
 * have on Pillow's images. */
#pragma once

#include "base/random.h"
#include "convoy/data.h"

enum { AUGMENT_OPS = 14, AUGMENT_TOP_BIN = 30, RANDAUGMENT_BIN = 9 };

/* A square of RGB pixels, and as much room again to work in. */
typedef struct {
    uint8_t *pixels, *spare;
    int size;
} Canvas;

/* `policy` is CONVOY_AUGMENT_RANDAUGMENT or CONVOY_AUGMENT_TRIVIAL. */
void cvy_augment_randomly(convoy_augment policy, Random *random, const Canvas *canvas);
/* One op, numbered in torchvision's order, at one of the policy's strengths. */
void cvy_augment_apply(convoy_augment policy, int op, int bin, bool negated, const Canvas *canvas);
