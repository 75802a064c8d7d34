#include "data/prepare/export.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "data/prepare/output.h"

enum { ROUND_ITEMS = 256, MAX_THREADS = 64, CHECKPOINT_SECONDS = 2 };

static const char *const split_names[] = {"train", "val"};

/* Items are numbered through the training set and then the validation set. */
typedef struct {
    const ExportJob *job;
    int64_t begin, end;
    atomic_llong next;
    ExportItem items[ROUND_ITEMS];
    struct Maker {
        void *round;
        pthread_t thread;
        ImageWorkspace workspace;
        convoy_error err;
    } makers[MAX_THREADS];
} Round;

static convoy_split split_of(const ExportJob *job, int64_t *index) {
    if (*index < job->counts[CONVOY_SPLIT_TRAIN])
        return CONVOY_SPLIT_TRAIN;
    *index -= job->counts[CONVOY_SPLIT_TRAIN];
    return CONVOY_SPLIT_VAL;
}

static void *make_items(void *argument) {
    struct Maker *maker = argument;
    Round *round = maker->round;
    convoy_error err;
    for (int64_t index = round->next++; index < round->end; index = round->next++) {
        ExportItem *item = &round->items[index - round->begin];
        convoy_split split = split_of(round->job, &index);
        if (round->job->produce(round->job, split, index, &maker->workspace, item, &err) != CONVOY_OK) {
            maker->err = err;
            break;
        }
    }
    return NULL;
}

static convoy_status run_round(Round *round, int threads, Output *output, convoy_error *err) {
    const ExportJob *job = round->job;
    round->next = round->begin;
    int started = 1;
    while (started < threads &&
           pthread_create(&round->makers[started].thread, NULL, make_items, &round->makers[started]) == 0)
        started++;
    make_items(&round->makers[0]);
    for (int i = 1; i < started; i++)
        pthread_join(round->makers[i].thread, NULL);
    for (int i = 0; i < started; i++)
        if (round->makers[i].err.status != CONVOY_OK)
            return CVY_FAIL(err, round->makers[i].err.status, "%s", round->makers[i].err.message);
    for (int64_t i = round->begin; i < round->end; i++) {
        const ExportItem *item = &round->items[i - round->begin];
        int64_t index = i;
        convoy_split split = split_of(job, &index);
        char name[PATH_MAX];
        snprintf(name, sizeof name, "%s/%s/%s", split_names[split],
                 job->classes->items[job->label(job, split, index)], item->file_name);
        CVY_TRY(cvy_output_add(output, name, &item->contents, err));
    }
    return CONVOY_OK;
}

static convoy_status add_folders(const ExportJob *job, Output *output, convoy_error *err) {
    for (int split = 0; split < 2; split++)
        for (int64_t i = -1; job->counts[split] > 0 && i < job->classes->count; i++) {
            char name[PATH_MAX];
            snprintf(name, sizeof name, "%s/%s%s", split_names[split], i < 0 ? "" : job->classes->items[i],
                     i < 0 ? "" : "/");
            CVY_TRY(cvy_output_add(output, name, &(Bytes){0}, err));
        }
    return CONVOY_OK;
}

static convoy_status write_items(Round *round, const convoy_export *target, Output *output,
                                 convoy_error *err) {
    int64_t total = round->job->counts[0] + round->job->counts[1], checkpoint_ns = cvy_now_ns();
    int threads = (int)cvy_min(cvy_max(target->workers, 1), MAX_THREADS);
    if (output->done == 0)
        CVY_TRY(add_folders(round->job, output, err));
    for (round->end = cvy_min(output->done, total);;) {
        bool stops = target->progress && !target->progress(target->user, round->end, total);
        bool is_due = stops || round->end == total || cvy_seconds_since(checkpoint_ns) > CHECKPOINT_SECONDS;
        if (is_due && round->end > output->done) {
            CVY_TRY(cvy_output_checkpoint(output, round->end, err));
            checkpoint_ns = cvy_now_ns();
        }
        if (round->end == total)
            return CONVOY_OK;
        if (stops)
            return CVY_FAIL(err, CONVOY_STOPPED,
                            "stopped after %" PRId64 " of %" PRId64 " images; run it again to resume",
                            round->end, total);
        round->begin = round->end;
        round->end = cvy_min(round->begin + cvy_min(16 * threads, ROUND_ITEMS), total);
        CVY_TRY(run_round(round, threads, output, err));
    }
}

static convoy_status compare_counts(const ExportJob *job, convoy_split split, convoy_dataset *written,
                                    convoy_error *err) {
    const ClassNames *classes = job->classes;
    CVY_TRY(convoy_dataset_relabel(written, (const char *const *)classes->items, (int)classes->count, err));
    int64_t *surplus = calloc((size_t)classes->count, sizeof *surplus), wrong = 0;
    if (!surplus)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < written->samples.count; i++)
        surplus[convoy_dataset_label(written, i)]++;
    for (int64_t i = 0; i < job->counts[split]; i++)
        surplus[job->label(job, split, i)]--;
    while (wrong < classes->count && surplus[wrong] == 0)
        wrong++;
    convoy_status status = CONVOY_OK;
    if (wrong < classes->count)
        status = CVY_FAIL(err, CONVOY_ERROR_INPUT, "the count of %s/%s is off by %+" PRId64,
                          split_names[split], classes->items[wrong], surplus[wrong]);
    free(surplus);
    return status;
}

/* Reads the output back as a data set, and compares each class's count. */
static convoy_status verify(const ExportJob *job, const char *path, convoy_error *err) {
    for (int split = 0; split < 2; split++) {
        if (job->counts[split] == 0)
            continue;
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s", path, split_names[split]);
        convoy_dataset_options options = {sizeof options, cvy_ends_with(path, ".tar") ? path : folder,
                                          (convoy_split)split};
        convoy_dataset *written;
        CVY_TRY(convoy_dataset_open(&options, &written, err));
        convoy_status status = compare_counts(job, (convoy_split)split, written, err);
        convoy_dataset_destroy(written);
        CVY_TRY(status);
    }
    return CONVOY_OK;
}

static convoy_status write_all(Round *round, const convoy_export *target, Output *output,
                               convoy_export_result *result, convoy_error *err) {
    CVY_TRY(cvy_output_open(output, round->job->signature, err));
    result->resumed_from = output->done;
    CVY_TRY(write_items(round, target, output, err));
    CVY_TRY(cvy_output_finish(output, err));
    convoy_error cause;
    if (verify(round->job, output->draft, &cause) != CONVOY_OK)
        return CVY_FAIL(err, cause.status,
                        "what was written does not match the source: %s; remove %s and run it again",
                        cause.message, output->work);
    return cvy_output_publish(output, err);
}

convoy_status cvy_export_run(const ExportJob *job, const convoy_export *target, convoy_export_result *result,
                             convoy_error *err) {
    *result = (convoy_export_result){job->counts[0], job->counts[1], 0, (int)job->classes->count};
    if (!target->out || !*target->out || strlen(target->out) > PATH_MAX / 2)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "give `out=FOLDER` or `out=FILE.tar`");
    for (int64_t i = 0; i < job->classes->count; i++) {
        const char *name = job->classes->items[i];
        if (!*name || cvy_is_hidden(name) || strchr(name, '/') || strlen(name) > NAME_MAX)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the class '%.300s' cannot be a folder's name; rename it", name);
    }
    Output output;
    cvy_output_init(target->out, job->counts[CONVOY_SPLIT_TRAIN] > 0, job->counts[CONVOY_SPLIT_VAL] > 0,
                    &output);
    if (cvy_output_exists(&output)) {
        convoy_error cause;
        if (verify(job, target->out, &cause) != CONVOY_OK)
            return CVY_FAIL(err, CONVOY_ERROR_IO,
                            "%s already holds other data (%s); remove it, or choose another `out`",
                            target->out, cause.message);
        result->resumed_from = job->counts[0] + job->counts[1];
        cvy_log(&target->logger, CONVOY_LOG_WARNING,
                "%s is already complete, and stays as it is; remove it to write it with other settings",
                target->out);
        return CONVOY_OK;
    }
    Round *round = calloc(1, sizeof *round);
    if (!round)
        return CVY_OUT_OF_MEMORY(err);
    round->job = job;
    for (int i = 0; i < MAX_THREADS; i++)
        round->makers[i].round = round;
    convoy_status status = write_all(round, target, &output, result, err);
    cvy_output_close(&output);
    for (int i = 0; i < MAX_THREADS; i++)
        cvy_workspace_release(&round->makers[i].workspace);
    for (int i = 0; i < ROUND_ITEMS; i++)
        free(round->items[i].contents.items);
    free(round);
    return status;
}
