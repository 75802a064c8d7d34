/* The short cuts of the image path against the long way round. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/image/transform.h"
#include "data/index/permutation.h"
#include "support/check.h"

static convoy_error err;

static Picture make_picture(int width, int height, int noise, Random *random, Bytes *storage) {
    Picture image;
    ASSERT_OK(cvy_pixels_reserve(storage, (Box){0, 0, width, height}, &image, &err));
    for (int y = 0, at = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            for (int channel = 0; channel < 3; channel++)
                image.data[at++] = (uint8_t)(100 + 90 * sin(x * 0.03 * (channel + 1)) * cos(y * 0.05) +
                                             (double)cvy_random_below(random, noise));
    return image;
}

static void resize(Resizer *resizer, const Picture *image, Box crop, Box size, bool flip, uint8_t *out) {
    ResizeAxis x = {crop.left, (double)crop.width / size.width, 0,   size.width,
                    crop.left, crop.left + crop.width,          flip};
    ResizeAxis y = {
        crop.top, (double)crop.height / size.height, 0, size.height, crop.top, crop.top + crop.height};
    Box needed;
    ASSERT_OK(cvy_resizer_prepare(resizer, &x, &y, &needed, &err));
    cvy_resizer_run(resizer, image, out);
}

static void vector_resize_equals_portable(void **state) {
    (void)state;
    if (!cvy_resize_avx2())
        skip();
    Resizer portable = {&cvy_resize_portable}, vector = {cvy_resize_avx2()};
    Random random = {1};
    for (int round = 0; round < 200; round++) {
        portable.bicubic = vector.bicubic = round % 4 > 1;
        Bytes storage = {0};
        Picture image = make_picture(1 + (int)cvy_random_below(&random, 90),
                                     1 + (int)cvy_random_below(&random, 30), 64, &random, &storage);
        Box size = {0, 0, 1 + (int)cvy_random_below(&random, 50), 1 + (int)cvy_random_below(&random, 20)};
        uint8_t expected[50 * 20 * 3] = {0}, actual[sizeof expected] = {0};
        resize(&portable, &image, image.box, size, round % 2, expected);
        resize(&vector, &image, image.box, size, round % 2, actual);
        assert_memory_equal(actual, expected, sizeof expected);
        free(storage.items);
    }
    cvy_resizer_release(&portable);
    cvy_resizer_release(&vector);
}

/* Exactly where the decoder does not shrink; where it does, within a level or two on average. */
static void a_decoded_crop_equals_the_crop_of_the_whole(void **state) {
    (void)state;
#ifndef CVY_HAVE_JPEG
    skip();
#endif
    enum { WIDTH = 403, HEIGHT = 301, MAX_SIZE = 160 };
    static uint8_t actual[MAX_SIZE * MAX_SIZE * 3], expected[sizeof actual];
    ImageWorkspace workspace = {0};
    Bytes storage = {0}, jpeg = {0};
    for (int quality = 90; quality <= 95; quality += 5) { /* with and without halved colour planes */
        Picture whole = make_picture(WIDTH, HEIGHT, 16, &(Random){1}, &storage);
        ImageFile file;
        ASSERT_OK(cvy_image_encode("JPEG", &whole, quality, &jpeg, &err));
        ASSERT_OK(cvy_image_open(jpeg.items, jpeg.count, &file, &err));
        ASSERT_OK(file.codec->decode(&file, &(DecodeRequest){1, whole.box}, &storage, &whole, &err));
        for (uint64_t seed = 0; seed < 120; seed++) {
            int size = MAX_SIZE >> seed % 4;
            convoy_transform transform = {size, 1, CONVOY_AUGMENT_IMAGENET};
            Random random = {seed};
            ASSERT_OK(cvy_transform_apply(&transform, &file, &(Random){seed}, &workspace, actual, &err));
            Box crop = cvy_random_crop(WIDTH, HEIGHT, &random);
            resize(&workspace.resizer, &whole, crop, (Box){0, 0, size, size}, cvy_random_below(&random, 2),
                   expected);
            int64_t difference = 0, values = (int64_t)size * size * 3;
            for (int64_t i = 0; i < values; i++)
                difference += abs(actual[i] - expected[i]);
            assert_in_range(difference, 0,
                            cvy_min(crop.width, crop.height) < 2 * (int64_t)size ? 0 : 2 * values);
        }
    }
    cvy_workspace_release(&workspace);
    free(storage.items);
    free(jpeg.items);
}

/* The means are those of 100,000 draws of torchvision 0.28's RandomResizedCrop.get_params. */
static void crops_are_distributed_as_torchvisions(void **state) {
    (void)state;
    enum { DRAWS = 100000 };
    Random random = {1};
    double left = 0, top = 0, width = 0, height = 0;
    for (int i = 0; i < DRAWS; i++) {
        Box crop = cvy_random_crop(500, 375, &random);
        assert_true(crop.left + crop.width <= 500 && crop.top + crop.height <= 375);
        left += crop.left, top += crop.top, width += crop.width, height += crop.height;
    }
    assert_float_equal(left / DRAWS, 109.1, 1.5);
    assert_float_equal(top / DRAWS, 52.1, 1.5);
    assert_float_equal(width / DRAWS, 282.3, 1.5);
    assert_float_equal(height / DRAWS, 270.5, 1.5);
    Box central = cvy_random_crop(10000, 30, &random);
    assert_true(central.width == 40 && central.height == 30 && central.left == 4980);
}

static void every_order_of_a_small_set_is_equally_likely(void **state) {
    (void)state;
    int seen[4 * 4 * 4 * 4] = {0}, orders = 0;
    Random random = {1};
    for (int round = 0; round < 24000; round++) {
        uint64_t key = cvy_random_next(&random);
        int64_t code = 0;
        for (int i = 0; i < 4; i++)
            code = code * 4 + cvy_permute(key, 4, i);
        seen[code]++;
    }
    for (int code = 0; code < CVY_COUNT_OF(seen); code++)
        if (seen[code]) {
            assert_in_range(seen[code], 870, 1130); /* four standard deviations */
            orders++;
        }
    assert_int_equal(orders, 24);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vector_resize_equals_portable),
        cmocka_unit_test(a_decoded_crop_equals_the_crop_of_the_whole),
        cmocka_unit_test(crops_are_distributed_as_torchvisions),
        cmocka_unit_test(every_order_of_a_small_set_is_equally_likely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
