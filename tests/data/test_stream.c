#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "convoy/sender.h"
#include "data/stream/socket.h"
#include "data/stream/stream.h"
#include "support/check.h"

static const StreamOptions two_replicas = {
    .rows = 4, .replica_rows = 2, .image_size = 1, .classes = 5, .timeout_seconds = 600};

/* Whether two batches in a row had the same pixels. */
static bool repeats_its_batch(const char *location) {
    convoy_error err;
    BatchSource *source;
    convoy_status status = cvy_stream_open_fake(location, &two_replicas, &source, &err);
    if (status == CONVOY_ERROR_UNSUPPORTED)
        skip();
    ASSERT_OK(status);
    uint8_t pixels[2][12];
    for (int step = 0; step < 10; step++) {
        convoy_batch batch;
        ASSERT_OK(source->next(source, &batch, &err));
        assert_int_equal(batch.rows, 4);
        memcpy(pixels[step % 2], batch.images, 12);
        for (int row = 0; row < 4; row++)
            assert_in_range(batch.labels[row], 0, 4);
    }
    assert_int_equal(waitpid(-1, NULL, WNOHANG), strcmp(location, "cpu") == 0 ? -1 : 0);
    cvy_source_destroy(source);
    assert_true(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
    return memcmp(pixels[0], pixels[1], 12) == 0;
}

static void the_cpu_location_draws_fresh_batches(void **state) {
    (void)state;
    assert_false(repeats_its_batch("cpu"));
}

static void a_producer_lives_as_long_as_its_source(void **state) {
    assert_true(repeats_its_batch(*state));
}

static bool always(void *user) {
    (void)user;
    return true;
}

static void messages_fill_the_replicas_in_order(void **state) {
    (void)state;
    if (cvy_socket_available(NULL) != CONVOY_OK)
        skip();
    convoy_error err;
    char endpoint[64], pattern[64];
    snprintf(endpoint, sizeof endpoint, "ipc://@convoy-test-%d-7", (int)getpid());
    snprintf(pattern, sizeof pattern, "ipc://@convoy-test-%d-{rank}", (int)getpid());
    convoy_sender_options sending;
    convoy_sender_options_init(&sending);
    sending.endpoint = endpoint;
    sending.format = CONVOY_WIRE_MSGPACK;
    convoy_sender *sender;
    ASSERT_OK(convoy_sender_create(&sending, &sender, &err));
    const float pixels[12] = {2, 1, 0, 5, 4, 3, 8, 7, 6, 11, 10, 9};
    const int32_t labels[4] = {4, 3, 2, 1};
    for (int row = 0; row < 4; row += 2) {
        convoy_batch half = {CONVOY_PIXELS_FLOAT32, pixels + 3 * row, labels + row, .rows = 2,
                             .height = 1,           .width = 1};
        ASSERT_OK(convoy_sender_send(sender, &half, &err));
    }

    StreamOptions options = two_replicas;
    options.bgr = true;
    options.rank = 7;
    BatchSource *source;
    convoy_pixel_type type;
    convoy_batch batch;
    ASSERT_OK(cvy_stream_open_zmq(pattern, &options, &source, &type, &err));
    assert_int_equal(type, CONVOY_PIXELS_FLOAT32);
    ASSERT_OK(source->next(source, &batch, &err));
    assert_memory_equal(batch.images, ((float[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}), sizeof pixels);
    assert_memory_equal(batch.labels, labels, sizeof labels);
    ASSERT_OK(convoy_sender_flush(sender, &err));
    convoy_sender_destroy(sender);
    cvy_source_destroy(source);

    options.timeout_seconds = 0.01;
    ASSERT_FAILS(cvy_stream_open_zmq(endpoint, &options, &source, &type, &err), CONVOY_ERROR_PEER,
                 "timed out");
    options.should_stop = always;
    ASSERT_FAILS(cvy_stream_open_zmq(endpoint, &options, &source, &type, &err), CONVOY_STOPPED, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_location_draws_fresh_batches),
        cmocka_unit_test_prestate(a_producer_lives_as_long_as_its_source, "python-queue"),
        cmocka_unit_test_prestate(a_producer_lives_as_long_as_its_source, "python-dataset"),
        cmocka_unit_test_prestate(a_producer_lives_as_long_as_its_source, "zmq-consume"),
        cmocka_unit_test(messages_fill_the_replicas_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
