/* The arithmetic that measures the peak. */
#include "backend/cpu/kernel_set.h"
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

double CVY_ISA_SYMBOL(cvy_spin_arithmetic)(DType dtype) {
#if VEC_HAS_BF16_DOT
    if (dtype == DTYPE_BF16)
        return spin(true);
#endif
    (void)dtype;
    return spin(false);
}
