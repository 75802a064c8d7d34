/* What each pass makes of a small network, read from the graph's text form. */
#include <stdlib.h>
#include <string.h>

#include "passes/passes.h"
#include "support/check.h"

typedef struct {
    Backend base;
    Features taken;
    bool wants_dense;
} PickyBackend;

static KernelInfo picky_query(const Backend *backend, const NodeSpec *spec) {
    const PickyBackend *picky = (const PickyBackend *)backend;
    bool supported = cvy_spec_fits(spec, picky->taken);
    for (int role = 0; role < ROLE_COUNT && picky->wants_dense; role++)
        supported &= spec->operands[role].pixel_stride == spec->operands[role].c;
    return (KernelInfo){supported};
}

static const BackendOps picky_ops = {.query = picky_query};
static const PickyBackend takes_all = {{&picky_ops}, ~(Features)0};

typedef struct {
    convoy_model *model;
    Graph graph;
} Subject;

static convoy_tensor unit(convoy_model *model, const char *conv, const char *norm, convoy_tensor x) {
    return convoy_model_batch_norm(model, norm,
                                   convoy_model_conv(model, conv, x, 4, convoy_window_centered(3, 3, 1)));
}

/* The head reads both the stem and the block. */
static convoy_model *small_network(void) {
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("small", 6, &model, &err));
    convoy_model_begin_layer(model, "stem");
    convoy_tensor parts[2] = {convoy_model_relu(model, unit(model, "c0", "n0", convoy_model_input(model)))};
    convoy_model_begin_layer(model, "block");
    convoy_tensor x = unit(model, "c2", "n2", convoy_model_relu(model, unit(model, "c1", "n1", parts[0])));
    parts[1] = convoy_model_relu(model, convoy_model_add(model, x, parts[0]));
    convoy_model_begin_layer(model, "head");
    x = convoy_model_global_avg_pool(model, convoy_model_concat(model, parts, 2));
    ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, 3), &err));
    return model;
}

static Subject partitioned(convoy_model *model, int first_layer, int end_layer, Mode mode) {
    Subject subject = {model};
    StageCut cut = {first_layer, end_layer, 2, mode != MODE_EVALUATE, mode == MODE_FROZEN, DTYPE_F32};
    cvy_pass_partition(model, &cut, &subject.graph);
    return subject;
}

static Subject in_mode(convoy_model *model, Mode mode) {
    convoy_error err;
    Subject subject = partitioned(model, 0, cvy_model_layer_count(model), mode);
    ASSERT_OK(cvy_pass_mode(&subject.graph, model, mode, &err));
    return subject;
}

static Subject derived(convoy_model *model) {
    Subject subject = in_mode(model, MODE_TRAIN);
    cvy_pass_autodiff(&subject.graph);
    return subject;
}

/* How often the text holds `phrase`. */
static int count(Subject *subject, const char *phrase) {
    convoy_error err;
    ASSERT_OK(cvy_graph_verify(&subject->graph, "the pass", &err));
    char *text;
    size_t size_bytes;
    FILE *stream = open_memstream(&text, &size_bytes);
    cvy_graph_print(&subject->graph, subject->model, stream);
    fclose(stream);
    int found = 0;
    for (const char *at = text; (at = strstr(at, phrase)); at++)
        found++;
    free(text);
    return found;
}

static void release(Subject *subject) {
    cvy_graph_release(&subject->graph);
    convoy_model_destroy(subject->model);
}

static void partition_forwards_a_tensor_that_a_later_stage_reads(void **state) {
    (void)state;
    Subject block = partitioned(small_network(), 1, 2, MODE_TRAIN);
    assert_int_equal(cvy_graph_port(&block.graph, REGION_INPUT)->count, 1);
    assert_int_equal(cvy_graph_port(&block.graph, REGION_OUTPUT)->count, 2);
    assert_int_equal(count(&block, "  conv 3x3/1 2x6x6x4>4"), 2);
    assert_int_equal(count(&block, "  loss"), 0);
    release(&block);
}

static void only_trained_norms_take_moments(void **state) {
    (void)state;
    for (Mode mode = MODE_TRAIN; mode <= MODE_FROZEN; mode++) {
        Subject subject = in_mode(small_network(), mode);
        assert_int_equal(count(&subject, "  batch_norm"), 0);
        assert_int_equal(count(&subject, "  bn_track"), mode == MODE_TRAIN ? 3 : 0);
        assert_int_equal(count(&subject, "running_mean"), mode == MODE_TRAIN ? 0 : 3);
        cvy_pass_autodiff(&subject.graph);
        assert_int_equal(count(&subject, "  conv_weight_grad"), mode == MODE_TRAIN ? 4 : mode == MODE_FROZEN);
        release(&subject);
    }
}

static void precision_spares_tables_and_the_scores(void **state) {
    (void)state;
    Subject subject = in_mode(small_network(), MODE_TRAIN);
    cvy_pass_precision(&subject.graph, DTYPE_BF16);
    assert_int_equal(count(&subject, ">4 bf16"), 3);
    assert_int_equal(count(&subject, "  bn_finalize 1x1x2x4 f32"), 3);
    assert_int_equal(count(&subject, "  loss 2x1x1x3 f32"), 1);
    release(&subject);
}

static void autodiff_sums_over_readers_and_stops_at_the_image(void **state) {
    (void)state;
    Subject subject = derived(small_network());
    assert_int_equal(count(&subject, "  conv_data_grad"), 3);
    assert_int_equal(count(&subject, "  map 2x6x6x4 +add "),
                     1 + 2); /* the residual, and the stem's three readers */
    assert_int_equal(count(&subject, "gradient=c0.weight"), 1);
    release(&subject);
}

static void recomputation_repeats_a_layer_but_not_its_tracking(void **state) {
    (void)state;
    Subject subject = derived(small_network());
    cvy_pass_recompute(&subject.graph, 2, false);
    assert_int_equal(count(&subject, ", recomputed:"), 2);
    assert_int_equal(count(&subject, "  conv 3x3"), 6);
    assert_int_equal(count(&subject, "  bn_track"), 3);
    release(&subject);
}

static void fusion_keeps_to_what_the_back_end_takes(void **state) {
    (void)state;
    for (int takes = 0; takes < 2; takes++) {
        PickyBackend backend = {{&picky_ops}, takes ? ~(Features)0 : ~(HAS(MOMENTS) | HAS(X_COEF))};
        Subject subject = derived(small_network());
        cvy_pass_fuse_epilogues(&subject.graph, &backend.base);
        assert_int_equal(count(&subject, ">4 +moments"), takes ? 3 : 0);
        assert_int_equal(count(&subject, "+coef +add +relu"), 1);
        cvy_pass_fuse_prologues(&subject.graph, &backend.base);
        assert_int_equal(count(&subject, "+x_coef +x_relu"), takes ? 2 : 0); /* c2 and its weight gradient */
        release(&subject);
    }
}

static void a_silu_between_convolutions_is_never_stored(void **state) {
    (void)state;
    convoy_error err;
    convoy_model *model;
    ASSERT_OK(convoy_model_create("smooth", 6, &model, &err));
    convoy_tensor x =
        convoy_model_activation(model, unit(model, "c0", "n0", convoy_model_input(model)), "silu");
    x = convoy_model_global_avg_pool(model, unit(model, "c1", "n1", x));
    ASSERT_OK(convoy_model_finish(model, convoy_model_linear(model, "fc", x, 3), &err));
    Subject subject = derived(model);
    cvy_pass_fuse_epilogues(&subject.graph, &takes_all.base);
    cvy_pass_fuse_prologues(&subject.graph, &takes_all.base);
    assert_int_equal(count(&subject, "  map 2x6x6"), 0);
    assert_int_equal(count(&subject, "+x_coef +x_silu"), 2);
    assert_int_equal(count(&subject, "+gate_silu +grad_sums"), 1);
    release(&subject);
}

static void a_concatenation_is_copied_only_where_views_are_declined(void **state) {
    (void)state;
    for (int dense = 0; dense < 2; dense++) {
        PickyBackend backend = takes_all;
        backend.wants_dense = dense;
        Subject subject = derived(small_network());
        cvy_pass_layout(&subject.graph, &backend.base);
        assert_int_equal(count(&subject, "  concat") + count(&subject, "  slice"), 0);
        assert_int_equal(count(&subject, "  map 2x6x6x4 f32"), dense ? 4 : 0);
        release(&subject);
    }
}

static Subject fused(convoy_model *model) {
    Subject subject = derived(model);
    cvy_pass_fuse_epilogues(&subject.graph, &takes_all.base);
    cvy_pass_fuse_prologues(&subject.graph, &takes_all.base);
    cvy_pass_layout(&subject.graph, &takes_all.base);
    return subject;
}

static void a_data_gradient_applies_batch_norms_gradient_for_the_weight_gradient_too(void **state) {
    (void)state;
    Subject subject = fused(small_network());
    cvy_pass_fuse_kept_inputs(&subject.graph, &(PickyBackend){{&picky_ops}, ~HAS(X_KEPT)}.base);
    assert_int_equal(count(&subject, "  bn_grad_apply"), 3);
    cvy_pass_fuse_kept_inputs(&subject.graph, &takes_all.base);
    assert_int_equal(count(&subject, "  bn_grad_apply"), 1); /* the stem has no data gradient */
    assert_int_equal(count(&subject, "x_table="), 2);
    release(&subject);
}

static void the_node_that_takes_sums_can_finish_them(void **state) {
    (void)state;
    Subject subject = fused(small_network());
    cvy_pass_fuse_tables(&subject.graph, &(PickyBackend){{&picky_ops}, ~HAS(TABLE)}.base);
    assert_int_equal(count(&subject, "_finalize") + count(&subject, "  bn_track"), 9);
    cvy_pass_fuse_tables(&subject.graph, &takes_all.base);
    assert_int_equal(count(&subject, "_finalize") + count(&subject, "  bn_track"), 0);
    assert_int_equal(count(&subject, "+table"), 6);
    release(&subject);
}

static void replicas_meet_for_every_sum_and_tables_wait_for_them(void **state) {
    (void)state;
    Subject subject = derived(small_network());
    cvy_pass_sync_norms(&subject.graph, 4);
    assert_int_equal(count(&subject, "  bn_merge 1x1x8x4"), 3 + 3); /* four pairs, forward and backward */
    cvy_pass_fuse_epilogues(&subject.graph, &takes_all.base);
    cvy_pass_fuse_tables(&subject.graph, &takes_all.base);
    assert_int_equal(count(&subject, "+table"), 0);
    release(&subject);
}

static void splitting_defers_weight_gradients_from_a_layer_on(void **state) {
    (void)state;
    Subject subject = derived(small_network());
    cvy_pass_fuse_epilogues(&subject.graph, &takes_all.base);
    cvy_pass_fuse_tables(&subject.graph, &takes_all.base); /* data gradients now add to gamma's too */
    cvy_pass_split_backward(&subject.graph, 1);
    const NodeList *nodes = &subject.graph.nodes;
    for (const Node *node = nodes->items; node < nodes->items + nodes->count; node++)
        assert_int_equal(node->phase == PHASE_WEIGHTS,
                         node->layer >= 1 && (node->op == OP_CONV_WEIGHT_GRAD || node->op == OP_BIAS_GRAD));
    assert_int_equal(count(&subject, "  conv_weight_grad"), 4);
    release(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partition_forwards_a_tensor_that_a_later_stage_reads),
        cmocka_unit_test(only_trained_norms_take_moments),
        cmocka_unit_test(precision_spares_tables_and_the_scores),
        cmocka_unit_test(autodiff_sums_over_readers_and_stops_at_the_image),
        cmocka_unit_test(recomputation_repeats_a_layer_but_not_its_tracking),
        cmocka_unit_test(fusion_keeps_to_what_the_back_end_takes),
        cmocka_unit_test(a_silu_between_convolutions_is_never_stored),
        cmocka_unit_test(a_data_gradient_applies_batch_norms_gradient_for_the_weight_gradient_too),
        cmocka_unit_test(the_node_that_takes_sums_can_finish_them),
        cmocka_unit_test(a_concatenation_is_copied_only_where_views_are_declined),
        cmocka_unit_test(replicas_meet_for_every_sum_and_tables_wait_for_them),
        cmocka_unit_test(splitting_defers_weight_gradients_from_a_layer_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
