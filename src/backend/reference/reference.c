#include "backend/reference/reference.h"

#include <stdlib.h>
#include <string.h>

#include "backend/reference/call.h"
#include "base/sizes.h"

static const ReferenceKernel *kernel_of(const NodeSpec *spec) {
    static const ReferenceKernel *const files[] = {cvy_reference_maps, cvy_reference_windows,
                                                   cvy_reference_norms};
    for (int i = 0; i < CVY_COUNT_OF(files); i++)
        if (files[i][spec->op].taken)
            return &files[i][spec->op];
    return &cvy_reference_training[spec->op];
}

typedef struct {
    Backend base;
    Device device;
} ReferenceBackend;

/* The lengths of the arrays in a ReferenceCall. */
typedef struct {
    int64_t sums, input, filter;
} ScratchCounts;

static ScratchCounts scratch_counts(const NodeSpec *spec) {
    const TensorSpec *x = &spec->operands[ROLE_X], *filter = &spec->operands[ROLE_WEIGHT];
    const Window *window = &spec->attributes.window;
    ScratchCounts counts = {.sums = 4 * (spec->operands[ROLE_MOMENTS].c + spec->operands[ROLE_GRAD_SUMS].c)};
    if (spec->op == OP_LAYER_NORM_GRAD)
        return (ScratchCounts){2 * x->c};
    if (spec->op == OP_CONV_WEIGHT_GRAD)
        counts.sums = x->c * window->height * window->width;
    else if (spec->op == OP_CONV || spec->op == OP_CONV_DATA_GRAD)
        counts.filter = cvy_spec_pixels(filter) * filter->c;
    else
        return counts;
    counts.input = cvy_spec_pixels(x) * x->c;
    return counts;
}

int64_t cvy_reference_scratch_bytes(const NodeSpec *spec) {
    ScratchCounts counts = scratch_counts(spec);
    return counts.sums * (int64_t)sizeof(double) + (counts.input + counts.filter) * (int64_t)sizeof(float);
}

/* Runs the ops that TABLE stands for, with each operand in the role that it has there. */
static void finish_sums(const NodeSpec *spec, void *const *operands) {
    const bool is_forward = cvy_spec_has(spec, ROLE_MOMENTS);
    const TensorSpec *map = &spec->operands[cvy_spec_extent(spec)];
    NodeSpec part = *spec;
    part.attributes = (Attributes){.norm = {spec->stages.norm_epsilon, .count = (float)cvy_spec_pixels(map)}};
    void *own[ROLE_COUNT];
    memcpy(own, operands, sizeof own);
    const Role moves[][2] = {{ROLE_X, is_forward ? ROLE_MOMENTS : ROLE_GRAD_SUMS},
                             {ROLE_WEIGHT, ROLE_GAMMA},
                             {ROLE_RESULT, ROLE_TABLE}};
    for (int i = 0; i < CVY_COUNT_OF(moves); i++) {
        part.operands[moves[i][0]] = spec->operands[moves[i][1]];
        own[moves[i][0]] = operands[moves[i][1]];
    }
    const ReferenceCall call = {&part, own};
    cvy_reference_norms[is_forward ? OP_BN_FINALIZE : OP_BN_GRAD_FINALIZE].run(&call);
    if (is_forward && cvy_spec_has(spec, ROLE_TARGET))
        cvy_reference_norms[OP_BN_TRACK].run(&call);
}

void cvy_reference_run(const NodeSpec *spec, void *const operands[ROLE_COUNT], void *scratch) {
    ScratchCounts counts = scratch_counts(spec);
    ReferenceCall call = {.spec = spec, .operands = operands, .sums = scratch};
    if (counts.input > 0) {
        call.input = (float *)(call.sums + counts.sums);
        call.filter = call.input + counts.input;
    }
    const ReferenceKernel *kernel = kernel_of(spec);
    if (kernel->run)
        kernel->run(&call);
    else
        cvy_reference_produce(&call, kernel->anchor);
    if (cvy_spec_has(spec, ROLE_TABLE))
        finish_sums(spec, operands);
}

static convoy_status reference_probe(const BackendConfig *config, BackendProbe *probe, convoy_error *err) {
    (void)config, (void)err;
    *probe = (BackendProbe){.device_count = 1};
    return CONVOY_OK;
}

static convoy_status reference_open(const BackendConfig *config, Backend **out, convoy_error *err) {
    (void)config;
    *out = NULL;
    ReferenceBackend *backend = malloc(sizeof *backend);
    if (!backend)
        return CVY_OUT_OF_MEMORY(err);
    backend->device = cvy_host_device();
    backend->base = (Backend){&cvy_reference_backend, &backend->device, "reference (plain loops, 1 thread)"};
    *out = &backend->base;
    return CONVOY_OK;
}

static void reference_close(Backend *backend) {
    free(backend);
}

static int32_t reference_filter_block(const TensorSpec *filter) {
    (void)filter;
    return 1;
}

static KernelInfo reference_query(const Backend *backend, const NodeSpec *spec) {
    (void)backend;
    Features taken = kernel_of(spec)->taken | cvy_reference_activations();
    taken |= taken & HAS(GRAD_SUMS) && cvy_spec_has(spec, ROLE_TABLE) ? NORM_TABLE : 0;
    return (KernelInfo){cvy_spec_fits(spec, taken), cvy_reference_scratch_bytes(spec), "reference"};
}

static convoy_status reference_prepare(Backend *backend, const NodeSpec *spec, void **kernel,
                                       convoy_error *err) {
    (void)backend, (void)err;
    *kernel = (void *)spec;
    return CONVOY_OK;
}

static void reference_release(Backend *backend, void *kernel) {
    (void)backend, (void)kernel;
}

static convoy_status reference_run(Backend *backend, void *kernel, void *const operands[ROLE_COUNT],
                                   void *scratch, convoy_error *err) {
    (void)backend, (void)err;
    cvy_reference_run(kernel, operands, scratch);
    return CONVOY_OK;
}

const BackendOps cvy_reference_backend = {.name = "reference",
                                          .uses_host_memory = true,
                                          .probe = reference_probe,
                                          .open = reference_open,
                                          .close = reference_close,
                                          .filter_block = reference_filter_block,
                                          .query = reference_query,
                                          .prepare = reference_prepare,
                                          .release = reference_release,
                                          .run = reference_run};
