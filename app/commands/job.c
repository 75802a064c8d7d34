#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frame/arguments.h"
#include "frame/words.h"
#include "jobscript/acceptance.h"
#include "jobscript/batch.h"
#include "verdict/requirements.h"

enum {
    MAX_DEVICES = 1024,
    MAX_SECONDS = 366 * 24 * 3600,
    DEFAULT_SECONDS = 1800,
    SUITE_SECONDS_PER_GPU = 300,
    LEAST_SECONDS_BESIDE_BURN_IN = 300
};

static const Flag job_flags[] = {
    {"preset", "NAME",
     "One of ABCI's nodes: abci3 (which is h200x8), h200x1 to h200x8, a100x1 to a100x8, or v100x1 to v100x4"},
    {"nodes", "N", "Nodes [1]"},
    {"nodelist", "LIST", "These nodes, such as g[001-128]"},
    {"devices", "N", "Devices on each node, with a rank for each [1]"},
    {"device", "cpu|cuda", "What the devices are [cuda with a preset or where COMMAND says so, else cpu]"},
    {"cores", "N", "Cores for each device [8 for a GPU; for CPUs the whole node]"},
    {"mem", "SIZE", "Memory of each node, such as 512G"},
    {"exclusive", "", "Share the nodes with no other job"},
    {"each-node", "", "Run `suite node` on every node, then `suite fabric`, and end with one verdict"},
    {"directive", "LINE", "One more line for the scheduler, such as --qos=high; may be repeated"},
    {"account", "NAME", "The account, project or group to charge"},
    {"queue", "NAME", "The queue or partition, or one of ABCI's resource types"},
    {"time", "HH:MM:SS",
     "The time limit, which for `suite node` grows with --duration, GPUs and nodes [00:30:00]"},
    {"module", "NAME", "An environment module to load; may be repeated"},
    {"sif", "FILE", "Run in this Apptainer or Singularity image"},
    {"bind", "PATHS", "Folders for the image to see; may be repeated"},
    {"local-dir", "DIR",
     "Node-local disk for a copy of a --data or --val tar [the scheduler's, else $TMPDIR]"},
    {"launcher", "srun|mpirun", "What starts the ranks under Slurm [srun]"},
    {NULL}};

/* Directives cannot be quoted, so their values are limited instead. */
static convoy_status check_name(const char *flag, const char *name, convoy_error *err) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.,@:/+-";
    if (name && name[strspn(name, allowed)])
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--%s goes into a scheduler's directive; use only letters, digits and _.,@:/+-",
                        flag);
    return CONVOY_OK;
}

static convoy_status read_nodes(const Invocation *call, BatchJob *job, convoy_error *err) {
    if (cvy_flag_text(call, "nodelist"))
        CVY_TRY(cvy_hosts_expand("nodelist", cvy_flag_text(call, "nodelist"), &job->nodelist, err));
    int64_t listed = job->nodelist.count, nodes = listed ? listed : 1;
    for (int64_t i = 0; i < listed; i++)
        CVY_TRY(check_name("nodelist", job->nodelist.items[i].text, err));
    CVY_TRY(cvy_flag_integer(call, "nodes", 1, MOST_HOSTS, &nodes, err));
    if (listed && nodes != listed)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--nodelist names %d nodes and --nodes %d; leave out --nodes", (int)listed,
                        (int)nodes);
    job->nodes = (int)nodes;
    return CONVOY_OK;
}

static convoy_status read_time(const Invocation *call, int64_t *seconds, convoy_error *err) {
    const char *text = cvy_flag_text(call, "time");
    char *end = (char *)text;
    int fields = 0;
    *seconds = text ? 0 : DEFAULT_SECONDS;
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
    int64_t devices = 0, cores = 0;
    CVY_TRY(read_nodes(call, job, err));
    CVY_TRY(cvy_flag_integer(call, "devices", 1, MAX_DEVICES, &devices, err));
    CVY_TRY(cvy_flag_integer(call, "cores", 1, MAX_DEVICES, &cores, err));
    CVY_TRY(cvy_flag_bytes(call, "mem", 1 << 20, INT64_C(1) << 50, &job->memory_bytes, err));
    job->devices = (int)devices, job->cores = (int)cores;
    job->is_exclusive = cvy_flag_text(call, "exclusive") != NULL;
    CVY_TRY(check_name("account", job->account = cvy_flag_text(call, "account"), err));
    CVY_TRY(check_name("queue", job->queue = cvy_flag_text(call, "queue"), err));
    if (cvy_flag_text(call, "preset"))
        CVY_TRY(cvy_batch_apply_preset(job, cvy_flag_text(call, "preset"), err));
    job->devices = job->devices ? job->devices : 1;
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
        Words *words = strcmp(flag->name, "module") == 0      ? &job->modules
                       : strcmp(flag->name, "bind") == 0      ? &job->binds
                       : strcmp(flag->name, "directive") == 0 ? &job->directives
                                                              : NULL;
        if (words == &job->directives && strpbrk(flag->value, "\r\n"))
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a --directive is one line; repeat the flag for more");
        if (words && !CVY_PUSH(*words, flag->value))
            return CVY_OUT_OF_MEMORY(err);
    }
    if (job->binds.count > 0 && !job->image)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--bind is for a container; add --sif FILE");
    return CONVOY_OK;
}

/* What the job needs to know of a `suite node`: its length, and the flags of its verdict. */
static convoy_status read_node_suite(const Invocation *suite, BatchJob *job, convoy_error *err) {
    CVY_TRY(cvy_flag_duration(suite, "duration", &job->burn_in_seconds, err));
    RequirementList checked = {0};
    convoy_status status = CONVOY_OK;
    for (int64_t i = 0; status == CONVOY_OK && i < suite->flags.count; i++) {
        const GivenFlag *flag = &suite->flags.items[i];
        if (cvy_word_index("baseline|tolerance|require|require-file", flag->name) >= 0 &&
            !(CVY_PUSH(job->verdict_flags, flag->name) && CVY_PUSH(job->verdict_flags, flag->value)))
            status = CVY_OUT_OF_MEMORY(err);
        else if (strcmp(flag->name, "require") == 0)
            status = cvy_requirement_parse(flag->value, &checked, err);
        /* It may be one that only the nodes can see. */
        else if (strcmp(flag->name, "require-file") == 0 && access(flag->value, F_OK) == 0)
            status = cvy_requirements_read(flag->value, &checked, err);
    }
    free(checked.items);
    return status;
}

/* Parses a command of ours now, so that a typing error does not wait in the queue first. */
static convoy_status check_command(Invocation *call, BatchJob *job, const Command **command,
                                   convoy_error *err) {
    char **words = (char **)job->command.items;
    int count = (int)job->command.count, taken;
    CVY_TRY(cvy_command_find(call->commands, count, words, command, &taken, err));
    Invocation trial = {.command = *command, .options = call->options};
    cvy_console_init(&trial.console);
    convoy_status status = cvy_arguments_parse(&trial, count - taken, words + taken, err);
    if (status == CONVOY_OK && strcmp((*command)->name, "suite node") == 0)
        status = read_node_suite(&trial, job, err);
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
        job->runs_ranks = cvy_word_index("train|bench|eval|suite scaling|suite fabric", command->name) >= 0;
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
    if (!job->uses_gpus && !job->cores && strcmp(job->scheduler->name, "pbs") == 0)
        cvy_warn(
            &call->console,
            "PBS may hold a job to the cores that it asks for, and this asks for one a device; give --cores");
    const char *data = job->program ? cvy_batch_flag_value(job, "data") : NULL;
    if (data && strstr(data, ".tar") && !cvy_batch_staged_tar(job, "data"))
        cvy_note(&call->console, "%s is read where it lies; only a single tar is copied to the nodes", data);
    return CONVOY_OK;
}

static convoy_status cover_node_suite(const Invocation *call, BatchJob *job, convoy_error *err) {
    const char *given = cvy_flag_text(call, "time");
    if (!given)
        job->seconds += (int64_t)(1.1 * job->burn_in_seconds) + cvy_acceptance_network_seconds(job) +
                        (job->uses_gpus ? SUITE_SECONDS_PER_GPU * job->devices : 0);
    else if (job->burn_in_seconds > 0 &&
             (double)cvy_acceptance_nodes_end(job) < job->burn_in_seconds + LEAST_SECONDS_BESIDE_BURN_IN)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--time %s does not cover --duration %s and the rest of the suite; raise it, or "
                        "leave it out",
                        given, cvy_batch_flag_value(job, "duration"));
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
    if (job->runs_node_suite)
        CVY_TRY(cover_node_suite(call, job, err));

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
    free(job.directives.items);
    free(job.verdict_flags.items);
    free(job.nodelist.items);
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
