/* Reads the flags of the other tools, and chooses between them. */
#include <stdlib.h>
#include <string.h>

#include "compat/dialect.h"
#include "frame/words.h"
#include "records/record.h"

enum { LONGEST_NAME = 64, MOST_FLAGS = 160 };

typedef struct {
    const FlagFamily *family;
    char name[LONGEST_NAME], fallback[LONGEST_NAME];
    bool is_switch;
} KnownFlag;

typedef struct {
    const Dialect *dialect;
    KnownFlag flags[MOST_FLAGS];
    int count;
} Vocabulary;

static void learn(const Dialect *dialect, Vocabulary *vocabulary) {
    *vocabulary = (Vocabulary){dialect};
    for (const FlagFamily *family = dialect->families; family->flags; family++)
        for (const char *word = family->flags; *word && vocabulary->count < MOST_FLAGS;
             word += strspn(word, " ")) {
            KnownFlag *flag = &vocabulary->flags[vocabulary->count++];
            flag->family = family;
            sscanf(word, "%63[^= ]=%63[^ ]", flag->name, flag->fallback);
            flag->is_switch = strcmp(flag->fallback, "true") == 0 || strcmp(flag->fallback, "false") == 0;
            word += strcspn(word, " ");
        }
}

static const KnownFlag *find_flag(const Vocabulary *vocabulary, const char *name) {
    for (const KnownFlag *flag = vocabulary->flags; flag < vocabulary->flags + vocabulary->count; flag++) {
        const char *known = flag->name, *given = name;
        while (*known && (*known == *given || (*given && strchr("-_", *known) && strchr("-_", *given))))
            known++, given++;
        if (!*known && !*given)
            return flag;
    }
    return NULL;
}

typedef struct {
    char name[LONGEST_NAME];
    const char *value;     /* after "=", or NULL */
    const KnownFlag *flag; /* NULL where the tool has none of that name */
} Argument;

static Argument split_argument(const Vocabulary *vocabulary, const char *text) {
    Argument argument = {.value = strchr(text, '=') ? strchr(text, '=') + 1 : NULL};
    text += text[1] == '-' ? 2 : 1;
    snprintf(argument.name, sizeof argument.name, "%.*s", (int)strcspn(text, "="), text);
    argument.flag = find_flag(vocabulary, argument.name);
    if (argument.flag || argument.value || strncmp(text, "no", 2) != 0 ||
        vocabulary->dialect != &cvy_dialect_tensorflow)
        return argument;
    const KnownFlag *negated = find_flag(vocabulary, argument.name + 2);
    if (negated && negated->is_switch)
        argument.flag = negated, argument.value = "false";
    return argument;
}

static bool needs_tensorflow(const Vocabulary *tensorflow, const Vocabulary *tensorpack, int argc,
                             char **argv) {
    for (int i = 0; i < argc; i++)
        if (argv[i][0] == '-' && split_argument(tensorflow, argv[i]).flag &&
            !split_argument(tensorpack, argv[i]).flag)
            return true;
    return false;
}

static convoy_status refuse_unknown(const Vocabulary *vocabulary, const char *name, convoy_error *err) {
    const char *names[MOST_FLAGS + 1] = {0};
    for (int i = 0; i < vocabulary->count; i++)
        names[i] = vocabulary->flags[i].name;
    const char *nearest = convoy_option_nearest(name, CONVOY_TASK_BENCH, names);
    if (nearest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "neither %s nor convoy has a flag --%s; did you mean --%s?",
                        vocabulary->dialect->name, name, nearest);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "neither %s nor convoy has a flag --%s; `convoy bench --help` lists convoy's",
                    vocabulary->dialect->name, name);
}

static convoy_status take_flag(Invocation *call, const Vocabulary *vocabulary, const KnownFlag *flag,
                               const char *value, convoy_error *err) {
    if (flag->is_switch) {
        int index = cvy_word_index("false|true|0|1|f|t", value);
        if (index < 0)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s is '%s'; give True or False", flag->name, value);
        value = index % 2 ? "true" : "false";
    }
    bool is_default = strcmp(value, flag->fallback) == 0 || (!flag->fallback[0] && strcmp(value, "0") == 0);
    if (flag->family->fate == FLAG_REFUSED && !is_default)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s of %s is not supported; %s", flag->name,
                        vocabulary->dialect->name, flag->family->remedy);
    return CVY_PUSH(call->flags, (GivenFlag){flag->name, value}) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status parse(Invocation *call, const Vocabulary *vocabulary, int argc, char **argv,
                           convoy_error *err) {
    for (int i = 0; i < argc; i++) {
        if (argv[i][0] != '-')
            return CVY_FAIL(
                err, CONVOY_ERROR_USAGE,
                "unexpected argument '%s': a command comes before its flags, and a switch of %s is "
                "written --x or --x=False",
                argv[i], vocabulary->dialect->name);
        call->console.quiet |= strcmp(argv[i], "--quiet") == 0;
        if (strcmp(argv[i], "--json") == 0 || strcmp(argv[i], "--quiet") == 0)
            continue;
        Argument argument = split_argument(vocabulary, argv[i]);
        const convoy_option *option = argument.flag ? NULL : convoy_option_find(argument.name);
        if (!argument.flag && !option)
            return refuse_unknown(vocabulary, argument.name, err);
        if (!argument.value && (option ? option->type == CONVOY_OPTION_FLAG : argument.flag->is_switch))
            argument.value = "true";
        if (!argument.value && i + 1 == argc)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s needs a value", argument.name);
        const char *value = argument.value ? argument.value : argv[++i];
        if (option && strcmp(option->name, "epochs") != 0 &&
            (!(option->tasks & CONVOY_TASK_BENCH) || strcmp(option->name, "profile") == 0))
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--%s needs a command before it, such as `convoy bench`",
                            option->name);
        CVY_TRY(option ? convoy_options_set(call->options, option->name, value, err)
                       : take_flag(call, vocabulary, argument.flag, value, err));
    }
    return CONVOY_OK;
}

static void note_dialect(Invocation *call, const Vocabulary *vocabulary) {
    cvy_note(&call->console, "dialect:  %s (no command word was given)", vocabulary->dialect->name);
    for (int64_t i = 0; i < call->flags.count; i++) {
        const KnownFlag *flag = find_flag(vocabulary, call->flags.items[i].name);
        if (flag && flag->family->fate == FLAG_IGNORED)
            cvy_note(&call->console, "note: --%s does nothing in convoy", flag->name);
    }
}

convoy_status cvy_dialect_run(Invocation *call, int argc, char **argv, convoy_error *err) {
    Vocabulary tensorflow, tensorpack;
    learn(&cvy_dialect_tensorflow, &tensorflow);
    learn(&cvy_dialect_tensorpack, &tensorpack);
    const Vocabulary *chosen =
        needs_tensorflow(&tensorflow, &tensorpack, argc, argv) ? &tensorflow : &tensorpack;
    cvy_record_begin(&call->result, "bench");
    cvy_json_put_string(&call->result, "dialect", chosen->dialect->name);
    convoy_status status = parse(call, chosen, argc, argv, err);
    if (status == CONVOY_OK)
        status = cvy_invocation_join(call, err);
    if (status == CONVOY_OK) {
        note_dialect(call, chosen);
        status = chosen->dialect->run(call, err);
    }
    call->flags.count = 0; /* their names lie in the vocabulary */
    return status;
}
