#include "suites/child.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"

typedef CVY_ARRAY(char *) StringList;

static bool is_launcher_variable(const char *variable) {
    static const char *const prefixes[] = {"OMPI_", "PMI_", "PMIX_", "SLURM_", "MV2_COMM_", "PALS_", "ALPS_"};
    for (int i = 0; i < CVY_COUNT_OF(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* `flags` receives the text that `argv` points into. */
static bool list_arguments(const ChildRun *run, char **flags, StringList *argv) {
    size_t size_bytes;
    FILE *stream = open_memstream(flags, &size_bytes);
    if (!stream)
        return false;
    fprintf(stream, "convoy%c", 0);
    for (const char *const *word = run->words; *word; word++)
        fprintf(stream, "%s%c", *word, 0);
    fprintf(stream, "--json%c", 0);
    const convoy_options *options = run->options;
    const convoy_option *option;
    for (int i = 0; options && (option = convoy_option_at(i)); i++)
        if (option->tasks & CONVOY_TASK_BENCH && convoy_options_is_set(options, option->name) &&
            strcmp(option->name, "settings") != 0)
            fprintf(stream, "--%s=%s%c", option->name, convoy_options_text(options, option->name), 0);
    bool fits = fclose(stream) == 0;
    for (size_t at = 0; fits && at < size_bytes; at += strlen(*flags + at) + 1)
        fits = CVY_PUSH(*argv, *flags + at);
    return fits && CVY_PUSH(*argv, NULL);
}

static bool list_environment(StringList *environment) {
    bool fits = true;
    for (char **variable = environ; fits && *variable; variable++)
        fits = is_launcher_variable(*variable) || CVY_PUSH(*environment, *variable);
    return fits && CVY_PUSH(*environment, NULL);
}

/* Gives the child's id, or -1 with errno set. */
static pid_t start(const ChildRun *run, int output, int messages) {
    StringList argv = {0}, environment = {0};
    char *flags = NULL;
    pid_t child = list_arguments(run, &flags, &argv) && list_environment(&environment) ? fork() : -1;
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (run->cpus)
            sched_setaffinity(0, sizeof *run->cpus, run->cpus);
        dup2(output, STDOUT_FILENO);
        dup2(messages, STDERR_FILENO);
        execve("/proc/self/exe", argv.items, environment.items);
        _exit(127);
    }
    free(flags);
    free(argv.items);
    free(environment.items);
    return child;
}

enum { POLL_MS = 100, DYING_POLLS = 50 };

typedef CVY_ARRAY(char) Printout;

/* Reads until the child closes its output. False if it stops making progress first, which shows as lines on
 * its stderr; those come at least every 5 s at first, and every minute at last. */
static bool read_output(int output, int messages, double timeout_seconds, Printout *text) {
    int64_t start_ns = cvy_now_ns(), heard_ns = start_ns;
    for (off_t heard_bytes = 0;;) {
        if (poll(&(struct pollfd){output, POLLIN}, 1, POLL_MS) > 0) {
            ssize_t size_bytes = CVY_RESERVE(*text, text->count + BUFSIZ)
                                     ? read(output, text->items + text->count, BUFSIZ)
                                     : 0;
            if (size_bytes <= 0)
                return true;
            text->count += size_bytes;
        }
        off_t said_bytes = lseek(messages, 0, SEEK_CUR);
        if (said_bytes != heard_bytes)
            heard_bytes = said_bytes, heard_ns = cvy_now_ns();
        if (timeout_seconds > 0 && cvy_seconds_since(heard_ns) >
                                       timeout_seconds + fmin(60, fmax(5, cvy_seconds_since(start_ns) / 20)))
            return false;
    }
}

/* One that is stuck in a driver may never die, and is then left behind. */
static convoy_status end_hung(pid_t child, double timeout_seconds, convoy_error *err) {
    kill(child, SIGKILL);
    for (int i = 0; i < DYING_POLLS && waitpid(child, NULL, WNOHANG) == 0; i++)
        poll(NULL, 0, POLL_MS);
    return CVY_FAIL(err, CONVOY_ERROR_PEER, "it hung, with no progress for the %g s of --timeout",
                    timeout_seconds);
}

static convoy_status collect(pid_t child, const Printout *text, JsonValue **result, convoy_error *err) {
    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR)
        continue;
    JsonValue *printed = NULL;
    if (text->count > 0)
        cvy_json_parse(text->items, (size_t)text->count, &printed, NULL);
    if (outcome == 0 && printed) {
        *result = printed;
        return CONVOY_OK;
    }
    convoy_status status = WEXITSTATUS(outcome) == 2 ? CONVOY_ERROR_USAGE : CONVOY_ERROR_DEVICE;
    if (WIFSIGNALED(outcome))
        cvy_error_set(err, status, "its process ended with signal %d (%s)", WTERMSIG(outcome),
                      strsignal(WTERMSIG(outcome)));
    else
        cvy_error_set(err, status, "%s",
                      cvy_json_get_string(printed, "error", "its process printed no result"));
    cvy_json_destroy(printed);
    return status;
}

static convoy_status supervise(const ChildRun *run, int messages, JsonValue **result, convoy_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot make a pipe: %s", strerror(errno));
    pid_t child = start(run, ends[1], messages);
    convoy_status status =
        child < 0 ? CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start a process: %s", strerror(errno)) : CONVOY_OK;
    close(ends[1]);
    Printout text = {0};
    if (status == CONVOY_OK)
        status = read_output(ends[0], messages, run->timeout_seconds, &text)
                     ? collect(child, &text, result, err)
                     : end_hung(child, run->timeout_seconds, err);
    close(ends[0]);
    free(text.items);
    return status;
}

convoy_status cvy_child_run(const ChildRun *run, JsonValue **result, convoy_error *err) {
    static const char warning[] = "warning: ";
    *result = NULL;
    int descriptor = memfd_create("messages", MFD_CLOEXEC);
    FILE *messages = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (!messages)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start a process: %s", strerror(errno));
    convoy_status status = supervise(run, descriptor, result, err);
    rewind(messages);
    for (char line[1200]; fgets(line, sizeof line, messages);)
        if (strncmp(line, warning, strlen(warning)) == 0)
            cvy_log(run->log, CONVOY_LOG_WARNING, "%.*s", (int)(strcspn(line, "\n") - strlen(warning)),
                    line + strlen(warning));
    fclose(messages);
    return status;
}

convoy_status cvy_child_bench(const convoy_options *options, const cpu_set_t *cpus, const convoy_logger *log,
                              JsonValue **result, convoy_error *err) {
    return cvy_child_run(&(ChildRun){(const char *const[]){"bench", NULL}, options, cpus, 0, log}, result,
                         err);
}
