#include "models/stored_graph.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "io/json.h"
#include "models/builder.h"
#include "ops/op_table.h"

enum { GRAPH_VERSION = 1, MAX_SETTING = 1 << 24 };

/* The names in this file are the format: they stay, whatever the ops come to be called. */

typedef struct {
    const char *key; /* NULL ends a list */
    size_t offset;
    int32_t usual; /* which is not written */
    bool is_float;
} Setting;

#define AT(member) offsetof(Attributes, member)

static const Setting window_settings[] = {
    {"height", AT(window.height), 1},         {"width", AT(window.width), 1},
    {"stride_y", AT(window.stride_y), 1},     {"stride_x", AT(window.stride_x), 1},
    {"pad_top", AT(window.pad_top)},          {"pad_left", AT(window.pad_left)},
    {"pad_bottom", AT(window.pad_bottom)},    {"pad_right", AT(window.pad_right)},
    {"dilation_y", AT(window.dilation_y), 1}, {"dilation_x", AT(window.dilation_x), 1},
    {"groups", AT(window.groups), 1},         {"pooling", AT(window.pooling)},
    {"rounds_up", AT(window.rounds_up)},      {NULL},
};
_Static_assert(POOLING_COUNTS_PADDING == 1 && POOLING_ADAPTIVE == 2, "files hold these numbers");

static const Setting norm_settings[] = {{"epsilon", AT(norm.epsilon), .is_float = true}, {NULL}};
static const Setting slice_settings[] = {
    {"first", AT(slice.first_channel)}, {"count", AT(slice.channels)}, {NULL}};
static const Setting shuffle_settings[] = {{"groups", AT(transpose.rows)}, {NULL}};
static const Setting dropout_settings[] = {
    {"probability", AT(dropout.probability), .is_float = true}, {"per_image", AT(dropout.per_image)}, {NULL}};

typedef struct {
    const char *name;
    OpId op;
    const Setting *settings;
    Role second_input; /* ROLE_X for none */
    int variables;
} StoredOp;

static const StoredOp stored_ops[] = {
    {"conv", OP_CONV, window_settings, .variables = 1},
    {"bias", OP_BIAS, .variables = 1},
    {"batch_norm", OP_BATCH_NORM, norm_settings, .variables = 4},
    {"activate", OP_ACTIVATE},
    {"add", OP_ADD, NULL, ROLE_ADDEND},
    {"concat", OP_CONCAT, NULL, ROLE_TAIL},
    {"slice", OP_SLICE, slice_settings},
    {"max_pool", OP_MAX_POOL, window_settings},
    {"avg_pool", OP_AVG_POOL, window_settings},
    {"dropout", OP_DROPOUT, dropout_settings},
    {"layer_norm", OP_LAYER_NORM, norm_settings, .variables = 2},
    {"layer_scale", OP_LAYER_SCALE, .variables = 1},
    {"scale", OP_SCALE, NULL, ROLE_SCALE},
    {"flatten", OP_FLATTEN},
    {"shuffle", OP_SHUFFLE, shuffle_settings},
};

static const StoredOp *find_op(OpId op, const char *name) {
    for (int i = 0; i < CVY_COUNT_OF(stored_ops); i++)
        if (name ? strcmp(stored_ops[i].name, name) == 0 : stored_ops[i].op == op)
            return &stored_ops[i];
    return NULL;
}

/* False where the node has an attribute that no setting covers. */
static bool put_settings(JsonWriter *json, const Setting *setting, Attributes attributes) {
    for (; setting && setting->key; setting++) {
        int32_t *word = &attributes.words[setting->offset / sizeof *word];
        float number;
        memcpy(&number, word, sizeof number);
        if (*word != setting->usual)
            cvy_json_put_number(json, setting->key, setting->is_float ? (double)number : *word);
        *word = 0;
    }
    return memcmp(attributes.words, (Attributes){0}.words, sizeof attributes.words) == 0;
}

static void put_variables(JsonWriter *json, const Node *node, const Variable *first, int count) {
    cvy_json_begin_array(json, "variables");
    for (int i = 0; i < count; i++)
        cvy_json_put_string(json, NULL, first[i].name);
    cvy_json_end_array(json);
    if (node->op == OP_CONV)
        cvy_json_put_integer(json, "channels", first->shape[0]);
    if (first->rank != (node->op == OP_CONV ? 4 : 1))
        cvy_json_put_integer(json, "rank", first->rank);
    for (int axis = 1; node->op != OP_CONV && axis < first->rank; axis++)
        if (first->shape[axis] > 1)
            cvy_json_put_integer(json, "axis", axis);
    if (first->is_head)
        cvy_json_put_bool(json, "head", true);
    if (first->ends_residual_branch)
        cvy_json_put_bool(json, "ends_branch", true);
}

/* Feature maps are numbered by their nodes, from 1; the images are 0. */
static bool put_node(JsonWriter *json, const convoy_model *model, int64_t index, const int32_t *writers) {
    const Node *node = &model->graph.nodes.items[index];
    const StoredOp *op = find_op(node->op, NULL);
    if (!op)
        return false;
    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "op", op->name);
    if (index == 1 || node->layer != node[-1].layer)
        cvy_json_put_string(json, "layer", cvy_model_layer_name(model, node->layer));
    if (writers[node->operands[ROLE_X]] != index)
        cvy_json_put_integer(json, "x", writers[node->operands[ROLE_X]] - 1);
    if (op->second_input != ROLE_X)
        cvy_json_put_integer(json, "y", writers[node->operands[op->second_input]] - 1);
    if (node->op == OP_ACTIVATE)
        cvy_json_put_string(json, "function", cvy_activations[node->stages.activation].name);
    if (op->variables)
        put_variables(
            json, node,
            cvy_model_variable(model, cvy_graph_tensor(&model->graph, node->operands[ROLE_WEIGHT])->variable),
            op->variables);
    bool is_whole = put_settings(json, op->settings, node->attributes);
    cvy_json_end_object(json);
    return is_whole;
}

convoy_status cvy_stored_graph_format(const convoy_model *model, char **text, convoy_error *err) {
    Graph graph = model->graph;
    int32_t *writers = cvy_graph_writers(&graph);
    if (!writers)
        return CVY_OUT_OF_MEMORY(err);
    JsonWriter json = {0};
    cvy_json_begin_object(&json, NULL);
    cvy_json_put_integer(&json, "version", GRAPH_VERSION);
    cvy_json_put_string(&json, "name", model->name);
    cvy_json_put_integer(&json, "image_size", model->image_size);
    if (model->norm_momentum > 0)
        cvy_json_put_number(&json, "norm_momentum", model->norm_momentum);
    cvy_json_put_integer(&json, "scores", writers[model->scores] - 1);
    cvy_json_begin_array(&json, "nodes");
    int64_t index = 1;
    while (index < graph.nodes.count && put_node(&json, model, index, writers))
        index++;
    cvy_json_end_array(&json);
    cvy_json_end_object(&json);
    free(writers);
    if (index == graph.nodes.count)
        return cvy_json_finish(&json, text, err);
    cvy_json_discard(&json);
    return CVY_FAIL(err, CONVOY_ERROR_INTERNAL, "a %s of %s cannot be stored",
                    cvy_op_name(graph.nodes.items[index].op), model->name);
}

static bool is_true(const JsonValue *entry, const char *key) {
    const JsonValue *value = cvy_json_get(entry, key);
    return value && value->boolean;
}

static bool read_settings(const JsonValue *entry, const Setting *setting, Attributes *attributes) {
    for (; setting && setting->key; setting++) {
        double number = cvy_json_get_number(entry, setting->key, setting->usual);
        if (!(fabs(number) <= MAX_SETTING))
            return false;
        int32_t *word = &attributes->words[setting->offset / sizeof *word];
        *word = (int32_t)number;
        if (setting->is_float)
            memcpy(word, &(float){(float)number}, sizeof *word);
    }
    return true;
}

static bool name_variables(const JsonValue *entry, const Node *node, Variable *first, int count) {
    const JsonValue *names = cvy_json_get(entry, "variables");
    int64_t rank = cvy_json_get_integer(entry, "rank", 1), axis = cvy_json_get_integer(entry, "axis", 0);
    if (!names || names->count != count || rank > 4 || axis < 0 || axis >= rank)
        return false;
    for (int i = 0; i < count; i++) {
        if (!names->items[i].string || strlen(names->items[i].string) >= NAME_CAPACITY)
            return false;
        strcpy(first[i].name, names->items[i].string);
        if (node->op == OP_CONV)
            continue;
        first[i].rank = (int)rank;
        first[i].shape[0] = 1;
        first[i].shape[axis] = first[i].count;
    }
    first->ends_residual_branch = is_true(entry, "ends_branch");
    return true;
}

/* The result of a node that the model has already; 0 for any other number. */
static convoy_tensor map_at(const convoy_model *model, int64_t number) {
    const NodeList *nodes = &model->graph.nodes;
    return number >= 0 && number < nodes->count ? nodes->items[number].operands[ROLE_RESULT] : 0;
}

/* False for an entry that is not as we write them. The builder keeps its own mistakes. */
static bool add_node(convoy_model *model, const JsonValue *entry, int classes) {
    const StoredOp *op = find_op(OP_COUNT, cvy_json_get_string(entry, "op", ""));
    const char *layer = cvy_json_get_string(entry, "layer", NULL);
    Node node = {op ? op->op : OP_COUNT};
    if (!op || !read_settings(entry, op->settings, &node.attributes))
        return false;
    for (int kind = ACTIVATION_NONE + 1; node.op == OP_ACTIVATE && kind < ACTIVATION_COUNT; kind++)
        if (strcmp(cvy_activations[kind].name, cvy_json_get_string(entry, "function", "")) == 0)
            node.stages.activation = (uint8_t)kind;
    if (node.op == OP_ACTIVATE && !node.stages.activation)
        return false;
    node.operands[op->second_input] = map_at(model, cvy_json_get_integer(entry, "y", -1));
    node.operands[ROLE_X] = map_at(model, cvy_json_get_integer(entry, "x", model->graph.nodes.count - 1));
    if (layer)
        convoy_model_begin_layer(model, layer);
    const JsonValue *names = cvy_json_get(entry, "variables");
    char name[NAME_CAPACITY / 2]; /* for the builder's messages */
    snprintf(name, sizeof name, "%s",
             names && names->count && names->items[0].string ? names->items[0].string : op->name);
    NewVariables variables = {
        name, classes && is_true(entry, "head") ? classes : cvy_json_get_integer(entry, "channels", 0),
        cvy_json_get_integer(entry, "rank", 4) == 2};
    return !cvy_model_apply(model, node, variables) || !op->variables || model->graph.out_of_memory ||
           name_variables(entry, &node, model->variables.items + model->variables.count - op->variables,
                          op->variables);
}

static convoy_status build(const JsonValue *root, int image_size, int classes, convoy_model **model,
                           convoy_error *err) {
    const JsonValue *nodes = cvy_json_get(root, "nodes");
    int64_t version = cvy_json_get_integer(root, "version", 0);
    if (version != GRAPH_VERSION || !nodes)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "the stored network has version %lld, and this convoy reads %d; upgrade it",
                        (long long)version, GRAPH_VERSION);
    int64_t size = image_size ? image_size : cvy_json_get_integer(root, "image_size", 0);
    CVY_TRY(convoy_model_create(cvy_json_get_string(root, "name", "network"),
                                (int)cvy_min(cvy_max(size, 0), INT32_MAX), model, err));
    if (cvy_json_get(root, "norm_momentum"))
        convoy_model_set_norm_momentum(*model, cvy_json_get_number(root, "norm_momentum", 0));
    for (int64_t i = 0; i < nodes->count && (*model)->mistake.status == CONVOY_OK; i++)
        if (!add_node(*model, &nodes->items[i], classes))
            return CVY_FAIL(
                err, CONVOY_ERROR_INPUT,
                "node %lld of the stored network, a '%.40s', is damaged or from a later convoy; upgrade it",
                (long long)i + 1, cvy_json_get_string(&nodes->items[i], "op", ""));
    return convoy_model_finish(*model, map_at(*model, cvy_json_get_integer(root, "scores", -1)), err);
}

convoy_status cvy_stored_graph_build(const char *text, int image_size, int classes, convoy_model **out,
                                     convoy_error *err) {
    *out = NULL;
    JsonValue *root;
    convoy_error problem;
    if (cvy_json_parse(text, strlen(text), &root, &problem) != CONVOY_OK)
        return CVY_FAIL(err, problem.status,
                        "the stored network is damaged (%s); get a whole copy of the weights",
                        problem.message);
    convoy_status status = build(root, image_size, classes, out, err);
    cvy_json_destroy(root);
    if (status != CONVOY_OK) {
        convoy_model_destroy(*out);
        *out = NULL;
    }
    return status;
}
