/* Image files to RGB pixels and back. A fault of the file is CONVOY_ERROR_INPUT, with a message that leaves
 * the naming of the file to the caller. */
#pragma once

#include "io/bytes.h"

enum {
    IMAGE_MAX_PIXELS = 180 * 1000 * 1000,
    IMAGE_MAX_FILE_BYTES = 1 << 30,
    IMAGE_SIGNATURE_BYTES = 32, /* enough to tell the format */
    IMAGE_SLACK_BYTES = 32      /* readable after the last pixel, for vector loads */
};

typedef struct {
    int left, top, width, height;
} Box;

typedef struct {
    uint8_t *data; /* RGB, rows without padding */
    Box box;       /* the part of the picture that is held */
} Picture;

typedef struct ImageCodec ImageCodec;

typedef struct {
    const uint8_t *data;
    int64_t size_bytes;
    const ImageCodec *codec;
    int width, height;
    int orientation;     /* EXIF's 1 to 8 */
    int xmp_orientation; /* counts where EXIF has none; while the header is read, both may be 0 */
} ImageFile;

typedef struct {
    int shrink;  /* 1, 2, 4 or 8, up to the codec's max_shrink; sizes are divided by it, rounding up */
    Box box;     /* the least that is wanted, in shrunk pixels */
    bool verify; /* also look for damage outside the box */
} DecodeRequest;

struct ImageCodec {
    int max_shrink;
    convoy_status (*read_header)(ImageFile *file, convoy_error *err);
    convoy_status (*decode)(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err);
    convoy_status (*encode)(const Picture *in, int quality, Bytes *out, convoy_error *err);
};
/* One whose library this build lacks is all zeros. */
extern const ImageCodec cvy_jpeg_codec, cvy_png_codec, cvy_webp_codec, cvy_bmp_codec, cvy_tiff_codec,
    cvy_gif_codec;

/* Both also know the formats that cannot be decoded, so that such files are reported rather than missed. */
bool cvy_image_has_extension(const char *name);
bool cvy_image_has_signature(const uint8_t *data, int64_t size_bytes);

/* Reads the header and enforces the pixel limit. `data` must outlive `file`. */
convoy_status cvy_image_open(const uint8_t *data, int64_t size_bytes, ImageFile *file, convoy_error *err);
/* Points `out` at room for `box` in `storage`. */
static inline convoy_status cvy_pixels_reserve(Bytes *storage, Box box, Picture *out, convoy_error *err) {
    if (!CVY_RESERVE(*storage, (int64_t)box.width * box.height * 3 + IMAGE_SLACK_BYTES))
        return CVY_OUT_OF_MEMORY(err);
    *out = (Picture){storage->items, box};
    return CONVOY_OK;
}

/* The orientation in an EXIF block or an XMP packet; 0 where it has none or is broken. */
int cvy_exif_orientation(const uint8_t *data, int64_t size_bytes);
int cvy_xmp_orientation(const uint8_t *data, int64_t size_bytes);
/* Turns a whole picture upright. */
convoy_status cvy_pixels_orient(const Picture *in, int orientation, Bytes *storage, Picture *out,
                                convoy_error *err);

/* As "JPEG" or "PNG". Replaces the contents of `out`. */
convoy_status cvy_image_encode(const char *format, const Picture *in, int quality, Bytes *out,
                               convoy_error *err);
