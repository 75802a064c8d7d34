/* cmocka, with the headers that it needs first, and assertions on statuses and numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "convoy/status.h"

/* Both use a `convoy_error err` in scope. */
#define ASSERT_OK(call) check_status((call), CONVOY_OK, &err, "", __FILE__, __LINE__)
#define ASSERT_FAILS(call, status, words) check_status((call), status, &err, words, __FILE__, __LINE__)

void check_status(convoy_status actual, convoy_status expected, const convoy_error *err, const char *words,
                  const char *file, int line);

/* The length of the difference over the length of `expected`; infinite where a value is not finite. */
double relative_distance(const float *actual, const float *expected, int64_t count);
