/* Every variant of the cpu back end's vector kernels against the reference. */
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/variants.h"
#include "base/cpu_features.h"
#include "base/sizes.h"
#include "support/check.h"
#include "support/op_check.h"

static const OpId map_and_pool_ops[] = {OP_MAP, OP_MAX_POOL, OP_MAX_POOL_GRAD, OP_AVG_POOL, OP_AVG_POOL_GRAD};

/* `state` is the name of the variant, or NULL for the best. */
static void check_cases(void **state, int threads, OpCaseList *list) {
    convoy_error err;
    Backend *backend;
    BackendConfig config = {.isa = *state, .threads = threads, .convolutions = CONVOLUTIONS_OWN};
    convoy_status status = cvy_cpu_backend.open(&config, &backend, &err);
    if (status == CONVOY_ERROR_UNSUPPORTED) {
        free(list->items);
        skip();
        return;
    }
    ASSERT_OK(status);
    assert_true(!*state || strstr(backend->description, *state));
    int64_t taken = 0;
    for (int64_t i = 0; i < list->count; i++)
        taken += !op_case_is_lightened(&list->items[i]);
    assert_int_equal(op_cases_check(backend, list, 0), taken);
    cvy_cpu_backend.close(backend);
    free(list->items);
}

static void fixed_and_random_cases_agree(void **state) {
    OpCaseList list = {0};
    Random random = {1};
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++) {
        op_cases_add_others(&list, dtype);
        for (int i = 0; i < 50; i++)
            assert_true(CVY_PUSH(list, op_case_random(map_and_pool_ops[i % 5], dtype, &random)));
    }
    check_cases(state, 2, &list);
}

/* Stretches the fixed cases, along their channels or their batch, until several threads share each. */
static void cases_shared_among_threads_agree(void **state) {
    const Features by_image = X_TO_RESULT | HAS(INDICES) | HAS(X_SCALE) | HAS(SCALE) | HAS(ADDEND_SCALE);
    OpCaseList small = {0}, list = {0};
    op_cases_add_others(&small, DTYPE_F32);
    for (int64_t i = 0; i < small.count; i++) {
        OpCase test = small.items[i];
        TensorSpec extent = test.spec.operands[cvy_spec_has(&test.spec, ROLE_RESULT) ? ROLE_RESULT : ROLE_X];
        bool is_range = extent.c > 5000, is_map = extent.h * extent.w > 1;
        if (!is_range &&
            (!is_map || (test.spec.op != OP_NORMALIZE_IMAGE && test.spec.op != OP_BN_GRAD_APPLY && i % 5)))
            continue;
        int64_t factor = cvy_ceil_div(40000, cvy_spec_pixels(&extent) * extent.c);
        for (int role = 0; role < ROLE_COUNT; role++) {
            TensorSpec *tensor = &test.spec.operands[role];
            if (is_range && tensor->c == extent.c)
                tensor->c = tensor->pixel_stride = extent.c * factor + 1;
            else if (is_map && (ROLE_BIT(role) & by_image || tensor->h * tensor->w > 1))
                tensor->n *= factor;
        }
        assert_true(CVY_PUSH(list, test));
    }
    free(small.items);
    check_cases(state, 3, &list);
}

static void means_of_fewer_images_than_threads_agree(void **state) {
    OpCaseList list = {0};
    for (int images = 1; images <= 3; images++)
        assert_true(
            CVY_PUSH(list, op_case_make(OP_AVG_POOL, DTYPE_F32, (OpShape){images, 29, 31, 75, 0, 29, 31, 1},
                                        images == 2 ? WITH_X_COEF | WITH_X_RELU | WITH_VIEWS : 0)));
    check_cases(state, 5, &list);
}

static void results_beyond_the_caches_agree(void **state) {
    OpCaseList list = {0};
    assert_true(CVY_PUSH(
        list, op_case_make(OP_MAP, DTYPE_F32, (OpShape){3, 171, 171, 48}, WITH_COEF | WITH_MOMENTS)));
    check_cases(state, 2, &list);
}

static void the_variant_follows_the_processor(void **state) {
    (void)state;
    convoy_error err;
    const IsaVariant *variant;
    ASSERT_OK(cvy_variant_choose(NULL, 0, &variant, &err));
    assert_string_equal(variant->name, "portable");
    ASSERT_FAILS(cvy_variant_choose("sse9", 0, &variant, &err), CONVOY_ERROR_USAGE, "portable");
#ifdef CVY_HAVE_X86_ISAS
    ASSERT_OK(cvy_variant_choose("auto", CPU_HAS_AVX2, &variant, &err));
    assert_string_equal(variant->name, "avx2");
    ASSERT_FAILS(cvy_variant_choose("avx512", CPU_HAS_AVX2, &variant, &err), CONVOY_ERROR_UNSUPPORTED,
                 "avx2");
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_variant_follows_the_processor),
                                       cmocka_unit_test(results_beyond_the_caches_agree)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (int i = 0; cvy_cpu_isa_name(i); i++) {
        void *isa = (void *)cvy_cpu_isa_name(i);
        const struct CMUnitTest variant_tests[] = {
            cmocka_unit_test_prestate(fixed_and_random_cases_agree, isa),
            cmocka_unit_test_prestate(means_of_fewer_images_than_threads_agree, isa),
            cmocka_unit_test_prestate(cases_shared_among_threads_agree, isa)};
        print_message("variant %s\n", cvy_cpu_isa_name(i));
        failed += cmocka_run_group_tests(variant_tests, NULL, NULL);
    }
    return failed > 0;
}
