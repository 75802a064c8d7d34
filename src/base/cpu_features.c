#include "base/cpu_features.h"

#include <unistd.h>

#include "base/sizes.h"

int cvy_cpu_first_cache_bytes(void) {
    return (int)cvy_max(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
}

int cvy_cpu_cache_bytes(void) {
    return (int)cvy_min(cvy_max(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10), 4 << 20);
}

#ifdef __x86_64__
#include <cpuid.h>
#include <stdbool.h>

/* The registers that the operating system saves, as bits of XCR0. */
enum { SAVES_YMM = 0x6, SAVES_ZMM = 0xe6, SAVES_TILES = 0x60000 };
enum { LEAF7_EDX_AMX_BF16 = 1 << 22, LEAF7_1_EAX_AVX512_BF16 = 1 << 5 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Leaf;

static Leaf read_leaf(unsigned number, unsigned subleaf) {
    Leaf leaf = {0};
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static bool all_of(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

unsigned cvy_cpu_features(void) {
    if (!all_of(read_leaf(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return 0;
    unsigned saved, saved_high;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
    Leaf extended = read_leaf(7, 0);
    if (!all_of(saved, SAVES_YMM) || !all_of(extended.ebx, bit_AVX2))
        return 0;
    if (!all_of(saved, SAVES_ZMM) ||
        !all_of(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return CPU_HAS_AVX2;
    unsigned features = CPU_HAS_AVX2 | CPU_HAS_AVX512;
    if (extended.eax >= 1 && all_of(read_leaf(7, 1).eax, LEAF7_1_EAX_AVX512_BF16))
        features |= CPU_HAS_AVX512_BF16;
    if (all_of(saved, SAVES_TILES) && all_of(extended.edx, LEAF7_EDX_AMX_BF16))
        features |= CPU_HAS_AMX_BF16;
    return features;
}
#else
unsigned cvy_cpu_features(void) {
    return 0;
}
#endif
