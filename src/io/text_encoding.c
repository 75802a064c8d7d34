/* Recognizing a text file's encoding, and converting it to UTF-8. */
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "io/text.h"

typedef enum { UTF8, WINDOWS_1252, UTF16, UTF32 } Encoding;

typedef struct {
    const uint8_t *next, *end;
    Encoding encoding;
    bool big_endian;
} Decoder;

enum { INVALID = -1, BYTE_ORDER_MARK = 0xfeff, DOS_END_OF_FILE = 0x1a, SNIFFED_BYTES = 4096 };

static int64_t take_unit(Decoder *decoder, int width) {
    if (decoder->end - decoder->next < width)
        return INVALID;
    int64_t unit = 0;
    for (int i = 0; i < width; i++)
        unit |= (int64_t)*decoder->next++ << 8 * (decoder->big_endian ? width - 1 - i : i);
    return unit;
}

static int64_t take_utf8(Decoder *decoder) {
    int64_t lead = take_unit(decoder, 1);
    if (lead < 0x80)
        return lead;
    if (lead < 0xc2 || lead > 0xf4)
        return INVALID;
    int extra = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    int64_t point = lead & (0x3f >> extra);
    for (int i = 0; i < extra; i++) {
        int64_t byte = take_unit(decoder, 1);
        if (byte < 0x80 || byte > 0xbf)
            return INVALID;
        point = point << 6 | (byte & 0x3f);
    }
    return point < (extra == 3 ? 0x10000 : extra == 2 ? 0x800 : 0) ? INVALID : point;
}

static int64_t take_utf16(Decoder *decoder) {
    int64_t high = take_unit(decoder, 2);
    if (high < 0xd800 || high > 0xdbff)
        return high;
    int64_t low = take_unit(decoder, 2);
    return low < 0xdc00 || low > 0xdfff ? INVALID : 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

static int64_t take_windows_1252(Decoder *decoder) {
    static const uint16_t from_0x80[32] = {0x20ac, 0,      0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021,
                                           0x02c6, 0x2030, 0x0160, 0x2039, 0x0152, 0,      0x017d, 0,
                                           0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014,
                                           0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0,      0x017e, 0x0178};
    int64_t byte = take_unit(decoder, 1);
    return byte >= 0x80 && byte < 0xa0 ? from_0x80[byte - 0x80] : byte;
}

static int64_t take_character(Decoder *decoder) {
    int64_t point = decoder->encoding == UTF8    ? take_utf8(decoder)
                    : decoder->encoding == UTF16 ? take_utf16(decoder)
                    : decoder->encoding == UTF32 ? take_unit(decoder, 4)
                                                 : take_windows_1252(decoder);
    return point <= 0 || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff) ? INVALID : point;
}

static bool decodes(Decoder decoder) {
    while (decoder.next < decoder.end)
        if (take_character(&decoder) == INVALID)
            return false;
    return true;
}

static Decoder choose_decoder(const uint8_t *bytes, int64_t size_bytes) {
    const Decoder marked[] = {{.encoding = UTF32},
                              {.encoding = UTF32, .big_endian = true},
                              {.encoding = UTF16},
                              {.encoding = UTF16, .big_endian = true},
                              {.encoding = UTF8}};
    for (int i = 0; i < CVY_COUNT_OF(marked); i++) {
        Decoder decoder = {bytes, bytes + size_bytes, marked[i].encoding, marked[i].big_endian};
        if (take_character(&decoder) == BYTE_ORDER_MARK)
            return decoder;
    }
    /* Without a mark, wide encodings show as the zero halves of Latin characters. */
    int64_t sniffed = cvy_min(size_bytes, SNIFFED_BYTES), zeros[2] = {0, 0};
    for (int64_t i = 0; i < sniffed; i++)
        zeros[i % 2] += bytes[i] == 0;
    Decoder decoder = {bytes, bytes + size_bytes, UTF8, false};
    if ((zeros[0] + zeros[1]) * 8 > sniffed) {
        decoder.encoding = (zeros[0] + zeros[1]) * 2 > sniffed + 1 ? UTF32 : UTF16;
        decoder.big_endian = zeros[0] > zeros[1];
    } else if (!decodes(decoder)) {
        decoder.encoding = WINDOWS_1252;
    }
    return decoder;
}

static char *put_utf8(char *out, int64_t point) {
    int extra = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    *out++ = (char)(extra ? (0xff80 >> extra & 0xff) | point >> 6 * extra : point);
    while (extra-- > 0)
        *out++ = (char)(0x80 | (point >> 6 * extra & 0x3f));
    return out;
}

convoy_status cvy_text_decode(const char *name, const void *data, int64_t size_bytes, char **text,
                              convoy_error *err) {
    *text = NULL;
    Decoder decoder = choose_decoder(data, size_bytes);
    if (!decodes(decoder))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT, "%s is not a text file%s; save it as UTF-8 text or CSV", name,
            size_bytes > 2 && memcmp(data, "PK", 2) == 0 ? " (it looks like a workbook or a zip)" : "");
    char *out = *text = malloc((size_t)size_bytes * 3 + 1);
    if (!out)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t previous = 0; decoder.next < decoder.end;) {
        int64_t point = take_character(&decoder);
        /* Marks also turn up inside files that were joined together. */
        bool dropped =
            point == BYTE_ORDER_MARK || point == DOS_END_OF_FILE || (point == '\n' && previous == '\r');
        if (!dropped)
            out = put_utf8(out, point == '\r' ? '\n' : point);
        previous = point;
    }
    *out = '\0';
    return CONVOY_OK;
}
