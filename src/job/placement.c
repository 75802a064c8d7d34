#include "job/placement.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "job/planning.h"

/* Beside the planned blocks: code, stacks and prepared kernels. */
static const int64_t HOST_RESERVE_BYTES = 96 << 20;

static convoy_status assign_cores(JobSetup *job, const Cores *cores, convoy_error *err) {
    int workers = cvy_job_local_workers(job), threads = job->layout.threads;
    bool on_host = job->backend->uses_host_memory;
    /* A core decodes for many cores that train, but a GPU needs all that there are. */
    int64_t decoders = on_host ? cores->usable / 4 : cores->usable - workers;
    if (!job->config.workers)
        job->config.workers = (int)cvy_min(cvy_max(decoders, 1), 64);
    if (!on_host)
        return CONVOY_OK;
    int local_ranks = cvy_world_info(job->world)->local_size;
    if (workers * threads > cores->usable || (cores->is_crowded && local_ranks > cores->allowed))
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "this host's %d compute threads are more than its usable cores, so they take turns",
                workers * threads * local_ranks);
    job->cores = calloc((size_t)workers * (size_t)threads, sizeof *job->cores);
    if (!job->cores)
        return CVY_OUT_OF_MEMORY(err);
    if (!cvy_cores_assign(cores, workers, threads, job->cores)) {
        free(job->cores);
        job->cores = NULL;
    }
    return CONVOY_OK;
}

typedef struct {
    uint64_t id;
    int64_t node, free_bytes;
} UsedGpu;

static convoy_status assign_gpus(JobSetup *job, UsedGpu *used, convoy_error *err) {
    const WorldInfo *world = cvy_world_info(job->world);
    int workers = cvy_job_local_workers(job), host_workers = workers * world->local_size;
    int listed_count = job->config.gpu.count;
    int choices = listed_count ? listed_count : job->device_count;
    /* Slurm can show each task only its own GPUs, and a list of just enough is this rank's own too. */
    bool is_private = choices == workers && (listed_count || getenv("SLURM_LOCALID"));
    if (choices < host_workers && !is_private && listed_count != 1)
        return CVY_FAIL(
            err, CONVOY_ERROR_DEVICE,
            "this host's replicas and stages need %d GPUs, but %s %d; use fewer, or let them share "
            "with a list such as `gpu=0,0`",
            host_workers, listed_count ? "`gpu` names" : "it has", choices);
    job->gpus = calloc((size_t)workers, sizeof *job->gpus);
    if (!job->gpus)
        return CVY_OUT_OF_MEMORY(err);
    for (int worker = 0; worker < workers; worker++) {
        int slot = (world->local_rank * workers + worker) % choices;
        BackendConfig config = job->backend_config;
        config.gpu = job->gpus[worker] = listed_count ? (int)job->config.gpu.items[slot] : slot;
        if (config.gpu >= job->device_count)
            return CVY_FAIL(err, CONVOY_ERROR_DEVICE, "there is no GPU %d; `gpu` takes numbers from 0 to %d",
                            config.gpu, job->device_count - 1);
        BackendProbe probe = {0};
        CVY_TRY(job->backend->probe(&config, &probe, err));
        used[worker] = (UsedGpu){probe.device_id, world->node, probe.free_bytes};
    }
    return CONVOY_OK;
}

/* Lowers the limit to a worker's share of its GPU. Ranks may number the same GPU differently, or different
 * ones alike, so they compare the cards themselves. */
static convoy_status share_gpus(JobSetup *job, int64_t *limit_bytes, convoy_error *err) {
    int workers = cvy_job_local_workers(job), total = workers * job->layout.ranks;
    UsedGpu *all = calloc((size_t)total + (size_t)workers, sizeof *all);
    if (!all)
        return cvy_ranks_fail_alone(job->world, CVY_OUT_OF_MEMORY(err), err);
    UsedGpu *mine = all + total;
    convoy_status status = cvy_ranks_share_status(job->world, assign_gpus(job, mine, err), err);
    if (status == CONVOY_OK)
        status = cvy_world_all_gather(job->world, mine, workers * (int64_t)sizeof *mine, all, err);
    for (int worker = 0; status == CONVOY_OK && worker < workers; worker++) {
        int sharers = 0;
        for (int other = 0; other < total; other++)
            sharers += all[other].id == mine[worker].id && all[other].node == mine[worker].node;
        *limit_bytes = cvy_min(*limit_bytes, mine[worker].free_bytes / cvy_max(sharers, 1));
    }
    free(all);
    return status;
}

/* What one rank holds on the host outside its plan. */
static int64_t unplanned_bytes(const JobSetup *job, const Inputs *inputs) {
    int64_t batches = job->config.prefetch ? job->config.prefetch + 1 : 3;
    batches *= (inputs->training != NULL) + (inputs->validation != NULL);
    batches += job->request.mixes_samples;
    double batch_bytes = (double)cvy_job_image_bytes(job) * job->layout.batch * job->layout.local_replicas;
    double total = (double)HOST_RESERVE_BYTES + (double)cvy_max(batches, 1) * batch_bytes;
    return total < 1e18 ? (int64_t)total : (int64_t)1e18;
}

static convoy_status refuse_for_memory(const HostMemory *memory, const char *problem, convoy_error *err) {
    char limit[64] = "";
    if (memory->limit_bytes)
        snprintf(limit, sizeof limit, ", under a cgroup limit of %s",
                 cvy_bytes_text(memory->limit_bytes).text);
    return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "%s (this host has %s available%s)", problem,
                    cvy_bytes_text(memory->available_bytes).text, limit);
}

static convoy_status check_host_memory(JobSetup *job, int64_t unplanned, const HostMemory *memory,
                                       convoy_error *err) {
    const WorldInfo *world = cvy_world_info(job->world);
    int first_stage = world->rank % cvy_job_ranks_per_pipeline(job) * job->layout.stages_per_rank;
    int64_t *needs = calloc((size_t)world->node_count, sizeof *needs);
    if (!needs)
        return CVY_OUT_OF_MEMORY(err);
    needs[world->node] = unplanned;
    for (int i = first_stage; i < first_stage + job->layout.stages_per_rank; i++)
        needs[world->node] +=
            job->layout.local_replicas *
            (job->stages[i].host_bytes + (job->backend->uses_host_memory ? job->stages[i].total_bytes : 0));
    convoy_status status = cvy_ranks_sum(job->world, needs, world->node_count, err);
    if (status == CONVOY_OK && memory->available_bytes && needs[world->node] > memory->available_bytes) {
        char problem[200];
        snprintf(problem, sizeof problem,
                 "the job needs %s of memory; lower `batch` or `replicas`, raise `chunks`, or use `recompute="
                 "always`",
                 cvy_bytes_text(needs[world->node]).text);
        status = refuse_for_memory(memory, problem, err);
    }
    free(needs);
    return cvy_ranks_share_status(job->world, status, err);
}

/* The default limit: this host's memory, divided among its pipelines, or among its stages where a pipeline
 * spans hosts. */
static int64_t share_host_memory(JobSetup *job, int64_t unplanned, const HostMemory *memory) {
    const WorldInfo *world = cvy_world_info(job->world);
    if (!memory->available_bytes)
        return INT64_MAX;
    int64_t rank_bytes = memory->available_bytes / world->local_size - unplanned;
    job->request.limit_is_shared = world->node_count == 1 || cvy_job_ranks_per_pipeline(job) == 1;
    int64_t worker_bytes = cvy_max(1, rank_bytes / cvy_job_local_workers(job));
    return worker_bytes * (job->request.limit_is_shared ? job->layout.stage_count : 1);
}

/* Ranks plan for themselves, and processors of different kinds could lead them to different cuts. */
static convoy_status compare_plans(JobSetup *job, convoy_error *err) {
    char text[4096];
    snprintf(text, sizeof text,
             "the planned schedule and balance (give `schedule`, `balance` and `isa`) = %s ",
             cvy_schedule(job->config.schedule)->name);
    for (int i = 0; i < job->pipeline.part_count; i++) {
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s%d", i ? "," : "", job->parts[i].layer_count);
    }
    return cvy_ranks_compare(job->world, text, err);
}

convoy_status cvy_placement_plan(JobSetup *job, const Inputs *inputs, convoy_error *err) {
    World *world = job->world;
    Cores cores;
    CVY_TRY(cvy_world_cores(world, &job->notes, &cores, err));
    HostMemory memory = cvy_host_memory("");
    bool on_host = job->backend->uses_host_memory;
    bool has_limit = job->asked->memory_limit > 0;
    /* All ranks make the same plan, so they take the least that any has. */
    int64_t usable_cores = cores.usable, limit_bytes = INT64_MAX;
    CVY_TRY(cvy_ranks_least(world, &usable_cores, err));
    convoy_status status = cvy_job_prepare(job, (int)usable_cores, err);
    job->request.evaluates |= job->task == CONVOY_TASK_TRAIN;
    if (status == CONVOY_OK)
        status = assign_cores(job, &cores, err);
    CVY_TRY(cvy_ranks_share_status(world, status, err));
    if (!on_host)
        CVY_TRY(share_gpus(job, &limit_bytes, err));
    if (has_limit)
        limit_bytes = cvy_min(limit_bytes, job->request.memory_limit_bytes);
    else if (on_host)
        limit_bytes = share_host_memory(job, unplanned_bytes(job, inputs), &memory);
    CVY_TRY(cvy_ranks_least(world, &limit_bytes, err));
    job->request.memory_limit_bytes = limit_bytes == INT64_MAX ? 0 : cvy_max(limit_bytes, 1);

    status = cvy_job_plan(job, err);
    if (status == CONVOY_ERROR_MEMORY && on_host && !has_limit)
        status = refuse_for_memory(&memory, err->message, err);
    CVY_TRY(cvy_ranks_share_status(world, status, err));
    CVY_TRY(compare_plans(job, err));
    return check_host_memory(job, unplanned_bytes(job, inputs), &memory, err);
}
