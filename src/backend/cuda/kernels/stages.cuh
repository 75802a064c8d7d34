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

/* All but the sums. */
template <class Form> struct Epilogue {
    using Values = typename Form::Values;
    struct Fetched {
        typename Form::Fetched addend, gate;
    };
    Line<Form, ROLE_COEF> coef;
    Line<Form, ROLE_ADDEND_COEF> addend_coef;
    Line<Form, ROLE_GATE_COEF> gate_coef;

    METHOD explicit Epilogue(const Form &form) : coef(form), addend_coef(form), gate_coef(form) {
    }

    METHOD Fetched fetch(const Form &form, uint32_t pixel) const {
        Fetched fetched = {};
        if (form.has(ROLE_ADDEND))
            fetched.addend = form.load(ROLE_ADDEND, pixel);
        if (form.has(ROLE_GATE))
            fetched.gate = form.load(ROLE_GATE, pixel);
        return fetched;
    }

    METHOD void apply(const Form &form, uint32_t image, const Fetched &fetched, Values &v) const {
        const Stages &stages = form.args.stages;
        const int gate = form.activation(stages.gate, HAS(GATE));
        Values g = fetched.gate;
        gate_coef.apply(form, g);
        coef.apply(form, v);
        apply_scale(form, ROLE_SCALE, image, v);
        if (form.gates_first())
            apply_gate(gate, g, v);
        if (form.has(ROLE_ADDEND)) {
            Values addend = fetched.addend;
            addend_coef.apply(form, addend);
            apply_scale(form, ROLE_ADDEND_SCALE, image, addend);
            EACH(i, Form::WIDTH) v[i] += addend[i];
        }
        activate(form.activation(stages.activation, FEATURE_ACTIVATION), v);
        if (!form.gates_first())
            apply_gate(gate, g, v);
    }
};
