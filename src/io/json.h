/* JSON (RFC 8259): a writer that builds text in memory, and a parser that builds a tree. Neither depends on
 * the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/array.h"
#include "base/error.h"

enum { JSON_MAX_DEPTH = 64, JSON_MAX_BYTES = 100 << 20, JSON_MAX_VALUES = 4 << 20 };

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

typedef struct JsonValue JsonValue;
struct JsonValue {
    JsonKind kind;
    bool boolean;
    bool is_integer; /* written without fraction or exponent, and `integer` holds it exactly */
    int64_t integer;
    double number;
    char *string;
    char *key;        /* of a member of an object */
    JsonValue *items; /* elements or members, in the order of the text */
    int64_t count;
};

/* `text` needs no terminator, and may start with a UTF-8 byte order mark. A string that holds \u0000 is
 * refused, so that every string is a C string. The message gives the byte offset; callers add the file. */
convoy_status cvy_json_parse(const char *text, size_t size_bytes, JsonValue **out, convoy_error *err);
void cvy_json_destroy(JsonValue *root);

/* The first member of that name. NULL if there is none, or if `object` is NULL or no object. */
const JsonValue *cvy_json_get(const JsonValue *object, const char *key);
/* The same, giving `fallback` also where the member is of another kind. */
const char *cvy_json_get_string(const JsonValue *object, const char *key, const char *fallback);
double cvy_json_get_number(const JsonValue *object, const char *key, double fallback);
int64_t cvy_json_get_integer(const JsonValue *object, const char *key, int64_t fallback);

/* A zeroed writer is ready. Calls cannot fail one by one: cvy_json_finish reports a lack of memory. `key`
 * names a member inside an object, and is NULL inside an array and at the top. */
typedef struct {
    bool indent; /* one member a line, rather than all on one */
    bool failed, needs_comma;
    int depth;
    CVY_ARRAY(char) text;
} JsonWriter;

void cvy_json_begin_object(JsonWriter *writer, const char *key);
void cvy_json_end_object(JsonWriter *writer);
void cvy_json_begin_array(JsonWriter *writer, const char *key);
void cvy_json_end_array(JsonWriter *writer);
/* NULL is written as null. A byte that is not part of valid UTF-8 is written as \udc80 to \udcff, which the
 * parser here, and Python's os.fsencode, turn back into that byte. */
void cvy_json_put_string(JsonWriter *writer, const char *key, const char *value);
/* The same, but such bytes become U+FFFD, for readers that refuse unpaired surrogates. */
void cvy_json_put_unicode(JsonWriter *writer, const char *key, const char *value);
void cvy_json_put_integer(JsonWriter *writer, const char *key, int64_t value);
/* Reads back as the same double. Infinities and NaN are written as null. */
void cvy_json_put_number(JsonWriter *writer, const char *key, double value);
void cvy_json_put_bool(JsonWriter *writer, const char *key, bool value);
void cvy_json_put_value(JsonWriter *writer, const char *key, const JsonValue *value);

/* Hands over the terminated text, which the caller frees, and leaves the writer zeroed. */
convoy_status cvy_json_finish(JsonWriter *writer, char **text, convoy_error *err);
/* Drops what was written. */
void cvy_json_discard(JsonWriter *writer);
