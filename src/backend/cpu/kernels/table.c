#include "backend/cpu/kernels/tasks.h"
#include "backend/cpu/vec/vec.h"

/* Enough independent chains to hide the latency of two multiply-add units. */
enum { CHAINS = VEC_REGISTERS == 32 ? 24 : 12, ROUNDS = 1 << 20 };

VEC_INLINE double spin(bool bf16) {
    volatile float opaque = 0.5f;
    Vec sums[CHAINS], a = vec_splat(opaque), total = vec_zero();
    VEC_UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = vec_splat(opaque);
    for (int round = 0; round < ROUNDS; round++) {
        VEC_UNROLL
        for (int i = 0; i < CHAINS; i++) {
#if VEC_HAS_BF16_DOT
            if (bf16) {
                sums[i] = vec_dot_bf16(sums[i], a, a);
                continue;
            }
#endif
            sums[i] = vec_fma(sums[i], a, a);
        }
    }
    VEC_UNROLL
    for (int i = 0; i < CHAINS; i++)
        total += sums[i];
    opaque = vec_sum(total);
    return (bf16 ? 4.0 : 2.0) * VEC_LANES * CHAINS * ROUNDS;
}

static double spin_arithmetic(DType dtype) {
#if VEC_HAS_BF16_DOT
    if (dtype == DTYPE_BF16)
        return spin(true);
#endif
    (void)dtype;
    return spin(false);
}

const VectorKernels CVY_ISA_SYMBOL(cvy_vector_kernels) = {
    .tasks = {[OP_MAP] = TASK(map),
              [OP_NORMALIZE_IMAGE] = TASK(normalize_image),
              [OP_MAX_POOL] = TASK(max_pool),
              [OP_MAX_POOL_GRAD] = TASK(max_pool_grad),
              [OP_AVG_POOL] = TASK(avg_pool),
              [OP_AVG_POOL_GRAD] = TASK(avg_pool),
              [OP_BIAS] = TASK(map),
              [OP_BIAS_GRAD] = TASK(bias_grad),
              [OP_BN_FINALIZE] = TASK(bn_table),
              [OP_BN_TRACK] = TASK(bn_table),
              [OP_BN_GRAD_FINALIZE] = TASK(bn_table),
              [OP_BN_GRAD_APPLY] = TASK(bn_grad_apply),
              [OP_BN_POOL] = TASK(bn_table),
              [OP_BN_COMMIT] = TASK(bn_table),
              [OP_LOSS] = TASK(loss),
              [OP_LOSS_GRAD] = TASK(loss_grad),
              [OP_ZERO] = TASK(zero),
              [OP_SUM_SQUARES] = TASK(sum_squares),
              [OP_OPTIMIZER] = TASK(optimizer)},
    .spin_arithmetic = spin_arithmetic};
