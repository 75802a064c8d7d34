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

static int64_t take_number(WireReader *reader, int width, bool is_signed) {
    const uint8_t *bytes = take_bytes(reader, width);
    return bytes ? cvy_wire_integer(bytes, width, false, is_signed) : 0;
}

static convoy_status malformed(const WireReader *reader, const char *format, const char *problem,
                               convoy_error *err) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "malformed %s message: %s; check the producer", format,
                    reader->ended ? "it is cut short" : problem);
}

static convoy_status check_count(int64_t count, convoy_error *err) {
    return count == WIRE_TENSORS
               ? CONVOY_OK
               : CVY_FAIL(err, CONVOY_ERROR_INPUT, "it holds %" PRId64 " arrays; send two, images and labels",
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

static convoy_status take_zmq_ops_tensor(WireReader *reader, const char *name, WireTensor *tensor,
                                         convoy_error *err) {
    /* Indexed by TensorFlow's DataType. */
    static const struct {
        char kind, item_bytes;
    } types[] = {[1] = {'f', 4},   [2] = {'f', 8},  [3] = {'i', 4},  [4] = {'u', 1},  [5] = {'i', 2},
                 [6] = {'i', 1},   [8] = {'c', 8},  [9] = {'i', 8},  [10] = {'b', 1}, [17] = {'u', 2},
                 [18] = {'c', 16}, [19] = {'f', 2}, [22] = {'u', 4}, [23] = {'u', 8}};
    int64_t type = take_number(reader, 4, true), rank = take_number(reader, 4, true);
    if (type < 0 || type >= CVY_COUNT_OF(types) || !types[type].kind)
        return malformed(reader, "zmq_ops", "an array has an unknown dtype", err);
    if (rank < 0 || rank > WIRE_MAX_RANK)
        return malformed(reader, "zmq_ops", "an array has more than 8 dimensions", err);
    *tensor = (WireTensor){
        .kind = types[type].kind, .item_bytes = (uint8_t)types[type].item_bytes, .rank = (int)rank};
    for (int i = 0; i < rank; i++)
        tensor->dims[i] = take_number(reader, 4, true);
    tensor->size_bytes = take_number(reader, 8, true);
    tensor->data = take_bytes(reader, tensor->size_bytes);
    return reader->ended ? malformed(reader, "zmq_ops", "", err) : check_size(tensor, name, err);
}

static convoy_status parse_zmq_ops(WireReader *reader, WireBatch *message, convoy_error *err) {
    int64_t count = take_number(reader, 4, false);
    if (reader->ended || count > UINT8_MAX)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "it is malformed, or in an unknown format; send [images, labels] as zmq_ops or msgpack-numpy");
    CVY_TRY(check_count(count, err));
    CVY_TRY(take_zmq_ops_tensor(reader, "images", &message->images, err));
    return take_zmq_ops_tensor(reader, "labels", &message->labels, err);
}

#ifdef CVY_HAVE_MSGPACK

#include <msgpack.h>

/* Old releases write str where new ones write bin. Anything else has no bytes. */
static msgpack_object_bin bytes_of(msgpack_object value) {
    return value.type == MSGPACK_OBJECT_STR   ? (msgpack_object_bin){value.via.str.size, value.via.str.ptr}
           : value.type == MSGPACK_OBJECT_BIN ? value.via.bin
                                              : (msgpack_object_bin){0};
}

static bool spells(msgpack_object value, const char *word) {
    msgpack_object_bin text = bytes_of(value);
    return text.ptr && text.size == strlen(word) && memcmp(text.ptr, word, text.size) == 0;
}

static bool is_among(char letter, const char *letters) {
    return letter && strchr(letters, letter);
}

/* NumPy's notation, such as |u1 or <f4. */
static bool read_type(msgpack_object_bin text, WireTensor *tensor) {
    if (text.size != 3 || !is_among(text.ptr[0], "<>|=") || !is_among(text.ptr[1], "uifbc") ||
        !is_among(text.ptr[2], "1248"))
        return false;
    tensor->big_endian = text.ptr[0] == '>';
    tensor->kind = text.ptr[1];
    tensor->item_bytes = text.ptr[2] - '0';
    return true;
}

static bool read_shape(msgpack_object list, WireTensor *tensor) {
    if (list.type != MSGPACK_OBJECT_ARRAY || list.via.array.size > WIRE_MAX_RANK)
        return false;
    for (tensor->rank = 0; tensor->rank < (int)list.via.array.size; tensor->rank++) {
        if (list.via.array.ptr[tensor->rank].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
            return false;
        tensor->dims[tensor->rank] = list.via.array.ptr[tensor->rank].via.i64;
    }
    return true;
}

/* What is wrong with it, or NULL. */
static const char *read_array(msgpack_object map, WireTensor *tensor) {
    if (map.type != MSGPACK_OBJECT_MAP)
        return "images and labels must be NumPy arrays, not lists or numbers";
    *tensor = (WireTensor){0};
    for (uint32_t i = 0; i < map.via.map.size; i++) {
        msgpack_object key = map.via.map.ptr[i].key, value = map.via.map.ptr[i].val;
        if (spells(key, "type") && !read_type(bytes_of(value), tensor))
            return "an array holds objects, records or text, not numbers";
        if (spells(key, "shape") && !read_shape(value, tensor))
            return "a shape is not a list of up to 8 numbers";
        if (spells(key, "kind") && bytes_of(value).size > 0)
            return "an entry is not that of a plain NumPy array";
        if (spells(key, "data")) {
            tensor->data = (const uint8_t *)bytes_of(value).ptr;
            tensor->size_bytes = bytes_of(value).size;
        }
    }
    return tensor->kind && tensor->data ? NULL : "an array lacks its type or its data";
}

static convoy_status parse_msgpack(WireReader *reader, WireBatch *message, convoy_error *err) {
    msgpack_unpacked list;
    msgpack_unpacked_init(&list);
    size_t used = 0;
    msgpack_unpack_return result =
        msgpack_unpack_next(&list, (const char *)reader->next, (size_t)(reader->end - reader->next), &used);
    reader->next += used;
    reader->ended = result == MSGPACK_UNPACK_CONTINUE;
    const char *problem =
        result == MSGPACK_UNPACK_SUCCESS ? NULL : "it is cut short, damaged or nested too deeply";
    int64_t count = problem ? WIRE_TENSORS : list.data.via.array.size;
    for (int i = 0; !problem && count == WIRE_TENSORS && i < count; i++)
        problem = read_array(list.data.via.array.ptr[i], i == 0 ? &message->images : &message->labels);
    msgpack_unpacked_destroy(&list);
    if (problem)
        return malformed(reader, "msgpack", problem, err);
    CVY_TRY(check_count(count, err));
    CVY_TRY(check_size(&message->images, "images", err));
    return check_size(&message->labels, "labels", err);
}

#else
#define parse_msgpack(reader, message, err) CVY_LACKS_LIBRARY(err, "MessagePack", "msgpack-c")
#endif

convoy_status cvy_message_parse(const void *data, int64_t size_bytes, WireBatch *message, convoy_error *err) {
    const uint8_t *bytes = data;
    if (size_bytes == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "it is empty; send one batch in each message");
    if (size_bytes > 2 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "it is a Python pickle, which convoy does not load; start the producer with "
                        "TENSORPACK_SERIALIZE=msgpack");
    WireReader reader = {bytes, bytes + size_bytes};
    bool is_msgpack = bytes[0] >> 4 == 9 || bytes[0] == 0xdc || bytes[0] == 0xdd; /* an array */
    CVY_TRY(is_msgpack ? parse_msgpack(&reader, message, err) : parse_zmq_ops(&reader, message, err));
    if (reader.next != reader.end)
        return malformed(&reader, is_msgpack ? "msgpack" : "zmq_ops", "bytes follow the labels", err);
    return CONVOY_OK;
}
