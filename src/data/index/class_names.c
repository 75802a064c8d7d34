#include "data/index/class_names.h"

#include <stdlib.h>
#include <string.h>

convoy_status cvy_class_names_add(ClassNames *names, const char *name, size_t length, convoy_error *err) {
    char *copy = strndup(name, length);
    if (copy && CVY_PUSH(*names, copy))
        return CONVOY_OK;
    free(copy);
    return CVY_OUT_OF_MEMORY(err);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void cvy_class_names_sort(ClassNames *names) {
    if (names->count > 1)
        qsort(names->items, (size_t)names->count, sizeof(char *), compare_names);
    int64_t kept = 0;
    for (int64_t i = 0; i < names->count; i++)
        if (kept > 0 && strcmp(names->items[kept - 1], names->items[i]) == 0)
            free(names->items[i]);
        else
            names->items[kept++] = names->items[i];
    names->count = kept;
}

int cvy_class_names_find(const ClassNames *names, const char *name, size_t length) {
    for (int64_t low = 0, high = names->count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        int order = strncmp(name, names->items[middle], length);
        if (order == 0 && !names->items[middle][length])
            return (int)middle;
        if (order <= 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

void cvy_class_names_release(ClassNames *names) {
    for (int64_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
    *names = (ClassNames){0};
}
