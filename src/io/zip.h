/* Reading the members of a zip archive, with libzip. Messages say what is wrong; callers add the file. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct zip Zip;

/* CONVOY_ERROR_UNSUPPORTED in a build without libzip. The descriptor stays the caller's. */
convoy_status cvy_zip_open(int descriptor, Zip **out, convoy_error *err);
void cvy_zip_close(Zip *zip);
/* NULL past the last. */
const char *cvy_zip_name(Zip *zip, int64_t index);
/* Unpacked; -1 where there is no such member. */
int64_t cvy_zip_size(Zip *zip, const char *name);
/* Unpacks a member of at most `limit_bytes`, and checks its CRC. The caller frees *data. */
convoy_status cvy_zip_read(Zip *zip, const char *name, int64_t limit_bytes, char **data, convoy_error *err);
