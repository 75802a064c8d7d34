/* The loader's order, slices, augmentation and handling of bad images, on tars of small bitmaps. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/dataset.h"
#include "io/tar.h"
#include "support/check.h"

enum {
    SIDE = 16,
    SIZE = 8,
    IMAGE_BYTES = SIZE * SIZE * 3,
    BMP_HEADER_BYTES = 54,
    BMP_BYTES = BMP_HEADER_BYTES + SIDE * SIDE * 3
};

static convoy_error err;

static void count_warning(void *user, convoy_log_level level, const char *line) {
    (void)line;
    *(atomic_int *)user += level == CONVOY_LOG_WARNING;
}

/* Copies of one picture, sorted into classes. Every `bad_every`-th is cut short. */
static convoy_dataset *make_set(int count, int classes, int bad_every, atomic_int *warnings) {
    uint8_t file[2 * TAR_BLOCK_BYTES] = {
        'B', 'M', [10] = BMP_HEADER_BYTES, [14] = 40, [18] = SIDE, [22] = SIDE, [26] = 1, [28] = 24};
    Random random = {1};
    for (int i = BMP_HEADER_BYTES; i < BMP_BYTES; i++)
        file[i] = (uint8_t)(1 + cvy_random_below(&random, 255));
    char path[] = "/tmp/convoy-loader-XXXXXX";
    FILE *tar = fdopen(mkstemp(path), "w");
    assert_non_null(tar);
    uint8_t header[TAR_HEADER_MAX_BYTES];
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%d/%04d.bmp", i * classes / count, i);
        bool is_bad = bad_every && i % bad_every == 0;
        fwrite(header, 1, (size_t)cvy_tar_write_header(name, BMP_BYTES - is_bad, header), tar);
        fwrite(file, 1, sizeof file, tar);
    }
    fwrite((uint8_t[2 *TAR_BLOCK_BYTES]){0}, 2, TAR_BLOCK_BYTES, tar);
    assert_int_equal(fclose(tar), 0);
    convoy_dataset_options options = {sizeof options, path,
                                      .logger = {warnings ? count_warning : NULL, warnings}};
    convoy_dataset *set;
    ASSERT_OK(convoy_dataset_open(&options, &set, &err));
    unlink(path);
    return set;
}

static convoy_loader_options training(int64_t global_batch, int64_t steps) {
    convoy_loader_options options;
    convoy_loader_options_init(&options);
    options.transform.image_size = SIZE;
    options.transform.augment = CONVOY_AUGMENT_IMAGENET;
    options.training = true;
    options.global_batch = global_batch;
    options.steps = steps;
    return options;
}

enum { MAX_ROWS = 1000 };
typedef struct {
    int64_t steps, rows, skipped;
    int64_t samples[MAX_ROWS];
    uint8_t images[MAX_ROWS][IMAGE_BYTES];
} Record;
static Record first, second;

/* Runs a loader to its end, and keeps the valid rows. */
static void record(convoy_dataset *set, convoy_loader_options options, Record *out) {
    memset(out, 0, sizeof *out);
    convoy_loader *loader;
    ASSERT_OK(convoy_loader_create(set, &options, &loader, &err));
    for (convoy_batch batch;; out->steps++) {
        ASSERT_OK(convoy_loader_next(loader, &batch, &err));
        if (batch.rows == 0)
            break;
        assert_true(out->rows + batch.valid <= MAX_ROWS);
        for (int64_t i = 0; i < batch.rows; i++)
            assert_int_equal(batch.labels[i],
                             i < batch.valid ? convoy_dataset_label(set, batch.samples[i]) : -1);
        memcpy(out->samples + out->rows, batch.samples, (size_t)batch.valid * sizeof(int64_t));
        memcpy(out->images + out->rows, batch.images, (size_t)batch.valid * IMAGE_BYTES);
        out->rows += batch.valid;
        out->skipped += batch.skipped;
    }
    convoy_loader_destroy(loader);
}

static int distinct(const void *items, int count, size_t item_bytes) {
    const char *bytes = items;
    int found = 0;
    for (int i = 0; i < count; i++) {
        int earlier = 0;
        while (memcmp(bytes + earlier * item_bytes, bytes + i * item_bytes, item_bytes) != 0)
            earlier++;
        found += earlier == i;
    }
    return found;
}

static void a_sorted_tar_is_shuffled_as_a_whole(void **state) {
    (void)state;
    convoy_dataset *set = make_set(1000, 10, 0, NULL);
    record(set, training(100, 10), &first);
    assert_int_equal(distinct(first.samples, 1000, sizeof(int64_t)), 1000);
    for (int step = 0; step < 10; step++) {
        int labels[100];
        for (int i = 0; i < 100; i++)
            labels[i] = convoy_dataset_label(set, first.samples[step * 100 + i]);
        assert_int_equal(distinct(labels, 100, sizeof(int)), 10);
    }
    convoy_dataset_destroy(set);
}

static void each_epoch_has_a_new_order_that_the_seed_fixes(void **state) {
    (void)state;
    convoy_dataset *set = make_set(33, 3, 0, NULL);
    convoy_loader_options options = training(16, 6);
    record(set, options, &first);
    for (int epoch = 0; epoch < 3; epoch++)
        assert_int_equal(distinct(first.samples + epoch * 32, 32, sizeof(int64_t)), 32);
    assert_int_equal(distinct(first.samples, 3, 32 * sizeof(int64_t)), 3);
    options.seed = 1;
    record(set, options, &second);
    assert_memory_not_equal(first.samples, second.samples, 32 * sizeof(int64_t));
    options.shuffle = false;
    record(set, options, &second);
    for (int i = 0; i < 96; i++)
        assert_int_equal(second.samples[i], i % 32);
    convoy_loader *loader;
    options.global_batch = 34;
    ASSERT_FAILS(convoy_loader_create(set, &options, &loader, &err), CONVOY_ERROR_INPUT, "lower `batch`");
    convoy_dataset_destroy(set);
}

static void crops_vary_but_not_with_the_threads(void **state) {
    (void)state;
    convoy_dataset *set = make_set(64, 2, 0, NULL);
    convoy_loader_options options = training(8, 16);
    options.shuffle = false;
    options.transform.random_erasing = 0.5;
    record(set, options, &first);
    assert_true(distinct(first.images, 128, IMAGE_BYTES) > 120);
    options.workers = 4;
    options.prefetch = 0;
    record(set, options, &second);
    assert_memory_equal(&first, &second, sizeof first);
    convoy_dataset_destroy(set);
}

static void slices_and_resumed_runs_see_the_same_rows_despite_bad_images(void **state) {
    (void)state;
    atomic_int warnings = 0;
    convoy_dataset *set = make_set(24, 3, 5, &warnings);
    convoy_loader_options options = training(6, 12);
    options.workers = 3;
    record(set, options, &first);
    assert_int_equal(first.rows, 72);
    assert_int_equal(first.skipped, 3 * 5);
    options.first_step = 5;
    options.steps = 7;
    options.slice_rows = 3;
    for (options.slice_begin = 0; options.slice_begin < 6; options.slice_begin += 3) {
        record(set, options, &second);
        assert_int_equal(second.rows, 21);
        for (int row = 0; row < 21; row++) {
            int64_t same = (5 + row / 3) * 6 + options.slice_begin + row % 3;
            assert_int_not_equal(second.samples[row] % 5, 0);
            assert_int_equal(second.samples[row], first.samples[same]);
            assert_memory_equal(second.images[row], first.images[same], IMAGE_BYTES);
        }
    }
    assert_int_equal(warnings, 5);
    assert_int_equal(convoy_dataset_failure_count(set), 5);
    convoy_dataset_destroy(set);
}

static void evaluation_takes_each_image_once_on_any_number_of_ranks(void **state) {
    (void)state;
    convoy_dataset *set = make_set(11, 2, 4, NULL);
    for (int ranks = 1; ranks <= 7; ranks++) {
        convoy_loader_options options = training(2 * (int64_t)ranks, 0);
        options.training = false;
        options.slice_rows = 2;
        options.workers = 2;
        int64_t times_seen[11] = {0}, skipped = 0;
        for (int rank = 0; rank < ranks; rank++) {
            options.slice_begin = 2 * (int64_t)rank;
            record(set, options, &first);
            assert_int_equal(first.steps, (11 + 2 * ranks - 1) / (2 * ranks));
            assert_true(distinct(first.images, (int)first.rows, IMAGE_BYTES) <= 1);
            skipped += first.skipped;
            for (int i = 0; i < first.rows; i++)
                times_seen[first.samples[i]]++;
        }
        assert_int_equal(skipped, 3);
        for (int i = 0; i < 11; i++)
            assert_int_equal(times_seen[i], i % 4 != 0);
    }
    convoy_dataset_destroy(set);
}

static void small_augmentation_gives_every_shift_and_flip(void **state) {
    (void)state;
    convoy_dataset *set = make_set(10, 1, 0, NULL);
    convoy_loader_options options = training(10, 100);
    options.transform.augment = CONVOY_AUGMENT_SMALL;
    record(set, options, &first);
    assert_int_equal(distinct(first.images, 1000, IMAGE_BYTES), 5 * 5 * 2);
    options.transform.augment = CONVOY_AUGMENT_NONE;
    options.transform.random_erasing = 0.25;
    record(set, options, &first);
    assert_in_range(distinct(first.images, 1000, IMAGE_BYTES), 200, 300);
    convoy_dataset_destroy(set);
}

static void a_held_out_share_is_seeded_and_taken_from_each_class(void **state) {
    (void)state;
    uint64_t fingerprints[3];
    for (int run = 0; run < 3; run++) {
        convoy_dataset *set = make_set(60, 3, 0, NULL), *val;
        ASSERT_OK(convoy_dataset_hold_out(set, 0.2, run == 2, &val, &err));
        char names[60][64] = {{0}};
        for (int i = 0; i < 60; i++)
            convoy_dataset_name(i < 48 ? set : val, i % 48, names[i], sizeof names[i]);
        assert_int_equal(convoy_dataset_describe(set).count, 48);
        assert_int_equal(distinct(names, 60, sizeof names[0]), 60);
        convoy_dataset_destroy(set);
        for (int i = 0; i < 12; i++)
            assert_int_equal(convoy_dataset_label(val, i), i / 4);
        record(val, training(12, 1), &first);
        assert_int_equal(first.skipped, 0);
        fingerprints[run] = convoy_dataset_describe(val).fingerprint;
        convoy_dataset_destroy(val);
    }
    assert_true(fingerprints[0] == fingerprints[1] && fingerprints[0] != fingerprints[2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sorted_tar_is_shuffled_as_a_whole),
        cmocka_unit_test(each_epoch_has_a_new_order_that_the_seed_fixes),
        cmocka_unit_test(crops_vary_but_not_with_the_threads),
        cmocka_unit_test(slices_and_resumed_runs_see_the_same_rows_despite_bad_images),
        cmocka_unit_test(evaluation_takes_each_image_once_on_any_number_of_ranks),
        cmocka_unit_test(small_augmentation_gives_every_shift_and_flip),
        cmocka_unit_test(a_held_out_share_is_seeded_and_taken_from_each_class),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
