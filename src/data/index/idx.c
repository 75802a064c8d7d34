#include "data/index/idx.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/inflate.h"

#define MAX_IDX_BYTES ((int64_t)8 << 30)
enum { TYPE_UNSIGNED_BYTE = 8, LAST_TYPE = 14, MAX_SIDE = 4096 };

static bool has_idx_signature(const uint8_t *data, int64_t size_bytes) {
    return size_bytes >= 4 && !data[0] && !data[1] && data[2] >= TYPE_UNSIGNED_BYTE && data[2] <= LAST_TYPE &&
           data[3] >= 1 && data[3] <= 4;
}

convoy_status cvy_idx_parse(const char *name, const uint8_t *data, int64_t size_bytes, IdxShape *shape,
                            convoy_error *err) {
    if (!has_idx_signature(data, size_bytes))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is not an IDX file", name);
    if (data[2] != TYPE_UNSIGNED_BYTE)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has IDX type 0x%02x; save it as unsigned bytes (0x08)",
                        name, data[2]);
    *shape = (IdxShape){data[3], {1, 1, 1, 1}, 4 + 4 * data[3]};
    int64_t values = 1;
    bool fits = size_bytes >= shape->offset;
    for (int i = 0; fits && i < shape->rank; i++) {
        shape->sizes[i] = cvy_read_unsigned(data + 4 + 4 * i, 4, true);
        fits = cvy_checked_multiply(values, shape->sizes[i], &values);
    }
    if (!fits || values > size_bytes - shape->offset)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s is truncated: its header promises more than its %" PRId64
                        " bytes; fetch it again",
                        name, size_bytes);
    if (values == 0 || values < size_bytes - shape->offset)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds %" PRId64 " values where its header says %" PRId64 "%s", name,
                        size_bytes - shape->offset, values, values ? "" : ", and none are too few");
    return CONVOY_OK;
}

static bool is_idx_file(const char *path) {
    struct stat status;
    int file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    uint8_t start[2048];
    ssize_t got = read(file, start, sizeof start);
    close(file);
    if (!cvy_is_gzip(start, got))
        return has_idx_signature(start, got);
    Bytes unpacked = {0};
    convoy_status outcome = cvy_inflate(path, start, got, 4, &unpacked, NULL);
    bool is_idx = outcome == CONVOY_ERROR_UNSUPPORTED ? strstr(basename(path), "idx") != NULL
                                                      : has_idx_signature(unpacked.items, unpacked.count);
    free(unpacked.items);
    return is_idx;
}

static bool find_in_folder(const char *folder, const char *split, char images[PATH_MAX]) {
    for (int variant = 0; variant < 4; variant++) {
        snprintf(images, PATH_MAX, "%s/%s-images%cidx3-ubyte%s", folder, split, variant & 2 ? '.' : '-',
                 variant & 1 ? ".gz" : "");
        if (is_idx_file(images))
            return true;
    }
    return false;
}

bool cvy_idx_locate(const char *path, convoy_split split, char images[PATH_MAX], bool *has_val) {
    *has_val = false;
    snprintf(images, PATH_MAX, "%s", path);
    if (is_idx_file(path))
        return true;
    *has_val = find_in_folder(path, "train", images) && find_in_folder(path, "t10k", images);
    return find_in_folder(path, *has_val && split == CONVOY_SPLIT_VAL ? "t10k" : "train", images);
}

/* "images-idx3" becomes "labels-idx1". Either file may have been unpacked without the other. */
static convoy_status find_labels(const char *images, char labels[PATH_MAX], convoy_error *err) {
    snprintf(labels, PATH_MAX - 3, "%s", images);
    char *word = strstr(basename(labels), "images");
    while (word && !(word[6] && strncmp(word + 7, "idx", 3) == 0 && word[10]))
        word = strstr(word + 1, "images");
    if (!word)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "cannot tell where the labels of %s are; name the two files *images-idx3* and *labels-idx1*",
            images);
    for (int i = 0; i < 6; i++)
        word[i] = "labels"[i];
    word[10] = '1';
    if (access(labels, F_OK) == 0)
        return CONVOY_OK;
    char other[PATH_MAX];
    bool gzipped = cvy_ends_with(labels, ".gz");
    snprintf(other, sizeof other, "%.*s%s", (int)strlen(labels) - (gzipped ? 3 : 0), labels,
             gzipped ? "" : ".gz");
    if (access(other, F_OK) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "the labels file %s is missing; put it beside the images",
                        labels);
    snprintf(labels, PATH_MAX, "%s", other);
    return CONVOY_OK;
}

static convoy_status add_entries(const char *labels_path, const Bytes *labels, const IdxShape *images,
                                 Listing *listing, convoy_error *err) {
    IdxShape shape;
    CVY_TRY(cvy_idx_parse(labels_path, labels->items, labels->count, &shape, err));
    if (shape.rank != 1 || shape.sizes[0] != images->sizes[0])
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds %" PRId64 " labels, but %s holds %" PRId64 " images", labels_path,
                        labels->count - shape.offset, listing->root, images->sizes[0]);
    CVY_TRY(cvy_strings_add(&listing->names, "image", "", NULL, err));
    if (!CVY_RESERVE(listing->entries, shape.sizes[0]))
        return CVY_OUT_OF_MEMORY(err);
    int64_t image_bytes = images->sizes[1] * images->sizes[2] * images->sizes[3];
    for (int64_t i = 0; i < shape.sizes[0]; i++)
        listing->entries.items[listing->entries.count++] =
            (Entry){images->offset + i * image_bytes, (uint32_t)image_bytes, 0, LOOSE_FILE,
                    labels->items[shape.offset + i]};
    return CONVOY_OK;
}

convoy_status cvy_idx_open(const char *path, const char *labels_path, Listing *listing, convoy_error *err) {
    *listing = (Listing){.root = strdup(path)};
    if (!listing->root)
        return CVY_OUT_OF_MEMORY(err);
    IdxShape shape;
    CVY_TRY(cvy_read_unpacked(path, MAX_IDX_BYTES, &listing->raw.pixels, err));
    CVY_TRY(cvy_idx_parse(path, listing->raw.pixels.items, listing->raw.pixels.count, &shape, err));
    if (shape.rank < 3 || (shape.sizes[3] != 1 && shape.sizes[3] != 3) ||
        cvy_max(shape.sizes[1], shape.sizes[2]) > MAX_SIDE)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s does not hold grey or RGB images of up to %d pixels a side; give the images file, such as "
            "train-images-idx3-ubyte.gz",
            path, MAX_SIDE);
    listing->raw.height = (int)shape.sizes[1];
    listing->raw.width = (int)shape.sizes[2];
    listing->raw.channels = (int)shape.sizes[3];

    char found[PATH_MAX];
    if (!labels_path) {
        CVY_TRY(find_labels(path, found, err));
        labels_path = found;
    }
    Bytes labels = {0};
    convoy_status status = cvy_read_unpacked(labels_path, MAX_IDX_BYTES, &labels, err);
    if (status == CONVOY_OK)
        status = add_entries(labels_path, &labels, &shape, listing, err);
    free(labels.items);
    return status;
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    (void)request;
    CVY_TRY(cvy_pixels_reserve(storage, (Box){0, 0, file->width, file->height}, out, err));
    int64_t pixels = (int64_t)file->width * file->height;
    if (file->size_bytes == pixels * 3)
        memcpy(out->data, file->data, (size_t)file->size_bytes);
    else
        for (int64_t i = 0; i < pixels; i++)
            memset(out->data + i * 3, file->data[i], 3);
    return CONVOY_OK;
}

void cvy_idx_image(const Listing *listing, const Entry *entry, ImageFile *file) {
    static const ImageCodec raw_codec = {1, NULL, decode};
    *file = (ImageFile){listing->raw.pixels.items + entry->offset,
                        entry->size_bytes,
                        &raw_codec,
                        listing->raw.width,
                        listing->raw.height,
                        1};
}
