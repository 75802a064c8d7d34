/* PNG through libpng. As in Pillow, alpha is dropped and gamma is ignored. */
#include <stdio.h>
#include <string.h>

#include "data/image/image.h"

#ifdef CVY_HAVE_PNG

#include <png.h>

static convoy_status read_header(ImageFile *file, convoy_error *err) {
    const uint8_t *data = file->data;
    if (file->size_bytes < 24 || memcmp(data + 12, "IHDR", 4) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged PNG: it has no header");
    file->width = (int)cvy_read_unsigned(data + 16, 4, true);
    file->height = (int)cvy_read_unsigned(data + 20, 4, true);
    for (int64_t at = 8; at + 8 <= file->size_bytes;) {
        int64_t length = cvy_read_unsigned(data + at, 4, true);
        if (memcmp(data + at + 4, "eXIf", 4) == 0 && at + 8 + length <= file->size_bytes)
            file->orientation = cvy_exif_orientation(data + at + 8, length);
        if (memcmp(data + at + 4, "iTXt", 4) == 0 && at + 8 + length <= file->size_bytes &&
            !file->xmp_orientation)
            file->xmp_orientation = cvy_xmp_orientation(data + at + 8, length);
        at += 12 + length;
    }
    return CONVOY_OK;
}

typedef struct {
    const ImageFile *file;
    int64_t position;
} PngInput;

static void escape(png_structp png, png_const_charp message) {
    cvy_error_set(png_get_error_ptr(png), CONVOY_ERROR_INPUT, "damaged PNG: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static void read_bytes(png_structp png, png_bytep to, size_t size_bytes) {
    PngInput *reader = png_get_io_ptr(png);
    if ((int64_t)size_bytes > reader->file->size_bytes - reader->position)
        png_error(png, "it is truncated");
    memcpy(to, reader->file->data + reader->position, size_bytes);
    reader->position += (int64_t)size_bytes;
}

static convoy_status read_rows(png_structp png, png_infop info, const ImageFile *file, Bytes *storage,
                               Picture *out, convoy_error *err) {
    /* Text and colour profiles are not needed, and can unpack to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    int64_t row_bytes = (int64_t)file->width * 3;
    if ((int64_t)png_get_rowbytes(png, info) != row_bytes)
        png_error(png, "its rows do not convert to RGB");
    CVY_TRY(cvy_pixels_reserve(storage, (Box){0, 0, file->width, file->height}, out, err));
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < file->height; y++)
            png_read_row(png, out->data + y * row_bytes, NULL);
    return CONVOY_OK;
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    (void)request;
    PngInput reader = {file, 0};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, escape, ignore_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    if (!info) {
        png_destroy_read_struct(&png, NULL, NULL);
        return CVY_OUT_OF_MEMORY(err);
    }
    if (setjmp(png_jmpbuf(png))) {
        png_destroy_read_struct(&png, &info, NULL);
        return CONVOY_ERROR_INPUT;
    }
    png_set_read_fn(png, &reader, read_bytes);
    convoy_status status = read_rows(png, info, file, storage, out, err);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

static convoy_status encode(const Picture *in, int quality, Bytes *out, convoy_error *err) {
    (void)quality;
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)in->box.width,
                       .height = (png_uint_32)in->box.height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t size_bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    if (!CVY_RESERVE(*out, (int64_t)size_bytes))
        return CVY_OUT_OF_MEMORY(err);
    if (!png_image_write_to_memory(&image, out->items, &size_bytes, 0, in->data, 0, NULL))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "cannot encode a PNG: %s", image.message);
    out->count = (int64_t)size_bytes;
    return CONVOY_OK;
}

const ImageCodec cvy_png_codec = {1, read_header, decode, encode};

#else
const ImageCodec cvy_png_codec = {0};
#endif
