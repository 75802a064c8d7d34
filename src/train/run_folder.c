#include "train/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/file.h"
#include "io/json.h"
#include "io/tensorboard.h"

#define METRICS_FILE "metrics.jsonl"

RunPath cvy_run_folder_path(const char *folder, const char *name) {
    RunPath path;
    snprintf(path.text, sizeof path.text, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
             name);
    return path;
}

static convoy_status cannot_write(const RunFolder *folder, const char *name, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot write %s/%s: %s; %s", folder->path, name, strerror(errno),
                    errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? "make room, then add `resume`"
                                                                         : "choose another `out`");
}

static bool holds(const RunFolder *folder, const char *name) {
    return access(cvy_run_folder_path(folder->path, name).text, F_OK) == 0;
}

/* On some file systems a killed save leaves its temporary file, which is as large as the checkpoint. */
static void remove_partial_files(const RunFolder *folder) {
    DIR *listing = opendir(folder->path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (fnmatch(".convoy-*.partial", entry->d_name, 0) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing)
        closedir(listing);
}

static convoy_status open_to_append(const RunFolder *folder, const char *name, FILE **file,
                                    convoy_error *err) {
    if (*file)
        fclose(*file);
    *file = fopen(cvy_run_folder_path(folder->path, name).text, "a+e");
    return *file ? CONVOY_OK : cannot_write(folder, name, err);
}

convoy_status cvy_run_folder_claim(RunFolder *folder, const char *path, bool resumes, convoy_error *err) {
    CVY_TRY(cvy_make_folders(folder->path = path, err));
    CVY_TRY(open_to_append(folder, ".lock", &folder->lock, err));
    /* The lock goes with its process, however that ends. Some cluster file systems have no locks at all. */
    if (flock(fileno(folder->lock), LOCK_EX | LOCK_NB) == 0)
        remove_partial_files(folder);
    else if (errno == EWOULDBLOCK)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "another run is using %s; wait for it, or choose another `out`",
                        folder->path);
    bool has_checkpoint = holds(folder, CHECKPOINT_FILE);
    if (has_checkpoint && !resumes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds another run; add `resume` to continue it, or choose another `out`",
                        folder->path);
    if (!has_checkpoint && (holds(folder, MODEL_FILE) || (!resumes && holds(folder, BEST_MODEL_FILE))))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds the model of another run, and no checkpoint; choose another `out`, with "
                        "`weights` to go on from that model",
                        folder->path);
    return CONVOY_OK;
}

void cvy_run_folder_release(RunFolder *folder) {
    FILE *files[] = {folder->events, folder->metrics, folder->lock};
    for (int i = 0; i < CVY_COUNT_OF(files); i++)
        if (files[i])
            fclose(files[i]);
}

static void add_event(RunFolder *folder, EventRecord record) {
    fwrite(record.bytes, 1, record.size_bytes, folder->events);
}

static convoy_status flush_events(RunFolder *folder, convoy_error *err) {
    return fflush(folder->events) == 0 ? CONVOY_OK : cannot_write(folder, "events.out.tfevents", err);
}

static double wall_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

convoy_status cvy_run_folder_begin(RunFolder *folder, const char *settings, int64_t step,
                                   int64_t metrics_bytes, convoy_error *err) {
    CVY_TRY(cvy_file_write(cvy_run_folder_path(folder->path, SETTINGS_FILE).text, settings,
                           (int64_t)strlen(settings), err));

    CVY_TRY(open_to_append(folder, METRICS_FILE, &folder->metrics, err));
    int descriptor = fileno(folder->metrics);
    if (lseek(descriptor, 0, SEEK_END) > metrics_bytes && ftruncate(descriptor, metrics_bytes) != 0)
        return cannot_write(folder, METRICS_FILE, err);

    /* TensorBoard reads the files of a folder in the order of their names. */
    double now = wall_time();
    char name[96];
    snprintf(name, sizeof name, "events.out.tfevents.%.6f.convoy", now);
    CVY_TRY(open_to_append(folder, name, &folder->events, err));
    add_event(folder, cvy_tensorboard_version(now));
    add_event(folder, cvy_tensorboard_restart(now, step + 1));
    return flush_events(folder, err);
}

convoy_status cvy_run_folder_record(RunFolder *folder, const char *event, int64_t step, int64_t epoch,
                                    const Metric *metrics, int count, int64_t *metrics_bytes,
                                    convoy_error *err) {
    JsonWriter json = {0};
    cvy_json_begin_object(&json, NULL);
    cvy_json_put_string(&json, "event", event);
    cvy_json_put_integer(&json, "step", step);
    cvy_json_put_integer(&json, "epoch", epoch);
    for (int i = 0; i < count; i++)
        cvy_json_put_number(&json, metrics[i].name, metrics[i].value);
    cvy_json_end_object(&json);
    char *line;
    CVY_TRY(cvy_json_finish(&json, &line, err));
    fprintf(folder->metrics, "%s\n", line);
    free(line);
    if (fflush(folder->metrics) != 0)
        return cannot_write(folder, METRICS_FILE, err);
    *metrics_bytes = lseek(fileno(folder->metrics), 0, SEEK_END);

    double now = wall_time();
    for (int i = 0; i < count; i++) {
        char tag[EVENT_TAG_CAPACITY];
        snprintf(tag, sizeof tag, "%s/%s", event, metrics[i].name);
        add_event(folder, cvy_tensorboard_scalar(now, step, tag, (float)metrics[i].value));
    }
    return flush_events(folder, err);
}
