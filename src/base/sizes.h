/* Arithmetic on counts and byte sizes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CVY_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t cvy_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cvy_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t cvy_ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t cvy_round_up(int64_t value, int64_t multiple) {
    return cvy_ceil_div(value, multiple) * multiple;
}

/* False on overflow. */
static inline bool cvy_checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

/* Where the index-th of `parts` nearly equal shares of `total` begins. */
static inline int64_t cvy_share_begin(int64_t total, int64_t parts, int64_t index) {
    return total / parts * index + cvy_min(index, total % parts);
}

typedef struct {
    char text[32];
} ByteText;

/* "1.25 GiB", "640.0 MiB". Use as cvy_bytes_text(n).text within one expression. */
ByteText cvy_bytes_text(int64_t size_bytes);
