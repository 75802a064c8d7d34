#include "tools/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sizes.h"

typedef CVY_ARRAY(const char *) StringList;

static bool is_launcher_variable(const char *variable) {
    static const char *const prefixes[] = {"OMPI_", "PMI_", "PMIX_", "SLURM_"};
    for (int i = 0; i < CVY_COUNT_OF(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static bool prepare(const char *const *arguments, StringList *argv, StringList *environment) {
    bool fits = CVY_PUSH(*argv, "convoy");
    for (; fits && *arguments; arguments++)
        fits = CVY_PUSH(*argv, *arguments);
    for (char **variable = environ; fits && *variable; variable++)
        fits = is_launcher_variable(*variable) || CVY_PUSH(*environment, *variable);
    return fits && CVY_PUSH(*argv, NULL) && CVY_PUSH(*environment, NULL);
}

/* Gives the child's id, or -1 with errno set. */
static pid_t start(const char *const *arguments, int output) {
    StringList argv = {0}, environment = {0};
    pid_t child = prepare(arguments, &argv, &environment) ? fork() : -1;
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(output, STDOUT_FILENO);
        execve("/proc/self/exe", (char *const *)argv.items, (char *const *)environment.items);
        _exit(127);
    }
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

convoy_status cvy_child_run(const char *const *arguments, JsonValue **result, convoy_error *err) {
    *result = NULL;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot make a pipe: %s", strerror(errno));
    pid_t child = start(arguments, ends[1]);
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
    if (WIFSIGNALED(outcome))
        cvy_error_set(err, CONVOY_ERROR_DEVICE, "its process ended with signal %d (%s)", WTERMSIG(outcome),
                      strsignal(WTERMSIG(outcome)));
    else
        cvy_error_set(err, CONVOY_ERROR_DEVICE, "%s",
                      cvy_json_get_string(printed, "error", "its process printed no result"));
    cvy_json_destroy(printed);
    return CONVOY_ERROR_DEVICE;
}
