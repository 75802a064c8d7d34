#include <stdio.h>
#include <string.h>

#include "data/image/augment.h"
#include "support/check.h"

enum { SIZE = 45, VALUES = SIZE * SIZE * 3 };

static uint8_t pixels[VALUES], spare[VALUES];
static const Canvas canvas = {pixels, spare, SIZE};

/* The picture of fixtures/make_augment_ops.py. */
static void paint(void) {
    for (int i = 0; i < VALUES; i++) {
        int y = i / 3 / SIZE, x = i / 3 % SIZE;
        pixels[i] = (uint8_t)(20 + (x * (i % 3 + 2) + y * y / 9 + x * y % 7 * 5) % 200);
    }
}

static uint32_t hash_pixels(uint32_t digest) {
    for (int i = 0; i < VALUES; i++)
        digest = digest * 31 + pixels[i];
    return digest;
}

static void every_op_gives_torchvisions_pixels_at_every_strength(void **state) {
    (void)state;
    FILE *file = fopen(CVY_TEST_DATA "/augment_ops.txt", "r");
    char line[100], digest_text[16];
    assert_non_null(fgets(line, sizeof line, file));
    int wrong = 0;
    for (int row = 0; row < 2 * AUGMENT_OPS; row++) {
        bool is_trivial = row >= AUGMENT_OPS;
        uint32_t digest = 0;
        for (int bin = 0; bin <= AUGMENT_TOP_BIN; bin++)
            for (int negated = 0; negated < 2 && (is_trivial || bin == RANDAUGMENT_BIN); negated++) {
                paint();
                cvy_augment_apply(is_trivial ? CONVOY_AUGMENT_TRIVIAL : CONVOY_AUGMENT_RANDAUGMENT,
                                  row % AUGMENT_OPS, bin, negated, &canvas);
                digest = hash_pixels(digest);
            }
        assert_non_null(fgets(line, sizeof line, file));
        snprintf(digest_text, sizeof digest_text, " %08x\n", digest);
        if (!strstr(line, digest_text))
            wrong += fprintf(stderr, "differs: %s", line) > 0;
    }
    fclose(file);
    assert_int_equal(wrong, 0);
}

/* Of 14 ops one is the identity, and RandAugment draws two. A few weak or opposite ops also change nothing.
 */
static void policies_leave_the_expected_share_unchanged(void **state) {
    (void)state;
    paint();
    uint32_t plain = hash_pixels(0);
    int unchanged[2] = {0};
    Random random = {1};
    for (int i = 0; i < 4000; i++) {
        paint();
        cvy_augment_randomly(i % 2 ? CONVOY_AUGMENT_TRIVIAL : CONVOY_AUGMENT_RANDAUGMENT, &random, &canvas);
        unchanged[i % 2] += hash_pixels(0) == plain;
    }
    assert_in_range(unchanged[0], 1, 25);
    assert_in_range(unchanged[1], 150, 260);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_op_gives_torchvisions_pixels_at_every_strength),
                                       cmocka_unit_test(policies_leave_the_expected_share_unchanged)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
