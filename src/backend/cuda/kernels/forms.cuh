/* The two forms that a pass is compiled in, and a thread's hold on its channels in either. */
#pragma once

#include "backend/cuda/kernels/access.cuh"
#include "backend/cuda/kernels/tuned.h"

/* Everything is decided at run time, among the features that the kernel is compiled for. */
template <Features Possible> struct PlainWith {
    static constexpr bool IS_COARSE = false;
    static constexpr int WIDTH = QUAD, DEPTH = 1;
    using Values = Quad;
    using Fetched = Quad;
    const KernelArgs &args;
    int64_t channel;

    METHOD bool has(Role role) const {
        return Possible & ROLE_BIT(role) && args.operands[role].data;
    }
    METHOD int activation(int chosen, Features stage) const {
        return Possible & stage ? chosen : ACTIVATION_NONE;
    }
    METHOD bool gates_first() const {
        return args.stages.gate_first;
    }
    METHOD bool stores_ungated() const {
        return args.stages.stores_ungated;
    }
    METHOD bool gates_by_bn_input() const {
        return args.stages.gate_is_bn_input;
    }
    METHOD SumKind sums() const {
        return Possible & (HAS(GRAD_SUMS) | HAS(TARGET)) ? (SumKind)args.sums : SUMS_NONE;
    }
    METHOD Fetched load(Role role, uint32_t pixel) const {
        return load_quad(args.operands[role], pixel, channel);
    }
    METHOD void store(Role role, uint32_t pixel, const Values &values) const {
        store_quad(args.operands[role], pixel, channel, values);
    }
    METHOD uint32_t positive_bits(const Values &) const {
        return 0; /* a thread has only half of a byte of BITS, so no plain kernel writes them */
    }
    METHOD Values load_bytes(Role role, uint32_t pixel) const {
        return load_typed<DTYPE_U8>(args.operands[role], pixel, channel);
    }
    METHOD void store_bytes(Role role, uint32_t pixel, const Values &values) const {
        store_typed<DTYPE_U8>(args.operands[role], pixel, channel, values);
    }
    METHOD Values row(Role table, int index) const {
        Values values = {};
        EACH(i, WIDTH) {
            if (has(table) && channel + i < args.operands[table].c)
                values[i] = cell(args, table, index, channel + i);
        }
        return values;
    }
};

using Plain = PlainWith<~HAS(BITS)>;

/* Memory bandwidth limits a pass, so each thread issues the loads of DEPTH pixels before it uses any. */
template <int Type, Features Pattern> struct Tuned {
    static constexpr int WIDTH = TUNED_WIDTH;
    static constexpr bool READS_THREE =
        Pattern & (HAS(ADDEND) | HAS(X_OTHER)) && Pattern & (HAS(GATE) | HAS(BN_INPUT));
    static constexpr int DEPTH = READS_THREE || Pattern & CUDA_ACTIVATIONS & ~ONLY_RELU ? 2 : 4;
    /* Its values have so few digits that a mean can be taken off after a product in fp32. */
    static constexpr bool IS_COARSE = true;
    using Values = Floats<WIDTH>;
    using Fetched = Packed<Type, WIDTH>;
    const KernelArgs &args;
    int64_t channel;

    METHOD bool has(Role role) const {
        return Pattern & ROLE_BIT(role);
    }
    METHOD int activation(int chosen, Features stage) const {
        return !(Pattern & stage)                          ? ACTIVATION_NONE
               : (Pattern & CUDA_ACTIVATIONS) == ONLY_RELU ? ACTIVATION_RELU
                                                           : chosen;
    }
    METHOD bool gates_first() const {
        return Pattern & FEATURE_GATE_FIRST;
    }
    METHOD bool stores_ungated() const {
        return Pattern & FEATURE_STORES_UNGATED;
    }
    METHOD bool gates_by_bn_input() const {
        return GATES_BY_BN_INPUT(Pattern);
    }
    METHOD SumKind sums() const {
        return has(ROLE_MOMENTS)                                         ? SUMS_MOMENTS
               : Pattern & (HAS(GRAD_SUMS) | HAS(TARGET) | HAS(TARGET2)) ? SUMS_PRODUCTS
                                                                         : SUMS_NONE;
    }
    METHOD Fetched load(Role role, uint32_t pixel) const {
        return Fetched::load(args.operands[role], pixel, channel);
    }
    METHOD void store(Role role, uint32_t pixel, const Values &values) const {
        Fetched::of(values).store(args.operands[role], pixel, channel);
    }
    METHOD uint32_t positive_bits(const Values &values) const {
        return Fetched::of(values).positive_bits();
    }
    METHOD Values load_bytes(Role role, uint32_t pixel) const {
        return Packed<DTYPE_U8, WIDTH>::load(args.operands[role], pixel, channel);
    }
    METHOD void store_bytes(Role role, uint32_t pixel, const Values &values) const {
        Packed<DTYPE_U8, WIDTH>::of(values).store(args.operands[role], pixel, channel);
    }
    METHOD Values row(Role table, int index) const {
        Values values = {};
        EACH(i, WIDTH) values[i] = has(table) ? cell(args, table, index, channel + i) : 0.0f;
        return values;
    }
};
