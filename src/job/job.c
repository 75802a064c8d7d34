#include "job/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"

enum { MOST_WORKERS = 1 << 20 };

convoy_status cvy_job_arrange(JobSetup *job, int ranks, int local_ranks, convoy_error *err) {
    convoy_options *options = job->options;
    int balanced_stages = convoy_options_list(options, "balance", NULL, 0);
    if (balanced_stages && !convoy_options_is_set(options, "stages"))
        CVY_TRY(cvy_options_set_number(options, "stages", balanced_stages, err));
    int stages = (int)convoy_options_integer(options, "stages");
    int per_rank = ranks == 1 ? stages : (int)convoy_options_integer(options, "stages-per-rank");
    if (stages % per_rank)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--stages-per-rank %d does not divide --stages %d; give a divisor, such as 1 or %d",
                        per_rank, stages, stages);
    int pipeline_ranks = stages / per_rank;
    if (ranks % pipeline_ranks)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "%d ranks do not divide into pipelines of %d stages at %d a rank; start a multiple of "
            "%d ranks, or change --stages-per-rank",
            ranks, stages, per_rank, pipeline_ranks);

    /* Naming more GPUs than one replica needs asks for a replica on each. */
    int gpus = convoy_options_list(options, "gpu", NULL, 0), replica_gpus = per_rank * local_ranks;
    if (gpus > replica_gpus && gpus % replica_gpus == 0 && !convoy_options_is_set(options, "replicas")) {
        int implied = gpus / replica_gpus;
        CVY_TRY(cvy_options_set_number(options, "replicas", implied, err));
    }
    int64_t local_replicas = convoy_options_integer(options, "replicas");
    if (local_replicas * per_rank * ranks > MOST_WORKERS)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "a job has at most %d devices; lower --replicas or the ranks", MOST_WORKERS);
    job->layout = (convoy_layout){.ranks = ranks,
                                  .stages_per_rank = per_rank,
                                  .stage_count = stages,
                                  .local_replicas = (int)local_replicas,
                                  .replicas = (int)local_replicas * (ranks / pipeline_ranks)};
    return CONVOY_OK;
}

convoy_status cvy_job_set_model(JobSetup *job, const convoy_model *model, convoy_error *err) {
    convoy_options *options = job->options;
    if (!model) {
        convoy_model_destroy(job->own_model);
        job->own_model = NULL;
        int classes = (int)convoy_options_integer(options, "classes");
        CVY_TRY(convoy_model_create_named(convoy_options_text(options, "model"),
                                          (int)convoy_options_integer(options, "image-size"),
                                          classes ? classes : 1000, &job->own_model, err));
        model = job->own_model;
    }
    job->model = model;
    job->layout.layer_count = cvy_model_layer_count(model);
    job->layout.classes = convoy_model_classes(model);
    job->layout.image_size = convoy_model_image_size(model);
    job->layout.model = convoy_model_name(model);
    CVY_TRY(convoy_options_set(options, "model", convoy_model_name(model), err));
    CVY_TRY(cvy_options_set_number(options, "classes", convoy_model_classes(model), err));
    return cvy_options_set_number(options, "image-size", convoy_model_image_size(model), err);
}

static convoy_status fall_back(convoy_options *options, const char *name, const char *value,
                               convoy_error *err) {
    return !value || cvy_options_has(options, name) ? CONVOY_OK
                                                    : convoy_options_set(options, name, value, err);
}

static convoy_status choose_optimizer(JobSetup *job, convoy_error *err) {
    static const struct {
        const char *rate, *momentum, *alpha, *epsilon;
    } defaults[] = {
        [OPTIMIZER_SGD] = {"0.1", "0.9", NULL, NULL},
        [OPTIMIZER_RMSPROP] = {"0.01", "0", "0.99", "1e-8"},
        [OPTIMIZER_LARS] = {"0.1", "0.9", "0.001", "0"},
        [OPTIMIZER_ADAMW] = {"0.001", "0.9", "0.999", "1e-8"},
    };
    convoy_options *options = job->options;
    OptimizerKind kind = (OptimizerKind)convoy_options_integer(options, "optimizer");
    CVY_TRY(fall_back(options, "momentum", defaults[kind].momentum, err));
    CVY_TRY(fall_back(options, "alpha", defaults[kind].alpha, err));
    CVY_TRY(fall_back(options, "eps", defaults[kind].epsilon, err));
    if (convoy_options_flag(options, "nesterov") &&
        (kind != OPTIMIZER_SGD || convoy_options_number(options, "momentum") == 0)) {
        if (convoy_options_is_set(options, "nesterov"))
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "--nesterov needs --optimizer sgd and a --momentum above 0");
        CVY_TRY(convoy_options_set(options, "nesterov", "false", err));
    }
    if (kind == OPTIMIZER_ADAMW && convoy_options_number(options, "alpha") >= 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "adamw needs an --alpha below 1");

    bool is_scaled = cvy_options_has(options, "lr-batch") &&
                     (convoy_options_is_set(options, "lr-batch") || !convoy_options_is_set(options, "lr"));
    CVY_TRY(fall_back(options, "lr", defaults[kind].rate, err));
    if (is_scaled) {
        double factor = (double)job->layout.global_batch / convoy_options_number(options, "lr-batch");
        CVY_TRY(cvy_options_set_number(options, "lr", convoy_options_number(options, "lr") * factor, err));
    }
    cvy_options_forget(options, "lr-batch");

    job->request.optimizer = (OptimizerRule){
        .kind = kind,
        .nesterov = convoy_options_flag(options, "nesterov"),
        .momentum = (float)convoy_options_number(options, "momentum"),
        .alpha = (float)convoy_options_number(options, "alpha"),
        .epsilon = (float)convoy_options_number(options, "eps"),
        .weight_decay = (float)convoy_options_number(options, "weight-decay"),
        .clip_norm = (float)convoy_options_number(options, "clip-norm"),
    };
    return fall_back(options, "loss-scale", job->request.dtype == DTYPE_F16 ? "65536" : NULL, err);
}

static convoy_status read_colour(const convoy_options *options, const char *name, float colour[3],
                                 convoy_error *err) {
    double items[3];
    int count = convoy_options_list(options, name, items, 3);
    if (count != 1 && count != 3)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s has %d values; give one, or three for R,G,B", name,
                        count);
    for (int i = 0; i < 3; i++)
        colour[i] = (float)items[count == 1 ? 0 : i];
    return CONVOY_OK;
}

convoy_status cvy_job_prepare(JobSetup *job, int usable_cores, convoy_error *err) {
    static const DType compressions[] = {DTYPE_NONE, DTYPE_F16, DTYPE_BF16};
    convoy_options *options = job->options;
    if (!cvy_options_has(options, "threads")) {
        bool is_threaded = strcmp(job->backend->name, "cpu") == 0;
        int64_t threads = is_threaded ? cvy_max(1, usable_cores / cvy_job_local_workers(job)) : 1;
        CVY_TRY(cvy_options_set_number(options, "threads", (double)cvy_min(threads, 1024), err));
    }
    job->layout.threads = job->backend_config.threads = (int)convoy_options_integer(options, "threads");
    job->layout.batch = (int)convoy_options_integer(options, "batch");
    job->layout.global_batch = (int64_t)job->layout.batch * job->layout.replicas;

    double balance[OPTION_LIST_CAPACITY];
    PlanRequest *request = &job->request;
    *request = (PlanRequest){
        .trains = cvy_job_trains(job),
        .evaluates = !cvy_job_trains(job),
        .batch = job->layout.batch,
        .replicas = job->layout.replicas,
        .stages = job->layout.stage_count,
        .chunks = (int)convoy_options_integer(options, "chunks"),
        .balance = job->balance,
        .balance_count = convoy_options_list(options, "balance", balance, OPTION_LIST_CAPACITY),
        .schedule = (ScheduleKind)convoy_options_integer(options, "schedule"),
        .recompute = (RecomputeMode)convoy_options_integer(options, "recompute"),
        .memory_limit_bytes = convoy_options_integer(options, "memory-limit"),
        .strategy = (UpdateStrategy)convoy_options_integer(options, "variable-update"),
        .host_parameters = cvy_options_is(options, "local-parameter-device", "cpu"),
        .bucket_bytes = convoy_options_integer(options, "bucket-size"),
        .compression = compressions[convoy_options_integer(options, "compression")],
        .dtype = job->backend_config.dtype,
        .image_dtype = cvy_options_is(options, "input-type", "float32") ? DTYPE_F32 : DTYPE_U8,
        .no_fuse = convoy_options_flag(options, "no-fuse"),
        .freeze_body = convoy_options_flag(options, "freeze"),
        .label_smoothing = (float)convoy_options_number(options, "label-smoothing"),
        .bn_momentum = (float)convoy_options_number(options, "bn-momentum"),
        .decay_spares_norm_and_bias = convoy_options_flag(options, "no-decay-norm-bias"),
    };
    for (int i = 0; i < request->balance_count; i++)
        job->balance[i] = (int)balance[i];
    if (request->strategy != UPDATE_HOROVOD &&
        (request->compression != DTYPE_NONE || request->bucket_bytes)) {
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "--compression and --bucket-size do nothing without --variable-update horovod");
        request->compression = DTYPE_NONE;
    }
    CVY_TRY(read_colour(options, "mean", request->mean, err));
    CVY_TRY(read_colour(options, "std", request->std, err));
    return request->trains ? choose_optimizer(job, err) : CONVOY_OK;
}

static convoy_status describe_plan(JobSetup *job, convoy_error *err) {
    const PlanReport *report = cvy_plan_report(job->plan);
    convoy_layout *layout = &job->layout;
    free(job->stages);
    layout->stages = job->stages = calloc((size_t)report->stage_count, sizeof *job->stages);
    if (!job->stages)
        return CVY_OUT_OF_MEMORY(err);
    layout->device = job->backend->name;
    layout->chunks = report->chunks;
    layout->chunk_size = report->chunk_size;
    layout->idle_share = report->idle_share;
    layout->parameters = layout->model_bytes = layout->activation_bytes = layout->flops = 0;
    for (int i = 0; i < report->stage_count; i++) {
        const StageReport *stage = &report->stages[i];
        job->stages[i] = (convoy_stage){
            .first_layer = stage->first_layer,
            .layer_count = stage->layer_count,
            .recomputed_layers = stage->recomputed_layers,
            .first_layer_name = cvy_model_layer_name(job->model, stage->first_layer),
            .last_layer_name = cvy_model_layer_name(job->model, stage->first_layer + stage->layer_count - 1),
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
    }
    layout->total_bytes = layout->model_bytes + layout->activation_bytes;
    return cvy_options_set_number(job->options, "chunks", report->chunks, err);
}

/* Completes the request with the model, and with a back end that the caller closes. */
static convoy_status open_for_planning(JobSetup *job, PlanRequest *request, Backend **backend,
                                       convoy_error *err) {
    BackendConfig config = job->backend_config;
    config.plan_only = true;
    config.logger = (convoy_logger){0};
    CVY_TRY(job->backend->open(&config, backend, err));
    *request = job->request;
    request->model = job->model;
    request->backend = *backend;
    return CONVOY_OK;
}

convoy_status cvy_job_plan(JobSetup *job, convoy_error *err) {
    cvy_plan_destroy(job->plan);
    job->plan = NULL;
    PlanRequest request;
    Backend *backend;
    CVY_TRY(open_for_planning(job, &request, &backend, err));
    convoy_status status = cvy_plan_create(&request, &job->plan, err);
    job->backend->close(backend);
    return status == CONVOY_OK ? describe_plan(job, err) : status;
}

convoy_status cvy_job_check_fit(JobSetup *job, convoy_error *err) {
    PlanRequest request;
    Backend *backend;
    CVY_TRY(open_for_planning(job, &request, &backend, err));
    convoy_status status = cvy_plan_check_fit(&request, err);
    job->backend->close(backend);
    return status;
}

convoy_status cvy_job_largest_batch(JobSetup *job, int *batch, convoy_error *err) {
    PlanRequest request;
    Backend *backend;
    CVY_TRY(open_for_planning(job, &request, &backend, err));
    convoy_status status = cvy_plan_largest_batch(&request, batch, err);
    job->backend->close(backend);
    return status;
}

void cvy_job_release(JobSetup *job) {
    cvy_plan_destroy(job->plan);
    convoy_model_destroy(job->own_model);
    convoy_options_destroy(job->options);
    free(job->stages);
    free(job->cores);
    free(job->gpus);
    *job = (JobSetup){0};
}
