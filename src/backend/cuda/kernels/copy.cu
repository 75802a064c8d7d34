/* Copies that cast, pad, crop, normalize or accumulate on the way, and the sum of several buffers. */
#include "backend/cuda/kernels/quad.cuh"

KERNEL copy_kernel(const CopyArgs args) {
    FOR_EACH_ITEM(index, quad_count(args.to)) {
        Place to = place_of(args.to, index);
        Place from = {to.n, to.y + args.row_offset, to.x + args.column_offset, to.channel};
        Quad quad = {};
        if (from.n < args.from.n && from.y >= 0 && from.y < args.from.h && from.x >= 0 &&
            from.x < args.from.w)
            quad = load_with_prologue(args.from, from, args.coef, args.relu);
        if (args.is_image) {
            UNROLL for (int i = 0; i < QUAD; i++) {
                quad.values[i] = fmaf(quad.values[i], args.image_scale[i], args.image_shift[i]);
            }
        }
        if (args.accumulates) {
            Quad earlier = load_quad(args.to, to);
            UNROLL for (int i = 0; i < QUAD; i++) quad.values[i] += earlier.values[i];
        }
        store_quad(args.to, to, quad);
    }
}

KERNEL sum_kernel(const SumArgs args) {
    FOR_EACH_ITEM(index, quad_count(args.to)) {
        Place place = {0, 0, 0, index * QUAD};
        View source = args.to;
        Quad total = {};
        for (int s = 0; s < args.source_count; s++) {
            source.data = const_cast<void *>(args.sources[s]);
            Quad quad = load_quad(source, place);
            UNROLL for (int i = 0; i < QUAD; i++) total.values[i] += quad.values[i];
        }
        store_quad(args.to, place, total);
    }
}

cudaError_t cvy_launch_copy(const CopyArgs *args, cudaStream_t stream) {
    return launch(copy_kernel, blocks_for(quad_count(args->to)), *args, stream);
}

cudaError_t cvy_launch_sum(const SumArgs *args, cudaStream_t stream) {
    return launch(sum_kernel, blocks_for(quad_count(args->to)), *args, stream);
}

cudaError_t cvy_load_copy_kernels(void) {
    return load_kernels(copy_kernel, sum_kernel);
}
