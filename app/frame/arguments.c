#include "frame/arguments.h"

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
    bool may_have_dashes =
        strcmp(values, "LINE") == 0 && *index + 1 < argc && strcmp(argv[*index + 1], "--") != 0;
    if (values[0] && !equals)
        value = may_have_dashes || (*index + 1 < argc && strncmp(argv[*index + 1], "--", 2) != 0)
                    ? argv[++*index]
                    : "";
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
