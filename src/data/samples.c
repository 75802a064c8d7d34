/* Reading single images, and the record of those that proved bad. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/dataset.h"
#include "data/index/idx.h"
#include "io/file.h"

static convoy_status read_range(int file, const char *path, int64_t offset, int64_t size_bytes,
                                Bytes *contents, convoy_error *err) {
    if (size_bytes > IMAGE_MAX_FILE_BYTES)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "the file is larger than the limit of %s",
                        cvy_bytes_text(IMAGE_MAX_FILE_BYTES).text);
    if (!CVY_RESERVE(*contents, size_bytes + 1))
        return CVY_OUT_OF_MEMORY(err);
    contents->count = size_bytes;
    return cvy_file_read_at(file, path, offset, contents->items, size_bytes, err);
}

static convoy_status read_loose_file(const char *path, Bytes *contents, convoy_error *err) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        int cause = errno;
        if (cause == ENOENT || cause == EACCES || cause == ELOOP)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "it cannot be opened: %s", strerror(cause));
        return CVY_FAIL(err, CONVOY_ERROR_IO, "it cannot be opened: %s", strerror(cause));
    }
    struct stat status;
    convoy_status outcome = fstat(file, &status) == 0 && S_ISREG(status.st_mode)
                                ? read_range(file, path, 0, status.st_size, contents, err)
                                : CVY_FAIL(err, CONVOY_ERROR_INPUT, "it is not a regular file");
    close(file);
    return outcome;
}

convoy_status cvy_dataset_read(const convoy_dataset *dataset, int64_t sample, Bytes *contents,
                               convoy_error *err) {
    const Listing *listing = &dataset->store->listing;
    const Entry *entry = &dataset->samples.items[sample];
    char path[PATH_MAX];
    if (entry->archive == LOOSE_FILE)
        return read_loose_file(cvy_listing_path(listing, cvy_entry_name(listing, entry), path), contents,
                               err);
    if (entry->offset < 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT, "%s",
            entry->offset == OFFSET_NO_LABEL ? "no .cls, .json or .txt file of the same key gives its class"
            : entry->offset == OFFSET_SPARSE ? "it is a sparse member; pack it without `tar --sparse`"
                                             : "it links to a file outside the archive; pack with tar -h");
    cvy_listing_path(listing, listing->paths.items + listing->stamps.items[entry->archive].path, path);
    int kept = dataset->store->descriptors[entry->archive];
    int file = kept >= 0 ? kept : open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "its archive cannot be opened: %s", strerror(errno));
    convoy_status status = read_range(file, path, entry->offset, entry->size_bytes, contents, err);
    if (kept < 0)
        close(file);
    return status;
}

convoy_status cvy_dataset_load(const convoy_dataset *dataset, int64_t sample,
                               const convoy_transform *transform, Random *random, ImageWorkspace *workspace,
                               uint8_t *pixels, convoy_error *err) {
    const Listing *listing = &dataset->store->listing;
    convoy_transform fitted = *transform;
    ImageFile file;
    if (listing->raw.channels) {
        fitted.crop_fraction = 1;
        cvy_idx_image(listing, &dataset->samples.items[sample], &file);
    } else {
        CVY_TRY(cvy_dataset_read(dataset, sample, &workspace->file, err));
        CVY_TRY(cvy_image_open(workspace->file.items, workspace->file.count, &file, err));
    }
    if (dataset->digests)
        dataset->digests[sample] = cvy_hash(0, file.data, (size_t)file.size_bytes) | 1;
    return cvy_transform_apply(&fitted, &file, random, workspace, pixels, err);
}

convoy_status convoy_image_load(const char *path, const convoy_transform *transform, uint8_t *pixels,
                                convoy_error *err) {
    CVY_TRY(cvy_transform_check(transform, err));
    ImageWorkspace workspace = {0};
    ImageFile file;
    convoy_status status = read_loose_file(path, &workspace.file, err);
    if (status == CONVOY_OK)
        status = cvy_image_open(workspace.file.items, workspace.file.count, &file, err);
    if (status == CONVOY_OK)
        status = cvy_transform_apply(transform, &file, NULL, &workspace, pixels, err);
    if (status != CONVOY_OK && err)
        cvy_error_set(err, status, "%s: %s", path, err->message);
    cvy_workspace_release(&workspace);
    return status;
}

convoy_status convoy_image_save(const char *path, const uint8_t *pixels, int width, int height,
                                convoy_error *err) {
    Picture image = {(uint8_t *)pixels, {0, 0, width, height}};
    Bytes file = {0};
    bool as_jpeg = cvy_ends_with(path, ".jpg") || cvy_ends_with(path, ".jpeg");
    convoy_status status = cvy_image_encode(as_jpeg ? "JPEG" : "PNG", &image, 95, &file, err);
    if (status == CONVOY_OK)
        status = cvy_file_write(path, file.items, file.count, err);
    free(file.items);
    return status;
}

void cvy_dataset_note_failure(convoy_dataset *dataset, int64_t sample, const char *reason) {
    char *copy = dataset->failures[sample] ? NULL : strdup(reason), *none = NULL;
    if (!copy || !atomic_compare_exchange_strong(&dataset->failures[sample], &none, copy)) {
        free(copy);
        return;
    }
    dataset->failure_count++;
    char name[PATH_MAX];
    cvy_log(&dataset->logger, CONVOY_LOG_WARNING, "skipping %s: %s",
            convoy_dataset_name(dataset, sample, name, sizeof name), reason);
}

const char *convoy_dataset_failure(const convoy_dataset *dataset, int64_t sample) {
    return dataset->failures[sample];
}

int64_t convoy_dataset_failure_count(const convoy_dataset *dataset) {
    return dataset->failure_count;
}

convoy_status convoy_dataset_keep_digests(convoy_dataset *dataset, convoy_error *err) {
    free(dataset->digests);
    dataset->digests = calloc((size_t)dataset->samples.count + 1, sizeof *dataset->digests);
    return dataset->digests ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

uint64_t convoy_dataset_digest(const convoy_dataset *dataset, int64_t sample) {
    return dataset->digests ? dataset->digests[sample] : 0;
}
