#include "train/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/file.h"
#include "io/json.h"
#include "io/tensorboard.h"

#define METRICS_FILE "metrics.jsonl"

struct RunFolder {
    char *path;
    int folder, lock, metrics, events; /* descriptors, or -1 */
};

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
    return faccessat(folder->folder, name, F_OK, 0) == 0;
}

/* On some file systems a killed save leaves its temporary file, which is as large as the checkpoint. */
static void remove_partial_files(const RunFolder *folder) {
    DIR *listing = opendir(folder->path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (fnmatch(".convoy-*.partial", entry->d_name, 0) == 0)
            unlinkat(folder->folder, entry->d_name, 0);
    if (listing)
        closedir(listing);
}

static convoy_status claim(RunFolder *folder, bool resumes, convoy_error *err) {
    CVY_TRY(cvy_make_folders(folder->path, err));
    folder->folder = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->folder >= 0)
        folder->lock = openat(folder->folder, ".lock", O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0)
        return cannot_write(folder, ".lock", err);
    /* The lock goes with its process, however that ends. Some cluster file systems have no locks at all. */
    if (flock(folder->lock, LOCK_EX | LOCK_NB) == 0)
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

convoy_status cvy_run_folder_claim(const char *path, bool resumes, RunFolder **out, convoy_error *err) {
    *out = NULL;
    RunFolder *folder = malloc(sizeof *folder);
    if (!folder)
        return CVY_OUT_OF_MEMORY(err);
    *folder = (RunFolder){strdup(path), -1, -1, -1, -1};
    convoy_status status = folder->path ? claim(folder, resumes, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        *out = folder;
    else
        cvy_run_folder_release(folder);
    return status;
}

void cvy_run_folder_release(RunFolder *folder) {
    if (!folder)
        return;
    int descriptors[] = {folder->events, folder->metrics, folder->lock, folder->folder};
    for (int i = 0; i < CVY_COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    free(folder->path);
    free(folder);
}

static bool write_all(int descriptor, const void *data, size_t size_bytes) {
    for (const char *rest = data; size_bytes;) {
        ssize_t written = write(descriptor, rest, size_bytes);
        if (written < 0 && errno != EINTR)
            return false;
        rest += cvy_max(written, 0);
        size_bytes -= (size_t)cvy_max(written, 0);
    }
    return true;
}

static convoy_status add_event(RunFolder *folder, EventRecord record, convoy_error *err) {
    return write_all(folder->events, record.bytes, record.size_bytes)
               ? CONVOY_OK
               : cannot_write(folder, "events.out.tfevents", err);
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

    struct stat facts;
    folder->metrics = openat(folder->folder, METRICS_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (folder->metrics < 0 || fstat(folder->metrics, &facts) != 0 ||
        (facts.st_size > metrics_bytes && ftruncate(folder->metrics, metrics_bytes) != 0))
        return cannot_write(folder, METRICS_FILE, err);

    /* TensorBoard reads the files of a folder in the order of their names. */
    double now = wall_time();
    char name[96];
    snprintf(name, sizeof name, "events.out.tfevents.%.6f.convoy", now);
    folder->events = openat(folder->folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (folder->events < 0)
        return cannot_write(folder, name, err);
    CVY_TRY(add_event(folder, cvy_tensorboard_version(now), err));
    return add_event(folder, cvy_tensorboard_restart(now, step + 1), err);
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
    size_t length = strlen(line);
    line[length] = '\n'; /* in place of the terminator, so that one write holds the whole line */
    convoy_status status =
        write_all(folder->metrics, line, length + 1) ? CONVOY_OK : cannot_write(folder, METRICS_FILE, err);
    free(line);
    *metrics_bytes = lseek(folder->metrics, 0, SEEK_END);

    double now = wall_time();
    for (int i = 0; status == CONVOY_OK && i < count; i++) {
        char tag[EVENT_TAG_CAPACITY];
        snprintf(tag, sizeof tag, "%s/%s", event, metrics[i].name);
        status = add_event(folder, cvy_tensorboard_scalar(now, step, tag, (float)metrics[i].value), err);
    }
    return status;
}
