#include "commands/duplicates.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

enum { MOST_PRINTED = 10 };

typedef struct {
    uint64_t digest;
    int64_t sample;
    int split, label;
} DigestedFile;

static int by_digest(const void *left, const void *right) {
    const DigestedFile *a = left, *b = right;
    if (a->digest != b->digest)
        return a->digest < b->digest ? -1 : 1;
    return a->split != b->split ? a->split - b->split : (a->sample > b->sample) - (a->sample < b->sample);
}

static void report_group(Invocation *call, const DataInput *inputs, const DigestedFile *first,
                         const DigestedFile *end, bool prints) {
    cvy_json_begin_array(&call->result, NULL);
    for (const DigestedFile *file = first; file < end; file++) {
        char name[2 * PATH_MAX];
        convoy_dataset_name(inputs[file->split].dataset, file->sample, name, sizeof name);
        cvy_json_put_string(&call->result, NULL, name);
        if (prints && file - first < MOST_PRINTED)
            cvy_print(&call->console, "%-10s %s\n", file == first ? "identical:" : "", name);
    }
    cvy_json_end_array(&call->result);
}

convoy_status cvy_report_duplicates(Invocation *call, const DataInput *inputs, int count, convoy_error *err) {
    int64_t total = 0, leaks = 0, conflicts = 0;
    for (int split = 0; split < count; split++)
        total += convoy_dataset_describe(inputs[split].dataset).count;
    DigestedFile *files = malloc((size_t)(total + 1) * sizeof *files), *end = files;
    if (!files)
        return CVY_OUT_OF_MEMORY(err);
    for (int split = 0; split < count; split++) {
        const convoy_dataset *set = inputs[split].dataset;
        for (int64_t i = 0, images = convoy_dataset_describe(set).count; i < images; i++)
            if (!convoy_dataset_failure(set, i))
                *end++ =
                    (DigestedFile){convoy_dataset_digest(set, i), i, split, convoy_dataset_label(set, i)};
    }
    qsort(files, (size_t)(end - files), sizeof *files, by_digest);
    cvy_json_begin_array(&call->result, "duplicates");
    for (const DigestedFile *first = files, *next = files; first < end; first = next) {
        bool has_two_labels = false;
        for (; next < end && next->digest == first->digest; next++)
            has_two_labels |= next->label != first->label;
        bool has_two_splits = next[-1].split != first->split;
        if (has_two_splits || has_two_labels)
            report_group(call, inputs, first, next, leaks + conflicts < MOST_PRINTED);
        leaks += has_two_splits;
        conflicts += !has_two_splits && has_two_labels;
    }
    cvy_json_end_array(&call->result);
    if (leaks + conflicts > 0)
        cvy_print(&call->console,
                  "duplicates: %" PRId64 " in two splits, which flatters the score, and %" PRId64
                  " in two classes; keep one of each (--json lists all)\n",
                  leaks, conflicts);
    free(files);
    return CONVOY_OK;
}
