#include "data/index/splits.h"

#include <string.h>
#include <strings.h>

const char *const cvy_role_names[] = {"", "train", "val", "test"};

SplitRole cvy_exact_role(const char *name, size_t length) {
    static const char *const words[] = {
        [ROLE_TRAIN] = "train|training|trainset|trainingset|traindata|trainingdata",
        [ROLE_VAL] = "val|valid|validation|validate|dev|eval|valset|validset|validationset|valdata",
        [ROLE_TEST] = "test|testing|testset|testingset|testdata|testingdata"};
    for (SplitRole role = ROLE_TRAIN; role <= ROLE_TEST; role++)
        if (cvy_is_one_of(name, length, words[role]))
            return role;
    return ROLE_NONE;
}

static bool is_lower(char letter) {
    return (letter >= 'a' && letter <= 'z') || (uint8_t)letter >= 0x80;
}

static bool is_upper(char letter) {
    return letter >= 'A' && letter <= 'Z';
}

SplitRole cvy_split_role(const char *name, size_t length) {
    SplitRole found = ROLE_NONE;
    for (size_t begin = 0, end = 0; begin < length; begin = end += end == begin) {
        while (end < length && is_upper(name[end]))
            end++;
        while (end < length && is_lower(name[end]))
            end++;
        SplitRole role = cvy_exact_role(name + begin, end - begin);
        if (role && found && role != found)
            return ROLE_NONE;
        found = role ? role : found;
    }
    return found;
}

bool cvy_is_none(const char *choice) {
    return choice && strcmp(choice, "none") == 0;
}

/* The splits of a role, of which one that is nothing but its word goes before the rest. Gives how many. */
static int find_role(const ClassNames *splits, SplitRole role, int found[2]) {
    int count = 0;
    for (int exact = 1; exact >= 0 && count == 0 && role; exact--)
        for (int i = 0; i < splits->count && count < 2; i++)
            if ((exact ? cvy_exact_role : cvy_split_role)(splits->items[i], strlen(splits->items[i])) == role)
                found[count++] = i;
    return count;
}

convoy_status cvy_split_choose(const ClassNames *splits, const convoy_dataset_options *options,
                               const convoy_dataset_choices *choices, int *chosen, convoy_error *err) {
    const char *name = choices->split;
    for (*chosen = 0; *chosen < splits->count; ++*chosen)
        if (name ? strcmp(splits->items[*chosen], name) == 0 : splits->count == 1)
            return CONVOY_OK;
    SplitRole role = name                                 ? cvy_exact_role(name, strlen(name))
                     : options->split == CONVOY_SPLIT_VAL ? ROLE_VAL
                                                          : ROLE_TRAIN;
    int found[2] = {0}, count = find_role(splits, role, found);
    if (count == 0 && role == ROLE_VAL && !name && !choices->validates_training)
        count = find_role(splits, ROLE_TEST, found);
    *chosen = found[0];
    const char *remedy = choices->validates_training
                             ? "give its folder as `val`"
                             : "name one with `split`, or give `split=none` if they are no splits";
    if (count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has no split '%.40s' among %s; %s", options->path,
                        name ? name : cvy_role_names[role], cvy_names_text(splits).text, remedy);
    if (count > 1)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s: the split to read may be '%.80s' or '%.80s'; %s",
                        options->path, splits->items[found[0]], splits->items[found[1]], remedy);
    return CONVOY_OK;
}
