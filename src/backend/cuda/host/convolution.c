/* A convolution node: copies into scratch whatever cuDNN cannot take as it lies, runs the engine, and moves
 * the outcome to its place through the epilogue. */
#include "backend/cuda/host/gpu.h"
#include "backend/cuda/host/nodes.h"

static cudaError_t stage(const NodeCall *call, const ConvLayout *layout, ConvTensor which, void *staged) {
    const NodeSpec *spec = call->spec;
    CopyArgs args = {cvy_cuda_operand(call, layout->tensors[which].role),
                     cvy_cuda_view(&layout->tensors[which].spec, staged)};
    if (which == CONV_IMAGE) {
        args.coef = cvy_cuda_affine(call, ROLE_X_COEF);
        args.relu = spec->stages.x_activation;
        args.row_offset = layout->is_reframed ? -spec->attributes.window.pad_top : 0;
        args.column_offset = layout->is_reframed ? -spec->attributes.window.pad_left : 0;
    }
    return cvy_launch_copy(&args, call->stream);
}

static cudaError_t deliver(const NodeCall *call, const ConvLayout *layout, void *outcome, void *workspace) {
    const NodeSpec *spec = call->spec;
    const TensorSpec *values = &layout->tensors[layout->computed].spec;
    bool is_staged = layout->tensors[layout->computed].is_staged;
    if (cvy_cuda_has_epilogue(spec)) {
        MapArgs args = cvy_cuda_epilogue(call, values, outcome);
        args.tallies = workspace;
        if (!is_staged && !cvy_cuda_changes_values(spec))
            args.result.data = NULL;
        return cvy_launch_map(&args, call->stream);
    }
    if (!is_staged)
        return cudaSuccess;
    CopyArgs args = {cvy_cuda_view(values, outcome),
                     cvy_cuda_operand(call, layout->tensors[layout->computed].role),
                     .accumulates = layout->computed == CONV_FILTER};
    if (layout->computed == CONV_IMAGE && layout->is_reframed) {
        args.row_offset = spec->attributes.window.pad_top;
        args.column_offset = spec->attributes.window.pad_left;
    }
    return cvy_launch_copy(&args, call->stream);
}

convoy_status cvy_cuda_launch_convolution(const NodeCall *call, const ConvLayout *layout,
                                          cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                          convoy_error *err) {
    char *scratch = call->scratch;
    void *tensors[CONV_TENSOR_COUNT], *workspace = scratch + layout->workspace_offset_bytes;
    for (ConvTensor i = 0; i < CONV_TENSOR_COUNT; i++) {
        bool is_staged = layout->tensors[i].is_staged;
        tensors[i] =
            is_staged ? scratch + layout->tensors[i].offset_bytes : call->operands[layout->tensors[i].role];
        if (is_staged && i != layout->computed)
            CUDA_TRY(stage(call, layout, i, tensors[i]), "launching a convolution's copy");
    }
    CVY_TRY(
        cvy_cudnn_check(cvy_cudnn_execute(handle, plan, tensors, workspace), "launching a convolution", err));
    return cvy_cuda_check(deliver(call, layout, tensors[layout->computed], workspace),
                          "launching a convolution's epilogue", err);
}
