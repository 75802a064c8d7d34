/* What differs between schedulers: their directives and variables. */
#include <string.h>

#include "base/sizes.h"
#include "jobscript/batch.h"

enum { CORES_PER_GPU = 8 };

static void print_time(FILE *out, const char *directive, int64_t seconds) {
    fprintf(out, "%s%02d:%02d:%02d\n", directive, (int)(seconds / 3600), (int)(seconds / 60 % 60),
            (int)(seconds % 60));
}

static void print_if_given(FILE *out, const char *directive, const char *value) {
    if (value)
        fprintf(out, "%s%s\n", directive, value);
}

/* ABCI's resource types and queues each stand for a fixed set of GPUs and cores. */
static bool is_abci_name(const char *queue) {
    return queue && strncmp(queue, "rt_", 3) == 0;
}

static int cores_per_device(const BatchJob *job) {
    return job->cores ? job->cores : job->uses_gpus ? CORES_PER_GPU : 1;
}

static void print_sge(FILE *out, const BatchJob *job) {
    const char *resource = is_abci_name(job->queue) ? job->queue : job->abci_resource;
    fputs("#$ -N convoy\n#$ -S /bin/bash\n#$ -cwd\n#$ -j y\n", out);
    print_time(out, "#$ -l h_rt=", job->seconds);
    print_if_given(out, "#$ -q ", is_abci_name(job->queue) ? NULL : job->queue);
    if (resource) {
        fprintf(out, "#$ -l %s=%d\n# Submit with: qsub -g %s FILE\n", resource, job->nodes,
                job->account ? job->account : "GROUP");
        return;
    }
    print_if_given(out, "#$ -A ", job->account);
    fprintf(out, "#$ -pe mpi %lld\n", (long long)job->nodes * job->devices * cores_per_device(job));
    if (job->uses_gpus)
        fprintf(out, "#$ -l gpu=%d\n", job->devices);
    fputs("# Submit with: qsub FILE. Sites name their parallel environment and GPU resource differently.\n",
          out);
}

static void print_pbs(FILE *out, const BatchJob *job) {
    fputs("#PBS -N convoy\n#PBS -j oe\n", out);
    print_time(out, "#PBS -l walltime=", job->seconds);
    print_if_given(out, "#PBS -P ", job->account);
    print_if_given(out, "#PBS -q ", job->queue);
    fprintf(out, "#PBS -l select=%d:mpiprocs=%d", job->nodes, job->devices);
    if (!is_abci_name(job->queue)) {
        fprintf(out, ":ncpus=%d", job->devices * cores_per_device(job));
        if (job->uses_gpus)
            fprintf(out, ":ngpus=%d", job->devices);
        fprintf(out, "\n#PBS -l place=scatter%s", job->uses_gpus || job->cores ? "" : ":excl");
    }
    fputs("\n# Submit with: qsub FILE\ncd \"${PBS_O_WORKDIR:-.}\" || exit\n", out);
}

static void print_slurm(FILE *out, const BatchJob *job) {
    fprintf(out, "#SBATCH --job-name=convoy\n#SBATCH --nodes=%d\n#SBATCH --ntasks-per-node=%d\n", job->nodes,
            job->devices);
    if (job->uses_gpus || job->cores)
        fprintf(out, "#SBATCH --cpus-per-task=%d\n", cores_per_device(job));
    else
        fputs("#SBATCH --exclusive\n", out);
    if (job->uses_gpus)
        fprintf(out, "#SBATCH --gres=gpu:%d\n", job->devices);
    print_time(out, "#SBATCH --time=", job->seconds);
    print_if_given(out, "#SBATCH --account=", job->account);
    print_if_given(out, "#SBATCH --partition=", job->queue);
    fputs("# Submit with: sbatch FILE\n", out);
}

static const Scheduler schedulers[] = {
    {"sge", print_sge, "$JOB_ID", "${SGE_LOCALDIR:-${TMPDIR:-/tmp}}",
     "awk '!seen[$1]++ { print $1 }' \"${SGE_JOB_HOSTLIST:-${PE_HOSTFILE:-/dev/stdin}}\" <<<\"$HOSTNAME\""},
    {"pbs", print_pbs, "$PBS_JOBID", "${PBS_LOCALDIR:-${TMPDIR:-/tmp}}",
     "awk '!seen[$1]++ { print $1 }' \"${PBS_NODEFILE:-/dev/stdin}\" <<<\"$HOSTNAME\""},
    {"slurm", print_slurm, "$SLURM_JOB_ID", "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}", "scontrol show hostnames",
     true},
};

const Scheduler *cvy_scheduler_find(const char *name) {
    for (int i = 0; i < CVY_COUNT_OF(schedulers); i++)
        if (strcmp(name, schedulers[i].name) == 0)
            return &schedulers[i];
    return NULL;
}

convoy_status cvy_batch_apply_preset(BatchJob *job, const char *name, convoy_error *err) {
    static const struct {
        const char *prefix, *one_gpu, *whole_node;
        int gpus;
    } nodes[] = {{"a100x", "rt_AG.small", "rt_AF", 8}, {"v100x", "rt_G.small", "rt_F", 4}};
    for (int i = 0; i < CVY_COUNT_OF(nodes); i++) {
        size_t length = strlen(nodes[i].prefix);
        if (strlen(name) != length + 1 || strncmp(name, nodes[i].prefix, length) != 0 || name[length] < '1' ||
            name[length] > '0' + nodes[i].gpus)
            continue;
        job->devices = job->devices ? job->devices : name[length] - '0';
        job->uses_gpus = true;
        job->abci_resource = job->devices == 1 && job->nodes == 1 ? nodes[i].one_gpu : nodes[i].whole_node;
        return CONVOY_OK;
    }
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "unknown --preset '%s'; use a100x1 to a100x8, or v100x1 to v100x4", name);
}
