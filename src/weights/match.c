#include "weights/match.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "weights/foreign_names.h"

/* The prefixes that are tried, and the tensors by which another library's body and head may differ from ours.
 */
enum { MOST_PREFIXES = 256, ANCHORS = 2, MOST_EXTRA_TENSORS = 16 };

static int64_t size_at(const StoredTensor *tensor, int axis) {
    return axis < tensor->rank ? tensor->shape[axis] : 1;
}

/* A 1x1 convolution is a linear layer, and a vector is one along whichever axis. */
static bool has_shape(const StoredTensor *tensor, const Variable *variable, int first_axis) {
    if (variable->kind != VARIABLE_CONV_WEIGHT && variable->kind != VARIABLE_LINEAR_WEIGHT)
        return tensor->count == variable->count;
    for (int axis = first_axis; axis < 4; axis++)
        if (size_at(tensor, axis) != variable->shape[axis])
            return false;
    return tensor->rank >= 2 && tensor->rank <= 4;
}

bool cvy_match_fits(const WeightsMatch *match, const convoy_model *model, int variable) {
    return match->tensors[variable] &&
           has_shape(match->tensors[variable], cvy_model_variable(model, variable), 0);
}

bool cvy_match_is_in_head(const convoy_model *model, int variable) {
    const Variable *described = cvy_model_variable(model, variable);
    /* Where the first layer is called fc1, such names say nothing. */
    return described->is_head ||
           (cvy_name_is_of_head(described->name) && !cvy_name_is_of_head(cvy_model_variable(model, 0)->name));
}

static const StoredTensor *find_under(const TensorFile *file, const char *prefix, int length,
                                      const char *name) {
    char full_name[1200];
    snprintf(full_name, sizeof full_name, "%.*s%s", length, prefix, name);
    const StoredTensor *tensor = cvy_tensor_file_find(file, full_name);
    if (tensor)
        return tensor;
    cvy_name_unwrap(full_name);
    return cvy_tensor_file_find(file, full_name);
}

static int count_under(const TensorFile *file, const convoy_model *model, const char *prefix, int length) {
    int count = 0;
    for (int i = 0; i < cvy_model_variable_count(model); i++) {
        const StoredTensor *tensor = find_under(file, prefix, length, cvy_model_variable(model, i)->name);
        count += tensor ? 1 + has_shape(tensor, cvy_model_variable(model, i), 0) : 0;
    }
    return count;
}

/* The prefix under which most of the model's names are found; of several such, the shortest. Returns whether
 * that is a fair part of them. */
static bool choose_prefix(const TensorFile *file, const convoy_model *model, WeightsMatch *match) {
    int best = count_under(file, model, "", 0), tried = 0, variables = cvy_model_variable_count(model);
    for (int i = 0; i < cvy_min(ANCHORS, variables) && tried == 0; i++) {
        char anchor[NAME_CAPACITY];
        strcpy(anchor, cvy_model_variable(model, i)->name);
        cvy_name_unwrap(anchor);
        for (int64_t t = 0; t < file->tensors.count && tried < MOST_PREFIXES; t++) {
            const StoredTensor *tensor = &file->tensors.items[t];
            int length = (int)(strlen(tensor->name) - strlen(anchor));
            if (!cvy_name_ends_with(tensor->name, anchor) || length == 0 ||
                cvy_name_is_bookkeeping(tensor->name) ||
                (tried && !has_shape(tensor, cvy_model_variable(model, i), 0)))
                continue;
            int count = count_under(file, model, tensor->name, length);
            bool wins = count > best || (count == best && length < match->prefix_length);
            if (count >= best) {
                match->rival = count > best ? NULL : wins ? match->prefix : tensor->name;
                match->rival_length = wins ? match->prefix_length : length;
            }
            if (wins) {
                best = count;
                match->prefix = tensor->name;
                match->prefix_length = length;
            }
            tried++;
        }
    }
    return best > variables / 2;
}

static void assign(WeightsMatch *match, const TensorFile *file, int variable, const StoredTensor *tensor) {
    match->tensors[variable] = tensor;
    if (tensor)
        match->is_used[tensor - file->tensors.items] = true;
}

/* What follows the first `length` bytes of the prefix in an unused tensor's name; NULL for any other tensor.
 */
static const char *unused_name(const WeightsMatch *match, const TensorFile *file, int64_t tensor,
                               int length) {
    const char *name = file->tensors.items[tensor].name;
    return !match->is_used[tensor] && strncmp(name, match->prefix, (size_t)length) == 0 &&
                   !cvy_name_is_bookkeeping(name + length)
               ? name + length
               : NULL;
}

/* Each variable takes the first tensor left that is of its kind and shape. */
static convoy_status bind_in_order(const TensorFile *file, const convoy_model *model,
                                   const ForeignLayout *layout, WeightsMatch *match, convoy_error *err) {
    const StoredTensor **left = calloc((size_t)file->tensors.count, sizeof *left);
    if (!left)
        return CVY_OUT_OF_MEMORY(err);
    int count = 0, variables = cvy_model_variable_count(model);
    for (int64_t t = 0; t < file->tensors.count; t++)
        if (unused_name(match, file, t, match->prefix_length))
            left[count++] = &file->tensors.items[t];
    if (abs(count - variables) > MOST_EXTRA_TENSORS)
        count = 0;
    cvy_foreign_sort(layout, left, (size_t)count);
    for (int i = 0; i < variables; i++) {
        const Variable *variable = cvy_model_variable(model, i);
        for (int t = 0; t < count && !variable->is_head && !match->tensors[i]; t++)
            if (!match->is_used[left[t] - file->tensors.items] && has_shape(left[t], variable, 0) &&
                cvy_foreign_is_kind(file, left[t], variable))
                assign(match, file, i, left[t]);
    }
    free(left);
    return CONVOY_OK;
}

static int head_variable(const convoy_model *model) {
    int i = 0;
    while (i + 1 < cvy_model_variable_count(model) && !cvy_model_variable(model, i)->is_head)
        i++;
    return i;
}

static bool is_of_head(const char *name, const Variable *head) {
    const char *dot = strrchr(head->name, '.');
    return name && (cvy_name_is_of_head(name) ||
                    (dot && strncmp(name, head->name, (size_t)(dot - head->name) + 1) == 0));
}

static void count_faults(const TensorFile *file, const convoy_model *model, WeightsMatch *match) {
    for (int i = 0; i < cvy_model_variable_count(model); i++)
        if (!cvy_match_is_in_head(model, i))
            ++*(cvy_match_fits(match, model, i) ? &match->fitting : &match->faults);
    const Variable *head = cvy_model_variable(model, head_variable(model));
    for (int64_t t = 0; t < file->tensors.count; t++) {
        const char *name = unused_name(match, file, t, match->prefix_length);
        bool is_rival = match->rival &&
                        strncmp(file->tensors.items[t].name, match->rival, (size_t)match->rival_length) == 0;
        if (!name || is_rival || is_of_head(name, head))
            continue;
        match->faults++;
        if (match->left_over_count++ < CVY_COUNT_OF(match->left_over))
            match->left_over[match->left_over_count - 1] = &file->tensors.items[t];
    }
}

/* Looks for a classifier among what is left under the first `length` bytes of the prefix. */
static void find_head(const TensorFile *file, const convoy_model *model, int length, WeightsMatch *match) {
    int first = head_variable(model);
    const Variable *head = cvy_model_variable(model, first);
    bool has_bias = first + 1 < cvy_model_variable_count(model) && head[1].is_head;
    const StoredTensor *weight = match->tensors[first], *bias = has_bias ? match->tensors[first + 1] : NULL;
    match->head_layers[0] = weight;
    int matrices = weight != NULL, vectors = bias != NULL;
    for (int64_t t = 0; t < file->tensors.count; t++) {
        const StoredTensor *tensor = &file->tensors.items[t];
        if (!is_of_head(unused_name(match, file, t, length), head))
            continue;
        if (tensor->rank >= 2 && matrices++ < 2)
            match->head_layers[matrices - 1] = tensor;
        if (tensor->rank < 2 && vectors++ == 0)
            bias = tensor;
    }
    weight = match->head_layers[0];
    bool fits = matrices == 1 && vectors <= has_bias && has_shape(weight, head, 1) && weight->shape[0] >= 1 &&
                weight->shape[0] <= INT32_MAX && (!bias || bias->count == weight->shape[0]);
    for (int i = 0; i < cvy_model_variable_count(model); i++)
        if (cvy_match_is_in_head(model, i) && !cvy_model_variable(model, i)->is_head)
            fits &= cvy_match_fits(match, model, i);
    match->head = fits ? HEAD_FITS : matrices ? HEAD_OTHER : HEAD_ABSENT;
    match->head_rows = fits ? (int)weight->shape[0] : 0;
    if (fits)
        assign(match, file, first, weight);
    if (fits && has_bias)
        assign(match, file, first + 1, bias);
}

convoy_status cvy_weights_match(const TensorFile *file, const convoy_model *model, WeightsMatch *match,
                                convoy_error *err) {
    int variables = cvy_model_variable_count(model);
    *match = (WeightsMatch){calloc((size_t)variables, sizeof *match->tensors),
                            calloc((size_t)file->tensors.count + 1, sizeof(bool)), ""};
    if (!match->tensors || !match->is_used)
        return CVY_OUT_OF_MEMORY(err);
    const StoredTensor *first = NULL;
    const ForeignLayout *layout = choose_prefix(file, model, match) ? NULL : cvy_foreign_layout(file, &first);
    if (layout) {
        *match =
            (WeightsMatch){match->tensors, match->is_used, first->name,
                           (int)(strlen(first->name) - strlen(layout->first_tensor)), .is_by_order = true};
        CVY_TRY(bind_in_order(file, model, layout, match, err));
    }
    for (int i = 0; !layout && i < variables; i++)
        assign(match, file, i,
               find_under(file, match->prefix, match->prefix_length, cvy_model_variable(model, i)->name));

    /* A module that holds a backbone has its classifier beside it. */
    find_head(file, model, match->prefix_length, match);
    const char *dot =
        match->prefix_length ? memrchr(match->prefix, '.', (size_t)match->prefix_length - 1) : NULL;
    if (match->head == HEAD_ABSENT && match->prefix_length)
        find_head(file, model, dot ? (int)(dot - match->prefix) + 1 : 0, match);

    count_faults(file, model, match);
    return CONVOY_OK;
}

void cvy_weights_match_release(WeightsMatch *match) {
    free(match->tensors);
    free(match->is_used);
    *match = (WeightsMatch){0};
}
