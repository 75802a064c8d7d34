#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "frame/arguments.h"
#include "jobscript/batch.h"

enum { MAX_NODES = 100000, MAX_DEVICES = 1024, MAX_SECONDS = 366 * 24 * 3600 };

static const Flag job_flags[] = {
    {"preset", "NAME", "One of ABCI's nodes: a100x1 to a100x8, or v100x1 to v100x4"},
    {"nodes", "N", "Nodes [1]"},
    {"devices", "N", "Devices on each node, with a rank for each [1]"},
    {"device", "cpu|cuda", "What the devices are [cuda with a preset or where COMMAND says so, else cpu]"},
    {"cores", "N", "Cores for each device [8 for a GPU; for CPUs the whole node]"},
    {"each-node", "", "Run `suite node` on every node by itself, and end with a verdict on all"},
    {"account", "NAME", "The account, project or group to charge"},
    {"queue", "NAME", "The queue or partition, or one of ABCI's resource types"},
    {"time", "HH:MM:SS", "The time limit [00:30:00]"},
    {"module", "NAME", "An environment module to load; may be repeated"},
    {"sif", "FILE", "Run in this Apptainer or Singularity image"},
    {"bind", "PATHS", "Folders for the image to see; may be repeated"},
    {"local-dir", "DIR",
     "Node-local disk for a copy of a --data or --val tar [the scheduler's, else $TMPDIR]"},
    {"launcher", "srun|mpirun", "What starts the ranks under Slurm [srun]"},
    {NULL}};

/* Directives cannot be quoted, so their values are limited instead. */
static convoy_status read_name(const Invocation *call, const char *flag, const char **name,
                               convoy_error *err) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.,@:/+-";
    *name = cvy_flag_text(call, flag);
    if (*name && (*name)[strspn(*name, allowed)])
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--%s goes into a scheduler's directive; use only letters, digits and _.,@:/+-",
                        flag);
    return CONVOY_OK;
}

static convoy_status read_time(const Invocation *call, int64_t *seconds, convoy_error *err) {
    const char *text = cvy_flag_text(call, "time");
    char *end = (char *)text;
    int fields = 0;
    *seconds = text ? 0 : 1800;
    for (const char *at = text; text && fields < 3 && *at >= '0' && *at <= '9'; at = end + (*end == ':')) {
        long value = strtol(at, &end, 10);
        if (value >= (fields == 0 ? MAX_SECONDS / 3600 : 60))
            break;
        *seconds = *seconds * 60 + value;
        fields++;
    }
    if (text && (fields != 3 || *end || *seconds == 0))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--time takes hours, minutes and seconds, as in 01:30:00, not '%s'", text);
    return CONVOY_OK;
}

static convoy_status read_resources(const Invocation *call, BatchJob *job, convoy_error *err) {
    int64_t nodes = 1, devices = 0, cores = 0;
    CVY_TRY(cvy_flag_integer(call, "nodes", 1, MAX_NODES, &nodes, err));
    CVY_TRY(cvy_flag_integer(call, "devices", 1, MAX_DEVICES, &devices, err));
    CVY_TRY(cvy_flag_integer(call, "cores", 1, MAX_DEVICES, &cores, err));
    job->nodes = (int)nodes, job->devices = (int)devices, job->cores = (int)cores;
    if (cvy_flag_text(call, "preset"))
        CVY_TRY(cvy_batch_apply_preset(job, cvy_flag_text(call, "preset"), err));
    job->devices = job->devices ? job->devices : 1;
    CVY_TRY(read_name(call, "account", &job->account, err));
    CVY_TRY(read_name(call, "queue", &job->queue, err));
    CVY_TRY(read_time(call, &job->seconds, err));
    int device, launcher;
    CVY_TRY(cvy_flag_choice(call, "device", "cpu|cuda", &device, err));
    CVY_TRY(cvy_flag_choice(call, "launcher", "srun|mpirun", &launcher, err));
    job->uses_gpus = cvy_flag_text(call, "device") ? device == 1 : job->uses_gpus;
    job->prefers_mpirun = launcher == 1;
    job->image = cvy_flag_text(call, "sif");
    job->local_folder = cvy_flag_text(call, "local-dir");
    job->each_node = cvy_flag_text(call, "each-node") != NULL;
    for (const GivenFlag *flag = call->flags.items; flag < call->flags.items + call->flags.count; flag++) {
        Words *words = strcmp(flag->name, "module") == 0 ? &job->modules
                       : strcmp(flag->name, "bind") == 0 ? &job->binds
                                                         : NULL;
        if (words && !CVY_PUSH(*words, flag->value))
            return CVY_OUT_OF_MEMORY(err);
    }
    if (job->binds.count > 0 && !job->image)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--bind is for a container; add --sif FILE");
    return CONVOY_OK;
}

/* Parses a command of ours now, so that a typing error does not wait in the queue first. */
static convoy_status check_command(Invocation *call, const BatchJob *job, const Command **command,
                                   convoy_error *err) {
    char **words = (char **)job->command.items;
    int count = (int)job->command.count, taken;
    CVY_TRY(cvy_command_find(call->commands, count, words, command, &taken, err));
    Invocation trial = {.command = *command, .options = call->options};
    cvy_console_init(&trial.console);
    convoy_status status = cvy_arguments_parse(&trial, count - taken, words + taken, err);
    free(trial.flags.items);
    free(trial.operands.items);
    return status;
}

static convoy_status read_command(Invocation *call, BatchJob *job, const char *own_path, convoy_error *err) {
    const char **words = call->operands.items + 1;
    int count = (int)call->operands.count - 1, taken;
    const Command *command = NULL;
    job->program = job->image ? "convoy" : own_path;
    if (count > 0 && strcmp(strrchr(words[0], '/') ? strrchr(words[0], '/') + 1 : words[0], "convoy") == 0) {
        job->program = strchr(words[0], '/') ? words[0] : job->program;
        words++, count--;
    } else if (count > 0 && words[0][0] != '-' && strcmp(words[0], "suite") != 0 &&
               cvy_command_find(call->commands, count, (char **)words, &command, &taken, NULL) != CONVOY_OK) {
        job->program = NULL;
    }
    const char *node_suite[] = {"suite", "node"};
    if (count == 0)
        words = node_suite, count = 2;
    for (int i = 0; i < count; i++)
        if (!CVY_PUSH(job->command, words[i]))
            return CVY_OUT_OF_MEMORY(err);

    /* Another program, or one of the dialects, gets a rank for each device and nothing else. */
    job->runs_ranks = true;
    if (job->program && words[0][0] != '-') {
        CVY_TRY(check_command(call, job, &command, err));
        job->trains = strcmp(command->name, "train") == 0;
        job->runs_node_suite = strcmp(command->name, "suite node") == 0;
        job->runs_ranks = job->trains || strcmp(command->name, "bench") == 0 ||
                          strcmp(command->name, "eval") == 0 || strcmp(command->name, "suite scaling") == 0;
        job->takes_device = cvy_command_takes(command, convoy_option_find("device"));
    }
    return CONVOY_OK;
}

static convoy_status reconcile(Invocation *call, BatchJob *job, convoy_error *err) {
    const char *device = job->program ? cvy_batch_flag_value(job, "device") : NULL;
    bool wants_gpus =
        (device && strcmp(device, "cuda") == 0) || (job->takes_device && cvy_batch_flag_value(job, "gpu"));
    if (job->takes_device && job->uses_gpus && device && !wants_gpus && strcmp(device, "auto") != 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "the job asks for GPUs, but its command says --device %s; drop one of the two",
                        device);
    job->uses_gpus |= wants_gpus;
    if (job->each_node && !job->runs_node_suite)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--each-node runs `suite node`; give that as the command, or drop the flag");
    if (job->nodes > 1 && !job->runs_ranks && !job->each_node)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "this command runs on one node; use --nodes 1%s",
                        job->runs_node_suite ? ", or add --each-node" : "");
    if (!job->uses_gpus && !device && !cvy_flag_text(call, "device"))
        cvy_note(&call->console, "this is a CPU job; for GPUs add --device cuda or a --preset");
    return CONVOY_OK;
}

static convoy_status write_script(Invocation *call, BatchJob *job, convoy_error *err) {
    char own_path[PATH_MAX], *script = NULL;
    size_t length;
    job->scheduler = call->operands.count > 0 ? cvy_scheduler_find(call->operands.items[0]) : NULL;
    if (!job->scheduler)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "job needs a scheduler first: sge, pbs or slurm");
    CVY_TRY(read_resources(call, job, err));
    CVY_TRY(read_command(call, job, realpath("/proc/self/exe", own_path) ? own_path : "convoy", err));
    CVY_TRY(reconcile(call, job, err));

    FILE *out = open_memstream(&script, &length);
    if (out)
        cvy_batch_print(out, job);
    bool written = out && fclose(out) == 0;
    if (written) {
        cvy_print(&call->console, "%s", script);
        cvy_json_put_string(&call->result, "script", script);
    }
    free(script);
    return written ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status run_job(Invocation *call, convoy_error *err) {
    BatchJob job = {0};
    convoy_status status = write_script(call, &job, err);
    free(job.modules.items);
    free(job.binds.items);
    free(job.command.items);
    return status;
}

const Command cvy_command_job = {
    .name = "job",
    .operands = "sge|pbs|slurm -- COMMAND",
    .summary = "Print a batch script that runs a command on a cluster",
    .details = "COMMAND is one of convoy's, with or without the word convoy; it defaults to `suite node`.\n"
               "Any other program is started as it is, once for each device.",
    .example = "convoy job slurm --nodes 2 --devices 4 --device cuda -- train --data imagenet.tar --out run "
               "> job.sh",
    .flags = job_flags,
    .run = run_job,
};
