/* Times the cpu back end's vector kernels on shapes of ResNet-50 and AmoebaNet-D, as bytes of operands per
 * second, beside memcpy on the same threads.   Usage: vector_bench [THREADS [ISA]] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/team.h"
#include "base/clock.h"
#include "base/resources.h"
#include "base/sizes.h"
#include "selftest/op_cases.h"

enum { ARENA_BYTES = 448 << 20, COPY_BYTES = 96 << 20, TRIALS = 4 };

static const struct {
    OpId op;
    OpShape shape;
    unsigned features;
} nodes[] = {
    {OP_MAP, {32, 56, 56, 256}, 0},
    {OP_MAP, {32, 56, 56, 256}, WITH_COEF | WITH_ADDEND | WITH_RELU},
    {OP_MAP, {32, 28, 28, 512}, WITH_COEF | WITH_ADDEND | WITH_RELU},
    {OP_MAP, {32, 14, 14, 1024}, WITH_COEF | WITH_ADDEND | WITH_RELU},
    {OP_MAP, {32, 56, 56, 256}, WITH_GRAD_SUMS | WITH_NO_RESULT},
    {OP_MAP, {32, 56, 56, 256}, WITH_MOMENTS | WITH_NO_RESULT},
    {OP_MAX_POOL, {32, 112, 112, 64, 0, 3, 3, 2, 1, 1}, WITH_X_COEF | WITH_X_RELU | WITH_ARGMAX},
    {OP_MAX_POOL_GRAD, {32, 112, 112, 64, 0, 3, 3, 2, 1, 1}, WITH_GATE_COEF | WITH_GRAD_SUMS},
    {OP_MAP, {2, 28, 28, 208}, WITH_COEF | WITH_ADDEND_COEF},
    {OP_AVG_POOL, {2, 28, 28, 208, 0, 3, 3, 1, 1, 1}, WITH_X_COEF | WITH_ADDEND},
    {OP_AVG_POOL_GRAD, {2, 28, 28, 208, 0, 3, 3, 1, 1, 1}, WITH_ADDEND | WITH_IN_PLACE},
};

static void must(convoy_status status, const convoy_error *err) {
    if (status == CONVOY_OK)
        return;
    fprintf(stderr, "vector_bench: %s\n", err->message);
    exit(1);
}

static void time_node(Backend *backend, const OpCase *node, char *arena) {
    const NodeSpec *spec = &node->spec;
    void *operands[ROLE_COUNT] = {0}, *kernel;
    int64_t size_bytes = 0;
    for (int role = 0; role < ROLE_COUNT; role++) {
        const TensorSpec *tensor = &spec->operands[role];
        operands[role] = cvy_spec_has(spec, role) ? arena + size_bytes : NULL;
        size_bytes += cvy_round_up(cvy_spec_pixels(tensor) * tensor->c * cvy_dtype_bytes(tensor->dtype), 256);
    }
    if (node->features & WITH_IN_PLACE)
        operands[ROLE_RESULT] = operands[ROLE_ADDEND];
    memset(arena, 0, (size_t)size_bytes);
    convoy_error err;
    must(backend->ops->prepare(backend, spec, &kernel, &err), &err);
    int64_t best_ns = INT64_MAX;
    for (int64_t trial = 0; trial < TRIALS * cvy_ceil_div(COPY_BYTES, size_bytes); trial++) {
        int64_t start_ns = cvy_now_ns();
        must(backend->ops->run(backend, kernel, operands, arena + size_bytes, &err), &err);
        best_ns = cvy_min(best_ns, cvy_now_ns() - start_ns);
    }
    backend->ops->release(backend, kernel);
    char name[200];
    cvy_spec_describe(spec, name, sizeof name);
    printf("%9.3f ms %6.1f GB/s  %s %s\n", (double)best_ns * 1e-6, (double)size_bytes / (double)best_ns,
           cvy_dtype_name(spec->operands[ROLE_X].dtype), name);
}

static void copy_share(void *arena, const TeamMember *member) {
    char *share = (char *)arena + COPY_BYTES / member->count * member->index;
    memcpy(share + COPY_BYTES, share, (size_t)(COPY_BYTES / member->count));
}

static void time_memcpy(int threads, const int *cores, char *arena) {
    convoy_error err;
    Team *team;
    must(cvy_team_create(threads, cores, &team, &err), &err);
    int64_t best_ns = INT64_MAX;
    for (int trial = 0; trial < 2 * TRIALS; trial++) {
        int64_t start_ns = cvy_now_ns();
        cvy_team_run(team, threads, copy_share, arena);
        best_ns = cvy_min(best_ns, cvy_now_ns() - start_ns);
    }
    cvy_team_destroy(team);
    printf("%9.3f ms %6.1f GB/s  memcpy\n", (double)best_ns * 1e-6, 2.0 * COPY_BYTES / (double)best_ns);
}

int main(int argc, char **argv) {
    BackendConfig config = {.threads = argc > 1 ? (int)cvy_max(strtol(argv[1], NULL, 10), 1) : 2,
                            .isa = argc > 2 ? argv[2] : NULL};
    CpuMask mask = cvy_cpu_mask();
    Cores cores;
    int cpus[CVY_MAX_CPUS];
    cvy_cores_share("", &mask, 1, 0, &cores);
    config.cores = cvy_cores_assign(&cores, 1, config.threads, cpus) ? cpus : NULL;
    convoy_error err;
    Backend *backend;
    void *arena;
    must(cvy_cpu_backend.open(&config, &backend, &err), &err);
    must(backend->device->allocate(backend->device, MEMORY_DEVICE, ARENA_BYTES, &arena, &err), &err);
    printf("%s, peak %.0f GFLOP/s\n", backend->description,
           cvy_cpu_backend.measure_peak_flops(backend) * 1e-9);
    time_memcpy(config.threads, config.cores, arena);
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++)
        for (int i = 0; i < CVY_COUNT_OF(nodes); i++) {
            OpCase node = op_case_make(nodes[i].op, dtype, nodes[i].shape, nodes[i].features);
            time_node(backend, &node, arena);
        }
    backend->device->release(backend->device, MEMORY_DEVICE, arena, ARENA_BYTES);
    cvy_cpu_backend.close(backend);
    return 0;
}
