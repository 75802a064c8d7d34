#include "suites/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static convoy_status apply(convoy_options *options, char *settings, convoy_error *err) {
    for (char *value; (value = strsep(&settings, " "));) {
        const char *name = strsep(&value, "=");
        CVY_TRY(convoy_options_set(options, name, value && value[0] ? value : NULL, err));
    }
    return CONVOY_OK;
}

convoy_status cvy_options_derive(const convoy_options *base, convoy_options **out, convoy_error *err,
                                 const char *format, ...) {
    *out = NULL;
    char *settings;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&settings, format, arguments);
    va_end(arguments);
    if (length < 0)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = base ? convoy_options_copy(base, out, err) : convoy_options_create(out, err);
    if (status == CONVOY_OK)
        status = apply(*out, settings, err);
    free(settings);
    if (status != CONVOY_OK) {
        convoy_options_destroy(*out);
        *out = NULL;
    }
    return status;
}

convoy_status cvy_options_default(convoy_options *options, const char *name, const char *value,
                                  convoy_error *err) {
    return convoy_options_is_set(options, name) ? CONVOY_OK : convoy_options_set(options, name, value, err);
}

static convoy_status add_word(WordList *list, const char *name, const char *item, convoy_options *scratch,
                              convoy_error *err) {
    CVY_TRY(convoy_options_set(scratch, name, item, err));
    const char *spelling = convoy_options_text(scratch, name);
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->items[i], spelling) == 0)
            return CONVOY_OK;
    if (list->count == LIST_CAPACITY)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s lists more than %d values", name, LIST_CAPACITY);
    snprintf(list->items[list->count++], sizeof list->items[0], "%s", spelling);
    return CONVOY_OK;
}

convoy_status cvy_words_parse(const char *name, const char *text, WordList *list, convoy_error *err) {
    list->count = 0;
    convoy_options *scratch;
    convoy_status status = convoy_options_create(&scratch, err);
    for (const char *at = text; status == CONVOY_OK && at;) {
        char item[256];
        size_t length = strcspn(at, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, at);
        status = add_word(list, name, item, scratch, err);
        at = at[length] ? at + length + 1 : NULL;
    }
    convoy_options_destroy(scratch);
    return status;
}

static void add_size(SizeList *sizes, int size) {
    int at = 0;
    while (at < sizes->count && sizes->items[at] < size)
        at++;
    if (at < sizes->count && sizes->items[at] == size)
        return;
    memmove(&sizes->items[at + 1], &sizes->items[at], (size_t)(sizes->count++ - at) * sizeof(int));
    sizes->items[at] = size;
}

convoy_status cvy_sizes_parse(const char *name, const char *text, SizeList *sizes, convoy_error *err) {
    WordList words;
    CVY_TRY(cvy_words_parse(name, text, &words, err));
    sizes->count = 0;
    for (int i = 0; i < words.count; i++)
        add_size(sizes, (int)strtol(words.items[i], NULL, 10));
    return CONVOY_OK;
}

void cvy_sizes_add_doublings(SizeList *sizes, int first, int last) {
    for (int size = first; size < last; size *= 2)
        add_size(sizes, size);
    add_size(sizes, last);
}
