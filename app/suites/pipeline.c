#include "suites/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

const char *const cvy_pipeline_axis_options[SWEEP_COUNT] = {"stages", "chunks", "schedule", "recompute",
                                                            "recompute-scope"};

/* Images per second on Tesla P40s, from docs/benchmarks.rst of kakaobrain/torchgpipe. Its balances for
 * ResNet-101 count other layers than ours. */
static const struct {
    int preset, stages, batch, chunks;
    const char *balance, *recompute;
    double rate;
} published[] = {
    {0, 2, 96, 1, "7,17", "always", 26.733},
    {0, 2, 256, 4, "9,15", "except_last", 41.133},
    {0, 2, 1280, 32, "9,15", "except_last", 47.386},
    {0, 4, 160, 1, "3,4,5,12", "always", 26.827},
    {0, 4, 360, 4, "3,6,7,8", "except_last", 44.543},
    {0, 4, 1152, 32, "3,6,7,8", "except_last", 72.412},
    {0, 8, 196, 1, "2,2,2,2,2,3,4,7", "always", 24.918},
    {0, 8, 480, 4, "2,2,2,3,3,4,4,4", "except_last", 70.065},
    {0, 8, 1280, 32, "2,2,2,3,3,4,4,4", "except_last", 132.413},
    {1, 1, 118, 1, "", "never", 95.862},
    {1, 1, 220, 2, "", "except_last", 81.796},
    {1, 2, 25000, 1667, "", "except_last", 135.539},
    {1, 4, 5632, 256, "", "except_last", 265.958},
    {1, 8, 5400, 150, "", "except_last", 411.662},
};

static const char *const preset_models[] = {"amoebanetd-18x256", "resnet101"};

/* Adds a case for each combination of the lists from `axis` on. An empty list leaves its option as it is. */
static convoy_status cross(const WordList *lists, int axis, const convoy_options *options,
                           double published_rate, PipelineCases *cases, convoy_error *err) {
    if (axis == SWEEP_COUNT) {
        if (cases->count == PIPELINE_MAX_CASES)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "the lists make more than %d cases; shorten them",
                            PIPELINE_MAX_CASES);
        if (!CVY_PUSH(*cases, (PipelineCase){NULL, published_rate}))
            return CVY_OUT_OF_MEMORY(err);
        return convoy_options_copy(options, &cases->items[cases->count - 1].options, err);
    }
    bool is_moot = axis == SWEEP_SCOPE && strcmp(convoy_options_text(options, "recompute"), "never") == 0;
    if (lists[axis].count == 0 || is_moot)
        return cross(lists, axis + 1, options, published_rate, cases, err);
    for (int i = 0; i < lists[axis].count; i++) {
        const char *word = lists[axis].items[i];
        /* --virtual-stages is for the one schedule that takes any number. */
        bool drops_laps = axis == SWEEP_SCHEDULE && strcmp(word, "interleaved") != 0;
        convoy_options *chosen;
        CVY_TRY(cvy_options_derive(options, &chosen, err, "%s=%s%s", cvy_pipeline_axis_options[axis], word,
                                   drops_laps ? " virtual-stages=" : ""));
        convoy_status status = cross(lists, axis + 1, chosen, published_rate, cases, err);
        convoy_options_destroy(chosen);
        CVY_TRY(status);
    }
    return CONVOY_OK;
}

static bool admits(const WordList *list, int value) {
    for (int i = 0; i < list->count; i++)
        if (strtol(list->items[i], NULL, 10) == value)
            return true;
    return list->count == 0;
}

/* The lists of stages and chunks choose among the rows. Another schedule takes its own split. */
static convoy_status add_preset(const WordList *lists, int preset, const convoy_options *base,
                                PipelineCases *cases, convoy_error *err) {
    static const char *const fixed[] = {"model", "batch", "balance", "data"};
    for (int i = 0; i < CVY_COUNT_OF(fixed); i++)
        if (convoy_options_is_set(base, fixed[i]))
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--preset has its own --%s; give one of the two",
                            fixed[i]);
    int64_t side = convoy_options_integer(base, "image-size");
    bool is_published_work =
        (side == 0 || side == 224) && strcmp(convoy_options_text(base, "precision"), "fp32") == 0;
    bool keeps_balance = lists[SWEEP_SCHEDULE].count == 0;
    for (int i = 0; i < CVY_COUNT_OF(published); i++) {
        if (published[i].preset != preset || !admits(&lists[SWEEP_STAGES], published[i].stages) ||
            !admits(&lists[SWEEP_CHUNKS], published[i].chunks))
            continue;
        convoy_options *options;
        CVY_TRY(cvy_options_derive(base, &options, err,
                                   "model=%s stages=%d batch=%d chunks=%d balance=%s recompute=%s "
                                   "recompute-scope=stage schedule=gpipe momentum=0",
                                   preset_models[preset], published[i].stages, published[i].batch,
                                   published[i].chunks, keeps_balance ? published[i].balance : "",
                                   published[i].recompute));
        convoy_status status =
            cross(lists, SWEEP_SCHEDULE, options, is_published_work ? published[i].rate : 0, cases, err);
        convoy_options_destroy(options);
        CVY_TRY(status);
    }
    return cases->count > 0
               ? CONVOY_OK
               : CVY_FAIL(
                     err, CONVOY_ERROR_USAGE,
                     "the preset has no row with those --stages and --chunks; --measure none lists its rows");
}

convoy_status cvy_pipeline_expand(const char *const lists[SWEEP_COUNT], int preset,
                                  const convoy_options *base, PipelineCases *cases, convoy_error *err) {
    bool has_balance = convoy_options_list(base, "balance", NULL, 0) > 0;
    const char *const defaults[SWEEP_COUNT] = {
        [SWEEP_STAGES] = has_balance ? NULL : "2",
        [SWEEP_SCHEDULE] = has_balance ? "gpipe,1f1b,zero-bubble" : "gpipe,1f1b,zero-bubble,interleaved,zbv"};
    WordList words[SWEEP_COUNT];
    for (int axis = 0; axis < SWEEP_COUNT; axis++)
        CVY_TRY(cvy_words_parse(cvy_pipeline_axis_options[axis],
                                lists[axis] || preset >= 0 ? lists[axis] : defaults[axis], &words[axis],
                                err));
    return preset >= 0 ? add_preset(words, preset, base, cases, err) : cross(words, 0, base, 0, cases, err);
}

void cvy_pipeline_release(PipelineCases *cases) {
    for (int64_t i = 0; i < cases->count; i++) {
        convoy_options_destroy(cases->items[i].options);
        cvy_json_destroy(cases->items[i].record);
    }
    free(cases->items);
}
