/* The instruction sets that both the processor and the operating system support. */
#pragma once

enum {
    CPU_HAS_AVX2 = 1,   /* with FMA and F16C */
    CPU_HAS_AVX512 = 2, /* F, BW, DQ and VL */
    CPU_HAS_AVX512_BF16 = 4,
    CPU_HAS_AMX_BF16 = 8,
};

unsigned cvy_cpu_features(void);
