#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void cvy_error_set(convoy_error *err, convoy_status status, const char *format, ...) {
    if (!err)
        return;
    convoy_error fresh = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *err = fresh;
}

void cvy_log(const convoy_logger *logger, convoy_log_level level, const char *format, ...) {
    if (!logger || !logger->write)
        return;
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    logger->write(logger->user, level, line);
}
