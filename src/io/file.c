#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/sizes.h"

enum { READ_BLOCK_BYTES = 1 << 16 };

static const char *remedy_for(int code) {
    switch (code) {
    case ENOSPC:
    case EDQUOT:
        return "free some space or choose another place";
    case EFBIG:
        return "raise the limit on file size (ulimit -f) or choose another place";
    case EACCES:
    case EPERM:
    case EROFS:
        return "check the permissions or choose another place";
    default:
        return "check the path";
    }
}

static convoy_status refused(const char *action, const char *path, convoy_error *err) {
    int code = errno ? errno : EIO;
    return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot %s %s: %s; %s", action, path, strerror(code),
                    remedy_for(code));
}

static convoy_status too_large(const char *path, int64_t limit_bytes, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s is larger than the limit of %s; check that it is the right file", path,
                    cvy_bytes_text(limit_bytes).text);
}

convoy_status cvy_file_read(const char *path, int64_t limit_bytes, char **data, int64_t *size_bytes,
                            convoy_error *err) {
    *data = NULL;
    *size_bytes = 0;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return refused("read", path, err);
    struct stat facts;
    int64_t expected_bytes = fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode) ? facts.st_size : 0;
    convoy_status status = expected_bytes > limit_bytes ? too_large(path, limit_bytes, err) : CONVOY_OK;
    CVY_ARRAY(char) bytes = {0};
    while (status == CONVOY_OK) {
        /* Pipes and /proc report no size, so the loop ends on end of file alone. */
        if (!CVY_RESERVE(bytes, bytes.count <= expected_bytes && expected_bytes > 0
                                    ? expected_bytes + 1
                                    : bytes.count + READ_BLOCK_BYTES)) {
            status = CVY_OUT_OF_MEMORY(err);
            break;
        }
        ssize_t got = read(descriptor, bytes.items + bytes.count, (size_t)(bytes.capacity - bytes.count));
        if (got == 0) {
            bytes.items[bytes.count] = '\0';
            break;
        }
        if (got < 0 && errno != EINTR)
            status = refused("read", path, err);
        else if ((bytes.count += cvy_max(got, 0)) > limit_bytes)
            status = too_large(path, limit_bytes, err);
    }
    close(descriptor);
    if (status != CONVOY_OK) {
        free(bytes.items);
        return status;
    }
    *data = bytes.items;
    *size_bytes = bytes.count;
    return CONVOY_OK;
}

convoy_status cvy_file_read_at(int descriptor, const char *path, int64_t offset, void *data,
                               int64_t size_bytes, convoy_error *err) {
    for (int64_t done = 0; done < size_bytes;) {
        ssize_t got = pread(descriptor, (char *)data + done, (size_t)(size_bytes - done), offset + done);
        if (got == 0)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "%s is cut short at byte %" PRId64 "; copy or write it again", path,
                            offset + done);
        if (got < 0 && errno != EINTR)
            return refused("read", path, err);
        done += cvy_max(got, 0);
    }
    return CONVOY_OK;
}

static char *folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? strndup(path, (size_t)cvy_max(slash - path, 1)) : strdup(".");
}

/* A file with no name vanishes with a killed process, where a named one would litter the folder. Giving it a
 * name later needs /proc, and not every file system has such files. */
static int open_temporary(AtomicFile *file) {
    char *folder = folder_of(file->path);
    char name[80];
    snprintf(name, sizeof name, ".convoy-%d-%" PRIx64 ".partial", (int)gettid(), (uint64_t)cvy_now_ns());
    file->temporary_path = folder ? cvy_path_join(folder, name) : NULL;
    int descriptor = -1;
    if (file->temporary_path) {
        if (access("/proc/self/fd", X_OK) == 0)
            descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
        file->kind = descriptor >= 0 ? ATOMIC_NAMELESS : ATOMIC_NAMED;
        if (descriptor < 0)
            descriptor = open(file->temporary_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    }
    free(folder);
    return descriptor;
}

convoy_status cvy_atomic_open(const char *path, AtomicFile *file, convoy_error *err) {
    *file = (AtomicFile){0};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    bool replaces = exists && S_ISREG(old.st_mode);
    /* Through a symbolic link, the file that it points to is replaced and the link stays. */
    file->path = replaces ? realpath(path, NULL) : strdup(path);
    if (!file->path)
        return refused("write", path, err);
    int descriptor;
    if (exists && !replaces) {
        file->kind = ATOMIC_DIRECT;
        descriptor = open(path, O_WRONLY | O_CLOEXEC);
    } else {
        descriptor = open_temporary(file);
    }
    if (descriptor >= 0 && replaces)
        (void)fchmod(descriptor, old.st_mode & 0777);
    file->stream = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    if (file->stream)
        return CONVOY_OK;
    convoy_status status = refused("write", path, err);
    if (descriptor >= 0)
        close(descriptor);
    cvy_atomic_abandon(file);
    return status;
}

convoy_status cvy_atomic_write(AtomicFile *file, const void *data, int64_t size_bytes, convoy_error *err) {
    if (size_bytes > 0 && fwrite(data, 1, (size_t)size_bytes, file->stream) != (size_t)size_bytes)
        return refused("write", file->path, err);
    return CONVOY_OK;
}

/* Makes the rename survive a power cut. Some file systems refuse, and the data are safe either way. */
static void sync_folder_of(const char *path) {
    char *folder = folder_of(path);
    int descriptor = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        close(descriptor);
    }
    free(folder);
}

static bool publish(AtomicFile *file) {
    if (fflush(file->stream) != 0 || ferror(file->stream))
        return false;
    if (file->kind == ATOMIC_DIRECT)
        return true;
    if (fsync(fileno(file->stream)) != 0 && errno != EINVAL)
        return false;
    if (file->kind == ATOMIC_NAMELESS) {
        char handle[40];
        snprintf(handle, sizeof handle, "/proc/self/fd/%d", fileno(file->stream));
        if (linkat(AT_FDCWD, handle, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) != 0)
            return false;
    }
    if (rename(file->temporary_path, file->path) != 0)
        return false;
    sync_folder_of(file->path);
    return true;
}

convoy_status cvy_atomic_commit(AtomicFile *file, convoy_error *err) {
    convoy_status status = publish(file) ? CONVOY_OK : refused("write", file->path, err);
    cvy_atomic_abandon(file);
    return status;
}

void cvy_atomic_abandon(AtomicFile *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->temporary_path)
        unlink(file->temporary_path);
    free(file->temporary_path);
    free(file->path);
    *file = (AtomicFile){0};
}

convoy_status cvy_file_write(const char *path, const void *data, int64_t size_bytes, convoy_error *err) {
    AtomicFile file;
    CVY_TRY(cvy_atomic_open(path, &file, err));
    convoy_status status = cvy_atomic_write(&file, data, size_bytes, err);
    if (status == CONVOY_OK)
        return cvy_atomic_commit(&file, err);
    cvy_atomic_abandon(&file);
    return status;
}

static bool make_folder(const char *path) {
    if (mkdir(path, 0777) == 0)
        return true;
    int code = errno;
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        return true;
    errno = code == EEXIST ? ENOTDIR : code;
    return false;
}

convoy_status cvy_make_folders(const char *path, convoy_error *err) {
    char *prefix = strdup(path);
    if (!prefix)
        return CVY_OUT_OF_MEMORY(err);
    bool made = true;
    for (char *slash = prefix; made && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        made = make_folder(prefix);
        *slash = '/';
    }
    convoy_status status = made && make_folder(path) ? CONVOY_OK : refused("make the folder", path, err);
    free(prefix);
    return status;
}

char *cvy_path_join(const char *folder, const char *name) {
    size_t length = strlen(folder);
    char *path;
    return asprintf(&path, "%s%s%s", folder, length == 0 || folder[length - 1] == '/' ? "" : "/", name) < 0
               ? NULL
               : path;
}
