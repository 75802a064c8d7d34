/* The body of a batch script. Whatever the user typed is quoted, and so stays text. */
#include <string.h>

#include "base/sizes.h"
#include "jobscript/acceptance.h"
#include "jobscript/batch.h"
#include "jobscript/shell.h"

enum { SAVE_MARGIN_SECONDS = 300 };

static const char *const staged_flags[] = {"data", "val"};

/* Whether word `index` of the command is the flag; it then takes *taken words and has *value. */
static bool is_flag_at(const BatchJob *job, int64_t index, const char *name, const char **value, int *taken) {
    const char *at = job->command.items[index];
    if (strncmp(at, "--", 2) != 0)
        return false;
    for (at += 2; *name; at++, name++)
        if ((*at == '_' ? '-' : *at) != *name)
            return false;
    *taken = *at == '\0' && index + 1 < job->command.count ? 2 : 1;
    *value = *at == '=' ? at + 1 : *taken == 2 ? job->command.items[index + 1] : "";
    return *at == '=' || *at == '\0';
}

const char *cvy_batch_flag_value(const BatchJob *job, const char *name) {
    const char *value;
    int taken;
    for (int64_t i = job->command.count - 1; i >= 0; i--)
        if (is_flag_at(job, i, name, &value, &taken))
            return value;
    return NULL;
}

/* A pattern of shards is read where it lies. */
const char *cvy_batch_staged_tar(const BatchJob *job, const char *flag) {
    const char *path = job->program ? cvy_batch_flag_value(job, flag) : NULL;
    size_t length = path ? strlen(path) : 0;
    return length > 4 && strcmp(path + length - 4, ".tar") == 0 && !strpbrk(path, "*?[{") ? path : NULL;
}

static bool stages_data(const BatchJob *job) {
    return cvy_batch_staged_tar(job, staged_flags[0]) || cvy_batch_staged_tar(job, staged_flags[1]);
}

static bool uses_srun(const BatchJob *job) {
    return job->scheduler->has_srun && !job->prefers_mpirun;
}

static void print_setup(FILE *out, const BatchJob *job) {
    if (job->modules.count > 0)
        fputs("\n# shellcheck disable=SC1091\n[[ -r /etc/profile.d/modules.sh ]] && . "
              "/etc/profile.d/modules.sh\n",
              out);
    for (int64_t i = 0; i < job->modules.count; i++) {
        fputs("module load", out);
        cvy_shell_word(out, job->modules.items[i]);
        fputs(" || exit\n", out);
    }
    fprintf(out, "\nset -euo pipefail\nmapfile -t hosts < <(%s)\n", job->scheduler->list_hosts);
    fprintf(out, "echo \"Job %s on ${hosts[*]}\"\n", job->scheduler->job_id);
    if (job->nodes > 1 && !job->each_node)
        fprintf(out,
                "if ((${#hosts[@]} < %d)); then\n    echo \"The job asked for %d nodes, and was given "
                "${#hosts[@]}.\" >&2\n    exit 1\nfi\n",
                job->nodes, job->nodes);
}

static void print_srun(FILE *out, const BatchJob *job) {
    fputs("        launch=(srun \"--mpi=${SLURM_MPI_TYPE:-pmix}\" --cpu-bind=none \"--nodes=${#hosts[@]}\"\n"
          "            \"--ntasks=$((${#hosts[@]} * $1))\" \"--ntasks-per-node=$1\")\n"
          "        launch+=(\"--nodelist=$(IFS=, && echo \"${hosts[*]}\")\")\n",
          out);
    if (cvy_batch_counts_cores(job))
        fprintf(out, "        launch+=(\"--cpus-per-task=$((SLURM_CPUS_PER_TASK * %d / $1))\")\n",
                job->devices);
    if (job->each_node)
        fputs("        export SLURM_OVERLAP=1\n", out);
}

/* Defines `launcher PER_NODE`, which sets the array `launch`, and `on_each_node COMMAND`. */
static void print_launcher(FILE *out, const BatchJob *job) {
    fputs("\n# Sets `launch` to what starts $1 processes on every node. They are left unbound, because\n"
          "# convoy divides a node's cores among its ranks, by NUMA node, and pins its threads itself.\n"
          "launcher() {\n    if ((${#hosts[@]} * $1 == 1))",
          out);
    /* A step of srun may get other cores than the script has, so it starts on all nodes or on none. */
    if (job->each_node && job->nodes > 1)
        fputs(uses_srun(job) ? " && ((${#all_hosts[@]} == 1))"
                             : " && [[ ${hosts[0]} == \"${all_hosts[0]}\" ]]",
              out);
    fputs("; then\n        launch=(env)\n", out);
    if (uses_srun(job)) {
        fputs("    else\n", out);
        print_srun(out, job);
    } else {
        fputs("    elif [[ $(mpirun --version 2>&1) == *Open*MPI* ]]; then\n"
              "        launch=(mpirun -np $((${#hosts[@]} * $1))"
              " --host \"$(IFS=, && echo \"${hosts[*]/%/:$1}\")\"\n"
              "            --map-by \"ppr:$1:node\" --bind-to none"
              " -x PATH ${LD_LIBRARY_PATH:+-x LD_LIBRARY_PATH})\n"
              "    else\n"
              "        launch=(mpirun -n $((${#hosts[@]} * $1))"
              " -hosts \"$(IFS=, && echo \"${hosts[*]}\")\" -ppn \"$1\")\n",
              out);
    }
    fputs("    fi\n}\n", out);
    if (job->each_node || stages_data(job))
        fprintf(out,
                "on_each_node() {\n    launcher 1\n    %s\"${launch[@]}\" env CONVOY_MPI=none \"$@\"\n}\n",
                job->each_node ? "limited \"$nodes_end\" " : "");
}

static void print_staging_folder(FILE *out, const BatchJob *job) {
    fputs("\nlocal_disk=(", out);
    if (job->local_folder)
        cvy_shell_word(out, job->local_folder);
    else
        fprintf(out, " \"%s\"", job->scheduler->local_folder);
    fprintf(out, " )\nstaged=${local_disk[0]}/convoy-%s\n", job->scheduler->job_id);
}

/* Defines `stage_in`. convoy reads a tar in place, so it is copied and not unpacked. */
static void print_staging(FILE *out, const BatchJob *job) {
    fputs("stage_in() {\n    trap 'on_each_node rm -rf -- \"$staged\" || true' EXIT\n"
          "    local start=$SECONDS\n    on_each_node mkdir -p -- \"$staged\"\n",
          out);
    for (int i = 0; i < CVY_COUNT_OF(staged_flags); i++) {
        if (!cvy_batch_staged_tar(job, staged_flags[i]))
            continue;
        /* With its time kept, the copy is the same data set to a resumed run. */
        fputs("    on_each_node cp -p --", out);
        cvy_shell_word(out, cvy_batch_staged_tar(job, staged_flags[i]));
        fprintf(out, " \"$staged/%s.tar\"\n", staged_flags[i]);
    }
    fputs("    echo \"Time for stage-in: $((SECONDS - start))\"\n}\n", out);
}

static void print_program(FILE *out, const BatchJob *job) {
    fputs("\nprogram=(", out);
    if (job->image) {
        fprintf(out, " \"$(command -v apptainer || echo singularity)\" exec%s",
                job->uses_gpus ? " --nv" : "");
        for (int64_t i = 0; i < job->binds.count; i++) {
            fputs(" --bind", out);
            cvy_shell_word(out, job->binds.items[i]);
        }
        fputs(stages_data(job) ? " --bind \"$staged\"" : "", out);
        cvy_shell_word(out, job->image);
    }
    cvy_shell_word(out, job->program ? job->program : job->command.items[0]);
    fputs(" )\n", out);
}

static void print_arguments(FILE *out, const BatchJob *job) {
    fputs("arguments=(", out);
    for (int64_t i = job->program ? 0 : 1; i < job->command.count; i++) {
        const char *staged = NULL, *value;
        int taken;
        for (int flag = 0; flag < CVY_COUNT_OF(staged_flags) && !staged; flag++)
            if (cvy_batch_staged_tar(job, staged_flags[flag]) &&
                is_flag_at(job, i, staged_flags[flag], &value, &taken))
                staged = staged_flags[flag];
        if (staged) {
            fprintf(out, " --%s \"$staged/%s.tar\"", staged, staged);
            i += taken - 1;
        } else {
            cvy_shell_word(out, job->command.items[i]);
        }
    }
    /* Named outright, so that a node whose GPUs are broken fails and does not run on its CPU. */
    const char *device = cvy_batch_flag_value(job, "device");
    if (job->takes_device && (!device || strcmp(device, "auto") == 0))
        fputs(job->uses_gpus ? " --device cuda" : " --device cpu", out);
    if (job->runs_node_suite && job->uses_gpus && !cvy_batch_flag_value(job, "expect-devices"))
        fprintf(out, " --expect-devices %d", job->devices);
    if (job->trains && !cvy_batch_flag_value(job, "resume"))
        fputs(" --resume", out);
    if ((job->trains || job->runs_node_suite) && !job->each_node && !cvy_batch_flag_value(job, "out"))
        fprintf(out, job->trains ? " --out convoy-run" : " --out \"convoy-%s\"", job->scheduler->job_id);
    fputs(" )\n", out);
}

static void print_run(FILE *out, const BatchJob *job) {
    if (stages_data(job))
        fputs("stage_in\n", out);
    if (job->runs_ranks)
        fprintf(out, "\nlauncher %d\n", job->devices);
    if (!job->trains) {
        fprintf(out, "%s\"${program[@]}\" \"${arguments[@]}\"\n", job->runs_ranks ? "\"${launch[@]}\" " : "");
        return;
    }
    fprintf(out,
            "# On a signal, or shortly before the time limit, training saves and exits with status 75. "
            "Submit again to go on.\n"
            "# A file asks it to, because not every launcher passes signals on.\n"
            "stop=$PWD/.convoy-stop-%s-$$\ntrap ': >\"$stop\"' TERM INT HUP USR1 USR2\n"
            "\"${launch[@]}\" env \"CONVOY_STOP_FILE=$stop\" \"${program[@]}\" \"${arguments[@]}\" &\n"
            "while kill -0 $! 2>/dev/null; do\n    ((SECONDS < %lld)) || : >\"$stop\"\n    sleep 0.5 || "
            "true\ndone\nrm -f -- \"$stop\"\nwait $!\n",
            job->scheduler->job_id,
            (long long)(job->seconds - cvy_min(SAVE_MARGIN_SECONDS, job->seconds / 5)));
}

void cvy_batch_print(FILE *out, const BatchJob *job) {
    fputs("#!/bin/bash\n# shellcheck disable=SC1003,SC2016,SC2030,SC2031,SC2054,SC2088,SC2191\n", out);
    job->scheduler->print_directives(out, job);
    print_setup(out, job);
    if (job->runs_ranks || job->each_node || stages_data(job))
        print_launcher(out, job);
    if (stages_data(job)) {
        print_staging_folder(out, job);
        print_staging(out, job);
    }
    print_program(out, job);
    print_arguments(out, job);
    if (job->each_node)
        cvy_print_acceptance(out, job, cvy_batch_flag_value(job, "out"), stages_data(job));
    else
        print_run(out, job);
}
