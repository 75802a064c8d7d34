/* Renumbering classes by their names, and holding out a share of each class. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/index/permutation.h"
#include "data/index/set.h"
#include "io/text.h"

enum { UNKNOWN = -1, AMBIGUOUS = -2 };

static convoy_status copy_names(const char *const *names, int64_t count, ClassNames *copy,
                                convoy_error *err) {
    for (int64_t i = 0; i < count; i++)
        CVY_TRY(cvy_class_names_add(copy, names[i], strlen(names[i]), err));
    return CONVOY_OK;
}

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

static bool is_number(const char *name) {
    return *name && !name[strspn(name, "0123456789")];
}

static convoy_status find_new_labels(const convoy_dataset *dataset, const ClassNames *sorted,
                                     const char *const *names, int count, int *new_labels,
                                     convoy_error *err) {
    int *places = new_labels + dataset->classes.count;
    match_names(sorted, names, count, places);
    bool in_order = dataset->store->listing.numbered, given_numbers = true;
    for (int i = 0; i < count; i++)
        given_numbers &= is_number(names[i]);
    for (int64_t i = 0; i < dataset->classes.count; i++)
        in_order &= !given_numbers && is_number(dataset->classes.items[i]);
    for (int64_t i = 0; i < dataset->classes.count; i++) {
        const char *name = dataset->classes.items[i];
        new_labels[i] = in_order ? (i < count ? (int)i : UNKNOWN)
                                 : places[cvy_class_names_find(sorted, name, strlen(name))];
    }
    for (int64_t i = 0; i < dataset->samples.count; i++) {
        int label = dataset->samples.items[i].label;
        const char *name = dataset->classes.items[label];
        if (new_labels[label] == AMBIGUOUS)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the class '%s' is listed twice; give each class one line", name);
        if (new_labels[label] == UNKNOWN)
            return CVY_FAIL(
                err, CONVOY_ERROR_INPUT,
                "the class '%s' of %s is not among the %d known classes ('%s' to '%s'); remove or rename "
                "it, or check --labels",
                name, *dataset->store->listing.root ? dataset->store->listing.root : "the shards", count,
                names[0], names[count - 1]);
    }
    return CONVOY_OK;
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
    bool has_labels = dataset->classes.count > 0;
    ClassNames sorted = {0}, given = {0};
    int *new_labels = malloc((size_t)(3 * dataset->classes.count + 1) * sizeof(int));
    convoy_status status = new_labels ? copy_names(names, count, &given, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        status =
            copy_names((const char *const *)dataset->classes.items, dataset->classes.count, &sorted, err);
    cvy_class_names_sort(&sorted);
    if (status == CONVOY_OK && has_labels)
        status = find_new_labels(dataset, &sorted, names, count, new_labels, err);
    if (status == CONVOY_OK) {
        for (int64_t i = 0; has_labels && i < dataset->samples.count; i++)
            dataset->samples.items[i].label = new_labels[dataset->samples.items[i].label];
        cvy_class_names_release(&dataset->classes);
        dataset->classes = given;
        given = (ClassNames){0};
        cvy_dataset_refresh_fingerprint(dataset);
    }
    cvy_class_names_release(&given);
    cvy_class_names_release(&sorted);
    free(new_labels);
    return status;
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

typedef struct {
    int64_t size, seen;
} ClassTally;

/* Each side keeps at least one image of every class that has two. */
static bool is_held_out(const char *class_name, ClassTally *tally, double fraction, uint64_t seed) {
    int64_t share = cvy_min(cvy_max(llround((double)tally->size * fraction), 1), tally->size - 1);
    uint64_t key = cvy_hash(cvy_hash(0, &seed, sizeof seed), class_name, strlen(class_name));
    return cvy_permute(key, tally->size, tally->seen++) < share;
}

static convoy_status move_share(convoy_dataset *dataset, double fraction, uint64_t seed, ClassTally *tallies,
                                convoy_dataset *part, convoy_error *err) {
    Entries *samples = &dataset->samples;
    bool can_spare = false;
    for (int64_t i = 0; i < samples->count; i++)
        can_spare |= ++tallies[samples->items[i].label].size > 1;
    if (!can_spare)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "--val-split needs a class with two images or more; give --val instead");
    CVY_TRY(
        copy_names((const char *const *)dataset->classes.items, dataset->classes.count, &part->classes, err));
    part->failures = calloc((size_t)samples->count, sizeof *part->failures);
    if (!part->failures || !CVY_RESERVE(part->samples, samples->count))
        return CVY_OUT_OF_MEMORY(err);
    int64_t kept = 0;
    for (int64_t i = 0; i < samples->count; i++) {
        Entry sample = samples->items[i];
        bool held = is_held_out(dataset->classes.items[sample.label], &tallies[sample.label], fraction, seed);
        convoy_dataset *owner = held ? part : dataset;
        int64_t place = held ? part->samples.count++ : kept++;
        owner->samples.items[place] = sample;
        if (dataset->failures[i]) {
            owner->failures[place] = atomic_exchange(&dataset->failures[i], NULL);
            dataset->failure_count--;
            owner->failure_count++;
        }
    }
    samples->count = kept;
    cvy_dataset_refresh_fingerprint(dataset);
    cvy_dataset_refresh_fingerprint(part);
    return CONVOY_OK;
}

convoy_status convoy_dataset_hold_out(convoy_dataset *dataset, double fraction, uint64_t seed,
                                      convoy_dataset **held_out, convoy_error *err) {
    *held_out = NULL;
    if (!(fraction > 0 && fraction < 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--val-split is %g; give a fraction between 0 and 1, such as 0.2", fraction);
    if (dataset->classes.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "images without classes cannot be split by class");
    convoy_dataset *part;
    CVY_TRY(cvy_dataset_create(dataset->store, &dataset->logger, &part, err));
    part->format = dataset->format;
    ClassTally *tallies = calloc((size_t)dataset->classes.count, sizeof *tallies);
    convoy_status status =
        tallies ? move_share(dataset, fraction, seed, tallies, part, err) : CVY_OUT_OF_MEMORY(err);
    free(tallies);
    if (status == CONVOY_OK)
        *held_out = part;
    else
        convoy_dataset_destroy(part);
    return status;
}
