/* Each run has a process of its own, so that its peak memory is its own. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "frame/command.h"
#include "records/record.h"
#include "report/pipelines.h"
#include "suites/child.h"
#include "suites/once_log.h"
#include "suites/pipeline.h"

/* In the shape of a bench's record, as far as a plan knows it. */
static convoy_status plan_case(PipelineCase *piped, convoy_error *err) {
    convoy_plan *plan;
    CVY_TRY(convoy_plan_create(piped->options, NULL, &plan, err));
    JsonWriter json = {0};
    cvy_json_begin_object(&json, NULL);
    cvy_json_begin_object(&json, "layout");
    cvy_record_layout(&json, convoy_plan_layout(plan), convoy_plan_pipeline(plan));
    cvy_json_end_object(&json);
    cvy_record_config(&json, convoy_plan_options(plan), CONVOY_TASK_BENCH);
    cvy_json_end_object(&json);
    convoy_plan_destroy(plan);
    char *text;
    CVY_TRY(cvy_json_finish(&json, &text, err));
    convoy_status status = cvy_json_parse(text, strlen(text), &piped->record, err);
    free(text);
    return status;
}

static convoy_status run_case(PipelineCase *piped, const convoy_logger *log, convoy_error *err) {
    JsonValue *record;
    CVY_TRY(cvy_child_bench(piped->options, NULL, log, &record, err));
    convoy_rank_times times = {.seconds = cvy_json_get_number(record, "seconds", NAN),
                               .compute_seconds = cvy_json_get_number(record, "compute_seconds", NAN),
                               .communication_seconds =
                                   cvy_json_get_number(record, "exposed_communication_seconds", NAN),
                               .input_seconds = cvy_json_get_number(record, "input_wait_seconds", NAN)};
    cvy_runs_add(&piped->runs, cvy_json_get_number(record, "images_per_second", NAN), &times);
    piped->peak_rss_bytes = cvy_max(piped->peak_rss_bytes, cvy_json_get_integer(record, "peak_rss_bytes", 0));
    cvy_json_destroy(piped->record);
    piped->record = record;
    return CONVOY_OK;
}

/* Round 0 plans. The repeats take turns, so that a drift in the machine's speed touches all cases alike. */
static void run_cases(Invocation *call, PipelineCases *cases, int64_t repeats) {
    OnceLog once;
    convoy_logger log = cvy_once_logger(&once, call->logger);
    Progress progress = cvy_progress_start(&call->console, "run", 0, cases->count * repeats);
    for (int64_t turn = 0; turn < cases->count * (repeats + 1); turn++) {
        PipelineCase *piped = &cases->items[turn % cases->count];
        convoy_error err;
        if (piped->runs.failure.status != CONVOY_OK)
            continue;
        if (turn >= cases->count)
            cvy_progress_update(&progress, turn - cases->count, "starting %s",
                                convoy_options_text(piped->options, "schedule"));
        if ((turn < cases->count ? plan_case(piped, &err) : run_case(piped, &log, &err)) != CONVOY_OK) {
            convoy_message_use_flags(err.message);
            piped->runs.failure = err;
        }
    }
    cvy_progress_end(&progress);
}

static void record_case(JsonWriter *json, const PipelineCase *piped) {
    cvy_json_begin_object(json, NULL);
    cvy_runs_record(json, &piped->runs);
    if (piped->runs.count > 0)
        cvy_json_put_integer(json, "peak_rss_bytes", piped->peak_rss_bytes);
    if (piped->published_rate > 0)
        cvy_json_put_number(json, "published_images_per_second", piped->published_rate);
    if (piped->record) {
        cvy_json_put_value(json, "layout", cvy_json_get(piped->record, "layout"));
        cvy_json_put_value(json, "config", cvy_json_get(piped->record, "config"));
    } else {
        cvy_record_config(json, piped->options, CONVOY_TASK_BENCH);
    }
    cvy_json_end_object(json);
}

static convoy_status print_table(Invocation *call, convoy_error *err) {
    char *text;
    CVY_TRY(cvy_record_text(&call->result, &text, err));
    RecordSet set = {0};
    Document document = {0};
    convoy_status status = cvy_records_parse(&set, "", text, err);
    cvy_add_pipeline_tables(&document, &set);
    if (!call->console.json)
        cvy_write_text(call->console.results, &document);
    cvy_document_release(&document);
    cvy_records_release(&set);
    free(text);
    return status;
}

/* A sweep may hold layouts that cannot exist, which are only listed. A run that fails is a failure. */
static convoy_status judge(const PipelineCases *cases, convoy_error *err) {
    bool has_any = false;
    for (const PipelineCase *piped = cases->items; piped < cases->items + cases->count; piped++) {
        has_any |= piped->record != NULL;
        if (piped->record && piped->runs.failure.status != CONVOY_OK)
            return CVY_FAIL(err, piped->runs.failure.status, "not every case ran: %s",
                            piped->runs.failure.message);
    }
    if (!has_any)
        *err = cases->items[0].runs.failure;
    return has_any ? CONVOY_OK : err->status;
}

static convoy_status run_suite(Invocation *call, PipelineCases *cases, int64_t repeats, convoy_error *err) {
    const char *out = cvy_flag_text(call, "out");
    if (out)
        CVY_TRY(cvy_record_prepare_folder(out, err));
    run_cases(call, cases, repeats);
    cvy_json_put_integer(&call->result, "repeats", repeats);
    cvy_json_begin_array(&call->result, "pipelines");
    for (int64_t i = 0; i < cases->count; i++)
        record_case(&call->result, &cases->items[i]);
    cvy_json_end_array(&call->result);
    cvy_record_config(&call->result, call->options, CONVOY_TASK_BENCH);
    cvy_record_system(&call->result, call->options, NULL);
    CVY_TRY(print_table(call, err));
    if (out)
        CVY_TRY(cvy_record_save(&call->result, out, "pipeline", err));
    return judge(cases, err);
}

static convoy_status run_pipeline(Invocation *call, convoy_error *err) {
    int64_t repeats = 3;
    int preset, only_plans;
    CVY_TRY(cvy_flag_integer(call, "repeats", 1, MAX_REPEATS, &repeats, err));
    CVY_TRY(cvy_flag_choice(call, "preset", PIPELINE_PRESETS, &preset, err));
    CVY_TRY(cvy_flag_choice(call, "measure", "all|none", &only_plans, err));
    if (convoy_options_text(call->options, "trace") || convoy_options_flag(call->options, "profile"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--trace and --profile describe one run; give them to bench");
    if (call->console.rank != 0)
        return CONVOY_OK; /* stages are threads here, so under a launcher one rank does it all */
    const char *lists[SWEEP_COUNT];
    for (int axis = 0; axis < SWEEP_COUNT; axis++)
        lists[axis] = cvy_flag_text(call, cvy_pipeline_axis_options[axis]);
    PipelineCases cases = {0};
    convoy_status status =
        cvy_pipeline_expand(lists, cvy_flag_text(call, "preset") ? preset : -1, call->options, &cases, err);
    if (status == CONVOY_OK)
        status = run_suite(call, &cases, only_plans ? 0 : repeats, err);
    cvy_pipeline_release(&cases);
    return status;
}

const Command cvy_command_suite_pipeline = {
    .name = "suite pipeline",
    .summary = "Compare pipeline schedules by rate, idle share and memory",
    .details = "It runs a bench for every combination of the lists, which are separated by commas. Stages "
               "are threads of one process. "
               "A preset is one of torchgpipe's speed tables, on their schedule; --stages and --chunks then "
               "choose among its rows.",
    .example = "convoy suite pipeline --stages 2 --chunks 4,8 --batch 16 --steps 3 --out results",
    .tasks = CONVOY_TASK_BENCH,
    .flags = (const Flag[]){{"stages", "LIST", "Workers of the pipeline [2]"},
                            {"chunks", "LIST", "Micro-batches of a step [four a stage]"},
                            {"schedule", "LIST", "Schedules [all five]"},
                            {"recompute", "LIST", "Of auto, never, except_last and always [auto]"},
                            {"recompute-scope", "LIST", "Of layer, stage and nested"},
                            {"preset", "NAME", "torchgpipe-amoebanet or torchgpipe-resnet101"},
                            {"measure", "all|none", "none only plans [all]"},
                            {"repeats", "N", "Runs of each case [3]"},
                            {"out", "DIR", "Write the record into this folder"},
                            {NULL}},
    .run = run_pipeline,
};
