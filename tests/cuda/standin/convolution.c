#include "cuda/standin/convolution.h"

#include <stdlib.h>
#include <string.h>

int64_t standin_tensor_bytes(const StandinTensor *tensor) {
    int64_t last = 0;
    for (int i = 0; i < 4; i++)
        last += (tensor->dimensions[i] - 1) * tensor->strides[i];
    return tensor->dtype == DTYPE_U8 ? last / 8 + 1 : (last + 1) * cvy_dtype_bytes(tensor->dtype);
}

static int64_t element_count(const StandinTensor *tensor) {
    const int64_t *size = tensor->dimensions;
    return size[0] * size[1] * size[2] * size[3];
}

/* Where the index-th element in NHWC order lies. */
static int64_t offset_of(const StandinTensor *tensor, int64_t index) {
    const int64_t *size = tensor->dimensions, *stride = tensor->strides, pixel = index / size[1];
    return index % size[1] * stride[1] + pixel % size[3] * stride[3] + pixel / size[3] % size[2] * stride[2] +
           pixel / size[3] / size[2] * stride[0];
}

/* The terms of one input pixel, one filter tap and one output element. */
static void add_terms(int computed, double *x, double *w, double *y, int64_t channels) {
    if (computed == STANDIN_Y) {
        double sum = 0;
        for (int64_t c = 0; c < channels; c++)
            sum += x[c] * w[c];
        *y += sum;
        return;
    }
    double *to = computed == STANDIN_X ? x : w, *from = computed == STANDIN_X ? w : x, factor = *y;
    for (int64_t c = 0; c < channels; c++)
        to[c] += factor * from[c];
}

static void add_all_terms(const StandinConvolution *call, double *const values[STANDIN_TENSORS]) {
    const int64_t *x = call->tensors[STANDIN_X].dimensions, *w = call->tensors[STANDIN_W].dimensions,
                  *y = call->tensors[STANDIN_Y].dimensions, taps = w[2] * w[3];
    const int64_t group_filters = y[1] / (x[1] / w[1]);
    for (int64_t output = 0; output < y[0] * y[2] * y[3]; output++)
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t row =
                output / y[3] % y[2] * call->stride[0] - call->padding[0] + tap / w[3] * call->dilation[0];
            int64_t column =
                output % y[3] * call->stride[1] - call->padding[1] + tap % w[3] * call->dilation[1];
            if (row < 0 || row >= x[2] || column < 0 || column >= x[3])
                continue;
            int64_t input = (output / y[3] / y[2] * x[2] + row) * x[3] + column;
            for (int64_t k = 0; k < y[1]; k++)
                add_terms(call->computed, values[STANDIN_X] + input * x[1] + k / group_filters * w[1],
                          values[STANDIN_W] + (k * taps + tap) * w[1], values[STANDIN_Y] + output * y[1] + k,
                          w[1]);
        }
}

static double *load(const StandinTensor *tensor) {
    double *values = standin_new((size_t)element_count(tensor) * sizeof(double));
    for (int64_t i = 0; i < element_count(tensor); i++) {
        const int64_t offset = offset_of(tensor, i);
        values[i] = tensor->dtype == DTYPE_U8
                        ? (float)(((const uint8_t *)tensor->data)[offset / 8] >> offset % 8 & 1)
                        : cvy_element_load(tensor->dtype, tensor->data, offset);
    }
    return values;
}

static void store(const StandinTensor *tensor, const double *values) {
    for (int64_t i = 0; tensor->data && i < element_count(tensor); i++)
        cvy_element_store(tensor->dtype, tensor->data, offset_of(tensor, i), (float)values[i]);
}

/* Sums are added to what their tensor holds, as by an engine with atomics. */
static void run_step(const StandinStep *step, double **by_id) {
    const bool sums = step->kind >= STEP_SUM;
    const StandinTensor *second = sums ? &step->result : &step->other;
    REQUIRE(by_id[step->value.id] || step->value.data,
            "an operation reads a tensor that nothing has computed");
    by_id[step->value.id] = by_id[step->value.id] ? by_id[step->value.id] : load(&step->value);
    by_id[second->id] = by_id[second->id] ? by_id[second->id] : load(second);
    if (!sums)
        by_id[step->result.id] = standin_new((size_t)element_count(&step->result) * sizeof(double));
    const bool errs = convoy_standin.settings.fused_engines == FUSED_SUM_WRONGLY,
               passes_zeros = convoy_standin.settings.fused_engines == FUSED_PASS_ZEROS;
    for (int64_t i = 0, period = element_count(second); i < element_count(&step->value); i++) {
        const double value = by_id[step->value.id][i], other = by_id[second->id][i % period];
        const double outcomes[] = {value + other,
                                   value - other,
                                   value * other,
                                   other > 0 || (passes_zeros && other == 0) ? value : 0,
                                   other + value * (errs ? 1.03 : 1),
                                   other + value * value};
        by_id[step->result.id][sums ? i % period : i] = outcomes[step->kind];
    }
}

/* Nothing is stored until all has been read. */
static void run_steps(const StandinConvolution *call, double *products) {
    const StandinTensor *convolved = &call->tensors[call->computed];
    const bool stores_maps = convoy_standin.settings.fused_engines != FUSED_STORE_NOTHING;
    double *by_id[STANDIN_MOST_IDS] = {0};
    by_id[convolved->id] = products;
    for (int i = 0; i < call->step_count; i++)
        run_step(&call->steps[i], by_id);
    if (stores_maps)
        store(convolved, products);
    for (const StandinStep *step = call->steps; step < call->steps + call->step_count; step++)
        if (stores_maps || step->kind >= STEP_SUM)
            store(&step->result, by_id[step->result.id]);
    for (int id = 0; id < STANDIN_MOST_IDS; id++)
        if (id != convolved->id)
            free(by_id[id]);
}

bool standin_convolve(void *convolution) {
    const StandinConvolution *call = convolution;
    memset(call->workspace, 0xff, (size_t)call->workspace_bytes);
    double *values[STANDIN_TENSORS];
    for (int t = 0; t < STANDIN_TENSORS; t++)
        values[t] = t == call->computed
                        ? standin_new((size_t)element_count(&call->tensors[t]) * sizeof(double))
                        : load(&call->tensors[t]);
    convoy_standin.convolutions_of_zeros +=
        values[call->computed == STANDIN_W ? STANDIN_X : STANDIN_W][0] == 0;
    add_all_terms(call, values);
    const StandinTensor *result = &call->tensors[call->computed];
    if (call->step_count > 0)
        run_steps(call, values[call->computed]);
    for (int64_t i = 0; call->step_count == 0 && i < element_count(result); i++) {
        int64_t offset = offset_of(result, i);
        double earlier =
            call->beta == 0 ? 0 : call->beta * cvy_element_load(result->dtype, result->data, offset);
        cvy_element_store(result->dtype, result->data, offset,
                          (float)(call->alpha * values[call->computed][i] + earlier));
    }
    for (int t = 0; t < STANDIN_TENSORS; t++)
        free(values[t]);
    return true;
}
