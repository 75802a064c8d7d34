#include "base/sizes.h"
#include "convoy/self_test.h"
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

typedef struct {
    Invocation *call;
    int counts[3]; /* by outcome */
    char first_failure[sizeof(((convoy_error *)0)->message)];
} CheckTally;

static const char *const outcomes[] = {"passed", "failed", "skipped"};

/* At once, since a later check may hang or crash. */
static void report_check(void *user, const convoy_check *check) {
    CheckTally *tally = user;
    Console *console = &tally->call->console;
    if (tally->counts[check->outcome]++ == 0 && check->outcome == CONVOY_CHECK_FAILED)
        snprintf(tally->first_failure, sizeof tally->first_failure, "%s %s, %s: %s", check->device,
                 check->part, check->name, check->detail);
    cvy_print(console, "%-8s %-7s %-9s %s%s%s\n",
              check->outcome == CONVOY_CHECK_FAILED ? "FAILED" : outcomes[check->outcome], check->device,
              check->part, check->name, *check->name ? ": " : "", check->detail);
    fflush(console->results);
    JsonWriter *json = &tally->call->result;
    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "outcome", outcomes[check->outcome]);
    cvy_json_put_string(json, "device", check->device);
    cvy_json_put_string(json, "part", check->part);
    cvy_json_put_string(json, "name", check->name);
    cvy_json_put_string(json, "detail", check->detail);
    cvy_json_end_object(json);
}

static convoy_status run_self_test(Invocation *call, convoy_error *err) {
    CheckTally tally = {call};
    cvy_print(&call->console, "\nSelf-test against the reference back end\n");
    cvy_json_begin_object(&call->result, "self_test");
    cvy_json_begin_array(&call->result, "checks");
    convoy_status status =
        convoy_self_test(call->options, cvy_flag_text(call, "parts"), report_check, &tally, err);
    cvy_json_end_array(&call->result);
    for (int i = 0; i < CVY_COUNT_OF(outcomes); i++)
        cvy_json_put_integer(&call->result, outcomes[i], tally.counts[i]);
    cvy_json_end_object(&call->result);
    CVY_TRY(status);
    cvy_print(&call->console, "%d passed, %d failed, %d skipped\n", tally.counts[0], tally.counts[1],
              tally.counts[2]);
    return tally.counts[CONVOY_CHECK_FAILED]
               ? CVY_FAIL(err, CONVOY_ERROR_NUMERIC, "the self-test failed, first in %s", tally.first_failure)
               : CONVOY_OK;
}

static convoy_status run_doctor(Invocation *call, convoy_error *err) {
    bool tests = cvy_flag_text(call, "self-test");
    if (!tests && cvy_flag_text(call, "parts"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--parts chooses parts of the self-test; add --self-test");
    convoy_system system;
    convoy_system_describe(call->options, &system);
    print_machine(&call->console, &system);
    cvy_record_machine(&call->result, &system);
    report_backends(call, &system);
    report_features(call, &system);
    return tests ? run_self_test(call, err) : CONVOY_OK;
}

const Command cvy_command_doctor = {
    .name = "doctor",
    .summary = "Say what this build and this machine can do, and what is missing",
    .details =
        "The self-test compares each usable back end, or --device, with the reference: every op, a few "
        "training steps, NCCL, and every node of whole networks at full size, which --model, --batch and "
        "--image-size change. Its exit status is 1 on a difference.",
    .example = "convoy doctor --self-test",
    .options = (const char *const[]){"model", "image-size", "device", "gpu", "threads", "precision", "isa",
                                     "convolutions", "no-winograd", "no-zero-skipping", "no-fuse", "no-graph",
                                     "no-engine-timing", "no-fused-engines", "no-nccl", "plain-kernels",
                                     "batch", "timeout", NULL},
    .flags = (const Flag[]){{"self-test", "", "Compare this machine's devices with the reference back end"},
                            {"parts", "LIST", "Some of ops,training,nccl,shapes; all by default"},
                            {NULL}},
    .run = run_doctor,
};
