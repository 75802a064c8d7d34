#include "selftest/op_compare.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/reference/reference.h"
#include "base/sizes.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

enum { GUARD_BYTES = 512, SCRATCH = ROLE_COUNT, REGION_COUNT };

/* All operands and the scratch lie in one image, of which each run gets a copy. */
typedef struct {
    NodeSpec spec;
    unsigned features;
    int64_t offsets[REGION_COUNT], sizes[REGION_COUNT], image_bytes;
    char *initial, *expected, *actual, *repeated;
} Trial;

static void append_region(Trial *trial, int region, int64_t size_bytes, int64_t misalignment) {
    trial->offsets[region] = trial->image_bytes + misalignment;
    trial->sizes[region] = size_bytes;
    trial->image_bytes = cvy_round_up(trial->offsets[region] + size_bytes + GUARD_BYTES, 256);
}

static void lay_out(Trial *trial, int64_t scratch_bytes) {
    const TensorSpec *operands = trial->spec.operands;
    trial->image_bytes = GUARD_BYTES;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (cvy_spec_has(&trial->spec, role))
            append_region(trial, role, cvy_spec_span_bytes(&operands[role]), operands[role].alignment_bytes);
    append_region(trial, SCRATCH, scratch_bytes, 0);
    if (trial->features & WITH_IN_PLACE)
        trial->offsets[ROLE_RESULT] = trial->offsets[trial->features & WITH_ADDEND ? ROLE_ADDEND : ROLE_X];
    if (trial->spec.stages.gate_is_bn_input)
        trial->offsets[ROLE_BN_INPUT] = trial->offsets[ROLE_GATE];
    if (trial->features & (WITH_KEPT_OVER_X | WITH_KEPT_OVER_OTHER))
        trial->offsets[ROLE_X_KEPT] =
            trial->offsets[trial->features & WITH_KEPT_OVER_X ? ROLE_X : ROLE_X_OTHER];
}

static bool is_gated(const NodeSpec *spec) {
    return spec->op == OP_OPTIMIZER || spec->op == OP_BN_COMMIT;
}

static bool is_tracked(const NodeSpec *spec, Role role) {
    return (role == ROLE_TARGET && (spec->op == OP_BN_TRACK || cvy_spec_has(spec, ROLE_MOMENTS))) ||
           (spec->op == OP_BN_POOL && role == ROLE_X);
}

static bool must_be_positive(const NodeSpec *spec, Role role, int64_t row) {
    int32_t op = spec->op, kind = spec->attributes.optimizer.kind;
    if (op == OP_OPTIMIZER && role == (kind == OPTIMIZER_ADAMW ? ROLE_TARGET3 : ROLE_TARGET2))
        return kind == OPTIMIZER_ADAMW || kind == OPTIMIZER_RMSPROP;
    if (role == ROLE_BN_MOMENTS || (role == ROLE_X && (op == OP_BN_FINALIZE || op == OP_BN_TRACK)))
        return row == 1;
    if (is_tracked(spec, role))
        return row != 1;
    return role == ROLE_CONTROL || role == ROLE_SUMMARY;
}

static float draw(const Trial *trial, Role role, int64_t row, Random *random) {
    const NodeSpec *spec = &trial->spec;
    const TensorSpec *tensor = &spec->operands[role];
    const Window *window = &spec->attributes.window;
    double value = (cvy_random_uniform(random) - 0.5) * sqrt(12);
    if (role == ROLE_INDICES && !cvy_spec_has(spec, ROLE_X))
        return (float)cvy_random_below(random, 1 << 24);
    bool is_loss = spec->op == OP_LOSS || spec->op == OP_LOSS_GRAD;
    if (is_loss && (role == ROLE_OTHER_SHARES || role == ROLE_WEIGHT))
        return (float)cvy_random_uniform(random);
    if (role == ROLE_INDICES || (is_loss && role == ROLE_OTHER_INDICES))
        return (float)cvy_random_below(random, spec->op == OP_MAX_POOL_GRAD ? window->height * window->width
                                                                            : spec->operands[ROLE_X].c);
    if (tensor->dtype == DTYPE_U8)
        return (float)cvy_random_below(random, 256);
    if (must_be_positive(spec, role, row))
        return (float)(row == 0 && is_tracked(spec, role) ? 60 : 0.3 + fabs(value) / 3);
    if (role == ROLE_WEIGHT && (spec->op == OP_CONV || spec->op == OP_CONV_DATA_GRAD)) {
        double terms = (double)(tensor->h * tensor->w * spec->operands[ROLE_X].c) / window->groups;
        return cvy_element_round(spec->operands[ROLE_X].dtype, (float)(value / sqrt(terms)));
    }
    if (trial->features & WITH_WIDE_RANGE && (role == ROLE_GATE || role == ROLE_X))
        value *= 4;
    /* Coarse values give ties between maxima, and gates that are exactly zero. */
    if (role == ROLE_GATE || (role == ROLE_X && (spec->op == OP_MAX_POOL || spec->op == OP_LOSS)))
        value = round(value * 2) / 2;
    return (float)(role == ROLE_X && trial->features & WITH_OFFSET ? value + 1000 : value);
}

static void fill(const Trial *trial) {
    /* A NaN in every floating type, and not the same one everywhere, so that a copied gap shows. */
    for (int64_t i = 0; i < trial->image_bytes / 2; i++)
        ((uint16_t *)trial->initial)[i] = (uint16_t)(0x7fc0 + i % 61);
    Random random = {cvy_hash(0, &trial->spec, sizeof trial->spec)};
    for (int role = 0; role < ROLE_COUNT; role++) {
        const TensorSpec *tensor = &trial->spec.operands[role];
        if (role >= ROLE_FIRST_WRITTEN && role < ROLE_FIRST_STATE)
            continue;
        for (int64_t pixel = 0; pixel < cvy_spec_pixels(tensor); pixel++)
            for (int64_t c = 0; c < tensor->c; c++)
                cvy_element_store(tensor->dtype, trial->initial + trial->offsets[role],
                                  pixel * tensor->pixel_stride + c, draw(trial, role, pixel, &random));
    }
    const TensorSpec *x = &trial->spec.operands[ROLE_X];
    if (trial->features & WITH_NAN && trial->spec.op == OP_OPTIMIZER)
        ((float *)(trial->initial + trial->offsets[ROLE_SUMMARY]))[SUMMARY_GRAD_SQUARES] = INFINITY;
    else if (trial->features & WITH_NAN && is_gated(&trial->spec))
        ((float *)(trial->initial + trial->offsets[ROLE_SUMMARY]))[SUMMARY_LOSS] = NAN;
    else if (trial->features & WITH_NAN)
        cvy_element_store(x->dtype, trial->initial + trial->offsets[ROLE_X],
                          cvy_spec_pixels(x) / 2 * x->pixel_stride, NAN);
}

static void point_into(const Trial *trial, char *image, void *operands[ROLE_COUNT]) {
    for (int role = 0; role < ROLE_COUNT; role++)
        operands[role] = cvy_spec_has(&trial->spec, role) ? image + trial->offsets[role] : NULL;
}

static void run_reference(const Trial *trial) {
    void *operands[ROLE_COUNT], *scratch = malloc((size_t)cvy_reference_scratch_bytes(&trial->spec) + 1);
    if (!scratch)
        abort();
    memcpy(trial->expected, trial->initial, (size_t)trial->image_bytes);
    point_into(trial, trial->expected, operands);
    cvy_reference_run(&trial->spec, operands, scratch);
    free(scratch);
}

static convoy_status run_once(Backend *backend, void *kernel, const Trial *trial, char *memory, char *result,
                              convoy_error *err) {
    Device *device = backend->device;
    void *operands[ROLE_COUNT];
    point_into(trial, memory, operands);
    CVY_TRY(device->copy(device, LANE_COMPUTE, memory, trial->initial, trial->image_bytes, err));
    if (device->is_host) { /* lets AddressSanitizer see reads of the guard zones too */
        ASAN_POISON_MEMORY_REGION(memory, (size_t)trial->image_bytes);
        for (int region = 0; region < REGION_COUNT; region++)
            ASAN_UNPOISON_MEMORY_REGION(memory + trial->offsets[region], (size_t)trial->sizes[region]);
    }
    convoy_status status =
        backend->ops->run(backend, kernel, operands, memory + trial->offsets[SCRATCH], err);
    if (device->is_host)
        ASAN_UNPOISON_MEMORY_REGION(memory, (size_t)trial->image_bytes);
    CVY_TRY(status);
    CVY_TRY(device->copy(device, LANE_COMPUTE, result, memory, trial->image_bytes, err));
    CVY_TRY(device->synchronize(device, LANE_COMPUTE, err));
    int64_t scratch = trial->offsets[SCRATCH];
    memcpy(result + scratch, trial->initial + scratch, (size_t)trial->sizes[SCRATCH]);
    return CONVOY_OK;
}

static convoy_status run_twice(Backend *backend, const Trial *trial, convoy_error *err) {
    Device *device = backend->device;
    void *kernel = NULL, *memory = NULL;
    CVY_TRY(backend->ops->prepare(backend, &trial->spec, &kernel, err));
    convoy_status status = device->allocate(device, MEMORY_DEVICE, trial->image_bytes, &memory, err);
    if (status == CONVOY_OK)
        status = run_once(backend, kernel, trial, memory, trial->actual, err);
    if (status == CONVOY_OK)
        status = run_once(backend, kernel, trial, memory, trial->repeated, err);
    device->release(device, MEMORY_DEVICE, memory, trial->image_bytes);
    backend->ops->release(backend, kernel);
    return status;
}

/* The size that an output's rounding errors scale with, even where its terms cancel. Operands are near 1. */
static double typical_size(const NodeSpec *spec, Role role) {
    Role summed = spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : cvy_spec_extent(spec);
    if (spec->op == OP_SCALE_GRAD && role == ROLE_RESULT)
        return sqrt((double)(spec->operands[ROLE_X].h * spec->operands[ROLE_X].w));
    if (role == ROLE_GRAD_SUMS || ((int)role >= ROLE_FIRST_STATE && cvy_spec_has(spec, ROLE_GRAD_SUMS)) ||
        spec->op == OP_CONV_WEIGHT_GRAD || spec->op == OP_BIAS_GRAD || spec->op == OP_SCALE_GRAD ||
        (spec->op == OP_LAYER_NORM_GRAD && role != ROLE_RESULT))
        return sqrt((double)cvy_spec_pixels(&spec->operands[summed]));
    return spec->op == OP_LOSS_GRAD ? 1 / (double)spec->operands[ROLE_X].c : 1;
}

static void report_difference(OpReport *report, const char *format, ...) CVY_PRINTF(2);
static void report_difference(OpReport *report, const char *format, ...) {
    if (report->verdict == OP_DIFFERS)
        return;
    report->verdict = OP_DIFFERS;
    size_t used = strlen(report->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->message + used, sizeof report->message - used, format, arguments);
    va_end(arguments);
}

/* Overwrites each element that it has compared with the expected one, so that only stray writes remain. */
static void compare_output(const Trial *trial, Role role, double tolerance, OpReport *report) {
    const TensorSpec *tensor = &trial->spec.operands[role];
    char *actual = trial->actual + trial->offsets[role], *expected = trial->expected + trial->offsets[role];
    int64_t element_bytes = cvy_dtype_bytes(tensor->dtype);
    double typical = typical_size(&trial->spec, role);
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(tensor); pixel++)
        for (int64_t c = 0; c < tensor->c; c++) {
            int64_t i = pixel * tensor->pixel_stride + c;
            double got = cvy_element_load(tensor->dtype, actual, i);
            double want = cvy_element_load(tensor->dtype, expected, i);
            double error = fabs(got - want) / (fabs(want) + typical);
            if (isnan(error))
                error =
                    got == want || (isnan(want) && isnan(got) && trial->features & WITH_NAN) ? 0 : INFINITY;
            report->error = fmax(report->error, error);
            if (error > (tensor->dtype == DTYPE_U8 ? 0 : tolerance))
                report_difference(report, ": role %d, pixel %lld, channel %lld is %.8g, not %.8g", role,
                                  (long long)pixel, (long long)c, got, want);
            memcpy(actual + i * element_bytes, expected + i * element_bytes, (size_t)element_bytes);
        }
}

/* A value may round to either side of zero, so the bits are held to the result that came with them. */
static void expect_bits_of_result(const Trial *trial) {
    const TensorSpec *bits = &trial->spec.operands[ROLE_BITS], *result = &trial->spec.operands[ROLE_RESULT];
    for (int64_t pixel = 0; pixel < cvy_spec_pixels(bits); pixel++)
        for (int64_t c = 0; c < result->c; c++) {
            uint8_t *byte =
                (uint8_t *)trial->expected + trial->offsets[ROLE_BITS] + pixel * bits->pixel_stride + c / 8;
            const bool is_positive =
                cvy_element_load(result->dtype, trial->actual + trial->offsets[ROLE_RESULT],
                                 pixel * result->pixel_stride + c) > 0;
            *byte = (uint8_t)((c % 8 ? *byte : 0) | is_positive << c % 8);
        }
}

static void compare(const Trial *trial, double tolerance, OpReport *report) {
    expect_bits_of_result(trial);
    bool repeats = memcmp(trial->actual, trial->repeated, (size_t)trial->image_bytes) == 0;
    for (int role = ROLE_FIRST_WRITTEN; role < ROLE_COUNT; role++)
        compare_output(trial, role, tolerance, report);
    if (!repeats)
        report_difference(report, ": a second run gave other bits");
    if (memcmp(trial->actual, trial->expected, (size_t)trial->image_bytes) == 0)
        return;
    int64_t offset = 0;
    int region = 0;
    while (trial->actual[offset] == trial->expected[offset])
        offset++;
    for (int other = 0; other < REGION_COUNT; other++)
        if (trial->offsets[other] - GUARD_BYTES / 2 <= offset &&
            trial->offsets[other] > trial->offsets[region])
            region = other;
    report_difference(report, ": stray write at byte %lld of role %d (scratch is %d)",
                      (long long)(offset - trial->offsets[region]), region, SCRATCH);
}

double op_case_tolerance(const OpCase *test) {
    DType x = test->spec.operands[ROLE_X].dtype, result = test->spec.operands[ROLE_RESULT].dtype;
    if (x == DTYPE_BF16 || result == DTYPE_BF16)
        return 0x1p-6;
    return x == DTYPE_F16 || result == DTYPE_F16 ? 0x1p-9 : 1e-5;
}

OpReport op_case_compare(Backend *backend, const OpCase *test, double tolerance) {
    Trial trial = {.spec = test->spec, .features = test->features};
    NodeSpec *spec = &trial.spec;
    if (spec->op >= OP_CONV && spec->op <= OP_CONV_WEIGHT_GRAD && spec->attributes.window.filter_block == 0)
        spec->attributes.window.filter_block = backend->ops->filter_block(
            &spec->operands[spec->op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT]);
    KernelInfo info = backend->ops->query(backend, spec);
    OpReport report = {.verdict = info.supported ? OP_AGREES : OP_DECLINED, .kernel = info.kernel};
    char node[240];
    cvy_spec_describe(spec, node, sizeof node);
    snprintf(report.message, sizeof report.message, "%s (%s, features %#x) on %s, %s", node,
             cvy_dtype_name(spec->operands[ROLE_X].dtype), test->features, backend->description,
             info.supported ? info.kernel : "declined");
    if (!info.supported)
        return report;

    lay_out(&trial, info.scratch_bytes);
    trial.initial = malloc(4 * (size_t)trial.image_bytes);
    if (!trial.initial)
        abort();
    trial.expected = trial.initial + trial.image_bytes;
    trial.actual = trial.expected + trial.image_bytes;
    trial.repeated = trial.actual + trial.image_bytes;
    fill(&trial);
    run_reference(&trial);
    convoy_error err;
    if (run_twice(backend, &trial, &err) == CONVOY_OK)
        compare(&trial, fmax(tolerance, op_case_tolerance(test)), &report);
    else
        report_difference(&report, ": %s", err.message);
    free(trial.initial);
    return report;
}
