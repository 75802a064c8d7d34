#include "support/check.h"

#include <math.h>
#include <string.h>

void check_status(convoy_status actual, convoy_status expected, const convoy_error *err, const char *words,
                  const char *file, int line) {
    const char *message = actual == CONVOY_OK ? "" : err->message;
    if (actual != expected || !strstr(message, words))
        fail_msg("%s:%d: status %d \"%s\", expected %d \"%s\"", file, line, actual, message, expected, words);
}

double relative_distance(const float *actual, const float *expected, int64_t count) {
    double difference = 0, length = 0;
    for (int64_t i = 0; i < count; i++) {
        double gap = (double)actual[i] - expected[i];
        difference += gap * gap;
        length += (double)expected[i] * expected[i];
    }
    if (!isfinite(difference))
        return INFINITY;
    return difference == 0 ? 0 : sqrt(difference / length);
}
