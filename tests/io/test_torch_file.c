/* Files that PyTorch wrote (fixtures/make_torch_files.py), and pickles that no one should write. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/pickle.h"
#include "io/safetensors.h"
#include "io/torch_file.h"
#include "support/check.h"

#define FOLDER CVY_TEST_DATA "/torch/"

static convoy_error err;

static void need_zip(void) {
#ifndef CVY_HAVE_ZIP
    TensorFile *file;
    ASSERT_FAILS(cvy_tensor_file_open(FOLDER "plain.pth", cvy_torch_index, NULL, &file, &err),
                 CONVOY_ERROR_UNSUPPORTED, "lacks libzip");
    skip();
#endif
}

static void check_tensors(const char *path, const char *prefix) {
    TensorFile *expected, *file;
    ASSERT_OK(cvy_safetensors_open(FOLDER "expected.safetensors", &expected, &err));
    ASSERT_OK(cvy_tensor_file_open(path, cvy_torch_index, NULL, &file, &err));
    assert_int_equal(expected->tensors.count, 9);
    for (int64_t i = 0; i < expected->tensors.count; i++) {
        const StoredTensor *wanted = &expected->tensors.items[i];
        char name[64];
        snprintf(name, sizeof name, "%s%s", prefix, wanted->name);
        const StoredTensor *tensor = cvy_tensor_file_find(file, name);
        assert_non_null(tensor);
        assert_memory_equal(tensor->shape, wanted->shape, sizeof wanted->shape);
        float values[128], wanted_values[128];
        ASSERT_OK(cvy_tensor_file_read(file, tensor, values, &err));
        ASSERT_OK(cvy_tensor_file_read(expected, wanted, wanted_values, &err));
        for (int64_t j = 0; j < wanted->count; j++)
            assert_true(values[j] == wanted_values[j]);
    }
    cvy_tensor_file_close(file);
    cvy_tensor_file_close(expected);
}

static void the_form_before_zip_needs_no_library(void **state) {
    (void)state;
    check_tensors(FOLDER "legacy.pth", "");
}

static void every_zip_form_gives_the_state_dict(void **state) {
    (void)state;
    need_zip();
    check_tensors(FOLDER "plain.pth", "");
    check_tensors(FOLDER "module.pt", "");
    check_tensors(FOLDER "script.pt", "");
    check_tensors(FOLDER "views.pth", "");
    check_tensors(FOLDER "nested.ckpt", "state_dict.");
    assert_int_not_equal(access("unpickled", F_OK), 0);
}

static convoy_status read_all(const char *data, int64_t size_bytes) {
    int descriptor = memfd_create("weights", 0);
    assert_int_equal(write(descriptor, data, (size_t)size_bytes), size_bytes);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    TensorFile *file;
    convoy_status status = cvy_tensor_file_open(path, cvy_torch_index, NULL, &file, &err);
    for (int64_t i = 0; status == CONVOY_OK && i < file->tensors.count; i++)
        status = cvy_tensor_file_read(file, &file->tensors.items[i], (float[128]){0}, &err);
    cvy_tensor_file_close(file);
    close(descriptor);
    return status;
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    char *data;
    int64_t size_bytes;
    ASSERT_OK(cvy_file_read(FOLDER "legacy.pth", 1 << 20, &data, &size_bytes, &err));
    for (int64_t length = 32; length < size_bytes; length++)
        ASSERT_FAILS(read_all(data, length), CONVOY_ERROR_INPUT, "damaged");
    free(data);
}

static void a_cut_or_changed_zip_is_refused(void **state) {
    (void)state;
    need_zip();
    char *data;
    int64_t size_bytes;
    ASSERT_OK(cvy_file_read(FOLDER "plain.pth", 1 << 20, &data, &size_bytes, &err));
    ASSERT_FAILS(read_all(data, size_bytes - 200), CONVOY_ERROR_INPUT, "cut short");
    char *weights = memmem(data, (size_t)size_bytes, "data/0", 6);
    weights[200] ^= 1;
    ASSERT_FAILS(read_all(data, size_bytes), CONVOY_ERROR_INPUT, "checksum");
    free(data);
}

static void a_pickle_has_limits(void **state) {
    (void)state;
    enum { LENGTH = PICKLE_MAX_VALUES + 2 };
    char *marks = memset(malloc(LENGTH), '(', LENGTH);
    const struct {
        const char *data;
        int64_t size_bytes;
        const char *words;
    } cases[] = {
        {marks, LENGTH, "over 4 million values"},
        {"Nr\xff\xff\xff\x7f.", 7, "over 4 million values"},
        {"\x8d\xff\xff\xff\xff\xff\xff\xff\xff.", 10, "ends too soon"},
        {"h\x01.", 3, "a value is missing"},
        {"NR.", 3, "a value is missing"},
        {"S'text'\n.", 9, "binary protocols"},
    };
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        Pickle pickle;
        ASSERT_FAILS(cvy_pickle_parse(cases[i].data, cases[i].size_bytes, &pickle, &err), CONVOY_ERROR_INPUT,
                     cases[i].words);
        cvy_pickle_release(&pickle);
    }
    free(marks);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_form_before_zip_needs_no_library),
        cmocka_unit_test(every_zip_form_gives_the_state_dict),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        cmocka_unit_test(a_cut_or_changed_zip_is_refused),
        cmocka_unit_test(a_pickle_has_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
