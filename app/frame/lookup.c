/* From the first words of a command line to a command. */
#include <string.h>

#include "frame/arguments.h"

enum { MOST_COMMANDS = 48 };

const char *cvy_command_after(const Command *command, const char *word) {
    size_t length = strcspn(command->name, " ");
    if (strlen(word) != length || strncmp(command->name, word, length) != 0)
        return NULL;
    return command->name + length + (command->name[length] == ' ');
}

static convoy_status refuse_command(const Command *const *commands, int argc, char **argv,
                                    convoy_error *err) {
    char first_words[MOST_COMMANDS][32], choices[256] = "";
    const char *firsts[MOST_COMMANDS + 1] = {NULL}, *seconds[MOST_COMMANDS + 1] = {NULL};
    for (int i = 0, count = 0; i < MOST_COMMANDS && commands[i]; i++) {
        sscanf(commands[i]->name, "%31s", first_words[i]);
        firsts[i] = first_words[i];
        const char *rest = cvy_command_after(commands[i], argv[0]);
        if (!rest)
            continue;
        snprintf(choices + strlen(choices), sizeof choices - strlen(choices), "%s%s", count ? ", " : "",
                 rest);
        seconds[count++] = rest;
    }
    if (seconds[0] && (argc < 2 || argv[1][0] == '-'))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s needs one of: %s", argv[0], choices);
    const char *nearest = convoy_option_nearest(argv[seconds[0] != NULL], 0, seconds[0] ? seconds : firsts);
    if (seconds[0])
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown command '%s %s'; %s %s%s", argv[0], argv[1],
                        nearest ? "did you mean" : "the choices are", nearest ? nearest : choices,
                        nearest ? "?" : "");
    if (nearest)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown command '%s'; did you mean '%s'?", argv[0],
                        nearest);
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown command '%s'; `convoy --help` lists the commands",
                    argv[0]);
}

convoy_status cvy_command_find(const Command *const *commands, int argc, char **argv, const Command **command,
                               int *words, convoy_error *err) {
    for (int i = 0; commands[i]; i++) {
        const char *rest = cvy_command_after(commands[i], argv[0]);
        if (rest && (!rest[0] || (argc > 1 && strcmp(argv[1], rest) == 0))) {
            *command = commands[i];
            *words = rest[0] ? 2 : 1;
            return CONVOY_OK;
        }
    }
    return refuse_command(commands, argc, argv, err);
}
