/* The first frame of a GIF, through giflib. */
#include <string.h>

#include "base/sizes.h"
#include "data/image/image.h"

#ifdef CVY_HAVE_GIF

#include <gif_lib.h>

static convoy_status read_header(ImageFile *file, convoy_error *err) {
    if (file->size_bytes < 10)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "truncated GIF: it ends inside its header");
    file->width = (int)cvy_read_unsigned(file->data + 6, 2, false);
    file->height = (int)cvy_read_unsigned(file->data + 8, 2, false);
    return CONVOY_OK;
}

static int read_bytes(GifFileType *gif, GifByteType *to, int wanted) {
    ImageFile *rest = gif->UserData;
    int count = (int)cvy_min(wanted, rest->size_bytes);
    memcpy(to, rest->data, (size_t)count);
    rest->data += count;
    rest->size_bytes -= count;
    return count;
}

/* Steps over the extensions, one of which may name the transparent colour. */
static bool find_frame(GifFileType *gif, int *transparent) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (DGifGetRecordType(gif, &type) && type == EXTENSION_RECORD_TYPE) {
        int code;
        GifByteType *block;
        if (!DGifGetExtension(gif, &code, &block))
            return false;
        if (code == GRAPHICS_EXT_FUNC_CODE && block && block[0] == 4 && block[1] & 1)
            *transparent = block[4];
        while (block)
            if (!DGifGetExtensionNext(gif, &block))
                return false;
    }
    return type == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif);
}

/* Fills `indices`, a byte for each pixel. As in Pillow, what the frame leaves bare has the transparent
 * colour, or else the first. */
static bool read_frame(GifFileType *gif, uint8_t *indices) {
    static const struct { int first, step; } passes[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    const GifImageDesc *frame = &gif->Image;
    int bare = 0;
    if (!find_frame(gif, &bare) || frame->Width < 1 || frame->Left + frame->Width > gif->SWidth ||
        frame->Top + frame->Height > gif->SHeight)
        return false;
    memset(indices, bare, (size_t)gif->SWidth * (size_t)gif->SHeight);
    for (int pass = frame->Interlace; pass < (frame->Interlace ? CVY_COUNT_OF(passes) : 1); pass++)
        for (int64_t y = passes[pass].first; y < frame->Height; y += passes[pass].step)
            if (!DGifGetLine(gif, indices + (frame->Top + y) * gif->SWidth + frame->Left, frame->Width))
                return false;
    return true;
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    (void)request;
    CVY_TRY(cvy_pixels_reserve(storage, (Box){0, 0, file->width, file->height}, out, err));
    ImageFile rest = *file;
    int code;
    GifFileType *gif = DGifOpen(&rest, read_bytes, &code);
    bool whole = gif && read_frame(gif, out->data);
    const ColorMapObject *palette = !whole                ? NULL
                                    : gif->Image.ColorMap ? gif->Image.ColorMap
                                                          : gif->SColorMap;
    for (int64_t i = (int64_t)file->width * file->height - 1; palette && i >= 0; i--) {
        GifColorType colour =
            out->data[i] < palette->ColorCount ? palette->Colors[out->data[i]] : (GifColorType){0};
        memcpy(out->data + i * 3, &colour, 3);
    }
    if (gif)
        DGifCloseFile(gif, &code);
    return palette ? CONVOY_OK : CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged or truncated GIF");
}

const ImageCodec cvy_gif_codec = {1, read_header, decode};

#else
const ImageCodec cvy_gif_codec = {0};
#endif
