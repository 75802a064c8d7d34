/* Renumbering classes by their names. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/index/set.h"
#include "io/text.h"

enum { UNKNOWN = -1, AMBIGUOUS = -2 };

/* For each of the sorted `known` names, its place in `names`. Failing an exact match, a line such as
 * "n01440764 tench" stands for its first word. `places` has room for twice as many. */
static void match_names(const ClassNames *known, const char *const *names, int count, int *places) {
    int *by_word = places + known->count;
    for (int64_t i = 0; i < 2 * known->count; i++)
        places[i] = UNKNOWN;
    for (int i = 0; i < count; i++) {
        int found = cvy_class_names_find(known, names[i], strlen(names[i]));
        int *table = found == UNKNOWN ? by_word : places;
        size_t word_bytes = strcspn(names[i], " \t,;:");
        /* Only an identifier counts as such a word: the class "sea" is not "sea lion". */
        if (found == UNKNOWN && strcspn(names[i], "0123456789") < word_bytes)
            found = cvy_class_names_find(known, names[i], word_bytes);
        if (found != UNKNOWN)
            table[found] = table[found] == UNKNOWN ? i : AMBIGUOUS;
    }
    for (int64_t i = 0; i < known->count; i++)
        if (places[i] == UNKNOWN)
            places[i] = by_word[i];
}

static convoy_status refuse_unknown(const convoy_dataset *dataset, const int *new_labels,
                                    const ClassNames *known, convoy_error *err) {
    ClassNames unknown = {0};
    int64_t images = 0;
    for (const Entry *sample = dataset->samples.items;
         sample < dataset->samples.items + dataset->samples.count; sample++)
        if (new_labels[sample->label] == UNKNOWN && ++images &&
            !CVY_PUSH(unknown, dataset->classes.items[sample->label]))
            break;
    ClassNames distinct = {0};
    cvy_class_names_copy(&distinct, (const char *const *)unknown.items, unknown.count, false, NULL);
    cvy_class_names_sort(&distinct);
    const char *root = dataset->store->listing.root;
    cvy_error_set(err, CONVOY_ERROR_INPUT,
                  "the class%s '%s' of %s, with %" PRId64 " image%s, %s not among the %" PRId64
                  " known classes (%s); remove or rename %s, or check `labels`",
                  distinct.count > 1 ? "es" : "", cvy_names_text(&distinct).text, *root ? root : "the shards",
                  images, images == 1 ? "" : "s", distinct.count > 1 ? "are" : "is", known->count,
                  cvy_names_text(known).text, distinct.count > 1 ? "them" : "it");
    cvy_class_names_release(&distinct);
    free(unknown.items);
    return CONVOY_ERROR_INPUT;
}

/* All three lists are composed: the set's classes as they are numbered, the same sorted, and the new ones. */
static convoy_status find_new_labels(const convoy_dataset *dataset, const ClassNames *own,
                                     const ClassNames *sorted, const ClassNames *given, int *new_labels,
                                     convoy_error *err) {
    int *places = new_labels + own->count;
    match_names(sorted, (const char *const *)given->items, (int)given->count, places);
    bool given_numbers = true, own_numbers = true;
    for (int64_t i = 0; i < given->count; i++)
        given_numbers &= cvy_name_number(given->items[i]) >= 0;
    for (int64_t i = 0; i < own->count; i++)
        own_numbers &= cvy_name_number(own->items[i]) >= 0;
    for (int64_t i = 0; i < own->count; i++) {
        int number = cvy_name_number(own->items[i]) < given->count ? cvy_name_number(own->items[i]) : UNKNOWN;
        new_labels[i] = places[cvy_class_names_find(sorted, own->items[i], strlen(own->items[i]))];
        /* Numbers that came as labels are places in a list of names, and "007" is the class "7". */
        if ((dataset->numbered && own_numbers && !given_numbers) ||
            (new_labels[i] == UNKNOWN && number >= 0 && cvy_name_number(given->items[number]) == number))
            new_labels[i] = number;
    }
    for (int64_t i = 0; i < dataset->samples.count; i++) {
        int label = dataset->samples.items[i].label;
        if (new_labels[label] == AMBIGUOUS)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the class '%s' is listed twice; give each class one line", own->items[label]);
        if (new_labels[label] == UNKNOWN)
            return refuse_unknown(dataset, new_labels, given, err);
    }
    return CONVOY_OK;
}

static convoy_status renumber(convoy_dataset *dataset, const char *const *names, int count,
                              convoy_error *err) {
    const char *const *old = (const char *const *)dataset->classes.items;
    ClassNames own = {0}, sorted = {0}, given = {0};
    int *new_labels = malloc((size_t)(3 * dataset->classes.count) * sizeof(int));
    bool copied = new_labels &&
                  cvy_class_names_copy(&own, old, dataset->classes.count, true, NULL) == CONVOY_OK &&
                  cvy_class_names_copy(&sorted, old, dataset->classes.count, true, NULL) == CONVOY_OK &&
                  cvy_class_names_copy(&given, names, count, true, NULL) == CONVOY_OK;
    cvy_class_names_sort(&sorted);
    convoy_status status =
        copied ? find_new_labels(dataset, &own, &sorted, &given, new_labels, err) : CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; status == CONVOY_OK && i < dataset->samples.count; i++)
        dataset->samples.items[i].label = new_labels[dataset->samples.items[i].label];
    cvy_class_names_release(&own);
    cvy_class_names_release(&sorted);
    cvy_class_names_release(&given);
    free(new_labels);
    return status;
}

convoy_status convoy_dataset_relabel(convoy_dataset *dataset, const char *const *names, int count,
                                     convoy_error *err) {
    if (count < 1)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "the list of class names is empty");
    bool same = count == dataset->classes.count;
    for (int i = 0; same && i < count; i++)
        same = strcmp(names[i], dataset->classes.items[i]) == 0;
    if (same)
        return CONVOY_OK;
    ClassNames given = {0};
    convoy_status status = cvy_class_names_copy(&given, names, count, false, err);
    if (status == CONVOY_OK && dataset->classes.count > 0)
        status = renumber(dataset, names, count, err);
    cvy_class_names_release(status == CONVOY_OK ? &dataset->classes : &given);
    CVY_TRY(status);
    dataset->classes = given;
    cvy_dataset_refresh_fingerprint(dataset);
    return CONVOY_OK;
}

convoy_status convoy_dataset_relabel_from_file(convoy_dataset *dataset, const char *path, convoy_error *err) {
    TextTable table;
    CVY_TRY(cvy_text_read(path, TEXT_LINES, &table, err));
    convoy_status status =
        table.fields.count > MAX_CLASSES
            ? CVY_FAIL(err, CONVOY_ERROR_INPUT, "it lists more than %d classes", MAX_CLASSES)
            : convoy_dataset_relabel(dataset, (const char *const *)table.fields.items,
                                     (int)table.fields.count, err);
    if (status != CONVOY_OK && err)
        cvy_error_set(err, status, "%s: %s", path, err->message);
    cvy_text_release(&table);
    return status;
}
