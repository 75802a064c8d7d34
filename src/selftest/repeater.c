#include "selftest/repeater.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

/* Marks a node that was cut down, in an operand that no kernel has. */
#define IS_CUT(spec) ((spec)->operands[ROLE_TAIL].n)

enum { SCRATCH = ROLE_COUNT, MOST_TABLE_ROWS = 4 };

typedef struct {
    NodeSpec few, whole;
    void *kernel;
    int64_t repeats, scratch_bytes;
    char *outputs[ROLE_COUNT]; /* of the first run, which a second one returns again */
    bool has_run;
} RepeatedNode;

static bool is_by_image(const NodeSpec *spec, int role, int images) {
    return spec->operands[role].n == images &&
           ROLE_BIT(role) & (HAS(X) | HAS(X_SCALE) | HAS(X_OTHER) | HAS(X_KEPT) | HAS(DY) | HAS(SCALE) |
                             HAS(ADDEND) | HAS(ADDEND_SCALE) | HAS(GATE) | HAS(BN_INPUT) | HAS(INDICES) |
                             HAS(RESULT) | HAS(ARGMAX) | HAS(GATE_BITS) | HAS(BITS));
}

static NodeSpec resized(const NodeSpec *spec, int from, int to) {
    NodeSpec other = *spec;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (is_by_image(spec, role, from))
            other.operands[role].n = to;
    return other;
}

static NodeSpec whole_of(const Repeater *repeater, const NodeSpec *spec) {
    NodeSpec whole = IS_CUT(spec) ? resized(spec, repeater->period, repeater->batch) : *spec;
    IS_CUT(&whole) = 0;
    return whole;
}

static KernelInfo query(const Backend *backend, const NodeSpec *spec) {
    const Repeater *repeater = (const Repeater *)backend;
    NodeSpec whole = whole_of(repeater, spec);
    KernelInfo info = repeater->real->ops->query(repeater->real, &whole);
    info.scratch_bytes = 0;
    return info;
}

static convoy_status prepare(Backend *backend, const NodeSpec *spec, void **kernel, convoy_error *err) {
    const Repeater *repeater = (Repeater *)backend;
    Backend *real = repeater->real;
    RepeatedNode *node = *kernel = malloc(sizeof *node);
    if (!node)
        return CVY_OUT_OF_MEMORY(err);
    *node = (RepeatedNode){*spec, whole_of(repeater, spec),
                           .repeats = IS_CUT(spec) ? repeater->batch / repeater->period : 1};
    node->scratch_bytes = real->ops->query(real, &node->whole).scratch_bytes;
    convoy_status status = real->ops->prepare(real, &node->whole, &node->kernel, err);
    if (status != CONVOY_OK)
        free(node);
    return status;
}

static void release(Backend *backend, void *kernel) {
    Backend *real = ((Repeater *)backend)->real;
    RepeatedNode *node = kernel;
    real->ops->release(real, node->kernel);
    for (int role = 0; role < ROLE_COUNT; role++)
        free(node->outputs[role]);
    free(node);
}

static int64_t repeats_of(const RepeatedNode *node, int role) {
    return node->few.operands[role].n ? node->whole.operands[role].n / node->few.operands[role].n : 0;
}

static int64_t period_bytes(const TensorSpec *few) {
    return cvy_spec_pixels(few) * few->pixel_stride * cvy_dtype_bytes(few->dtype);
}

/* An engine may round two images differently, but by no more than the type does. */
static convoy_status compare_twins(const TensorSpec *few, const char *first, const char *twin, int64_t repeat,
                                   convoy_error *err) {
    if (memcmp(first, twin, (size_t)cvy_spec_span_bytes(few)) == 0)
        return CONVOY_OK;
    double bound = few->dtype == DTYPE_BF16 ? 0x1p-6 : 0x1p-9;
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(few); pixel++)
        for (int64_t i = pixel * few->pixel_stride; i < pixel * few->pixel_stride + few->c; i++) {
            double want = cvy_element_load(few->dtype, first, i), got = cvy_element_load(few->dtype, twin, i);
            if (!(fabs(got - want) <= bound * (fabs(want) + 1)))
                return CVY_FAIL(err, CONVOY_ERROR_NUMERIC,
                                "image %lld gives %.8g where an equal one gives %.8g",
                                (long long)(repeat * few->n + pixel / (few->h * few->w)), got, want);
        }
    return CONVOY_OK;
}

static convoy_status fetch(Device *device, RepeatedNode *node, int role, const char *on_device,
                           const float *before, convoy_error *err) {
    const TensorSpec *few = &node->few.operands[role];
    int64_t size_bytes = cvy_spec_span_bytes(few);
    char *first = node->outputs[role] = malloc(2 * (size_t)size_bytes);
    if (!first)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < repeats_of(node, role); i++) {
        CVY_TRY(device->copy(device, LANE_COMPUTE, first + (i ? size_bytes : 0),
                             on_device + i * period_bytes(few), size_bytes, err));
        CVY_TRY(device->synchronize(device, LANE_COMPUTE, err));
        if (i > 0)
            CVY_TRY(compare_twins(few, first, first + size_bytes, i, err));
    }
    bool is_sum = repeats_of(node, role) < node->repeats && role != ROLE_MOMENTS;
    for (int64_t pixel = 0; is_sum && pixel < cvy_spec_pixels(few); pixel++)
        for (int64_t i = pixel * few->pixel_stride; i < pixel * few->pixel_stride + few->c; i++) {
            double start = role >= ROLE_FIRST_STATE ? before[i] : 0;
            ((float *)first)[i] = (float)(start + (((float *)first)[i] - start) / (double)node->repeats);
        }
    return CONVOY_OK;
}

static convoy_status run_whole(Backend *real, RepeatedNode *node, void *const few[ROLE_COUNT], char *memory,
                               const int64_t *offsets, convoy_error *err) {
    Device *device = real->device;
    void *whole[ROLE_COUNT] = {0};
    for (int role = 0; role < ROLE_COUNT; role++) {
        const TensorSpec *tensor = &node->few.operands[role];
        for (int64_t i = 0; few[role] && i < repeats_of(node, role); i++) {
            whole[role] = memory + offsets[role];
            CVY_TRY(device->copy(device, LANE_COMPUTE, (char *)whole[role] + i * period_bytes(tensor),
                                 i ? whole[role] : few[role], cvy_spec_span_bytes(tensor), err));
        }
    }
    CVY_TRY(real->ops->run(real, node->kernel, whole, memory + offsets[SCRATCH], err));
    for (int role = ROLE_FIRST_WRITTEN; role < ROLE_COUNT; role++)
        if (few[role])
            CVY_TRY(fetch(device, node, role, whole[role], few[role], err));
    return CONVOY_OK;
}

static convoy_status run(Backend *backend, void *kernel, void *const operands[ROLE_COUNT], void *scratch,
                         convoy_error *err) {
    (void)scratch;
    Backend *real = ((Repeater *)backend)->real;
    RepeatedNode *node = kernel;
    if (!node->has_run) {
        int64_t offsets[SCRATCH + 1] = {0}, size_bytes = 0;
        for (int role = 0; role < ROLE_COUNT; role++) {
            const TensorSpec *tensor = &node->whole.operands[role];
            offsets[role] = size_bytes + tensor->alignment_bytes;
            size_bytes =
                cvy_round_up(offsets[role] + (operands[role] ? cvy_spec_span_bytes(tensor) : 0), 256);
        }
        offsets[SCRATCH] = size_bytes;
        size_bytes += node->scratch_bytes + 1;
        void *memory;
        CVY_TRY(real->device->allocate(real->device, MEMORY_DEVICE, size_bytes, &memory, err));
        convoy_status status = run_whole(real, node, operands, memory, offsets, err);
        real->device->release(real->device, MEMORY_DEVICE, memory, size_bytes);
        CVY_TRY(status);
        node->has_run = true;
    }
    for (int role = ROLE_FIRST_WRITTEN; role < ROLE_COUNT; role++)
        if (operands[role])
            memcpy(operands[role], node->outputs[role],
                   (size_t)cvy_spec_span_bytes(&node->few.operands[role]));
    return CONVOY_OK;
}

void cvy_repeater_start(Repeater *repeater, Backend *real, int batch, OpCaseList *cases) {
    static const BackendOps ops = {.query = query, .prepare = prepare, .release = release, .run = run};
    /* A smaller batch could be taken for the rows of a table. */
    int period = batch <= MOST_TABLE_ROWS ? batch : batch % 2 == 0 ? 2 : batch % 3 == 0 ? 3 : 1;
    *repeater = (Repeater){{&ops, &repeater->host}, cvy_host_device(), real, batch, period};
    snprintf(repeater->base.description, sizeof repeater->base.description, "%s, repeated to a batch of %d",
             real->description, batch);
    for (OpCase *one = cases->items; period < batch && one < cases->items + cases->count; one++) {
        if (one->spec.operands[ROLE_X].n != batch)
            continue;
        one->spec = resized(&one->spec, batch, period);
        IS_CUT(&one->spec) = 1;
    }
}
