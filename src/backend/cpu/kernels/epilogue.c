/* Sums run in fp32 over short blocks of pixels, which are then folded into totals. Moments are taken around
 * the mean so far, or at first around the first value, so a mean far from zero cancels no digits. */
#include "backend/cpu/kernels/epilogue.h"

enum { BLOCK_PIXELS = 256 };

/* Rows of a thread's sums. */
enum { MEAN, DEVIATIONS, BLOCK_OFFSETS, BLOCK_SQUARES, PLAIN, CENTERED, BLOCK_PLAIN, BLOCK_CENTERED, ROWS };
_Static_assert((int)ROWS == SUM_ROWS, "the plan must leave room for every row");

VEC_INLINE float *sums_at(const Epilogue *e, int row, int64_t channel) {
    return e->sums + row * e->row_floats + channel;
}

VEC_INLINE void accumulate(float *sum, Vec added) {
    vec_store(sum, vec_load(sum) + added);
}

VEC_INLINE void apply_gate(const Epilogue *e, Strip at, Vec values[STRIP]) {
    Vec gates[STRIP];
    strip_load(&e->gate, at, gates);
    strip_scale(&e->gate_coef, at, gates);
    FOR_PIXELS(i, at) values[i] = vec_gate(gates[i], values[i]);
}

VEC_INLINE void tally_moments(const Epilogue *e, Strip at, const Vec values[STRIP]) {
    if (e->folded_pixels + e->pending_pixels == 0)
        vec_store(sums_at(e, MEAN, at.channel), values[0]);
    Vec mean = vec_load(sums_at(e, MEAN, at.channel)), offsets = vec_zero(), squares = vec_zero();
    FOR_PIXELS(i, at) {
        Vec offset = values[i] - mean;
        offsets += offset;
        squares = vec_fma(offset, offset, squares);
    }
    accumulate(sums_at(e, BLOCK_OFFSETS, at.channel), offsets);
    accumulate(sums_at(e, BLOCK_SQUARES, at.channel), squares);
}

VEC_INLINE void tally_gradients(const Epilogue *e, Strip at, const Vec values[STRIP]) {
    Vec inputs[STRIP], mean = strip_coefficient(&e->bn_moments, 0, at), plain = vec_zero(),
                       centered = vec_zero();
    strip_load(&e->bn_input, at, inputs);
    FOR_PIXELS(i, at) {
        plain += values[i];
        centered = vec_fma(values[i], inputs[i] - mean, centered);
    }
    accumulate(sums_at(e, BLOCK_PLAIN, at.channel), plain);
    accumulate(sums_at(e, BLOCK_CENTERED, at.channel), centered);
}

VEC_INLINE void apply_stages(const void *context, Strip at) {
    const Epilogue *e = context;
    Vec values[STRIP];
    strip_load(&e->source, (Strip){at.pixel + e->source_shift, at.channel, at.pixels, at.mask}, values);
    if (e->bias.data) {
        FOR_PIXELS(i, at) values[i] += strip_coefficient(&e->bias, 0, at);
    }
    strip_scale(&e->coef, at, values);
    if (e->stages.gate_first)
        apply_gate(e, at, values);
    if (e->addend.data) {
        Vec addends[STRIP];
        strip_load(&e->addend, at, addends);
        strip_scale(&e->addend_coef, at, addends);
        FOR_PIXELS(i, at) values[i] += addends[i];
    }
    if (e->stages.activation)
        strip_relu(at, values);
    if (e->gate.data && !e->stages.gate_first)
        apply_gate(e, at, values);
    if (e->has_moments)
        tally_moments(e, at, values);
    if (e->has_grad_sums)
        tally_gradients(e, at, values);
    if (e->result.data)
        strip_store(&e->result, at, values);
}

VEC_INLINE Vec take(float *sum) {
    Vec value = vec_load(sum);
    vec_store(sum, vec_zero());
    return value;
}

static void fold_block(Epilogue *e) {
    e->folded_pixels += e->pending_pixels;
    e->pending_pixels = 0;
    float share = 1 / (float)e->folded_pixels;
    for (int64_t c = 0; e->has_moments && c < e->channels; c += VEC_LANES) {
        Vec offsets = take(sums_at(e, BLOCK_OFFSETS, c)), step = offsets * share;
        accumulate(sums_at(e, MEAN, c), step);
        accumulate(sums_at(e, DEVIATIONS, c), take(sums_at(e, BLOCK_SQUARES, c)) - offsets * step);
    }
    for (int64_t c = 0; e->has_grad_sums && c < e->channels; c += VEC_LANES) {
        accumulate(sums_at(e, PLAIN, c), take(sums_at(e, BLOCK_PLAIN, c)));
        accumulate(sums_at(e, CENTERED, c), take(sums_at(e, BLOCK_CENTERED, c)));
    }
}

Epilogue cvy_epilogue_begin(const VectorCall *call, const TeamMember *member) {
    const NodeSpec *spec = call->spec;
    Epilogue e = {.bias = view_of(call, ROLE_WEIGHT),
                  .coef = view_of(call, ROLE_COEF),
                  .addend = view_of(call, ROLE_ADDEND),
                  .addend_coef = view_of(call, ROLE_ADDEND_COEF),
                  .gate = view_of(call, ROLE_GATE),
                  .gate_coef = view_of(call, ROLE_GATE_COEF),
                  .bn_input = view_of(call, ROLE_BN_INPUT),
                  .bn_moments = view_of(call, ROLE_BN_MOMENTS),
                  .result = result_view(call),
                  .stages = spec->stages,
                  .has_moments = cvy_spec_has(spec, ROLE_MOMENTS),
                  .has_grad_sums = cvy_spec_has(spec, ROLE_GRAD_SUMS),
                  .channels = cvy_vector_extent(spec)->c,
                  .row_floats = call->plan.row_floats};
    if (e.has_moments || e.has_grad_sums) {
        e.sums = scratch_row(call, member->index, 0);
        memset(e.sums, 0, (size_t)(ROWS * e.row_floats) * sizeof(float));
    }
    return e;
}

void cvy_epilogue_feed(Epilogue *e, View source, int64_t source_pixel, Range pixels) {
    e->source = source;
    e->source_shift = source_pixel - pixels.begin;
    while (pixels.begin < pixels.end) {
        /* The first block is one pixel, and the second short: until then the mean is a poor guess. */
        int64_t block = e->folded_pixels == 0 ? 1 : cvy_min(16 * e->folded_pixels, BLOCK_PIXELS);
        int64_t count = pixels.end - pixels.begin;
        if (e->sums)
            count = cvy_min(count, block - e->pending_pixels);
        for_each_strip((Range){pixels.begin, pixels.begin + count}, e->channels, apply_stages, e);
        pixels.begin += count;
        e->pending_pixels += count;
        if (e->sums && e->pending_pixels == block)
            fold_block(e);
    }
}

/* Chan's rule, in the order of the threads. Each left its count of pixels in an emptied row. */
static void merge_threads(const Epilogue *e, const VectorCall *call, int64_t c) {
    Vec mean = vec_zero(), deviations = vec_zero(), plain = vec_zero(), centered = vec_zero();
    float count = 0;
    for (int thread = 0; thread < call->plan.threads; thread++) {
        float added = *scratch_row(call, thread, BLOCK_OFFSETS), share = added / (count + added);
        Vec step = vec_load(scratch_row(call, thread, MEAN) + c) - mean;
        mean += step * share;
        deviations += vec_load(scratch_row(call, thread, DEVIATIONS) + c) + step * (step * (count * share));
        plain += vec_load(scratch_row(call, thread, PLAIN) + c);
        centered += vec_load(scratch_row(call, thread, CENTERED) + c);
        count += added;
    }
    VecMask mask = vec_mask(e->channels - c);
    if (e->has_moments) {
        vec_store_f32(table_row(view_of(call, ROLE_MOMENTS), 0) + c, mean, mask);
        vec_store_f32(table_row(view_of(call, ROLE_MOMENTS), 1) + c, vec_relu(deviations / count), mask);
    }
    if (e->has_grad_sums) {
        vec_store_f32(table_row(view_of(call, ROLE_GRAD_SUMS), 0) + c, plain, mask);
        vec_store_f32(table_row(view_of(call, ROLE_GRAD_SUMS), 1) + c, centered, mask);
    }
}

void cvy_epilogue_end(Epilogue *e, const VectorCall *call, const TeamMember *member) {
    if (e->result.streams)
        vec_stream_fence();
    if (!e->sums)
        return;
    fold_block(e);
    *sums_at(e, BLOCK_OFFSETS, 0) = (float)e->folded_pixels;
    cvy_team_barrier(member);
    Range channels = aligned_share_of(e->channels, ROW_MULTIPLE, member);
    for (int64_t c = channels.begin; c < channels.end; c += VEC_LANES)
        merge_threads(e, call, c);
}
