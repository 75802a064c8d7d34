/* Checks the text of a value, and respells it so that equal values have equal text. */
#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"
#include "config/options.h"
#include "io/json.h"

double cvy_option_read_number(const char *text, char **end) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return strtod(text, end);
    double value = strtod_l(text, end, plain);
    freelocale(plain);
    return value;
}

void cvy_option_write_number(double number, char text[24]) {
    snprintf(text, 24, "%.15g", number);
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
}

const char *cvy_option_word(const OptionRow *row, int index, int *length) {
    const char *word = index < 0 ? "" : row->option.values;
    for (; *length = (int)strcspn(word, "|"), index > 0; index--)
        word += *length + (word[*length] == '|');
    return word;
}

int cvy_option_choice(const OptionRow *row, const char *word) {
    const char *choice = row->option.values;
    for (int index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|"), i = 0;
        while (
            i < length && word[i] &&
            (strncasecmp(choice + i, word + i, 1) == 0 || (strchr("-_", choice[i]) && strchr("-_", word[i]))))
            i++;
        if (i == length && !word[i])
            return index;
        choice += length + (choice[length] == '|');
    }
    return -1;
}

static convoy_status keep(const char *text, size_t length, char **canonical, convoy_error *err) {
    *canonical = strndup(text, length);
    return *canonical ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status parse_choice(const OptionRow *row, const char *text, char **canonical,
                                  convoy_error *err) {
    int index = cvy_option_choice(row, text);
    if (index < 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`%s` cannot be '%.200s'; choose one of %s",
                        row->option.name, text, row->option.values);
    int length;
    const char *word = cvy_option_word(row, index, &length);
    return keep(word, (size_t)length, canonical, err);
}

static convoy_status parse_flag(const OptionRow *row, const char *text, char **canonical, convoy_error *err) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
    for (int i = 0; i < CVY_COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return keep(words[i % 2], SIZE_MAX, canonical, err);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`%s` is true or false, not '%.200s'", row->option.name, text);
}

/* KB to TB count in thousands; KiB to TiB and the bare letters, as batch systems write them, in 1024s. */
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;
    for (int i = 0; prefixes[i]; i++) {
        if (strncasecmp(unit, prefixes + i, 1) != 0)
            continue;
        if (strcasecmp(unit + 1, "b") == 0)
            return pow(1000, i + 1);
        if (!unit[1] || strcasecmp(unit + 1, "ib") == 0 || strcasecmp(unit + 1, "i") == 0)
            return pow(1024, i + 1);
    }
    return NAN;
}

static convoy_status refuse_number(const OptionRow *row, const char *text, convoy_error *err) {
    convoy_option_type type = row->option.type;
    if (type == CONVOY_OPTION_BYTES)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`%s` needs a size such as 22GiB or 500MB, not '%.200s'",
                        row->option.name, text);
    const char *kind = type == CONVOY_OPTION_INTEGER    ? "a whole number"
                       : type == CONVOY_OPTION_NUMBER   ? "a number"
                       : type == CONVOY_OPTION_INTEGERS ? "comma-separated whole numbers"
                                                        : "comma-separated numbers";
    char range[96];
    if (row->most >= 1e7 && cvy_option_read_number(text, NULL) <= row->most)
        snprintf(range, sizeof range, "of at least %.10g", row->least);
    else
        snprintf(range, sizeof range, "from %.10g to %.10g", row->least, row->most);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`%s` needs %s %s, not '%.200s'", row->option.name, kind, range,
                    text);
}

static convoy_status parse_numbers(const OptionRow *row, const char *text, char **canonical,
                                   convoy_error *err) {
    convoy_option_type type = row->option.type;
    bool is_list = type == CONVOY_OPTION_INTEGERS || type == CONVOY_OPTION_NUMBERS;
    bool is_whole = type != CONVOY_OPTION_NUMBER && type != CONVOY_OPTION_NUMBERS;
    JsonWriter writer = {0};
    cvy_json_begin_array(&writer, NULL);
    const char *at = text;
    for (int count = 1;; count++) {
        char *end;
        double value = cvy_option_read_number(at, &end);
        bool valid = end != at && count <= OPTION_LIST_CAPACITY;
        at = end + strspn(end, " ");
        if (type == CONVOY_OPTION_BYTES) {
            value = floor(value * unit_bytes(at));
            at += strlen(at);
        }
        valid = valid && value >= row->least && value <= row->most && (!is_whole || value == floor(value));
        if (!valid || (*at && !(is_list && *at == ','))) {
            cvy_json_discard(&writer);
            return refuse_number(row, text, err);
        }
        if (is_whole)
            cvy_json_put_integer(&writer, NULL, (int64_t)value);
        else
            cvy_json_put_number(&writer, NULL, value);
        if (!*at++)
            break;
    }
    cvy_json_end_array(&writer);
    CVY_TRY(cvy_json_finish(&writer, canonical, err));
    char *kept = *canonical;
    for (const char *letter = kept; *letter; letter++)
        if (!strchr("[] ", *letter))
            *kept++ = *letter;
    *kept = 0;
    return CONVOY_OK;
}

convoy_status cvy_option_parse(const OptionRow *row, const char *text, char **canonical, convoy_error *err) {
    switch (row->option.type) {
    case CONVOY_OPTION_FLAG:
        return parse_flag(row, text, canonical, err);
    case CONVOY_OPTION_CHOICE:
        return parse_choice(row, text, canonical, err);
    case CONVOY_OPTION_TEXT:
        if (!*text || strpbrk(text, "\r\n"))
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "`%s` needs a %s that is not empty and has no line break", row->option.name,
                            row->option.values);
        return keep(text, SIZE_MAX, canonical, err);
    default:
        return (isalpha((unsigned char)*text) && strchr(row->option.values, '|')
                    ? parse_choice
                    : parse_numbers)(row, text, canonical, err);
    }
}
