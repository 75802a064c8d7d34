/* Windows and OS/2 bitmaps: palettes of 1, 4 and 8 bits, plain or run-length coded, and 16, 24 and 32 bits.
 */
#include <string.h>

#include "base/sizes.h"
#include "data/image/image.h"

enum { PLAIN = 0, RUNS_OF_8_BITS = 1, RUNS_OF_4_BITS = 2, BIT_FIELDS = 3 };
enum { FILE_HEADER_BYTES = 14, CORE_HEADER_BYTES = 12, INFO_HEADER_BYTES = 40 };

typedef struct {
    int width, height, bits;
    uint32_t compression;
    bool top_down;
    int64_t pixels_offset;
    uint32_t masks[3];
    uint8_t palette[256][3];
} Bitmap;

static uint32_t field(const ImageFile *file, int64_t offset, int size_bytes) {
    return offset + size_bytes <= file->size_bytes ? cvy_read_unsigned(file->data + offset, size_bytes, false)
                                                   : 0;
}

static bool is_known_encoding(uint32_t compression, int bits) {
    if (compression == PLAIN)
        return bits == 1 || bits == 4 || bits == 8 || bits == 16 || bits == 24 || bits == 32;
    if (compression == BIT_FIELDS)
        return bits == 16 || bits == 32;
    return (compression == RUNS_OF_8_BITS && bits == 8) || (compression == RUNS_OF_4_BITS && bits == 4);
}

static convoy_status parse(const ImageFile *file, Bitmap *bitmap, convoy_error *err) {
    int64_t header_bytes = field(file, FILE_HEADER_BYTES, 4);
    bool core = header_bytes == CORE_HEADER_BYTES;
    if ((!core && header_bytes < INFO_HEADER_BYTES) || FILE_HEADER_BYTES + header_bytes > file->size_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged BMP: its header cannot be read");
    int64_t height = core ? (int32_t)field(file, 20, 2) : (int32_t)field(file, 22, 4);
    *bitmap = (Bitmap){.width = (int)field(file, 18, core ? 2 : 4),
                       .height = (int)cvy_min(height < 0 ? -height : height, INT32_MAX),
                       .bits = (int)field(file, core ? 24 : 28, 2),
                       .compression = core ? PLAIN : field(file, 30, 4),
                       .top_down = height < 0,
                       .pixels_offset = field(file, 10, 4)};
    if (!is_known_encoding(bitmap->compression, bitmap->bits))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "BMP compression %u at %d bits is not read; convert it with: magick FILE NEW.png",
                        bitmap->compression, bitmap->bits);
    for (int channel = 0; channel < 3; channel++) {
        uint32_t usual = bitmap->bits == 16 ? 0x7c00u >> 5 * channel : 0xff0000u >> 8 * channel;
        bitmap->masks[channel] = bitmap->compression == BIT_FIELDS ? field(file, 54 + 4 * channel, 4) : usual;
        for (int i = 0; bitmap->bits <= 8 && i < 1 << bitmap->bits; i++) {
            int64_t at = FILE_HEADER_BYTES + header_bytes + i * (core ? 3 : 4) + 2 - channel;
            bitmap->palette[i][channel] = at < bitmap->pixels_offset ? (uint8_t)field(file, at, 1) : 0;
        }
    }
    return CONVOY_OK;
}

static convoy_status read_header(ImageFile *file, convoy_error *err) {
    Bitmap bitmap;
    CVY_TRY(parse(file, &bitmap, err));
    file->width = bitmap.width;
    file->height = bitmap.height;
    return CONVOY_OK;
}

static uint8_t *row_of(const Bitmap *bitmap, const Picture *out, int64_t stored_row) {
    return out->data + (bitmap->top_down ? stored_row : bitmap->height - 1 - stored_row) * bitmap->width * 3;
}

static int packed_index(const uint8_t *data, int64_t position, int bits) {
    return data[position * bits / 8] >> (8 - bits - position * bits % 8) & ((1 << bits) - 1);
}

static void unpack_row(const Bitmap *bitmap, const uint8_t *from, uint8_t *to) {
    for (int64_t x = 0; x < bitmap->width; x++, to += 3) {
        if (bitmap->bits <= 8) {
            memcpy(to, bitmap->palette[packed_index(from, x, bitmap->bits)], 3);
            continue;
        }
        const uint8_t *pixel = from + x * (bitmap->bits / 8);
        if (bitmap->bits >= 24 && bitmap->compression == PLAIN) {
            to[0] = pixel[2], to[1] = pixel[1], to[2] = pixel[0];
            continue;
        }
        uint64_t value = cvy_read_unsigned(pixel, bitmap->bits / 8, false);
        for (int channel = 0; channel < 3; channel++) {
            uint32_t mask = bitmap->masks[channel];
            to[channel] = mask ? (uint8_t)((value & mask) * 255 / mask) : 0;
        }
    }
}

/* False if the data ends before the picture does. Pixels that the runs jump over take the first colour. */
static bool unpack_runs(const ImageFile *file, const Bitmap *bitmap, const Picture *out) {
    enum { END_OF_ROW, END_OF_PICTURE, JUMP };
    for (int64_t i = 0; i < (int64_t)bitmap->width * bitmap->height; i++)
        memcpy(out->data + i * 3, bitmap->palette[0], 3);
    int64_t x = 0, y = 0, at = bitmap->pixels_offset;
    while (y < bitmap->height) {
        if (at + 2 > file->size_bytes)
            return y == bitmap->height - 1 && x >= bitmap->width;
        int repeats = file->data[at], code = file->data[at + 1];
        at += 2;
        if (repeats == 0 && code == END_OF_PICTURE)
            break;
        if (repeats == 0 && code <= JUMP) {
            x = code == JUMP ? x + field(file, at, 1) : 0;
            y += code == JUMP ? field(file, at + 1, 1) : 1;
            at += code == JUMP ? 2 : 0;
            continue;
        }
        const uint8_t *indices = file->data + (repeats ? at - 1 : at);
        at += repeats ? 0 : cvy_ceil_div((int64_t)code * bitmap->bits, 16) * 2;
        if (at > file->size_bytes)
            return false;
        for (int i = 0; i < (repeats ? repeats : code) && x < bitmap->width; i++, x++) {
            int index = packed_index(indices, repeats ? i % (8 / bitmap->bits) : i, bitmap->bits);
            memcpy(row_of(bitmap, out, y) + x * 3, bitmap->palette[index], 3);
        }
    }
    return true;
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    (void)request;
    Bitmap bitmap;
    CVY_TRY(parse(file, &bitmap, err));
    bool runs = bitmap.compression == RUNS_OF_8_BITS || bitmap.compression == RUNS_OF_4_BITS;
    int64_t row_bits = (int64_t)bitmap.width * bitmap.bits, stride = cvy_ceil_div(row_bits, 32) * 4;
    int64_t end = bitmap.pixels_offset + stride * (bitmap.height - 1) + cvy_ceil_div(row_bits, 8);
    if (!runs && end > file->size_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "truncated BMP: it ends before its last pixel");
    CVY_TRY(cvy_pixels_reserve(storage, (Box){0, 0, bitmap.width, bitmap.height}, out, err));
    if (runs && !unpack_runs(file, &bitmap, out))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "truncated BMP: it ends before its last run");
    for (int64_t y = 0; !runs && y < bitmap.height; y++)
        unpack_row(&bitmap, file->data + bitmap.pixels_offset + y * stride, row_of(&bitmap, out, y));
    return CONVOY_OK;
}

const ImageCodec cvy_bmp_codec = {1, read_header, decode};
