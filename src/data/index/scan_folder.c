/* Walks a tree of folders, following symbolic links. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/index/scan.h"

enum { MAX_DEPTH = 64 };

typedef struct {
    Listing *listing;
    Strings *archives;
    const convoy_logger *logger;
    char relative[PATH_MAX]; /* of the open folder: empty, or with a slash at its end */
    char path[PATH_MAX];
    struct {
        dev_t device;
        ino_t inode;
    } ancestors[MAX_DEPTH];
} Walk;

static bool begins_like_image(int folder, const char *name) {
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    uint8_t start[IMAGE_SIGNATURE_BYTES];
    ssize_t got = read(file, start, sizeof start);
    close(file);
    return cvy_image_has_signature(start, got);
}

static convoy_status walk_folder(Walk *walk, int depth, convoy_error *err);

static convoy_status enter(Walk *walk, const char *name, int depth, convoy_error *err) {
    size_t length = strlen(walk->relative);
    if (depth >= MAX_DEPTH || strlen(walk->listing->root) + length + strlen(name) + NAME_MAX + 3 > PATH_MAX)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is over %d folders deep, or too long a path; move it up",
                        cvy_listing_path(walk->listing, walk->relative, walk->path), MAX_DEPTH);
    snprintf(walk->relative + length, sizeof walk->relative - length, "%s%s", name,
             *name && !cvy_ends_with(name, "/") ? "/" : "");
    convoy_status status = walk_folder(walk, depth, err);
    walk->relative[length] = 0;
    return status;
}

static convoy_status visit(Walk *walk, int folder, const struct dirent *item, int depth, int *side_files,
                           convoy_error *err) {
    const char *name = item->d_name;
    bool is_folder = item->d_type == DT_DIR, is_file = item->d_type == DT_REG;
    if (item->d_type == DT_LNK || item->d_type == DT_UNKNOWN) {
        struct stat status;
        bool exists = fstatat(folder, name, &status, 0) == 0;
        is_folder = exists && S_ISDIR(status.st_mode);
        is_file = !exists || S_ISREG(status.st_mode); /* a dangling image is reported when it is read */
        if (!exists && !cvy_image_has_extension(name)) {
            walk->listing->has_doubt = true;
            cvy_log(walk->logger, CONVOY_LOG_WARNING, "the link %s in %s leads nowhere, and is left out",
                    name, cvy_listing_path(walk->listing, walk->relative, walk->path));
        }
    }
    /* The file system's own folder, at the top of a disk that holds nothing but the data set. */
    if (is_folder && strcmp(name, "lost+found") != 0)
        return enter(walk, name, depth + 1, err);
    if (is_file && walk->archives && cvy_archive_stem_bytes(name))
        return cvy_strings_add(walk->archives, walk->relative, name, NULL, err);
    bool is_image = is_file && (cvy_image_has_extension(name) || begins_like_image(folder, name));
    if (is_image || (is_file && cvy_lists_side_file(name, side_files)))
        return cvy_listing_add(walk->listing, walk->relative, name,
                               (Entry){.archive = LOOSE_FILE, .label = is_image ? NO_LABEL : SIDE_FILE}, err);
    return CONVOY_OK;
}

static convoy_status unreadable(Walk *walk, convoy_error *err) {
    const char *cause = strerror(errno);
    return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot read the folder %s: %s",
                    cvy_listing_path(walk->listing, walk->relative, walk->path), cause);
}

static convoy_status read_folder(Walk *walk, DIR *folder, int depth, convoy_error *err) {
    struct stat status;
    if (fstat(dirfd(folder), &status) != 0)
        return unreadable(walk, err);
    for (int i = 0; i < depth; i++)
        if (walk->ancestors[i].device == status.st_dev && walk->ancestors[i].inode == status.st_ino)
            return CONVOY_OK; /* a link back up the tree */
    walk->ancestors[depth].device = status.st_dev;
    walk->ancestors[depth].inode = status.st_ino;
    CVY_TRY(cvy_listing_stamp(walk->listing, walk->relative, &status, err));
    if (*walk->relative)
        CVY_TRY(cvy_listing_add(walk->listing, walk->relative, "",
                                (Entry){.archive = LOOSE_FILE, .label = FOLDER_ENTRY}, err));
    for (int side_files = 0;;) {
        errno = 0;
        const struct dirent *item = readdir(folder);
        if (!item)
            return errno ? unreadable(walk, err) : CONVOY_OK;
        if (!cvy_is_hidden(item->d_name))
            CVY_TRY(visit(walk, dirfd(folder), item, depth, &side_files, err));
    }
}

static convoy_status walk_folder(Walk *walk, int depth, convoy_error *err) {
    DIR *folder = opendir(cvy_listing_path(walk->listing, walk->relative, walk->path));
    if (!folder)
        return unreadable(walk, err);
    convoy_status status = read_folder(walk, folder, depth, err);
    closedir(folder);
    return status;
}

convoy_status cvy_scan_folder(Listing *listing, const char *relative, Strings *archives,
                              const convoy_logger *logger, convoy_error *err) {
    Walk walk = {listing, archives, logger};
    return enter(&walk, relative, 0, err);
}
