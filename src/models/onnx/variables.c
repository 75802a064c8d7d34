/* Initializers become the model's variables, under the names that PyTorch's state_dict gave them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "models/onnx/importer.h"

static bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), ending_length = strlen(ending);
    return length >= ending_length && strcmp(text + length - ending_length, ending) == 0;
}

static const char *node_metadata(const Importer *importer, const char *key) {
    return cvy_onnx_entry(importer->node->metadata, importer->node->n_metadata, key);
}

/* The newer exporter lists the modules around a node, and then the node: "['', 'head', 'head.fc', 'linear']".
 */
static bool name_by_module(const Importer *importer, const char *role, Variable *variable) {
    const char *scopes = node_metadata(importer, "pkg.torch.onnx.name_scopes"), *end = strrchr(scopes, ',');
    if (!role || !end || end - scopes < 4)
        return false;
    const char *start = memrchr(scopes, '\'', (size_t)(end - scopes - 1));
    int length = start ? (int)(end - start - 2) : 0;
    return length > 0 &&
           snprintf(variable->name, NAME_CAPACITY, "%.*s.%s", length, start + 1, role) < NAME_CAPACITY;
}

/* False where the name is not one that the exported module knows, for all we can tell. */
static bool name_variable(Importer *importer, Parameter parameter, Variable *variable) {
    Value *origin = (Value *)parameter.constant->origin;
    const char *name = origin ? origin->tensor.name : importer->node->output[0];
    bool is_own = origin && !origin->is_taken, is_made_up = strncmp(name, "onnx::", 6) == 0;
    bool is_folded = strstr(node_metadata(importer, "pkg.onnxscript.rewriter.rule_name"), "FuseBatchNorm") ||
                     (is_made_up && cvy_onnx_is(importer, "Conv"));
    importer->has_folded_norms |= is_folded;
    if (origin)
        origin->is_taken = true;
    if (!is_folded && !(is_own && parameter.role && ends_with(name, parameter.role)) &&
        name_by_module(importer, parameter.role, variable))
        return true;
    int length = origin ? snprintf(variable->name, NAME_CAPACITY, "%s", name)
                        : snprintf(variable->name, NAME_CAPACITY, "%s.%s", name,
                                   parameter.role ? parameter.role : "scale");
    bool is_temporary = !parameter.role && node_metadata(importer, "namespace")[0] && !strchr(name, '.');
    return is_own && length < NAME_CAPACITY && !is_made_up && !is_temporary;
}

convoy_status cvy_onnx_adopt(Importer *importer, const Parameter *parameters, int count) {
    convoy_model *model = importer->model;
    if (model->graph.out_of_memory)
        return CVY_OUT_OF_MEMORY(importer->err);
    if (model->mistake.status != CONVOY_OK)
        return REFUSE(importer, "cannot be built: %s", model->mistake.message);
    for (int i = 0; i < count; i++) {
        Variable *variable = &model->variables.items[model->variables.count - count + i];
        const Value *constant = parameters[i].constant, *origin = constant->origin;
        if (constant->tensor.count != variable->count)
            return REFUSE(importer, "has a tensor of %s, where %lld values are needed",
                          cvy_shape_text(constant->tensor.shape, constant->tensor.rank).text,
                          (long long)variable->count);
        /* A parameter of one value a channel keeps its own shape: [C], [C, 1, 1] or [1, C, 1, 1]. */
        bool is_matrix = variable->kind == VARIABLE_CONV_WEIGHT || variable->kind == VARIABLE_LINEAR_WEIGHT;
        if (!is_matrix && origin && origin->tensor.rank >= 1 && origin->tensor.rank <= 4) {
            variable->rank = origin->tensor.rank;
            for (int axis = 0; axis < 4; axis++)
                variable->shape[axis] = axis < variable->rank ? origin->tensor.shape[axis] : 1;
        }
        bool is_named = name_variable(importer, parameters[i], variable);
        if (!CVY_PUSH(importer->file->tensors, constant->tensor) ||
            !CVY_PUSH(importer->is_unnamed, !is_named))
            return CVY_OUT_OF_MEMORY(importer->err);
    }
    return CONVOY_OK;
}

void cvy_onnx_name_product(Importer *importer, convoy_tensor product, const Value *bias) {
    int64_t last = importer->model->variables.count - 1;
    if (product != importer->last_product || !importer->is_unnamed.items[last] || !bias->origin ||
        bias->origin->is_taken || importer->model->variables.items[last].kind != VARIABLE_LINEAR_WEIGHT)
        return;
    const char *name = bias->origin->tensor.name;
    if (ends_with(name, "bias"))
        importer->is_unnamed.items[last] =
            snprintf(importer->model->variables.items[last].name, NAME_CAPACITY, "%.*sweight",
                     (int)strlen(name) - 4, name) >= NAME_CAPACITY;
}

convoy_status cvy_onnx_bias(Importer *importer, size_t input, int64_t channels, Value **out) {
    CVY_TRY(cvy_onnx_constant(importer, input, out));
    if (!*out)
        return CONVOY_OK;
    const StoredTensor *tensor = &(*out)->tensor;
    /* Unoptimized, the newer exporter computes zeros for a layer that has no bias. */
    bool is_absent = !(*out)->origin;
    CVY_TRY(cvy_onnx_spend(importer, is_absent ? tensor->count : 0));
    for (int64_t i = 0; is_absent && i < tensor->count; i++)
        is_absent = cvy_stored_element(tensor, i) == 0;
    if (is_absent)
        *out = NULL;
    else if (tensor->count != channels || (tensor->rank && tensor->shape[tensor->rank - 1] != channels))
        return REFUSE(importer, "has a bias of %s; convoy takes one value for each of its %lld outputs",
                      cvy_shape_text(tensor->shape, tensor->rank).text, (long long)channels);
    return CONVOY_OK;
}

int cvy_onnx_per_channel(const Importer *importer, const Value *value, const Value *constant) {
    const StoredTensor *tensor = &constant->tensor;
    for (int own = tensor->rank - 1; own >= 0 && tensor->rank <= value->tensor.rank; own--) {
        int axis = own + value->tensor.rank - tensor->rank;
        if (tensor->shape[own] == tensor->count && value->tensor.shape[axis] == tensor->count &&
            cvy_onnx_has_channels_at(importer, value, axis))
            return axis;
    }
    return -1;
}

static int by_name(const void *a, const void *b) {
    const Variable *first = *(Variable *const *)a, *second = *(Variable *const *)b;
    int order = strcmp(first->name, second->name);
    return order ? order : (first > second) - (first < second);
}

/* A tensor that several nodes read becomes a variable of each, and all but the first get a number. */
static convoy_status make_names_differ(Importer *importer) {
    Variable *variables = importer->model->variables.items;
    size_t count = (size_t)importer->model->variables.count;
    Variable **sorted = cvy_tensor_file_allocate(importer->file, (int64_t)(count * sizeof *sorted));
    if (!sorted)
        return CVY_OUT_OF_MEMORY(importer->err);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &variables[i];
    qsort(sorted, count, sizeof *sorted, by_name);
    for (size_t i = count; i > 1; i--) {
        Variable *variable = sorted[i - 1];
        if (strcmp(sorted[i - 2]->name, variable->name) != 0)
            continue;
        size_t kept = strnlen(variable->name, NAME_CAPACITY - 12);
        snprintf(variable->name + kept, NAME_CAPACITY - kept, "~%d", (int)(variable - variables));
        importer->is_unnamed.items[variable - variables] = true;
    }
    return CONVOY_OK;
}

convoy_status cvy_onnx_finish_variables(Importer *importer) {
    CVY_TRY(make_names_differ(importer));
    TensorFile *file = importer->file;
    int64_t unnamed = 0;
    const char *first = NULL;
    for (int64_t i = 0; i < file->tensors.count; i++) {
        if (!(file->tensors.items[i].name =
                  cvy_tensor_file_text(file, "%s", importer->model->variables.items[i].name)))
            return CVY_OUT_OF_MEMORY(importer->err);
        if (importer->is_unnamed.items[i] && unnamed++ == 0)
            first = file->tensors.items[i].name;
    }
    const char *remedy = "export it with dynamo=False and do_constant_folding=False, or with optimize=False";
    if (importer->has_folded_norms)
        cvy_log(importer->logger, CONVOY_LOG_WARNING,
                "the batch norms of %s were folded into its convolutions. It scores the same and can be "
                "fine-tuned "
                "at a low `lr`, but its weights will not load back; to keep it whole, %s",
                file->path, remedy);
    else if (unnamed)
        cvy_log(importer->logger, CONVOY_LOG_WARNING,
                "%s has computed, shared or renamed tensors (%lld, first %s). Each trains as a parameter of "
                "its own, and will not load back by name; if the module has them by name, %s",
                file->path, (long long)unnamed, first, remedy);
    if (importer->has_mixed_momenta)
        cvy_log(importer->logger, CONVOY_LOG_WARNING,
                "the batch norms of %s differ in momentum, and convoy has one for all; choose it with "
                "`bn-momentum`",
                file->path);
    return CONVOY_OK;
}
