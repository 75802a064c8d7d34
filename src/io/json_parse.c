#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/json.h"

typedef struct {
    const char *begin, *at, *end;
    int64_t values;
    locale_t c_locale;
    convoy_error *err;
} Parser;

static convoy_status refuse(const Parser *parser, const char *problem) {
    return CVY_FAIL(parser->err, CONVOY_ERROR_INPUT, "invalid JSON at byte %td: %s",
                    parser->at - parser->begin, problem);
}

static bool take(Parser *parser, const char *word) {
    size_t length = strlen(word);
    if ((size_t)(parser->end - parser->at) < length || memcmp(parser->at, word, length) != 0)
        return false;
    parser->at += length;
    return true;
}

/* Moves past the bytes that are in `set`, and says whether there were any. */
static bool skip(Parser *parser, const char *set) {
    const char *start = parser->at;
    while (parser->at < parser->end && *parser->at && strchr(set, *parser->at))
        parser->at++;
    return parser->at > start;
}

static bool take_token(Parser *parser, const char *token) {
    skip(parser, " \t\r\n");
    return take(parser, token);
}

static convoy_status parse_number(Parser *parser, JsonValue *value) {
    static const char digits[] = "0123456789";
    const char *start = parser->at;
    take(parser, "-");
    if (!take(parser, "0") && !skip(parser, digits))
        return refuse(parser, parser->at == parser->end ? "the text ends early" : "expected a value");
    const char *integer_end = parser->at;
    if (take(parser, ".") && !skip(parser, digits))
        return refuse(parser, "expected digits after the decimal point");
    if (take(parser, "e") || take(parser, "E")) {
        if (!take(parser, "+"))
            take(parser, "-");
        if (!skip(parser, digits))
            return refuse(parser, "expected digits in the exponent");
    }
    char text[512] = "";
    if (parser->at - start >= (ptrdiff_t)sizeof text)
        return refuse(parser, "a number is longer than 511 characters");
    memcpy(text, start, (size_t)(parser->at - start));
    value->kind = JSON_NUMBER;
    value->number = strtod_l(text, NULL, parser->c_locale);
    if (!isfinite(value->number))
        return refuse(parser, "a number is too large");
    if (parser->at == integer_end) {
        errno = 0;
        value->integer = strtoll(text, NULL, 10);
        value->is_integer = errno == 0;
    }
    return CONVOY_OK;
}

/* The four hexadecimal digits after \u, or -1. */
static long take_code_unit(Parser *parser) {
    char text[5] = "";
    if (parser->end - parser->at < 4)
        return -1;
    memcpy(text, parser->at, 4);
    if (strspn(text, "0123456789abcdefABCDEF") != 4)
        return -1;
    parser->at += 4;
    return strtol(text, NULL, 16);
}

static char *encode_utf8(char *to, long code) {
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *to++ = (char)(leads[tail] | code >> 6 * tail);
    while (tail-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * tail & 0x3f));
    return to;
}

static convoy_status parse_escape(Parser *parser, char **to) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, *parser->at, sizeof letters - 1);
    if (letter) {
        parser->at++;
        *(*to)++ = meanings[letter - letters];
        return CONVOY_OK;
    }
    long code = take(parser, "u") ? take_code_unit(parser) : -1;
    if (code <= 0)
        return refuse(parser, code == 0 ? "a string holds a zero character" : "unknown escape");
    if (code >= 0xdc80 && code <= 0xdcff) {
        *(*to)++ = (char)(code & 0xff);
        return CONVOY_OK;
    }
    if (code >= 0xd800 && code <= 0xdfff) {
        long low = code < 0xdc00 && take(parser, "\\u") ? take_code_unit(parser) : -1;
        if (low < 0xdc00 || low > 0xdfff)
            return refuse(parser, "half of a surrogate pair");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    *to = encode_utf8(*to, code);
    return CONVOY_OK;
}

/* Starts after the opening quote. The caller frees *out even on failure. */
static convoy_status parse_string(Parser *parser, char **out) {
    ptrdiff_t length = 0, available = parser->end - parser->at;
    while (length < available && parser->at[length] != '"')
        length += parser->at[length] == '\\' ? 2 : 1;
    if (length >= available)
        return refuse(parser, "a string has no closing quote");
    const char *close = parser->at + length;
    char *to = *out = calloc((size_t)length + 1, 1);
    if (!to)
        return CVY_OUT_OF_MEMORY(parser->err);
    while (parser->at < close) {
        if ((unsigned char)*parser->at < 0x20)
            return refuse(parser, "a control character in a string");
        if (take(parser, "\\"))
            CVY_TRY(parse_escape(parser, &to));
        else
            *to++ = *parser->at++;
    }
    parser->at++;
    return CONVOY_OK;
}

static convoy_status parse_value(Parser *parser, JsonValue *value, int depth);

static convoy_status parse_container(Parser *parser, JsonValue *container, JsonKind kind, int depth) {
    const char *close = kind == JSON_OBJECT ? "}" : "]";
    container->kind = kind;
    if (depth >= JSON_MAX_DEPTH)
        return refuse(parser, "nested more than 64 levels deep");
    if (take_token(parser, close))
        return CONVOY_OK;
    int64_t capacity = 0;
    do {
        if (container->count == capacity) {
            capacity = capacity ? 2 * capacity : 1;
            JsonValue *items = realloc(container->items, (size_t)capacity * sizeof *items);
            if (!items)
                return CVY_OUT_OF_MEMORY(parser->err);
            container->items = items;
        }
        JsonValue *item = &container->items[container->count++];
        *item = (JsonValue){0};
        if (kind == JSON_OBJECT) {
            if (!take_token(parser, "\""))
                return refuse(parser, "expected a name in quotes");
            CVY_TRY(parse_string(parser, &item->key));
            if (!take_token(parser, ":"))
                return refuse(parser, "expected a colon");
        }
        CVY_TRY(parse_value(parser, item, depth + 1));
    } while (take_token(parser, ","));
    return take(parser, close) ? CONVOY_OK : refuse(parser, "expected a comma or a closing bracket");
}

static convoy_status parse_value(Parser *parser, JsonValue *value, int depth) {
    if (++parser->values > JSON_MAX_VALUES)
        return refuse(parser, "more than 4,194,304 values");
    if (take_token(parser, "{"))
        return parse_container(parser, value, JSON_OBJECT, depth);
    if (take(parser, "["))
        return parse_container(parser, value, JSON_ARRAY, depth);
    if (take(parser, "\"")) {
        value->kind = JSON_STRING;
        return parse_string(parser, &value->string);
    }
    value->boolean = take(parser, "true");
    if (value->boolean || take(parser, "false")) {
        value->kind = JSON_BOOL;
        return CONVOY_OK;
    }
    return take(parser, "null") ? CONVOY_OK : parse_number(parser, value);
}

convoy_status cvy_json_parse(const char *text, size_t size_bytes, JsonValue **out, convoy_error *err) {
    *out = NULL;
    if (size_bytes > JSON_MAX_BYTES)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%zu bytes of JSON are more than the limit of %d MiB",
                        size_bytes, JSON_MAX_BYTES >> 20);
    Parser parser = {.begin = text, .at = text, .end = text + size_bytes, .err = err};
    parser.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!parser.c_locale)
        return CVY_OUT_OF_MEMORY(err);
    take(&parser, "\xef\xbb\xbf");
    JsonValue *root = calloc(1, sizeof *root);
    convoy_status status = root ? parse_value(&parser, root, 0) : CVY_OUT_OF_MEMORY(err);
    freelocale(parser.c_locale);
    skip(&parser, " \t\r\n");
    if (status == CONVOY_OK && parser.at != parser.end)
        status = refuse(&parser, "more text follows the value");
    if (status == CONVOY_OK)
        *out = root;
    else
        cvy_json_destroy(root);
    return status;
}

static void release_contents(JsonValue *value) {
    for (int64_t i = 0; i < value->count; i++)
        release_contents(&value->items[i]);
    free(value->items);
    free(value->string);
    free(value->key);
}

void cvy_json_destroy(JsonValue *root) {
    if (root)
        release_contents(root);
    free(root);
}

const JsonValue *cvy_json_get(const JsonValue *object, const char *key) {
    for (int64_t i = 0; object && object->kind == JSON_OBJECT && i < object->count; i++)
        if (strcmp(object->items[i].key, key) == 0)
            return &object->items[i];
    return NULL;
}

const char *cvy_json_get_string(const JsonValue *object, const char *key, const char *fallback) {
    const JsonValue *value = cvy_json_get(object, key);
    return value && value->kind == JSON_STRING ? value->string : fallback;
}

double cvy_json_get_number(const JsonValue *object, const char *key, double fallback) {
    const JsonValue *value = cvy_json_get(object, key);
    return value && value->kind == JSON_NUMBER ? value->number : fallback;
}

int64_t cvy_json_get_integer(const JsonValue *object, const char *key, int64_t fallback) {
    const JsonValue *value = cvy_json_get(object, key);
    return value && value->is_integer ? value->integer : fallback;
}
