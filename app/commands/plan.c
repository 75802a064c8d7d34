#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "commands/estimate.h"
#include "frame/command.h"
#include "records/record.h"

static void print_sizes(Console *console, const char *label, const convoy_stage *stage) {
    cvy_print(console, "%5s %6d %10d %14s %11s %11s %11s %10.1f", label, stage->layer_count,
              stage->recomputed_layers, cvy_count_text(stage->parameters).text,
              cvy_bytes_text(stage->model_bytes).text, cvy_bytes_text(stage->activation_bytes).text,
              cvy_bytes_text(stage->total_bytes).text, (double)stage->flops * 1e-9);
}

static void print_stages(Console *console, const convoy_layout *layout, const convoy_pipeline *pipeline) {
    convoy_stage all = {.layer_count = layout->layer_count,
                        .parameters = layout->parameters,
                        .model_bytes = layout->model_bytes,
                        .activation_bytes = layout->activation_bytes,
                        .total_bytes = layout->total_bytes,
                        .flops = layout->flops};
    cvy_print(console, "\n%5s %6s %10s %14s %11s %11s %11s %10s\n", "stage", "layers", "recomputed",
              "parameters", "model", "activations", "total", "GFLOP/step");
    for (int i = 0; i < layout->stage_count; i++) {
        const convoy_stage *stage = &layout->stages[i];
        print_sizes(console, cvy_count_text(i).text, stage);
        for (const convoy_part *part = pipeline->parts; part < pipeline->parts + pipeline->part_count; part++)
            if (part->worker == i)
                cvy_print(console, "  %s .. %s", part->first_layer_name, part->last_layer_name);
        cvy_print(console, "\n");
        all.recomputed_layers += stage->recomputed_layers;
        all.recomputed_flops += stage->recomputed_flops;
        all.host_bytes += stage->host_bytes;
    }
    if (layout->stage_count > 1) {
        print_sizes(console, "all", &all);
        cvy_print(console, "\n\nbalance:        ");
        for (int i = 0; i < pipeline->part_count; i++)
            cvy_print(console, "%s%d", i ? "," : "", pipeline->parts[i].layer_count);
        cvy_print(console, "\nidle share:     %.1f%% of a step", 100 * layout->idle_share);
    }
    cvy_print(console, "\nrecomputation:  %.1f%% more FLOPs\n",
              100 * (double)all.recomputed_flops / (double)all.flops);
    if (all.host_bytes > 0)
        cvy_print(console, "on the host:    %s besides\n", cvy_bytes_text(all.host_bytes).text);
}

static void print_counts(Console *console, const convoy_options *options, const convoy_pipeline *pipeline) {
    static const char *const switches[] = {"no-fused-engines", "no-engine-timing", "deterministic",
                                           "no-fuse"};
    const char *precision = convoy_options_text(options, "precision");
    bool tries_fused = strcmp(precision, "bf16") == 0 || strcmp(precision, "fp16") == 0;
    for (int i = 0; i < CVY_COUNT_OF(switches); i++)
        tries_fused &= !convoy_options_flag(options, switches[i]);
    cvy_print(console, "a step:         %s launches, which read and write %s%s\n",
              cvy_count_text(pipeline->launches).text, cvy_bytes_text(pipeline->traffic_bytes).text,
              tries_fused ? " if cuDNN's fused engines all win (--no-fused-engines: if none does)" : "");
}

static void print_plan(Console *console, const convoy_plan *plan) {
    const convoy_layout *layout = convoy_plan_layout(plan);
    const convoy_options *options = convoy_plan_options(plan);
    const char *largest = convoy_options_text(options, "largest");
    if (largest && strcmp(largest, "batch") == 0)
        cvy_print(console, "The largest batch that fits is %d.\n\n", layout->batch);
    else if (largest)
        cvy_print(console, "The largest model that fits is %s.\n\n", layout->model);
    cvy_print(console, "model:     %s, %s parameters, %d px, %d classes\n", layout->model,
              cvy_count_text(layout->parameters).text, layout->image_size, layout->classes);
    cvy_print(console, "device:    %s, %s (planned, not measured)\n", layout->device,
              convoy_options_text(options, "precision"));
    cvy_print(console, "layout:    %s\n", cvy_layout_text(layout).text);
    cvy_print(console,
              "settings:  schedule=%s recompute=%s recompute-scope=%s optimizer=%s variable-update=%s\n",
              convoy_options_text(options, "schedule"), convoy_options_text(options, "recompute"),
              convoy_options_text(options, "recompute-scope"), convoy_options_text(options, "optimizer"),
              convoy_options_text(options, "variable-update"));
    print_stages(console, layout, convoy_plan_pipeline(plan));
    if (convoy_plan_pipeline(plan)->launches > 0)
        print_counts(console, options, convoy_plan_pipeline(plan));
    int64_t limit_bytes = convoy_options_integer(options, "memory-limit");
    if (limit_bytes > 0)
        cvy_print(console, "memory limit:   every stage fits %s\n", cvy_bytes_text(limit_bytes).text);
}

static convoy_status run_plan(Invocation *call, convoy_error *err) {
    convoy_plan *plan;
    CVY_TRY(convoy_plan_create_logged(call->options, NULL, &call->logger, &plan, err));
    const char *pass = cvy_flag_text(call, "dump");
    char *dump = NULL;
    const char *card = cvy_flag_text(call, "card");
    Estimate estimate;
    convoy_status status = card ? cvy_estimate_step(plan, card, &estimate, err) : CONVOY_OK;
    if (status == CONVOY_OK && pass)
        status = convoy_plan_dump(plan, pass, &dump, err);
    if (dump) {
        cvy_print(&call->console, "%s", dump);
        cvy_json_put_string(&call->result, "dump", dump);
    } else if (status == CONVOY_OK) {
        print_plan(&call->console, plan);
    }
    free(dump);
    if (status == CONVOY_OK && card)
        cvy_report_estimate(call, &estimate);
    cvy_record_layout(&call->result, convoy_plan_layout(plan), convoy_plan_pipeline(plan));
    cvy_record_config(&call->result, convoy_plan_options(plan), CONVOY_TASK_PLAN);
    convoy_plan_destroy(plan);
    return status;
}

const Command cvy_command_plan = {
    .name = "plan",
    .summary = "Print stages, memory and FLOPs without allocating the model",
    .details = "It takes the options of bench, and judges only against --memory-limit, never against this\n"
               "machine. Sizes are those of one replica.",
    .example =
        "convoy plan --model amoebanetd-36x544 --stages 4 --batch 128 --chunks 128 --memory-limit 22GiB",
    .tasks = CONVOY_TASK_PLAN | CONVOY_TASK_BENCH,
    .flags =
        (const Flag[]){
            {"dump", "PASS",
             "Print the graph after partition, mode, precision, autodiff, sync-bn, recompute, "
             "epilogues, prologues, layout, kept-inputs, tables or split"},
            {"card", "NAME", "With --device cuda, estimate a step's time on a v100, a100, h100 or h200"},
            {NULL}},
    .run = run_plan,
};
