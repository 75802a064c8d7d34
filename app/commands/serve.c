#include <string.h>

#include "commands/data.h"
#include "compat/serve.h"

static convoy_status run_serve(Invocation *call, convoy_error *err) {
    const char *endpoint = cvy_flag_text(call, "endpoint");
    if (!endpoint && call->operands.count > 0 &&
        strstr(call->operands.items[call->operands.count - 1], "://"))
        endpoint = call->operands.items[--call->operands.count];
    if (convoy_options_flag(call->options, "zmq-connect") && cvy_flag_text(call, "bind"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--zmq-connect and --bind contradict each other; give one");
    if (call->operands.count == 0 && !convoy_options_text(call->options, "data")) {
        cvy_note(&call->console, "there is no --data, so the batch is made up");
        return cvy_serve_made_up(call, endpoint, err);
    }
    DataInput input;
    convoy_status status =
        cvy_data_input_open(call, &input, convoy_options_integer(call->options, "steps"), err);
    if (status == CONVOY_OK)
        status = cvy_serve_batches(call, endpoint, input.loader, (convoy_batch){0}, err);
    cvy_data_input_close(&input);
    return status;
}

const Command cvy_command_data_serve = {
    .name = "data serve",
    .operands = "[PATH] [ENDPOINT]",
    .summary = "Push augmented batches through ZeroMQ to a trainer",
    .details = "It runs until a signal, or for --steps batches. Without a data set the batch is made up.\n"
               "The other end is `convoy train --data zmq:ENDPOINT`.",
    .example = "convoy data serve --data imagenet --endpoint ipc://batches --batch 32 --workers 8",
    .tasks = CONVOY_TASK_DATA,
    .flags = (const Flag[]){{"endpoint", "ENDPOINT", "Where to send; ipc://testpipe by default"},
                            {"bind", "", "Bind the endpoint, rather than connecting to it"},
                            {"format", "zmq_ops|msgpack", "The wire format; zmq_ops by default"},
                            {NULL}},
    .run = run_serve,
};
