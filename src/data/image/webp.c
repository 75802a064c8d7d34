/* Still WebP images through libwebp. */
#include <string.h>

#include "data/image/image.h"

#ifdef CVY_HAVE_WEBP

#include <webp/decode.h>

static convoy_status read_header(ImageFile *file, convoy_error *err) {
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(file->data, (size_t)file->size_bytes, &features) != VP8_STATUS_OK)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged WebP: its header cannot be read");
    if (features.has_animation)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "animated WebP images are not read; convert it with: magick 'FILE[0]' NEW.png");
    file->width = features.width;
    file->height = features.height;
    for (int64_t at = 12; at + 8 <= file->size_bytes;) {
        int64_t length = cvy_read_unsigned(file->data + at + 4, 4, false);
        if (memcmp(file->data + at, "EXIF", 4) == 0 && at + 8 + length <= file->size_bytes)
            file->orientation = cvy_exif_orientation(file->data + at + 8, length);
        if (memcmp(file->data + at, "XMP ", 4) == 0 && at + 8 + length <= file->size_bytes)
            file->xmp_orientation = cvy_xmp_orientation(file->data + at + 8, length);
        at += 8 + length + length % 2;
    }
    return CONVOY_OK;
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    (void)request;
    CVY_TRY(cvy_pixels_reserve(storage, (Box){0, 0, file->width, file->height}, out, err));
    int row_bytes = file->width * 3;
    if (!WebPDecodeRGBInto(file->data, (size_t)file->size_bytes, out->data,
                           (size_t)row_bytes * (size_t)file->height, row_bytes))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged or truncated WebP");
    return CONVOY_OK;
}

const ImageCodec cvy_webp_codec = {1, read_header, decode};

#else
const ImageCodec cvy_webp_codec = {0};
#endif
