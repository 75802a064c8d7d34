/* What mixup and CutMix draw, and what they do to bytes. test_optimizer_rules holds their floats and their
 * loss to torchvision's. With the arguments MIXUP CUTMIX SIDE STEP ROWS, this prints that step's draws
 * instead. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/sizes.h"
#include "support/check.h"
#include "train/mixing.h"

enum { DRAWS = 40000 };

typedef struct {
    double mean, variance, cut_share;
} Moments;

static Moments measure(MixingRule rule) {
    Moments sums = {0};
    for (int i = 0; i < DRAWS; i++) {
        MixingDraw draw = cvy_mixing_draw(&rule, i / 8, i % 8);
        sums.mean += draw.other_share / DRAWS;
        sums.variance += pow(draw.other_share, 2) / DRAWS;
        sums.cut_share += (double)draw.cuts / DRAWS;
    }
    sums.variance -= sums.mean * sums.mean;
    return sums;
}

static void mixup_shares_follow_the_beta_distribution(void **state) {
    (void)state;
    static const double alphas[] = {1e-4, 0.2, 1, 8};
    for (int i = 0; i < CVY_COUNT_OF(alphas); i++) {
        Moments found = measure((MixingRule){.mixup = alphas[i], .side = 32});
        assert_true(fabs(found.mean - 0.5) < 0.01 && found.cut_share == 0);
        assert_true(fabs(found.variance * 4 * (2 * alphas[i] + 1) - 1) < 0.03);
    }
}

/* The figures are of 1 - lam_adjusted in 50,000 calls of v2.CutMix(alpha=1).make_params, on 32 pixels. */
static void cutmix_boxes_are_as_large_as_torchvisions(void **state) {
    (void)state;
    Moments found = measure((MixingRule){.cutmix = 1, .side = 32});
    assert_true(fabs(found.mean - 0.2987) < 0.004 && fabs(found.variance - 0.0335) < 0.001);
    assert_true(fabs(measure((MixingRule){0.2, 1, .side = 32}).cut_share - 0.5) < 0.01);
}

/* Each image has its row as its label, so the labels tell what was mixed. */
static void bytes_mix_as_floats_do_and_stay_in_their_replica(void **state) {
    (void)state;
    enum { SIDE = 7, VALUES = 3 * SIDE * SIDE, REPLICA_ROWS = 3, ROWS = 2 * REPLICA_ROWS };
    static const int32_t rows[ROWS] = {0, 1, 2, 3, 4, 5}, partners[ROWS] = {1, 0, 1, 4, 3, 4};
    uint8_t bytes[ROWS * VALUES], mixed_bytes[ROWS * VALUES];
    float floats[ROWS * VALUES], mixed_floats[ROWS * VALUES], shares[ROWS];
    int32_t labels[ROWS], others[ROWS];
    Random random = {1};
    for (int i = 0; i < ROWS * VALUES; i++)
        floats[i] = bytes[i] = (uint8_t)(i % 5 ? cvy_random_next(&random) : 255);
    for (int step = 0; step < 50; step++) {
        MixingRule rule = {0.5, 1, 3, SIDE, REPLICA_ROWS, .is_float = true};
        cvy_mix_batch(&rule, step, 0, ROWS, floats, rows,
                      &(MixedBatch){mixed_floats, labels, others, shares});
        rule.is_float = false;
        cvy_mix_batch(&rule, step, 0, ROWS, bytes, rows, &(MixedBatch){mixed_bytes, labels, others, shares});
        for (int i = 0; i < ROWS * VALUES; i++)
            assert_true(fabsf(mixed_bytes[i] - mixed_floats[i]) <= 0.5f);
        for (int row = 0; row < ROWS; row++) {
            assert_true(shares[row] >= 0 && shares[row] <= 0.5f &&
                        (labels[row] == row || others[row] == row));
            assert_int_equal(labels[row] + others[row], row + partners[row]);
        }
    }
}

static void print_draws(char **words) {
    MixingRule rule = {strtod(words[0], NULL), strtod(words[1], NULL),
                       .side = (int)strtol(words[2], NULL, 10)};
    for (int row = 0; row < strtol(words[4], NULL, 10); row += 2) {
        MixingDraw draw = cvy_mixing_draw(&rule, strtol(words[3], NULL, 10), row);
        printf("%d %.9g %d %d %d %d\n", draw.cuts, draw.other_share, draw.left, draw.top, draw.right,
               draw.bottom);
    }
}

int main(int argc, char **argv) {
    if (argc == 6) {
        print_draws(argv + 1);
        return 0;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(mixup_shares_follow_the_beta_distribution),
                                       cmocka_unit_test(cutmix_boxes_are_as_large_as_torchvisions),
                                       cmocka_unit_test(bytes_mix_as_floats_do_and_stay_in_their_replica)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
