/* A network without layer marks gets its cuts from its graph. */
#include "ir/layers.h"
#include "support/check.h"
#include "support/rig.h"

static convoy_model *without_marks(const char *name) {
    convoy_model *model = rig_model(name, 0, 10);
    model->layers.count = 1;
    cvy_model_find_layers(model);
    return model;
}

static void a_resnet_is_cut_between_its_blocks(void **state) {
    (void)state;
    convoy_model *marked = rig_model("resnet50", 0, 10), *found = without_marks("resnet50");
    assert_int_equal(cvy_model_layer_count(found), cvy_model_layer_count(marked));
    for (int i = 0; i < cvy_model_variable_count(marked); i++)
        assert_int_equal(cvy_model_variable(found, i)->layer, cvy_model_variable(marked, i)->layer);
    assert_string_equal(cvy_model_layer_name(found, 2), "layer1.1.conv1");
    convoy_model_destroy(marked);
    convoy_model_destroy(found);
}

/* Two feature maps or more cross nearly every gap of this one. */
static void a_network_with_no_narrow_place_is_divided_and_trains_alike(void **state) {
    (void)state;
    convoy_model *model = rig_model("amoebanetd-3x16", 64, 10);
    Values weights[2];
    PlanRequest request = rig_request(model, 4);
    request.chunks = 2;
    request.no_fuse = true;
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        Rig rig = rig_create("cpu", request);
        rig_feed(&rig, 0);
        rig_step(&rig, 0.1f);
        weights[is_cut] = rig_parameters(&rig, SLOT_GRADIENT);
        rig_destroy(&rig);
        model->layers.count = 1;
        cvy_model_find_layers(model);
        assert_in_range(cvy_model_layer_count(model), 9, 30);
        request.stages = 4;
        request.recompute = RECOMPUTE_ALWAYS;
    }
    assert_true(rig_distance(weights[1], weights[0]) < 2e-5);
    convoy_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_resnet_is_cut_between_its_blocks),
        cmocka_unit_test(a_network_with_no_narrow_place_is_divided_and_trains_alike)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
