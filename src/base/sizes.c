#include "base/sizes.h"

#include <stdio.h>

ByteText cvy_bytes_text(int64_t size_bytes) {
    ByteText result;
    double kib = (double)size_bytes / 1024;
    if (kib >= 1024 * 1024)
        snprintf(result.text, sizeof result.text, "%.2f GiB", kib / (1024 * 1024));
    else if (kib >= 1024)
        snprintf(result.text, sizeof result.text, "%.1f MiB", kib / 1024);
    else if (kib >= 1)
        snprintf(result.text, sizeof result.text, "%.1f KiB", kib);
    else
        snprintf(result.text, sizeof result.text, "%d B", (int)size_bytes);
    return result;
}
