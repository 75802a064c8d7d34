#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "data/stream/message.h"

/* Reading past the end gives zeros and sets `ended`, so that callers check once. */
typedef struct {
    const uint8_t *next, *end;
    bool ended;
} WireReader;

static const uint8_t *take_bytes(WireReader *reader, int64_t count) {
    reader->ended |= count < 0 || count > reader->end - reader->next;
    if (reader->ended)
        return NULL;
    reader->next += count;
    return reader->next - count;
}

static int64_t take_number(WireReader *reader, int width, bool big_endian, bool is_signed) {
    const uint8_t *bytes = take_bytes(reader, width);
    return bytes ? cvy_wire_integer(bytes, width, big_endian, is_signed) : 0;
}

static convoy_status malformed(const WireReader *reader, const char *format, const char *problem,
                               convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "malformed %s message: %s; check the producer", format,
                    reader->ended ? "it is cut short" : problem);
}

static convoy_status wrong_count(int64_t count, convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "it holds %" PRId64 " arrays; send two, images and labels",
                    count);
}

static convoy_status check_size(const WireTensor *tensor, const char *name, convoy_error *err) {
    int64_t needed = tensor->item_bytes;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] < 0 || !cvy_checked_multiply(needed, tensor->dims[i], &needed))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the %s have the impossible dimension %" PRId64 "; check the producer", name,
                            tensor->dims[i]);
    if (needed != tensor->size_bytes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the shape of the %s needs %" PRId64 " bytes, but they have %" PRId64
                        "; check the producer",
                        name, needed, tensor->size_bytes);
    return CONVOY_OK;
}

static convoy_status take_zmq_ops_tensor(WireReader *reader, WireTensor *tensor, convoy_error *err) {
    /* Indexed by TensorFlow's DataType. */
    static const struct {
        char kind, item_bytes;
    } types[] = {[1] = {'f', 4},   [2] = {'f', 8},  [3] = {'i', 4},  [4] = {'u', 1},  [5] = {'i', 2},
                 [6] = {'i', 1},   [8] = {'c', 8},  [9] = {'i', 8},  [10] = {'b', 1}, [17] = {'u', 2},
                 [18] = {'c', 16}, [19] = {'f', 2}, [22] = {'u', 4}, [23] = {'u', 8}};
    int64_t type = take_number(reader, 4, false, true), rank = take_number(reader, 4, false, true);
    if (type < 0 || type >= CVY_COUNT_OF(types) || !types[type].kind)
        return malformed(reader, "zmq_ops", "an array has an unknown dtype", err);
    if (rank < 0 || rank > WIRE_MAX_RANK)
        return malformed(reader, "zmq_ops", "an array has more than 8 dimensions", err);
    *tensor = (WireTensor){
        .kind = types[type].kind, .item_bytes = (uint8_t)types[type].item_bytes, .rank = (int)rank};
    for (int i = 0; i < rank; i++)
        tensor->dims[i] = take_number(reader, 4, false, true);
    tensor->size_bytes = take_number(reader, 8, false, true);
    tensor->data = take_bytes(reader, tensor->size_bytes);
    return reader->ended ? malformed(reader, "zmq_ops", "", err) : CONVOY_OK;
}

typedef enum { PACKED_OTHER, PACKED_BOOL, PACKED_INTEGER, PACKED_BYTES, PACKED_ARRAY, PACKED_MAP } PackedType;

/* The head of one msgpack value. Old releases write str where new ones write bin, so both are bytes. */
typedef struct {
    PackedType type;
    int64_t number; /* its value, length or count */
    const uint8_t *bytes;
} Packed;

static Packed take_packed(WireReader *reader) {
    int tag = (int)take_number(reader, 1, true, false);
    Packed value = {PACKED_OTHER};
    if (tag < 0x80 || tag >= 0xe0)
        value = (Packed){PACKED_INTEGER, tag < 0x80 ? tag : tag - 0x100};
    else if (tag < 0xa0)
        value = (Packed){tag < 0x90 ? PACKED_MAP : PACKED_ARRAY, tag & 15};
    else if (tag < 0xc0)
        value = (Packed){PACKED_BYTES, tag & 31};
    else if (tag == 0xc2 || tag == 0xc3)
        value = (Packed){PACKED_BOOL, tag & 1};
    else if (tag >= 0xc4 && tag <= 0xc6)
        value = (Packed){PACKED_BYTES, take_number(reader, 1 << (tag - 0xc4), true, false)};
    else if (tag >= 0xcc && tag <= 0xd3)
        value = (Packed){PACKED_INTEGER, take_number(reader, 1 << (tag & 3), true, tag >= 0xd0)};
    else if (tag >= 0xd9 && tag <= 0xdb)
        value = (Packed){PACKED_BYTES, take_number(reader, 1 << (tag - 0xd9), true, false)};
    else if (tag >= 0xdc)
        value = (Packed){tag < 0xde ? PACKED_ARRAY : PACKED_MAP,
                         take_number(reader, 2 << (tag & 1), true, false)};
    if (value.type == PACKED_BYTES)
        value.bytes = take_bytes(reader, value.number);
    return reader->ended ? (Packed){PACKED_OTHER} : value;
}

static bool spells(Packed value, const char *word) {
    return value.type == PACKED_BYTES && value.number == (int64_t)strlen(word) &&
           memcmp(value.bytes, word, strlen(word)) == 0;
}

static bool is_one_of(uint8_t letter, const char *letters) {
    return letter && strchr(letters, letter);
}

/* NumPy's notation, such as |u1 or <f4. */
static bool read_type(Packed text, WireTensor *tensor) {
    if (text.type != PACKED_BYTES || text.number != 3 || !is_one_of(text.bytes[0], "<>|=") ||
        !is_one_of(text.bytes[1], "uifbc") || !is_one_of(text.bytes[2], "1248"))
        return false;
    tensor->kind = (char)text.bytes[1];
    tensor->item_bytes = text.bytes[2] - '0';
    tensor->big_endian = text.bytes[0] == '>';
    return true;
}

static bool take_shape(WireReader *reader, Packed list, WireTensor *tensor) {
    if (list.type != PACKED_ARRAY || list.number > WIRE_MAX_RANK)
        return false;
    for (tensor->rank = 0; tensor->rank < list.number; tensor->rank++) {
        Packed dimension = take_packed(reader);
        if (dimension.type != PACKED_INTEGER)
            return false;
        tensor->dims[tensor->rank] = dimension.number;
    }
    return true;
}

static convoy_status take_msgpack_tensor(WireReader *reader, WireTensor *tensor, convoy_error *err) {
    *tensor = (WireTensor){0};
    Packed map = take_packed(reader);
    const char *problem =
        map.type == PACKED_MAP ? NULL : "images and labels must be NumPy arrays, not lists or numbers";
    for (int64_t i = 0; i < map.number && !problem; i++) {
        Packed key = take_packed(reader), value = take_packed(reader);
        if (spells(key, "type")) {
            problem =
                read_type(value, tensor) ? NULL : "an array holds objects, records or text, not numbers";
        } else if (spells(key, "shape")) {
            problem = take_shape(reader, value, tensor) ? NULL : "a shape is not a list of up to 8 numbers";
        } else if (spells(key, "data") && value.type == PACKED_BYTES) {
            tensor->data = value.bytes;
            tensor->size_bytes = value.number;
        } else if (!(spells(key, "nd") && value.type == PACKED_BOOL) &&
                   !(spells(key, "kind") && spells(value, ""))) {
            problem = "an entry is not that of a plain NumPy array";
        }
    }
    if (!problem && (!tensor->kind || !tensor->data))
        problem = "an array lacks its type or its data";
    return problem ? malformed(reader, "msgpack", problem, err) : CONVOY_OK;
}

convoy_status cvy_message_parse(const void *data, int64_t size_bytes, WireBatch *message, convoy_error *err) {
    const uint8_t *bytes = data;
    if (size_bytes == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "it is empty; send one batch in each message");
    if (size_bytes > 2 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "it is a Python pickle, which convoy does not load; start the producer with "
                        "TENSORPACK_SERIALIZE=msgpack");
    WireReader reader = {bytes, bytes + size_bytes};
    Packed list = take_packed(&reader);
    bool is_msgpack = list.type == PACKED_ARRAY;
    if (!is_msgpack)
        reader = (WireReader){bytes, bytes + size_bytes};
    int64_t count = is_msgpack ? list.number : take_number(&reader, 4, false, false);
    if (!is_msgpack && (reader.ended || count > UINT8_MAX))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "it is malformed, or in an unknown format; send [images, labels] as zmq_ops or msgpack-numpy");
    if (count != WIRE_TENSORS)
        return wrong_count(count, err);
    WireTensor *tensors[] = {&message->images, &message->labels};
    for (int i = 0; i < WIRE_TENSORS; i++) {
        CVY_TRY((is_msgpack ? take_msgpack_tensor : take_zmq_ops_tensor)(&reader, tensors[i], err));
        CVY_TRY(check_size(tensors[i], i == 0 ? "images" : "labels", err));
    }
    if (reader.next != reader.end)
        return malformed(&reader, is_msgpack ? "msgpack" : "zmq_ops", "bytes follow the labels", err);
    return CONVOY_OK;
}
