#include "data/prepare/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/file.h"
#include "io/tar.h"

#define TOP_FOLDER "imagenet/"
#define JOURNAL_HEADING "convoy-progress 1 "

static const char *const splits[] = {"train", "val"};

static convoy_status refused(const char *folder, const char *name, convoy_error *err) {
    bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot write %s%s%s: %s; %s", folder, *name ? "/" : "", name,
                    strerror(errno), is_full ? "make room and run it again to resume" : "check `out`");
}

void cvy_output_init(const char *path, bool has_train, bool has_val, Output *output) {
    *output = (Output){.path = path,
                       .is_tar = cvy_ends_with(path, ".tar"),
                       .has_train = has_train,
                       .has_val = has_val,
                       .work_descriptor = -1};
    const char *name = basename(path);
    if (output->is_tar)
        snprintf(output->work, PATH_MAX, "%.*s.%s.partial", (int)(name - path), path, name);
    else
        snprintf(output->work, PATH_MAX, "%s/.partial", path);
    snprintf(output->draft, PATH_MAX, "%s%s", output->work, output->is_tar ? "/draft.tar" : "");
    snprintf(output->journal, PATH_MAX, "%s/.progress", output->work);
}

static bool exists(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s%s%s", folder, *name ? "/" : "", name);
    return lstat(path, &status) == 0;
}

bool cvy_output_exists(const Output *output) {
    if (output->is_tar)
        return exists(output->path, "");
    if (output->has_train && exists(output->path, "train"))
        return true;
    /* A kill while publishing leaves val/ in place and train/ still to be moved. */
    bool half_published = exists(output->work, "train") && !exists(output->work, "val");
    return output->has_val && exists(output->path, "val") && !half_published;
}

static convoy_status read_journal(Output *output, int64_t *tar_bytes, convoy_error *err) {
    *tar_bytes = 0;
    if (!exists(output->journal, ""))
        return CONVOY_OK;
    char *text;
    int64_t size_bytes;
    CVY_TRY(cvy_file_read(output->journal, 256, &text, &size_bytes, err));
    bool matches = strncmp(text, JOURNAL_HEADING, strlen(JOURNAL_HEADING)) == 0;
    char *rest = text + (matches ? strlen(JOURNAL_HEADING) : 0);
    matches &= strtoull(rest, &rest, 16) == output->signature;
    output->done = strtoll(rest, &rest, 10);
    *tar_bytes = strtoll(rest, &rest, 10);
    matches &= *rest == '\n' && output->done >= 0 && *tar_bytes >= 0;
    free(text);
    if (!matches)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s was begun from other sources or settings; repeat those, or remove it to start afresh",
            output->work);
    return CONVOY_OK;
}

static convoy_status open_tar(Output *output, int64_t tar_bytes, convoy_error *err) {
    int file =
        openat(output->work_descriptor, "draft.tar", O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file >= 0 && lseek(file, 0, SEEK_END) < tar_bytes)
        output->done = tar_bytes = 0;
    bool ready = file >= 0 && ftruncate(file, tar_bytes) == 0 && lseek(file, tar_bytes, SEEK_SET) >= 0;
    output->tar = ready ? fdopen(file, "w") : NULL;
    if (output->tar)
        return CONVOY_OK;
    convoy_status status = refused(output->draft, "", err);
    if (file >= 0)
        close(file);
    return status;
}

/* Takes back what an interrupted publish had moved, so that the draft is whole again. */
static convoy_status open_tree(const Output *output, convoy_error *err) {
    char published[PATH_MAX];
    snprintf(published, sizeof published, "%s/val", output->path);
    if (output->has_val && exists(published, "") &&
        renameat(AT_FDCWD, published, output->work_descriptor, "val") != 0)
        return refused(output->work, "val", err);
    return CONVOY_OK;
}

convoy_status cvy_output_open(Output *output, uint64_t signature, convoy_error *err) {
    output->signature = signature;
    CVY_TRY(cvy_make_folders(output->work, err));
    output->work_descriptor = open(output->work, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (output->work_descriptor < 0)
        return refused(output->work, "", err);
    if (flock(output->work_descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "another process is writing %s; wait for it", output->path);
    int64_t tar_bytes;
    CVY_TRY(read_journal(output, &tar_bytes, err));
    CVY_TRY(output->is_tar ? open_tar(output, tar_bytes, err) : open_tree(output, err));
    return cvy_output_checkpoint(output, output->done, err);
}

static convoy_status add_to_tar(Output *output, const char *name, const Bytes *contents, convoy_error *err) {
    char member[TAR_NAME_BYTES];
    uint8_t blocks[TAR_HEADER_MAX_BYTES];
    snprintf(member, sizeof member, TOP_FOLDER "%s", name);
    fwrite(blocks, 1, (size_t)cvy_tar_write_header(member, contents->count, blocks), output->tar);
    if (contents->count > 0)
        fwrite(contents->items, 1, (size_t)contents->count, output->tar);
    memset(blocks, 0, TAR_BLOCK_BYTES);
    fwrite(blocks, 1, (size_t)(cvy_round_up(contents->count, TAR_BLOCK_BYTES) - contents->count),
           output->tar);
    return ferror(output->tar) ? refused(output->draft, "", err) : CONVOY_OK;
}

/* Follows no symbolic link, so that nothing lands outside the output. Leaves `name` at its last part. */
static int open_parent(const Output *output, const char **name) {
    int folder = fcntl(output->work_descriptor, F_DUPFD_CLOEXEC, 0);
    for (const char *slash = strchr(*name, '/'); folder >= 0 && slash && slash[1];
         slash = strchr(*name, '/')) {
        char part[NAME_MAX + 1];
        snprintf(part, sizeof part, "%.*s", (int)(slash - *name), *name);
        int inner = openat(folder, part, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        close(folder);
        folder = inner;
        *name = slash + 1;
    }
    return folder;
}

static bool write_file(int folder, const char *name, const Bytes *contents) {
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file < 0)
        return false;
    int64_t done = 0;
    while (done < contents->count) {
        ssize_t written = write(file, contents->items + done, (size_t)(contents->count - done));
        if (written < 0 && errno != EINTR)
            break;
        done += cvy_max(written, 0);
    }
    return close(file) == 0 && done == contents->count;
}

convoy_status cvy_output_add(Output *output, const char *name, const Bytes *contents, convoy_error *err) {
    if (output->is_tar)
        return add_to_tar(output, name, contents, err);
    const char *last = name;
    int folder = open_parent(output, &last);
    bool added =
        folder >= 0 && (cvy_ends_with(name, "/") ? mkdirat(folder, last, 0777) == 0 || errno == EEXIST
                                                 : write_file(folder, last, contents));
    convoy_status status = added ? CONVOY_OK : refused(output->work, name, err);
    if (folder >= 0)
        close(folder);
    return status;
}

static convoy_status sync_draft(Output *output, convoy_error *err) {
    bool synced = output->is_tar ? fflush(output->tar) == 0 && fdatasync(fileno(output->tar)) == 0
                                 : syncfs(output->work_descriptor) == 0;
    return synced ? CONVOY_OK : refused(output->draft, "", err);
}

convoy_status cvy_output_checkpoint(Output *output, int64_t done, convoy_error *err) {
    if (done > output->done)
        CVY_TRY(sync_draft(output, err));
    output->done = done;
    char text[128];
    int length = snprintf(text, sizeof text, JOURNAL_HEADING "%016" PRIx64 " %" PRId64 " %" PRId64 "\n",
                          output->signature, done, output->is_tar ? (int64_t)ftello(output->tar) : 0);
    return cvy_file_write(output->journal, text, length, err);
}

convoy_status cvy_output_finish(Output *output, convoy_error *err) {
    if (!output->is_tar)
        return CONVOY_OK;
    fwrite((uint8_t[2 *TAR_BLOCK_BYTES]){0}, 2, TAR_BLOCK_BYTES, output->tar);
    return sync_draft(output, err);
}

convoy_status cvy_output_publish(Output *output, convoy_error *err) {
    if (output->is_tar && rename(output->draft, output->path) != 0)
        return refused(output->path, "", err);
    for (int i = CVY_COUNT_OF(splits) - 1; !output->is_tar && i >= 0; i--) {
        char published[PATH_MAX];
        snprintf(published, sizeof published, "%s/%s", output->path, splits[i]);
        if (exists(output->work, splits[i]) &&
            renameat(output->work_descriptor, splits[i], AT_FDCWD, published) != 0)
            return refused(published, "", err);
    }
    unlink(output->journal);
    rmdir(output->work);
    return CONVOY_OK;
}

void cvy_output_close(Output *output) {
    if (output->tar)
        fclose(output->tar);
    if (output->work_descriptor >= 0)
        close(output->work_descriptor);
}
