#include "backend/cpu/variants.h"

#include <stdio.h>
#include <string.h>

#include "base/cpu_features.h"
#include "base/sizes.h"

enum {
    NEEDS_portable = 0,
    NEEDS_portable8 = 0,
    NEEDS_portable16 = 0,
    NEEDS_portable16_bf16 = 0,
    NEEDS_avx2 = CPU_HAS_AVX2,
    NEEDS_avx512 = CPU_HAS_AVX512,
    NEEDS_avx512_bf16 = CPU_HAS_AVX512 | CPU_HAS_AVX512_BF16,
};

#define VARIANT(isa)                                                                                         \
    {#isa, NEEDS_##isa, &cvy_vector_kernels_##isa, &cvy_conv_kernels_##isa, cvy_spin_arithmetic_##isa},

static const IsaVariant variants[] = {CVY_FOR_EACH_ISA(VARIANT)};

const char *cvy_cpu_isa_name(int index) {
    return index < CVY_COUNT_OF(variants) ? variants[index].name : NULL;
}

convoy_status cvy_variant_choose(const char *name, unsigned features, const IsaVariant **out,
                                 convoy_error *err) {
    bool takes_best = !name || strcmp(name, "auto") == 0, is_known = false;
    char usable[128] = "auto";
    *out = NULL;
    for (int i = 0; i < CVY_COUNT_OF(variants); i++) {
        bool matches = takes_best || strcmp(name, variants[i].name) == 0;
        is_known |= matches;
        if (variants[i].needs & ~features)
            continue;
        if (matches)
            *out = &variants[i];
        snprintf(usable + strlen(usable), sizeof usable - strlen(usable), ", %s", variants[i].name);
    }
    if (*out)
        return CONVOY_OK;
    if (is_known)
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED, "this processor cannot run `isa=%s`; use one of: %s",
                        name, usable);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "this build has no `isa=%s`; use one of: %s", name, usable);
}
