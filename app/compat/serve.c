#include "compat/serve.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "convoy/sender.h"

static bool stop_requested(void *user) {
    (void)user;
    return cvy_stop_requested();
}

static convoy_status open_sender(Invocation *call, const char *endpoint, convoy_sender **sender,
                                 convoy_error *err) {
    int format;
    CVY_TRY(cvy_flag_choice(call, "format", "zmq_ops|msgpack|zmq-ops", &format, err));
    bool is_msgpack = format == 1;
    convoy_sender_options options;
    convoy_sender_options_init(&options);
    options.endpoint = !endpoint                           ? "ipc://testpipe"
                       : strncmp(endpoint, "zmq:", 4) == 0 ? endpoint + 4
                                                           : endpoint;
    options.bind = cvy_flag_text(call, "bind") != NULL;
    options.format = is_msgpack ? CONVOY_WIRE_MSGPACK : CONVOY_WIRE_ZMQ_OPS;
    options.bgr = convoy_options_flag(call->options, "bgr");
    options.should_stop = stop_requested;
    if (convoy_options_text(call->options, "prefetch"))
        options.prefetch = (int)convoy_options_integer(call->options, "prefetch");
    /* A server may be started long before its consumer, so the default time-out does not apply. */
    if (convoy_options_is_set(call->options, "timeout"))
        options.timeout_seconds = convoy_options_number(call->options, "timeout");
    cvy_signals_catch();
    CVY_TRY(convoy_sender_create(&options, sender, err));
    cvy_note(&call->console, "serving %s batches on %s (%s); Ctrl-C ends it",
             is_msgpack ? "msgpack" : "zmq_ops", options.endpoint, options.bind ? "bound" : "connecting");
    return CONVOY_OK;
}

convoy_status cvy_serve_batches(Invocation *call, const char *endpoint, convoy_loader *loader,
                                convoy_batch batch, convoy_error *err) {
    convoy_sender *sender;
    CVY_TRY(open_sender(call, endpoint, &sender, err));
    int64_t steps = convoy_options_integer(call->options, "steps"), sent = 0, start_ns = cvy_now_ns();
    Progress progress = cvy_progress_start(&call->console, "batch", 0, steps);
    convoy_status status = CONVOY_OK;
    while (status == CONVOY_OK && (steps == 0 || sent < steps) && !cvy_stop_requested()) {
        status = loader ? convoy_loader_next(loader, &batch, err) : CONVOY_OK;
        if (status == CONVOY_OK && (status = convoy_sender_send(sender, &batch, err)) == CONVOY_OK) {
            sent++;
            cvy_progress_update(&progress, sent, "%.0f images/s",
                                (double)(sent * batch.rows) / cvy_seconds_since(start_ns));
        }
    }
    if (status == CONVOY_OK)
        status = convoy_sender_flush(sender, err);
    convoy_sender_destroy(sender);
    cvy_progress_end(&progress);
    if (status != CONVOY_OK && status != CONVOY_STOPPED)
        return status;
    double seconds = cvy_seconds_since(start_ns);
    cvy_print(&call->console, "served %s images in %s\n", cvy_count_text(sent * batch.rows).text,
              cvy_duration_text(seconds).text);
    cvy_json_put_integer(&call->result, "batches", sent);
    cvy_json_put_integer(&call->result, "images", sent * batch.rows);
    cvy_json_put_number(&call->result, "seconds", seconds);
    return CONVOY_OK;
}

/* Noise with the label 0, which suits a consumer with any number of classes. */
convoy_status cvy_serve_made_up(Invocation *call, const char *endpoint, convoy_error *err) {
    convoy_model *model;
    CVY_TRY(convoy_model_create_named(convoy_options_text(call->options, "model"),
                                      (int)convoy_options_integer(call->options, "image-size"), 1, &model,
                                      err));
    int size = convoy_model_image_size(model);
    convoy_model_destroy(model);
    int64_t rows = convoy_options_integer(call->options, "batch"), size_bytes = rows * size * size * 3;
    uint8_t *images = malloc((size_t)size_bytes);
    int32_t *labels = calloc((size_t)rows, sizeof *labels);
    convoy_status status;
    if (images && labels) {
        Random random = {(uint64_t)convoy_options_integer(call->options, "seed")};
        for (int64_t i = 0; i < size_bytes; i++)
            images[i] = (uint8_t)cvy_random_next(&random);
        convoy_batch batch = {
            .images = images, .labels = labels, .rows = rows, .height = size, .width = size};
        status = cvy_serve_batches(call, endpoint, NULL, batch, err);
    } else {
        status = CVY_FAIL(err, CONVOY_ERROR_MEMORY, "out of memory for one batch; lower --batch");
    }
    free(images);
    free(labels);
    return status;
}

convoy_status cvy_serve_fake(Invocation *call, convoy_error *err) {
    if (convoy_options_text(call->options, "data"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "zmq-serve sends made-up batches; to send --data, use `convoy data serve`");
    return cvy_serve_made_up(call, NULL, err);
}
