/* Layer normalization and its gradient, a pixel at a time. */
#include "backend/cpu/kernels/call.h"

enum { CENTERED_ROW, WEIGHTED_ROW, GAMMA_SUM_ROW, BETA_SUM_ROW, NORM_ROWS };

#define EACH_VECTOR(c, channels)                                                                             \
    for (int64_t c = 0; c < (channels); c += VEC_LANES) /* NOLINT(bugprone-macro-parentheses) */

/* Leaves the pixel less its mean in `centered`, with zeros past its end, and gives 1 over its deviation. */
VEC_INLINE Vec center(DType dtype, const NodeSpec *spec, View x, int64_t pixel, float *centered) {
    const int64_t channels = spec->operands[ROLE_X].c;
    const float share = 1 / (float)channels;
    Vec sum = vec_zero(), squares = vec_zero();
    EACH_VECTOR(c, channels) {
        const Vec v = vec_load_as(dtype, x.data, pixel * x.stride + c, vec_mask(channels - c));
        vec_store(centered + c, v);
        sum += v;
    }
    const Vec mean = vec_total(sum) * share;
    static const float lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    EACH_VECTOR(c, channels) {
        Vec v = vec_load(centered + c) - mean;
        v = channels - c < VEC_LANES ? vec_gate((float)(channels - c) - vec_load(lanes), v) : v;
        vec_store(centered + c, v);
        squares = vec_fma(v, v, squares);
    }
    return 1 / vec_sqrt(vec_total(squares) * share + spec->attributes.norm.epsilon);
}

VEC_INLINE void normalize(DType dtype, const VectorCall *call, const TeamMember *member) {
    const int64_t channels = extent_of(call->spec)->c;
    const View x = view_of(call, ROLE_X), result = view_of(call, ROLE_RESULT);
    const float *gamma = call->operands[ROLE_WEIGHT], *beta = call->operands[ROLE_BETA];
    float *centered = scratch_row(call, member->index, CENTERED_ROW);
    const Range pixels = share_of(cvy_spec_pixels(extent_of(call->spec)), 1, member);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
        const Vec r = center(dtype, call->spec, x, pixel, centered);
        EACH_VECTOR(c, channels) {
            const VecMask mask = vec_mask(channels - c);
            const Vec v = vec_fma(vec_load(centered + c) * r, vec_load_f32(gamma + c, mask),
                                  vec_load_f32(beta + c, mask));
            vec_store_as(dtype, result.data, pixel * result.stride + c, v, mask);
        }
    }
}

VEC_INLINE void differentiate(DType dtype, const VectorCall *call, const TeamMember *member) {
    const int64_t channels = extent_of(call->spec)->c;
    const View x = view_of(call, ROLE_X), dy = view_of(call, ROLE_DY), result = view_of(call, ROLE_RESULT);
    const float *gamma = call->operands[ROLE_WEIGHT], share = 1 / (float)channels;
    float *rows[NORM_ROWS];
    for (int row = 0; row < NORM_ROWS; row++)
        rows[row] =
            memset(scratch_row(call, member->index, row), 0, (size_t)call->plan.row_floats * sizeof(float));
    const Range pixels = share_of(cvy_spec_pixels(extent_of(call->spec)), 1, member);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
        const Vec r = center(dtype, call->spec, x, pixel, rows[CENTERED_ROW]);
        Vec plain = vec_zero(), weighted = vec_zero();
        EACH_VECTOR(c, channels) {
            const VecMask mask = vec_mask(channels - c);
            const Vec gradient = vec_load_as(dtype, dy.data, pixel * dy.stride + c, mask);
            const Vec u = vec_load(rows[CENTERED_ROW] + c) * r, g = gradient * vec_load_f32(gamma + c, mask);
            vec_store(rows[WEIGHTED_ROW] + c, g);
            vec_store(rows[GAMMA_SUM_ROW] + c, vec_fma(gradient, u, vec_load(rows[GAMMA_SUM_ROW] + c)));
            vec_store(rows[BETA_SUM_ROW] + c, gradient + vec_load(rows[BETA_SUM_ROW] + c));
            plain += g;
            weighted = vec_fma(g, u, weighted);
        }
        const Vec offset = vec_total(plain) * share, slope = vec_total(weighted) * (-share * r);
        EACH_VECTOR(c, channels) {
            const Vec v =
                vec_fma(vec_load(rows[CENTERED_ROW] + c), slope, vec_load(rows[WEIGHTED_ROW] + c) - offset);
            vec_store_as(dtype, result.data, pixel * result.stride + c, v * r, vec_mask(channels - c));
        }
    }
}

static void run_layer_norm(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const DType dtype = extent_of(call->spec)->dtype;
    if (dtype == DTYPE_F32)
        normalize(DTYPE_F32, call, member);
    else
        normalize(dtype, call, member);
}

static void run_layer_norm_grad(void *context, const TeamMember *member) {
    const VectorCall *call = context;
    const DType dtype = extent_of(call->spec)->dtype;
    if (dtype == DTYPE_F32)
        differentiate(DTYPE_F32, call, member);
    else
        differentiate(dtype, call, member);
    cvy_team_barrier(member);
    add_rows_of_threads(call, GAMMA_SUM_ROW, ROLE_TARGET, member);
    add_rows_of_threads(call, BETA_SUM_ROW, ROLE_TARGET2, member);
}

static VectorPlan plan_norm(const NodeSpec *spec) {
    return (VectorPlan){by_pixels(spec).threads, NORM_ROWS};
}

const VectorKernel FAMILY(layer_norm)[] = {
    {OP_LAYER_NORM, X_TO_RESULT | HAS(WEIGHT) | HAS(BETA), run_layer_norm, plan_norm},
    {OP_LAYER_NORM_GRAD, X_TO_RESULT | HAS(DY) | HAS(WEIGHT) | HAS(TARGET) | HAS(TARGET2),
     run_layer_norm_grad, plan_norm},
    {0}};
