/* The first page of a TIFF, through libtiff. */
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "data/image/image.h"

#ifdef CVY_HAVE_TIFF

#include <tiffio.h>

typedef struct {
    const ImageFile *file;
    int64_t position;
    char problem[1024]; /* the first */
} TiffInput;

static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t wanted) {
    TiffInput *input = handle;
    int64_t count = cvy_max(cvy_min(wanted, input->file->size_bytes - input->position), 0);
    memcpy(to, input->file->data + input->position, (size_t)count);
    input->position += count;
    return count;
}

static toff_t size_of(thandle_t handle) {
    return (toff_t)((TiffInput *)handle)->file->size_bytes;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    TiffInput *input = handle;
    offset += whence == SEEK_END ? size_of(handle) : whence == SEEK_CUR ? (toff_t)input->position : 0;
    input->position = (int64_t)(offset < size_of(handle) ? offset : size_of(handle));
    return (toff_t)input->position;
}

static int close_nothing(thandle_t handle) {
    (void)handle;
    return 0;
}

/* Warnings come without an input, and are dropped. */
static int note_problem(TIFF *tiff, void *user, const char *module, const char *format, va_list arguments) {
    (void)tiff, (void)module;
    TiffInput *input = user;
    if (input && !*input->problem)
        vsnprintf(input->problem, sizeof input->problem, format, arguments);
    return 1;
}

static TIFF *open_tiff(TiffInput *input) {
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return NULL;
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, IMAGE_MAX_FILE_BYTES);
    TIFFOpenOptionsSetErrorHandlerExtR(options, note_problem, input);
    TIFFOpenOptionsSetWarningHandlerExtR(options, note_problem, NULL);
    TIFF *tiff = TIFFClientOpenExt("", "rm", input, read_bytes, read_bytes, seek, close_nothing, size_of,
                                   NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    return tiff;
}

static convoy_status unreadable(const TiffInput *input, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "damaged or unusual TIFF (%.200s); try: magick FILE -depth 8 NEW.png", input->problem);
}

static convoy_status read_header(ImageFile *file, convoy_error *err) {
    TiffInput input = {file};
    TIFF *tiff = open_tiff(&input);
    if (!tiff)
        return unreadable(&input, err);
    uint32_t width = 0, height = 0, kind = 0;
    uint16_t orientation = 0;
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
    TIFFGetField(tiff, TIFFTAG_SUBFILETYPE, &kind);
    TIFFGetField(tiff, TIFFTAG_ORIENTATION, &orientation);
    TIFFClose(tiff);
    file->width = (int)cvy_min(width, INT32_MAX);
    file->height = (int)cvy_min(height, INT32_MAX);
    file->orientation = orientation <= 8 ? orientation : 0;
    if (kind & FILETYPE_REDUCEDIMAGE)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "its first page is a thumbnail, as in a camera's raw file; convert it with: magick FILE NEW.jpg");
    return CONVOY_OK;
}

static bool read_raster(TIFF *tiff, TiffInput *input, uint32_t *raster) {
    /* Alpha is dropped, so libtiff must not multiply by it: it is told that this was done. */
    uint16_t extra_count = 0, *extra = NULL;
    if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extra) && extra_count == 1)
        TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, (uint16_t[]){EXTRASAMPLE_ASSOCALPHA});
    TIFFRGBAImage image;
    if (!TIFFRGBAImageBegin(&image, tiff, 1, input->problem))
        return false;
    image.req_orientation = image.orientation; /* rows as they are stored */
    bool whole =
        TIFFRGBAImageGet(&image, raster, (uint32_t)input->file->width, (uint32_t)input->file->height);
    TIFFRGBAImageEnd(&image);
    return whole;
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    (void)request;
    int64_t area = (int64_t)file->width * file->height;
    if (!CVY_RESERVE(*storage, area * 4))
        return CVY_OUT_OF_MEMORY(err);
    CVY_TRY(cvy_pixels_reserve(storage, (Box){0, 0, file->width, file->height}, out, err));
    TiffInput input = {file};
    TIFF *tiff = open_tiff(&input);
    uint32_t *raster = (uint32_t *)out->data;
    bool whole = tiff && read_raster(tiff, &input, raster);
    if (tiff)
        TIFFClose(tiff);
    for (int64_t i = 0; whole && i < area; i++)
        memcpy(out->data + i * 3, (uint8_t[]){TIFFGetR(raster[i]), TIFFGetG(raster[i]), TIFFGetB(raster[i])},
               3);
    return whole ? CONVOY_OK : unreadable(&input, err);
}

const ImageCodec cvy_tiff_codec = {1, read_header, decode};

#else
const ImageCodec cvy_tiff_codec = {0};
#endif
