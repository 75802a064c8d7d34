/* As much of the MATLAB 5 format as the ILSVRC devkit's meta.mat needs: an array of structs, perhaps
 * compressed, whose fields are numbers and strings. */
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/index/val_labels.h"
#include "io/inflate.h"

enum { HEADER_BYTES = 128, MAX_UNPACKED_BYTES = 64 << 20, STRUCT_CLASS = 2 };
enum { TYPE_SINGLE = 7, TYPE_DOUBLE = 9, TYPE_MATRIX = 14, TYPE_COMPRESSED = 15, TYPE_COUNT = 19 };

/* An element's contents, which are used up from the front. */
typedef struct {
    const uint8_t *data;
    int64_t size_bytes;
    uint32_t type;
    bool big_endian;
} Element;

static bool next_element(Element *from, Element *out) {
    if (from->size_bytes < 8)
        return false;
    uint32_t tag = cvy_read_unsigned(from->data, 4, from->big_endian);
    bool packed = tag >> 16; /* up to four bytes share the eight with their tag */
    int64_t tag_bytes = packed ? 4 : 8;
    *out = (Element){from->data + tag_bytes,
                     packed ? tag >> 16 : cvy_read_unsigned(from->data + 4, 4, from->big_endian),
                     tag & 0xffff, from->big_endian};
    int64_t used = tag_bytes + out->size_bytes;
    if (used > from->size_bytes)
        return false;
    used = out->type == TYPE_COMPRESSED ? used : cvy_min(cvy_round_up(used, 8), from->size_bytes);
    from->data += used;
    from->size_bytes -= used;
    return true;
}

/* The value at `index` as a whole number, or -1. MATLAB stores a double in the narrowest type that holds it.
 */
static int64_t value_at(const Element *element, int64_t index) {
    static const int widths[TYPE_COUNT] = {[1] = 1, 1, 2, 2, 4, 4, 4, [9] = 8, [12] = 8, 8, [16] = 1, 2, 4};
    int width = element->type < TYPE_COUNT ? widths[element->type] : 0;
    if (width == 0 || (index + 1) * width > element->size_bytes)
        return -1;
    uint64_t bits = 0;
    for (int i = 0; i < width; i++)
        bits = bits << 8 | element->data[index * width + (element->big_endian ? i : width - 1 - i)];
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    double value = element->type == TYPE_DOUBLE   ? wide.value
                   : element->type == TYPE_SINGLE ? narrow.value
                                                  : (double)bits;
    return value >= 0 && value <= INT32_MAX ? (int64_t)value : -1;
}

/* Steps over a matrix's flags, dimensions and name, and gives its class, or -1. */
static int enter_matrix(Element *matrix) {
    Element flags, dimensions, name;
    bool whole = matrix->type == TYPE_MATRIX && next_element(matrix, &flags) &&
                 next_element(matrix, &dimensions) && next_element(matrix, &name);
    return whole ? (int)(value_at(&flags, 0) & 0xff) : -1;
}

static bool is_field(const uint8_t *name, int64_t name_bytes, const char *expected) {
    return (int64_t)strlen(expected) < name_bytes && memcmp(name, expected, strlen(expected) + 1) == 0;
}

/* False once the structs are used up. */
static bool next_synset(Element *matrix, const Element *names, int64_t name_bytes, Synset *synset,
                        bool *is_leaf) {
    *synset = (Synset){.id = -1};
    *is_leaf = true;
    for (int64_t at = 0; at + name_bytes <= names->size_bytes; at += name_bytes) {
        Element field, values;
        if (!next_element(matrix, &field))
            return false;
        if (enter_matrix(&field) < 0 || !next_element(&field, &values))
            continue;
        const uint8_t *name = names->data + at;
        if (is_field(name, name_bytes, "ILSVRC2012_ID"))
            synset->id = value_at(&values, 0);
        if (is_field(name, name_bytes, "num_children"))
            *is_leaf = value_at(&values, 0) == 0;
        if (is_field(name, name_bytes, "WNID"))
            for (int i = 0; i + 1 < (int)sizeof synset->wnid && value_at(&values, i) > 0; i++)
                synset->wnid[i] = (char)value_at(&values, i);
    }
    return true;
}

static convoy_status read_variable(Element matrix, Synsets *synsets, convoy_error *err) {
    Element length, names;
    if (enter_matrix(&matrix) != STRUCT_CLASS || !next_element(&matrix, &length) ||
        !next_element(&matrix, &names))
        return CONVOY_OK;
    int64_t name_bytes = value_at(&length, 0);
    if (name_bytes < 1 || name_bytes > names.size_bytes)
        return CONVOY_OK;
    Synset synset;
    bool is_leaf;
    while (next_synset(&matrix, &names, name_bytes, &synset, &is_leaf))
        if (is_leaf && synset.id >= 0 && synset.wnid[0] && !CVY_PUSH(*synsets, synset))
            return CVY_OUT_OF_MEMORY(err);
    return CONVOY_OK;
}

convoy_status cvy_meta_mat_parse(const char *name, const uint8_t *data, int64_t size_bytes, Synsets *synsets,
                                 convoy_error *err) {
    bool big_endian = size_bytes >= HEADER_BYTES && memcmp(data + 124, "\1\0MI", 4) == 0;
    if (!big_endian && (size_bytes < HEADER_BYTES || memcmp(data + 124, "\0\1IM", 4) != 0))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s: meta.mat is not a MATLAB 5 file; fetch the devkit again", name);
    Element file = {data + HEADER_BYTES, size_bytes - HEADER_BYTES, 0, big_endian}, variable;
    Bytes unpacked = {0};
    int64_t allowance = MAX_UNPACKED_BYTES;
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && synsets->count == 0 && next_element(&file, &variable)) {
        if (variable.type == TYPE_COMPRESSED) {
            status = cvy_inflate(name, variable.data, variable.size_bytes, allowance, &unpacked, err);
            allowance -= unpacked.count;
            if (status != CONVOY_OK ||
                !next_element(&(Element){unpacked.items, unpacked.count, 0, big_endian}, &variable))
                continue;
        }
        status = read_variable(variable, synsets, err);
    }
    free(unpacked.items);
    if (status == CONVOY_OK && synsets->count == 0)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s: meta.mat is truncated, or lists no ILSVRC2012_ID and WNID; fetch the 2012 devkit again",
            name);
    return status;
}
