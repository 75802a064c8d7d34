#include "train/mixing.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"

#define MIXING_STREAM 0x6d6978696e67u

/* A blend's shares are multiples of 1 / 256, so that bytes mix in 16 bits, by exactly the target's shares. */
enum { SHARE_BITS = 8, WHOLE_SHARE = 1 << SHARE_BITS, BLEND_BLOCK = 64 };

/* The logarithm of a Gamma(shape) value, by Marsaglia and Tsang's method for shape + 1. With a small shape
 * the value itself would underflow. */
static double draw_log_gamma(Random *random, double shape) {
    double d = shape + 2.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        double x = cvy_random_normal(random), v = pow(1 + c * x, 3);
        if (v > 0 && log(1 - cvy_random_uniform(random)) < x * x / 2 + d * (1 - v + log(v)))
            return log(d * v) + log(1 - cvy_random_uniform(random)) / shape;
    }
}

static double draw_beta(Random *random, double alpha) {
    double first = draw_log_gamma(random, fmax(alpha, 1e-9)),
           second = draw_log_gamma(random, fmax(alpha, 1e-9));
    return 1 / (1 + exp(second - first));
}

MixingDraw cvy_mixing_draw(const MixingRule *rule, int64_t step, int64_t position) {
    Random random = cvy_random_stream(rule->seed ^ MIXING_STREAM, (uint64_t)step, (uint64_t)position);
    MixingDraw draw = {.cuts = rule->cutmix > 0 && (!(rule->mixup > 0) || cvy_random_below(&random, 2))};
    double share = draw_beta(&random, draw.cuts ? rule->cutmix : rule->mixup);
    if (!draw.cuts) {
        draw.other_share = (float)round(share * WHOLE_SHARE) / WHOLE_SHARE;
        return draw;
    }
    /* As in torchvision, the box is cut off at the edges, and the share is what is left of it. */
    int side = rule->side, half = (int)(sqrt(share) / 2 * side);
    int64_t x = cvy_random_below(&random, side), y = cvy_random_below(&random, side);
    draw.left = (int)cvy_max(x - half, 0);
    draw.top = (int)cvy_max(y - half, 0);
    draw.right = (int)cvy_min(x + half, side);
    draw.bottom = (int)cvy_min(y + half, side);
    draw.other_share = (float)((double)(draw.right - draw.left) * (draw.bottom - draw.top) / side / side);
    return draw;
}

static inline void blend_bytes(const uint8_t *restrict own, const uint8_t *restrict other,
                               uint8_t *restrict out, uint16_t share, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = (uint8_t)((uint16_t)(own[i] * (WHOLE_SHARE - share) + other[i] * share + WHOLE_SHARE / 2) >>
                           SHARE_BITS);
}

static void blend(const MixingRule *rule, const void *own, const void *other, float share, void *out) {
    int64_t count = 3 * (int64_t)rule->side * rule->side, i = 0;
    for (; rule->is_float && i < count; i++)
        ((float *)out)[i] = ((const float *)own)[i] * (1 - share) + ((const float *)other)[i] * share;
    const uint8_t *a = own, *b = other;
    /* Compilers turn a loop of a known length into vector code. */
    for (; i + BLEND_BLOCK <= count; i += BLEND_BLOCK)
        blend_bytes(a + i, b + i, (uint8_t *)out + i, (uint16_t)(share * WHOLE_SHARE), BLEND_BLOCK);
    if (i < count)
        blend_bytes(a + i, b + i, (uint8_t *)out + i, (uint16_t)(share * WHOLE_SHARE), count - i);
}

void cvy_mix_batch(const MixingRule *rule, int64_t step, int64_t first_position, int64_t rows,
                   const void *images, const int32_t *labels, const MixedBatch *out) {
    int64_t pixel_bytes = rule->is_float ? 3 * sizeof(float) : 3,
            image_bytes = pixel_bytes * rule->side * rule->side;
    for (int64_t row = 0; row < rows; row++) {
        /* The last row of an odd batch borrows from the one before it. */
        int64_t place = row % rule->replica_rows, pair = row - place % 2;
        int64_t partner = place % 2 || place == rule->replica_rows - 1 ? row - 1 : row + 1;
        MixingDraw draw = cvy_mixing_draw(rule, step, first_position + pair);
        const char *own = (const char *)images + row * image_bytes,
                   *other = (const char *)images + partner * image_bytes;
        char *mixed = (char *)out->images + row * image_bytes;
        if (draw.cuts)
            memcpy(mixed, own, (size_t)image_bytes);
        else
            blend(rule, own, other, draw.other_share, mixed);
        for (int64_t y = draw.top; y < draw.bottom; y++) {
            int64_t at = (y * rule->side + draw.left) * pixel_bytes;
            memcpy(mixed + at, other + at, (size_t)((draw.right - draw.left) * pixel_bytes));
        }
        bool is_mostly_other = draw.other_share > 0.5f;
        out->labels[row] = labels[is_mostly_other ? partner : row];
        out->other_labels[row] = labels[is_mostly_other ? row : partner];
        out->other_shares[row] = is_mostly_other ? 1 - draw.other_share : draw.other_share;
    }
}
