#include "records/record.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "io/file.h"

void cvy_record_begin(JsonWriter *record, const char *kind) {
    char now_text[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(now_text, sizeof now_text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    cvy_json_begin_object(record, NULL);
    cvy_json_put_integer(record, "format_version", RECORD_FORMAT_VERSION);
    cvy_json_put_string(record, "kind", kind);
    cvy_json_put_string(record, "convoy_version", convoy_version());
    cvy_json_put_string(record, "time", now_text);
}

static void put_list(JsonWriter *record, const char *key, const char *text) {
    cvy_json_begin_array(record, key);
    for (const char *item = text; item; item = strchr(item, ',')) {
        item += *item == ',';
        cvy_json_put_number(record, NULL, strtod(item, NULL));
    }
    cvy_json_end_array(record);
}

static void put_option(JsonWriter *record, const convoy_options *options, const convoy_option *option) {
    const char *name = option->name;
    char key[64];
    snprintf(key, sizeof key, "%s", name);
    for (char *at = key; (at = strchr(at, '-'));)
        *at = '_';
    switch (option->type) {
    case CONVOY_OPTION_FLAG:
        cvy_json_put_bool(record, key, convoy_options_flag(options, name));
        break;
    case CONVOY_OPTION_INTEGER:
    case CONVOY_OPTION_BYTES:
        cvy_json_put_integer(record, key, convoy_options_integer(options, name));
        break;
    case CONVOY_OPTION_NUMBER:
        cvy_json_put_number(record, key, convoy_options_number(options, name));
        break;
    case CONVOY_OPTION_INTEGERS:
    case CONVOY_OPTION_NUMBERS:
        if (convoy_options_list(options, name, NULL, 0) > 0)
            put_list(record, key, convoy_options_text(options, name));
        else /* a word in its place */
            cvy_json_put_string(record, key, convoy_options_text(options, name));
        break;
    default:
        cvy_json_put_string(record, key, convoy_options_text(options, name));
    }
}

void cvy_record_config(JsonWriter *record, const convoy_options *options, unsigned tasks) {
    cvy_json_begin_object(record, "config");
    const convoy_option *option;
    for (int i = 0; (option = convoy_option_at(i)); i++)
        if (option->tasks & tasks && convoy_options_text(options, option->name))
            put_option(record, options, option);
    cvy_json_end_object(record);
}

void cvy_record_machine(JsonWriter *record, const convoy_system *system) {
    cvy_json_put_string(record, "host", system->host);
    cvy_json_put_string(record, "os", system->os);
    cvy_json_put_string(record, "processor", system->processor);
    cvy_json_put_string(record, "isa", system->isa);
    cvy_json_put_integer(record, "cores", system->cores);
    cvy_json_put_integer(record, "online_cores", system->online_cores);
    cvy_json_put_integer(record, "total_memory_bytes", system->total_memory_bytes);
    cvy_json_put_integer(record, "available_memory_bytes", system->available_memory_bytes);
    cvy_json_begin_array(record, "backends");
    for (int i = 0; i < system->backend_count; i++)
        if (system->backends[i].usable)
            cvy_json_put_string(record, NULL, system->backends[i].name);
    cvy_json_end_array(record);
    cvy_json_begin_array(record, "features");
    for (int i = 0; i < system->feature_count; i++)
        if (system->features[i].built_in)
            cvy_json_put_string(record, NULL, system->features[i].name);
    cvy_json_end_array(record);
    cvy_json_begin_object(record, "facts");
    for (int i = 0; i < system->fact_count; i++)
        cvy_json_put_string(record, system->facts[i].key, system->facts[i].value);
    cvy_json_end_object(record);
}

void cvy_record_system(JsonWriter *record, const convoy_options *options, const convoy_cluster *cluster) {
    convoy_system system;
    convoy_system_describe(options, &system);
    cvy_json_begin_object(record, "system");
    cvy_record_machine(record, &system);
    if (cluster) {
        const convoy_cluster_info *info = convoy_cluster_describe(cluster);
        cvy_json_put_integer(record, "ranks", info->size);
        cvy_json_put_integer(record, "nodes", info->node_count);
        cvy_json_put_string(record, "mpi_library", info->library);
        cvy_json_put_string(record, "mpi_transport", info->transport);
    }
    cvy_json_end_object(record);
}

/* More would make a record large, and too fine to draw. */
enum { MOST_RECORDED_TURNS = 1024 };

static void put_timeline(JsonWriter *record, const convoy_pipeline *pipeline) {
    cvy_json_begin_array(record, "timeline");
    for (const convoy_turn *turn = pipeline->turns; turn < pipeline->turns + pipeline->turn_count; turn++) {
        cvy_json_begin_object(record, NULL);
        cvy_json_put_integer(record, "worker", turn->worker);
        cvy_json_put_integer(record, "stage", turn->part);
        cvy_json_put_integer(record, "chunk", turn->chunk);
        cvy_json_put_string(record, "kind", turn->kind);
        cvy_json_put_number(record, "begin", round(turn->begin * 1e5) / 1e5);
        cvy_json_put_number(record, "end", round(turn->end * 1e5) / 1e5);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
}

static void put_stage(JsonWriter *record, const convoy_stage *stage) {
    cvy_json_begin_object(record, NULL);
    cvy_json_put_string(record, "first_layer", stage->first_layer_name);
    cvy_json_put_string(record, "last_layer", stage->last_layer_name);
    cvy_json_put_integer(record, "layers", stage->layer_count);
    cvy_json_put_integer(record, "recomputed_layers", stage->recomputed_layers);
    cvy_json_put_integer(record, "parameters", stage->parameters);
    cvy_json_put_integer(record, "model_bytes", stage->model_bytes);
    cvy_json_put_integer(record, "activation_bytes", stage->activation_bytes);
    cvy_json_put_integer(record, "total_bytes", stage->total_bytes);
    cvy_json_put_integer(record, "host_bytes", stage->host_bytes);
    cvy_json_put_integer(record, "flops", stage->flops);
    cvy_json_put_integer(record, "recomputed_flops", stage->recomputed_flops);
    cvy_json_end_object(record);
}

void cvy_record_layout(JsonWriter *record, const convoy_layout *layout, const convoy_pipeline *pipeline) {
    cvy_json_put_string(record, "model", layout->model);
    cvy_json_put_string(record, "device", layout->device);
    cvy_json_put_integer(record, "image_size", layout->image_size);
    cvy_json_put_integer(record, "classes", layout->classes);
    cvy_json_put_integer(record, "layers", layout->layer_count);
    cvy_json_put_integer(record, "ranks", layout->ranks);
    cvy_json_put_integer(record, "stages_per_rank", layout->stages_per_rank);
    cvy_json_put_integer(record, "replicas", layout->replicas);
    cvy_json_put_integer(record, "threads", layout->threads);
    cvy_json_put_integer(record, "batch", layout->batch);
    cvy_json_put_integer(record, "global_batch", layout->global_batch);
    cvy_json_put_integer(record, "chunks", layout->chunks);
    cvy_json_put_integer(record, "chunk_size", layout->chunk_size);
    cvy_json_put_number(record, "idle_share", layout->idle_share);
    cvy_json_put_integer(record, "parameters", layout->parameters);
    cvy_json_put_integer(record, "model_bytes", layout->model_bytes);
    cvy_json_put_integer(record, "activation_bytes", layout->activation_bytes);
    cvy_json_put_integer(record, "total_bytes", layout->total_bytes);
    cvy_json_put_integer(record, "flops", layout->flops);
    if (pipeline->launches > 0) {
        cvy_json_put_integer(record, "launches", pipeline->launches);
        cvy_json_put_integer(record, "traffic_bytes", pipeline->traffic_bytes);
    }
    cvy_json_begin_array(record, "balance");
    for (int i = 0; i < pipeline->part_count; i++)
        cvy_json_put_integer(record, NULL, pipeline->parts[i].layer_count);
    cvy_json_end_array(record);
    if (layout->stage_count > 1 && pipeline->turn_count <= MOST_RECORDED_TURNS)
        put_timeline(record, pipeline);
    cvy_json_begin_array(record, "stages");
    for (int i = 0; i < layout->stage_count; i++)
        put_stage(record, &layout->stages[i]);
    cvy_json_end_array(record);
}

void cvy_record_job(JsonWriter *record, const convoy_trainer *trainer, convoy_task task,
                    const convoy_cluster *cluster) {
    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    cvy_json_put_string(record, "device", info->device);
    cvy_json_put_string(record, "transport", info->transport);
    cvy_json_put_string(record, "input", info->input_is_synthetic ? "synthetic" : "real");
    cvy_json_put_string(record, "input_source", info->input);
    cvy_json_begin_object(record, "layout");
    cvy_record_layout(record, &info->layout, convoy_trainer_pipeline(trainer));
    cvy_json_end_object(record);
    cvy_record_config(record, convoy_trainer_options(trainer), task);
    cvy_record_system(record, convoy_trainer_options(trainer), cluster);
}

static void put_split(JsonWriter *record, const convoy_rank_times *rank) {
    cvy_json_put_number(record, "compute_seconds", rank->compute_seconds);
    cvy_json_put_number(record, "exposed_communication_seconds", rank->communication_seconds);
    cvy_json_put_number(record, "input_wait_seconds", rank->input_seconds);
}

static void put_ranks(JsonWriter *record, const BenchResult *result) {
    const convoy_times *times = &result->times;
    cvy_json_begin_array(record, "ranks");
    for (int i = 0; i < times->rank_count; i++) {
        cvy_json_begin_object(record, NULL);
        convoy_rank_times rank = cvy_bench_rank(result, i);
        cvy_json_put_string(record, "host", rank.host);
        cvy_json_put_number(record, "seconds", rank.seconds);
        put_split(record, &rank);
        cvy_json_put_integer(record, "peak_rss_bytes", rank.peak_rss_bytes);
        cvy_json_put_integer(record, "skipped_images", rank.skipped_images);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
}

void cvy_record_bench(JsonWriter *record, const convoy_trainer *trainer, const convoy_cluster *cluster,
                      const BenchResult *result) {
    const convoy_times *times = &result->times;
    convoy_rank_times overall = cvy_bench_overall(result);
    cvy_json_put_number(record, "images_per_second", result->images_per_second);
    cvy_json_put_integer(record, "images", times->images);
    cvy_json_put_number(record, "seconds", times->seconds);
    cvy_json_put_integer(record, "steps", times->steps);
    cvy_json_put_integer(record, "skipped_steps", times->skipped_steps);
    cvy_json_put_integer(record, "skipped_images", overall.skipped_images);
    cvy_json_put_integer(record, "warmup_steps", result->warmup);
    cvy_json_put_number(record, "warmup_seconds", result->warmup_seconds);
    cvy_json_put_number(record, "fastest_step_seconds", result->fastest_step_seconds);
    cvy_json_put_number(record, "slowest_step_seconds", result->slowest_step_seconds);
    cvy_json_put_number(record, "loss", result->loss);
    cvy_json_put_integer(record, "peak_rss_bytes", overall.peak_rss_bytes);
    if (result->gpu_bytes > 0)
        cvy_json_put_integer(record, "gpu_bytes", (int64_t)result->gpu_bytes);
    put_split(record, &overall);
    cvy_json_put_integer(record, "slowest_rank", times->slowest_rank);
    put_ranks(record, result);
    cvy_record_job(record, trainer, CONVOY_TASK_BENCH, cluster);
}

convoy_status cvy_record_prepare_folder(const char *folder, convoy_error *err) {
    CVY_TRY(cvy_make_folders(folder, err));
    if (access(folder, W_OK | X_OK) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO, "cannot write into %s: %s; choose another --out", folder,
                        strerror(errno));
    return CONVOY_OK;
}

convoy_status cvy_record_write(const JsonValue *record, const char *folder, const char *name,
                               convoy_error *err) {
    char path[4400];
    snprintf(path, sizeof path, "%s/%s.json", folder, name);
    for (int number = 2; access(path, F_OK) == 0; number++)
        snprintf(path, sizeof path, "%s/%s-%d.json", folder, name, number);
    JsonWriter writer = {.indent = true};
    char *text;
    cvy_json_put_value(&writer, NULL, record);
    CVY_TRY(cvy_json_finish(&writer, &text, err));
    size_t length = strlen(text);
    text[length] = '\n';
    convoy_status status = cvy_file_write(path, text, (int64_t)length + 1, err);
    free(text);
    return status;
}

convoy_status cvy_record_text(const JsonWriter *record, char **text, convoy_error *err) {
    return record->failed || asprintf(text, "%s}", record->text.items) < 0 ? CVY_OUT_OF_MEMORY(err)
                                                                           : CONVOY_OK;
}

convoy_status cvy_record_save(const JsonWriter *record, const char *folder, const char *name,
                              convoy_error *err) {
    char *closed;
    CVY_TRY(cvy_record_text(record, &closed, err));
    JsonValue *root;
    convoy_status status = cvy_json_parse(closed, strlen(closed), &root, err);
    if (status == CONVOY_OK)
        status = cvy_record_write(root, folder, name, err);
    cvy_json_destroy(root);
    free(closed);
    return status;
}
