#include "frame/arguments.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "frame/words.h"

const Flag cvy_common_flags[] = {{"json", "", "Print the result as one JSON object"},
                                 {"quiet", "", "Print no progress or notes, only warnings and errors"},
                                 {"help", "", "Print this help; `--help all` lists every flag"},
                                 {NULL}};

static const Flag *find_flag(const Flag *flags, const char *name) {
    for (; flags && flags->name; flags++)
        if (strcmp(flags->name, name) == 0)
            return flags;
    return NULL;
}

bool cvy_command_takes(const Command *command, const convoy_option *option) {
    if (find_flag(command->flags, option->name))
        return false;
    for (const char *const *name = command->options; name && *name; name++)
        if (strcmp(*name, option->name) == 0)
            return true;
    return (option->tasks & command->tasks) != 0;
}

bool cvy_arguments_hold(int argc, char **argv, const char *flag) {
    for (int i = 0; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], flag) == 0)
            return true;
    return false;
}

static const char *nearest_flag(const Command *command, const char *name) {
    enum { CAPACITY = 64 };
    const char *others[CAPACITY + 1] = {NULL};
    int count = 0;
    for (const Flag *flag = cvy_common_flags; flag->name; flag++)
        others[count++] = flag->name;
    for (const Flag *flag = command->flags; flag && flag->name && count < CAPACITY; flag++)
        others[count++] = flag->name;
    for (const char *const *option = command->options; option && *option && count < CAPACITY; option++)
        others[count++] = *option;
    return convoy_option_nearest(name, command->tasks, others);
}

static convoy_status refuse_flag(const Command *command, const char *argument, const char *name,
                                 convoy_error *err) {
    int length = (int)strcspn(argument, "=");
    const char *nearest = nearest_flag(command, name);
    if (nearest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s has no flag %.*s; did you mean --%s?", command->name,
                        length, argument, nearest);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s has no flag %.*s; `convoy %s --help` lists its flags",
                    command->name, length, argument, command->name);
}

/* Two switches of resnet-multigpu.py that its users expect everywhere. */
static convoy_status take_old_switch(Invocation *call, const char *name, convoy_error *err) {
    if (strcmp(name, "use-xla-compile") == 0) {
        cvy_note(&call->console,
                 "--use-xla-compile changes nothing: fusion and graph capture are on by default");
        return CONVOY_OK;
    }
    if (!find_flag(call->command->flags, "precision"))
        return convoy_options_set(call->options, "precision", "fp16", err);
    return CVY_PUSH(call->flags, (GivenFlag){"precision", "fp16"}) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

/* Takes the flag at argv[*index], and moves *index to its value if that is the next argument. */
static convoy_status parse_flag(Invocation *call, int argc, char **argv, int *index, convoy_error *err) {
    const Command *command = call->command;
    const char *argument = argv[*index], *equals = strchr(argument, '=');
    const char *spelling = argument + strspn(argument, "-");
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(spelling, "="), spelling);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    if (command->tasks && !equals && cvy_word_index("use-fp16|use-xla-compile", name) >= 0)
        return take_old_switch(call, name, err);

    const Flag *flag = find_flag(command->flags, name);
    if (!flag)
        flag = find_flag(cvy_common_flags, name);
    const convoy_option *option = flag ? NULL : convoy_option_find(name);
    bool applies = flag || (option && cvy_command_takes(command, option));
    if (spelling != argument + 2 || (!flag && !option) || (!applies && !command->tasks))
        return refuse_flag(command, argument, name, err);

    const char *values = flag ? flag->values : option->values;
    const char *value = equals ? equals + 1 : "true";
    if (flag && !values[0] && equals)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s takes no value", name);
    if (values[0] && !equals)
        value = *index + 1 < argc && strncmp(argv[*index + 1], "--", 2) != 0 ? argv[++*index] : "";
    if (values[0] && !value[0])
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s needs a value: --%s %s", name, name, values);

    if (flag)
        return CVY_PUSH(call->flags, (GivenFlag){flag->name, value}) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    if (applies)
        return convoy_options_set(call->options, name, value, err);
    /* Scripts pass one set of options to several commands. */
    if (call->console.rank == 0)
        cvy_warn(&call->console, "--%s has no effect on %s", name, command->name);
    return CONVOY_OK;
}

convoy_status cvy_arguments_parse(Invocation *call, int argc, char **argv, convoy_error *err) {
    bool flags_ended = false;
    for (int i = 0; i < argc; i++) {
        if (!flags_ended && strcmp(argv[i], "--") == 0)
            flags_ended = true;
        else if (!flags_ended && argv[i][0] == '-' && argv[i][1])
            CVY_TRY(parse_flag(call, argc, argv, &i, err));
        else if (!call->command->operands)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                            "unexpected argument '%s'; %s takes only flags, as in: %.*s", argv[i],
                            call->command->name, (int)strcspn(call->command->example, "\n"),
                            call->command->example);
        else if (!CVY_PUSH(call->operands, argv[i]))
            return CVY_OUT_OF_MEMORY(err);
    }
    call->console.quiet = cvy_flag_text(call, "quiet") != NULL;
    return CONVOY_OK;
}

const char *cvy_flag_text(const Invocation *call, const char *name) {
    for (int64_t i = call->flags.count - 1; i >= 0; i--)
        if (strcmp(call->flags.items[i].name, name) == 0)
            return call->flags.items[i].value;
    return NULL;
}

convoy_status cvy_flag_integer(const Invocation *call, const char *name, int64_t lowest, int64_t highest,
                               int64_t *value, convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    if (!text)
        return CONVOY_OK;
    char *end;
    errno = 0;
    int64_t parsed = strtoll(text, &end, 10);
    if (errno || *end || parsed < lowest || parsed > highest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name, lowest,
                        highest, text);
    *value = parsed;
    return CONVOY_OK;
}

convoy_status cvy_flag_number(const Invocation *call, const char *name, double lowest, double highest,
                              double *value, convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    if (!text)
        return CONVOY_OK;
    char *end;
    double parsed = strtod(text, &end);
    if (*end || !(parsed >= lowest && parsed <= highest))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s takes a number from %g to %g, not '%s'", name, lowest,
                        highest, text);
    *value = parsed;
    return CONVOY_OK;
}

convoy_status cvy_flag_choice(const Invocation *call, const char *name, const char *words, int *index,
                              convoy_error *err) {
    const char *text = cvy_flag_text(call, name);
    *index = text && *text ? cvy_word_index(words, text) : 0;
    if (*index < 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s=%s is not supported; use %s", name, text, words);
    return CONVOY_OK;
}
