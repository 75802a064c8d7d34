/* From a command line to an invocation, and the help that describes it. */
#pragma once

#include "commands/command.h"

/* NULL past the last. */
const Command *cvy_command_at(int index);
/* Finds the command that the first one or two arguments name, and says how many it took. */
convoy_status cvy_command_find(int argc, char **argv, const Command **command, int *words, convoy_error *err);

/* The flags that every command takes, ended by a NULL name. */
extern const Flag cvy_common_flags[];
/* Whether the library's option is one of the command's, and is not hidden by a flag. */
bool cvy_command_takes(const Command *command, const convoy_option *option);

/* Whether `flag` stands anywhere before "--". */
bool cvy_arguments_hold(int argc, char **argv, const char *flag);
/* Fills the options, flags and operands of call->command from the arguments after its name. */
convoy_status cvy_arguments_parse(Invocation *call, int argc, char **argv, convoy_error *err);

/* Lists the commands whose first word is `group`, or all if it is NULL. False if there are none. */
bool cvy_help_commands(FILE *stream, const char *group);
void cvy_help_command(FILE *stream, const Command *command);
