#include "backend/cpu/onednn/onednn.h"

#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernel_set.h"
#include "backend/cpu/onednn/descriptors.h"
#include "base/sizes.h"

struct Onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    int threads;
};

/* The arguments of a convolution, and our filter with its last block padded. */
enum {
    FIRST_MAP,
    SECOND_MAP,
    FILTER,
    SCRATCHPAD,
    ARGUMENT_COUNT,
    PADDED_FILTER = ARGUMENT_COUNT,
    MEMORY_COUNT
};

static const int argument_ids[][ARGUMENT_COUNT] = {
    [OP_CONV] = {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD},
    [OP_CONV_DATA_GRAD] = {DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD},
    [OP_CONV_WEIGHT_GRAD] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_SCRATCHPAD}};

typedef struct {
    int64_t scratchpad, padded_filter, end; /* oneDNN's filter comes first */
} ScratchOffsets;

struct OnednnConv {
    Onednn *onednn;
    const NodeSpec *spec;
    dnnl_primitive_t convolution, reorder;
    dnnl_memory_t memories[MEMORY_COUNT];
    ScratchOffsets offsets;
};

#define ARGUMENT_LAYOUT(description, op, argument)                                                           \
    dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, argument_ids[op][argument])

static convoy_status check(dnnl_status_t status, const char *action, convoy_error *err) {
    if (status == dnnl_success)
        return CONVOY_OK;
    return CVY_FAIL(err, status == dnnl_out_of_memory ? CONVOY_ERROR_MEMORY : CONVOY_ERROR_DEVICE,
                    "oneDNN could not %s (%s); use `convolutions=own`", action, dnnl_status2str(status));
}

static void onednn_version(char *text, size_t capacity) {
    const dnnl_version_t *version = dnnl_version();
    snprintf(text, capacity, "%d.%d.%d", version->major, version->minor, version->patch);
}

static void onednn_close(Onednn *onednn) {
    if (!onednn)
        return;
    if (onednn->stream)
        dnnl_stream_destroy(onednn->stream);
    if (onednn->engine)
        dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

static convoy_status onednn_open(int threads, Onednn **out, convoy_error *err) {
    *out = NULL;
    Onednn *onednn = calloc(1, sizeof *onednn);
    if (!onednn)
        return CVY_OUT_OF_MEMORY(err);
    onednn->threads = threads;
    dnnl_status_t status = dnnl_engine_create(&onednn->engine, dnnl_cpu, 0);
    status = status ? status : dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags);
    if (status)
        onednn_close(onednn);
    else
        *out = onednn;
    return check(status, "start", err);
}

static int64_t filter_floats(const NodeSpec *spec, int64_t filters) {
    const TensorSpec *filter = cvy_onednn_filter(spec);
    return filters * filter->h * filter->w * filter->c;
}

static bool needs_padded_filter(const NodeSpec *spec) {
    return spec->op == OP_CONV_WEIGHT_GRAD || cvy_onednn_filter(spec)->n % CONV_FILTER_BLOCK != 0;
}

static ScratchOffsets scratch_offsets(const NodeSpec *spec, const_dnnl_primitive_desc_t description) {
    int64_t filter_bytes = (int64_t)dnnl_memory_desc_get_size(ARGUMENT_LAYOUT(description, spec->op, FILTER));
    int64_t pad_bytes =
        (int64_t)dnnl_memory_desc_get_size(ARGUMENT_LAYOUT(description, spec->op, SCRATCHPAD));
    int64_t filters =
        needs_padded_filter(spec) ? cvy_round_up(cvy_onednn_filter(spec)->n, CONV_FILTER_BLOCK) : 0;
    ScratchOffsets offsets = {.scratchpad = cvy_round_up(filter_bytes, 256)};
    offsets.padded_filter = offsets.scratchpad + cvy_round_up(pad_bytes, 256);
    offsets.end = offsets.padded_filter + filter_floats(spec, filters) * (int64_t)sizeof(float);
    return offsets;
}

static KernelInfo onednn_query(const Onednn *onednn, const NodeSpec *spec) {
    /* oneDNN sizes its scratchpad for the calling thread's OpenMP team. */
    int former_threads = omp_get_max_threads();
    omp_set_num_threads(onednn->threads);
    dnnl_primitive_desc_t description = NULL;
    const char *implementation = NULL;
    KernelInfo info = {.kernel = "onednn"};
    if (cvy_onednn_describe(onednn->engine, spec, &description) == dnnl_success) {
        dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&implementation);
        info.supported = implementation && strncmp(implementation, "ref", 3) != 0;
        info.scratch_bytes = scratch_offsets(spec, description).end;
        dnnl_primitive_desc_destroy(description);
    }
    omp_set_num_threads(former_threads);
    return info;
}

static void onednn_release(OnednnConv *conv) {
    if (!conv)
        return;
    for (int i = 0; i < MEMORY_COUNT; i++)
        dnnl_memory_destroy(conv->memories[i]);
    dnnl_primitive_destroy(conv->convolution);
    dnnl_primitive_destroy(conv->reorder);
    free(conv);
}

static convoy_status onednn_prepare(Onednn *onednn, const NodeSpec *spec, OnednnConv **out,
                                    convoy_error *err) {
    *out = NULL;
    OnednnConv *conv = calloc(1, sizeof *conv);
    if (!conv)
        return CVY_OUT_OF_MEMORY(err);
    conv->onednn = onednn;
    conv->spec = spec;
    omp_set_num_threads(onednn->threads);
    dnnl_engine_t engine = onednn->engine;
    dnnl_primitive_desc_t description = NULL, reorder = NULL;
    dnnl_query_t our_side = spec->op == OP_CONV_WEIGHT_GRAD ? dnnl_query_dst_md : dnnl_query_src_md;
    dnnl_status_t status = cvy_onednn_describe(engine, spec, &description);
    status = status ? status : cvy_onednn_describe_reorder(engine, spec, description, &reorder);
    status = status ? status : dnnl_primitive_create(&conv->convolution, description);
    status = status ? status : dnnl_primitive_create(&conv->reorder, reorder);
    for (int i = 0; i < ARGUMENT_COUNT && !status; i++)
        status = dnnl_memory_create(&conv->memories[i], ARGUMENT_LAYOUT(description, spec->op, i), engine,
                                    DNNL_MEMORY_NONE);
    if (!status) {
        conv->offsets = scratch_offsets(spec, description);
        status =
            dnnl_memory_create(&conv->memories[PADDED_FILTER],
                               dnnl_primitive_desc_query_md(reorder, our_side, 0), engine, DNNL_MEMORY_NONE);
    }
    dnnl_primitive_desc_destroy(description);
    dnnl_primitive_desc_destroy(reorder);
    if (status)
        onednn_release(conv);
    else
        *out = conv;
    return check(status, "prepare a convolution", err);
}

typedef struct {
    const NodeSpec *spec;
    float *stored, *padded;
} FilterCopy;

/* Pads the stored filter's last block, or adds a padded gradient to the stored one. */
static void copy_filter(void *context, const TeamMember *member) {
    const FilterCopy *copy = context;
    int64_t filters = cvy_onednn_filter(copy->spec)->n, rows = filter_floats(copy->spec, 1);
    int64_t end = cvy_share_begin(rows, member->count, member->index + 1);
    for (int64_t first = 0; first < filters; first += CONV_FILTER_BLOCK) {
        int64_t width = cvy_min(CONV_FILTER_BLOCK, filters - first);
        for (int64_t row = cvy_share_begin(rows, member->count, member->index); row < end; row++) {
            float *stored = copy->stored + first * rows + row * width;
            float *padded = copy->padded + first * rows + row * CONV_FILTER_BLOCK;
            if (copy->spec->op == OP_CONV_WEIGHT_GRAD) {
#pragma omp simd
                for (int64_t k = 0; k < width; k++)
                    stored[k] += padded[k];
            } else {
                memset(padded, 0, CONV_FILTER_BLOCK * sizeof(float));
                memcpy(padded, stored, (size_t)width * sizeof(float));
            }
        }
    }
}

static dnnl_status_t reorder_filter(const OnednnConv *conv, int from, int to) {
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, conv->memories[from]}, {DNNL_ARG_TO, conv->memories[to]}};
    return dnnl_primitive_execute(conv->reorder, conv->onednn->stream, 2, arguments);
}

static convoy_status onednn_run(OnednnConv *conv, Team *team, void *const operands[ROLE_COUNT], void *scratch,
                                convoy_error *err) {
    const NodeSpec *spec = conv->spec;
    bool is_gradient = spec->op == OP_CONV_WEIGHT_GRAD, pads = needs_padded_filter(spec);
    FilterCopy copy = {spec, operands[is_gradient ? ROLE_TARGET : ROLE_WEIGHT],
                       (float *)((char *)scratch + conv->offsets.padded_filter)};
    void *addresses[MEMORY_COUNT] = {operands[ROLE_X], operands[is_gradient ? ROLE_DY : ROLE_RESULT], scratch,
                                     (char *)scratch + conv->offsets.scratchpad,
                                     pads ? copy.padded : copy.stored};
    omp_set_num_threads(conv->onednn->threads);
    dnnl_exec_arg_t arguments[ARGUMENT_COUNT];
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < MEMORY_COUNT && !status; i++)
        status = dnnl_memory_set_data_handle(conv->memories[i], addresses[i]);
    for (int i = 0; i < ARGUMENT_COUNT; i++)
        arguments[i] = (dnnl_exec_arg_t){argument_ids[spec->op][i], conv->memories[i]};

    if (!is_gradient && pads)
        cvy_team_run(team, cvy_team_size(team), copy_filter, &copy);
    if (!is_gradient)
        status = status ? status : reorder_filter(conv, PADDED_FILTER, FILTER);
    status = status
                 ? status
                 : dnnl_primitive_execute(conv->convolution, conv->onednn->stream, ARGUMENT_COUNT, arguments);
    if (is_gradient)
        status = status ? status : reorder_filter(conv, FILTER, PADDED_FILTER);
    status = status ? status : dnnl_stream_wait(conv->onednn->stream);
    if (is_gradient && !status)
        cvy_team_run(team, cvy_team_size(team), copy_filter, &copy);
    return check(status, "run a convolution", err);
}

const OnednnOps cvy_onednn = {onednn_version, onednn_open,    onednn_close, onednn_query,
                              onednn_prepare, onednn_release, onednn_run};
