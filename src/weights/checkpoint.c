#include "weights/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "config/options.h"
#include "weights/fit.h"

#define CHECKPOINT_VERSION "1"
#define KEY_VERSION "convoy.checkpoint_version"
#define KEY_STATE "convoy.state"
#define KEY_SETTINGS "convoy.settings"
#define KEY_DATA "convoy.data"
#define KEY_VALIDATION "convoy.validation"

static const char *stored_text(const TensorFile *checkpoint, const char *key) {
    const char *text = cvy_tensor_file_metadata(checkpoint, key);
    return text ? text : "";
}

static convoy_status refuse_change(const TensorFile *checkpoint, const char *what, const char *before,
                                   const char *now, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s has changed: %s has %.150s, and this run has %.150s; put it back, or start a new run "
                    "with another `out`",
                    what, checkpoint->path, before, now);
}

static const char *shown(const convoy_options *options, const char *name) {
    const char *text = convoy_options_text(options, name);
    return text ? text : "unset";
}

static convoy_status compare_settings(const TensorFile *checkpoint, const convoy_options *before,
                                      const convoy_options *now, const convoy_logger *logger,
                                      convoy_error *err) {
    static const char *const fixed[] = {"model", "optimizer", "freeze", "classes"};
    for (int i = 0; i < CVY_COUNT_OF(fixed); i++) {
        const char *name = fixed[i];
        char what[32];
        snprintf(what, sizeof what, "`%s`", name);
        if (strcmp(shown(before, name), shown(now, name)) != 0)
            return refuse_change(checkpoint, what, shown(before, name), shown(now, name), err);
    }
    const OptionRow *row;
    for (int i = 0; (row = cvy_option_row(i)); i++) {
        const char *name = row->option.name;
        if ((row->traits & OPTION_SHAPES_RUN) && strcmp(shown(before, name), shown(now, name)) != 0)
            cvy_log(logger, CONVOY_LOG_WARNING, "`%s` was %s before the checkpoint, and is %s from here on",
                    name, shown(before, name), shown(now, name));
    }
    return CONVOY_OK;
}

convoy_status cvy_checkpoint_open(const char *path, const Snapshot *now, const DataIdentity *data,
                                  const convoy_logger *logger, RunState *state, TensorFile **out,
                                  convoy_error *err) {
    convoy_status status = cvy_safetensors_open(path, out, err);
    if (status == CONVOY_OK)
        status = cvy_safetensors_check_seal(*out, err);
    if (status != CONVOY_OK)
        return CVY_FAIL(err, status, "cannot resume: %s; or start a new run with another `out`",
                        err->message);
    const TensorFile *checkpoint = *out;
    const char *version = stored_text(checkpoint, KEY_VERSION);
    if (strcmp(version, CHECKPOINT_VERSION) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has checkpoint version '%.20s', and this convoy reads " CHECKPOINT_VERSION
                        "; resume with the convoy that wrote it",
                        path, version);
    double fresh_loss_scale = state->loss_scale;
    if (!cvy_run_state_parse(stored_text(checkpoint, KEY_STATE), state) || state->step == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: it lacks the state of its run", path);
    if (strcmp(data->training, stored_text(checkpoint, KEY_DATA)) != 0)
        return refuse_change(checkpoint, "the data set", stored_text(checkpoint, KEY_DATA), data->training,
                             err);

    convoy_options *before;
    CVY_TRY(convoy_options_create(&before, err));
    status = cvy_options_read_settings(before, path, stored_text(checkpoint, KEY_SETTINGS), err);
    if (status == CONVOY_OK)
        status = compare_settings(checkpoint, before, now->options, logger, err);
    if (strcmp(shown(now->options, "precision"), shown(before, "precision")) != 0 ||
        strcmp(shown(now->options, "loss-scale"), shown(before, "loss-scale")) != 0)
        state->loss_scale = fresh_loss_scale;
    convoy_options_destroy(before);
    CVY_TRY(status);

    if (strcmp(data->validation, stored_text(checkpoint, KEY_VALIDATION)) != 0) {
        cvy_log(logger, CONVOY_LOG_WARNING,
                "the validation set has changed since the checkpoint, so its earlier scores no longer count");
        state->best_epoch = state->closed_step = 0;
    }
    return cvy_weights_check(checkpoint, now->live.model, false, NULL, err);
}

convoy_status cvy_checkpoint_save(const Snapshot *snapshot, const RunState *state, const DataIdentity *data,
                                  const char *path, convoy_error *err) {
    char *state_text = NULL, *settings = NULL;
    convoy_status status = cvy_run_state_format(state, &state_text, err);
    /* Without the paths, a checkpoint can be moved and passed on. */
    if (status == CONVOY_OK)
        status = cvy_settings_format(snapshot->options, CONVOY_TASK_TRAIN, OPTION_NOT_SAVED | OPTION_PER_RANK,
                                     &settings, err);
    MetadataEntry run[] = {{KEY_VERSION, CHECKPOINT_VERSION},  {KEY_STATE, state_text},
                           {KEY_SETTINGS, settings},           {KEY_DATA, data->training},
                           {KEY_VALIDATION, data->validation}, {NULL, NULL}};
    status = status == CONVOY_OK ? cvy_tensors_save(snapshot, path, run, err)
                                 : cvy_ranks_fail_alone(snapshot->live.world, status, err);
    free(settings);
    free(state_text);
    return status;
}
