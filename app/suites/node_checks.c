/* The result check and the probes of the node suite. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "suites/node.h"
#include "suites/probes.h"

/* Its second loss depends on every kernel of a step: forward, backward and update. */
#define CHECKED_JOB                                                                                          \
    "model=resnet20 image-size=16 classes=10 batch=4 seed=1 lr=0.002 warmup=0 steps=2 "                      \
    "static-loss-scale=true"

/* Rounding stays well within these, and a wrong kernel does not. */
static double loss_tolerance(const char *precision) {
    return strcmp(precision, "fp32") == 0 ? 1e-3 : 2e-2;
}

static convoy_status checked_loss(const NodeSuite *suite, int device, const char *precision,
                                  bool on_reference, double *loss, convoy_error *err) {
    const char *isa = convoy_options_text(suite->options, "isa");
    char changes[512];
    snprintf(changes, sizeof changes, CHECKED_JOB " precision=%s loss-scale=%d isa=%s convolutions=%s%s",
             precision, strcmp(precision, "fp16") == 0 ? 128 : 1, isa ? isa : "",
             convoy_options_text(suite->options, "convolutions"),
             on_reference ? " device=reference gpu=" : "");
    JsonValue *result;
    convoy_status status = cvy_node_bench(suite, NULL, changes, device, 1, &result, err);
    *loss = cvy_json_get_number(result, "loss", NAN);
    cvy_json_destroy(result);
    return status;
}

void cvy_node_check_results(const NodeSuite *suite, JsonWriter *record) {
    cvy_log(&suite->logger, CONVOY_LOG_INFO, "checking each device's results against the reference back end");
    convoy_error reference_failure = {0};
    double expected;
    checked_loss(suite, 0, "fp32", true, &expected, &reference_failure);
    cvy_json_begin_array(record, "checks");
    for (int i = 0; i < suite->devices.count * suite->precisions.count; i++) {
        int device = i / suite->precisions.count;
        const char *precision = suite->precisions.items[i % suite->precisions.count];
        convoy_error failure = reference_failure;
        double loss;
        checked_loss(suite, device, precision, false, &loss, &failure);
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "device", suite->devices.devices[device].name);
        cvy_json_put_string(record, "precision", precision);
        cvy_json_put_number(record, "loss", loss);
        cvy_json_put_number(record, "expected_loss", expected);
        cvy_json_put_bool(record, "passed", fabs(loss - expected) <= loss_tolerance(precision) * expected);
        if (failure.status != CONVOY_OK)
            cvy_json_put_string(record, "error", failure.message);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
}

typedef struct {
    const NodeSuite *suite;
    JsonWriter *record;
} Prober;

/* More is better for every probe. */
static void put_probe(const Prober *prober, const char *quantity, const char *place, double value,
                      const char *unit) {
    if (!isfinite(value))
        return;
    char name[96];
    snprintf(name, sizeof name, "%s of %s", quantity, place);
    cvy_json_begin_object(prober->record, NULL);
    cvy_json_put_string(prober->record, "name", name);
    cvy_json_put_number(prober->record, "value", value);
    cvy_json_put_string(prober->record, "unit", unit);
    cvy_json_end_object(prober->record);
}

static bool succeeded(const Prober *prober, convoy_status status, const convoy_error *err) {
    if (status != CONVOY_OK)
        cvy_log(&prober->suite->logger, CONVOY_LOG_WARNING, "a probe is left out: %s", err->message);
    return status == CONVOY_OK;
}

/* A short profiled run of the suite's own model, or NULL. */
static JsonValue *profile(const Prober *prober, int first, int count, const char *more_changes) {
    const NodeSuite *suite = prober->suite;
    char changes[256];
    snprintf(changes, sizeof changes, "profile=true data= fake-location= warmup=1 steps=2 precision=%s %s",
             suite->precisions.items[suite->precisions.count - 1], more_changes);
    JsonValue *result;
    convoy_error err;
    succeeded(prober, cvy_node_bench(suite, suite->options, changes, first, count, &result, &err), &err);
    return result;
}

/* The sum of `key` over the profile's ops whose names start with `prefix`. */
static double sum_ops(const JsonValue *result, const char *prefix, const char *key) {
    const JsonValue *ops = cvy_json_get(cvy_json_get(result, "profile"), "ops");
    double sum = 0;
    for (int64_t i = 0; ops && i < ops->count; i++)
        if (strncmp(cvy_json_get_string(&ops->items[i], "op", ""), prefix, strlen(prefix)) == 0)
            sum += cvy_json_get_number(&ops->items[i], key, 0);
    return sum;
}

/* The bytes of one fp32 value for each parameter, in each timed step. */
static double parameter_bytes(const JsonValue *result) {
    return 4 * cvy_json_get_number(cvy_json_get(result, "layout"), "parameters", NAN) *
           cvy_json_get_number(result, "steps", NAN);
}

static void probe_host_memory(const Prober *prober, const char *place, const cpu_set_t *cpus) {
    MemoryProbe memory;
    convoy_error err;
    if (!succeeded(prober, cvy_probe_memory(cpus, &memory, &err), &err))
        return;
    put_probe(prober, "memory bandwidth", place, memory.bytes_per_second * 1e-9, "GB/s");
    put_probe(prober, "free processor time", place, 100 * memory.cpu_share, "%");
}

static void probe_device(const Prober *prober, int index) {
    const NodeDevice *device = &prober->suite->devices.devices[index];
    JsonValue *result = profile(prober, index, 1, "optimizer=sgd momentum=0.9");
    put_probe(prober, "matrix rate", device->name,
              1e-9 * sum_ops(result, "conv", "flops") / sum_ops(result, "conv", "seconds"), "GFLOP/s");
    /* The update reads weights, gradients and momentum, and writes two of them. */
    if (prober->suite->devices.are_gpus)
        put_probe(prober, "memory bandwidth", device->name,
                  1e-9 * 5 * parameter_bytes(result) / sum_ops(result, "optimizer", "seconds"), "GB/s");
    else
        probe_host_memory(prober, device->name, &device->cpus);
    cvy_json_destroy(result);
}

void cvy_node_probe(const NodeSuite *suite, JsonWriter *record) {
    cvy_log(&suite->logger, CONVOY_LOG_INFO, "probing matrix rate, memory, all-reduce and storage");
    Prober prober = {suite, record};
    cvy_json_begin_array(record, "probes");
    for (int i = 0; i < suite->devices.count; i++)
        probe_device(&prober, i);
    if (suite->devices.are_gpus)
        probe_host_memory(&prober, "the host", &suite->devices.devices[0].cpus);
    if (suite->devices.count > 1) {
        /* With so small a batch, little of the wait is for a slower device's compute. */
        JsonValue *result =
            profile(&prober, 0, suite->devices.count, "variable-update=replicated batch=2 chunks=");
        put_probe(&prober, "all-reduce rate", "all devices",
                  1e-9 * parameter_bytes(result) /
                      cvy_json_get_number(result, "exposed_communication_seconds", NAN),
                  "GB/s");
        cvy_json_destroy(result);
    }
    StorageProbe storage;
    convoy_error err;
    if (succeeded(&prober, cvy_probe_storage(suite->storage_folder, &storage, &err), &err)) {
        put_probe(&prober, "write rate", "storage", storage.write_bytes_per_second * 1e-6, "MB/s");
        put_probe(&prober, "read rate", "storage", storage.read_bytes_per_second * 1e-6, "MB/s");
    }
    cvy_json_end_array(record);
}
