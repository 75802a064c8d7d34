/* The table of commands. */
#include <string.h>

#include "base/sizes.h"
#include "commands/arguments.h"
#include "commands/serve.h"

extern const Command cvy_command_bench, cvy_command_train, cvy_command_eval, cvy_command_predict;
extern const Command cvy_command_plan, cvy_command_job, cvy_command_doctor;
extern const Command cvy_command_suite_node, cvy_command_suite_scaling, cvy_command_suite_gpipe_memory,
    cvy_command_report;
extern const Command cvy_command_data_check, cvy_command_data_bench, cvy_command_data_prepare_imagenet,
    cvy_command_data_synth;

static const Command *const commands[] = {
    &cvy_command_bench,         &cvy_command_train,
    &cvy_command_eval,          &cvy_command_predict,
    &cvy_command_plan,          &cvy_command_suite_node,
    &cvy_command_suite_scaling, &cvy_command_suite_gpipe_memory,
    &cvy_command_report,        &cvy_command_data_check,
    &cvy_command_data_bench,    &cvy_command_data_prepare_imagenet,
    &cvy_command_data_synth,    &cvy_command_data_serve,
    &cvy_command_job,           &cvy_command_doctor,
};

const Command *cvy_command_at(int index) {
    return index < CVY_COUNT_OF(commands) ? commands[index] : NULL;
}

/* The second word of `name` ("" if it has none), or NULL if `word` is not its first. */
static const char *after_first_word(const char *name, const char *word) {
    size_t length = strcspn(name, " ");
    if (strlen(word) != length || strncmp(name, word, length) != 0)
        return NULL;
    return name + length + (name[length] == ' ');
}

/* How many arguments spell `name`; 0 if they do not. */
static int spells(int argc, char **argv, const char *name) {
    const char *rest = after_first_word(name, argv[0]);
    if (!rest)
        return 0;
    return !rest[0] ? 1 : argc > 1 && strcmp(argv[1], rest) == 0 ? 2 : 0;
}

static convoy_status refuse_first_word(const char *word, convoy_error *err) {
    char first_words[CVY_COUNT_OF(commands)][32];
    const char *names[CVY_COUNT_OF(commands) + 1] = {NULL};
    for (int i = 0; i < CVY_COUNT_OF(commands); i++) {
        const char *name = commands[i]->name;
        snprintf(first_words[i], sizeof first_words[i], "%.*s", (int)strcspn(name, " "), name);
        names[i] = first_words[i];
    }
    const char *nearest = convoy_option_nearest(word, 0, names);
    if (nearest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown command '%s'; did you mean '%s'?", word, nearest);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown command '%s'; `convoy --help` lists the commands",
                    word);
}

static convoy_status refuse_command(int argc, char **argv, convoy_error *err) {
    const char *second_words[CVY_COUNT_OF(commands) + 1] = {NULL};
    char choices[256] = "";
    for (int i = 0, count = 0; i < CVY_COUNT_OF(commands); i++) {
        const char *rest = after_first_word(commands[i]->name, argv[0]);
        if (!rest)
            continue;
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", count ? ", " : "", rest);
        second_words[count++] = rest;
    }
    if (!second_words[0])
        return refuse_first_word(argv[0], err);
    if (argc < 2 || argv[1][0] == '-')
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s needs one of: %s", argv[0], choices);
    const char *nearest = convoy_option_nearest(argv[1], 0, second_words);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown command '%s %s'; %s %s%s", argv[0], argv[1],
                    nearest ? "did you mean" : "the choices are", nearest ? nearest : choices,
                    nearest ? "?" : "");
}

convoy_status cvy_command_find(int argc, char **argv, const Command **command, int *words,
                               convoy_error *err) {
    for (int i = 0; i < CVY_COUNT_OF(commands); i++) {
        *words = spells(argc, argv, commands[i]->name);
        if (*words > 0) {
            *command = commands[i];
            return CONVOY_OK;
        }
    }
    return refuse_command(argc, argv, err);
}
