/* Tells image formats apart by their first bytes. */
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "data/image/image.h"

typedef struct {
    const char *name;
    const char *signature; /* '?' is any byte and '~' is a zero byte */
    const ImageCodec *codec;
    const char *remedy; /* the codec's library, or without a codec a command that converts the file */
} Format;

#define MAGICK "magick FILE NEW.jpg"
#define HEIF "heif-convert FILE NEW.jpg"

static const Format formats[] = {
    {"JPEG", "\xff\xd8\xff", &cvy_jpeg_codec, "libjpeg-turbo"},
    {"PNG", "\x89PNG\r\n\x1a\n", &cvy_png_codec, "libpng"},
    {"WebP", "RIFF????WEBP", &cvy_webp_codec, "libwebp"},
    {"BMP", "BM?????????????~~~", &cvy_bmp_codec},
    {"HEIC", "????ftyphei", NULL, HEIF},
    {"HEIC", "????ftyphev", NULL, HEIF},
    {"HEIF", "????ftypm?f1", NULL, HEIF},
    {"AVIF", "????ftypavi", NULL, "avifdec FILE NEW.jpg"},
    {"Canon raw", "????ftypcrx ", NULL, MAGICK},
    {"Canon raw", "II*~????CR\x02", NULL, MAGICK},
    {"GIF", "GIF8?a", &cvy_gif_codec, "giflib"},
    {"TIFF", "II*~", &cvy_tiff_codec, "libtiff 4.5"},
    {"TIFF", "MM~*", &cvy_tiff_codec, "libtiff 4.5"},
    {"TIFF", "II+~", &cvy_tiff_codec, "libtiff 4.5"},
    {"TIFF", "MM~+", &cvy_tiff_codec, "libtiff 4.5"},
    {"JPEG 2000", "~~~\x0cjP  ", NULL, MAGICK},
    {"JPEG 2000", "\xff\x4f\xff\x51", NULL, MAGICK},
    {"JPEG XL", "~~~\x0cJXL ", NULL, "djxl FILE NEW.jpg"},
    {"JPEG XL", "\xff\x0a", NULL, "djxl FILE NEW.jpg"},
    {"Photoshop", "8BPS~", NULL, "magick 'FILE[0]' NEW.jpg"},
    {"OpenEXR", "\x76\x2f\x31\x01", NULL, MAGICK},
    {"QOI", "qoif~", NULL, MAGICK},
    {"PBM", "P4\n", NULL, MAGICK},
    {"PGM", "P5\n", NULL, MAGICK},
    {"PPM", "P6\n", NULL, MAGICK},
};

static const char *const extensions[] = {"jpg",  "jpeg", "jpe", "jfif", "png",  "webp", "bmp", "dib", "heic",
                                         "heif", "avif", "gif", "tif",  "tiff", "jp2",  "j2k", "jxl", "psd",
                                         "exr",  "qoi",  "pbm", "pgm",  "ppm",  "pnm",  "tga", "pcx", "dng",
                                         "cr2",  "cr3",  "nef", "arw",  "orf",  "raf",  "rw2", "dcm", "svg"};

static bool matches(const char *signature, const uint8_t *data, int64_t size_bytes) {
    for (int64_t i = 0; signature[i]; i++) {
        uint8_t expected = signature[i] == '~' ? 0 : (uint8_t)signature[i];
        if (i >= size_bytes || (expected != '?' && expected != data[i]))
            return false;
    }
    return true;
}

static const Format *find_format(const uint8_t *data, int64_t size_bytes) {
    for (int i = 0; i < CVY_COUNT_OF(formats); i++)
        if (matches(formats[i].signature, data, size_bytes))
            return &formats[i];
    return NULL;
}

bool cvy_image_has_extension(const char *name) {
    const char *dot = strrchr(name, '.');
    for (int i = 0; dot && i < CVY_COUNT_OF(extensions); i++)
        if (strcasecmp(dot + 1, extensions[i]) == 0)
            return true;
    return false;
}

bool cvy_image_has_signature(const uint8_t *data, int64_t size_bytes) {
    return find_format(data, size_bytes) != NULL;
}

convoy_status cvy_image_open(const uint8_t *data, int64_t size_bytes, ImageFile *file, convoy_error *err) {
    if (size_bytes == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "the file is empty");
    const Format *format = find_format(data, size_bytes);
    if (!format)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "not a JPEG, PNG, WebP, BMP, TIFF or GIF image; if it is a picture, convert it with: " MAGICK);
    if (!format->codec)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s images are not read; convert it with: %s", format->name,
                        format->remedy);
    if (!format->codec->decode)
        return CVY_LACKS_LIBRARY(err, format->name, format->remedy);
    *file = (ImageFile){.data = data, .size_bytes = size_bytes, .codec = format->codec};
    CVY_TRY(format->codec->read_header(file, err));
    if (!file->orientation)
        file->orientation = file->xmp_orientation ? file->xmp_orientation : 1;
    if (file->width < 1 || file->height < 1)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged %s: the header gives no size", format->name);
    if ((int64_t)file->width * file->height > IMAGE_MAX_PIXELS)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%dx%d is above the limit of %d million pixels; shrink it",
                        file->width, file->height, IMAGE_MAX_PIXELS / 1000000);
    return CONVOY_OK;
}

convoy_status cvy_image_encode(const char *format, const Picture *in, int quality, Bytes *out,
                               convoy_error *err) {
    const Format *row = formats;
    while (strcmp(row->name, format) != 0)
        row++;
    return row->codec->encode ? row->codec->encode(in, quality, out, err)
                              : CVY_LACKS_LIBRARY(err, format, row->remedy);
}
