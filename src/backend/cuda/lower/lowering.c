#include "backend/cuda/lower/lowering.h"

#include "base/sizes.h"

int64_t cvy_launch_traffic_bytes(const Launch *launch) {
    const int64_t size_bytes = cvy_spec_bytes(&launch->spec);
    if (launch->kind != LAUNCH_CUDNN)
        return size_bytes + launch->partials_bytes;
    return size_bytes -
           (launch->problem.accumulates ? 0 : cvy_spec_dense_bytes(&launch->spec.operands[ROLE_TARGET]));
}

View cvy_cuda_view(const TensorSpec *tensor, void *data) {
    bool has_quads = tensor->alignment_bytes >= QUAD * cvy_dtype_bytes(tensor->dtype) &&
                     (tensor->pixel_stride % QUAD == 0 || cvy_spec_pixels(tensor) == 1);
    return (View){data,
                  tensor->pixel_stride,
                  tensor->c,
                  (int32_t)tensor->n,
                  (int32_t)tensor->h,
                  (int32_t)tensor->w,
                  (int16_t)tensor->dtype,
                  has_quads};
}

int64_t cvy_cuda_blocks_for(int64_t items) {
    return cvy_min(cvy_ceil_div(items, BLOCK_THREADS), 16 * MAX_BLOCKS);
}

void cvy_lowering_emit(Lowering *lowering, Launch *launch) {
    launch->partials_offset_bytes = lowering->staged_bytes;
    launch->blocks[1] = cvy_max(launch->blocks[1], 1);
    KernelInfo *info = &lowering->info;
    info->scratch_bytes = cvy_max(info->scratch_bytes, lowering->staged_bytes + launch->partials_bytes);
    if (!info->kernel || launch->kind == LAUNCH_CUDNN)
        info->kernel = launch->name;
    if (launch->kind == LAUNCH_KERNEL && launch->blocks[0] == 0)
        return; /* an empty tensor; a grid cannot be empty */
    info->launches++;
    info->traffic_bytes += cvy_launch_traffic_bytes(launch);
    if (lowering->visit)
        lowering->visit(lowering->user, launch);
}

void cvy_launch_bind(Launch *to, Role role, const Launch *from, Role from_role) {
    to->spec.operands[role] = from->spec.operands[from_role];
    to->sources[role] = from->sources[from_role];
}

void cvy_launch_keep(Launch *launch, Features kept) {
    for (int role = 0; role < ROLE_COUNT; role++)
        if (!(kept & ROLE_BIT(role)))
            launch->spec.operands[role] = (TensorSpec){0};
    Stages *stages = &launch->spec.stages;
    *stages = (Stages){kept & FEATURE_X_ACTIVATION ? stages->x_activation : 0,
                       kept & FEATURE_ACTIVATION ? stages->activation : 0,
                       kept & GATES ? stages->gate : 0,
                       kept & GATES && stages->gate_first,
                       stages->norm_epsilon,
                       kept & HAS(GATE) && stages->gate_is_bn_input,
                       kept & FEATURE_STORES_UNGATED && stages->stores_ungated};
}
