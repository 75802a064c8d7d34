/* The orientation tag of EXIF and XMP: reading it and applying it. */
#include <string.h>

#include "data/image/image.h"

enum { ORIENTATION_TAG = 0x0112, TYPE_LONG = 4, ENTRY_BYTES = 12 };

int cvy_exif_orientation(const uint8_t *data, int64_t size_bytes) {
    if (size_bytes >= 6 && memcmp(data, "Exif\0", 6) == 0) {
        data += 6;
        size_bytes -= 6;
    }
    if (size_bytes < 8 || data[0] != data[1] || (data[0] != 'I' && data[0] != 'M'))
        return 0;
    bool big = data[0] == 'M';
    int64_t at = cvy_read_unsigned(data + 4, 4, big);
    if (at + 2 > size_bytes)
        return 0;
    int64_t entries = cvy_read_unsigned(data + at, 2, big);
    for (at += 2; entries > 0 && at + ENTRY_BYTES <= size_bytes; entries--, at += ENTRY_BYTES) {
        if (cvy_read_unsigned(data + at, 2, big) != ORIENTATION_TAG)
            continue;
        int value_bytes = cvy_read_unsigned(data + at + 2, 2, big) == TYPE_LONG ? 4 : 2;
        uint32_t value = cvy_read_unsigned(data + at + 8, value_bytes, big);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 0;
}

/* It is an attribute, or an element. */
int cvy_xmp_orientation(const uint8_t *data, int64_t size_bytes) {
    static const char name[] = "tiff:Orientation";
    const uint8_t *at = memmem(data, (size_t)size_bytes, name, strlen(name));
    if (!at || data + size_bytes - at < (int64_t)strlen(name) + 3)
        return 0;
    at += strlen(name);
    int value = at[*at == '>' ? 1 : 2] - '0';
    return value >= 1 && value <= 8 ? value : 0;
}

convoy_status cvy_pixels_orient(const Picture *in, int orientation, Bytes *storage, Picture *out,
                                convoy_error *err) {
    int width = in->box.width, height = in->box.height;
    bool transpose = orientation >= 5;
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    Box box = {0, 0, transpose ? height : width, transpose ? width : height};
    CVY_TRY(cvy_pixels_reserve(storage, box, out, err));
    uint8_t *to = out->data;
    for (int y = 0; y < box.height; y++)
        for (int x = 0; x < box.width; x++, to += 3) {
            int64_t column = transpose ? y : x, row = transpose ? x : y;
            column = from_right ? width - 1 - column : column;
            row = from_bottom ? height - 1 - row : row;
            memcpy(to, in->data + (row * width + column) * 3, 3);
        }
    return CONVOY_OK;
}
