#include "job/planning.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "exec/layer_times.h"
#include "ir/model.h"

/* All ranks must find the same cuts, so they share what they measured. */
static convoy_status measure_layers(JobSetup *job, LayerCost *factors, convoy_error *err) {
    BackendConfig config = job->backend_config;
    config.logger = (convoy_logger){0};
    config.gpu = job->gpus ? job->gpus[0] : config.gpu;
    convoy_status status = cvy_time_layers(&job->request, &config, factors, err);
    if (!job->world)
        return status;
    CVY_TRY(cvy_ranks_share_status(job->world, status, err));
    return cvy_world_broadcast(job->world, factors, job->layout.layer_count * (int64_t)sizeof *factors, 0,
                               err);
}

static void describe_parts(JobSetup *job) {
    const Plan *plan = job->plan;
    const PlanRequest *request = &plan->setup.request;
    for (int stage = 0; stage < cvy_stage_count(request); stage++) {
        int station = cvy_station_of_stage(request, stage);
        Interval layers = plan->stations[station].layers.stages[stage / request->stages];
        job->parts[stage] = (convoy_part){station, (int)layers.begin, (int)(layers.end - layers.begin),
                                          cvy_model_layer_name(job->model, (int)layers.begin),
                                          cvy_model_layer_name(job->model, (int)layers.end - 1)};
        job->stages[station].last_layer_name = job->parts[stage].last_layer_name;
    }
    job->pipeline.part_count = cvy_stage_count(request);
    job->pipeline.parts = job->parts;
    job->pipeline.turn_count = plan->simulation.turns.count;
    job->pipeline.turns = plan->simulation.turns.items;
}

static convoy_status describe_plan(JobSetup *job, convoy_error *err) {
    const PlanReport *report = cvy_plan_report(job->plan);
    const PlanRequest *chosen = &job->plan->setup.request;
    convoy_layout *layout = &job->layout;
    layout->stages = job->stages = calloc((size_t)report->stage_count, sizeof *job->stages);
    job->parts = calloc((size_t)cvy_stage_count(chosen), sizeof *job->parts);
    if (!job->stages || !job->parts)
        return CVY_OUT_OF_MEMORY(err);
    layout->device = job->backend->name;
    layout->chunks = job->config.chunks = report->chunks;
    layout->chunk_size = report->chunk_size;
    layout->idle_share = report->idle_share;
    job->config.schedule = chosen->schedule;
    job->config.recompute_scope = (int)chosen->scope - SCOPE_LAYER;
    job->config.virtual_stages =
        chosen->virtual_stages > 1 ? chosen->virtual_stages : job->asked->virtual_stages;
    for (int i = 0; i < report->stage_count; i++) {
        const StageReport *stage = &report->stages[i];
        job->stages[i] = (convoy_stage){
            .first_layer = stage->first_layer,
            .layer_count = stage->layer_count,
            .recomputed_layers = stage->recomputed_layers,
            .first_layer_name = cvy_model_layer_name(job->model, stage->first_layer),
            .parameters = stage->parameters,
            .model_bytes = stage->model_bytes,
            .activation_bytes = stage->activation_bytes,
            .total_bytes = stage->model_bytes + stage->activation_bytes,
            .host_bytes = stage->host_bytes,
            .flops = stage->flops,
            .recomputed_flops = stage->recomputed_flops,
        };
        layout->parameters += stage->parameters;
        layout->model_bytes += stage->model_bytes;
        layout->activation_bytes += stage->activation_bytes;
        layout->flops += stage->flops;
        job->pipeline.launches += stage->launches;
        job->pipeline.traffic_bytes += stage->traffic_bytes;
    }
    layout->total_bytes = layout->model_bytes + layout->activation_bytes;
    describe_parts(job);
    return cvy_config_record(&job->config, job->options, err);
}

static void warn_of_small_chunks(const JobSetup *job) {
    const PlanSetup *setup = &job->plan->setup;
    const PlanRequest *request = &setup->request;
    int images = cvy_chunk_images(setup, request->chunks - 1);
    if (images >= request->least_chunk_images || (request->chunks == 1 && request->stages == 1))
        return;
    int sharers = request->sync_bn ? request->replicas : 1;
    int64_t batch = cvy_max(request->least_chunk_images, setup->chunk_size) * request->chunks;
    bool has_fewest =
        cvy_schedule(request->schedule)->needs_whole_rounds && request->chunks == request->stages;
    cvy_log(&job->notes, CONVOY_LOG_WARNING,
            "batch norm will see a chunk of %d image%s at a time, and fewer than %d can ruin accuracy; raise "
            "`batch` to %lld, %s%sor use `freeze`",
            images * sharers, images * sharers == 1 ? "" : "s", request->least_chunk_images * sharers,
            (long long)batch,
            request->chunks == 1 ? ""
            : has_fewest         ? "take another `schedule`, "
                                 : "lower `chunks`, ",
            request->replicas > 1 && !request->sync_bn ? "add `sync-bn`, " : "");
}

convoy_status cvy_job_plan(JobSetup *job, convoy_error *err) {
    PlanRequest request = job->request;
    LayerCost *factors = NULL;
    convoy_status status = CONVOY_OK;
    if (job->config.balance.is_word && request.stages > 1) {
        request.cost_factors = factors = calloc((size_t)job->layout.layer_count, sizeof *factors);
        status = factors ? measure_layers(job, factors, err) : CVY_OUT_OF_MEMORY(err);
    }
    if (status == CONVOY_OK)
        status = cvy_plan_create(&request, &job->plan, err);
    free(factors);
    CVY_TRY(status);
    warn_of_small_chunks(job);
    return describe_plan(job, err);
}
