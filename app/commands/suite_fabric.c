#include <unistd.h>

#include "commands/reporting.h"
#include "records/record.h"
#include "suites/fabric.h"
#include "suites/runs.h"

enum { SAVING_SECONDS = 2 };

static convoy_status examine_fabric(Invocation *call, Reporting *reporting, convoy_error *err) {
    FabricSuite suite = {.console = &call->console, 64 << 20, 16 << 20, 3};
    CVY_TRY(cvy_flag_bytes(call, "max-bytes", 1 << 10, INT64_C(16) << 30, &suite.most_bytes, err));
    CVY_TRY(cvy_flag_bytes(call, "link-bytes", 1 << 10, INT64_C(16) << 30, &suite.link_bytes, err));
    CVY_TRY(cvy_flag_integer(call, "repeats", 1, MAX_REPEATS, &suite.repeats, err));
    CVY_TRY(cvy_invocation_join(call, err));
    if (call->console.ranks < 2)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "suite fabric needs a rank on each of two nodes or more; start it with mpirun or srun");
    bool judges = call->console.rank == 0, has_hosts;
    if (judges)
        CVY_TRY(cvy_reporting_start(call, reporting, err));
    if (judges && cvy_flag_text(call, "out"))
        CVY_TRY(cvy_record_prepare_folder(cvy_flag_text(call, "out"), err));

    suite.cluster = call->cluster;
    convoy_error failure = {0};
    convoy_status status = cvy_fabric_suite_run(&suite, &call->result, &has_hosts, &failure);
    cvy_json_put_integer(&call->result, "link_bytes", suite.link_bytes);
    CVY_TRY(convoy_options_set(call->options, "device", "cpu", err));
    cvy_record_system(&call->result, call->options, call->cluster);
    if (status != CONVOY_OK && judges && has_hosts)
        cvy_json_put_string(&call->result, "interrupted", failure.message);
    if (judges && has_hosts)
        CVY_TRY(cvy_reporting_conclude(call, reporting, "fabric", err));
    /* The launcher ends the job when the first rank fails, so the others give rank 0 the time to save. */
    if (status != CONVOY_OK && !judges)
        sleep(SAVING_SECONDS);
    *err = failure;
    return status;
}

static convoy_status run_fabric(Invocation *call, convoy_error *err) {
    Reporting reporting = {0};
    convoy_status status = examine_fabric(call, &reporting, err);
    cvy_reporting_release(&reporting);
    return status;
}

const Command cvy_command_suite_fabric = {
    .name = "suite fabric",
    .summary = "Time the network, and tell a bad node from a bad link",
    .details =
        "Start it under an MPI launcher, with a rank on each node. It times all-reduce by message size, then "
        "every pair of N nodes in N-1 rounds, all in host memory. A verdict other than pass is exit status "
        "3.",
    .example = "srun -N4 convoy suite fabric --out results",
    .options = (const char *const[]){"timeout", NULL},
    .flags =
        (const Flag[]){{"max-bytes", "SIZE", "The largest all-reduce; sizes rise fourfold from 1KiB [64MiB]"},
                       {"link-bytes", "SIZE", "What each node of a pair sends the other, in turn [16MiB]"},
                       {"repeats", "N", "Measurements of each size and pair [3]"},
                       {"out", "DIR", "Write the record into this folder, as fabric.json"},
                       CVY_VERDICT_FLAGS,
                       {NULL}},
    .run = run_fabric,
};
