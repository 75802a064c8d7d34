#include "suites/scaling.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "suites/settings.h"

const char *const cvy_scaling_axis_options[AXIS_COUNT] = {"variable-update", "precision", "batch",
                                                          "fake-location"};

enum { PUBLISHED_SIZES = 4 };

typedef struct {
    ScalingSeries series;
    double published[PUBLISHED_SIZES]; /* images per second on 1, 2, 4 and 8 GPUs */
} PresetRow;

typedef struct {
    const char *name, *source, *replicas;
    PresetRow rows[6]; /* ended by an empty one, unless full */
} Preset;

/* From ResNet-MultiGPU/README.md of tensorpack/benchmarks. Its runs without XLA are ours without fusion. */
static const Preset presets[] = {
    {"tensorpack-2017",
     "tensorpack on Tesla P100s, TensorFlow 1.3",
     "1,2,4,8",
     {{{{"replicated", "fp32", "64", "gpu"}}, {228, 427, 802, 1612}},
      {{{"replicated", "fp32", "64", "cpu"}}, {228, 423, 785, 1579}},
      {{{"replicated", "fp32", "64", "python-queue"}}, {219, 415, 787, 1551}},
      {{{"parameter_server", "fp32", "64", "gpu"}}, {227, 428, 817, 1651}},
      {{{"parameter_server", "fp32", "64", "cpu"}}, {227, 418, 802, 1556}},
      {{{"parameter_server", "fp32", "64", "python-queue"}}, {223, 403, 787, 1574}}}},
    {"tensorpack-2019",
     "tensorpack on Tesla V100s, TensorFlow 1.13, with XLA where we fuse",
     "8",
     {{{{"horovod", "fp32", "64", "gpu"}, true}, {[3] = 2874}},
      {{{"replicated", "fp32", "64", "gpu"}, true}, {[3] = 2844}},
      {{{"replicated", "fp16", "64", "gpu"}, true}, {[3] = 5224}},
      {{{"replicated", "fp16", "128", "gpu"}, true}, {[3] = 5891}},
      {{{"replicated", "fp16", "128", "gpu"}, false}, {[3] = 9225}}}},
};

static const char *const preset_settings[][2] = {{"model", "resnet50-v1"},
                                                 {"image-size", "224"},
                                                 {"momentum", "0"},
                                                 {"weight-decay", "1e-4"},
                                                 {"local-parameter-device", "cpu"}};

typedef struct {
    const Preset *preset;
    bool is_published_work;
    WordList axes[AXIS_COUNT];
    SizeList ranks, replicas;
    int ranks_per_pipeline;
    ScalingSuite *suite;
} Expansion;

static convoy_status choose_ranks(const ScalingRequest *request, Expansion *expansion, convoy_error *err) {
    int size = request->cluster->size, pipeline = expansion->ranks_per_pipeline;
    SizeList *ranks = &expansion->ranks;
    CVY_TRY(cvy_sizes_parse("ranks", request->ranks, ranks, err));
    if (ranks->count == 0) { /* doubling within the first node, then by whole nodes */
        int node = (int)cvy_min(size, cvy_round_up(size / request->cluster->node_count, pipeline));
        cvy_sizes_add_doublings(ranks, pipeline, node);
        cvy_sizes_add_doublings(ranks, node, size);
    }
    for (int i = 0; i < ranks->count; i++) {
        if (ranks->items[i] > size)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "--ranks asks for %d, but the job has %d; use mpirun -np %d", ranks->items[i],
                            size, ranks->items[i]);
        if (ranks->items[i] % pipeline != 0)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "a pipeline takes %d ranks, and %d is no multiple of that", pipeline,
                            ranks->items[i]);
    }
    return CONVOY_OK;
}

static convoy_status read_lists(const ScalingRequest *request, const convoy_options *options,
                                Expansion *expansion, convoy_error *err) {
    bool is_launched = request->cluster->size > 1;
    int stages = (int)convoy_options_integer(options, "stages");
    expansion->ranks_per_pipeline =
        is_launched ? (int)cvy_ceil_div(stages, convoy_options_integer(options, "stages-per-rank")) : 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        CVY_TRY(cvy_words_parse(cvy_scaling_axis_options[axis], request->axes[axis], &expansion->axes[axis],
                                err));
    for (int i = 0; i < expansion->axes[AXIS_LOCATION].count; i++)
        if (strcmp(expansion->axes[AXIS_LOCATION].items[i], "zmq-serve") == 0)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "zmq-serve trains nothing; zmq-consume starts its own producer");
    const char *replicas = request->replicas   ? request->replicas
                           : is_launched       ? "1"
                           : expansion->preset ? expansion->preset->replicas
                                               : NULL;
    CVY_TRY(cvy_sizes_parse("replicas", replicas, &expansion->replicas, err));
    if (!replicas)
        cvy_sizes_add_doublings(&expansion->replicas, 1, (int)cvy_max(1, request->devices / stages));
    return choose_ranks(request, expansion, err);
}

static bool same_series(const ScalingSeries *a, const ScalingSeries *b) {
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (strcmp(a->values[axis], b->values[axis]) != 0)
            return false;
    return a->no_fuse == b->no_fuse;
}

static double published_rate(const Expansion *expansion, const ScalingSeries *series, int replicas) {
    for (int row = 0; expansion->is_published_work && row < CVY_COUNT_OF(presets[0].rows); row++)
        for (int size = 0; size < PUBLISHED_SIZES; size++)
            if (replicas == 1 << size && same_series(series, &expansion->preset->rows[row].series))
                return expansion->preset->rows[row].published[size];
    return 0;
}

static convoy_status add_cases(const Expansion *expansion, const ScalingSeries *series, convoy_error *err) {
    ScalingSuite *suite = expansion->suite;
    for (int64_t i = 0; i < suite->cases.count; i++)
        if (same_series(series, &suite->cases.items[i].series))
            return CONVOY_OK;
    for (int i = 0; i < expansion->ranks.count * expansion->replicas.count; i++) {
        ScalingCase added = {*series, expansion->ranks.items[i / expansion->replicas.count],
                             expansion->replicas.items[i % expansion->replicas.count]};
        added.replicas = added.ranks / expansion->ranks_per_pipeline * added.local_replicas;
        added.published_rate = published_rate(expansion, series, added.replicas);
        if (suite->cases.count == SCALING_MAX_CASES)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "the lists make more than %d cases; shorten them",
                            SCALING_MAX_CASES);
        if (!CVY_PUSH(suite->cases, added))
            return CVY_OUT_OF_MEMORY(err);
    }
    return CONVOY_OK;
}

/* Crosses the series with the lists of `axis` and the later ones. */
static convoy_status cross(const Expansion *expansion, ScalingSeries series, int axis, convoy_error *err) {
    if (axis == AXIS_COUNT)
        return add_cases(expansion, &series, err);
    const WordList *list = &expansion->axes[axis];
    for (int i = 0; i < cvy_max(1, list->count); i++) {
        if (list->count > 0)
            memcpy(series.values[axis], list->items[i], sizeof series.values[axis]);
        CVY_TRY(cross(expansion, series, axis + 1, err));
    }
    return CONVOY_OK;
}

static convoy_status take_preset(const char *name, convoy_options *options, Expansion *expansion,
                                 convoy_error *err) {
    for (int i = 0; i < CVY_COUNT_OF(presets); i++)
        if (strcmp(presets[i].name, name) == 0)
            expansion->preset = &presets[i];
    if (!expansion->preset)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--preset takes %s or %s, not '%s'", presets[0].name,
                        presets[1].name, name);
    expansion->suite->published_source = expansion->preset->source;
    for (int i = 0; i < CVY_COUNT_OF(preset_settings); i++)
        CVY_TRY(cvy_options_default(options, preset_settings[i][0], preset_settings[i][1], err));
    expansion->is_published_work = strcmp(convoy_options_text(options, "model"), "resnet50-v1") == 0 &&
                                   convoy_options_integer(options, "image-size") == 224 &&
                                   !convoy_options_text(options, "data");
    return CONVOY_OK;
}

convoy_status cvy_scaling_expand(const ScalingRequest *request, convoy_options *options, ScalingSuite *suite,
                                 convoy_error *err) {
    *suite = (ScalingSuite){0};
    Expansion expansion = {.suite = suite};
    ScalingRequest lists = *request;
    if (request->preset)
        CVY_TRY(take_preset(request->preset, options, &expansion, err));
    else if (!lists.axes[AXIS_STRATEGY])
        lists.axes[AXIS_STRATEGY] = "replicated,parameter_server,horovod,sharded";
    CVY_TRY(read_lists(&lists, options, &expansion, err));

    ScalingSeries plain = {.no_fuse = convoy_options_flag(options, "no-fuse")};
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        snprintf(plain.values[axis], sizeof plain.values[axis], "%s",
                 convoy_options_text(options, cvy_scaling_axis_options[axis]));
    if (!expansion.preset)
        return cross(&expansion, plain, 0, err);
    for (int row = 0; row < CVY_COUNT_OF(presets[0].rows); row++) {
        ScalingSeries series = expansion.preset->rows[row].series;
        series.no_fuse |= plain.no_fuse;
        if (series.values[0][0])
            CVY_TRY(cross(&expansion, series, 0, err));
    }
    return CONVOY_OK;
}

convoy_status cvy_scaling_apply(const ScalingCase *scaling_case, convoy_options *options, convoy_error *err) {
    const ScalingSeries *series = &scaling_case->series;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (axis != AXIS_LOCATION || !convoy_options_text(options, "data"))
            CVY_TRY(convoy_options_set(options, cvy_scaling_axis_options[axis], series->values[axis], err));
    char replicas[16];
    snprintf(replicas, sizeof replicas, "%d", scaling_case->local_replicas);
    CVY_TRY(convoy_options_set(options, "replicas", replicas, err));
    return convoy_options_set(options, "no-fuse", series->no_fuse ? "true" : "false", err);
}

double cvy_scaling_efficiency(const ScalingSuite *suite, const ScalingCase *scaling_case) {
    const ScalingCase *base = suite->cases.items;
    while (base < scaling_case &&
           (base->runs.count == 0 || !same_series(&base->series, &scaling_case->series)))
        base++;
    return (cvy_runs_median(&scaling_case->runs) / scaling_case->replicas) /
           (cvy_runs_median(&base->runs) / base->replicas);
}
