/* Moves variables between the engine and files, through a buffer of one tensor. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "ir/model.h"
#include "train/ranks.h"
#include "train/trainer.h"
#include "train/weights_file.h"
#include "weights/initialize.h"

typedef struct {
    char text[NAME_CAPACITY + 32];
} TensorName;

static TensorName slot_name(const Variable *variable, int slot) {
    TensorName name;
    if (slot == SLOT_VALUE)
        snprintf(name.text, sizeof name.text, "%s", variable->name);
    else
        snprintf(name.text, sizeof name.text, OPTIMIZER_PREFIX "%d.%s", slot - SLOT_OPTIMIZER0,
                 variable->name);
    return name;
}

/* PyTorch's count of the batches that a batch norm has seen, which follows its running variance. */
static TensorName counter_name(const Variable *variance) {
    TensorName name;
    int prefix_length = (int)(strlen(variance->name) - strlen("running_var"));
    snprintf(name.text, sizeof name.text, "%.*s" BATCH_COUNTER, prefix_length, variance->name);
    return name;
}

static float *create_buffer(const convoy_model *model) {
    int64_t largest = 1;
    for (int i = 0; i < cvy_model_variable_count(model); i++)
        largest = cvy_max(largest, cvy_model_variable(model, i)->count);
    return malloc((size_t)largest * sizeof(float));
}

static convoy_status read_finite(const TensorFile *file, const Variable *variable, float *values,
                                 convoy_error *err) {
    CVY_TRY(cvy_safetensors_read(file, cvy_weights_find(file, variable->name), values, err));
    bool is_variance = variable->kind == VARIABLE_RUNNING_VARIANCE;
    for (int64_t i = 0; i < variable->count; i++)
        if (!isfinite(values[i]) || (is_variance && values[i] < 0))
            return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s is damaged: tensor %s holds %g; get a good copy",
                            file->path, variable->name, values[i]);
    return CONVOY_OK;
}

static int64_t read_batch_counter(const TensorFile *file, const convoy_model *model) {
    for (int i = 0; i < cvy_model_variable_count(model); i++) {
        const Variable *variable = cvy_model_variable(model, i);
        if (variable->kind != VARIABLE_RUNNING_VARIANCE)
            continue;
        const StoredTensor *counter = cvy_weights_find(file, counter_name(variable).text);
        float count = 0;
        if (counter && counter->count == 1)
            cvy_safetensors_read(file, counter, &count, NULL);
        return count > 0 && count < 1e15f ? (int64_t)count : 0;
    }
    return 0;
}

convoy_status cvy_tensors_start(convoy_trainer *trainer, convoy_error *err) {
    const Job *job = &trainer->job;
    const TensorFile *file = trainer->inputs.weights;
    InitialRule rule = {
        .seed = (uint64_t)convoy_options_integer(job->options, "seed"),
        .zeroes_residuals = convoy_options_flag(job->options, "zero-init-residual"),
        .head_std = cvy_options_has(job->options, "head-init-std")
                        ? convoy_options_number(job->options, "head-init-std")
                        : -1,
    };
    if (file)
        trainer->state.first_batches = read_batch_counter(file, job->model);
    float *values = create_buffer(job->model);
    convoy_status status = values ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    for (int i = 0; status == CONVOY_OK && i < cvy_model_variable_count(job->model); i++) {
        const Variable *variable = cvy_model_variable(job->model, i);
        if (!cvy_engine_holds(trainer->engine, i))
            continue;
        if (file && !(variable->is_head && trainer->inputs.replaces_head))
            status = read_finite(file, variable, values, err);
        else
            cvy_initialize_variable(job->model, i, &rule, values);
        if (status == CONVOY_OK)
            status = cvy_engine_write(trainer->engine, i, SLOT_VALUE, values, err);
    }
    free(values);
    CVY_TRY(cvy_ranks_share_status(trainer->world, status, err));
    return job->layout.replicas > 1 ? cvy_engine_broadcast(trainer->engine, err) : CONVOY_OK;
}

static convoy_status read_slot(const TensorFile *checkpoint, const Variable *variable, int slot,
                               float *values, convoy_error *err) {
    TensorName name = slot_name(variable, slot);
    const StoredTensor *tensor = cvy_safetensors_find(checkpoint, name.text);
    if (!tensor || tensor->count != variable->count)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s lacks tensor %s; resume with the run's own --momentum and --freeze",
                        checkpoint->path, name.text);
    return cvy_safetensors_read(checkpoint, tensor, values, err);
}

convoy_status cvy_tensors_restore(convoy_trainer *trainer, const TensorFile *checkpoint, convoy_error *err) {
    const convoy_model *model = trainer->job.model;
    float *values = create_buffer(model);
    if (!values)
        return cvy_trainer_fail_alone(trainer, CVY_OUT_OF_MEMORY(err), err);
    /* A rank that has failed still takes part in the broadcasts, so that all reach the end. */
    convoy_status status = CONVOY_OK, exchange = CONVOY_OK;
    for (int i = 0; i < cvy_model_variable_count(model); i++)
        for (int slot = SLOT_VALUE; exchange == CONVOY_OK && slot <= SLOT_OPTIMIZER1; slot++) {
            const Variable *variable = cvy_model_variable(model, i);
            if (!cvy_engine_has_slot(trainer->engine, i, slot))
                continue;
            if (checkpoint && status == CONVOY_OK)
                status = read_slot(checkpoint, variable, slot, values, err);
            exchange = cvy_world_broadcast(trainer->world, values, variable->count * 4, 0, err);
            if (status == CONVOY_OK && exchange == CONVOY_OK && cvy_engine_holds(trainer->engine, i))
                status = cvy_engine_write(trainer->engine, i, slot, values, err);
        }
    free(values);
    return exchange == CONVOY_OK ? cvy_ranks_share_status(trainer->world, status, err) : exchange;
}

static convoy_status format_class_names(const Inputs *inputs, char **text, convoy_error *err) {
    if (!inputs->named_classes)
        return CONVOY_OK;
    JsonWriter json = {0};
    cvy_json_begin_array(&json, NULL);
    for (int i = 0; i < inputs->named_classes; i++)
        cvy_json_put_string(&json, NULL, inputs->class_names.items[i]);
    cvy_json_end_array(&json);
    return cvy_json_finish(&json, text, err);
}

/* Lists the tensors in the order of PyTorch's state_dict, and returns their number. */
static int64_t list_tensors(const convoy_trainer *trainer, int last_slot, StoredTensor *tensors,
                            TensorName *names) {
    int64_t count = 0;
    for (int slot = SLOT_VALUE; slot <= last_slot; slot++)
        for (int i = 0; i < cvy_model_variable_count(trainer->job.model); i++) {
            const Variable *variable = cvy_model_variable(trainer->job.model, i);
            if (!cvy_engine_has_slot(trainer->engine, i, slot))
                continue;
            names[count] = slot_name(variable, slot);
            tensors[count] = (StoredTensor){.name = names[count].text, .rank = variable->rank};
            memcpy(tensors[count++].shape, variable->shape, sizeof variable->shape);
            if (variable->kind == VARIABLE_RUNNING_VARIANCE) {
                names[count] = counter_name(variable);
                tensors[count] = (StoredTensor){.name = names[count].text, .type = STORED_I64};
                count++;
            }
        }
    return count;
}

enum { MOST_RUN_ENTRIES = 8 };

/* Writes all that comes before the fp32 data. */
static convoy_status begin_file(const convoy_trainer *trainer, const char *path, const MetadataEntry *run,
                                int run_count, TensorWriter *writer, convoy_error *err) {
    const Job *job = &trainer->job;
    char *class_names = NULL;
    CVY_TRY(format_class_names(&trainer->inputs, &class_names, err));
    MetadataEntry metadata[3 + STORED_OPTION_COUNT + MOST_RUN_ENTRIES] = {
        {"format", "pt"}, {METADATA_VERSION, WEIGHTS_VERSION}, {METADATA_CLASSES, class_names}};
    int entries = 3;
    for (int i = 0; i < STORED_OPTION_COUNT; i++)
        metadata[entries++] = (MetadataEntry){
            cvy_stored_options[i].key, convoy_options_text(job->options, cvy_stored_options[i].option)};
    for (int i = 0; i < run_count && i < MOST_RUN_ENTRIES; i++)
        metadata[entries++] = run[i];

    size_t capacity = 3 * (size_t)cvy_model_variable_count(job->model);
    StoredTensor *tensors = calloc(capacity, sizeof *tensors);
    TensorName *names = calloc(capacity, sizeof *names);
    convoy_status status = tensors && names ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    int64_t count = 0;
    if (status == CONVOY_OK) {
        count = list_tensors(trainer, run ? SLOT_OPTIMIZER1 : SLOT_VALUE, tensors, names);
        status = cvy_safetensors_begin(path, tensors, count, metadata, entries, run != NULL, writer, err);
    }
    const RunState *state = &trainer->state;
    int64_t batches =
        state->first_batches + (job->request.freeze_body ? 0 : state->step - state->skipped_steps);
    for (int64_t i = 0; status == CONVOY_OK && i < count; i++)
        if (tensors[i].type == STORED_I64)
            status = cvy_safetensors_append(writer, &batches, sizeof batches, err);
    free(names);
    free(tensors);
    free(class_names);
    return status;
}

convoy_status cvy_tensors_save(convoy_trainer *trainer, const char *path, const MetadataEntry *run,
                               int run_count, convoy_error *err) {
    const convoy_model *model = trainer->job.model;
    float *values = create_buffer(model);
    if (!values)
        return cvy_trainer_fail_alone(trainer, CVY_OUT_OF_MEMORY(err), err);
    bool writes = trainer->rank == 0;
    TensorWriter writer = {0};
    /* After a failed write rank 0 still takes part in the reads, so that all ranks reach the end. */
    convoy_status status = writes ? begin_file(trainer, path, run, run_count, &writer, err) : CONVOY_OK;
    convoy_status exchange = CONVOY_OK;
    for (int slot = SLOT_VALUE; slot <= (run ? SLOT_OPTIMIZER1 : SLOT_VALUE); slot++)
        for (int i = 0; exchange == CONVOY_OK && i < cvy_model_variable_count(model); i++) {
            if (!cvy_engine_has_slot(trainer->engine, i, slot))
                continue;
            exchange = cvy_engine_read(trainer->engine, i, slot, values, err);
            if (writes && status == CONVOY_OK && exchange == CONVOY_OK)
                status =
                    cvy_safetensors_append(&writer, values, cvy_model_variable(model, i)->count * 4, err);
        }
    if (writes && status == CONVOY_OK && exchange == CONVOY_OK)
        status = cvy_safetensors_commit(&writer, err);
    cvy_atomic_abandon(&writer.file);
    free(values);
    return exchange == CONVOY_OK ? cvy_ranks_share_status(trainer->world, status, err) : exchange;
}

convoy_status convoy_trainer_save(convoy_trainer *trainer, const char *path, convoy_error *err) {
    if (trainer->is_stepping)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a step is running; finish it before saving");
    return cvy_tensors_save(trainer, path, NULL, 0, err);
}
