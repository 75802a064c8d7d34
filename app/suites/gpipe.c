#include "suites/gpipe.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "convoy/system.h"
#include "suites/settings.h"

/* torchgpipe: docs/benchmarks.rst of kakaobrain/torchgpipe, on Tesla P40s. The paper: Huang et al., "GPipe",
 * arXiv 1811.06965. */
const GpipeExperiment cvy_gpipe_experiments[GPIPE_EXPERIMENTS] = {
    {"baseline", "amoebanetd-18x208", 1, NULL, {81505540, 0.91, 0}, {82e6, 1.05, 6.26}},
    {"pipeline-1", "amoebanetd-18x416", 1, "24", {319024120, 3.57, 0.91}, {318e6, 3.8, 3.46}},
    {"pipeline-2", "amoebanetd-18x544", 2, "16,8", {542734840, 6.07, 3.39}, {542e6, 6.45, 8.11}},
    {"pipeline-4", "amoebanetd-36x544", 4, "16,12,7,7", {1055832376, 11.80, 6.91}, {1.05e9, 12.53, 15.21}},
    {"pipeline-8",
     "amoebanetd-72x512",
     8,
     "23,16,11,6,6,5,5,6",
     {1844858344, 20.62, 10.83},
     {1.8e9, 24.62, 26.24}},
};

static convoy_status job_options(const GpipeJob *job, const convoy_options *base, convoy_options **out,
                                 convoy_error *err) {
    return cvy_options_derive(base, out, err,
                              "model=%s stages=%d balance=%s batch=%d chunks=%d schedule=%s recompute=%s "
                              "recompute-scope=%s optimizer=rmsprop warmup=0 steps=1",
                              job->experiment->model, job->experiment->stages, job->balance, job->batch,
                              job->chunks, job->schedule, job->recompute, job->scope);
}

static void take_layout(GpipeJob *job, const convoy_layout *layout) {
    snprintf(job->device, sizeof job->device, "%s", layout->device);
    job->image_size = layout->image_size;
    job->parameters = layout->parameters;
    job->model_bytes = layout->model_bytes;
    job->activation_bytes = layout->activation_bytes;
    job->total_bytes = layout->total_bytes;
    job->flops = layout->flops;
    job->out_of_memory = false;
    for (int i = 0, used = 0; i < layout->stage_count; i++) {
        const convoy_stage *stage = &layout->stages[i];
        job->stage_model_bytes[i] = stage->model_bytes;
        job->stage_activation_bytes[i] = stage->activation_bytes;
        job->flops += stage->recomputed_flops;
        job->out_of_memory |= stage->total_bytes > GPIPE_DEVICE_BYTES;
        used += snprintf(job->balance + used, sizeof job->balance - (size_t)used, "%s%d", i ? "," : "",
                         stage->layer_count);
    }
}

static convoy_status plan_job(GpipeJob *job, const convoy_options *base, convoy_error *err) {
    convoy_options *options;
    CVY_TRY(job_options(job, base, &options, err));
    convoy_plan *plan;
    convoy_status status = convoy_plan_create(options, NULL, &plan, err);
    if (status == CONVOY_OK)
        take_layout(job, convoy_plan_layout(plan));
    convoy_plan_destroy(plan);
    convoy_options_destroy(options);
    return status;
}

static GpipeJob published_work(const GpipeExperiment *experiment, const char *schedule, const char *recompute,
                               const char *scope) {
    GpipeJob job = {experiment,
                    schedule,
                    recompute,
                    scope,
                    .batch = GPIPE_BATCH,
                    .chunks = experiment->balance ? GPIPE_BATCH : 1};
    snprintf(job.balance, sizeof job.balance, "%s", experiment->balance ? experiment->balance : "");
    return job;
}

convoy_status cvy_gpipe_plan_published(const GpipeExperiment *experiment, const convoy_options *options,
                                       GpipeJob *job, convoy_error *err) {
    *job = published_work(experiment, "gpipe", experiment->balance ? "except_last" : "never", "stage");
    return plan_job(job, options, err);
}

convoy_status cvy_gpipe_plan_best(const GpipeExperiment *experiment, const convoy_options *options,
                                  GpipeJob *job, convoy_error *err) {
    *job = published_work(experiment, "1f1b", "always", "layer");
    CVY_TRY(plan_job(job, options, err));
    if (experiment->stages == 1)
        return CONVOY_OK;
    GpipeJob own_split = *job;
    own_split.balance[0] = '\0';
    CVY_TRY(plan_job(&own_split, options, err));
    if (!own_split.out_of_memory && own_split.activation_bytes < job->activation_bytes)
        *job = own_split;
    return CONVOY_OK;
}

convoy_status cvy_gpipe_shorten(GpipeJob *job, const convoy_options *options, int chunks, convoy_error *err) {
    chunks = (int)cvy_max(chunks, job->experiment->stages + 1);
    if (chunks >= job->chunks)
        return CONVOY_OK;
    job->batch = job->batch / job->chunks * chunks;
    job->chunks = chunks;
    return plan_job(job, options, err);
}

bool cvy_gpipe_holds_all_chunks(const GpipeJob *job) {
    return strcmp(job->schedule, "gpipe") == 0;
}

bool cvy_gpipe_is_on_gpus(const GpipeJob *job) {
    return strcmp(job->device, "cuda") == 0;
}

/* Stages take the GPUs that were named, or all, in turn. The second step makes the graphs, which need memory
 * too. */
static convoy_status place_on_gpus(const GpipeJob *job, convoy_options *options, convoy_error *err) {
    convoy_system system;
    convoy_system_describe(options, &system);
    double named[GPIPE_MOST_STAGES];
    int named_count = convoy_options_list(options, "gpu", named, GPIPE_MOST_STAGES);
    int count =
        (int)cvy_max(1, named_count ? named_count : system.backends[system.backend_count - 1].device_count);
    char list[8 * GPIPE_MOST_STAGES];
    for (int i = 0, used = 0; i < job->experiment->stages; i++)
        used += snprintf(list + used, sizeof list - (size_t)used, "%s%d", i ? "," : "",
                         named_count ? (int)named[i % count] : i % count);
    CVY_TRY(convoy_options_set(options, "warmup", "1", err));
    return convoy_options_set(options, "gpu", list, err);
}

convoy_status cvy_gpipe_measure(const GpipeJob *job, const convoy_options *options, const convoy_logger *log,
                                JsonValue **record, convoy_error *err) {
    convoy_options *run_options;
    CVY_TRY(job_options(job, options, &run_options, err));
    convoy_status status = cvy_gpipe_is_on_gpus(job) ? place_on_gpus(job, run_options, err) : CONVOY_OK;
    if (status == CONVOY_OK)
        status = cvy_child_bench(run_options, NULL, log, record, err);
    convoy_options_destroy(run_options);
    return status;
}
