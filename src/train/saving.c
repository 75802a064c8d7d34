/* What a trainer reads from its run's folder, and writes there. */
#include <inttypes.h>
#include <unistd.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "train/trainer.h"
#include "weights/checkpoint.h"

static DataIdentity identify_data(const Inputs *inputs) {
    DataIdentity identity = {"no data set", "no data set"};
    const convoy_dataset *sets[] = {inputs->training, inputs->validation};
    for (int i = 0; i < 2; i++) {
        if (!sets[i])
            continue;
        convoy_dataset_info info = convoy_dataset_describe(sets[i]);
        snprintf(i ? identity.validation : identity.training, sizeof identity.training,
                 "%" PRId64 " images in %d classes, fingerprint %016" PRIx64, info.count, info.class_count,
                 info.fingerprint);
    }
    return identity;
}

static Snapshot take_snapshot(const convoy_trainer *trainer) {
    const JobSetup *job = &trainer->job;
    const RunState *state = &trainer->state;
    return (Snapshot){
        .live = {job->model, trainer->engine, trainer->world},
        .options = job->options,
        .class_names = trainer->inputs.classes.names.items,
        .class_count = trainer->inputs.classes.named,
        .batches = state->first_batches + (job->request.freeze_body ? 0 : state->step - state->skipped_steps),
    };
}

static RunPath path_in_out(const convoy_trainer *trainer, const char *name) {
    return cvy_run_folder_path(trainer->config->out, name);
}

/* Under another global batch the run goes on from the same place in the same epoch. */
static void move_to_batch(convoy_trainer *trainer, int64_t global_batch) {
    RunState *state = &trainer->state;
    if (state->global_batch == global_batch)
        return;
    int64_t epoch_images =
        trainer->inputs.training ? trainer->info.train_images : trainer->config->epoch_size;
    int64_t old_steps = cvy_max(1, epoch_images / state->global_batch), steps = trainer->info.steps_per_epoch;
    int64_t images_done = state->data_step % old_steps * state->global_batch;
    state->data_step = state->data_step / old_steps * steps + cvy_min(images_done / global_batch, steps - 1);
    cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
            "the global batch was %" PRId64 " before the checkpoint, and is %" PRId64 " from here on",
            state->global_batch, global_batch);
    state->global_batch = global_batch;
}

static convoy_status claim_and_read(convoy_trainer *trainer, TensorFile **checkpoint, convoy_error *err) {
    const Config *config = trainer->config;
    CVY_TRY(cvy_run_folder_claim(&trainer->folder, config->out, config->resume, err));
    RunPath path = path_in_out(trainer, CHECKPOINT_FILE);
    if (access(path.text, F_OK) != 0)
        return CONVOY_OK;
    Snapshot now = take_snapshot(trainer);
    DataIdentity data = identify_data(&trainer->inputs);
    RunState *state = &trainer->state;
    double class_weights_hash = state->class_weights_hash;
    CVY_TRY(cvy_checkpoint_open(path.text, &now, &data, &trainer->job.notes, state, checkpoint, err));
    if (cvy_number_or(state->class_weights_hash, 0) != class_weights_hash)
        cvy_log(&trainer->job.notes, CONVOY_LOG_WARNING,
                "`class-weights` gives other weights from here on than before the checkpoint");
    state->class_weights_hash = class_weights_hash;
    move_to_batch(trainer, trainer->job.layout.global_batch);
    return CONVOY_OK;
}

convoy_status cvy_trainer_claim_folder(convoy_trainer *trainer, TensorFile **checkpoint, convoy_error *err) {
    if (trainer->job.task != CONVOY_TASK_TRAIN || !trainer->config->out)
        return CONVOY_OK;
    convoy_status status = trainer->rank == 0 ? claim_and_read(trainer, checkpoint, err) : CONVOY_OK;
    CVY_TRY(cvy_ranks_share_status(trainer->world, status, err));
    return cvy_world_broadcast(trainer->world, &trainer->state, sizeof trainer->state, 0, err);
}

convoy_status cvy_trainer_checkpoint(convoy_trainer *trainer, convoy_error *err) {
    CVY_TRY(cvy_trainer_show_average(trainer, false, err));
    Snapshot snapshot = take_snapshot(trainer);
    DataIdentity data = identify_data(&trainer->inputs);
    return cvy_checkpoint_save(&snapshot, &trainer->state, &data, path_in_out(trainer, CHECKPOINT_FILE).text,
                               err);
}

convoy_status cvy_trainer_export(convoy_trainer *trainer, const char *name, convoy_error *err) {
    return convoy_trainer_save(trainer, path_in_out(trainer, name).text, err);
}

convoy_status convoy_trainer_save(convoy_trainer *trainer, const char *path, convoy_error *err) {
    if (trainer->is_stepping)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a step is running; finish it before saving");
    CVY_TRY(cvy_trainer_show_average(trainer, true, err));
    Snapshot snapshot = take_snapshot(trainer);
    return cvy_tensors_save(&snapshot, path, NULL, err);
}
