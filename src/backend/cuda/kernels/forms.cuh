/* The two forms that a pass is compiled in, and a thread's hold on its channels in either. */
#pragma once

#include "backend/cuda/kernels/access.cuh"
#include "backend/cuda/kernels/tuned.h"

/* Everything is decided at run time. */
struct Plain {
    static constexpr int WIDTH = QUAD, DEPTH = 1;
    using Values = Quad;
    using Fetched = Quad;
    const KernelArgs &args;
    int64_t channel;

    METHOD bool has(Role role) const {
        return args.operands[role].data;
    }
    METHOD int activation(int chosen, Features) const {
        return chosen;
    }
    METHOD bool gates_first() const {
        return args.stages.gate_first;
    }
    METHOD SumKind sums() const {
        return (SumKind)args.sums;
    }
    METHOD Fetched load(Role role, uint32_t pixel) const {
        return load_quad(args.operands[role], pixel, channel);
    }
    METHOD void store(Role role, uint32_t pixel, const Values &values) const {
        store_quad(args.operands[role], pixel, channel, values);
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

/* Memory bandwidth limits a pass, so each thread issues the loads of DEPTH pixels before it uses any. */
template <int Type, Features Pattern> struct Tuned {
    static constexpr int WIDTH = TUNED_WIDTH;
    static constexpr int DEPTH = Pattern & (HAS(ADDEND) | HAS(GATE) | HAS(BN_INPUT)) ? 2 : 4;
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
