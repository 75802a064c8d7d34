#include "suites/node_devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/resources.h"
#include "base/sizes.h"

static const char *fact(const convoy_system *system, const char *key) {
    for (int i = 0; i < system->fact_count; i++)
        if (strcmp(system->facts[i].key, key) == 0)
            return system->facts[i].value;
    return "";
}

const convoy_backend_status *cvy_system_gpus(const convoy_system *system) {
    static const convoy_backend_status none = {"cuda", .problem = "this build has no CUDA back end"};
    for (int i = 0; i < system->backend_count; i++)
        if (strcmp(system->backends[i].name, "cuda") == 0)
            return &system->backends[i];
    return &none;
}

static void list_gpus(const convoy_options *options, const convoy_system *system, int present,
                      NodeDevices *found) {
    double named[MAX_NODE_DEVICES];
    int named_count = convoy_options_list(options, "gpu", named, MAX_NODE_DEVICES);
    found->backend = "cuda";
    found->are_gpus = true;
    found->has_tf32 = strtol(fact(system, "gpu_capability"), NULL, 10) >= 8;
    snprintf(found->hardware, sizeof found->hardware, "%s", fact(system, "gpu"));
    found->count = (int)cvy_min(MAX_NODE_DEVICES, named_count > 0 ? named_count : present);
    for (int i = 0; i < found->count; i++) {
        NodeDevice *device = &found->devices[i];
        device->gpu = named_count > 0 ? (int)named[i] : i;
        snprintf(device->name, sizeof device->name, "GPU %d", device->gpu);
        sched_getaffinity(0, sizeof device->cpus, &device->cpus);
    }
}

static bool is_on_numa_node(int cpu, int node) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/node%d", cpu, node);
    return access(path, F_OK) == 0;
}

static void list_numa_nodes(const Cores *cores, NodeDevices *found) {
    for (int node = 0; node < MAX_NODE_DEVICES; node++) {
        NodeDevice *device = &found->devices[found->count];
        for (int i = 0; i < cores->count; i++)
            if (is_on_numa_node(cores->cpus[i].cpu, node))
                CPU_SET(cores->cpus[i].cpu, &device->cpus);
        snprintf(device->name, sizeof device->name, "NUMA node %d", node);
        found->count += CPU_COUNT(&device->cpus) > 0;
    }
}

static void divide_cores(const Cores *cores, int parts, NodeDevices *found) {
    found->count = parts;
    for (int part = 0; part < parts; part++) {
        NodeDevice *device = &found->devices[part];
        snprintf(device->name, sizeof device->name, "core group %d", part);
        for (int64_t i = cvy_share_begin(cores->count, parts, part);
             i < cvy_share_begin(cores->count, parts, part + 1); i++)
            CPU_SET(cores->cpus[i].cpu, &device->cpus);
    }
}

static convoy_status list_processors(int parts, NodeDevices *found, convoy_error *err) {
    Cores cores;
    CpuMask mask = cvy_cpu_mask();
    cvy_cores_share("", &mask, 1, 0, &cores);
    if (parts > cores.count)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--cpu-devices is %d, but this process has %d processors",
                        parts, cores.count);
    if (parts == 0)
        list_numa_nodes(&cores, found);
    if (found->count == 0)
        divide_cores(&cores, (int)cvy_max(1, parts), found);
    return CONVOY_OK;
}

convoy_status cvy_node_devices_find(const convoy_options *options, int cpu_parts, NodeDevices *found,
                                    convoy_error *err) {
    const char *asked = convoy_options_text(options, "device");
    bool is_auto = strcmp(asked, "auto") == 0;
    bool needs_gpu = strcmp(asked, "cuda") == 0 || (is_auto && convoy_options_text(options, "gpu"));
    *found = (NodeDevices){.backend = strcmp(asked, "reference") == 0 ? "reference" : "cpu"};
    convoy_system system;
    convoy_system_describe(options, &system);
    const convoy_backend_status *cuda = cvy_system_gpus(&system);
    if ((is_auto || needs_gpu) && cuda->usable) {
        list_gpus(options, &system, cuda->device_count, found);
        return CONVOY_OK;
    }
    /* A node whose GPUs are broken must not pass on the strength of its processors. */
    if (needs_gpu || (is_auto && cuda->is_broken))
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED, "%s", cuda->problem);
    snprintf(found->hardware, sizeof found->hardware, "%s", system.processor);
    return list_processors(cpu_parts, found, err);
}

GpuList cvy_node_gpu_list(const NodeDevices *devices, int first, int count) {
    GpuList list = {""};
    for (int i = 0, used = 0; devices->are_gpus && i < count; i++)
        used += snprintf(list.text + used, sizeof list.text - (size_t)used, "%s%d", i ? "," : "",
                         devices->devices[first + i].gpu);
    return list;
}
