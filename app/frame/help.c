#include <string.h>

#include "frame/arguments.h"
#include "frame/words.h"

enum { TEXT_COLUMN = 26, LINE_WIDTH = 80 };

/* What `--help` shows without `all`. */
static const char common_options[] =
    "model|image-size|weights|device|threads|precision|batch|replicas|stages|"
    "chunks|memory-limit|largest|data|val|val-split|labels|augment|workers|"
    "recipe|optimizer|lr|epochs|steps|out|resume";

/* Prints words from `column` on. Further lines start at `indent`, and all but the last end with `ending`. */
static void print_wrapped(FILE *stream, const char *text, int column, int indent, const char *ending) {
    for (int gap = 0; *(text += strspn(text, " \n")); gap = 1) {
        int length = (int)strcspn(text, " \n");
        if (gap && column + gap + length + (int)strlen(ending) > LINE_WIDTH) {
            fprintf(stream, "%s\n", ending);
            column = 0, gap = indent;
        }
        column += fprintf(stream, "%*s%.*s", gap, "", length, text);
        text += length;
    }
    fputc('\n', stream);
}

/* A term, and its text in a second column. */
static void print_entry(FILE *stream, const char *term, const char *text) {
    bool fits = strlen(term) + 4 <= TEXT_COLUMN;
    fprintf(stream, "  %s%s%*s", term, fits ? "" : "\n", TEXT_COLUMN - (fits ? 2 + (int)strlen(term) : 0),
            "");
    char spelled[1024];
    snprintf(spelled, sizeof spelled, "%s", text);
    convoy_message_use_flags(spelled);
    print_wrapped(stream, spelled, TEXT_COLUMN, TEXT_COLUMN, "");
}

static void print_flag(FILE *stream, const Flag *flag, const char *default_value) {
    char term[256], text[1024];
    snprintf(term, sizeof term, "--%s%s%s", flag->name, flag->values[0] ? " " : "", flag->values);
    snprintf(text, sizeof text, "%s [%s]", flag->help, default_value ? default_value : "");
    print_entry(stream, term, default_value && flag->values[0] ? text : flag->help);
}

static void print_options(FILE *stream, const Command *command, bool common) {
    const char *group = "";
    const convoy_option *option;
    for (int i = 0; (option = convoy_option_at(i)); i++) {
        bool is_common = !command->tasks || cvy_word_index(common_options, option->name) >= 0;
        if (!cvy_command_takes(command, option) || is_common != common)
            continue;
        if (!common && strcmp(group, option->group) != 0)
            fprintf(stream, "\n%s:\n", group = option->group);
        print_flag(stream, &(Flag){option->name, option->values, option->help}, option->default_value);
    }
}

static void print_recipes(FILE *stream) {
    fputs("\nRecipes:\n", stream);
    const convoy_recipe *recipe;
    for (int i = 0; (recipe = convoy_recipe_at(i)); i++) {
        char settings[1024] = "";
        size_t used = 0;
        for (const char *at = recipe->settings; *at && used + 1 < sizeof settings; at++)
            if (*at != ' ')
                settings[used++] = *at;
        print_entry(stream, recipe->name, recipe->summary);
        print_entry(stream, "", settings);
    }
}

static void print_example(FILE *stream, const Command *command) {
    fputs("\nExample:\n  ", stream);
    print_wrapped(stream, command->example, 2, 6, " \\");
}

static void print_command(FILE *stream, const Command *command, bool all) {
    int column = fprintf(stream, "Usage: convoy %s [FLAG...]%s", command->name, command->operands ? " " : "");
    const char *operands = command->operands ? command->operands : "";
    fprintf(stream, "%s%s\n\n", column + (int)strlen(operands) > LINE_WIDTH ? "\n       " : "", operands);
    print_wrapped(stream, command->summary, 0, 0, "");
    if (command->details) {
        fputc('\n', stream);
        print_wrapped(stream, command->details, 0, 0, "");
    }
    print_example(stream, command);
    fputs("\nFlags:\n", stream);
    for (const Flag *flag = command->flags; flag && flag->name; flag++)
        print_flag(stream, flag, NULL);
    print_options(stream, command, true);
    for (const Flag *flag = cvy_common_flags; flag->name; flag++)
        print_flag(stream, flag, NULL);
    if (all)
        print_options(stream, command, false);
    if (all && command->tasks == CONVOY_TASK_TRAIN)
        print_recipes(stream);
}

/* Lists the commands whose first word is `group`, or all if it is NULL. False if there are none. */
static bool print_commands(FILE *stream, const Command *const *commands, const char *group) {
    while (*commands && group && !cvy_command_after(*commands, group))
        commands++;
    if (!*commands)
        return false;
    fputs("convoy trains and benchmarks convolutional networks on CPUs and NVIDIA GPUs.\n\n"
          "Usage: convoy COMMAND [FLAG...]\n\nCommands:\n",
          stream);
    for (int i = 0; commands[i]; i++)
        if (!group || cvy_command_after(commands[i], group))
            print_entry(stream, commands[i]->name, commands[i]->summary);
    print_example(stream, *commands);
    fputs("\n`convoy COMMAND --help` lists a command's common flags, `--help all` every one.\n", stream);
    if (!group)
        fputs("With flags alone, convoy stands in for tf_cnn_benchmarks or resnet-multigpu.py:\n"
              "  convoy --num_gpus=2 --batch_size=64 --model=resnet50\n"
              "Exit status: 0 done, 1 failed, 2 wrong usage, 3 a verdict other than pass,\n"
              "75 stopped by a signal after saving.\n",
              stream);
    return true;
}

bool cvy_help_answer(FILE *stream, const Command *const *commands, int argc, char **argv) {
    if (argc == 1 && cvy_word_index("--version|version", argv[0]) >= 0)
        return fprintf(stream, "convoy %s\n", convoy_version()) > 0;
    bool all = cvy_arguments_hold(argc, argv, "--help=all");
    if (argc > 0 && strcmp(argv[0], "help") == 0)
        argc--, argv++;
    else if (argc > 0 && !all && !cvy_arguments_hold(argc, argv, "--help") &&
             !cvy_arguments_hold(argc, argv, "-h"))
        return false;
    if (argc == 0 || argv[0][0] == '-')
        return print_commands(stream, commands, NULL);
    const Command *command;
    int words;
    if (cvy_command_find(commands, argc, argv, &command, &words, NULL) != CONVOY_OK)
        return (argc == 1 || argv[1][0] == '-') && print_commands(stream, commands, argv[0]);
    print_command(stream, command, all || cvy_arguments_hold(argc, argv, "all"));
    return true;
}
