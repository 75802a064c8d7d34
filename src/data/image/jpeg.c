/* JPEG through libjpeg-turbo, which can skip the rows and columns outside a box and shrink while it decodes.
 */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/image/image.h"

#ifdef CVY_HAVE_JPEG

#include <jpeglib.h>

#include <jerror.h>

static bool is_frame_marker(int marker) {
    return marker >= 0xc0 && marker <= 0xcf && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
}

static convoy_status read_header(ImageFile *file, convoy_error *err) {
    const uint8_t *data = file->data;
    for (int64_t at = 2; at + 4 <= file->size_bytes;) {
        int marker = data[at + 1];
        bool stands_alone = marker <= 1 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd9);
        if (data[at] != 0xff || stands_alone) {
            at++;
            continue;
        }
        int64_t length = (int64_t)cvy_read_unsigned(data + at + 2, 2, true) - 2;
        const uint8_t *segment = data + at + 4;
        at += 4 + cvy_max(length, 0);
        if (at > file->size_bytes)
            break;
        if (marker == 0xda)
            return CONVOY_OK;
        if (marker == 0xe1 && length >= 6 && memcmp(segment, "Exif", 5) == 0 && !file->orientation)
            file->orientation = cvy_exif_orientation(segment, length);
        else if (marker == 0xe1 && length > 0 && !file->xmp_orientation)
            file->xmp_orientation = cvy_xmp_orientation(segment, length);
        if (is_frame_marker(marker) && length >= 5) {
            file->height = (int)cvy_read_unsigned(segment + 1, 2, true);
            file->width = (int)cvy_read_unsigned(segment + 3, 2, true);
        }
    }
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "truncated JPEG: it ends inside its header");
}

/* Real progressive files have about ten scans, and each scan costs a pass over the whole picture. */
enum { MAX_SCANS = 256 };

typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
    bool ran_out; /* the file ended before its end marker */
    char message[JMSG_LENGTH_MAX];
} Failure;

static void escape(j_common_ptr info) {
    Failure *failure = (Failure *)info->err;
    failure->manager.format_message(info, failure->message);
    longjmp(failure->escape, 1);
}

/* After these warnings libjpeg would carry on with made-up pixels. */
static void judge_warning(j_common_ptr info, int level) {
    int code = info->err->msg_code;
    if (level >= 0)
        return;
    if (code == JWRN_JPEG_EOF)
        ((Failure *)info->err)->ran_out = true;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        escape(info);
}

static void limit_scans(j_common_ptr info) {
    Failure *failure = (Failure *)info->err;
    if (((j_decompress_ptr)info)->input_scan_number > MAX_SCANS) {
        snprintf(failure->message, sizeof failure->message, "more than %d scans", MAX_SCANS);
        longjmp(failure->escape, 1);
    }
}

static struct jpeg_error_mgr *failure_init(Failure *failure) {
    jpeg_std_error(&failure->manager);
    failure->manager.error_exit = escape;
    failure->manager.emit_message = judge_warning;
    failure->ran_out = false;
    return &failure->manager;
}

/* A file that is cut between two scans, or inside an arithmetic-coded one, draws no other warning. */
static bool lacks_scans(j_decompress_ptr info) {
    if (info->arith_code)
        return true;
    if (!info->progressive_mode)
        return info->comps_in_scan * info->input_scan_number < info->num_components;
    for (int component = 0; component < info->num_components; component++)
        for (int i = 0; i < DCTSIZE2; i++)
            if (info->coef_bits[component][i] != 0)
                return true;
    return false;
}

/* Four-channel files store their inks inverted, as Photoshop wrote them. */
static void inks_to_rgb(const uint8_t *inks, uint8_t *rgb, int width) {
    for (int x = 0; x < width; x++, inks += 4, rgb += 3)
        for (int channel = 0; channel < 3; channel++)
            rgb[channel] = (uint8_t)((inks[channel] * inks[3] + 127) / 255);
}

static convoy_status read_box(j_decompress_ptr info, const ImageFile *file, const DecodeRequest *request,
                              Bytes *storage, Picture *out, convoy_error *err) {
    jpeg_mem_src(info, file->data, (unsigned long)file->size_bytes);
    jpeg_read_header(info, TRUE);
    if ((int)info->image_width != file->width || (int)info->image_height != file->height)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged JPEG: its headers disagree on the size");
    bool inks = info->num_components == 4;
    info->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    info->scale_num = 1;
    info->scale_denom = (unsigned)request->shrink;
    jpeg_start_decompress(info);

    /* Colour is interpolated from neighbours, so the columns at a cut edge differ from a whole decode. */
    enum { MARGIN = 4 };
    Box box = request->box;
    JDIMENSION left = (JDIMENSION)cvy_max(box.left - MARGIN, 0);
    JDIMENSION width = (JDIMENSION)cvy_min(box.left + box.width + MARGIN, info->output_width) - left;
    jpeg_crop_scanline(info, &left, &width);
    CVY_TRY(cvy_pixels_reserve(storage, (Box){(int)left, box.top, (int)width, box.height}, out, err));
    JSAMPARRAY spare = info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE, width * 4, 1);

    if (box.top > 0)
        jpeg_skip_scanlines(info, (JDIMENSION)box.top);
    for (int64_t y = 0; y < box.height; y++) {
        JSAMPROW row = out->data + y * width * 3;
        jpeg_read_scanlines(info, inks ? spare : &row, 1);
        if (inks)
            inks_to_rgb(spare[0], row, (int)width);
    }

    /* Without its end marker the file may be cut, which has to be found out whatever the box is. */
    bool has_end = memcmp(file->data + file->size_bytes - 2, "\xff\xd9", 2) == 0;
    if (request->verify || !has_end)
        while (info->output_scanline < info->output_height)
            jpeg_read_scanlines(info, spare, 1);
    if (((Failure *)info->err)->ran_out && lacks_scans(info))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "truncated JPEG: it ends before its last scan");
    return CONVOY_OK;
}

static convoy_status explain(const Failure *failure, convoy_error *err) {
    if (failure->manager.msg_code == JERR_OUT_OF_MEMORY)
        return CVY_OUT_OF_MEMORY(err);
    if (failure->ran_out)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "truncated JPEG: it ends before its last pixel");
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "damaged JPEG: %s", failure->message);
}

static convoy_status decode(const ImageFile *file, const DecodeRequest *request, Bytes *storage, Picture *out,
                            convoy_error *err) {
    Failure failure;
    struct jpeg_decompress_struct info = {.err = failure_init(&failure)};
    struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    if (setjmp(failure.escape)) {
        jpeg_destroy_decompress(&info);
        return explain(&failure, err);
    }
    jpeg_create_decompress(&info);
    info.progress = &progress;
    convoy_status status = read_box(&info, file, request, storage, out, err);
    jpeg_destroy_decompress(&info);
    return status;
}

typedef struct {
    struct jpeg_destination_mgr manager;
    Bytes *bytes;
} Destination;

static boolean grow_output(j_compress_ptr info) {
    enum { STEP_BYTES = 1 << 16 };
    Bytes *bytes = ((Destination *)info->dest)->bytes;
    if (!CVY_RESERVE(*bytes, bytes->count + STEP_BYTES))
        ERREXIT1(info, JERR_OUT_OF_MEMORY, 0);
    info->dest->next_output_byte = bytes->items + bytes->count;
    info->dest->free_in_buffer = STEP_BYTES;
    bytes->count += STEP_BYTES;
    return TRUE;
}

static void begin_output(j_compress_ptr info) {
    ((Destination *)info->dest)->bytes->count = 0;
    grow_output(info);
}

static void end_output(j_compress_ptr info) {
    ((Destination *)info->dest)->bytes->count -= (int64_t)info->dest->free_in_buffer;
}

static convoy_status encode(const Picture *in, int quality, Bytes *out, convoy_error *err) {
    Failure failure;
    struct jpeg_compress_struct info = {.err = failure_init(&failure)};
    Destination destination = {{.init_destination = begin_output,
                                .empty_output_buffer = grow_output,
                                .term_destination = end_output},
                               out};
    if (setjmp(failure.escape)) {
        jpeg_destroy_compress(&info);
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "cannot encode a JPEG: %s", failure.message);
    }
    jpeg_create_compress(&info);
    info.dest = &destination.manager;
    info.image_width = (JDIMENSION)in->box.width;
    info.image_height = (JDIMENSION)in->box.height;
    info.input_components = 3;
    info.in_color_space = JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, quality, TRUE);
    if (quality >= 95) /* at which halving the colour planes would be the larger loss */
        info.comp_info[0].h_samp_factor = info.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&info, TRUE);
    while (info.next_scanline < info.image_height) {
        JSAMPROW row = in->data + (int64_t)info.next_scanline * in->box.width * 3;
        jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    return CONVOY_OK;
}

const ImageCodec cvy_jpeg_codec = {8, read_header, decode, encode};

#else
const ImageCodec cvy_jpeg_codec = {0};
#endif
