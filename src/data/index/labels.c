#include "data/index/labels.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

bool cvy_is_label_heading(const char *name) {
    return cvy_is_one_of(
        name, strlen(name),
        "label|labels|labelid|labelname|class|classes|classid|classname|classindex|classidx|classlabel|cls|"
        "category|categoryid|categoryname|target|y|wnid|synset|predictionstring|species|breed|diagnosis");
}

convoy_status cvy_label_by_index(convoy_dataset *set, convoy_error *err) {
    int64_t highest = 0;
    for (int64_t i = 0; i < set->samples.count; i++)
        highest = cvy_max(highest, set->samples.items[i].label);
    set->numbered = true;
    for (int label = 0; label <= highest; label++) {
        char name[16];
        CVY_TRY(cvy_class_names_add(&set->classes, name, (size_t)sprintf(name, "%d", label), err));
    }
    return CONVOY_OK;
}

/* Sorting whenever the list has doubled keeps it near the number of classes, however many samples there are.
 */
static convoy_status collect_texts(const Entries *samples, const char *texts, ClassNames *found,
                                   convoy_error *err) {
    for (int64_t i = 0, sorted = 0; i < samples->count; i++) {
        const char *text = texts + cvy_max(samples->items[i].label, 0);
        if (samples->items[i].label >= 0 &&
            cvy_class_names_find(&(ClassNames){found->items, sorted}, text, strlen(text)) < 0)
            CVY_TRY(cvy_class_names_add(found, text, strlen(text), err));
        if (found->count > 2 * sorted || i + 1 == samples->count) {
            cvy_class_names_sort(found);
            sorted = found->count;
        }
        if (sorted > MAX_CLASSES)
            return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                            "the labels name more than %d classes; check `label-column`", MAX_CLASSES);
    }
    return CONVOY_OK;
}

static int compare_numbers(const void *a, const void *b) {
    return cvy_name_number(*(char *const *)a) - cvy_name_number(*(char *const *)b);
}

/* `spellings` are the distinct texts, sorted; `composed` has each one's class name. */
static convoy_status number_samples(convoy_dataset *set, const char *texts, const ClassNames *spellings,
                                    const ClassNames *composed, bool as_indices, convoy_error *err) {
    ClassNames *classes = &set->classes;
    set->numbered = true;
    for (int64_t i = 0; i < composed->count; i++) {
        const char *name = composed->items[i];
        set->numbered &= cvy_name_number(name) >= 0 && (name[0] != '0' || !name[1]);
    }
    as_indices &= set->numbered;
    CVY_TRY(cvy_class_names_copy(classes, (const char *const *)composed->items,
                                 as_indices ? 0 : composed->count, false, err));
    cvy_class_names_sort(classes);
    if (set->numbered && classes->count > 1)
        qsort(classes->items, (size_t)classes->count, sizeof(char *), compare_numbers);
    for (int64_t i = 0; i < set->samples.count; i++) {
        Entry *sample = &set->samples.items[i];
        if (sample->label == NO_LABEL) {
            *sample = (Entry){OFFSET_NO_LABEL, 0, sample->name, sample->archive, 0};
            continue;
        }
        const char *text = texts + sample->label,
                   *name = composed->items[cvy_class_names_find(spellings, text, strlen(text))];
        if (as_indices)
            sample->label = cvy_name_number(name);
        else if (set->numbered)
            sample->label = (int32_t)((char **)bsearch(&name, classes->items, (size_t)classes->count,
                                                       sizeof name, compare_numbers) -
                                      classes->items);
        else
            sample->label = cvy_class_names_find(classes, name, strlen(name));
    }
    return as_indices ? cvy_label_by_index(set, err) : CONVOY_OK;
}

typedef struct {
    char *folded;
    const char *name;
} FoldedName;

static int compare_folded(const void *left, const void *right) {
    const FoldedName *a = left, *b = right;
    int order = strcmp(a->folded, b->folded);
    return order ? order : strcmp(a->name, b->name);
}

/* They stay apart, since "a" and "A" are two classes in a set of letters. */
convoy_status cvy_warn_of_lookalikes(const convoy_dataset *set, convoy_error *err) {
    int64_t count = set->numbered ? 0 : set->classes.count, made = 0, pairs = 0, first = 0;
    FoldedName *all = calloc((size_t)count + 1, sizeof *all);
    while (all && made < count && (all[made].folded = cvy_fold(set->classes.items[made]))) {
        all[made].name = set->classes.items[made];
        made++;
    }
    if (!all)
        return CVY_OUT_OF_MEMORY(err);
    qsort(all, (size_t)made, sizeof *all, compare_folded);
    for (int64_t i = 1; i < made; i++)
        if (strcmp(all[i - 1].folded, all[i].folded) == 0 && pairs++ == 0)
            first = i;
    if (pairs > 0)
        cvy_log(&set->logger, CONVOY_LOG_WARNING,
                "'%.80s' and '%.80s' are taken as two classes (%" PRId64
                " such pair%s); spell them alike if they are one",
                all[first - 1].name, all[first].name, pairs, pairs == 1 ? "" : "s");
    for (int64_t i = 0; i < made; i++)
        free(all[i].folded);
    free(all);
    return made == count ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

convoy_status cvy_label_by_text(convoy_dataset *set, const char *texts, bool as_indices, convoy_error *err) {
    ClassNames spellings = {0}, composed = {0};
    convoy_status status = collect_texts(&set->samples, texts, &spellings, err);
    if (status == CONVOY_OK)
        status =
            cvy_class_names_copy(&composed, (const char *const *)spellings.items, spellings.count, true, err);
    if (status == CONVOY_OK)
        status = number_samples(set, texts, &spellings, &composed, as_indices, err);
    cvy_class_names_release(&spellings);
    cvy_class_names_release(&composed);
    return status;
}
