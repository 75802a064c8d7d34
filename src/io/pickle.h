/* Python's pickle format, protocols 1 to 5, read as data. Where Python would import a name or call something,
 * the result only records the name, or what would have been called and with what. */
#pragma once

#include "base/array.h"
#include "base/error.h"

enum { PICKLE_MAX_BYTES = 256 << 20, PICKLE_MAX_VALUES = 4 << 20 };

typedef enum {
    PICKLE_OTHER, /* None, a float, an integer of over 64 bits */
    PICKLE_INTEGER,
    PICKLE_TEXT,      /* or bytes */
    PICKLE_SEQUENCE,  /* a tuple, list or set */
    PICKLE_DICT,      /* items: key, value, key, ... */
    PICKLE_GLOBAL,    /* items: module, name */
    PICKLE_OBJECT,    /* items: what is called, its arguments, then whatever was added as to a dict or list */
    PICKLE_PERSISTENT /* items: the identifier of something that is stored elsewhere */
} PickleKind;

typedef struct {
    PickleKind kind;
    int32_t state;    /* of an object; 0 for none */
    int64_t integer;  /* also the length of a text */
    const char *text; /* in the parsed bytes, and not terminated */
    CVY_ARRAY(int32_t) items;
} PickleValue;

/* Values refer to each other by index, and may do so in circles. The first is a None. */
typedef struct {
    CVY_ARRAY(PickleValue) values;
    const PickleValue *root;
    int64_t size_bytes; /* up to its end, where another may begin */
} Pickle;

/* Release `out` also after a failure. The message gives the byte offset; callers add the file. */
convoy_status cvy_pickle_parse(const char *data, int64_t size_bytes, Pickle *out, convoy_error *err);
void cvy_pickle_release(Pickle *pickle);

/* A None where there is no such item, so that calls can be chained. */
static inline const PickleValue *cvy_pickle_item(const Pickle *pickle, const PickleValue *value, int64_t i) {
    return &pickle->values.items[i >= 0 && i < value->items.count ? value->items.items[i] : 0];
}

bool cvy_pickle_is_text(const PickleValue *value, const char *text);
