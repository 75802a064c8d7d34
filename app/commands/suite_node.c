#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "commands/reporting.h"
#include "convoy/plan.h"
#include "records/record.h"
#include "suites/inventory.h"
#include "suites/node_cases.h"
#include "suites/node_probes.h"
#include "suites/once_log.h"
#include "suites/runs.h"

static const char *storage_folder(const Invocation *call) {
    static const char *const variables[] = {"SGE_LOCALDIR", "PBS_LOCALDIR", "SLURM_TMPDIR", "TMPDIR"};
    const char *folder = cvy_flag_text(call, "storage");
    for (int i = 0; (!folder || !folder[0]) && i < CVY_COUNT_OF(variables); i++)
        folder = getenv(variables[i]);
    return folder && folder[0] ? folder : "/tmp";
}

/* On GPUs the defaults are ABCI's; on processors they take a few minutes. */
static convoy_status choose_cases(Invocation *call, NodeSuite *suite, convoy_error *err) {
    const NodeDevices *devices = &suite->devices;
    bool gpus = devices->are_gpus;
    CVY_TRY(convoy_options_set(call->options, "device", devices->backend, err));
    CVY_TRY(cvy_options_default(call->options, "batch", gpus ? "256" : "32", err));
    CVY_TRY(cvy_options_default(call->options, "steps", gpus ? "100" : "5", err));
    CVY_TRY(cvy_options_default(call->options, "warmup", gpus ? "10" : "2", err));
    const char *precisions = cvy_flag_text(call, "precision");
    if (!precisions)
        precisions = !gpus ? "fp32,bf16" : devices->has_tf32 ? "tf32,fp16" : "fp32,fp16";
    CVY_TRY(cvy_words_parse("precision", precisions, &suite->precisions, err));
    CVY_TRY(cvy_sizes_parse("replicas", cvy_flag_text(call, "replicas"), &suite->counts, err));
    if (suite->counts.count == 0)
        cvy_sizes_add_doublings(&suite->counts, 1, devices->count);
    int most = suite->counts.items[suite->counts.count - 1];
    if (most > devices->count)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--replicas asks for %d devices, and this node has %d%s",
                        most, devices->count, gpus ? "" : "; --cpu-devices N divides its processors");
    return CONVOY_OK;
}

/* A mistake in the options is the user's, and must not be recorded as a failure of the node. */
static convoy_status check_options(const convoy_options *options, convoy_error *err) {
    if (convoy_options_text(options, "trace") || convoy_options_flag(options, "profile"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--trace and --profile describe one run; give them to bench");
    if (strcmp(convoy_options_text(options, "fake-location"), "zmq-serve") == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "zmq-serve trains nothing; zmq-consume starts its own producer");
    convoy_options *alone;
    CVY_TRY(cvy_options_derive(options, &alone, err, "gpu="));
    convoy_plan *plan;
    convoy_status status = convoy_plan_create(alone, NULL, &plan, err);
    convoy_plan_destroy(plan);
    convoy_options_destroy(alone);
    return status == CONVOY_ERROR_USAGE ? status : CONVOY_OK;
}

static void record_node(Invocation *call, const NodeSuite *suite, int64_t expected_devices) {
    JsonWriter *record = &call->result;
    cvy_json_begin_array(record, "devices");
    for (int i = 0; i < suite->devices.count; i++) {
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "name", suite->devices.devices[i].name);
        cvy_json_put_integer(record, "cores", CPU_COUNT(&suite->devices.devices[i].cpus));
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
    if (expected_devices > 0)
        cvy_json_put_integer(record, "expected_devices", expected_devices);
    cvy_json_put_integer(record, "repeats", suite->repeats);
    cvy_json_put_string(record, "input", convoy_options_text(call->options, "data") ? "real" : "synthetic");
    cvy_json_put_string(record, "storage", suite->storage_folder);
    cvy_record_inventory(record, "");
    cvy_record_config(record, call->options, CONVOY_TASK_BENCH);
    cvy_record_system(record, call->options, NULL);
}

static convoy_status measure(NodeSuite *suite, double duration, ResultChecks *checks, NodeProbes *probes,
                             JsonWriter *record, convoy_error *err) {
    CVY_TRY(cvy_node_check(suite, checks, err));
    for (int i = 0; i < suite->repeats; i++)
        cvy_node_probe(suite, probes);
    double full_rate;
    CVY_TRY(cvy_node_time_cases(suite, record, &full_rate, err));
    if (duration > 0)
        CVY_TRY(cvy_node_endure(suite, checks, full_rate, duration, record, err));
    CVY_TRY(cvy_node_check(suite, checks, err));
    cvy_node_record_checks(suite, checks, record);
    return CONVOY_OK;
}

/* The GPUs' health is read around all the rest. */
static convoy_status run_parts(NodeSuite *suite, double duration, JsonWriter *record, convoy_error *err) {
    ResultChecks checks = {0};
    NodeProbes probes = {0};
    convoy_error unread = {0};
    JsonValue *before = cvy_node_examine_gpus(suite, &probes, &unread);
    convoy_status status = measure(suite, duration, &checks, &probes, record, err);
    JsonValue *after = cvy_node_examine_gpus(suite, &probes, &unread);
    cvy_node_record_probes(&probes, record);
    if (suite->devices.are_gpus) {
        cvy_json_begin_object(record, "health");
        cvy_json_put_value(record, "before", cvy_record_list(before, "gpus"));
        cvy_json_put_value(record, "after", cvy_record_list(after, "gpus"));
        if (unread.status != CONVOY_OK)
            cvy_json_put_string(record, "error", unread.message);
        cvy_json_end_object(record);
    }
    cvy_json_destroy(before);
    cvy_json_destroy(after);
    free(checks.items);
    free(probes.items);
    return status;
}

static convoy_status conclude(Invocation *call, Reporting *reporting, convoy_error *err) {
    char name[160] = "node-";
    gethostname(name + strlen(name), HOST_NAME_BYTES);
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-.", *at))
            *at = '_';
    return cvy_reporting_conclude(call, reporting, name, err);
}

static convoy_status examine_node(Invocation *call, Reporting *reporting, convoy_error *err) {
    int64_t repeats = 3, cpu_devices = 0;
    double duration = 0;
    CVY_TRY(cvy_flag_integer(call, "repeats", 1, MAX_REPEATS, &repeats, err));
    CVY_TRY(cvy_flag_integer(call, "cpu-devices", 1, MAX_NODE_DEVICES, &cpu_devices, err));
    CVY_TRY(cvy_flag_duration(call, "duration", &duration, err));
    CVY_TRY(cvy_reporting_start(call, reporting, err));
    OnceLog once;
    NodeSuite suite = {call->options, .repeats = (int)repeats, .storage_folder = storage_folder(call),
                       .logger = call->logger, .child_log = cvy_once_logger(&once, call->logger)};
    CVY_TRY(cvy_node_devices_find(call->options, (int)cpu_devices, &suite.devices, err));
    CVY_TRY(choose_cases(call, &suite, err));
    CVY_TRY(check_options(call->options, err));
    if (cvy_flag_text(call, "out"))
        CVY_TRY(cvy_record_prepare_folder(cvy_flag_text(call, "out"), err));

    cvy_note(&call->console, "%s, batch %s, %s steps, on %s (%s): %s%s%s",
             convoy_options_text(call->options, "model"), convoy_options_text(call->options, "batch"),
             convoy_options_text(call->options, "steps"), suite.devices.hardware, suite.devices.backend,
             suite.devices.devices[0].name, suite.devices.count > 1 ? " to " : "",
             suite.devices.count > 1 ? suite.devices.devices[suite.devices.count - 1].name : "");
    CVY_TRY(run_parts(&suite, duration, &call->result, err));
    if (cpu_devices > 0)
        cvy_json_put_integer(&call->result, "cpu_devices", cpu_devices);
    record_node(call, &suite, reporting->rules.expected_devices);
    return conclude(call, reporting, err);
}

static convoy_status run_node(Invocation *call, convoy_error *err) {
    Reporting reporting = {0};
    convoy_status status = examine_node(call, &reporting, err);
    cvy_reporting_release(&reporting);
    return status;
}

const Command cvy_command_suite_node = {
    .name = "suite node",
    .summary = "Say whether this node performs as it should",
    .details =
        "It checks each device's results, probes the node, and times training on 1, 2, 4, ... devices and on "
        "each alone. A device is a GPU, or else a NUMA node. On GPUs it runs 100 steps of batch 256, as ABCI "
        "does; on "
        "processors 5 steps of batch 32. A run with no progress for --timeout has hung. Exit status 3 is a "
        "failure, or an "
        "inconclusive result where a comparison was asked for.",
    .example = "convoy suite node --expect-devices 8 --baseline accepted --out results",
    .tasks = CONVOY_TASK_BENCH,
    .flags =
        (const Flag[]){
            {"precision", "LIST", "[tf32,fp16 on GPUs; fp32,fp16 on older ones; fp32,bf16 on processors]"},
            {"replicas", "LIST", "Device counts [1, 2, 4, ... up to all]"},
            {"repeats", "N", "Runs of each case and probe [3]"},
            {"duration", "TIME", "A burn-in: repeat the largest case and the checks for 90s, 10m or 2h"},
            {"cpu-devices", "N", "Divide the processors into N devices, rather than by NUMA node"},
            {"storage", "DIR", "The folder whose disk is probed [the scheduler's local one, or /tmp]"},
            {"out", "DIR", "Write the record into this folder, as node-HOST.json"},
            CVY_VERDICT_FLAGS,
            CVY_DEVICES_FLAG,
            {NULL}},
    .run = run_node,
};
