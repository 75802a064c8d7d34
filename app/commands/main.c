#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/resources.h"
#include "commands/commands.h"
#include "compat/dialect.h"
#include "frame/arguments.h"
#include "frame/witness.h"
#include "records/record.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_VERDICT = 3, EXIT_STOPPED = 75 };

static int exit_status(convoy_status status) {
    return status == CONVOY_OK            ? EXIT_DONE
           : status == CONVOY_ERROR_USAGE ? EXIT_USAGE
           : status == CONVOY_STOPPED     ? EXIT_STOPPED
                                          : EXIT_FAILED;
}

static convoy_status run(Invocation *call, int argc, char **argv, convoy_error *err) {
    CVY_TRY(convoy_options_create(&call->options, err));
    if (argv[0][0] == '-')
        return cvy_dialect_run(call, argc, argv, err);
    int words, skipped = argc > 1 && strcmp(argv[0], "help") == 0;
    CVY_TRY(cvy_command_find(cvy_commands, argc - skipped, argv + skipped, &call->command, &words, err));
    cvy_record_begin(&call->result, call->command->name);
    CVY_TRY(cvy_arguments_parse(call, argc - words, argv + words, err));
    return call->command->run(call, err);
}

static convoy_status print_json(Invocation *call, convoy_status status, convoy_error *err) {
    JsonWriter *result = &call->result;
    if (result->depth != 1) { /* it failed before its result, or in the middle of it */
        cvy_json_discard(result);
        cvy_record_begin(result, call->command ? call->command->name : NULL);
    }
    if (status != CONVOY_OK && status != CONVOY_STOPPED)
        cvy_json_put_string(result, "error", err->message);
    cvy_json_end_object(result);
    char *text;
    CVY_TRY(cvy_json_finish(result, &text, err));
    fprintf(call->console.results, "%s\n", text);
    free(text);
    return status;
}

static convoy_status finish_output(Invocation *call, convoy_status status, convoy_error *err) {
    Console *console = &call->console;
    cvy_console_set_bar(console, "");
    convoy_message_use_flags(err->message);
    if (console->json && console->rank == 0)
        status = print_json(call, status, err);
    if ((fflush(console->results) != 0 || ferror(console->results)) && status == CONVOY_OK)
        status = CVY_FAIL(err, CONVOY_ERROR_IO, "cannot write the result to stdout; is it full or closed?");
    if (status == CONVOY_STOPPED)
        cvy_note(console, "%s", err->message);
    else if (status != CONVOY_OK)
        cvy_console_say(console, TONE_ERROR, "%s", err->message);
    return status;
}

int main(int argc, char **argv) {
    argc--;
    argv++;
    if (cvy_help_answer(argc > 0 ? stdout : stderr, cvy_commands, argc, argv))
        return argc > 0 ? EXIT_DONE : EXIT_USAGE;

    /* A closed pipe or a file size limit is then a failed write, which is reported, and not a sudden end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    cvy_cpu_mask(); /* before any thread inherits what OpenMP made of it */

    Invocation call = {cvy_commands};
    cvy_console_init(&call.console);
    call.logger = cvy_console_logger(&call.console);
    if (cvy_arguments_hold(argc, argv, "--json"))
        cvy_console_use_json(&call.console);

    pid_t witness = cvy_witness_start();
    convoy_error err = {0};
    convoy_status status = run(&call, argc, argv, &err);
    if (call.cluster && status != CONVOY_OK && status != CONVOY_STOPPED)
        convoy_cluster_abort(call.cluster, &err);
    status = finish_output(&call, status, &err);

    cvy_witness_dismiss(witness);
    /* CUDA's exit handlers would wait for a GPU that hangs. */
    if (status == CONVOY_ERROR_DEVICE || status == CONVOY_ERROR_PEER) {
        convoy_cluster_destroy(call.cluster);
        fflush(NULL);
        _Exit(exit_status(status));
    }
    convoy_cluster_destroy(call.cluster);
    convoy_model_destroy(call.model);
    convoy_options_destroy(call.options);
    cvy_json_discard(&call.result);
    free(call.flags.items);
    free(call.operands.items);
    return status == CONVOY_OK && call.verdict_failed ? EXIT_VERDICT : exit_status(status);
}
