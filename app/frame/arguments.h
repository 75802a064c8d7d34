/* From a command line to an invocation. */
#pragma once

#include "frame/command.h"

/* Finds the command that the first one or two arguments name, and says how many it took. */
convoy_status cvy_command_find(const Command *const *commands, int argc, char **argv, const Command **command,
                               int *words, convoy_error *err);
/* The second word of its name ("" if it has none), or NULL if `word` is not the first. */
const char *cvy_command_after(const Command *command, const char *word);

/* The flags that every command takes, ended by a NULL name. */
extern const Flag cvy_common_flags[];
/* Whether the library's option is one of the command's, and is not hidden by a flag. */
bool cvy_command_takes(const Command *command, const convoy_option *option);

/* Whether `flag` stands anywhere before "--". */
bool cvy_arguments_hold(int argc, char **argv, const char *flag);
/* Fills the options, flags and operands of call->command from the arguments after its name. */
convoy_status cvy_arguments_parse(Invocation *call, int argc, char **argv, convoy_error *err);

/* Answers --help and --version. False where the arguments ask for neither, or name an unknown command. */
bool cvy_help_answer(FILE *stream, const Command *const *commands, int argc, char **argv);
