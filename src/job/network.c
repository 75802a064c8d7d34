#include "job/network.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/model.h"
#include "models/onnx/onnx.h"
#include "models/stored_graph.h"
#include "weights/fit.h"
#include "weights/foreign_names.h"
#include "weights/hub.h"
#include "weights/weights_file.h"

#define EXPORT_IT "export it with torch.onnx.export, and give `model=FILE.onnx`"

static bool is_given(const JobSetup *job, const char *option) {
    return cvy_options_origin(job->options, option) < ORIGIN_RECIPE;
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static convoy_status open_file(JobSetup *job, const char *path, TensorFile **out, convoy_error *err) {
    return cvy_weights_open(path, (int)convoy_options_integer(job->options, "image-size"), &job->notes, out,
                            err);
}

static convoy_status suggest_options(JobSetup *job, const TensorFile *file, convoy_error *err) {
    for (const StoredOption *stored = cvy_stored_options; stored->key; stored++) {
        const char *value = cvy_tensor_file_metadata(file, stored->key);
        convoy_error problem;
        /* A flag that was off is no reason to override a recipe. */
        if (value && strcmp(value, "false") != 0 &&
            cvy_options_suggest(job->options, stored->option, value, &problem))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s has damaged metadata: %s", file->path,
                            problem.message);
    }
    const char *model = cvy_tensor_file_metadata(file, METADATA_MODEL);
    return model ? cvy_options_suggest(job->options, "model", model, err) : CONVOY_OK;
}

static convoy_status take_graph(JobSetup *job, const TensorFile *file, convoy_error *err) {
    job->graph = strdup(cvy_tensor_file_metadata(file, METADATA_GRAPH));
    return job->graph ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

/* The network of one file, for the weights of another. */
static convoy_status take_onnx_graph(JobSetup *job, const char *path, convoy_error *err) {
    TensorFile *file;
    convoy_status status = open_file(job, path, &file, err);
    if (status == CONVOY_OK)
        status = take_graph(job, file, err);
    const char *size = status == CONVOY_OK ? cvy_tensor_file_metadata(file, METADATA_IMAGE_SIZE) : NULL;
    if (size && !is_given(job, "image-size"))
        status = cvy_options_suggest(job->options, "image-size", size, err);
    job->keeps_model_path = true;
    cvy_tensor_file_close(file);
    return status;
}

/* A built-in network, but for the epsilon of its batch norms. */
static convoy_status take_variant(JobSetup *job, const char *name, const char *epsilon, convoy_error *err) {
    convoy_model *model;
    CVY_TRY(convoy_model_create_named(name, 0, 1000, &model, err));
    for (int64_t i = 0; i < model->graph.nodes.count; i++)
        if (model->graph.nodes.items[i].op == OP_BATCH_NORM)
            model->graph.nodes.items[i].attributes.norm.epsilon =
                (float)cvy_option_read_number(epsilon, NULL);
    convoy_status status = cvy_stored_graph_format(model, &job->graph, err);
    convoy_model_destroy(model);
    return status;
}

static convoy_status recognize(JobSetup *job, convoy_error *err) {
    const TensorFile *file = job->weights;
    const char *name, *foreign = cvy_tensor_file_metadata(file, METADATA_FOREIGN);
    if (foreign)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s is of a %.100s that no built-in network computes; " EXPORT_IT, file->path,
                        foreign);
    bool fits;
    CVY_TRY(cvy_weights_recognize(file, &name, &fits, err));
    if (!name)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s has the tensors of no built-in network (the first is %.200s); " EXPORT_IT,
                        file->path, file->tensors.items[0].name);
    const ForeignLayout *layout = cvy_foreign_layout(file, &(const StoredTensor *){NULL});
    if (fits && layout && layout->is_ambiguous)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "%s has tensors that several of %s's networks share; put its config.json beside it as "
            "model.safetensors or pytorch_model.bin, or if it is that network give `model=%s`",
            file->path, layout->library, name);
    if (fits)
        cvy_log(&job->notes, CONVOY_LOG_INFO, "%s has the tensors of %s", file->path, name);
    if (fits && !is_given(job, "mean") &&
        (strcmp(name, "googlenet") == 0 || strcmp(name, "inception_v3") == 0))
        cvy_log(&job->notes, CONVOY_LOG_WARNING,
                "if these are torchvision's pretrained weights, or others trained with transform_input, give "
                "`mean=0.5` and `std=0.5`");
    /* Where it only comes near, the check of the weights says how it differs. */
    return cvy_options_suggest(job->options, "model", name, err);
}

/* Opens the weights, and passes what they state on to the options, where it yields to the user's. With
 * `chooses_model`, also settles the network; a file that names none is recognized by its tensors. */
static convoy_status choose(JobSetup *job, bool chooses_model, convoy_error *err) {
    convoy_options *options = job->options;
    const char *model = convoy_options_text(options, "model");
    bool names_onnx = chooses_model && cvy_is_onnx_path(model);
    if (names_onnx)
        CVY_TRY(cvy_options_suggest(options, "weights", model, err));
    const char *path = convoy_options_text(options, "weights");
    if (!path)
        return CONVOY_OK;
    CVY_TRY(open_file(job, path, &job->weights, err));
    const TensorFile *file = job->weights;
    CVY_TRY(suggest_options(job, file, err));
    if (!chooses_model)
        return CONVOY_OK;
    if (!is_given(job, "model"))
        return recognize(job, err);

    model = convoy_options_text(options, "model");
    const char *saved = cvy_tensor_file_metadata(file, METADATA_MODEL);
    const char *epsilon = cvy_tensor_file_metadata(file, METADATA_NORM_EPSILON);
    bool is_typed = cvy_options_origin(options, "model") == ORIGIN_SET;
    bool is_saved = saved && strcmp(saved, model) == 0;
    /* A resumed run names its network as the weights do, and its ONNX file may be gone. */
    if (names_onnx && !is_same_file(model, path) && (!is_saved || (is_typed && access(model, F_OK) == 0)))
        return take_onnx_graph(job, model, err);
    if ((is_saved || names_onnx) && cvy_tensor_file_metadata(file, METADATA_GRAPH) &&
        !cvy_tensor_file_metadata(file, METADATA_BUILTIN))
        return take_graph(job, file, err);
    if (is_saved && epsilon)
        return take_variant(job, model, epsilon, err);
    saved = saved ? saved : cvy_tensor_file_metadata(file, METADATA_FOREIGN);
    if (saved && !is_saved)
        cvy_log(&job->notes, CONVOY_LOG_WARNING, "%s was saved from %.100s, but `model` is %s", file->path,
                saved, model);
    return CONVOY_OK;
}

convoy_status cvy_job_configure(JobSetup *job, bool chooses_model, convoy_error *err) {
    CVY_TRY(choose(job, chooses_model, err));
    cvy_config_parse(job->options, &job->config);
    job->asked = malloc(sizeof *job->asked);
    if (!job->asked)
        return CVY_OUT_OF_MEMORY(err);
    *(Config *)job->asked = job->config;
    return CONVOY_OK;
}

convoy_status cvy_network_build(const JobSetup *job, int image_size, int classes, convoy_model **out,
                                convoy_error *err) {
    return job->graph
               ? cvy_stored_graph_build(job->graph, image_size, classes, out, err)
               : convoy_model_create_named(job->config.model, image_size, classes ? classes : 1000, out, err);
}

static convoy_status set_dropouts(convoy_model *model, bool per_image, double rate, convoy_error *err) {
    Node *nodes = model->graph.nodes.items, *end = nodes + model->graph.nodes.count;
    double own = model->drop_path;
    int count = 0;
    for (const Node *node = nodes; node < end; node++)
        if (node->op == OP_DROPOUT && node->attributes.dropout.per_image == per_image)
            own = fmax(own, node->attributes.dropout.probability), count++;
    if (rate > 0 && !count)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s has no %s to set; leave `%s` out", model->name,
                        per_image ? "stochastic depth" : "dropout", per_image ? "drop-path" : "dropout");
    for (Node *node = nodes; node < end && !isnan(rate); node++)
        if (node->op == OP_DROPOUT && node->attributes.dropout.per_image == per_image)
            node->attributes.dropout.probability =
                (float)(per_image && own > 0 ? rate * node->attributes.dropout.probability / own : rate);
    return CONVOY_OK;
}

convoy_status cvy_job_set_model(JobSetup *job, const convoy_model *model, convoy_error *err) {
    Config *config = &job->config;
    if (!model) {
        convoy_model *made;
        CVY_TRY(cvy_network_build(job, config->image_size, config->classes, &made, err));
        convoy_model_destroy(job->own_model);
        model = job->own_model = made;
        CVY_TRY(set_dropouts(made, false, config->dropout, err));
        CVY_TRY(set_dropouts(made, true, config->drop_path, err));
    } else if (!isnan(config->dropout) || !isnan(config->drop_path)) {
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "a model that was built by hand keeps its own rates; leave `dropout` and `drop-path` out");
    }
    if (model->norm_momentum > 0 && !CVY_GIVEN(job->asked, bn_momentum))
        config->bn_momentum = model->norm_momentum;
    job->model = job->request.model = model;
    job->layout.layer_count = cvy_model_layer_count(model);
    config->classes = job->layout.classes = convoy_model_classes(model);
    config->image_size = job->layout.image_size = convoy_model_image_size(model);
    job->layout.model = convoy_model_name(model);
    config->model = job->keeps_model_path ? config->model : job->layout.model;
    return CONVOY_OK;
}
