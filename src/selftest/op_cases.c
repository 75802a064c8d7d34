#include "selftest/op_cases.h"

#include <stdlib.h>

#include "base/sizes.h"

enum {
    PROLOGUE = WITH_X_COEF | WITH_X_RELU,
    EPILOGUE = WITH_COEF | WITH_ADDEND | WITH_ADDEND_COEF | WITH_RELU | WITH_GATE | WITH_GATE_COEF |
               WITH_GATE_FIRST | WITH_MOMENTS | WITH_GRAD_SUMS,
    LAYOUT = WITH_VIEWS | WITH_IN_PLACE | WITH_OFFSET | WITH_NAN,
};

/* The fusions that ResNets and AmoebaNets give rise to, each stage alone, and all at once. */
static const unsigned feature_sets[] = {
    0,
    WITH_VIEWS,
    WITH_COEF,
    WITH_ADDEND,
    WITH_RELU | WITH_X_RELU,
    WITH_GATE,
    WITH_MOMENTS | WITH_ARGMAX,
    WITH_GRAD_SUMS,
    PROLOGUE | WITH_MOMENTS | WITH_ARGMAX,
    WITH_X_RELU | WITH_MOMENTS | WITH_VIEWS,
    WITH_COEF | WITH_ADDEND_COEF | WITH_RELU,
    WITH_X_COEF | WITH_ADDEND | WITH_IN_PLACE | WITH_VIEWS,
    WITH_GATE_COEF | WITH_GRAD_SUMS,
    WITH_ADDEND | WITH_GATE | WITH_GRAD_SUMS | WITH_IN_PLACE,
    WITH_GATE_FIRST | WITH_IN_PLACE | WITH_VIEWS,
    PROLOGUE | EPILOGUE | WITH_ARGMAX | WITH_VIEWS,
};

static TensorSpec tensor(DType dtype, int64_t n, int64_t h, int64_t w, int64_t c, unsigned features) {
    if (features & WITH_VIEWS)
        return (TensorSpec){dtype, (int32_t)cvy_dtype_bytes(dtype), n, h, w, c, c + 3};
    return (TensorSpec){dtype, 64, n, h, w, c, c};
}

static TensorSpec table(int64_t rows, int64_t c, unsigned features) {
    return tensor(DTYPE_F32, rows, 1, 1, c, features);
}

static unsigned features_of(OpId op, unsigned wanted) {
    static const unsigned stages[OP_KERNEL_COUNT] = {
        [OP_MAP] = EPILOGUE | WITH_NO_RESULT,   [OP_CONV] = PROLOGUE | EPILOGUE,
        [OP_CONV_DATA_GRAD] = EPILOGUE,         [OP_CONV_WEIGHT_GRAD] = PROLOGUE,
        [OP_MAX_POOL] = PROLOGUE | WITH_ARGMAX, [OP_MAX_POOL_GRAD] = EPILOGUE,
        [OP_AVG_POOL] = PROLOGUE | EPILOGUE,    [OP_AVG_POOL_GRAD] = EPILOGUE};
    unsigned features = wanted & (stages[op] | LAYOUT);
    if (features & (WITH_ADDEND_COEF | WITH_GATE_FIRST))
        features |= WITH_ADDEND;
    if (features & (WITH_GATE_COEF | WITH_GATE_FIRST))
        features |= WITH_GATE;
    if (features & WITH_NO_RESULT || (op != OP_MAP && !(features & WITH_ADDEND)))
        features &= ~(unsigned)WITH_IN_PLACE;
    return features;
}

static void add_stages(OpCase *test) {
    TensorSpec *operands = test->spec.operands, result = operands[ROLE_RESULT];
    unsigned features = test->features;
    static const struct {
        unsigned feature;
        Role role;
        bool is_table;
    } stages[] = {{WITH_COEF, ROLE_COEF, true},
                  {WITH_ADDEND, ROLE_ADDEND, false},
                  {WITH_ADDEND_COEF, ROLE_ADDEND_COEF, true},
                  {WITH_GATE, ROLE_GATE, false},
                  {WITH_GATE_COEF, ROLE_GATE_COEF, true},
                  {WITH_MOMENTS, ROLE_MOMENTS, true},
                  {WITH_GRAD_SUMS, ROLE_GRAD_SUMS, true},
                  {WITH_GRAD_SUMS, ROLE_BN_INPUT, false},
                  {WITH_GRAD_SUMS, ROLE_BN_MOMENTS, true}};
    for (int i = 0; i < CVY_COUNT_OF(stages); i++)
        if (features & stages[i].feature)
            operands[stages[i].role] = stages[i].is_table ? table(2, result.c, features) : result;
    if (features & WITH_VIEWS && features & WITH_GATE)
        operands[ROLE_GATE].pixel_stride += 2;
    if (features & WITH_VIEWS && !(features & WITH_IN_PLACE))
        operands[ROLE_X].pixel_stride += 4;
    if (features & WITH_X_COEF)
        operands[ROLE_X_COEF] = table(2, operands[ROLE_X].c, features);
    if (features & WITH_ARGMAX)
        operands[ROLE_ARGMAX] = tensor(DTYPE_U8, result.n, result.h, result.w, result.c, 0);
    if (features & WITH_NO_RESULT)
        operands[ROLE_RESULT] = (TensorSpec){0};
    test->spec.stages =
        (Stages){features & WITH_X_RELU ? ACTIVATION_RELU : 0, features & WITH_RELU ? ACTIVATION_RELU : 0,
                 features & WITH_GATE ? ACTIVATION_RELU : 0, features & WITH_GATE_FIRST};
}

static int output_size(int input, int window, int stride, int pad) {
    return (input + 2 * (pad > 0 ? pad : 0) - window) / stride + 1;
}

OpCase op_case_make(OpId op, DType dtype, OpShape s, unsigned features) {
    features = features_of(op, features);
    OpCase test = {.spec = {.op = op}, .features = features};
    TensorSpec *operands = test.spec.operands;
    TensorSpec input = tensor(dtype, s.n, s.h, s.w, s.c, features), output = input;
    bool is_conv = op == OP_CONV || op == OP_CONV_DATA_GRAD || op == OP_CONV_WEIGHT_GRAD;
    bool is_backward = op == OP_CONV_DATA_GRAD || op == OP_MAX_POOL_GRAD || op == OP_AVG_POOL_GRAD;
    if (op != OP_MAP) {
        test.spec.attributes.window = cvy_window(s.height, s.width, s.stride, s.pad_top, s.pad_left);
        output = tensor(dtype, s.n, output_size(s.h, s.height, s.stride, s.pad_top),
                        output_size(s.w, s.width, s.stride, s.pad_left), is_conv ? s.k : s.c, features);
    }
    operands[ROLE_X] = is_backward ? output : input;
    operands[op == OP_CONV_WEIGHT_GRAD ? ROLE_DY : ROLE_RESULT] = is_backward ? input : output;
    if (is_conv)
        operands[op == OP_CONV_WEIGHT_GRAD ? ROLE_TARGET : ROLE_WEIGHT] =
            tensor(DTYPE_F32, s.k, s.height, s.width, s.c, 0);
    if (op == OP_MAX_POOL_GRAD)
        operands[ROLE_INDICES] = tensor(DTYPE_U8, output.n, output.h, output.w, output.c, 0);
    add_stages(&test);
    return test;
}

static int between(Random *random, int low, int high) {
    return low + (int)cvy_random_below(random, high - low + 1);
}

OpCase op_case_random(OpId op, DType dtype, Random *random) {
    static const int windows[][2] = {{3, 3}, {2, 2}, {3, 3}, {1, 1}, {1, 1}, {1, 7}, {7, 1}, {5, 3}};
    const int *window = windows[cvy_random_below(random, CVY_COUNT_OF(windows))];
    bool padded = between(random, 0, 3) > 0;
    OpShape s = {.height = window[0], .width = window[1]};
    s.n = between(random, 1, 3);
    s.h = between(random, padded ? 1 : s.height, 13);
    s.w = between(random, padded ? 1 : s.width, 13);
    s.c = between(random, 1, 70);
    s.k = between(random, 1, 70);
    s.stride = between(random, 0, 2) ? 1 : 2;
    s.pad_top = padded ? s.height / 2 : 0;
    s.pad_left = padded ? s.width / 2 : 0;
    unsigned features = feature_sets[cvy_random_below(random, CVY_COUNT_OF(feature_sets))];
    if (between(random, 0, 3) == 0)
        features = (unsigned)cvy_random_below(random, WITH_NO_RESULT);
    return op_case_make(op, dtype, s, features);
}

void op_cases_add(OpCaseList *list, OpCase test) {
    if (!CVY_PUSH(*list, test))
        abort();
}

/* Every shape bare, and with every `step`-th feature set, starting from a different one each time. */
static void add_grid(OpCaseList *list, OpId op, DType dtype, const OpShape *shapes, int count, int step) {
    for (int i = 0; i < count; i++) {
        op_cases_add(list, op_case_make(op, dtype, shapes[i], 0));
        for (int set = 1 + i % step; set < CVY_COUNT_OF(feature_sets); set += step)
            if (features_of(op, feature_sets[set]))
                op_cases_add(list, op_case_make(op, dtype, shapes[i], feature_sets[set]));
    }
}

/* A residual sum ahead of a convolution, and batch norm's gradient ahead of a data gradient. */
static void add_kept_inputs(OpCaseList *list, DType dtype) {
    static const OpShape shapes[] = {
        {3, 9, 7, 70, 16, 1, 1, 1}, {2, 5, 6, 12, 70, 1, 1, 1}, {1, 7, 9, 1100, 6, 1, 1, 1}};
    static const unsigned layouts[] = {WITH_VIEWS, WITH_KEPT_OVER_X, WITH_KEPT_OVER_OTHER};
    for (int i = 0; i < 9; i++) {
        const bool is_gradient = i % 3 == 2;
        OpCase test = op_case_make(is_gradient ? OP_CONV_DATA_GRAD : OP_CONV, dtype, shapes[i / 3],
                                   layouts[(i + i / 3) % 3] | (i % 3 ? 0 : PROLOGUE) | WITH_MOMENTS);
        test.features |= layouts[(i + i / 3) % 3];
        TensorSpec *operands = test.spec.operands;
        operands[ROLE_X_OTHER] = operands[ROLE_X_KEPT] = operands[ROLE_X];
        if (is_gradient || i % 2 == 0)
            operands[is_gradient ? ROLE_X_TABLE : ROLE_X_OTHER_COEF] =
                table(is_gradient ? 4 : 2, operands[ROLE_X].c, test.features);
        op_cases_add(list, test);
    }
}

static void add_norm_tables(OpCaseList *list, DType dtype) {
    for (int i = 0; i < 4; i++) {
        const bool is_forward = i < 2;
        OpCase test = op_case_make(i % 2        ? OP_MAP
                                   : is_forward ? OP_CONV
                                                : OP_CONV_DATA_GRAD,
                                   dtype, (OpShape){3, 9, 7, 40, 24, 1, 1, 1},
                                   is_forward ? WITH_MOMENTS : WITH_GATE | WITH_GRAD_SUMS);
        TensorSpec *operands = test.spec.operands;
        const int64_t c = operands[ROLE_RESULT].c;
        operands[ROLE_GAMMA] = operands[is_forward ? ROLE_BETA : ROLE_TARGET2] = table(1, c, 0);
        operands[ROLE_TABLE] = table(is_forward ? 2 : 4, c, 0);
        if (i != 1)
            operands[ROLE_TARGET] = table(is_forward ? 3 : 1, c, 0);
        test.spec.stages.norm_epsilon = 1e-2f;
        op_cases_add(list, test);
    }
}

void op_cases_add_convolutions(OpCaseList *list, DType dtype) {
    static const OpShape shapes[] = {{2, 5, 7, 19, 37, 1, 1, 1, 0, 0},  {1, 4, 4, 64, 80, 1, 1, 1, 0, 0},
                                     {2, 7, 6, 24, 17, 1, 1, 2, 0, 0},  {2, 6, 7, 13, 26, 1, 1, 2, -1, -1},
                                     {2, 7, 5, 17, 21, 3, 3, 1, 1, 1},  {1, 8, 8, 32, 32, 3, 3, 1, 1, 1},
                                     {2, 9, 8, 16, 35, 3, 3, 2, 1, 1},  {1, 8, 9, 8, 16, 3, 3, 2, 0, 0},
                                     {2, 5, 9, 13, 13, 1, 7, 1, 0, 3},  {2, 9, 4, 13, 13, 7, 1, 1, 3, 0},
                                     {2, 13, 12, 3, 20, 7, 7, 2, 3, 3}, {1, 9, 9, 3, 16, 3, 3, 1, 1, 1},
                                     {3, 1, 1, 70, 10, 1, 1, 1, 0, 0},  {3, 1, 1, 5, 1, 3, 3, 1, 1, 1},
                                     {1, 2, 2, 1, 3, 3, 3, 2, 1, 1}};
    for (OpId op = OP_CONV; op <= OP_CONV_WEIGHT_GRAD; op++)
        add_grid(list, op, dtype, shapes, CVY_COUNT_OF(shapes), 4);
    add_kept_inputs(list, dtype);
    add_norm_tables(list, dtype);
    op_cases_add_modern(list, dtype, true);
}

static void add_maps_and_pools(OpCaseList *list, DType dtype) {
    static const OpShape maps[] = {{2, 5, 3, 37}, {1, 1, 2, 1}, {3, 9, 11, 64}, {1, 2, 3, 533}};
    static const OpShape pools[] = {{2, 9, 8, 21, 0, 3, 3, 2, 1, 1}, {2, 6, 7, 35, 0, 3, 3, 1, 1, 1},
                                    {1, 7, 6, 16, 0, 2, 2, 2, 0, 0}, {3, 7, 5, 70, 0, 7, 5, 1, 0, 0},
                                    {2, 1, 1, 3, 0, 3, 3, 1, 1, 1},  {1, 8, 8, 64, 0, 3, 3, 2, 0, 0}};
    add_grid(list, OP_MAP, dtype, maps, CVY_COUNT_OF(maps), 1);
    for (OpId op = OP_MAX_POOL; op <= OP_AVG_POOL_GRAD; op++)
        add_grid(list, op, dtype, pools, CVY_COUNT_OF(pools), 3);
    op_cases_add(list, op_case_make(OP_MAP, dtype, maps[0], WITH_MOMENTS | WITH_NO_RESULT));
    op_cases_add(list, op_case_make(OP_MAP, dtype, maps[2], WITH_GRAD_SUMS | WITH_NO_RESULT));
    op_cases_add(list, op_case_make(OP_MAP, dtype, maps[0], WITH_COEF | WITH_RELU | WITH_IN_PLACE));
    op_cases_add(list, op_case_make(OP_MAP, dtype, maps[0], WITH_RELU | WITH_NAN));
    op_cases_add(list, op_case_make(OP_MAX_POOL, dtype, pools[0], WITH_NAN));
    if (dtype == DTYPE_F32)
        op_cases_add(list, op_case_make(OP_MAP, dtype, (OpShape){4, 30, 30, 19},
                                        WITH_MOMENTS | WITH_NO_RESULT | WITH_OFFSET));
    for (int i = 0; dtype != DTYPE_F32 && i < 4; i++) {
        OpCase cast =
            op_case_make(OP_MAP, dtype, i < 2 ? (OpShape){1, 1, 1, 40003} : maps[0], i < 2 ? 0 : WITH_VIEWS);
        TensorSpec *wide = &cast.spec.operands[i % 2 ? ROLE_X : ROLE_RESULT];
        *wide = tensor(DTYPE_F32, wide->n, wide->h, wide->w, wide->c, cast.features);
        op_cases_add(list, cast);
    }
}

static void add_per_channel(OpCaseList *list, DType dtype, int64_t c, unsigned features) {
    TensorSpec map = tensor(dtype, 3, 5, 2, c, features), row = table(1, c, 0), pair = table(2, c, features);
    TensorSpec summary = table(1, SUMMARY_COUNT, 0);
    Attributes norm = {.norm = {.epsilon = 1e-2f, .momentum = 0.1f, .count = 30, .factor = 0.5f}};
    NodeSpec specs[] = {
        {OP_BIAS, .operands = {[ROLE_X] = map, [ROLE_WEIGHT] = row, [ROLE_RESULT] = map}},
        {OP_BN_GRAD_APPLY, .operands = {[ROLE_X] = map,
                                        [ROLE_BN_INPUT] = map,
                                        [ROLE_WEIGHT] = table(4, c, features),
                                        [ROLE_RESULT] = map}},
        {OP_BIAS_GRAD, .operands = {[ROLE_X] = map, [ROLE_TARGET] = row}},
        {OP_BN_FINALIZE,
         {0},
         norm,
         {[ROLE_X] = pair, [ROLE_WEIGHT] = row, [ROLE_BETA] = row, [ROLE_RESULT] = pair}},
        {OP_BN_TRACK, {0}, norm, {[ROLE_X] = pair, [ROLE_TARGET] = table(3, c, features)}},
        {OP_BN_GRAD_FINALIZE,
         {0},
         norm,
         {[ROLE_X] = pair,
          [ROLE_BN_MOMENTS] = pair,
          [ROLE_WEIGHT] = row,
          [ROLE_RESULT] = table(4, c, features),
          [ROLE_TARGET] = row,
          [ROLE_TARGET2] = row}},
        {OP_BN_MERGE, {0}, norm, {[ROLE_X] = table(6, c, features), [ROLE_RESULT] = table(4, c, features)}},
        {OP_BN_POOL, {0}, norm, {[ROLE_X] = table(3, c, features), [ROLE_RESULT] = pair}},
        {OP_BN_COMMIT, {0}, norm, {[ROLE_X] = pair, [ROLE_SUMMARY] = summary, [ROLE_TARGET] = pair}}};
    for (int i = 0; i < CVY_COUNT_OF(specs); i++) {
        op_cases_add(list, (OpCase){specs[i], features});
        if (specs[i].op == OP_BIAS || specs[i].op == OP_BN_GRAD_APPLY)
            op_cases_add(list, (OpCase){specs[i], features | WITH_IN_PLACE});
        if (specs[i].op == OP_BN_COMMIT)
            op_cases_add(list, (OpCase){specs[i], features | WITH_NAN});
    }
}

static void add_dropouts(OpCaseList *list, DType dtype, unsigned features) {
    TensorSpec map = tensor(dtype, 9, 3, 2, 21, features), keys = tensor(DTYPE_I32, 9, 1, 1, 1, 0);
    for (int per_image = 0; per_image < 2; per_image++) {
        NodeSpec spec = {OP_DROPOUT, .attributes.dropout = {0.4f, per_image, 7},
                         .operands = {[ROLE_X] = map, [ROLE_INDICES] = keys, [ROLE_RESULT] = map}};
        op_cases_add(list, (OpCase){spec, features | WITH_IN_PLACE});
        spec.operands[ROLE_X] = (TensorSpec){0};
        op_cases_add(list, (OpCase){spec, features});
    }
}

static void add_images(OpCaseList *list, DType dtype, DType source) {
    op_cases_add(
        list,
        (OpCase){{OP_NORMALIZE_IMAGE,
                  {0},
                  {.image = {{0.017f, 0.021f, 0.013f}, {-2.1f, -2.0f, -1.8f}}},
                  {[ROLE_X] = tensor(source, 2, 9, 7, 3, 0), [ROLE_RESULT] = tensor(dtype, 2, 9, 7, 3, 0)}}});
}

/* `extras` are the optional operands to add. */
static void add_losses(OpCaseList *list, int64_t rows, int64_t classes, float smoothing, Features extras,
                       unsigned features) {
    TensorSpec scores = table(rows, classes, 0), labels = tensor(DTYPE_I32, rows, 1, 1, 1, 0);
    OpCase loss = {
        {OP_LOSS, {0}, {.label_smoothing = smoothing}, {[ROLE_X] = scores, [ROLE_INDICES] = labels}},
        features};
    if (extras & HAS(OTHER_SHARES)) {
        loss.spec.operands[ROLE_OTHER_INDICES] = labels;
        loss.spec.operands[ROLE_OTHER_SHARES] = tensor(DTYPE_F32, rows, 1, 1, 1, 0);
    }
    if (extras & HAS(WEIGHT))
        loss.spec.operands[ROLE_WEIGHT] = table(1, classes, 0);
    OpCase gradient = loss;
    loss.spec.operands[ROLE_TARGET] = table(1, SUMMARY_COUNT, 0);
    op_cases_add(list, loss);
    gradient.spec.op = OP_LOSS_GRAD;
    gradient.spec.operands[ROLE_CONTROL] = table(1, CONTROL_COUNT, 0);
    gradient.spec.operands[ROLE_RESULT] = scores;
    op_cases_add(list, gradient);
}

static void add_updates(OpCaseList *list, int64_t count, int32_t alignment_bytes) {
    static const OptimizerRule rules[] = {
        {OPTIMIZER_SGD},
        {OPTIMIZER_SGD, .momentum = 0.9f, .weight_decay = 0.05f},
        {OPTIMIZER_SGD, .nesterov = 1, .momentum = 0.9f, .clip_norm = 0.25f},
        {OPTIMIZER_RMSPROP, .alpha = 0.99f, .epsilon = 1e-2f, .clip_norm = 100},
        {OPTIMIZER_RMSPROP, .momentum = 0.9f, .alpha = 0.9f, .epsilon = 1, .weight_decay = 0.05f},
        {OPTIMIZER_LARS, .norm_index = -1, .momentum = 0.9f},
        {OPTIMIZER_LARS, 0, SUMMARY_COUNT, 0.9f, 0.3f, 1e-2f, 0.05f, 0.25f},
        {OPTIMIZER_ADAMW, .momentum = 0.9f, .alpha = 0.999f, .epsilon = 1e-2f, .weight_decay = 0.05f}};
    TensorSpec flat = table(1, count, 0), control = table(1, CONTROL_COUNT, 0), total = table(1, 1, 0);
    flat.alignment_bytes = alignment_bytes;
    op_cases_add(list, (OpCase){{OP_ZERO, .operands = {[ROLE_RESULT] = flat}}});
    op_cases_add(list, (OpCase){{OP_SUM_SQUARES, .operands = {[ROLE_X] = flat, [ROLE_TARGET] = total}}});
    op_cases_add(list,
                 (OpCase){{OP_SUM_SQUARES,
                           .operands = {[ROLE_X] = flat, [ROLE_CONTROL] = control, [ROLE_TARGET] = total}}});
    for (int i = 0; i < CVY_COUNT_OF(rules); i++) {
        OptimizerRule rule = rules[i];
        NodeSpec spec = {OP_OPTIMIZER,
                         {0},
                         {.optimizer = rule},
                         {[ROLE_X] = flat,
                          [ROLE_CONTROL] = control,
                          [ROLE_SUMMARY] = table(1, SUMMARY_COUNT + 2, 0),
                          [ROLE_TARGET] = flat}};
        if (rule.kind != OPTIMIZER_SGD || rule.momentum > 0)
            spec.operands[ROLE_TARGET2] = flat;
        if (rule.kind == OPTIMIZER_ADAMW || (rule.kind == OPTIMIZER_RMSPROP && rule.momentum > 0))
            spec.operands[ROLE_TARGET3] = flat;
        op_cases_add(list, (OpCase){spec});
        if (i == 1)
            op_cases_add(list, (OpCase){spec, WITH_NAN});
    }
}

void op_cases_add_others(OpCaseList *list, DType dtype) {
    add_maps_and_pools(list, dtype);
    op_cases_add_modern(list, dtype, false);
    op_cases_add_tuned(list, dtype);
    add_per_channel(list, dtype, 1, 0);
    add_per_channel(list, dtype, 147, 0);
    add_per_channel(list, dtype, 21, WITH_VIEWS);
    add_dropouts(list, dtype, 0);
    add_dropouts(list, dtype, WITH_VIEWS);
    add_images(list, dtype, DTYPE_U8);
    add_images(list, dtype, DTYPE_F32);
    op_cases_add(list, (OpCase){{OP_ZERO, .operands = {[ROLE_RESULT] = tensor(dtype, 3, 1, 5, 7, 0)}}});
    if (dtype != DTYPE_F32)
        return;
    add_losses(list, 5, 1000, 0, 0, 0);
    add_losses(list, 37, 3, 0.1f, 0, 0);
    add_losses(list, 2, 19, 0.1f, 0, WITH_OFFSET);
    add_losses(list, 9, 3, 0, HAS(OTHER_SHARES), 0);
    add_losses(list, 4, 21, 0.1f, HAS(WEIGHT), 0);
    add_losses(list, 5, 37, 0.1f, HAS(OTHER_SHARES) | HAS(WEIGHT), 0);
    add_losses(list, 1, 1, 0, 0, 0);
    add_updates(list, 3, 4);
    add_updates(list, 5003, 64);
}

bool op_case_is_lightened(const OpCase *test) {
    const NodeSpec *spec = &test->spec;
    return cvy_spec_features(spec) & LIGHTENED_STAGES ||
           (spec->op != OP_MAP && cvy_spec_has(spec, ROLE_GRAD_SUMS) &&
            (spec->op == OP_BN_GRAD_APPLY || !cvy_spec_has(spec, ROLE_RESULT)));
}

bool op_case_is_required(const OpCase *test) {
    if (op_case_is_lightened(test))
        return false;
    unsigned stages = test->features & (PROLOGUE | EPILOGUE);
    if (cvy_spec_features(&test->spec) & (HAS(SCALE) | HAS(ADDEND_SCALE) | HAS(TABLE) | HAS(X_KEPT)))
        stages |= WITH_NO_RESULT; /* any bit that is no other stage's */
    if (test->spec.op != OP_MAP)
        return !stages && !(test->features & WITH_VIEWS);
    return !stages || (!(stages & (stages - 1)) && !(test->features & WITH_VIEWS));
}
