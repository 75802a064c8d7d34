/* Cases run in this process, because MPI starts only once in it. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "frame/command.h"
#include "records/record.h"
#include "suites/node_devices.h"
#include "suites/once_log.h"
#include "suites/scaling.h"

enum { DEFAULT_MOST_CPU_REPLICAS = 8, MOST_ALL_REDUCE_BYTES = 256 << 20 };

typedef struct {
    Invocation *call;
    convoy_logger trainer_log;
    ScalingSuite suite;
    const char *out; /* on rank 0 */
    char model[64], device[256];
    int threads; /* of every replica in every case; 0 until the first has run */
} Experiment;

typedef struct {
    char text[160];
} CaseName;

static CaseName case_name(const ScalingCase *scaling_case) {
    const ScalingSeries *series = &scaling_case->series;
    CaseName name;
    snprintf(name.text, sizeof name.text, "%s-%s-b%s-%s%s-%dx%d", series->values[AXIS_STRATEGY],
             series->values[AXIS_PRECISION], series->values[AXIS_BATCH], series->values[AXIS_LOCATION],
             series->no_fuse ? "-unfused" : "", scaling_case->ranks, scaling_case->local_replicas);
    return name;
}

/* Otherwise the record of each case would hold the peak of the largest before it. */
static void forget_peak_memory(void) {
    FILE *file = fopen("/proc/self/clear_refs", "w");
    if (!file)
        return;
    fputs("5", file);
    fclose(file);
}

static convoy_status save_run(const Experiment *experiment, const ScalingCase *scaling_case,
                              const convoy_trainer *trainer, const convoy_cluster *cluster,
                              const BenchResult *result, convoy_error *err) {
    JsonWriter record = {0};
    cvy_record_begin(&record, "bench");
    cvy_json_put_string(&record, "suite", "scaling");
    cvy_json_put_integer(&record, "repeat", scaling_case->runs.count);
    cvy_record_bench(&record, trainer, cluster, result);
    convoy_status status = cvy_record_save(&record, experiment->out, case_name(scaling_case).text, err);
    cvy_json_discard(&record);
    return status;
}

static convoy_status measure(Experiment *experiment, ScalingCase *scaling_case, convoy_trainer *trainer,
                             convoy_cluster *cluster, convoy_error *err) {
    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    BenchRequest request = cvy_bench_request(trainer);
    BenchResult result;
    CVY_TRY(cvy_bench_run(trainer, &request, &result, err));
    if (scaling_case->runs.count == 0)
        CVY_TRY(convoy_cluster_measure_all_reduce(
            cluster, cvy_min(MOST_ALL_REDUCE_BYTES, info->layout.parameters * (int64_t)sizeof(float)),
            &scaling_case->all_reduce_bytes_per_second, err));

    convoy_rank_times overall = cvy_bench_overall(&result);
    cvy_runs_add(&scaling_case->runs, result.images_per_second, &overall);
    scaling_case->nodes = convoy_cluster_describe(cluster)->node_count;
    snprintf(scaling_case->transport, sizeof scaling_case->transport, "%s", info->transport);
    snprintf(experiment->model, sizeof experiment->model, "%s", info->layout.model);
    snprintf(experiment->device, sizeof experiment->device, "%s", info->device);
    experiment->threads = info->layout.threads;
    cvy_note(&experiment->call->console, "%s, run %d: %.2f images/s", case_name(scaling_case).text,
             scaling_case->runs.count, result.images_per_second);
    return experiment->out ? save_run(experiment, scaling_case, trainer, cluster, &result, err) : CONVOY_OK;
}

static convoy_status run_on(Experiment *experiment, ScalingCase *scaling_case, convoy_cluster *cluster,
                            convoy_error *err) {
    convoy_options *options;
    CVY_TRY(convoy_options_copy(experiment->call->options, &options, err));
    convoy_status status = cvy_scaling_apply(scaling_case, options, err);
    char threads[16];
    snprintf(threads, sizeof threads, "%d", experiment->threads);
    if (status == CONVOY_OK && experiment->threads > 0)
        status = convoy_options_set(options, "threads", threads, err);

    convoy_trainer_config config;
    convoy_trainer_config_init(&config, CONVOY_TASK_BENCH, options);
    config.cluster = cluster;
    config.logger = experiment->trainer_log;
    convoy_trainer *trainer = NULL;
    forget_peak_memory();
    if (status == CONVOY_OK)
        status = convoy_trainer_create(&config, &trainer, err);
    if (status == CONVOY_OK)
        status = measure(experiment, scaling_case, trainer, cluster, err);
    convoy_trainer_destroy(trainer);
    convoy_options_destroy(options);
    return status;
}

/* A lone process notes a failed case and goes on. Ranks cannot: a failure ends their cluster. */
static convoy_status run_case(Experiment *experiment, ScalingCase *scaling_case, convoy_error *err) {
    Invocation *call = experiment->call;
    if (scaling_case->runs.failure.status != CONVOY_OK)
        return CONVOY_OK;
    convoy_cluster *part;
    CVY_TRY(convoy_cluster_split(call->cluster, scaling_case->ranks, &part, err));
    convoy_status status = part ? run_on(experiment, scaling_case, part, err) : CONVOY_OK;
    if (status != CONVOY_OK && call->console.ranks > 1)
        convoy_cluster_abort(part, err);
    convoy_cluster_destroy(part);
    if (status == CONVOY_OK)
        return convoy_cluster_barrier(call->cluster, err);
    scaling_case->runs.failure = *err;
    if (call->console.ranks > 1 || (status == CONVOY_ERROR_USAGE && experiment->threads == 0))
        return status;
    cvy_warn(&call->console, "%s failed: %s", case_name(scaling_case).text, err->message);
    return CONVOY_OK;
}

/* Repeats take turns, so that a drift in the machine's speed touches all cases alike. The largest case comes
 * first: its threads for each replica are then kept for the rest, and what does not fit shows early. */
static convoy_status run_cases(Experiment *experiment, int64_t repeats, convoy_error *err) {
    int64_t count = experiment->suite.cases.count;
    Progress progress = cvy_progress_start(&experiment->call->console, "run", 0, count * repeats);
    for (int64_t run = 0; run < count * repeats; run++) {
        ScalingCase *scaling_case = &experiment->suite.cases.items[count - 1 - run % count];
        cvy_progress_update(&progress, run, "starting %s", case_name(scaling_case).text);
        CVY_TRY(run_case(experiment, scaling_case, err));
    }
    cvy_progress_end(&progress);
    return CONVOY_OK;
}

static void record_case(JsonWriter *json, const ScalingCase *scaling_case, double efficiency) {
    const ScalingSeries *series = &scaling_case->series;
    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "variable_update", series->values[AXIS_STRATEGY]);
    cvy_json_put_string(json, "precision", series->values[AXIS_PRECISION]);
    cvy_json_put_integer(json, "batch", strtoll(series->values[AXIS_BATCH], NULL, 10));
    cvy_json_put_string(json, "fake_location", series->values[AXIS_LOCATION]);
    cvy_json_put_bool(json, "no_fuse", series->no_fuse);
    cvy_json_put_integer(json, "ranks", scaling_case->ranks);
    cvy_json_put_integer(json, "replicas", scaling_case->replicas);
    cvy_runs_record(json, &scaling_case->runs);
    cvy_json_put_number(json, "efficiency", efficiency);
    if (scaling_case->runs.count > 0) {
        cvy_json_put_integer(json, "nodes", scaling_case->nodes);
        cvy_json_put_string(json, "transport", scaling_case->transport);
    }
    if (scaling_case->all_reduce_bytes_per_second > 0)
        cvy_json_put_number(json, "all_reduce_bytes_per_second", scaling_case->all_reduce_bytes_per_second);
    if (scaling_case->published_rate > 0)
        cvy_json_put_number(json, "published_images_per_second", scaling_case->published_rate);
    cvy_json_end_object(json);
}

static ShortText cell(double value, int decimals, const char *unit) {
    ShortText text = {"-"};
    if (isfinite(value))
        snprintf(text.text, sizeof text.text, "%.*f%s", decimals, value, unit);
    return text;
}

static void print_case(const Experiment *experiment, const ScalingCase *scaling_case, double efficiency) {
    Console *console = &experiment->call->console;
    const ScalingSeries *series = &scaling_case->series;
    const convoy_rank_times *times = &scaling_case->runs.times;
    bool is_real = convoy_options_text(experiment->call->options, "data");
    cvy_print(
        console, "%-16s %-9s %5s %-14s %-5s %5d %8d %10s %6s %10s %6s %6s", series->values[AXIS_STRATEGY],
        series->values[AXIS_PRECISION], series->values[AXIS_BATCH],
        is_real ? "real" : series->values[AXIS_LOCATION], series->no_fuse ? "no" : "yes", scaling_case->ranks,
        scaling_case->replicas, cell(cvy_runs_median(&scaling_case->runs), 2, "").text,
        cell(100 * cvy_runs_spread(&scaling_case->runs), 1, "%").text, cell(100 * efficiency, 1, "%").text,
        cell(100 * times->communication_seconds / times->seconds, 1, "%").text,
        cell(100 * times->input_seconds / times->seconds, 1, "%").text);
    if (experiment->suite.published_source)
        cvy_print(console, " %9s",
                  cell(scaling_case->published_rate > 0 ? scaling_case->published_rate : NAN, 0, "").text);
    if (scaling_case->all_reduce_bytes_per_second > 0)
        cvy_print(console, "  all-reduce %.2f GB/s, %s", scaling_case->all_reduce_bytes_per_second * 1e-9,
                  scaling_case->transport);
    cvy_print(console, "%s\n", scaling_case->runs.failure.status != CONVOY_OK ? "  failed" : "");
}

static void report(const Experiment *experiment, int64_t repeats) {
    Invocation *call = experiment->call;
    const ScalingSuite *suite = &experiment->suite;
    if (experiment->threads > 0)
        cvy_print(&call->console, "%s on %s. Measured: the median of %" PRId64 " run%s of each case.\n",
                  experiment->model, experiment->device, repeats, repeats == 1 ? "" : "s");
    if (suite->published_source)
        cvy_print(&call->console, "Published: %s.\n", suite->published_source);
    cvy_print(&call->console, "\n%-16s %-9s %5s %-14s %-5s %5s %8s %10s %6s %10s %6s %6s%s\n", "strategy",
              "precision", "batch", "input", "fused", "ranks", "replicas", "images/s", "spread", "efficiency",
              "comm", "wait", suite->published_source ? " published" : "");
    cvy_json_put_string(&call->result, "model", experiment->model);
    cvy_json_put_string(&call->result, "device", experiment->device);
    cvy_json_put_integer(&call->result, "threads", experiment->threads);
    cvy_json_put_integer(&call->result, "repeats", repeats);
    cvy_json_put_string(&call->result, "published_source", suite->published_source);
    cvy_json_begin_array(&call->result, "cases");
    for (int64_t i = 0; i < suite->cases.count; i++) {
        double efficiency = cvy_scaling_efficiency(suite, &suite->cases.items[i]);
        print_case(experiment, &suite->cases.items[i], efficiency);
        record_case(&call->result, &suite->cases.items[i], efficiency);
    }
    cvy_json_end_array(&call->result);
    cvy_json_put_string(&call->result, "input",
                        convoy_options_text(call->options, "data") ? "real" : "synthetic");
    cvy_record_config(&call->result, call->options, CONVOY_TASK_BENCH);
    cvy_record_system(&call->result, call->options, call->cluster);
}

static int usable_devices(const convoy_options *options) {
    int named_gpus = convoy_options_list(options, "gpu", NULL, 0);
    if (named_gpus > 0)
        return named_gpus;
    convoy_system system;
    convoy_system_describe(options, &system);
    const char *device = convoy_options_text(options, "device");
    bool may_take_gpu = strcmp(device, "auto") == 0 || strcmp(device, "cuda") == 0;
    if (may_take_gpu && cvy_system_gpus(&system)->usable)
        return cvy_system_gpus(&system)->device_count;
    int64_t threads = cvy_max(1, convoy_options_integer(options, "threads"));
    return (int)cvy_min(DEFAULT_MOST_CPU_REPLICAS, system.cores / threads);
}

static convoy_status run_experiment(Experiment *experiment, int64_t repeats, convoy_error *err) {
    Invocation *call = experiment->call;
    ScalingRequest request = {.preset = cvy_flag_text(call, "preset"),
                              .replicas = cvy_flag_text(call, "replicas"),
                              .ranks = cvy_flag_text(call, "ranks"),
                              .devices = usable_devices(call->options),
                              .cluster = convoy_cluster_describe(call->cluster)};
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        request.axes[axis] = cvy_flag_text(call, cvy_scaling_axis_options[axis]);
    if (request.axes[AXIS_LOCATION] && convoy_options_text(call->options, "data"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--data and --fake-location both name the input; give one");
    CVY_TRY(cvy_scaling_expand(&request, call->options, &experiment->suite, err));
    if (experiment->out)
        CVY_TRY(cvy_record_prepare_folder(experiment->out, err));
    CVY_TRY(run_cases(experiment, repeats, err));
    report(experiment, repeats);
    if (experiment->out)
        CVY_TRY(cvy_record_save(&call->result, experiment->out, "scaling", err));
    for (int64_t i = 0; i < experiment->suite.cases.count; i++) {
        const ScalingCase *scaling_case = &experiment->suite.cases.items[i];
        if (scaling_case->runs.failure.status != CONVOY_OK)
            return CVY_FAIL(err, scaling_case->runs.failure.status, "not every case ran; %s: %s",
                            case_name(scaling_case).text, scaling_case->runs.failure.message);
    }
    return CONVOY_OK;
}

static convoy_status run_scaling(Invocation *call, convoy_error *err) {
    int64_t repeats = 3;
    CVY_TRY(cvy_flag_integer(call, "repeats", 1, MAX_REPEATS, &repeats, err));
    if (convoy_options_text(call->options, "trace") || convoy_options_flag(call->options, "profile"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--trace and --profile describe one run; give them to bench");
    CVY_TRY(cvy_invocation_join(call, err));
    OnceLog once;
    Experiment experiment = {call, cvy_once_logger(&once, call->logger),
                             .out = call->console.rank == 0 ? cvy_flag_text(call, "out") : NULL};
    convoy_status status = run_experiment(&experiment, repeats, err);
    free(experiment.suite.cases.items);
    return status;
}

const Command cvy_command_suite_scaling = {
    .name = "suite scaling",
    .summary = "Measure how training scales with replicas, for each update strategy",
    .details =
        "It runs a bench for every combination of the lists, which are separated by commas. All replicas\n"
        "get as many threads as those of the largest case. Under an MPI launcher it covers 1, 2, 4, ...\n"
        "ranks of the first node and then whole nodes, and measures the all-reduce bandwidth of each.",
    .example = "convoy suite scaling --replicas 1,2 --batch 16 --steps 5 --out results",
    .tasks = CONVOY_TASK_BENCH,
    .flags =
        (const Flag[]){
            {"preset", "NAME",
             "The published rows of tensorpack-2017 or tensorpack-2019; other flags override it"},
            {"replicas", "LIST",
             "Replicas in each process [1, 2, 4, ... up to the GPUs or 8 cores; 1 under MPI]"},
            {"ranks", "LIST", "How many of the launcher's ranks take part [1, 2, 4, ... up to all]"},
            {"variable-update", "LIST", "Update strategies [replicated,parameter_server,horovod,sharded]"},
            {"precision", "LIST", "Of fp32, tf32, bf16 and fp16 [fp32]"},
            {"batch", "LIST", "Images of each replica in a step [32]"},
            {"fake-location", "LIST", "Of gpu, cpu, python-queue, python-dataset and zmq-consume [gpu]"},
            {"repeats", "N", "Runs of each case [3]"},
            {"out", "DIR", "Write the record of each run, and the summary, into this folder"},
            {NULL}},
    .run = run_scaling,
};
