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

/* The user's own, which come last so that they override. */
static void print_extra_directives(FILE *out, const BatchJob *job) {
    const char *prefix = job->scheduler->prefix;
    for (int64_t i = 0; i < job->directives.count; i++) {
        const char *line = job->directives.items[i];
        line += strncmp(line, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
        fprintf(out, "%s %s\n", prefix, line + strspn(line, " "));
    }
}

static void print_nodelist(FILE *out, const BatchJob *job, const char *opening, char separator) {
    for (int64_t i = 0; i < job->nodelist.count; i++)
        fprintf(out, "%s%s%c", i ? "" : opening, job->nodelist.items[i].text,
                i + 1 < job->nodelist.count ? separator : '\n');
}

static long long mebibytes(const BatchJob *job) {
    return cvy_ceil_div(job->memory_bytes, 1 << 20);
}

/* A CPU job with no count of cores takes whole nodes, and so does one that measures them. */
static bool takes_whole_nodes(const BatchJob *job) {
    return job->is_exclusive || job->each_node || !(job->uses_gpus || job->cores);
}

static void print_sge(FILE *out, const BatchJob *job) {
    const char *resource = is_abci_name(job->queue) ? job->queue : job->abci_resource;
    fputs("#$ -N convoy\n#$ -S /bin/bash\n#$ -cwd\n#$ -j y\n", out);
    print_time(out, "#$ -l h_rt=", job->seconds);
    print_if_given(out, "#$ -q ", is_abci_name(job->queue) ? NULL : job->queue);
    print_nodelist(out, job, "#$ -l hostname=", '|');
    if (job->is_exclusive && !resource)
        fputs("#$ -l exclusive=true\n", out);
    if (job->memory_bytes)
        fprintf(out, "#$ -l mem_free=%lldM\n", mebibytes(job));
    if (resource) {
        fprintf(out, "#$ -l %s=%d\n# Submit with: qsub -g %s FILE\n", resource, job->nodes,
                job->account ? job->account : "GROUP");
        print_extra_directives(out, job);
        return;
    }
    print_if_given(out, "#$ -A ", job->account);
    fprintf(out, "#$ -pe mpi %lld\n", (long long)job->nodes * job->devices * cores_per_device(job));
    if (job->uses_gpus)
        fprintf(out, "#$ -l gpu=%d\n", job->devices);
    print_extra_directives(out, job);
    fputs("# Submit with: qsub FILE. Sites name their parallel environment and GPU resource differently.\n",
          out);
}

/* ABCI fixes the cores, GPUs and memory of each of its queues. */
static void print_pbs_chunk(FILE *out, const BatchJob *job, int count) {
    fprintf(out, "%d:mpiprocs=%d", count, job->devices);
    if (!is_abci_name(job->queue))
        fprintf(out, ":ncpus=%d", job->devices * cores_per_device(job));
    if (!is_abci_name(job->queue) && job->uses_gpus)
        fprintf(out, ":ngpus=%d", job->devices);
    if (job->cores)
        fprintf(out, ":ompthreads=%d", job->cores);
    if (job->memory_bytes)
        fprintf(out, ":mem=%lldmb", mebibytes(job));
}

static void print_pbs(FILE *out, const BatchJob *job) {
    fputs("#PBS -N convoy\n#PBS -j oe\n", out);
    print_time(out, "#PBS -l walltime=", job->seconds);
    print_if_given(out, "#PBS -P ", job->account);
    print_if_given(out, "#PBS -q ", job->queue);
    fputs("#PBS -l select=", out);
    if (job->nodelist.count == 0)
        print_pbs_chunk(out, job, job->nodes);
    for (int64_t i = 0; i < job->nodelist.count; i++) {
        print_pbs_chunk(out, job, 1);
        fprintf(out, ":host=%s%s", job->nodelist.items[i].text, i + 1 < job->nodelist.count ? "+" : "");
    }
    fputc('\n', out);
    if (!is_abci_name(job->queue))
        fprintf(out, "#PBS -l place=scatter%s\n", takes_whole_nodes(job) ? ":excl" : "");
    print_extra_directives(out, job);
    fputs("# Submit with: qsub FILE\ncd \"${PBS_O_WORKDIR:-.}\" || exit\n", out);
}

static void print_slurm(FILE *out, const BatchJob *job) {
    fprintf(out, "#SBATCH --job-name=convoy\n#SBATCH --nodes=%d\n#SBATCH --ntasks-per-node=%d\n", job->nodes,
            job->devices);
    if (cvy_batch_counts_cores(job))
        fprintf(out, "#SBATCH --cpus-per-task=%d\n", cores_per_device(job));
    if (takes_whole_nodes(job))
        fputs("#SBATCH --exclusive\n", out);
    if (job->each_node)
        fputs("#SBATCH --no-kill\n", out);
    if (job->memory_bytes)
        fprintf(out, "#SBATCH --mem=%lldM\n", mebibytes(job));
    print_nodelist(out, job, "#SBATCH --nodelist=", ',');
    if (job->uses_gpus)
        fprintf(out, "#SBATCH --gres=gpu:%d\n", job->devices);
    print_time(out, "#SBATCH --time=", job->seconds);
    print_if_given(out, "#SBATCH --account=", job->account);
    print_if_given(out, "#SBATCH --partition=", job->queue);
    print_extra_directives(out, job);
    fputs("# Submit with: sbatch FILE\n", out);
}

static const Scheduler schedulers[] = {
    {"sge", "#$", print_sge, "$JOB_ID", "${SGE_LOCALDIR:-${TMPDIR:-/tmp}}",
     "awk '!seen[$1]++ { print $1 }' \"${SGE_JOB_HOSTLIST:-${PE_HOSTFILE:-/dev/stdin}}\" <<<\"$HOSTNAME\""},
    {"pbs", "#PBS", print_pbs, "$PBS_JOBID", "${PBS_LOCALDIR:-${TMPDIR:-/tmp}}",
     "awk '!seen[$1]++ { print $1 }' \"${PBS_NODEFILE:-/dev/stdin}\" <<<\"$HOSTNAME\""},
    {"slurm", "#SBATCH", print_slurm, "$SLURM_JOB_ID", "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}",
     "scontrol show hostnames", true},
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
        const char *scheduler; /* ABCI's, in that generation */
    } nodes[] = {{"a100x", "rt_AG.small", "rt_AF", 8, "sge"},
                 {"v100x", "rt_G.small", "rt_F", 4, "sge"},
                 {"h200x", "rt_HG", "rt_HF", 8, "pbs"}};
    name = strcmp(name, "abci3") == 0 ? "h200x8" : name;
    for (int i = 0; i < CVY_COUNT_OF(nodes); i++) {
        size_t length = strlen(nodes[i].prefix);
        if (strlen(name) != length + 1 || strncmp(name, nodes[i].prefix, length) != 0 || name[length] < '1' ||
            name[length] > '0' + nodes[i].gpus)
            continue;
        job->devices = job->devices ? job->devices : name[length] - '0';
        job->uses_gpus = true;
        if (strcmp(nodes[i].scheduler, job->scheduler->name) == 0 && !is_abci_name(job->queue)) {
            bool shares = job->devices == 1 && job->nodes == 1 && !job->is_exclusive;
            job->abci_resource = shares ? nodes[i].one_gpu : nodes[i].whole_node;
            if (job->scheduler->print_directives == print_pbs && !job->queue)
                job->queue = job->abci_resource;
        }
        return CONVOY_OK;
    }
    return CVY_FAIL(
        err, CONVOY_ERROR_USAGE,
        "unknown --preset '%s'; use abci3, h200x1 to h200x8, a100x1 to a100x8, or v100x1 to v100x4", name);
}
