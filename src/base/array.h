/* Growable arrays. A zeroed one is empty; free(array.items) releases it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CVY_ARRAY(Type)                                                                                      \
    struct {                                                                                                 \
        Type *items; /* NOLINT(bugprone-macro-parentheses) */                                                \
        int64_t count, capacity;                                                                             \
    }

/* Both give false when memory runs out, and leave the array as it was. */
#define CVY_RESERVE(array, needed)                                                                           \
    cvy_array_reserve(&(array).items, &(array).capacity, needed, sizeof *(array).items)
#define CVY_PUSH(array, ...)                                                                                 \
    (CVY_RESERVE(array, (array).count + 1)                                                                   \
         ? ((array).items[(array).count] = (__VA_ARGS__), ++(array).count > 0)                               \
         : false)

bool cvy_array_reserve(void *items_pointer, int64_t *capacity, int64_t needed, size_t item_bytes);
