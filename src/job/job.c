#include "job/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"

enum { MOST_WORKERS = 1 << 20 };

convoy_status cvy_job_arrange(JobSetup *job, int ranks, int local_ranks, convoy_error *err) {
    Config *config = &job->config;
    int laps = config->virtual_stages              ? config->virtual_stages
               : config->schedule == SCHEDULE_AUTO ? 1
                                                   : cvy_schedule(config->schedule)->virtual_stages;
    if (config->balance.count && !CVY_GIVEN(job->asked, stages))
        config->stages = (int)cvy_ceil_div(config->balance.count, laps);
    int stages = config->stages, per_rank = ranks == 1 ? stages : config->stages_per_rank;
    if (stages % per_rank)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`stages-per-rank=%d` does not divide `stages=%d`; give a divisor, such as 1 or %d",
                        per_rank, stages, stages);
    int pipeline_ranks = stages / per_rank;
    if (ranks % pipeline_ranks)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "%d ranks do not divide into pipelines of %d stages at %d a rank; start a multiple of "
            "%d ranks, or change `stages-per-rank`",
            ranks, stages, per_rank, pipeline_ranks);

    /* Naming more GPUs than one replica needs asks for a replica on each. */
    int gpus = config->gpu.count, replica_gpus = per_rank * local_ranks;
    if (gpus > replica_gpus && gpus % replica_gpus == 0 && !CVY_GIVEN(job->asked, replicas))
        config->replicas = gpus / replica_gpus;
    int64_t local_replicas = config->replicas;
    if (local_replicas * per_rank * ranks > MOST_WORKERS)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a job has at most %d devices; lower `replicas` or the ranks", MOST_WORKERS);
    job->layout = (convoy_layout){.ranks = ranks,
                                  .stages_per_rank = per_rank,
                                  .stage_count = stages,
                                  .local_replicas = (int)local_replicas,
                                  .replicas = (int)local_replicas * (ranks / pipeline_ranks)};
    return CONVOY_OK;
}

static convoy_status choose_optimizer(JobSetup *job, convoy_error *err) {
    static const struct {
        double rate, momentum, alpha, epsilon;
    } defaults[] = {
        [OPTIMIZER_SGD] = {0.1, 0.9, NAN, NAN},
        [OPTIMIZER_RMSPROP] = {0.01, 0, 0.99, 1e-8},
        [OPTIMIZER_LARS] = {0.1, 0.9, 0.001, 0},
        [OPTIMIZER_ADAMW] = {0.001, 0.9, 0.999, 1e-8},
    };
    const Config *asked = job->asked;
    Config *config = &job->config;
    OptimizerKind kind = asked->optimizer;
    config->lr = cvy_number_or(asked->lr, defaults[kind].rate);
    config->momentum = cvy_number_or(asked->momentum, defaults[kind].momentum);
    config->alpha = cvy_number_or(asked->alpha, defaults[kind].alpha);
    config->eps = cvy_number_or(asked->eps, defaults[kind].epsilon);
    config->loss_scale = cvy_number_or(asked->loss_scale, asked->precision == PRECISION_FP16 ? 65536 : NAN);
    config->nesterov = asked->nesterov && kind == OPTIMIZER_SGD && config->momentum > 0;
    if (config->nesterov != asked->nesterov && CVY_GIVEN(asked, nesterov))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`nesterov` needs `optimizer=sgd` and a `momentum` above 0");
    if (kind == OPTIMIZER_ADAMW && config->alpha >= 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "adamw needs an `alpha` below 1");
    if (asked->lr_batch && (CVY_GIVEN(asked, lr_batch) || !CVY_GIVEN(asked, lr))) {
        char rate[24]; /* as it is saved, so that a resume has the same bits */
        cvy_option_write_number(config->lr * ((double)job->layout.global_batch / asked->lr_batch), rate);
        config->lr = cvy_option_read_number(rate, NULL);
    }
    config->lr_batch = 0;

    job->request.optimizer = (OptimizerRule){
        .kind = kind,
        .nesterov = config->nesterov,
        .momentum = (float)config->momentum,
        .alpha = (float)cvy_number_or(config->alpha, 0),
        .epsilon = (float)cvy_number_or(config->eps, 0),
        .weight_decay = (float)config->weight_decay,
        .clip_norm = (float)cvy_number_or(config->clip_norm, 0),
    };
    return CONVOY_OK;
}

static convoy_status read_colour(const char *name, const NumberList *list, float colour[3],
                                 convoy_error *err) {
    if (list->count != 1 && list->count != 3)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`%s` has %d values; give one, or three for R,G,B", name,
                        list->count);
    for (int i = 0; i < 3; i++)
        colour[i] = (float)list->items[i % list->count];
    return CONVOY_OK;
}

static bool trains_batch_norm(const JobSetup *job) {
    for (int i = 0;
         job->task == CONVOY_TASK_TRAIN && !job->config.freeze && i < cvy_model_variable_count(job->model);
         i++)
        if (!cvy_variable_is_parameter(cvy_model_variable(job->model, i)))
            return true;
    return false;
}

convoy_status cvy_job_prepare(JobSetup *job, int usable_cores, convoy_error *err) {
    static const DType compressions[] = {DTYPE_NONE, DTYPE_F16, DTYPE_BF16};
    Config *config = &job->config;
    if (!config->threads) {
        int64_t share =
            strcmp(job->backend->name, "cpu") == 0 ? usable_cores / cvy_job_local_workers(job) : 1;
        config->threads = (int)cvy_min(cvy_max(1, share), 1024);
    }
    job->layout.threads = job->backend_config.threads = config->threads;
    job->layout.batch = config->batch;
    job->layout.global_batch = (int64_t)config->batch * job->layout.replicas;

    BackendConfig planning = job->backend_config;
    planning.plan_only = true;
    planning.logger = (convoy_logger){0};
    CVY_TRY(job->backend->open(&planning, &job->planner, err));
    PlanRequest *request = &job->request;
    *request = (PlanRequest){
        .model = job->model,
        .backend = job->planner,
        .trains = cvy_job_trains(job),
        .evaluates = !cvy_job_trains(job),
        .batch = config->batch,
        .replicas = job->layout.replicas,
        .stages = job->layout.stage_count,
        .virtual_stages = config->virtual_stages,
        .chunks = config->chunks,
        .least_chunk_images =
            trains_batch_norm(job)
                ? (int)cvy_ceil_div(LEAST_NORM_IMAGES, config->sync_bn ? job->layout.replicas : 1)
                : 0,
        .balance = job->balance,
        .balance_count = config->balance.count,
        .schedule = config->schedule,
        .recompute = config->recompute,
        .scope = CVY_GIVEN(job->asked, recompute_scope) ? SCOPE_LAYER + config->recompute_scope : SCOPE_AUTO,
        .sync_bn = config->sync_bn,
        .memory_limit_bytes = config->memory_limit,
        .strategy = config->variable_update,
        .host_parameters = strcmp(config->local_parameter_device, "cpu") == 0,
        .bucket_bytes = config->bucket_size,
        .compression = compressions[config->compression],
        .dtype = job->backend_config.dtype,
        .image_dtype = config->input_type == CONVOY_PIXELS_FLOAT32 ? DTYPE_F32 : DTYPE_U8,
        .no_fuse = config->no_fuse,
        .freeze_body = config->freeze,
        .label_smoothing = (float)config->label_smoothing,
        .mixes_samples = cvy_job_trains(job) && cvy_config_mixes(config),
        .class_weights = job->class_weights,
        .average_momentum = cvy_job_trains(job) && config->ema > 0 ? (float)(1 - config->ema) : 0,
        .bn_momentum = (float)config->bn_momentum,
        .decay_spares_norm_and_bias = config->no_decay_norm_bias,
    };
    for (int i = 0; i < request->balance_count; i++)
        job->balance[i] = (int)config->balance.items[i];
    if (request->strategy != UPDATE_HOROVOD &&
        (request->compression != DTYPE_NONE || request->bucket_bytes)) {
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "`compression` and `bucket-size` do nothing without `variable-update=horovod`");
        request->compression = DTYPE_NONE;
    }
    if (request->mixes_samples && config->batch < 2)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`mixup` and `cutmix` pair the images of a replica; give `batch=2` or more");
    CVY_TRY(read_colour("mean", &config->mean, request->mean, err));
    CVY_TRY(read_colour("std", &config->std, request->std, err));
    return request->trains ? choose_optimizer(job, err) : CONVOY_OK;
}

void cvy_job_release(JobSetup *job) {
    cvy_plan_destroy(job->plan);
    if (job->planner)
        job->backend->close(job->planner);
    convoy_model_destroy(job->own_model);
    convoy_options_destroy(job->options);
    cvy_tensor_file_close(job->weights);
    free(job->graph);
    free((void *)job->asked);
    free(job->stages);
    free(job->parts);
    free(job->class_weights);
    free(job->cores);
    free(job->gpus);
    *job = (JobSetup){0};
}
