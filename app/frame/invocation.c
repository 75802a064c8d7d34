/* The start of a run: its ranks, its trainer, and the header that says what will run where. */
#include <inttypes.h>
#include <string.h>

#include "base/sizes.h"
#include "frame/command.h"
#include "frame/words.h"

convoy_status cvy_invocation_join(Invocation *call, convoy_error *err) {
    if (call->cluster)
        return CONVOY_OK;
    double timeout_seconds = convoy_options_number(call->options, "timeout");
    CVY_TRY(convoy_cluster_create(timeout_seconds, &call->logger, &call->cluster, err));
    const convoy_cluster_info *info = convoy_cluster_describe(call->cluster);
    call->console.rank = info->rank;
    call->console.ranks = info->size;
    return CONVOY_OK;
}

/* The settings that shape every run, and those that differ from their defaults. Records hold them all. */
static bool is_noted(const convoy_options *options, const convoy_option *option) {
    static const char in_header[] =
        "model|image-size|classes|device|threads|precision|batch|replicas|stages|chunks|data";
    static const char always[] =
        "optimizer|lr|lr-schedule|momentum|weight-decay|augment|seed|variable-update|recompute";
    const char *value = convoy_options_text(options, option->name);
    if (!value || cvy_word_index(in_header, option->name) >= 0)
        return false;
    if (strcmp(option->name, "schedule") == 0 && convoy_options_integer(options, "chunks") > 1)
        return true;
    return cvy_word_index(always, option->name) >= 0 || !option->default_value ||
           strcmp(value, option->default_value) != 0;
}

static void note_settings(Console *console, const convoy_options *options, convoy_task task) {
    char line[1024] = "settings:";
    const convoy_option *option;
    for (int i = 0; (option = convoy_option_at(i)); i++) {
        const char *value = convoy_options_text(options, option->name);
        bool is_flag = option->type == CONVOY_OPTION_FLAG;
        if (!(option->tasks & task) || !is_noted(options, option))
            continue;
        if (strlen(line) + strlen(option->name) + strlen(value) > 98) {
            cvy_note(console, "%s", line);
            snprintf(line, sizeof line, "%9s", "");
        }
        size_t used = strlen(line);
        snprintf(line + used, sizeof line - used, " %s%s%s", option->name, is_flag ? "" : "=",
                 is_flag ? "" : value);
    }
    cvy_note(console, "%s", line);
}

static void note_job(Console *console, const convoy_trainer *trainer, convoy_task task) {
    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    const convoy_options *options = convoy_trainer_options(trainer);
    const convoy_layout *layout = &info->layout;
    cvy_note(console, "model:    %s, %s parameters, %d px, %d classes", layout->model,
             cvy_count_text(layout->parameters).text, layout->image_size, layout->classes);
    cvy_note(console, "device:   %s, %s", info->device, convoy_options_text(options, "precision"));
    cvy_note(console, "layout:   %s; %s planned for each replica", cvy_layout_text(layout).text,
             cvy_bytes_text(layout->total_bytes).text);
    if (layout->replicas > 1 || layout->stage_count > 1)
        cvy_note(console, "links:    %s", info->transport);
    if (info->train_images > 0)
        cvy_note(console, "input:    %s, %s images, and %s for validation", info->input,
                 cvy_count_text(info->train_images).text, cvy_count_text(info->validation_images).text);
    else if (task != CONVOY_TASK_PREDICT)
        cvy_note(console, "input:    %s", info->input);
    note_settings(console, options, task);
}

static const char *plural(int count) {
    return count == 1 ? "" : "s";
}

LayoutText cvy_layout_text(const convoy_layout *layout) {
    LayoutText description;
    snprintf(description.text, sizeof description.text,
             "%d replica%s of %d stage%s in %d process%s, batch %d in %d chunk%s, global batch %" PRId64,
             layout->replicas, plural(layout->replicas), layout->stage_count, plural(layout->stage_count),
             layout->ranks, layout->ranks == 1 ? "" : "es", layout->batch, layout->chunks,
             plural(layout->chunks), layout->global_batch);
    return description;
}

convoy_status cvy_invocation_trainer(Invocation *call, convoy_task task, convoy_trainer **out,
                                     convoy_error *err) {
    *out = NULL;
    CVY_TRY(cvy_invocation_join(call, err));
    convoy_trainer_config config;
    convoy_trainer_config_init(&config, task, call->options);
    config.cluster = call->cluster;
    config.model = call->model;
    config.logger = call->logger;
    CVY_TRY(convoy_trainer_create(&config, out, err));
    note_job(&call->console, *out, task);
    return CONVOY_OK;
}
