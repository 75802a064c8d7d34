/* Setting a trainer up. Each phase ends with all ranks knowing whether any has failed. */
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/ranks.h"
#include "job/class_weights.h"
#include "job/network.h"
#include "job/placement.h"
#include "job/split.h"
#include "weights/fit.h"
#include "weights/tensors.h"

void convoy_trainer_config_init(convoy_trainer_config *config, convoy_task task,
                                const convoy_options *options) {
    *config = (convoy_trainer_config){.size = sizeof *config, .task = task, .options = options};
}

/* "train --out DIR --resume" is enough to continue a run. */
static convoy_status recall_settings(convoy_options *options, convoy_error *err) {
    const char *out = convoy_options_text(options, "out");
    if (!convoy_options_flag(options, "resume"))
        return CONVOY_OK;
    if (!out)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`resume` needs the run's folder; give `out=DIR`");
    if (convoy_options_text(options, "data") || convoy_options_text(options, "settings"))
        return CONVOY_OK;
    RunPath path = cvy_run_folder_path(out, SETTINGS_FILE);
    return access(path.text, F_OK) == 0 ? convoy_options_set(options, "settings", path.text, err) : CONVOY_OK;
}

static convoy_status read_options(convoy_trainer *trainer, const convoy_trainer_config *request,
                                  convoy_error *err) {
    JobSetup *job = &trainer->job;
    const Config *config = trainer->config = &job->config;
    bool trains = job->task == CONVOY_TASK_TRAIN;
    CVY_TRY(convoy_options_copy(request->options, &job->options, err));
    if (trains)
        CVY_TRY(recall_settings(job->options, err));
    CVY_TRY(cvy_job_configure(job, !request->model, err));
    if (trains && config->out && !config->data)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is nothing to train on; give `data`");
    if (trains && cvy_job_fine_tunes(job) && !job->weights)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`recipe=finetune` adjusts a trained model; give `weights=FILE`, or leave the recipe "
                        "out to train from scratch");
    return CONVOY_OK;
}

static convoy_status open_inputs(convoy_trainer *trainer, const convoy_model *model, convoy_error *err) {
    JobSetup *job = &trainer->job;
    const Config *config = trainer->config;
    const WorldInfo *world = cvy_world_info(trainer->world);
    const Inputs *inputs = &trainer->inputs;
    CVY_TRY(cvy_job_arrange(job, world->size, world->local_size, err));
    CVY_TRY(cvy_job_choose_device(job, world->local_rank, err));
    CVY_TRY(cvy_inputs_open(&trainer->inputs, job, model, err));
    CVY_TRY(cvy_class_weights_settle(job, inputs, err));
    if (job->task == CONVOY_TASK_EVAL)
        cvy_split_remind(job);
    if (inputs->validation)
        trainer->info.validation_images = convoy_dataset_describe(inputs->validation).count;
    else if (job->task == CONVOY_TASK_TRAIN && (config->patience || !isnan(config->target_top1)))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`%s` needs validation; give `val` or `val-split`",
                        config->patience ? "patience" : "target-top1");
    if (cvy_job_trains(job)) {
        if (config->freeze && !job->weights)
            cvy_log(&job->notes, CONVOY_LOG_WARNING,
                    "`freeze` without `weights` keeps a body of random weights");
        CVY_TRY(cvy_job_choose_length(job, inputs, &trainer->length, err));
        trainer->info.steps_per_epoch = trainer->length.steps_per_epoch;
        trainer->info.train_images = inputs->training ? convoy_dataset_describe(inputs->training).count : 0;
    }
    return cvy_config_record(config, job->options, err);
}

static void print_dataset(FILE *stream, const char *name, const convoy_dataset *dataset) {
    if (!dataset)
        return;
    convoy_dataset_info info = convoy_dataset_describe(dataset);
    fprintf(stream, "%s = %" PRId64 " images (fingerprint %016" PRIx64 ")\n", name, info.count,
            info.fingerprint);
}

/* Paths may differ between hosts, so what they hold is compared instead. */
static convoy_status compare_ranks(convoy_trainer *trainer, convoy_error *err) {
    const JobSetup *job = &trainer->job;
    char *settings = NULL, *text = NULL;
    size_t size_bytes;
    CVY_TRY(cvy_settings_format(job->options, job->task, OPTION_PER_RANK, &settings, err));
    FILE *stream = open_memstream(&text, &size_bytes);
    if (stream) {
        fprintf(stream, "convoy's version = %s\nthe command = number %d\ndevice = %s\n%s", convoy_version(),
                job->task, job->config.device, settings);
        fprintf(stream, "the parameters = %" PRId64 "\n", convoy_model_parameters(job->model));
        fprintf(stream, "out = %s\n", job->config.out ? "a folder" : "none");
        fprintf(stream, "data = %s\n", cvy_zmq_endpoint(job->config.data) ? "a stream" : "no stream");
        if (job->weights)
            fprintf(stream, "weights = %" PRId64 " bytes\n", job->weights->size_bytes);
        if (job->class_weights)
            fprintf(stream, "class-weights = fingerprint %08" PRIx32 "\n", cvy_class_weights_hash(job));
        print_dataset(stream, "the training data", trainer->inputs.training);
        print_dataset(stream, "the validation data", trainer->inputs.validation);
    }
    convoy_status status =
        stream && fclose(stream) == 0 ? cvy_ranks_compare(trainer->world, text, err) : CVY_OUT_OF_MEMORY(err);
    free(settings);
    free(text);
    return status;
}

static convoy_status create_engine(convoy_trainer *trainer, convoy_error *err) {
    const JobSetup *job = &trainer->job;
    EngineConfig config = {
        .plan = job->plan,
        .world = trainer->world,
        .local_replicas = job->layout.local_replicas,
        .stages_per_rank = job->layout.stages_per_rank,
        .backend = job->backend,
        .backend_config = job->backend_config,
        .cores = job->cores,
        .gpus = job->gpus,
        .profile = job->config.profile,
        .trace = job->config.trace,
    };
    CVY_TRY(cvy_engine_create(&config, &trainer->engine, err));
    convoy_trainer_info *info = &trainer->info;
    info->layout = job->layout;
    info->device = cvy_engine_device_description(trainer->engine);
    info->transport = cvy_engine_fabric_name(trainer->engine);
    info->input_is_float = job->request.image_dtype == DTYPE_F32;
    if (cvy_engine_takes_input(trainer->engine))
        info->feed_images = job->layout.batch * job->layout.local_replicas;
    return CONVOY_OK;
}

static convoy_status load_variables(convoy_trainer *trainer, const TensorFile *checkpoint,
                                    convoy_error *err) {
    const JobSetup *job = &trainer->job;
    LiveModel live = {job->model, trainer->engine, trainer->world};
    if (trainer->state.step)
        return cvy_tensors_restore(&live, checkpoint, err);
    const TensorFile *file = job->weights;
    InitialRule rule = {.seed = (uint64_t)job->config.seed,
                        .zeroes_residuals = job->config.zero_init_residual,
                        .head_std = cvy_number_or(job->config.head_init_std, -1)};
    if (file)
        trainer->state.first_batches = cvy_weights_count_batches(file);
    CVY_TRY(cvy_tensors_start(&live, file, trainer->inputs.classes.replaces_head, &rule, err));
    return job->layout.replicas > 1 ? cvy_engine_broadcast(trainer->engine, err) : CONVOY_OK;
}

static convoy_status allocate_and_load(convoy_trainer *trainer, convoy_error *err) {
    JobSetup *job = &trainer->job;
    trainer->state = (RunState){.global_batch = job->layout.global_batch,
                                .class_weights_hash = cvy_class_weights_hash(job),
                                .loss_scale = cvy_number_or(job->config.loss_scale, 1)};
    TensorFile *checkpoint = NULL;
    convoy_status status = cvy_trainer_claim_folder(trainer, &checkpoint, err);
    trainer->info.resumed_from_step = trainer->state.step;
    if (status == CONVOY_OK)
        status = create_engine(trainer, err);
    if (status == CONVOY_OK)
        status = load_variables(trainer, checkpoint, err);
    cvy_tensor_file_close(checkpoint);
    cvy_tensor_file_close(job->weights);
    job->weights = NULL;
    return status;
}

/* These wait until nothing more can fail, so that an error stands alone. */
static void report_choices(const convoy_trainer *trainer) {
    const JobSetup *job = &trainer->job;
    if (strcmp(job->asked->device, "auto") == 0 && !job->asked->gpu.count)
        cvy_log(&job->notes, CONVOY_LOG_INFO, "`device=auto` took %s%s", job->backend->name,
                job->backend->uses_host_memory ? ": there is no usable NVIDIA GPU" : "");
    int64_t count = trainer->info.train_images, global_batch = job->layout.global_batch;
    if (job->task == CONVOY_TASK_TRAIN && count % global_batch)
        cvy_log(&job->notes, CONVOY_LOG_INFO,
                "each epoch leaves out a remainder of %" PRId64 " of the %" PRId64
                " images, which fills no batch of %" PRId64,
                count % global_batch, count, global_batch);
    double kept = pow(job->config.ema, (double)trainer->info.total_steps);
    if (job->task == CONVOY_TASK_TRAIN && job->config.data && kept > 0.1)
        cvy_log(
            &job->notes, CONVOY_LOG_WARNING,
            "after %" PRId64
            " steps, %.0f%% of the moving average will still be the first weights; lower `ema` to about %.4g",
            trainer->info.total_steps, 100 * kept, fmax(0, 1 - 10 / (double)trainer->info.total_steps));
    if (job->task == CONVOY_TASK_PREDICT && job->config.weights && !trainer->inputs.classes.named)
        cvy_log(&job->notes, CONVOY_LOG_INFO,
                "%s has no class names, so classes are numbers; give `labels=FILE`, with a name a line%s",
                job->config.weights,
                job->layout.classes == 1000
                    ? ". For ImageNet's, take imagenet_classes.txt from github.com/pytorch/hub"
                    : "");
    if (trainer->state.step)
        cvy_log(&job->notes, CONVOY_LOG_INFO, "resuming after step %" PRId64, trainer->state.step);
    else if (trainer->inputs.classes.replaces_head)
        cvy_log(&job->notes, CONVOY_LOG_INFO,
                "%s has no head that fits these %d classes, so the head is replaced", job->config.weights,
                job->layout.classes);
}

/* Finds out now, rather than after the run, that the trace cannot be written. It may lie in --out. */
static convoy_status check_trace_path(const convoy_trainer *trainer, convoy_error *err) {
    const char *path = trainer->config->trace;
    struct stat facts;
    if (!path || trainer->rank != 0 || (stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode)))
        return CONVOY_OK;
    AtomicFile trial = {0};
    convoy_status status = cvy_atomic_open(path, &trial, err);
    cvy_atomic_abandon(&trial);
    return status;
}

static convoy_status set_up(convoy_trainer *trainer, const convoy_trainer_config *config, convoy_error *err) {
    if (!config->cluster)
        CVY_TRY(cvy_world_create_single(&trainer->own_world, err));
    World *world = trainer->world = config->cluster ? config->cluster : trainer->own_world;
    trainer->rank = cvy_world_info(world)->rank;
    JobSetup *job = &trainer->job;
    job->world = world;
    job->task = config->task;
    job->logger = config->logger;
    if (trainer->rank == 0)
        job->notes = config->logger;

    CVY_TRY(cvy_ranks_share_status(world, read_options(trainer, config, err), err));
    bool resumes = trainer->rank == 0 && job->task == CONVOY_TASK_TRAIN && job->config.resume;
    CVY_TRY(cvy_split_recall_rule(
        job, resumes ? cvy_run_folder_path(job->config.out, CHECKPOINT_FILE).text : NULL, err));
    CVY_TRY(cvy_ranks_share_status(world, open_inputs(trainer, config->model, err), err));
    cvy_world_set_timeout(world, job->config.timeout);
    CVY_TRY(compare_ranks(trainer, err));
    CVY_TRY(cvy_supply_open_stream(trainer, err));
    CVY_TRY(cvy_placement_plan(job, &trainer->inputs, err));
    CVY_TRY(allocate_and_load(trainer, err));
    if (cvy_job_trains(job))
        trainer->info.total_steps = trainer->state.step + cvy_trainer_steps_left(trainer);
    trainer->measured.start_ns = trainer->measured.end_ns = cvy_now_ns();
    CVY_TRY(cvy_ranks_share_status(world, check_trace_path(trainer, err), err));
    CVY_TRY(cvy_ranks_share_status(world, cvy_supply_start(trainer, err), err));
    report_choices(trainer);
    return CONVOY_OK;
}

convoy_status convoy_trainer_create(const convoy_trainer_config *config, convoy_trainer **out,
                                    convoy_error *err) {
    *out = NULL;
    if (config->size != sizeof *config)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "set the configuration up with convoy_trainer_config_init");
    convoy_task task = config->task;
    if (task != CONVOY_TASK_BENCH && task != CONVOY_TASK_TRAIN && task != CONVOY_TASK_EVAL &&
        task != CONVOY_TASK_PREDICT)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a trainer's task is to bench, train, evaluate or predict");
    convoy_trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer)
        return CVY_OUT_OF_MEMORY(err);
    convoy_error unwanted;
    convoy_status status = set_up(trainer, config, err ? err : &unwanted);
    if (status == CONVOY_OK)
        *out = trainer;
    else
        convoy_trainer_destroy(trainer);
    return status;
}

void convoy_trainer_destroy(convoy_trainer *trainer) {
    if (!trainer)
        return;
    if (trainer->is_stepping)
        convoy_trainer_finish_step(trainer, NULL, NULL);
    cvy_source_destroy(trainer->supply.source);
    cvy_engine_destroy(trainer->engine);
    cvy_run_folder_release(&trainer->folder);
    cvy_inputs_release(&trainer->inputs);
    cvy_job_release(&trainer->job);
    cvy_world_destroy(trainer->own_world);
    free(trainer->measured.ranks);
    free(trainer->measured.profile);
    free(trainer->measured.launches);
    free(trainer->scores);
    MixedBatch *mixed = &trainer->supply.mixed;
    free(mixed->images);
    free(mixed->labels);
    free(mixed->other_labels);
    free(mixed->other_shares);
    cvy_tally_release(&trainer->tally);
    free(trainer);
}

const convoy_trainer_info *convoy_trainer_describe(const convoy_trainer *trainer) {
    return &trainer->info;
}

const convoy_pipeline *convoy_trainer_pipeline(const convoy_trainer *trainer) {
    return &trainer->job.pipeline;
}

const convoy_options *convoy_trainer_options(const convoy_trainer *trainer) {
    return trainer->job.options;
}

const char *convoy_trainer_class_name(const convoy_trainer *trainer, int index) {
    const ClassNames *names = &trainer->inputs.classes.names;
    return index >= 0 && index < names->count ? names->items[index] : NULL;
}
