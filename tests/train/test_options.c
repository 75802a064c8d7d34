
#include <stdio.h>

#include "base/sizes.h"
#include "config/config.h"
#include "convoy/plan.h"
#include "support/check.h"
#include "support/tiny_trainer.h"

static void every_default_is_a_valid_value_and_every_name_is_unique(void **state) {
    (void)state;
    convoy_error err;
    convoy_options *options = options_from("");
    const convoy_option *option;
    for (int i = 0; (option = convoy_option_at(i)); i++) {
        assert_ptr_equal(convoy_option_find(option->name), option);
        ASSERT_OK(convoy_options_set(options, option->name, option->default_value, &err));
        if (option->default_value)
            assert_string_equal(convoy_options_text(options, option->name), option->default_value);
    }
    convoy_options_destroy(options);
}

static void values_get_one_spelling(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"memory_limit", "22GiB", "23622320128"},
        {"memory-limit", "1.5 gb", "1500000000"},
        {"memory-limit", "4G", "4294967296"},
        {"lr", ".50", "0.5"},
        {"steps", "1e3", "1000"},
        {"balance", "16, 8", "16,8"},
        {"recompute", "except-last", "except_last"},
        {"optimizer", "AdamW", "adamw"},
        {"nesterov", "Yes", "true"},
    };
    convoy_error err;
    convoy_options *options = options_from("");
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        ASSERT_OK(convoy_options_set(options, cases[i][0], cases[i][1], &err));
        assert_string_equal(convoy_options_text(options, cases[i][0]), cases[i][2]);
    }
    convoy_options_destroy(options);
}

static void bad_names_and_values_are_refused_with_the_remedy(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"bacth", "1", "did you mean `batch`?"},
        {"batch_size", "1", "did you mean `batch`?"},
        {"learning_rate", "1", "did you mean `lr`?"},
        {"zzzzzz", "1", "lists them all"},
        {"batch", "0", "from 1 to"},
        {"batch", "2.5", "whole number"},
        {"batch", "", "whole number"},
        {"lr", "nan", "a number"},
        {"lr", "0,1", "a number"},
        {"balance", "4,,4", "comma-separated"},
        {"memory-limit", "3 apples", "22GiB"},
        {"target-top1", "75.9", "from 0 to 1"},
        {"precision", "fp8", "fp32|tf32|bf16|fp16"},
        {"recipe", "soup", "goyal|torchvision"},
        {"out", "", "not empty"},
    };
    convoy_error err;
    convoy_options *options = options_from("batch=7");
    for (int i = 0; i < CVY_COUNT_OF(cases); i++)
        ASSERT_FAILS(convoy_options_set(options, cases[i][0], cases[i][1], &err), CONVOY_ERROR_USAGE,
                     cases[i][2]);
    assert_int_equal(convoy_options_integer(options, "batch"), 7);
    convoy_options_destroy(options);
}

static void flags_override_settings_which_override_the_recipe(void **state) {
    (void)state;
    convoy_error err;
    convoy_options *options = options_from("epochs=5");
    const char *text = "# mine\nrecipe = goyal\nepochs = 6\n\n--batch=12  # small\ndata = \"a #1 \"\n";
    ASSERT_OK(cvy_options_read_settings(options, "mine.txt", text, &err));
    assert_int_equal(convoy_options_integer(options, "epochs"), 5);
    assert_int_equal(convoy_options_integer(options, "batch"), 12);
    assert_string_equal(convoy_options_text(options, "data"), "a #1 ");
    assert_true(convoy_options_flag(options, "nesterov"));
    assert_false(convoy_options_is_set(options, "nesterov"));

    static const char *const bad[][2] = {{"batch = 3\nlr 0.1", "mine.txt, line 2"},
                                         {"batch = 3\nbatch = 4", "twice"},
                                         {"settings-version = 2", "newer convoy"},
                                         {"settings = mine.txt", "cannot name another"}};
    for (int i = 0; i < CVY_COUNT_OF(bad); i++)
        ASSERT_FAILS(cvy_options_read_settings(options, "mine.txt", bad[i][0], &err), CONVOY_ERROR_USAGE,
                     bad[i][1]);
    assert_int_equal(convoy_options_integer(options, "batch"), 12);
    convoy_options_destroy(options);
}

static void a_comment_may_follow_any_value(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"model = resnet18 # small", "model", "resnet18"},
        {"recipe = goyal\t# Goyal's \"recipe\"", "recipe", "goyal"},
        {"data = \"my #1 set\"# the \"best\"", "data", "my #1 set"},
        {"data = sets/#1", "data", "sets/#1"},
        {"batch = 4#few", "batch", "4"},
    };
    convoy_error err;
    convoy_options *options = options_from("");
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        ASSERT_OK(cvy_options_read_settings(options, "mine.txt", cases[i][0], &err));
        assert_string_equal(convoy_options_text(options, cases[i][1]), cases[i][2]);
    }
    convoy_options_destroy(options);
}

static void every_option_has_a_field_of_its_own_that_holds_its_range(void **state) {
    (void)state;
    convoy_error err;
    const OptionRow *row;
    for (int i = 0; (row = cvy_option_row(i)); i++) {
        for (int other = 0; other < i; other++)
            assert_int_not_equal(cvy_option_row(other)->offset, row->offset);
        if (row->most == 0)
            continue;
        char most[32];
        snprintf(most, sizeof most, "%.17g", row->most);
        convoy_options *given = options_from(""), *recorded = options_from("");
        ASSERT_OK(convoy_options_set(given, row->option.name, most, &err));
        Config config;
        cvy_config_parse(given, &config);
        ASSERT_OK(cvy_config_record(&config, recorded, &err));
        assert_true(convoy_options_number(recorded, row->option.name) == row->most);
        convoy_options_destroy(given);
        convoy_options_destroy(recorded);
    }
}

static void decisions_are_reported_but_are_not_the_users(void **state) {
    (void)state;
    convoy_error err;
    convoy_options *options = options_from("device=reference batch=8 model=resnet20");
    convoy_plan *plan;
    ASSERT_OK(convoy_plan_create(options, NULL, &plan, &err));
    const convoy_options *used = convoy_plan_options(plan);
    assert_string_equal(convoy_options_text(used, "momentum"), "0.9");
    assert_false(convoy_options_is_set(used, "momentum"));
    assert_true(convoy_options_is_set(used, "batch"));
    convoy_plan_destroy(plan);
    convoy_options_destroy(options);
}

static void messages_can_be_respelled_for_a_command_line(void **state) {
    (void)state;
    char message[] = "in a`b: lower `batch`, use `recompute=always`, or run `convoy data check` with `lr`";
    convoy_message_use_flags(message);
    assert_string_equal(
        message, "in a`b: lower --batch, use --recompute always, or run `convoy data check` with --lr");
}

static double planned_rate(const char *recipe, const char *words) {
    convoy_error err;
    convoy_options *options = options_from(words);
    ASSERT_OK(convoy_options_set(options, "recipe", recipe, &err));
    ASSERT_OK(convoy_options_set(options, "device", "reference", &err));
    convoy_plan *plan;
    Tiny tiny = tiny_create();
    ASSERT_OK(convoy_plan_create(options, tiny.model, &plan, &err));
    double rate = convoy_options_number(convoy_plan_options(plan), "lr");
    convoy_plan_destroy(plan);
    tiny_destroy(&tiny);
    convoy_options_destroy(options);
    return rate;
}

static void recipes_scale_their_rate_with_the_global_batch(void **state) {
    (void)state;
    assert_float_equal(planned_rate("goyal", "batch=32 ranks=256"), 3.2, 1e-6);
    assert_float_equal(planned_rate("mlperf", "batch=408 replicas=8"), 10.5, 1e-6);
    const convoy_recipe *recipe;
    for (int i = 0; (recipe = convoy_recipe_at(i)); i++) {
        double rate = planned_rate(recipe->name, "batch=8");
        assert_float_equal(planned_rate(recipe->name, "batch=8 replicas=3") / rate, 3, 1e-6);
        assert_float_equal(planned_rate(recipe->name, "batch=8 replicas=3 lr=0.25"), 0.25, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_default_is_a_valid_value_and_every_name_is_unique),
        cmocka_unit_test(values_get_one_spelling),
        cmocka_unit_test(bad_names_and_values_are_refused_with_the_remedy),
        cmocka_unit_test(flags_override_settings_which_override_the_recipe),
        cmocka_unit_test(a_comment_may_follow_any_value),
        cmocka_unit_test(every_option_has_a_field_of_its_own_that_holds_its_range),
        cmocka_unit_test(decisions_are_reported_but_are_not_the_users),
        cmocka_unit_test(messages_can_be_respelled_for_a_command_line),
        cmocka_unit_test(recipes_scale_their_rate_with_the_global_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
