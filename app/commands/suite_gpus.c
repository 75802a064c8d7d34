#include <stdlib.h>
#include <string.h>

#include "frame/command.h"
#include "frame/words.h"
#include "suites/node_devices.h"
#include "suites/settings.h"

enum { COPY_BYTES = 32 << 20, HOST = -1 };

/* Facts of the CUDA back end, after their gpu_. All but the last are counts. */
static const char health_facts[] =
    "ecc_corrected|ecc_uncorrected|remapped_rows|remap_pending|remap_failed|pcie_width|"
    "pcie_width_limit|pcie_generation|pcie_generation_limit|nvlinks|temperature|throttling";

typedef struct {
    char name[96];
    double gigabytes_per_second;
} CopyRate;

typedef CVY_ARRAY(CopyRate) CopyRates;

static convoy_status time_copy(Invocation *call, int from, int to, CopyRates *rates, convoy_error *err) {
    CopyRate rate;
    if (from != HOST && to != HOST)
        snprintf(rate.name, sizeof rate.name, "peer bandwidth of GPU %d to GPU %d", from, to);
    else
        snprintf(rate.name, sizeof rate.name, "%s bandwidth of GPU %d",
                 from == HOST ? "host-to-device" : "device-to-host", from == HOST ? to : from);
    CVY_TRY(convoy_system_measure_copy(from, to, COPY_BYTES, &rate.gigabytes_per_second, err));
    rate.gigabytes_per_second *= 1e-9;
    cvy_print(&call->console, "  %-40s %.2f GB/s\n", rate.name, rate.gigabytes_per_second);
    return CVY_PUSH(*rates, rate) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status report_health(Invocation *call, const NodeDevice *device, convoy_error *err) {
    convoy_options *options;
    convoy_system system;
    CVY_TRY(cvy_options_derive(NULL, &options, err, "gpu=%d", device->gpu));
    convoy_system_describe(options, &system);
    convoy_options_destroy(options);
    if (!cvy_system_gpus(&system)->usable)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "%s: %s", device->name, cvy_system_gpus(&system)->problem);
    cvy_json_begin_object(&call->result, NULL);
    cvy_json_put_string(&call->result, "device", device->name);
    for (const convoy_fact *fact = system.facts; fact < system.facts + system.fact_count; fact++) {
        const char *key = fact->key + strlen("gpu_");
        if (strncmp(fact->key, "gpu_", strlen("gpu_")) != 0 || cvy_word_index(health_facts, key) < 0)
            continue;
        cvy_print(&call->console, "  %-40s %s\n", key, fact->value);
        if (strcmp(key, "throttling") == 0)
            cvy_json_put_string(&call->result, key, fact->value);
        else
            cvy_json_put_integer(&call->result, key, strtoll(fact->value, NULL, 10));
    }
    cvy_json_end_object(&call->result);
    return CONVOY_OK;
}

static convoy_status examine(Invocation *call, CopyRates *rates, convoy_error *err) {
    NodeDevices gpus;
    CVY_TRY(convoy_options_set(call->options, "device", "cuda", err));
    CVY_TRY(cvy_node_devices_find(call->options, 0, &gpus, err));
    cvy_json_begin_array(&call->result, "gpus");
    for (int i = 0; i < gpus.count; i++) {
        int gpu = gpus.devices[i].gpu;
        cvy_note(&call->console, "examining GPU %d", gpu);
        cvy_print(&call->console, "GPU %d\n", gpu);
        for (int other = i + 1; other < gpus.count; other++)
            if (gpus.devices[other].gpu != gpu)
                CVY_TRY(time_copy(call, gpu, gpus.devices[other].gpu, rates, err));
        /* Last, so that the PCIe link is still awake when its state is read. */
        CVY_TRY(time_copy(call, gpu, HOST, rates, err));
        CVY_TRY(time_copy(call, HOST, gpu, rates, err));
        CVY_TRY(report_health(call, &gpus.devices[i], err));
    }
    cvy_json_end_array(&call->result);
    return CONVOY_OK;
}

static convoy_status run_gpus(Invocation *call, convoy_error *err) {
    CopyRates rates = {0};
    convoy_status status = examine(call, &rates, err);
    cvy_json_begin_array(&call->result, "probes");
    for (int64_t i = 0; i < rates.count; i++) {
        cvy_json_begin_object(&call->result, NULL);
        cvy_json_put_string(&call->result, "name", rates.items[i].name);
        cvy_json_put_number(&call->result, "value", rates.items[i].gigabytes_per_second);
        cvy_json_put_string(&call->result, "unit", "GB/s");
        cvy_json_end_object(&call->result);
    }
    cvy_json_end_array(&call->result);
    free(rates.items);
    return status;
}

const Command cvy_command_suite_gpus = {
    .name = "suite gpus",
    .summary = "Read each GPU's health, and time copies to and between them",
    .details =
        "`suite node` runs it before and after its other work, and judges the readings. It has been tested "
        "only against a stand-in for NVML, and has not met a card.",
    .example = "convoy suite gpus --gpu 0,1",
    .options = (const char *const[]){"gpu", NULL},
    .run = run_gpus,
};
