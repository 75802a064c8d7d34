/* Lists of words in one string, as "a|b|c". */
#pragma once

#include <string.h>
#include <strings.h>

/* The place of `wanted`, whatever its case, or -1. */
static inline int cvy_word_index(const char *words, const char *wanted) {
    for (int index = 0; *words; index++) {
        size_t length = strcspn(words, "|");
        if (length == strlen(wanted) && strncasecmp(words, wanted, length) == 0)
            return index;
        words += length + (words[length] == '|');
    }
    return -1;
}
