#include "job/split.h"

#include <stdlib.h>

#include "io/safetensors.h"
#include "weights/tensors.h"
#include "weights/weights_file.h"

/* Files from before the split was stored were all split by count. */
static SplitRule stored_rule(const TensorFile *file) {
    const char *rule = cvy_tensor_file_metadata(file, METADATA_SPLIT_RULE);
    bool is_early = cvy_tensor_file_metadata(file, METADATA_VERSION) &&
                    !cvy_tensor_file_metadata(file, METADATA_VAL_SPLIT);
    return is_early || (rule && strcmp(rule, "by-count") == 0) ? SPLIT_BY_COUNT : SPLIT_BY_NAME;
}

convoy_status cvy_split_recall_rule(JobSetup *job, const char *checkpoint_path, convoy_error *err) {
    TensorFile *checkpoint = NULL;
    if (checkpoint_path && job->config.val_split > 0 && !CVY_GIVEN(job->asked, split_rule) &&
        cvy_safetensors_open(checkpoint_path, &checkpoint, NULL) == CONVOY_OK)
        job->config.split_rule = stored_rule(checkpoint);
    cvy_tensor_file_close(checkpoint);
    return cvy_world_broadcast(job->world, &job->config.split_rule, sizeof job->config.split_rule, 0, err);
}

/* `share` is the weights' own, as text, or NULL where they do not say. */
static convoy_status check_for_leaks(const JobSetup *job, const char *share, const char *seed,
                                     convoy_error *err) {
    const Config *config = &job->config;
    if (!share && cvy_tensor_file_metadata(job->weights, METADATA_VERSION))
        cvy_log(
            &job->notes, CONVOY_LOG_WARNING,
            "%s does not say which images it was trained on; unless `val-split` and `seed` are those of its "
            "training, some of them are scored",
            config->weights);
    if (share && !seed)
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "%s was trained without `val-split`; if that was on this data, the images scored are "
                "training images",
                config->weights);
    if (seed &&
        (cvy_option_read_number(share, NULL) != config->val_split ||
         strtoll(seed, NULL, 10) != config->split_seed || stored_rule(job->weights) != config->split_rule))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%s was trained under another split, so this one may hold its training images; give "
                        "`val-split=%.20s`, and neither `split-seed` nor `split-rule`",
                        config->weights, share);
    return CONVOY_OK;
}

convoy_status cvy_split_hold_out(JobSetup *job, convoy_dataset *training, convoy_dataset **validation,
                                 convoy_error *err) {
    Config *config = &job->config;
    const char *share = job->weights ? cvy_tensor_file_metadata(job->weights, METADATA_VAL_SPLIT) : NULL;
    const char *seed = share ? cvy_tensor_file_metadata(job->weights, METADATA_SPLIT_SEED) : NULL;
    bool scores = job->task == CONVOY_TASK_EVAL && job->weights;
    if (config->split_seed < 0)
        config->split_seed = seed ? strtoll(seed, NULL, 10) : config->seed;
    if ((int)config->split_rule < 0)
        config->split_rule = seed || scores ? stored_rule(job->weights) : SPLIT_BY_NAME;
    if (scores)
        CVY_TRY(check_for_leaks(job, share, seed, err));
    return (config->split_rule == SPLIT_BY_NAME ? convoy_dataset_hold_out_by_name : convoy_dataset_hold_out)(
        training, config->val_split, (uint64_t)config->split_seed, validation, err);
}

void cvy_split_remind(const JobSetup *job) {
    const char *share = job->weights ? cvy_tensor_file_metadata(job->weights, METADATA_VAL_SPLIT) : NULL;
    if (share && cvy_tensor_file_metadata(job->weights, METADATA_SPLIT_SEED) && !(job->config.val_split > 0))
        cvy_log(&job->notes, CONVOY_LOG_INFO,
                "if %s is what these weights were trained on, add `val-split=%.20s` to score only the images "
                "that were held out",
                job->config.data, share);
}
