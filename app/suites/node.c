#include "suites/node.h"

#include <stdio.h>
#include <string.h>

convoy_status cvy_node_bench(NodeSuite *suite, const convoy_options *options, const char *changes, int first,
                             int count, JsonValue **result, convoy_error *err) {
    *result = NULL;
    bool uses_device = !strstr(changes, "device=reference");
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int i = first; i < first + count; i++) {
        if (suite->has_hung[i])
            return CVY_FAIL(err, CONVOY_ERROR_PEER, "%s hung in an earlier run",
                            suite->devices.devices[i].name);
        CPU_OR(&cpus, &cpus, &suite->devices.devices[i].cpus);
    }
    convoy_options *changed;
    CVY_TRY(cvy_options_derive(options, &changed, err, "device=%s gpu=%s replicas=%d %s",
                               suite->devices.backend, cvy_node_gpu_list(&suite->devices, first, count).text,
                               count, changes));
    ChildRun run = {(const char *const[]){"bench", NULL}, changed, &cpus,
                    convoy_options_number(suite->options, "timeout"), &suite->child_log};
    convoy_status status = cvy_child_run(&run, result, err);
    suite->has_hung[first] = status == CONVOY_ERROR_PEER && count == 1 && uses_device;
    convoy_options_destroy(changed);
    return status;
}
