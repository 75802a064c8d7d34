#include "suites/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sizes.h"

typedef CVY_ARRAY(char *) StringList;

static bool is_launcher_variable(const char *variable) {
    static const char *const prefixes[] = {"OMPI_", "PMI_", "PMIX_", "SLURM_"};
    for (int i = 0; i < CVY_COUNT_OF(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* `flags` receives the text that `argv` points into. */
static bool list_arguments(const convoy_options *options, char **flags, StringList *argv) {
    size_t size_bytes;
    FILE *stream = open_memstream(flags, &size_bytes);
    if (!stream)
        return false;
    fprintf(stream, "convoy%cbench%c--json%c--quiet%c", 0, 0, 0, 0);
    const convoy_option *option;
    for (int i = 0; (option = convoy_option_at(i)); i++)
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
static pid_t start(const convoy_options *options, const cpu_set_t *cpus, int output, int messages) {
    StringList argv = {0}, environment = {0};
    char *flags = NULL;
    pid_t child = list_arguments(options, &flags, &argv) && list_environment(&environment) ? fork() : -1;
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (cpus)
            sched_setaffinity(0, sizeof *cpus, cpus);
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

/* NULL where the stream holds no JSON. It closes the descriptor. */
static JsonValue *read_result(int descriptor) {
    FILE *stream = fdopen(descriptor, "r");
    if (!stream) {
        close(descriptor);
        return NULL;
    }
    char *text = NULL;
    size_t capacity = 0;
    JsonValue *result = NULL;
    ssize_t size_bytes = getdelim(&text, &capacity, '\0', stream);
    if (size_bytes > 0)
        cvy_json_parse(text, (size_t)size_bytes, &result, NULL);
    free(text);
    fclose(stream);
    return result;
}

static void pass_on(const convoy_logger *log, const char *line) {
    static const char warning[] = "warning: ", error[] = "convoy: error: ";
    if (strncmp(line, warning, sizeof warning - 1) == 0)
        line += sizeof warning - 1;
    if (strncmp(line, error, sizeof error - 1) != 0) /* the caller gets that one */
        cvy_log(log, CONVOY_LOG_WARNING, "%s", line);
}

static convoy_status run(const convoy_options *options, const cpu_set_t *cpus, int messages,
                         JsonValue **result, convoy_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot make a pipe: %s", strerror(errno));
    pid_t child = start(options, cpus, ends[1], messages);
    int start_error = errno, outcome = 0;
    close(ends[1]);
    JsonValue *printed = read_result(ends[0]);
    if (child < 0) {
        cvy_json_destroy(printed);
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start a process: %s", strerror(start_error));
    }
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR)
        continue;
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

convoy_status cvy_child_bench(const convoy_options *options, const cpu_set_t *cpus, const convoy_logger *log,
                              JsonValue **result, convoy_error *err) {
    *result = NULL;
    int descriptor = memfd_create("messages", MFD_CLOEXEC);
    FILE *messages = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (!messages)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot start a process: %s", strerror(errno));
    convoy_status status = run(options, cpus, descriptor, result, err);
    rewind(messages);
    for (char line[1200]; fgets(line, sizeof line, messages);) {
        line[strcspn(line, "\n")] = '\0';
        pass_on(log, line);
    }
    fclose(messages);
    return status;
}
