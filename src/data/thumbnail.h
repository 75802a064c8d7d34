/* Small pictures of samples, for reports. */
#pragma once

#include "convoy/data.h"

/* A data: URL of the part of the sample that evaluation sees, for the caller to free. NULL where the image
 * cannot be read, or the build has no JPEG library. */
char *cvy_thumbnail_url(const convoy_dataset *dataset, int64_t sample, convoy_transform transform);
