#include "data/index/class_names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef CVY_HAVE_UTF8PROC
#include <utf8proc.h>
#endif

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

convoy_status cvy_class_names_copy(ClassNames *names, const char *const *from, int64_t count, bool composed,
                                   convoy_error *err) {
    for (int64_t i = 0; i < count; i++) {
        char *copy = composed ? cvy_compose(from[i]) : strdup(from[i]);
        if (!copy || !CVY_PUSH(*names, copy)) {
            free(copy);
            return CVY_OUT_OF_MEMORY(err);
        }
    }
    return CONVOY_OK;
}

NamesText cvy_names_text(const ClassNames *names) {
    enum { MOST_NAMES = 12, MOST_BYTES = 100 };
    NamesText list = {""};
    int used = 0, shown = 0;
    for (; shown < names->count && shown < MOST_NAMES && used < MOST_BYTES; shown++)
        used += sprintf(list.text + used, "%s%.80s", shown ? ", " : "", names->items[shown]);
    sprintf(list.text + used, "%s", shown < names->count ? ", ..." : "");
    return list;
}

char *cvy_compose(const char *name) {
#ifdef CVY_HAVE_UTF8PROC
    char *composed = (char *)utf8proc_NFC((const utf8proc_uint8_t *)name);
    if (composed) /* a file's name need not be UTF-8 */
        return composed;
#endif
    return strdup(name);
}

char *cvy_fold(const char *name) {
    char *folded = NULL;
#ifdef CVY_HAVE_UTF8PROC
    folded = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
#endif
    if (!folded && !(folded = strdup(name)))
        return NULL;
    char *end = folded;
    for (char *at = folded; *at; at++) {
        *at = *at == '_' || *at == '-' ? ' ' : (char)tolower((unsigned char)*at);
        end = strchr(" .,;", *at) ? end : at + 1;
    }
    *end = '\0';
    return folded;
}

int cvy_name_number(const char *name) {
    size_t digits = strspn(name, "0123456789");
    return digits > 0 && digits <= 6 && !name[digits] ? (int)strtol(name, NULL, 10) : -1;
}

bool cvy_is_one_of(const char *name, size_t length, const char *words) {
    char word[32];
    size_t used = 0;
    for (size_t i = 0; i < length && used < sizeof word; i++)
        if (!strchr(" _-.:|", name[i]))
            word[used++] = name[i] >= 'A' && name[i] <= 'Z' ? (char)(name[i] - 'A' + 'a') : name[i];
    for (const char *at = words; used > 0 && at; at = strchr(at, '|') ? strchr(at, '|') + 1 : NULL)
        if (strcspn(at, "|") == used && memcmp(at, word, used) == 0)
            return true;
    return false;
}
