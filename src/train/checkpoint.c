/* A checkpoint is a sealed weights file that also holds the optimizer's tensors, and in its metadata the
 * run's state, its settings and the identity of its data. Nothing in it depends on the parallelism. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "train/ranks.h"
#include "train/trainer.h"
#include "train/weights_file.h"

#define CHECKPOINT_VERSION "1"
#define KEY_VERSION "convoy.checkpoint_version"
#define KEY_STATE "convoy.state"
#define KEY_SETTINGS "convoy.settings"
#define KEY_DATA "convoy.data"
#define KEY_VALIDATION "convoy.validation"

typedef struct {
    char text[96];
} DataIdentity;

static DataIdentity identify(const convoy_dataset *dataset) {
    DataIdentity identity = {"no data set"};
    if (dataset) {
        convoy_dataset_info info = convoy_dataset_describe(dataset);
        snprintf(identity.text, sizeof identity.text,
                 "%" PRId64 " images in %d classes, fingerprint %016" PRIx64, info.count, info.class_count,
                 info.fingerprint);
    }
    return identity;
}

static const char *stored_text(const TensorFile *checkpoint, const char *key) {
    const char *text = cvy_safetensors_metadata(checkpoint, key);
    return text ? text : "";
}

static convoy_status refuse_change(const TensorFile *checkpoint, const char *what, const char *before,
                                   const char *now, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s has changed: %s has %.150s, and this run has %.150s; put it back, or start a new run "
                    "with another --out",
                    what, checkpoint->path, before, now);
}

static const char *shown(const convoy_options *options, const char *name) {
    return cvy_options_has(options, name) ? convoy_options_text(options, name) : "unset";
}

static convoy_status compare_with(const convoy_trainer *trainer, const TensorFile *checkpoint,
                                  const convoy_options *before, convoy_error *err) {
    static const char *const fixed[] = {"--model", "--optimizer", "--freeze", "--classes"};
    const Job *job = &trainer->job;
    DataIdentity data = identify(trainer->inputs.training);
    if (strcmp(data.text, stored_text(checkpoint, KEY_DATA)) != 0)
        return refuse_change(checkpoint, "the data set", stored_text(checkpoint, KEY_DATA), data.text, err);
    for (int i = 0; i < CVY_COUNT_OF(fixed); i++) {
        const char *name = fixed[i] + 2;
        if (strcmp(shown(before, name), shown(job->options, name)) != 0)
            return refuse_change(checkpoint, fixed[i], shown(before, name), shown(job->options, name), err);
    }
    const OptionRow *row;
    for (int i = 0; (row = cvy_option_row(i)); i++) {
        const char *name = row->option.name;
        if ((row->traits & OPTION_SHAPES_RUN) && strcmp(shown(before, name), shown(job->options, name)) != 0)
            cvy_log(&job->notes, CONVOY_LOG_WARNING,
                    "--%s was %s before the checkpoint, and is %s from here on", name, shown(before, name),
                    shown(job->options, name));
    }
    return cvy_weights_check(checkpoint, job->model, false, err);
}

/* Under another global batch the run goes on from the same place in the same epoch. */
static void move_to_batch(convoy_trainer *trainer, int64_t global_batch) {
    RunState *state = &trainer->state;
    if (state->global_batch == global_batch)
        return;
    int64_t epoch_images = trainer->inputs.training
                               ? trainer->info.train_images
                               : convoy_options_integer(trainer->job.options, "epoch-size");
    int64_t old_steps = cvy_max(1, epoch_images / state->global_batch), steps = trainer->info.steps_per_epoch;
    int64_t images_done = state->data_step % old_steps * state->global_batch;
    state->data_step = state->data_step / old_steps * steps + cvy_min(images_done / global_batch, steps - 1);
    cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
            "the global batch was %" PRId64 " before the checkpoint, and is %" PRId64 " from here on",
            state->global_batch, global_batch);
    state->global_batch = global_batch;
}

static convoy_status read_state(convoy_trainer *trainer, const char *path, TensorFile **out,
                                convoy_error *err) {
    convoy_status status = cvy_safetensors_open(path, out, err);
    if (status == CONVOY_OK)
        status = cvy_safetensors_check_seal(*out, err);
    if (status != CONVOY_OK)
        return CVY_FAIL(err, status, "cannot resume: %s; or start a new run with another --out",
                        err->message);
    const TensorFile *checkpoint = *out;
    const char *version = stored_text(checkpoint, KEY_VERSION);
    if (strcmp(version, CHECKPOINT_VERSION) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has checkpoint version '%.20s', and this convoy reads " CHECKPOINT_VERSION
                        "; resume with the convoy that wrote it",
                        path, version);
    RunState *state = &trainer->state, fresh = *state;
    if (!cvy_run_state_parse(stored_text(checkpoint, KEY_STATE), state) || state->step == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: it lacks the state of its run", path);

    convoy_options *before;
    CVY_TRY(convoy_options_create(&before, err));
    status = cvy_options_read_settings(before, path, stored_text(checkpoint, KEY_SETTINGS), err);
    if (status == CONVOY_OK)
        status = compare_with(trainer, checkpoint, before, err);
    const convoy_options *options = trainer->job.options;
    if (!cvy_options_is(options, "precision", shown(before, "precision")) ||
        strcmp(shown(options, "loss-scale"), shown(before, "loss-scale")) != 0)
        state->loss_scale = fresh.loss_scale;
    convoy_options_destroy(before);
    CVY_TRY(status);

    if (strcmp(identify(trainer->inputs.validation).text, stored_text(checkpoint, KEY_VALIDATION)) != 0) {
        cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
                "the validation set has changed since the checkpoint, so its earlier scores no longer count");
        state->best_epoch = state->closed_step = 0;
    }
    move_to_batch(trainer, fresh.global_batch);
    return CONVOY_OK;
}

static char *path_in_out(const convoy_trainer *trainer, const char *name) {
    return cvy_path_join(convoy_options_text(trainer->job.options, "out"), name);
}

static convoy_status claim_and_read(convoy_trainer *trainer, TensorFile **checkpoint, convoy_error *err) {
    const convoy_options *options = trainer->job.options;
    CVY_TRY(cvy_run_folder_claim(convoy_options_text(options, "out"), convoy_options_flag(options, "resume"),
                                 &trainer->folder, err));
    char *path = path_in_out(trainer, CHECKPOINT_FILE);
    if (!path)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = access(path, F_OK) == 0 ? read_state(trainer, path, checkpoint, err) : CONVOY_OK;
    free(path);
    return status;
}

convoy_status cvy_checkpoint_open(convoy_trainer *trainer, TensorFile **checkpoint, convoy_error *err) {
    if (trainer->job.task != CONVOY_TASK_TRAIN || !cvy_options_has(trainer->job.options, "out"))
        return CONVOY_OK;
    convoy_status status = trainer->rank == 0 ? claim_and_read(trainer, checkpoint, err) : CONVOY_OK;
    status = cvy_ranks_share_status(trainer->world, status, err);
    if (status == CONVOY_OK)
        status = cvy_world_broadcast(trainer->world, &trainer->state, sizeof trainer->state, 0, err);
    if (status != CONVOY_OK) {
        cvy_safetensors_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

convoy_status cvy_checkpoint_save(convoy_trainer *trainer, convoy_error *err) {
    char *path = path_in_out(trainer, CHECKPOINT_FILE), *state = NULL, *settings = NULL;
    convoy_status status = path ? cvy_run_state_format(&trainer->state, &state, err) : CVY_OUT_OF_MEMORY(err);
    /* Without the paths, a checkpoint can be moved and passed on. */
    if (status == CONVOY_OK)
        status = cvy_settings_format(trainer->job.options, CONVOY_TASK_TRAIN,
                                     OPTION_NOT_SAVED | OPTION_PER_RANK, &settings, err);
    DataIdentity data = identify(trainer->inputs.training), validation = identify(trainer->inputs.validation);
    MetadataEntry run[] = {{KEY_VERSION, CHECKPOINT_VERSION},
                           {KEY_STATE, state},
                           {KEY_SETTINGS, settings},
                           {KEY_DATA, data.text},
                           {KEY_VALIDATION, validation.text}};
    status = status == CONVOY_OK ? cvy_tensors_save(trainer, path, run, CVY_COUNT_OF(run), err)
                                 : cvy_trainer_fail_alone(trainer, status, err);
    free(settings);
    free(state);
    free(path);
    return status;
}

convoy_status cvy_checkpoint_export(convoy_trainer *trainer, const char *name, convoy_error *err) {
    char *path = path_in_out(trainer, name);
    convoy_status status = path ? cvy_tensors_save(trainer, path, NULL, 0, err)
                                : cvy_trainer_fail_alone(trainer, CVY_OUT_OF_MEMORY(err), err);
    free(path);
    return status;
}
