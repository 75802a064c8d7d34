#include "io/tensorboard.h"

#include <assert.h>
#include <string.h>

#include "io/checksum.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* Field numbers of the messages Event, Summary, Summary.Value and SessionLog. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION_LOG = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_NUMBER = 2, SESSION_STATUS = 1, STATUS_START = 1 };

static void put_raw(EventRecord *out, const void *data, size_t size_bytes) {
    assert(out->size_bytes + size_bytes <= sizeof out->bytes);
    memcpy(out->bytes + out->size_bytes, data, size_bytes);
    out->size_bytes += size_bytes;
}

static void put_varint(EventRecord *out, uint64_t value) {
    do {
        unsigned char byte = (value & 0x7f) | (value > 0x7f ? 0x80 : 0);
        put_raw(out, &byte, 1);
        value >>= 7;
    } while (value);
}

static void put_field(EventRecord *out, int field, int wire_type, const void *data, size_t size_bytes) {
    put_varint(out, (uint64_t)(field << 3 | wire_type));
    if (wire_type == WIRE_BYTES)
        put_varint(out, size_bytes);
    put_raw(out, data, size_bytes);
}

static void put_integer(EventRecord *out, int field, int64_t value) {
    put_varint(out, (uint64_t)(field << 3 | WIRE_VARINT));
    put_varint(out, (uint64_t)value);
}

static void put_checked(EventRecord *out, const void *data, size_t size_bytes) {
    uint32_t crc = cvy_crc32c(0, data, size_bytes), masked = (crc >> 15 | crc << 17) + 0xa282ead8u;
    put_raw(out, data, size_bytes);
    put_raw(out, &masked, sizeof masked);
}

static EventRecord frame_event(double time, int64_t step, int field, const void *data, size_t size_bytes) {
    EventRecord event = {0}, record = {0};
    put_field(&event, EVENT_TIME, WIRE_FIXED64, &time, sizeof time);
    put_integer(&event, EVENT_STEP, step);
    put_field(&event, field, WIRE_BYTES, data, size_bytes);
    uint64_t length = event.size_bytes;
    put_checked(&record, &length, sizeof length);
    put_checked(&record, event.bytes, event.size_bytes);
    return record;
}

EventRecord cvy_tensorboard_version(double time) {
    static const char version[] = "brain.Event:2";
    return frame_event(time, 0, EVENT_FILE_VERSION, version, strlen(version));
}

EventRecord cvy_tensorboard_restart(double time, int64_t step) {
    EventRecord log = {0};
    put_integer(&log, SESSION_STATUS, STATUS_START);
    return frame_event(time, step, EVENT_SESSION_LOG, log.bytes, log.size_bytes);
}

EventRecord cvy_tensorboard_scalar(double time, int64_t step, const char *tag, float value) {
    EventRecord entry = {0}, summary = {0};
    put_field(&entry, VALUE_TAG, WIRE_BYTES, tag, strnlen(tag, EVENT_TAG_CAPACITY));
    put_field(&entry, VALUE_NUMBER, WIRE_FIXED32, &value, sizeof value);
    put_field(&summary, SUMMARY_VALUE, WIRE_BYTES, entry.bytes, entry.size_bytes);
    return frame_event(time, step, EVENT_SUMMARY, summary.bytes, summary.size_bytes);
}
