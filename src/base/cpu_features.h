/* The instruction sets that both the processor and the operating system support. */
#pragma once

enum {
    CPU_HAS_AVX2 = 1,   /* with FMA and F16C */
    CPU_HAS_AVX512 = 2, /* F, BW, DQ and VL */
    CPU_HAS_AVX512_BF16 = 4,
    CPU_HAS_AMX_BF16 = 8,
};

unsigned cvy_cpu_features(void);
/* Of one core's first level for data; 32 KiB where the system does not say. */
int cvy_cpu_first_cache_bytes(void);
/* Of one core's second level, from 512 KiB to 4 MiB; the least where the system does not say. */
int cvy_cpu_cache_bytes(void);
