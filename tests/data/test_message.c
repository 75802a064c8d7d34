#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/stream/message.h"
#include "support/check.h"

/* uint8 [1, 1, 2, 3] holding 1 to 6, and int32 [1] holding 999, as zmq_ops and msgpack-numpy write them. */
static const char *const golden[] = {
    [CONVOY_WIRE_ZMQ_OPS] = "02000000 04000000 04000000 01000000 01000000 02000000 03000000 0600000000000000"
                            "010203040506 03000000 01000000 01000000 0400000000000000 e7030000",
    [CONVOY_WIRE_MSGPACK] =
        "92 85 c4026e64 c3 c40474797065 a37c7531 c4046b696e64 c400 c4057368617065 9401010203"
        "c40464617461 c406010203040506 85 c4026e64 c3 c40474797065 a33c6934 c4046b696e64 c400"
        "c4057368617065 9101 c40464617461 c404e7030000"};

/* msgpack-c asks for the room that an array claims, and is content to be refused. */
const char *__asan_default_options(void);
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}

typedef struct {
    uint8_t data[200];
    int64_t size_bytes;
} Sample;

static Sample from_hex(const char *hex) {
    Sample bytes = {0};
    for (; *(hex += strspn(hex, " ")); hex += 2)
        bytes.data[bytes.size_bytes++] = (uint8_t)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16);
    return bytes;
}

static void assert_reads_as_golden(const char *hex) {
    convoy_error err;
    Sample bytes = from_hex(hex);
    WireBatch message;
    ASSERT_OK(cvy_message_parse(bytes.data, bytes.size_bytes, &message, &err));
    assert_int_equal(message.images.rank, 4);
    assert_memory_equal(message.images.dims, ((int64_t[]){1, 1, 2, 3}), 4 * sizeof(int64_t));
    assert_memory_equal(message.images.data, "\1\2\3\4\5\6", 6);
    int32_t label;
    ASSERT_OK(cvy_message_labels(&message, 1000, &label, &err));
    assert_int_equal(label, 999);
    ASSERT_FAILS(cvy_message_labels(&message, 999, &label, &err), CONVOY_ERROR_INPUT, "label 999");
    for (int64_t cut = 0; cut < bytes.size_bytes; cut++)
        ASSERT_FAILS(cvy_message_parse(bytes.data, cut, &message, &err), CONVOY_ERROR_INPUT, "");
    ASSERT_FAILS(cvy_message_parse(bytes.data, bytes.size_bytes + 1, &message, &err), CONVOY_ERROR_INPUT,
                 "follow");
}

static void golden_messages_are_read_and_written(void **state) {
    (void)state;
    convoy_batch batch = {
        .images = "\3\2\1\6\5\4", .labels = (int32_t[]){999}, .rows = 1, .height = 1, .width = 2};
    for (int format = 0; format < CVY_COUNT_OF(golden); format++) {
        assert_reads_as_golden(golden[format]);
        convoy_error err;
        uint8_t *data;
        int64_t size_bytes;
        ASSERT_OK(cvy_message_encode(&batch, (convoy_wire_format)format, true, &data, &size_bytes, &err));
        Sample expected = from_hex(golden[format]);
        assert_int_equal(size_bytes, expected.size_bytes);
        assert_memory_equal(data, expected.data, (size_t)size_bytes);
        free(data);
    }
}

static void old_msgpack_numpy_with_str_keys_and_big_endian_labels_is_read(void **state) {
    (void)state;
    assert_reads_as_golden(
        "92 84 a26e64 c3 a474797065 a37c7531 a57368617065 9401010203 a464617461 a6010203040506"
        "84 a26e64 c3 a474797065 a33e6932 a57368617065 91cd0001 a464617461 da000203e7");
}

static void bad_messages_name_their_fault(void **state) {
    (void)state;
    const struct {
        const char *hex, *words;
    } cases[] = {
        {"8005 9500", "TENSORPACK_SERIALIZE=msgpack"},
        {"68656c6c6f", "unknown format"},
        {"03000000", "3 arrays"},
        {"02000000 07000000 00000000", "dtype"},
        {"02000000 04000000 09000000", "8 dimensions"},
        {"02000000 04000000 01000000 ffffffff 0000000000000000", "dimension -1"},
        {"02000000 04000000 03000000 ffffff7f ffffff7f ffffff7f 0000000000000000", "impossible"},
        {"02000000 04000000 01000000 02000000 0100000000000000 00", "needs 2 bytes"},
        {"02000000 04000000 01000000 02000000 ffffffffffffff7f 00", "cut short"},
        {"92 9101 9101", "NumPy arrays"},
        {"92 81 c4046b696e64 c4014f 80", "plain NumPy array"},
        {"92 dfffffffff", "cut short"},
    };
    for (int i = 0; i < CVY_COUNT_OF(cases); i++) {
        convoy_error err;
        WireBatch message;
        Sample bytes = from_hex(cases[i].hex);
        ASSERT_FAILS(cvy_message_parse(bytes.data, bytes.size_bytes, &message, &err), CONVOY_ERROR_INPUT,
                     cases[i].words);
    }
}

int main(void) {
#ifndef CVY_HAVE_MSGPACK
    return 77;
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(golden_messages_are_read_and_written),
        cmocka_unit_test(old_msgpack_numpy_with_str_keys_and_big_endian_labels_is_read),
        cmocka_unit_test(bad_messages_name_their_fault)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
