#include "compat/dialect.h"

#include <string.h>

#include "suites/node_devices.h"
#include "suites/settings.h"

const char *cvy_dialect_text(const Invocation *call, const char *name, const char *fallback) {
    const char *text = cvy_flag_text(call, name);
    return text && *text ? text : fallback;
}

bool cvy_dialect_switch(const Invocation *call, const char *name) {
    return strcmp(cvy_dialect_text(call, name, "false"), "true") == 0;
}

convoy_status cvy_dialect_set(Invocation *call, const char *option, const char *value, convoy_error *err) {
    return cvy_options_default(call->options, option, value, err);
}

convoy_status cvy_dialect_set_number(Invocation *call, const char *option, double value, convoy_error *err) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    return cvy_dialect_set(call, option, text, err);
}

convoy_status cvy_dialect_pass(Invocation *call, const char *flag, const char *option, const char *fallback,
                               convoy_error *err) {
    const char *value = cvy_dialect_text(call, flag, fallback);
    if (!value || cvy_dialect_set(call, option, value, err) == CONVOY_OK)
        return CONVOY_OK;
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s: %s", flag, err->message);
}

convoy_status cvy_dialect_choose_device(Invocation *call, int *gpu_count, convoy_error *err) {
    convoy_system system;
    convoy_system_describe(call->options, &system);
    const convoy_backend_status *cuda = cvy_system_gpus(&system);
    *gpu_count = cuda->usable ? cuda->device_count : 0;
    if (cuda->is_broken)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                        "this machine has an NVIDIA card, but convoy cannot use it: %s", cuda->problem);
    return cvy_dialect_set(call, "device", *gpu_count ? "cuda" : "cpu", err);
}

void cvy_dialect_warn_of_no_gpu(Invocation *call) {
    int64_t replicas = convoy_options_integer(call->options, "replicas") * call->console.ranks;
    if (call->console.rank == 0)
        cvy_warn(&call->console,
                 "this machine has no NVIDIA GPU: running %lld CPU replica%s instead, so these are not GPU "
                 "figures",
                 (long long)replicas, replicas == 1 ? "" : "s");
}
