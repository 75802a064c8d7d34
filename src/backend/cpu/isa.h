/* The variants that kernel templates are compiled for; see convoy_isa_sources in CMakeLists.txt.
 *
 * While a template is compiled, CVY_ISA is its variant's name and CVY_VEC_WIDTH the fp32 lanes of a vector.
 * CVY_ISA_AVX2 or CVY_ISA_AVX512 says which intrinsics may be used, and neither means plain C vectors, which
 * become NEON on AArch64. CVY_ISA_BF16 asks for bf16 dot products: real ones with AVX-512, else emulated. */
#pragma once

/* Calls X(name) for each variant in this build, slowest first. The emulated ones have the shapes of the x86
 * variants, so that any processor can test their logic. */
#define CVY_FOR_EACH_ISA(X) CVY_EMULATED_ISAS(X) X(portable) CVY_X86_ISAS(X) CVY_BF16_ISAS(X)

#ifdef CVY_HAVE_EMULATED_ISAS
#define CVY_EMULATED_ISAS(X) X(portable8) X(portable16) X(portable16_bf16)
#else
#define CVY_EMULATED_ISAS(X)
#endif
#ifdef CVY_HAVE_X86_ISAS
#define CVY_X86_ISAS(X) X(avx2) X(avx512)
#else
#define CVY_X86_ISAS(X)
#endif
#ifdef CVY_HAVE_AVX512_BF16
#define CVY_BF16_ISAS(X) X(avx512_bf16)
#else
#define CVY_BF16_ISAS(X)
#endif

/* In a template, CVY_ISA_SYMBOL(cvy_table) is cvy_table_avx2 and so on. */
#define CVY_ISA_SYMBOL(name) CVY_ISA_EXPAND(name, CVY_ISA)
#define CVY_ISA_EXPAND(name, isa) CVY_ISA_JOIN(name, isa)
#define CVY_ISA_JOIN(name, isa) name##_##isa
