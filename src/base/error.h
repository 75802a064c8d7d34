/* Reporting failures and log lines to the caller. */
#pragma once

#include "convoy/status.h"

#define CVY_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The arguments may refer to err->message, which adds context to an earlier error. */
void cvy_error_set(convoy_error *err, convoy_status status, const char *format, ...) CVY_PRINTF(3);

/* A macro, so that compilers and analyzers see which status comes back. */
#define CVY_FAIL(err, status, ...) (cvy_error_set(err, status, __VA_ARGS__), (status))
#define CVY_OUT_OF_MEMORY(err) CVY_FAIL(err, CONVOY_ERROR_MEMORY, "out of memory; free some and try again")

#define CVY_TRY(call)                                                                                        \
    do {                                                                                                     \
        convoy_status tried_status = (call);                                                                 \
        if (tried_status != CONVOY_OK)                                                                       \
            return tried_status;                                                                             \
    } while (0)

/* A NULL logger, or one with no callback, drops the line. */
void cvy_log(const convoy_logger *logger, convoy_log_level level, const char *format, ...) CVY_PRINTF(3);
