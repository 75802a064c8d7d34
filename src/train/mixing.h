/* Mixup and CutMix. Rows 2i and 2i + 1 of a replica's batch are a pair, and what is drawn for a pair follows
 * from the seed, the step and its place in the global batch: so any layout with an even batch mixes alike. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    double mixup, cutmix; /* the parameters of the Beta distributions; one at least is above 0 */
    uint64_t seed;
    int side;
    int replica_rows; /* at least 2 */
    bool is_float;
} MixingRule;

typedef struct {
    float other_share; /* of the partner, in the pixels and in the target */
    bool cuts;
    int left, top, right, bottom; /* of the box that is cut from the partner, the last two exclusive */
} MixingDraw;

MixingDraw cvy_mixing_draw(const MixingRule *rule, int64_t step, int64_t position);

/* The label is that of the image with the larger share. */
typedef struct {
    void *images;
    int32_t *labels, *other_labels;
    float *other_shares;
} MixedBatch;

/* Mixes `rows` images, whole replicas' worth, that begin at `first_position` of the global batch. */
void cvy_mix_batch(const MixingRule *rule, int64_t step, int64_t first_position, int64_t rows,
                   const void *images, const int32_t *labels, const MixedBatch *out);
