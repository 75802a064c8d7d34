#include "io/inflate.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "io/file.h"

#ifdef CVY_HAVE_ZLIB

#define ZLIB_CONST
#include <zlib.h>

convoy_status cvy_inflate(const char *name, const uint8_t *data, int64_t size_bytes, int64_t limit_bytes,
                          Bytes *out, convoy_error *err) {
    enum { STEP_BYTES = 1 << 18, EITHER_HEADER = 32 };
    z_stream stream = {.next_in = data};
    if (inflateInit2(&stream, MAX_WBITS + EITHER_HEADER) != Z_OK)
        return CVY_OUT_OF_MEMORY(err);
    int result = Z_OK;
    for (out->count = 0; result == Z_OK && out->count <= limit_bytes;) {
        if (!CVY_RESERVE(*out, out->count + STEP_BYTES)) {
            result = Z_MEM_ERROR;
            break;
        }
        stream.avail_in = (uInt)cvy_min(data + size_bytes - stream.next_in, STEP_BYTES);
        stream.next_out = out->items + out->count;
        stream.avail_out = STEP_BYTES;
        result = inflate(&stream, Z_NO_FLUSH);
        out->count = stream.next_out - out->items;
        if (result == Z_STREAM_END && cvy_is_gzip(stream.next_in, data + size_bytes - stream.next_in))
            result = inflateReset(&stream); /* parallel compressors write one stream after another */
    }
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR)
        return CVY_OUT_OF_MEMORY(err);
    if (out->count > limit_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s unpacks to more than the limit of %s", name,
                        cvy_bytes_text(limit_bytes).text);
    if (result != Z_STREAM_END)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s: its compressed data is %s; fetch the file again", name,
                        result == Z_BUF_ERROR ? "cut short" : "damaged");
    return CONVOY_OK;
}

#else

convoy_status cvy_inflate(const char *name, const uint8_t *data, int64_t size_bytes, int64_t limit_bytes,
                          Bytes *out, convoy_error *err) {
    (void)data, (void)size_bytes, (void)limit_bytes;
    out->count = 0;
    return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                    "%s is compressed, and this build lacks zlib; unpack it, or run `make deps` and `make`",
                    name);
}

#endif

convoy_status cvy_read_unpacked(const char *path, int64_t limit_bytes, Bytes *out, convoy_error *err) {
    char *text;
    int64_t size_bytes;
    CVY_TRY(cvy_file_read(path, limit_bytes, &text, &size_bytes, err));
    uint8_t *data = (uint8_t *)text;
    if (!cvy_is_gzip(data, size_bytes)) {
        *out = (Bytes){data, size_bytes, size_bytes};
        return CONVOY_OK;
    }
    convoy_status status = cvy_inflate(path, data, size_bytes, limit_bytes, out, err);
    free(data);
    return status;
}
