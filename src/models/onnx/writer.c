/* A packed graph is the concatenation of packed graphs of one part each, so no tree of messages is built. */
#include "models/onnx/writer.h"

#include <stdlib.h>
#include <string.h>

#include "convoy/convoy.h"
#include "models/onnx/messages.h"

enum { IR_VERSION = 8, OPSET = 17, MOST_PARTS = 16, INLINE_BYTES = 2000 << 20 };
enum { KIND_FLOAT = 1, KIND_INT, KIND_TENSOR = 4, KIND_INTS = 7 };

typedef struct {
    ProtobufCBuffer base;
    FILE *stream;
} StreamBuffer;

static void append(ProtobufCBuffer *buffer, size_t size_bytes, const uint8_t *data) {
    fwrite(data, 1, size_bytes, ((StreamBuffer *)buffer)->stream);
}

static void pack(const OnnxWriter *writer, const ProtobufCMessage *message, FILE *stream) {
    if (writer->status == CONVOY_OK)
        protobuf_c_message_pack_to_buffer(message, &(StreamBuffer){{append}, stream}.base);
}

void cvy_onnx_writer_open(OnnxWriter *writer, const char *path, int64_t weight_bytes, convoy_error *err) {
    *writer = (OnnxWriter){.path = path, .err = err};
    char *beside = NULL;
    if (!(writer->graph = open_memstream(&writer->packed, &writer->packed_bytes)) ||
        asprintf(&beside, "%s.data", path) < 0) {
        writer->status = CVY_OUT_OF_MEMORY(err);
        return;
    }
    if (weight_bytes > INLINE_BYTES)
        writer->status = cvy_atomic_open(beside, &writer->external, err);
    free(beside);
    OnnxGraph graph = CVY__ONNX__GRAPH__INIT;
    graph.name = "convoy";
    pack(writer, &graph.base, writer->graph);
}

static OnnxName write_node(OnnxWriter *writer, OnnxNode node, const char *output) {
    OnnxName name;
    if (output)
        snprintf(name.text, sizeof name.text, "%s", output);
    else
        snprintf(name.text, sizeof name.text, "/%s_%d", node.op_type, ++writer->made_names);
    node.name = name.text;
    node.n_output = 1;
    node.output = (char *[]){name.text};
    OnnxGraph graph = CVY__ONNX__GRAPH__INIT;
    graph.n_node = 1;
    graph.node = (OnnxNode *[]){&node};
    pack(writer, &graph.base, writer->graph);
    return name;
}

static OnnxAttribute attribute_of(const char *name, int kind) {
    OnnxAttribute attribute = CVY__ONNX__ATTRIBUTE__INIT;
    attribute.name = (char *)name;
    attribute.has_type = true;
    attribute.type = kind;
    return attribute;
}

OnnxName cvy_onnx_write_node(OnnxWriter *writer, const char *op, const OnnxName *inputs,
                             const OnnxSetting *settings, const char *output) {
    OnnxAttribute attributes[MOST_PARTS], *pointers[MOST_PARTS];
    char *names[MOST_PARTS];
    OnnxNode node = CVY__ONNX__NODE__INIT;
    node.op_type = (char *)op;
    node.input = names;
    node.attribute = pointers;
    for (; inputs->text[0]; inputs++)
        names[node.n_input++] = (char *)inputs->text;
    for (; settings && settings->name; settings++, node.n_attribute++) {
        OnnxAttribute *attribute = pointers[node.n_attribute] = &attributes[node.n_attribute];
        *attribute = attribute_of(settings->name, settings->is_list ? KIND_INTS
                                                  : settings->count ? KIND_INT
                                                                    : KIND_FLOAT);
        attribute->has_f = attribute->type == KIND_FLOAT;
        attribute->f = settings->number;
        attribute->has_i = attribute->type == KIND_INT;
        attribute->i = settings->integers[0];
        attribute->n_ints = settings->is_list ? (size_t)settings->count : 0;
        attribute->ints = (int64_t *)settings->integers;
    }
    return write_node(writer, node, output);
}

static OnnxTensor tensor_of(int type, const int64_t *shape, int rank, const void *values) {
    OnnxTensor tensor = CVY__ONNX__TENSOR__INIT;
    tensor.has_data_type = tensor.has_raw_data = true;
    tensor.data_type = type;
    tensor.n_dims = (size_t)rank;
    tensor.dims = (int64_t *)shape;
    tensor.raw_data = (ProtobufCBinaryData){type == ONNX_FLOAT ? 4 : 8, (uint8_t *)values};
    for (int axis = 0; axis < rank; axis++)
        tensor.raw_data.len *= (size_t)shape[axis];
    return tensor;
}

static OnnxName write_constant(OnnxWriter *writer, OnnxTensor tensor) {
    OnnxAttribute value = attribute_of("value", KIND_TENSOR);
    value.t = &tensor;
    OnnxNode node = CVY__ONNX__NODE__INIT;
    node.op_type = "Constant";
    node.n_attribute = 1;
    node.attribute = (OnnxAttribute *[]){&value};
    return write_node(writer, node, NULL);
}

static OnnxEntry entry_of(const char *key, const char *value) {
    OnnxEntry entry = CVY__ONNX__ENTRY__INIT;
    entry.key = (char *)key;
    entry.value = (char *)value;
    return entry;
}

OnnxName cvy_onnx_write_floats(OnnxWriter *writer, const char *name, const int64_t *shape, int rank,
                               const float *values) {
    OnnxTensor tensor = tensor_of(ONNX_FLOAT, shape, rank, values);
    if (!name)
        return write_constant(writer, tensor);
    OnnxName given;
    snprintf(given.text, sizeof given.text, "%s", name);
    tensor.name = given.text;
    char offset[24], length[24];
    OnnxEntry entries[] = {entry_of("location", ""), entry_of("offset", offset), entry_of("length", length)};
    OnnxEntry *place[] = {&entries[0], &entries[1], &entries[2]};
    if (writer->external.stream && writer->status == CONVOY_OK) {
        char *slash = strrchr(writer->external.path, '/');
        entries[0].value = slash ? slash + 1 : writer->external.path;
        snprintf(offset, sizeof offset, "%lld", (long long)ftello(writer->external.stream));
        snprintf(length, sizeof length, "%zu", tensor.raw_data.len);
        writer->status =
            cvy_atomic_write(&writer->external, values, (int64_t)tensor.raw_data.len, writer->err);
        tensor.has_raw_data = false;
        tensor.has_data_location = tensor.data_location = 1;
        tensor.n_external_data = 3;
        tensor.external_data = place;
    }
    OnnxGraph graph = CVY__ONNX__GRAPH__INIT;
    graph.n_initializer = 1;
    graph.initializer = (OnnxTensor *[]){&tensor};
    pack(writer, &graph.base, writer->graph);
    return given;
}

OnnxName cvy_onnx_write_integers(OnnxWriter *writer, const int64_t *values, int count) {
    return write_constant(writer, tensor_of(ONNX_INT64, (int64_t[]){count}, 1, values));
}

void cvy_onnx_write_port(OnnxWriter *writer, const char *name, bool is_input, const int64_t *sizes,
                         int count) {
    Cvy__Onnx__Dimension dims[MOST_PARTS], *pointers[MOST_PARTS];
    for (int axis = 0; axis <= count; axis++) {
        cvy__onnx__dimension__init(pointers[axis] = &dims[axis]);
        dims[axis].has_value = axis > 0;
        dims[axis].value = axis > 0 ? sizes[axis - 1] : 0;
    }
    dims[0].parameter = "batch";
    Cvy__Onnx__Shape shape = {PROTOBUF_C_MESSAGE_INIT(&cvy__onnx__shape__descriptor), (size_t)count + 1,
                              pointers};
    Cvy__Onnx__TensorType tensor = {PROTOBUF_C_MESSAGE_INIT(&cvy__onnx__tensor_type__descriptor), true,
                                    ONNX_FLOAT, &shape};
    Cvy__Onnx__Type type = {PROTOBUF_C_MESSAGE_INIT(&cvy__onnx__type__descriptor), &tensor};
    OnnxPort port = {PROTOBUF_C_MESSAGE_INIT(&cvy__onnx__port__descriptor), (char *)name, &type};
    OnnxGraph graph = CVY__ONNX__GRAPH__INIT;
    graph.input = graph.output = (OnnxPort *[]){&port};
    *(is_input ? &graph.n_input : &graph.n_output) = 1;
    pack(writer, &graph.base, writer->graph);
}

static convoy_status write_model(OnnxWriter *writer, const MetadataEntry *metadata, int64_t metadata_count) {
    Cvy__Onnx__Opset opset = CVY__ONNX__OPSET__INIT;
    opset.has_version = true;
    opset.version = OPSET;
    OnnxEntry entries[MOST_PARTS], *pointers[MOST_PARTS];
    Cvy__Onnx__PackedModel model = CVY__ONNX__PACKED_MODEL__INIT;
    model.has_ir_version = model.has_graph = true;
    model.ir_version = IR_VERSION;
    model.producer_name = "convoy";
    model.producer_version = (char *)convoy_version();
    model.graph = (ProtobufCBinaryData){writer->packed_bytes, (uint8_t *)writer->packed};
    model.n_opset = 1;
    model.opset = (Cvy__Onnx__Opset *[]){&opset};
    model.metadata = pointers;
    for (int64_t i = 0; i < metadata_count && i < MOST_PARTS; i++) {
        entries[i] = entry_of(metadata[i].key, metadata[i].value);
        if (metadata[i].value)
            pointers[model.n_metadata++] = &entries[i];
    }
    AtomicFile file = {0};
    CVY_TRY(cvy_atomic_open(writer->path, &file, writer->err));
    pack(writer, &model.base, file.stream);
    convoy_status status =
        writer->external.stream ? cvy_atomic_commit(&writer->external, writer->err) : CONVOY_OK;
    if (status == CONVOY_OK)
        status = cvy_atomic_commit(&file, writer->err);
    cvy_atomic_abandon(&file);
    return status;
}

convoy_status cvy_onnx_writer_close(OnnxWriter *writer, const MetadataEntry *metadata,
                                    int64_t metadata_count) {
    if (writer->graph && (ferror(writer->graph) | fclose(writer->graph)) && writer->status == CONVOY_OK)
        writer->status = CVY_OUT_OF_MEMORY(writer->err);
    if (writer->status == CONVOY_OK)
        writer->status = write_model(writer, metadata, metadata_count);
    cvy_atomic_abandon(&writer->external);
    free(writer->packed);
    return writer->status;
}
