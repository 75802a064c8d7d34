/* The linker routes our code's allocations through the counters below. */
#include <stdatomic.h>
#include <sys/types.h>

#include "support/check.h"
#include "support/rig.h"

static atomic_long allocations;

#define COUNTED(name, parameters, arguments)                                                                 \
    void *__real_##name parameters;                                                                          \
    void *__wrap_##name parameters;                                                                          \
    void *__wrap_##name parameters {                                                                         \
        allocations++;                                                                                       \
        return __real_##name arguments;                                                                      \
    }

COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *old, size_t size), (old, size))
COUNTED(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(mmap, (void *at, size_t size, int protection, int flags, int file, off_t offset),
        (at, size, protection, flags, file, offset))

static void steps_allocate_nothing(void **state) {
    (void)state;
    convoy_model *model = rig_model("resnet20", 16, 10);
    for (int trial = 0; trial < 5; trial++) {
        bool is_alone = trial == 4;
        PlanRequest request = rig_request(model, 4);
        request.replicas = request.stages = is_alone ? 1 : 2;
        request.chunks = 2;
        request.recompute = RECOMPUTE_EXCEPT_LAST;
        request.strategy = trial % 4;
        allocations = 0;
        Rig rig = rig_create("cpu", request);
        assert_true(allocations > 0);
        rig_feed(&rig, 0);
        if (!is_alone) /* the fabric's queues take their size in the first step */
            rig_step(&rig, 0.01f);
        allocations = 0;
        for (int step = 0; step < 2; step++)
            rig_step(&rig, 0.01f);
        assert_int_equal(allocations, 0);
        rig_destroy(&rig);
    }
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(steps_allocate_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
