/* The prologue and the epilogue of ops/ops.h, on one thread's channels. */
#pragma once

#include "backend/cuda/kernels/forms.cuh"

/* v * coef[0][c] + coef[1][c], where the node has that table. */
template <class Form, Role Table> struct Line {
    typename Form::Values scale, shift;

    METHOD explicit Line(const Form &form) : scale(form.row(Table, 0)), shift(form.row(Table, 1)) {
    }

    METHOD void apply(const Form &form, typename Form::Values &v) const {
        if (form.has(Table))
            EACH(i, Form::WIDTH) v[i] = fmaf(v[i], scale[i], shift[i]);
    }
};

template <class Form>
DEVICE void apply_scale(const Form &form, Role scale, uint32_t image, typename Form::Values &v) {
    if (!form.has(scale))
        return;
    const typename Form::Values factors = form.load(scale, image);
    EACH(i, Form::WIDTH) v[i] *= factors[i];
}

template <class Form> struct Prologue {
    Line<Form, ROLE_X_COEF> coef;

    METHOD explicit Prologue(const Form &form) : coef(form) {
    }

    METHOD typename Form::Values operator()(const Form &form, uint32_t image, typename Form::Values x) const {
        coef.apply(form, x);
        activate(form.activation(form.args.stages.x_activation, FEATURE_X_ACTIVATION), x);
        apply_scale(form, ROLE_X_SCALE, image, x);
        return x;
    }
};

/* The byte of BITS or GATE_BITS that holds a thread's channels. */
template <class Form> DEVICE uint8_t &byte_of_bits(const Form &form, Role role, uint32_t pixel) {
    COUNT_ACCESS(1);
    return *(uint8_t *)Packed<DTYPE_U8, QUAD>::address(form.args.operands[role], pixel, form.channel / 8);
}

/* a * v + b * (input - mean) + d, where the node has that table. */
template <class Form, Role Table> struct NormGradient {
    typename Form::Values a, b, d, mean;

    METHOD explicit NormGradient(const Form &form)
        : a(form.row(Table, 0)), b(form.row(Table, 1)), d(form.row(Table, 2)), mean(form.row(Table, 3)) {
        if (Form::IS_COARSE)
            EACH(i, Form::WIDTH) d[i] -= b[i] * mean[i], mean[i] = 0.0f;
    }

    METHOD void apply(const Form &form, typename Form::Values &v, const typename Form::Values &input) const {
        if (form.has(Table))
            EACH(i, Form::WIDTH) v[i] = fmaf(a[i], v[i], fmaf(b[i], input[i] - mean[i], d[i]));
    }
};

/* All but the sums. */
template <class Form> struct Epilogue {
    using Values = typename Form::Values;
    struct Fetched {
        typename Form::Fetched addend, gate;
        uint32_t gate_bits;
    };
    Line<Form, ROLE_COEF> coef;
    Line<Form, ROLE_ADDEND_COEF> addend_coef;
    Line<Form, ROLE_GATE_COEF> gate_coef;
    NormGradient<Form, ROLE_GRAD_TABLE> norm_gradient;

    METHOD explicit Epilogue(const Form &form)
        : coef(form), addend_coef(form), gate_coef(form), norm_gradient(form) {
    }

    METHOD Fetched fetch(const Form &form, uint32_t pixel) const {
        Fetched fetched = {};
        if (form.has(ROLE_ADDEND))
            fetched.addend = form.load(ROLE_ADDEND, pixel);
        if (form.has(ROLE_GATE))
            fetched.gate = form.load(ROLE_GATE, pixel);
        if (form.has(ROLE_GATE_BITS))
            fetched.gate_bits =
                byte_of_bits(form, ROLE_GATE_BITS, pixel) >> (Form::WIDTH < 8 ? form.channel % 8 : 0);
        return fetched;
    }

    METHOD void gate(const Form &form, const Fetched &fetched, Values &v) const {
        Values g = fetched.gate;
        gate_coef.apply(form, g);
        if (form.has(ROLE_GATE_BITS))
            EACH(i, Form::WIDTH) v[i] = fetched.gate_bits >> i & 1 ? v[i] : 0.0f;
        else
            apply_gate(form.activation(form.args.stages.gate, HAS(GATE)), g, v);
    }

    /* Gives what to store, and leaves in `v` what to sum. */
    METHOD Values apply(const Form &form, uint32_t image, const Fetched &fetched, const Values &bn_input,
                        Values &v) const {
        coef.apply(form, v);
        apply_scale(form, ROLE_SCALE, image, v);
        if (form.gates_first())
            gate(form, fetched, v);
        if (form.has(ROLE_ADDEND)) {
            Values addend = fetched.addend;
            addend_coef.apply(form, addend);
            apply_scale(form, ROLE_ADDEND_SCALE, image, addend);
            EACH(i, Form::WIDTH) v[i] += addend[i];
        }
        activate(form.activation(form.args.stages.activation, FEATURE_ACTIVATION), v);
        const Values ungated = v;
        if (!form.gates_first())
            gate(form, fetched, v);
        /* A plain kernel has no registers to keep this table in. */
        if (Form::WIDTH > QUAD)
            norm_gradient.apply(form, v, bn_input);
        else if (form.has(ROLE_GRAD_TABLE))
            NormGradient<Form, ROLE_GRAD_TABLE>(form).apply(form, v, bn_input);
        return form.stores_ungated() ? ungated : v;
    }
};
