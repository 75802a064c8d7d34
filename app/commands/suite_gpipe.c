#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "frame/command.h"
#include "records/record.h"
#include "suites/gpipe.h"
#include "suites/once_log.h"

#define GIB 0x1p30
/* Room beside the plan for the program, its libraries and its threads' stacks. */
#define PROCESS_BYTES ((int64_t)256 << 20)

typedef struct {
    const char *source;
    GpipeJob job;       /* the published work */
    GpipeJob run;       /* what was measured: the same, or fewer chunks of it */
    int64_t peak_bytes; /* 0 where it is only planned */
    char device[160];
    char why_planned[sizeof(convoy_error)];
} Row;

typedef struct {
    Invocation *call;
    const char *measure, *out;
    int64_t chunks;
    convoy_error failure;
    convoy_logger child_log;
} Suite;

static const char *peak_key(const Row *row) {
    return cvy_gpipe_is_on_gpus(&row->job) ? "gpu_bytes" : "peak_rss_bytes";
}

/* Fills why_planned and gives false where the row is not to be measured. */
static bool can_measure(const Suite *suite, Row *row, bool is_best) {
    convoy_system system;
    convoy_system_describe(suite->call->options, &system);
    int64_t needed_bytes = row->run.total_bytes + row->run.total_bytes / 20 + PROCESS_BYTES;
    char *why = row->why_planned;
    size_t size = sizeof row->why_planned;
    if (row->job.out_of_memory)
        snprintf(why, size, "a device would need more than 22 GiB");
    else if (strcmp(suite->measure, "none") == 0 ||
             strcmp(suite->measure, is_best ? "published" : "best") == 0)
        snprintf(why, size, "--measure %s", suite->measure);
    else if (suite->chunks && suite->chunks < GPIPE_BATCH && row->job.chunks == 1)
        snprintf(why, size, "its peak depends on the whole batch, which --measure-chunks rules out");
    else if (!cvy_gpipe_is_on_gpus(&row->job) && needed_bytes > system.available_memory_bytes)
        snprintf(why, size, "it needs %s, and this machine has %s free", cvy_bytes_text(needed_bytes).text,
                 cvy_bytes_text(system.available_memory_bytes).text);
    return !why[0];
}

static convoy_status measure_row(Suite *suite, Row *row, bool is_best, convoy_error *err) {
    Invocation *call = suite->call;
    const GpipeExperiment *experiment = row->job.experiment;
    snprintf(row->device, sizeof row->device, "%s", row->job.device);
    row->run = row->job;
    int chunks = suite->chunks                           ? (int)suite->chunks
                 : cvy_gpipe_holds_all_chunks(&row->job) ? GPIPE_BATCH
                                                         : 2 * experiment->stages;
    CVY_TRY(cvy_gpipe_shorten(&row->run, call->options, chunks, err));
    if (!can_measure(suite, row, is_best))
        return CONVOY_OK;

    cvy_note(&call->console, "measuring %s, %s: one step of %d images, %.1f TFLOP in %s", experiment->name,
             row->source, row->run.batch, (double)row->run.flops * 1e-12,
             cvy_bytes_text(row->run.total_bytes).text);
    JsonValue *record;
    if (cvy_gpipe_measure(&row->run, call->options, &suite->child_log, &record, err) != CONVOY_OK) {
        snprintf(row->why_planned, sizeof row->why_planned, "its run failed: %s", err->message);
        /* Only the run itself finds out what a GPU has room for. */
        if (!strstr(err->message, " is available") || !cvy_gpipe_is_on_gpus(&row->job))
            cvy_error_set(&suite->failure, err->status, "cannot measure %s: %s", experiment->name,
                          err->message);
        return CONVOY_OK;
    }
    row->peak_bytes = cvy_json_get_integer(record, peak_key(row), 0);
    snprintf(row->device, sizeof row->device, "%s", cvy_json_get_string(record, "device", row->job.device));
    char name[64];
    snprintf(name, sizeof name, "%s-%s", experiment->name, is_best ? "best" : "published-schedule");
    convoy_status status = suite->out ? cvy_record_write(record, suite->out, name, err) : CONVOY_OK;
    cvy_json_destroy(record);
    return status;
}

static void record_cell(JsonWriter *json, const char *key, double value, const char *basis) {
    cvy_json_begin_object(json, key);
    cvy_json_put_number(json, "value", round(value));
    cvy_json_put_string(json, "basis", basis);
    cvy_json_end_object(json);
}

typedef struct {
    const char *source, *device;
    double parameters, model_bytes, activation_bytes;
    const char *basis, *activation_basis;
    bool out_of_memory;
    double unit_bytes; /* GiB, but GB for the paper, as it was published */
} Cells;

/* Leaves the row's object open. */
static void report_cells(Invocation *call, const Cells *cells) {
    const char *unit = cells->unit_bytes == GIB ? "GiB" : "GB ";
    char activations[32] = "out of memory";
    if (!cells->out_of_memory)
        snprintf(activations, sizeof activations, "%.2f %s", cells->activation_bytes / cells->unit_bytes,
                 unit);
    cvy_print(&call->console, "  %-26s %13s %-9s %6.2f %s %-9s %13s %-9s  %s\n", cells->source,
              cvy_count_text((int64_t)cells->parameters).text, cells->basis,
              cells->model_bytes / cells->unit_bytes, unit, cells->basis, activations,
              cells->activation_basis, cells->device);

    JsonWriter *json = &call->result;
    cvy_json_begin_object(json, NULL);
    cvy_json_put_string(json, "source", cells->source);
    cvy_json_put_string(json, "device", cells->device);
    record_cell(json, "parameters", cells->parameters, cells->basis);
    record_cell(json, "model_bytes", cells->model_bytes, cells->basis);
    record_cell(json, "activation_bytes", cells->activation_bytes, cells->activation_basis);
    cvy_json_put_bool(json, "out_of_memory", cells->out_of_memory);
}

static void report_published(Invocation *call, const char *source, const char *device,
                             const PublishedMemory *figures, double unit_bytes) {
    bool out_of_memory = figures->activations == 0;
    report_cells(call, &(Cells){source, device, figures->parameters, figures->model * unit_bytes,
                                out_of_memory ? NAN : figures->activations * unit_bytes, "published",
                                "published", out_of_memory, unit_bytes});
    cvy_json_end_object(&call->result);
}

static void report_ours(Invocation *call, const Row *row) {
    const GpipeJob *job = &row->job;
    /* A run that held fewer chunks than the published one only vouches for the plan. */
    bool measured =
        row->peak_bytes > 0 && (row->run.chunks == job->chunks || !cvy_gpipe_holds_all_chunks(job));
    int64_t activation_bytes = measured ? row->peak_bytes - job->model_bytes : job->activation_bytes;
    report_cells(call, &(Cells){row->source, row->device, (double)job->parameters, (double)job->model_bytes,
                                (double)activation_bytes, "planned", measured ? "measured" : "planned",
                                job->out_of_memory, GIB});
    JsonWriter *json = &call->result;
    cvy_json_put_string(json, "schedule", job->schedule);
    cvy_json_put_string(json, "recompute", job->recompute);
    cvy_json_put_string(json, "recompute_scope", job->scope);
    cvy_json_put_string(json, "balance", job->balance);
    cvy_json_put_integer(json, "chunks", job->chunks);
    cvy_json_put_integer(json, "planned_activation_bytes", job->activation_bytes);
    cvy_json_put_integer(json, "planned_total_bytes", job->total_bytes);
    cvy_json_begin_array(json, "stages");
    for (int i = 0; i < job->experiment->stages; i++) {
        cvy_json_begin_object(json, NULL);
        cvy_json_put_integer(json, "model_bytes", job->stage_model_bytes[i]);
        cvy_json_put_integer(json, "activation_bytes", job->stage_activation_bytes[i]);
        cvy_json_end_object(json);
    }
    cvy_json_end_array(json);
    if (row->peak_bytes > 0) {
        cvy_json_begin_object(json, "measurement");
        cvy_json_put_integer(json, "chunks", row->run.chunks);
        cvy_json_put_integer(json, peak_key(row), row->peak_bytes);
        cvy_json_put_integer(json, "planned_total_bytes", row->run.total_bytes);
        cvy_json_end_object(json);
    } else {
        cvy_json_put_string(json, "not_measured", row->why_planned);
    }
    cvy_json_end_object(json);
}

static void print_footnote(Console *console, const Row *row) {
    const GpipeJob *job = &row->job;
    cvy_print(console, "  * %s: %s, recompute %s", row->source, job->schedule, job->recompute);
    if (strcmp(job->recompute, "never") != 0)
        cvy_print(console, " by %s", job->scope);
    cvy_print(console, ", balance %s; %.2f GiB of activations planned.\n", job->balance,
              (double)job->activation_bytes / GIB);
    if (row->peak_bytes == 0) {
        cvy_print(console, "    Not measured: %s.\n", row->why_planned);
        return;
    }
    cvy_print(console, "    %s %.2f GiB, %+.1f%% on its plan",
              cvy_gpipe_is_on_gpus(job) ? "By the driver's count" : "Resident peak",
              (double)row->peak_bytes / GIB,
              100 * ((double)row->peak_bytes / (double)row->run.total_bytes - 1));
    if (row->run.chunks < job->chunks)
        cvy_print(console, ", with %d of the %d chunks; by the plan the rest add %s", row->run.chunks,
                  job->chunks, cvy_bytes_text(job->total_bytes - row->run.total_bytes).text);
    cvy_print(console, ".\n");
}

static convoy_status run_experiment(Suite *suite, const GpipeExperiment *experiment, convoy_error *err) {
    Invocation *call = suite->call;
    Row published = {"convoy, published schedule"}, best = {"convoy, best"};
    CVY_TRY(cvy_gpipe_plan_published(experiment, call->options, &published.job, err));
    CVY_TRY(cvy_gpipe_plan_best(experiment, call->options, &best.job, err));
    CVY_TRY(measure_row(suite, &best, true, err));
    CVY_TRY(measure_row(suite, &published, false, err));

    cvy_print(&call->console, "%s: %s, batch %d in %d chunk%s on %d device%s, RMSprop, fp32, %d px%s\n",
              experiment->name, experiment->model, GPIPE_BATCH, best.job.chunks,
              best.job.chunks > 1 ? "s" : "", experiment->stages, experiment->stages > 1 ? "s" : "",
              best.job.image_size,
              best.job.image_size == 224 ? "" : " (not comparable: the published rows are at 224 px)");
    cvy_print(&call->console, "  %-26s %13s %-9s %10s %-9s %13s %-9s  %s\n", "", "parameters", "", "model",
              "", "activations", "", "device");
    cvy_json_begin_object(&call->result, NULL);
    cvy_json_put_string(&call->result, "name", experiment->name);
    cvy_json_put_string(&call->result, "model", experiment->model);
    cvy_json_put_integer(&call->result, "stages", experiment->stages);
    cvy_json_put_integer(&call->result, "image_size", best.job.image_size);
    cvy_json_begin_array(&call->result, "rows");
    report_published(call, "GPipe paper", "the paper's", &experiment->paper, 1e9);
    report_published(call, "torchgpipe", "Tesla P40", &experiment->torchgpipe, GIB);
    report_ours(call, &published);
    report_ours(call, &best);
    cvy_json_end_array(&call->result);
    cvy_json_end_object(&call->result);
    print_footnote(&call->console, &published);
    print_footnote(&call->console, &best);
    cvy_print(&call->console, "\n");
    return CONVOY_OK;
}

static convoy_status choose_experiments(const Invocation *call, bool *chosen, convoy_error *err) {
    for (int i = 0; i < GPIPE_EXPERIMENTS; i++)
        chosen[i] = call->operands.count == 0;
    for (int64_t operand = 0; operand < call->operands.count; operand++) {
        const char *name = call->operands.items[operand];
        int i = 0;
        while (i < GPIPE_EXPERIMENTS && strcmp(cvy_gpipe_experiments[i].name, name) != 0)
            i++;
        if (i == GPIPE_EXPERIMENTS)
            return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown experiment '%s'; choose from %s", name,
                            call->command->operands);
        chosen[i] = true;
    }
    return CONVOY_OK;
}

static convoy_status run_gpipe_memory(Invocation *call, convoy_error *err) {
    const char *measure = cvy_flag_text(call, "measure");
    OnceLog once;
    Suite suite = {call, measure ? measure : "all", cvy_flag_text(call, "out"),
                   .child_log = cvy_once_logger(&once, call->logger)};
    if (measure && strcmp(measure, "all") != 0 && strcmp(measure, "published") != 0 &&
        strcmp(measure, "best") != 0 && strcmp(measure, "none") != 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--measure takes all, published, best or none, not '%s'",
                        measure);
    CVY_TRY(cvy_flag_integer(call, "measure-chunks", 1, GPIPE_BATCH, &suite.chunks, err));
    bool chosen[GPIPE_EXPERIMENTS];
    CVY_TRY(choose_experiments(call, chosen, err));
    if (call->console.rank != 0)
        return CONVOY_OK; /* stages are threads here, so under a launcher one rank does it all */
    if (suite.out)
        CVY_TRY(cvy_record_prepare_folder(suite.out, err));

    cvy_json_begin_array(&call->result, "experiments");
    for (int i = 0; i < GPIPE_EXPERIMENTS; i++)
        if (chosen[i])
            CVY_TRY(run_experiment(&suite, &cvy_gpipe_experiments[i], err));
    cvy_json_end_array(&call->result);
    cvy_print(
        &call->console,
        "The published schedule is torchgpipe's work, with its balance and its recomputation by stage; the "
        "best\n"
        "row is another schedule. torchgpipe's figures are what PyTorch's allocator reserved on GPUs.\n");
    cvy_record_system(&call->result, call->options, NULL);
    if (suite.out)
        CVY_TRY(cvy_record_save(&call->result, suite.out, "gpipe-memory", err));
    *err = suite.failure;
    return suite.failure.status;
}

const Command cvy_command_suite_gpipe_memory = {
    .name = "suite gpipe-memory",
    .operands = "[baseline|pipeline-1|pipeline-2|pipeline-4|pipeline-8]",
    .summary = "Compare AmoebaNet-D's memory with torchgpipe's and the GPipe paper's",
    .details =
        "It measures one real step of each row that fits this machine's memory, and plans the rest. A\n"
        "measured activation figure is the peak resident memory of that process, or what it takes of its\n"
        "GPUs, less the model's 12 bytes a parameter. Under 1f1b the peak does not grow with the chunks, so\n"
        "two a stage are run. The other rows take the whole batch, which is minutes each on a small "
        "machine;\n"
        "with --measure-chunks their cells stay planned. Stages share the GPUs where there are too few.",
    .example = "convoy suite gpipe-memory pipeline-1 --measure best --out results",
    .options = (const char *const[]){"device", "threads", "isa", "convolutions", "image-size", "gpu",
                                     "no-fuse", "no-graph", "no-engine-timing", "no-fused-engines", "no-nccl",
                                     "plain-kernels", NULL},
    .flags =
        (const Flag[]){
            {"measure", "all|published|best|none", "Which of our rows to measure, where they fit [all]"},
            {"measure-chunks", "N", "Measure with this many chunks, against the plan for as many"},
            {"out", "DIR", "Write the record of each run, and the table, into this folder"},
            {NULL}},
    .run = run_gpipe_memory,
};
