/* Finding an option by its name, or by a mistyped one, and naming it in a message. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "config/options.h"

static char fold(char letter) {
    return letter == '_' ? '-' : letter;
}

int cvy_option_index(const char *name) {
    for (int i = 0; name && cvy_option_row(i); i++) {
        const char *known = cvy_option_row(i)->option.name, *given = name;
        for (; *known && *known == fold(*given); given++)
            known++;
        if (!*known && !*given)
            return i;
    }
    return -1;
}

const convoy_option *convoy_option_at(int index) {
    const OptionRow *row = cvy_option_row(index);
    return row ? &row->option : NULL;
}

const convoy_option *convoy_option_find(const char *name) {
    return convoy_option_at(cvy_option_index(name));
}

enum { LONGEST_NAME = 48 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)fold(a)) == tolower((unsigned char)fold(b));
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int64_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = cvy_min(cvy_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                                 cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                cost[i][j] = cvy_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return (int)cost[a_length][b_length];
}

enum { TOO_FAR = 1000 };

/* A slip of the fingers ranks before a name that holds the other, as "batch-size" holds "batch". */
static int remoteness(const char *given, const char *known) {
    int given_length = (int)strlen(given), known_length = (int)strlen(known);
    if (given_length > LONGEST_NAME || known_length > LONGEST_NAME)
        return TOO_FAR;
    int distance = edit_distance(given, given_length, known, known_length);
    if (distance <= (given_length < 5 ? 1 : 2))
        return distance;
    if (cvy_min(given_length, known_length) >= 3 && (strstr(given, known) || strstr(known, given)))
        return 10 + distance;
    return distance <= 1 + given_length / 4 ? 100 + distance : TOO_FAR;
}

const char *convoy_option_nearest(const char *name, unsigned tasks, const char *const *others) {
    static const char *const synonyms[][2] = {
        {"learning-rate", "lr"}, {"output", "out"},          {"arch", "model"},       {"wd", "weight-decay"},
        {"dataset", "data"},     {"num-workers", "workers"}, {"num-epochs", "epochs"}};
    const char *best = NULL;
    int least = TOO_FAR;
    for (int i = 0; cvy_option_row(i); i++) {
        const convoy_option *option = &cvy_option_row(i)->option;
        int distance = remoteness(name, option->name);
        for (int j = 0; j < CVY_COUNT_OF(synonyms); j++)
            if (strcmp(synonyms[j][1], option->name) == 0 && remoteness(name, synonyms[j][0]) == 0)
                distance = 0;
        if ((option->tasks & tasks) && distance < least) {
            least = distance;
            best = option->name;
        }
    }
    for (; others && *others; others++)
        if (remoteness(name, *others) < least) {
            least = remoteness(name, *others);
            best = *others;
        }
    return best;
}

void convoy_message_use_flags(char *message) {
    for (char *open = message; (open = strchr(open, '`'));) {
        char name[LONGEST_NAME], *close = strchr(open + 1, '`');
        if (!close)
            return;
        int length = (int)strcspn(open + 1, "=`");
        snprintf(name, sizeof name, "%.*s", length, open + 1);
        if (cvy_option_index(name) < 0) {
            open++;
            continue;
        }
        open[length + 1] = ' ';
        memmove(open + 2, open + 1, (size_t)(close - open - 1));
        open[0] = open[1] = '-';
        open = close + 1;
    }
}
