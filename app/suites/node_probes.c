#include "suites/node_probes.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "records/records.h"
#include "records/statistics.h"
#include "suites/probes.h"

typedef struct {
    NodeSuite *suite;
    NodeProbes *probes;
} Prober;

/* More is better for every probe. */
static void add_value(NodeProbes *probes, const char *name, double value, const char *unit) {
    int64_t index = 0;
    while (index < probes->count && strcmp(probes->items[index].name, name) != 0)
        index++;
    if (!isfinite(value) || (index == probes->count && !CVY_PUSH(*probes, (NodeProbe){""})))
        return;
    NodeProbe *probe = &probes->items[index];
    snprintf(probe->name, sizeof probe->name, "%s", name);
    snprintf(probe->unit, sizeof probe->unit, "%s", unit);
    if (probe->count < MAX_REPEATS)
        probe->values[probe->count++] = value;
}

static void put_probe(const Prober *prober, const char *quantity, const char *place, double value,
                      const char *unit) {
    char name[96];
    snprintf(name, sizeof name, "%s of %s", quantity, place);
    add_value(prober->probes, name, value, unit);
}

static bool succeeded(const Prober *prober, convoy_status status, const convoy_error *err) {
    if (status != CONVOY_OK)
        cvy_log(&prober->suite->child_log, CONVOY_LOG_WARNING, "a probe is left out: %s", err->message);
    return status == CONVOY_OK;
}

/* A short profiled run of the suite's own model, or NULL. */
static JsonValue *profile(const Prober *prober, int first, int count, const char *more_changes) {
    NodeSuite *suite = prober->suite;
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

void cvy_node_probe(NodeSuite *suite, NodeProbes *probes) {
    cvy_log(&suite->child_log, CONVOY_LOG_INFO, "probing matrix rate, memory, all-reduce and storage");
    Prober prober = {suite, probes};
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
}

JsonValue *cvy_node_examine_gpus(NodeSuite *suite, NodeProbes *probes, convoy_error *failure) {
    GpuList gpus = cvy_node_gpu_list(&suite->devices, 0, suite->devices.count);
    ChildRun run = {(const char *const[]){"suite", "gpus", "--gpu", gpus.text, NULL},
                    .timeout_seconds = convoy_options_number(suite->options, "timeout"), &suite->child_log};
    JsonValue *result = NULL;
    if (suite->devices.are_gpus)
        cvy_child_run(&run, &result, failure);
    CVY_EACH_IN_LIST (probe, result, "probes") {
        add_value(probes, cvy_json_get_string(probe, "name", "?"), cvy_json_get_number(probe, "value", NAN),
                  cvy_json_get_string(probe, "unit", ""));
    }
    return result;
}

void cvy_node_record_probes(NodeProbes *probes, JsonWriter *record) {
    cvy_json_begin_array(record, "probes");
    for (int64_t i = 0; i < probes->count; i++) {
        NodeProbe *probe = &probes->items[i];
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "name", probe->name);
        cvy_json_put_number(record, "value", cvy_median(probe->values, probe->count));
        cvy_json_put_number(record, "spread", cvy_spread(probe->values, probe->count));
        cvy_json_put_string(record, "unit", probe->unit);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
}
