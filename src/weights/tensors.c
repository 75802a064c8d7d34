#include "weights/tensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "ir/model.h"
#include "models/stored_graph.h"
#include "weights/fit.h"
#include "weights/weights_file.h"

static TensorName slot_name(const Variable *variable, int slot) {
    TensorName name;
    if (slot == SLOT_VALUE)
        snprintf(name.text, sizeof name.text, "%s", variable->name);
    else if (slot == SLOT_AVERAGE)
        snprintf(name.text, sizeof name.text, OPTIMIZER_PREFIX "average.%s", variable->name);
    else
        snprintf(name.text, sizeof name.text, OPTIMIZER_PREFIX "%d.%s", slot - SLOT_OPTIMIZER0,
                 variable->name);
    return name;
}

/* A failure releases the other ranks, which would wait for this one. */
static convoy_status create_buffer(const LiveModel *live, float **values, convoy_error *err) {
    int64_t largest = 1;
    for (int i = 0; i < cvy_model_variable_count(live->model); i++)
        largest = cvy_max(largest, cvy_model_variable(live->model, i)->count);
    *values = malloc((size_t)largest * sizeof(float));
    return *values ? CONVOY_OK : cvy_ranks_fail_alone(live->world, CVY_OUT_OF_MEMORY(err), err);
}

convoy_status cvy_tensors_start(const LiveModel *live, const TensorFile *file, bool replaces_head,
                                const InitialRule *rule, convoy_error *err) {
    float *values;
    CVY_TRY(create_buffer(live, &values, err));
    WeightsMatch match = {0};
    convoy_status status = file ? cvy_weights_match(file, live->model, &match, err) : CONVOY_OK;
    for (int i = 0; status == CONVOY_OK && i < cvy_model_variable_count(live->model); i++) {
        if (!cvy_engine_holds(live->engine, i))
            continue;
        if (file && cvy_weights_give(&match, live->model, i, replaces_head))
            status = cvy_weights_read(file, &match, live->model, i, values, err);
        else
            cvy_initialize_variable(live->model, i, rule, values);
        if (status == CONVOY_OK)
            status = cvy_engine_write(live->engine, i, SLOT_VALUE, values, err);
    }
    cvy_weights_match_release(&match);
    free(values);
    return cvy_ranks_share_status(live->world, status, err);
}

static convoy_status read_slot(const TensorFile *checkpoint, const Variable *variable, int slot,
                               float *values, convoy_error *err) {
    TensorName name = slot_name(variable, slot);
    const StoredTensor *tensor = cvy_tensor_file_find(checkpoint, name.text);
    if (!tensor && slot == SLOT_AVERAGE) /* the average begins here */
        tensor = cvy_tensor_file_find(checkpoint, variable->name);
    if (!tensor || tensor->count != variable->count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s lacks tensor %s; resume with the run's own `momentum` and `freeze`",
                        checkpoint->path, name.text);
    return cvy_tensor_file_read(checkpoint, tensor, values, err);
}

convoy_status cvy_tensors_restore(const LiveModel *live, const TensorFile *checkpoint, convoy_error *err) {
    const convoy_model *model = live->model;
    float *values;
    CVY_TRY(create_buffer(live, &values, err));
    /* A rank that has failed still takes part in the broadcasts, so that all reach the end. */
    convoy_status status = CONVOY_OK, exchange = CONVOY_OK;
    for (int i = 0; i < cvy_model_variable_count(model); i++)
        for (int slot = SLOT_VALUE; exchange == CONVOY_OK && slot <= SLOT_AVERAGE; slot++) {
            const Variable *variable = cvy_model_variable(model, i);
            if (!cvy_engine_has_slot(live->engine, i, slot))
                continue;
            if (checkpoint && status == CONVOY_OK)
                status = read_slot(checkpoint, variable, slot, values, err);
            exchange = cvy_world_broadcast(live->world, values, variable->count * 4, 0, err);
            if (status == CONVOY_OK && exchange == CONVOY_OK && cvy_engine_holds(live->engine, i))
                status = cvy_engine_write(live->engine, i, slot, values, err);
        }
    free(values);
    return exchange == CONVOY_OK ? cvy_ranks_share_status(live->world, status, err) : exchange;
}

convoy_status cvy_tensors_fill_average(const LiveModel *live, bool swaps, convoy_error *err) {
    float *values, *averages = NULL;
    CVY_TRY(create_buffer(live, &values, err));
    convoy_status status = swaps ? create_buffer(live, &averages, err) : CONVOY_OK;
    for (int i = 0; status == CONVOY_OK && i < cvy_model_variable_count(live->model); i++) {
        if (!cvy_engine_has_slot(live->engine, i, SLOT_AVERAGE))
            continue;
        status = cvy_engine_read(live->engine, i, SLOT_VALUE, values, err);
        if (status == CONVOY_OK && swaps)
            status = cvy_engine_read(live->engine, i, SLOT_AVERAGE, averages, err);
        if (status == CONVOY_OK && swaps)
            status = cvy_engine_write(live->engine, i, SLOT_VALUE, averages, err);
        if (status == CONVOY_OK)
            status = cvy_engine_write(live->engine, i, SLOT_AVERAGE, values, err);
    }
    free(values);
    free(averages);
    return cvy_ranks_fail_alone(live->world, status, err);
}

/* Lists the tensors in the order of PyTorch's state_dict, and returns their number. */
static int64_t list_tensors(const LiveModel *live, int last_slot, StoredTensor *tensors, TensorName *names) {
    int64_t count = 0;
    for (int slot = SLOT_VALUE; slot <= last_slot; slot++)
        for (int i = 0; i < cvy_model_variable_count(live->model); i++) {
            const Variable *variable = cvy_model_variable(live->model, i);
            if (!cvy_engine_has_slot(live->engine, i, slot))
                continue;
            names[count] = slot_name(variable, slot);
            tensors[count] = (StoredTensor){.name = names[count].text, .rank = variable->rank};
            memcpy(tensors[count++].shape, variable->shape, sizeof variable->shape);
            names[count] = cvy_weights_counter_name(variable->name);
            if (variable->kind == VARIABLE_RUNNING_VARIANCE && slot == SLOT_VALUE && names[count].text[0]) {
                tensors[count] = (StoredTensor){.name = names[count].text, .type = STORED_I64};
                count++;
            }
        }
    return count;
}

enum { MOST_ENTRIES = 32 };

/* Writes all that comes before the fp32 data. */
static convoy_status begin_file(const Snapshot *snapshot, const char *path, const MetadataEntry *run,
                                TensorWriter *writer, convoy_error *err) {
    const LiveModel *live = &snapshot->live;
    char *class_names, *graph = NULL;
    CVY_TRY(cvy_weights_format_names((const char *const *)snapshot->class_names, snapshot->class_count,
                                     &class_names, err));
    convoy_status status = cvy_stored_graph_format(live->model, &graph, err);
    MetadataEntry metadata[MOST_ENTRIES] = {{"format", "pt"},
                                            {METADATA_VERSION, WEIGHTS_VERSION},
                                            {METADATA_CLASSES, class_names},
                                            {METADATA_GRAPH, graph},
                                            {METADATA_BUILTIN, live->model->is_builtin ? "true" : NULL},
                                            {METADATA_MODEL, convoy_model_name(live->model)}};
    int entries = 6;
    const convoy_options *options = snapshot->options;
    bool is_split = convoy_options_number(options, "val-split") > 0;
    metadata[entries++] =
        (MetadataEntry){METADATA_VAL_SPLIT, is_split ? convoy_options_text(options, "val-split") : "0"};
    metadata[entries++] =
        (MetadataEntry){METADATA_SPLIT_SEED, is_split ? convoy_options_text(options, "split-seed") : NULL};
    metadata[entries++] =
        (MetadataEntry){METADATA_SPLIT_RULE, is_split ? convoy_options_text(options, "split-rule") : NULL};
    for (const StoredOption *stored = cvy_stored_options; stored->key; stored++)
        metadata[entries++] =
            (MetadataEntry){stored->key, convoy_options_text(snapshot->options, stored->option)};
    for (int i = 0; run && run[i].key; i++)
        metadata[entries++] = run[i];

    size_t capacity = SLOT_COUNT * (size_t)cvy_model_variable_count(live->model) + 1;
    StoredTensor *tensors = calloc(capacity, sizeof *tensors);
    TensorName *names = calloc(capacity, sizeof *names);
    if (!tensors || !names)
        status = CVY_OUT_OF_MEMORY(err);
    int64_t count = 0;
    if (status == CONVOY_OK) {
        count = list_tensors(live, run ? SLOT_AVERAGE : SLOT_VALUE, tensors, names);
        status = cvy_safetensors_begin(path, tensors, count, metadata, entries, run != NULL, writer, err);
    }
    for (int64_t i = 0; status == CONVOY_OK && i < count; i++)
        if (tensors[i].type == STORED_I64)
            status = cvy_safetensors_append(writer, &snapshot->batches, sizeof snapshot->batches, err);
    free(names);
    free(tensors);
    free(graph);
    free(class_names);
    return status;
}

convoy_status cvy_tensors_save(const Snapshot *snapshot, const char *path, const MetadataEntry *run,
                               convoy_error *err) {
    const LiveModel *live = &snapshot->live;
    const convoy_model *model = live->model;
    float *values;
    CVY_TRY(create_buffer(live, &values, err));
    bool writes = cvy_world_info(live->world)->rank == 0;
    TensorWriter writer = {0};
    /* After a failed write rank 0 still takes part in the reads, so that all ranks reach the end. */
    convoy_status status = writes ? begin_file(snapshot, path, run, &writer, err) : CONVOY_OK;
    convoy_status exchange = CONVOY_OK;
    for (int slot = SLOT_VALUE; slot <= (run ? SLOT_AVERAGE : SLOT_VALUE); slot++)
        for (int i = 0; exchange == CONVOY_OK && i < cvy_model_variable_count(model); i++) {
            if (!cvy_engine_has_slot(live->engine, i, slot))
                continue;
            exchange = cvy_engine_read(live->engine, i, slot, values, err);
            if (writes && status == CONVOY_OK && exchange == CONVOY_OK)
                status =
                    cvy_safetensors_append(&writer, values, cvy_model_variable(model, i)->count * 4, err);
        }
    if (writes && status == CONVOY_OK && exchange == CONVOY_OK)
        status = cvy_safetensors_commit(&writer, err);
    cvy_atomic_abandon(&writer.file);
    free(values);
    return exchange == CONVOY_OK ? cvy_ranks_share_status(live->world, status, err) : exchange;
}
