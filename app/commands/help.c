#include <string.h>

#include "commands/arguments.h"

enum { TEXT_COLUMN = 30, LINE_WIDTH = 100 };

/* Prints a term, and its text wrapped in a second column. */
static void print_entry(FILE *stream, const char *term, const char *text) {
    int column = fprintf(stream, "  %s", term);
    for (bool first = true; *text; first = false) {
        int length = (int)strcspn(text, " ");
        if (first ? column > TEXT_COLUMN - 2 : column + 1 + length > LINE_WIDTH) {
            fputc('\n', stream);
            column = 0;
        }
        column +=
            fprintf(stream, "%*s%.*s", column < TEXT_COLUMN ? TEXT_COLUMN - column : 1, "", length, text);
        text += length + (text[length] == ' ');
    }
    fputc('\n', stream);
}

static void print_flag(FILE *stream, const Flag *flag, const char *default_value) {
    char term[256], text[1024];
    snprintf(term, sizeof term, "--%s%s%s", flag->name, flag->values[0] ? " " : "", flag->values);
    if (default_value && flag->values[0])
        snprintf(text, sizeof text, "%s [%s]", flag->help, default_value);
    else
        snprintf(text, sizeof text, "%s", flag->help);
    print_entry(stream, term, text);
}

/* "name = value" lines, as one run of name=value words. */
static void print_settings(FILE *stream, const char *settings) {
    char text[1024];
    size_t used = 0;
    for (; *settings && used + 1 < sizeof text; settings++)
        if (*settings != ' ')
            text[used++] = *settings == '\n' ? ' ' : *settings;
    text[used] = '\0';
    print_entry(stream, "", text);
}

static void print_options(FILE *stream, const Command *command) {
    const char *group = "";
    const convoy_option *option;
    for (int i = 0; (option = convoy_option_at(i)); i++) {
        if (!cvy_command_takes(command, option))
            continue;
        if (strcmp(group, option->group) != 0)
            fprintf(stream, "\n%s:\n", group = option->group);
        print_flag(stream, &(Flag){option->name, option->values, option->help}, option->default_value);
    }
    const convoy_recipe *recipe;
    for (int i = 0; command->tasks == CONVOY_TASK_TRAIN && (recipe = convoy_recipe_at(i)); i++) {
        if (i == 0)
            fputs("\nRecipes:\n", stream);
        print_entry(stream, recipe->name, recipe->summary);
        print_settings(stream, recipe->settings);
    }
}

void cvy_help_command(FILE *stream, const Command *command) {
    fprintf(stream, "Usage: convoy %s [FLAG...]%s%s\n\n%s\n", command->name, command->operands ? " " : "",
            command->operands ? command->operands : "", command->summary);
    if (command->details)
        fprintf(stream, "\n%s\n", command->details);
    fprintf(stream, "\nExample:\n  %s\n\nFlags:\n", command->example);
    for (const Flag *flag = command->flags; flag && flag->name; flag++)
        print_flag(stream, flag, NULL);
    for (const Flag *flag = cvy_common_flags; flag->name; flag++)
        print_flag(stream, flag, NULL);
    print_options(stream, command);
}

bool cvy_help_commands(FILE *stream, const char *group) {
    const Command *command, *first = NULL;
    for (int i = 0; (command = cvy_command_at(i)); i++) {
        if (group && (strcspn(command->name, " ") != strlen(group) ||
                      strncmp(command->name, group, strlen(group)) != 0))
            continue;
        if (!first) {
            first = command;
            fputs("convoy trains and benchmarks convolutional networks on CPUs and NVIDIA GPUs.\n\n"
                  "Usage: convoy COMMAND [FLAG...]\n\nCommands:\n",
                  stream);
        }
        print_entry(stream, command->name, command->summary);
    }
    if (!first)
        return false;
    fprintf(stream, "\nExample:\n  %s\n\n`convoy COMMAND --help` lists a command's flags.\n", first->example);
    if (!group)
        fputs("With flags but no command, convoy stands in for tf_cnn_benchmarks or resnet-multigpu.py:\n"
              "  convoy --num_gpus=2 --batch_size=64 --model=resnet50\n"
              "Exit status: 0 done, 1 failed, 2 wrong usage, 3 a failed verdict, 75 stopped by a signal "
              "after saving.\n",
              stream);
    return true;
}
