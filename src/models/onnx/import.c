/* From a graph to a model: its input, its initializers and its output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "models/onnx/importer.h"
#include "models/onnx/onnx.h"

/* Before 7, broadcasting had other rules. Later versions of our ops have only added types and attributes. */
enum { OLDEST_OPSET = 7, MAX_BATCH = 1 << 16, MAX_COMPUTED_ELEMENTS = 1 << 25, USUAL_IMAGE_SIZE = 224 };

static convoy_status read_initializers(Importer *importer, const OnnxGraph *graph) {
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const OnnxTensor *tensor = graph->initializer[i];
        Value *value = cvy_onnx_value(importer, tensor->name);
        if (!value || !importer->is_needed[value - importer->values])
            continue;
        *value = (Value){VALUE_CONSTANT, .is_integer = !cvy_onnx_type_is_float(tensor->data_type),
                         .origin = value};
        CVY_TRY(cvy_onnx_view(importer->file, tensor, &value->tensor, importer->err));
        value->tensor.name = tensor->name;
    }
    return CONVOY_OK;
}

static convoy_status start_model(Importer *importer, const OnnxGraph *graph) {
    const OnnxPort *port = NULL;
    Value *input = NULL;
    for (size_t i = 0; i < graph->n_input; i++) {
        Value *value = cvy_onnx_value(importer, graph->input[i]->name);
        if (!value || value->kind != VALUE_UNSET || !importer->is_needed[value - importer->values])
            continue;
        if (port)
            return REFUSE(importer,
                          "has several inputs, such as '%.100s' and '%.100s'; export it with the images as "
                          "its only one, and with export_params=True",
                          port->name, graph->input[i]->name);
        port = graph->input[i];
        input = value;
    }
    const Cvy__Onnx__Shape *shape =
        port && port->type && port->type->tensor ? port->type->tensor->shape : NULL;
    if (!shape || shape->n_dims != 4 || !cvy_onnx_type_is_float(port->type->tensor->element_type))
        return REFUSE(importer,
                      "has no input of floating-point images, [N, 3, H, W]; convoy takes image classifiers");
    int64_t sizes[4];
    for (int axis = 0; axis < 4; axis++)
        sizes[axis] = cvy_max(shape->dims[axis]->value, 0);
    int axis = sizes[1] != 3 && sizes[1] != 1 && (sizes[3] == 3 || sizes[3] == 1) ? 3 : 1;
    int64_t channels = sizes[axis] ? sizes[axis] : 3, height = sizes[axis == 1 ? 2 : 1],
            width = sizes[axis == 1 ? 3 : 2];
    if ((channels != 3 && channels != 1) || (height && width && height != width) || sizes[0] > MAX_BATCH)
        return REFUSE(importer, "takes inputs of %s; convoy takes square images of 3 channels or 1",
                      cvy_shape_text(sizes, 4).text);
    /* A batch of 1 is often written into the shapes, whatever the input says. What holds for one image is
     * then done to each. */
    importer->batch = cvy_max(sizes[0], 1);
    importer->has_free_size = !height && !width;
    int64_t size = height || width        ? cvy_max(height, width)
                   : importer->image_size ? importer->image_size
                                          : USUAL_IMAGE_SIZE;
    const char *slash = strrchr(importer->file->path, '/');
    CVY_TRY(convoy_model_create(slash ? slash + 1 : importer->file->path, (int)cvy_min(size, INT32_MAX),
                                &importer->model, importer->err));
    convoy_tensor images = convoy_model_input(importer->model);
    if (channels == 1) {
        cvy_log(importer->logger, CONVOY_LOG_INFO,
                "%s takes one channel, so of a colour image it sees the red", importer->file->path);
        images = convoy_model_slice(importer->model, images, 0, 1);
    }
    Value like = {.tensor = {.rank = 4, .shape = {importer->batch, size, size, size}}};
    *input = cvy_onnx_like(importer, &like, axis, images);
    return CONVOY_OK;
}

static convoy_status finish_model(Importer *importer, const OnnxGraph *graph) {
    Value *scores = cvy_onnx_value(importer, graph->output[0]->name);
    importer->node = NULL;
    if (!scores || !scores->map || !scores->maker)
        return REFUSE(importer, "does not compute its output from the images");
    const char *activation = cvy_onnx_activation(scores);
    if (scores->kind == VALUE_PROBABILITIES || (activation && strcmp(activation, "sigmoid") == 0)) {
        cvy_log(importer->logger, CONVOY_LOG_INFO,
                "the %.40s at the end of %s is left out, since convoy works on logits",
                scores->maker->op_type, importer->file->path);
        scores->kind = VALUE_MAP;
    }
    int axis = scores->tensor.rank - 1;
    while (axis > 1 && scores->tensor.shape[axis] == 1)
        axis--;
    if (axis < 0 || scores->tensor.shape[axis] * importer->batch != scores->tensor.count)
        return REFUSE(importer,
                      "has an output of %s, which is not one score a class; convoy takes image classifiers",
                      cvy_shape_text(scores->tensor.shape, scores->tensor.rank).text);
    importer->node = scores->maker;
    CVY_TRY(cvy_onnx_settle(importer, scores, axis));
    importer->node = NULL;
    if (graph->n_output > 1)
        cvy_log(importer->logger, CONVOY_LOG_WARNING, "%s has %zu outputs; only the first, '%.100s', is used",
                importer->file->path, graph->n_output, graph->output[0]->name);
    CVY_TRY(cvy_onnx_finish_variables(importer));
    convoy_error problem;
    return convoy_model_finish(importer->model, scores->map, &problem) == CONVOY_OK
               ? CONVOY_OK
               : REFUSE(importer, "is no classifier: %s", problem.message);
}

static convoy_status read_graph(TensorFile *file, void *context, convoy_error *err) {
    Importer *importer = context;
    importer->file = file;
    OnnxModel *message;
    CVY_TRY(cvy_onnx_parse(file, &message, err));
    const OnnxGraph *graph = message->graph;
    for (size_t i = 0; i < message->n_opset; i++)
        if (cvy_onnx_is_standard(message->opset[i]->domain))
            importer->opset = message->opset[i]->version;
    if (graph->n_output == 0)
        return cvy_onnx_damaged(file, "its graph has no output", err);
    CVY_TRY(cvy_onnx_list_values(importer, graph));
    cvy_onnx_mark_needed(importer, graph);
    CVY_TRY(cvy_onnx_check_ops(importer, graph));
    if (importer->opset < OLDEST_OPSET)
        return REFUSE(importer, "has opset %lld, and convoy reads %d and later; export it again",
                      (long long)importer->opset, OLDEST_OPSET);
    CVY_TRY(read_initializers(importer, graph));
    CVY_TRY(start_model(importer, graph));
    CVY_TRY(cvy_onnx_import_nodes(importer, graph));
    for (size_t i = 0; i < message->n_metadata; i++)
        if (!CVY_PUSH(file->metadata,
                      (MetadataEntry){message->metadata[i]->key, message->metadata[i]->value}))
            return CVY_OUT_OF_MEMORY(err);
    return finish_model(importer, graph);
}

convoy_status cvy_onnx_import(const char *path, int image_size, const convoy_logger *logger, OnnxNetwork *out,
                              convoy_error *err) {
    Importer importer = {
        .logger = logger, .err = err, .image_size = image_size, .elements_left = MAX_COMPUTED_ELEMENTS};
    convoy_status status = cvy_tensor_file_open(path, read_graph, &importer, &out->weights, err);
    free(importer.is_unnamed.items);
    if (status != CONVOY_OK)
        convoy_model_destroy(importer.model);
    out->has_free_size = importer.has_free_size;
    out->model = status == CONVOY_OK ? importer.model : NULL;
    return status;
}
