#include "base/array.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

bool cvy_array_reserve(void *items_pointer, int64_t *capacity, int64_t needed, size_t item_bytes) {
    if (needed <= *capacity)
        return true;
    int64_t grown = cvy_max(needed, cvy_max(16, *capacity + *capacity / 2));
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    items = reallocarray(items, (size_t)grown, item_bytes);
    if (!items)
        return false;
    memcpy(items_pointer, &items, sizeof items);
    *capacity = grown;
    return true;
}
