#include "io/zip.h"

#include <stdlib.h>

#ifdef CVY_HAVE_ZIP
#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include "base/sizes.h"

convoy_status cvy_zip_open(int descriptor, Zip **out, convoy_error *err) {
    int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0), code = ZIP_ER_OPEN;
    *out = own < 0 ? NULL : zip_fdopen(own, 0, &code);
    if (*out)
        return CONVOY_OK;
    if (own >= 0)
        close(own);
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s",
                    code == ZIP_ER_NOZIP ? "its zip archive was cut short"
                                         : "its zip archive cannot be read");
}

void cvy_zip_close(Zip *zip) {
    if (zip)
        zip_discard(zip);
}

const char *cvy_zip_name(Zip *zip, int64_t index) {
    return zip_get_name(zip, (zip_uint64_t)index, 0);
}

int64_t cvy_zip_size(Zip *zip, const char *name) {
    zip_stat_t facts;
    return zip_stat(zip, name, 0, &facts) == 0 && facts.size < INT64_MAX ? (int64_t)facts.size : -1;
}

convoy_status cvy_zip_read(Zip *zip, const char *name, int64_t limit_bytes, char **data, convoy_error *err) {
    *data = NULL;
    int64_t size_bytes = cvy_zip_size(zip, name);
    if (size_bytes > limit_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "its member %.200s unpacks to over %s", name,
                        cvy_bytes_text(limit_bytes).text);
    zip_file_t *member = size_bytes < 0 ? NULL : zip_fopen(zip, name, 0);
    if (!member)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "its member %.200s: %s", name, zip_strerror(zip));
    char *bytes = malloc((size_t)size_bytes + 1);
    convoy_status status = bytes ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    /* The CRC is checked by the read that meets the end. */
    if (bytes && (zip_fread(member, bytes, (zip_uint64_t)size_bytes) != size_bytes ||
                  zip_fread(member, bytes + size_bytes, 1) != 0))
        status = CVY_FAIL(err, CONVOY_ERROR_INPUT, "its member %.200s fails its checksum", name);
    zip_fclose(member);
    if (status == CONVOY_OK)
        *data = bytes;
    else
        free(bytes);
    return status;
}

#else

convoy_status cvy_zip_open(int descriptor, Zip **out, convoy_error *err) {
    (void)descriptor;
    *out = NULL;
    return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED, "this build lacks libzip");
}

void cvy_zip_close(Zip *zip) {
    (void)zip;
}

const char *cvy_zip_name(Zip *zip, int64_t index) {
    (void)zip, (void)index;
    return NULL;
}

int64_t cvy_zip_size(Zip *zip, const char *name) {
    (void)zip, (void)name;
    return -1;
}

convoy_status cvy_zip_read(Zip *zip, const char *name, int64_t limit_bytes, char **data, convoy_error *err) {
    (void)name, (void)limit_bytes;
    *data = NULL;
    return cvy_zip_open(-1, &zip, err);
}

#endif
