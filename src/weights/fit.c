#include "weights/fit.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "weights/foreign_names.h"

#define EXPORT_IT "export the module with torch.onnx.export and give `model=FILE.onnx`"

enum { SHOWN_FAULTS = 3 };

TensorName cvy_weights_counter_name(const char *variance) {
    TensorName name = {""};
    if (cvy_name_ends_with(variance, "running_var"))
        snprintf(name.text, sizeof name.text, "%.*s" BATCH_COUNTER,
                 (int)(strlen(variance) - strlen("running_var")), variance);
    return name;
}

convoy_status cvy_weights_recognize(const TensorFile *file, const char **name, bool *fits,
                                    convoy_error *err) {
    const char *candidate;
    double best = 0.25;
    *name = NULL;
    for (int i = 0; best < 1 && (candidate = convoy_model_builtin_name(i)); i++) {
        convoy_model *model;
        if (convoy_model_create_named(candidate, 0, 1000, &model, NULL) != CONVOY_OK)
            continue;
        WeightsMatch match;
        convoy_status status = cvy_weights_match(file, model, &match, err);
        double share = match.fitting / fmax(match.fitting + match.faults, 1);
        *name = share > best ? candidate : *name;
        best = fmax(share, best);
        cvy_weights_match_release(&match);
        convoy_model_destroy(model);
        CVY_TRY(status);
    }
    *fits = best == 1;
    return CONVOY_OK;
}

static int classes_of(const WeightsMatch *match) {
    return match->head_rows == 1 ? 2 : match->head_rows;
}

convoy_status cvy_weights_count_classes(const TensorFile *file, const convoy_model *model, int *classes,
                                        convoy_error *err) {
    WeightsMatch match;
    convoy_status status = cvy_weights_match(file, model, &match, err);
    *classes = classes_of(&match);
    cvy_weights_match_release(&match);
    return status;
}

static void describe_faults(const WeightsMatch *match, const convoy_model *model, FILE *text) {
    int shown = 0;
    for (int i = 0;
         i < cvy_model_variable_count(model) && shown < SHOWN_FAULTS - (match->left_over_count > 0); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        const StoredTensor *tensor = match->tensors[i];
        if (cvy_match_fits(match, model, i) || cvy_match_is_in_head(model, i))
            continue;
        fputs(shown++ ? ", " : "", text);
        if (tensor)
            fprintf(text, "tensor %.100s has shape %s for %s", tensor->name,
                    cvy_shape_text(tensor->shape, tensor->rank).text,
                    cvy_shape_text(variable->shape, variable->rank).text);
        else
            fprintf(text, "it lacks tensor %s", variable->name);
    }
    for (int i = 0; i < match->left_over_count && shown < SHOWN_FAULTS; i++)
        fprintf(text, "%sit also holds tensor %.100s", shown++ ? ", " : "", match->left_over[i]->name);
    if (match->faults > shown)
        fprintf(text, ", and %d more differ", match->faults - shown);
}

static convoy_status refuse_body(const TensorFile *file, const convoy_model *model, const WeightsMatch *match,
                                 convoy_error *err) {
    char faults[600] = "";
    FILE *text = fmemopen(faults, sizeof faults - 1, "w");
    if (!text)
        return CVY_OUT_OF_MEMORY(err);
    describe_faults(match, model, text);
    fclose(text);
    const char *other;
    bool fits;
    CVY_TRY(cvy_weights_recognize(file, &other, &fits, err));
    if (fits)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s does not fit %s: %s; its tensors are those of `model=%s`", file->path,
                        convoy_model_name(model), faults, other);
    return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                    "%s does not fit %s: %s; no built-in network has its tensors, so " EXPORT_IT, file->path,
                    convoy_model_name(model), faults);
}

static convoy_status check_head(const TensorFile *file, const convoy_model *model, const WeightsMatch *match,
                                convoy_error *err) {
    const StoredTensor *first = match->head_layers[0], *second = match->head_layers[1];
    if (match->head == HEAD_ABSENT)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s holds the body of %s, but no classifier; `convoy train` gives it one", file->path,
                        convoy_model_name(model));
    if (match->head == HEAD_OTHER)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s has a head that %s lacks (%.100s %s%s%.100s), and weights do not say what lies between "
            "its layers; to run it, " EXPORT_IT ". `convoy train` replaces it",
            file->path, convoy_model_name(model), first->name, cvy_shape_text(first->shape, first->rank).text,
            second ? ", " : "", second ? second->name : "");
    if (classes_of(match) != convoy_model_classes(model) && match->head_rows != convoy_model_classes(model))
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s: tensor %.100s has shape %s, but %s has %d classes; check `classes`", file->path,
                        first->name, cvy_shape_text(first->shape, first->rank).text, convoy_model_name(model),
                        convoy_model_classes(model));
    return CONVOY_OK;
}

convoy_status cvy_weights_check(const TensorFile *file, const convoy_model *model, bool replaces_head,
                                const convoy_logger *logger, convoy_error *err) {
    WeightsMatch match;
    convoy_status status = cvy_weights_match(file, model, &match, err);
    if (status == CONVOY_OK && match.faults)
        status = refuse_body(file, model, &match, err);
    if (status == CONVOY_OK && !replaces_head)
        status = check_head(file, model, &match, err);
    if (status == CONVOY_OK && match.rival)
        cvy_log(logger, CONVOY_LOG_WARNING,
                "%s holds the network more than once; '%.*s*' is used, and '%.*s*' is not. Save that alone "
                "to use it",
                file->path, match.prefix_length, match.prefix, match.rival_length, match.rival);
    if (status == CONVOY_OK && !replaces_head && match.head_rows == 1 && convoy_model_classes(model) == 2)
        cvy_log(logger, CONVOY_LOG_INFO,
                "%s gives one logit, whose sigmoid is taken as the probability of the second of two classes",
                file->path);
    cvy_weights_match_release(&match);
    return status;
}

bool cvy_weights_give(const WeightsMatch *match, const convoy_model *model, int variable,
                      bool replaces_head) {
    return !replaces_head ||
           (!cvy_model_variable(model, variable)->is_head && cvy_match_fits(match, model, variable));
}

convoy_status cvy_weights_read(const TensorFile *file, const WeightsMatch *match, const convoy_model *model,
                               int variable, float *values, convoy_error *err) {
    const Variable *described = cvy_model_variable(model, variable);
    const StoredTensor *tensor = match->tensors[variable];
    /* A head may lack its bias. One logit z becomes the scores 0 and z, whose softmax is its sigmoid. */
    int64_t zeros = described->count - (tensor ? tensor->count : 0);
    memset(values, 0, (size_t)zeros * sizeof *values);
    if (!tensor)
        return CONVOY_OK;
    CVY_TRY(cvy_tensor_file_read(file, tensor, values + zeros, err));
    bool is_variance = described->kind == VARIABLE_RUNNING_VARIANCE;
    for (int64_t i = 0; i < described->count; i++)
        if (!isfinite(values[i]) || (is_variance && values[i] < 0))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: tensor %.200s holds %g; get a good copy",
                            file->path, tensor->name, values[i]);
    return CONVOY_OK;
}

int64_t cvy_weights_count_batches(const TensorFile *file) {
    for (int64_t i = 0; i < file->tensors.count; i++) {
        const StoredTensor *counter = &file->tensors.items[i];
        float count = 0;
        if (cvy_name_ends_with(counter->name, BATCH_COUNTER) && counter->count == 1 &&
            cvy_tensor_file_read(file, counter, &count, NULL) == CONVOY_OK)
            return count > 0 && count < 1e15f ? (int64_t)count : 0;
    }
    return 0;
}
