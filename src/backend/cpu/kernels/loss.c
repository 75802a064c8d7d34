/* Cross-entropy and its gradient. */
#include "backend/cpu/kernels/call.h"

/* e^x for x <= 0, as 2^n e^f with |f| <= ln(2) / 2. It keeps NaN, and is 0 where the result is not normal. */
VEC_INLINE Vec exponential(Vec x) {
    const float rounder = 0x1.8p23f, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    Vec shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
    Vec f = x - n * ln2_high - n * ln2_low, series = vec_splat(1);
    VEC_UNROLL
    for (int term = 7; term > 0; term--)
        series = vec_fma(series, f * (1.0f / (float)term), vec_splat(1));
    Vec power = (Vec)(((VecBits)shifted + 127u) << 23);
    return vec_select((VecBits)(x < -87.0f), vec_zero(), series * power);
}

typedef struct {
    const float *scores, *weights; /* the second may be NULL */
    int64_t classes, first_maximum;
    float top;
    double exponentials, offsets; /* summed over the classes, of score - top; the second weighted */
    double mean_weight;
    int32_t labels[2];
    float shares[2]; /* of the target that smoothing leaves; 0 for a label that is no class */
} ScoreRow;

static float weight_of(const ScoreRow *row, int64_t c) {
    return row->weights ? row->weights[c] : 1;
}

static void read_target(const VectorCall *call, int64_t index, ScoreRow *row) {
    const int32_t *labels = call->operands[ROLE_INDICES], *others = call->operands[ROLE_OTHER_INDICES];
    float other_share = others ? ((const float *)call->operands[ROLE_OTHER_SHARES])[index] : 0;
    for (int i = 0; i < 2; i++) {
        int32_t label = i && others ? others[index] : labels[index];
        if (label < 0 || label >= row->classes)
            continue;
        row->labels[i] = label;
        row->shares[i] = i ? other_share : 1 - other_share;
    }
    for (int64_t c = 0; row->weights && c < row->classes; c++)
        row->mean_weight += row->weights[c] / (double)row->classes;
}

static ScoreRow read_row(const VectorCall *call, int64_t index) {
    ScoreRow row = {table_row(view_of(call, ROLE_X), index), call->operands[ROLE_WEIGHT],
                    call->spec->operands[ROLE_X].c};
    row.mean_weight = !row.weights;
    read_target(call, index, &row);
    row.top = row.scores[0];
    for (int64_t c = 1; c < row.classes; c++)
        if (row.scores[c] > row.top)
            row.top = row.scores[c], row.first_maximum = c;
    Vec exponentials = vec_zero(), offsets = vec_zero();
    int64_t c = 0;
    for (; c + VEC_LANES <= row.classes; c += VEC_LANES) {
        Vec offset = vec_load(row.scores + c) - row.top;
        exponentials += exponential(offset);
        offsets += row.weights ? offset * vec_load(row.weights + c) : offset;
    }
    row.exponentials = vec_sum(exponentials);
    row.offsets = vec_sum(offsets);
    for (; c < row.classes; c++) {
        row.exponentials += expf(row.scores[c] - row.top);
        row.offsets += (row.scores[c] - row.top) * weight_of(&row, c);
    }
    return row;
}

static void run_loss(void *context, const TeamMember *member) {
    (void)member;
    const VectorCall *call = context;
    const int32_t *labels = call->operands[ROLE_INDICES];
    double smoothing = call->spec->attributes.label_smoothing, loss = 0, correct = 0;
    for (int64_t i = 0; i < call->spec->operands[ROLE_X].n; i++) {
        ScoreRow row = read_row(call, i);
        double normalizer = log(row.exponentials);
        loss += smoothing * (normalizer * row.mean_weight - row.offsets / (double)row.classes);
        for (int j = 0; j < 2; j++)
            if (row.shares[j] != 0)
                loss += (1 - smoothing) * row.shares[j] * weight_of(&row, row.labels[j]) *
                        (normalizer - (row.scores[row.labels[j]] - row.top));
        correct += row.first_maximum == labels[i];
    }
    float *summary = call->operands[ROLE_TARGET];
    summary[SUMMARY_LOSS] += loss;
    summary[SUMMARY_CORRECT] += correct;
}

static void run_loss_grad(void *context, const TeamMember *member) {
    (void)member;
    const VectorCall *call = context;
    float smoothing = call->spec->attributes.label_smoothing;
    float weight = ((const float *)call->operands[ROLE_CONTROL])[CONTROL_LOSS_WEIGHT];
    View result = view_of(call, ROLE_RESULT);
    for (int64_t i = 0; i < call->spec->operands[ROLE_X].n; i++) {
        ScoreRow row = read_row(call, i);
        float of_labels =
            row.shares[0] * weight_of(&row, row.labels[0]) + row.shares[1] * weight_of(&row, row.labels[1]);
        float mass = row.weights ? smoothing * (float)row.mean_weight + (1 - smoothing) * of_labels : 1;
        for (int64_t c = 0; c < row.classes; c += VEC_LANES) {
            VecMask mask = vec_mask(row.classes - c);
            Vec target = vec_splat(smoothing / (float)row.classes);
            for (int j = 0; j < 2; j++)
                if (row.labels[j] >= c && row.labels[j] < c + VEC_LANES)
                    target[row.labels[j] - c] += (1 - smoothing) * row.shares[j];
            if (row.weights)
                target *= vec_load_f32(row.weights + c, mask);
            Vec softmax = exponential(vec_load_f32(row.scores + c, mask) - row.top) / (float)row.exponentials;
            vec_store_as(result.dtype, result.data, i * result.stride + c, (softmax * mass - target) * weight,
                         mask);
        }
    }
}

const VectorKernel FAMILY(loss)[] = {{OP_LOSS, X_TO_TARGET | LOSS_TARGETS, run_loss},
                                     {OP_LOSS_GRAD, X_TO_RESULT | LOSS_TARGETS | HAS(CONTROL), run_loss_grad},
                                     {0}};
