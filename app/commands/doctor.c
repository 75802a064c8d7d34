#include "base/sizes.h"
#include "frame/command.h"
#include "records/record.h"

static void print_machine(Console *console, const convoy_system *system) {
    cvy_print(console, "convoy %s on %s (%s)\n", convoy_version(), system->host, system->os);
    cvy_print(console, "  %-18s %s\n", "processor", system->processor);
    cvy_print(console, "  %-18s %s\n", "isa", system->isa);
    cvy_print(console, "  %-18s %d usable of %d\n", "cores", system->cores, system->online_cores);
    cvy_print(console, "  %-18s %s available of %s\n", "memory",
              cvy_bytes_text(system->available_memory_bytes).text,
              cvy_bytes_text(system->total_memory_bytes).text);
    for (int i = 0; i < system->fact_count; i++)
        cvy_print(console, "  %-18s %s\n", system->facts[i].key, system->facts[i].value);
}

static void report_backends(Invocation *call, const convoy_system *system) {
    cvy_print(&call->console, "\nBack ends\n");
    cvy_json_begin_array(&call->result, "unusable_backends");
    for (int i = 0; i < system->backend_count; i++) {
        const convoy_backend_status *backend = &system->backends[i];
        if (backend->usable) {
            cvy_print(&call->console, "  %-18s usable", backend->name);
            if (backend->device_count > 1)
                cvy_print(&call->console, ", %d devices", backend->device_count);
            cvy_print(&call->console, "\n");
            continue;
        }
        cvy_print(&call->console, "  %-18s not usable: %s\n", backend->name, backend->problem);
        cvy_json_begin_object(&call->result, NULL);
        cvy_json_put_string(&call->result, "name", backend->name);
        cvy_json_put_string(&call->result, "problem", backend->problem);
        cvy_json_end_object(&call->result);
    }
    cvy_json_end_array(&call->result);
}

static void report_features(Invocation *call, const convoy_system *system) {
    bool any_missing = false;
    cvy_print(&call->console, "\nFeatures\n");
    cvy_json_begin_array(&call->result, "missing_features");
    for (int i = 0; i < system->feature_count; i++) {
        const convoy_feature *feature = &system->features[i];
        if (feature->built_in) {
            cvy_print(&call->console, "  %-18s built in\n", feature->name);
            continue;
        }
        any_missing = true;
        cvy_print(&call->console, "  %-18s missing: %s (needs %s)\n", feature->name, feature->without,
                  feature->package);
        cvy_json_begin_object(&call->result, NULL);
        cvy_json_put_string(&call->result, "name", feature->name);
        cvy_json_put_string(&call->result, "without", feature->without);
        cvy_json_put_string(&call->result, "package", feature->package);
        cvy_json_end_object(&call->result);
    }
    cvy_json_end_array(&call->result);
    if (any_missing)
        cvy_print(&call->console,
                  "\nInstall what is missing (`make deps` installs the libraries), then run `make`.\n");
}

static convoy_status run_doctor(Invocation *call, convoy_error *err) {
    (void)err;
    convoy_system system;
    convoy_system_describe(call->options, &system);
    print_machine(&call->console, &system);
    cvy_record_machine(&call->result, &system);
    report_backends(call, &system);
    report_features(call, &system);
    return CONVOY_OK;
}

const Command cvy_command_doctor = {
    .name = "doctor",
    .summary = "Say what this build and this machine can do, and what is missing",
    .example = "convoy doctor --json",
    .options = (const char *const[]){"isa", "gpu", NULL},
    .run = run_doctor,
};
