#include <inttypes.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "commands/data.h"
#include "convoy/system.h"
#include "records/record.h"

enum { DEFAULT_STEPS = 50 };

/* Each run has a loader of its own, so that no timed image was decoded before the clock started. */
static convoy_status run_steps(Invocation *call, DataInput *input, const char *unit, int64_t steps,
                               double *seconds, convoy_error *err) {
    Progress progress = cvy_progress_start(&call->console, unit, 0, steps);
    int64_t start_ns = cvy_now_ns();
    input->options.steps = steps;
    CVY_TRY(cvy_data_input_start(input, &input->options, err));
    for (int64_t step = 1; step <= steps; step++) {
        convoy_batch batch;
        CVY_TRY(convoy_loader_next(input->loader, &batch, err));
        *seconds = cvy_seconds_since(start_ns);
        cvy_progress_update(&progress, step, "%.0f images/s", (double)(step * batch.rows) / *seconds);
    }
    cvy_progress_end(&progress);
    convoy_loader_destroy(input->loader);
    input->loader = NULL;
    input->options.first_step += steps;
    return CONVOY_OK;
}

static convoy_status set_integer(convoy_options *options, const char *name, int64_t value,
                                 convoy_error *err) {
    char text[32];
    snprintf(text, sizeof text, "%" PRId64, value);
    return convoy_options_set(options, name, text, err);
}

static convoy_status measure(Invocation *call, DataInput *input, convoy_error *err) {
    int64_t start_ns = cvy_now_ns();
    CVY_TRY(cvy_data_input_prepare(call, CONVOY_SPLIT_TRAIN, input, err));
    double index_seconds = cvy_seconds_since(start_ns), seconds = 0;
    convoy_dataset_info info = convoy_dataset_describe(input->dataset);
    const convoy_loader_options *options = &input->options;
    int64_t warmup = convoy_options_integer(call->options, "warmup");
    int64_t steps = convoy_options_text(call->options, "steps")
                        ? convoy_options_integer(call->options, "steps")
                        : DEFAULT_STEPS;
    CVY_TRY(set_integer(call->options, "steps", steps, err));
    CVY_TRY(set_integer(call->options, "workers", options->workers, err));
    CVY_TRY(set_integer(call->options, "image-size", options->transform.image_size, err));
    if (warmup > 0)
        CVY_TRY(run_steps(call, input, "warm-up", warmup, &seconds, err));
    CVY_TRY(run_steps(call, input, "step", steps, &seconds, err));

    int64_t images = steps * options->global_batch, skipped = convoy_dataset_failure_count(input->dataset);
    double rate = (double)images / seconds;
    Console *console = &call->console;
    cvy_print(console, "%.1f images per second: %d px, --augment %s, --workers %d\n", rate,
              options->transform.image_size, convoy_options_text(call->options, "augment"), options->workers);
    cvy_print(console, "  timed:        %s images in %.3f s\n", cvy_count_text(images).text, seconds);
    cvy_print(console, "  data set:     %s images (%s), opened in %.3f s\n", cvy_count_text(info.count).text,
              info.format, index_seconds);
    cvy_print(console, "  peak memory:  %s resident\n", cvy_bytes_text(convoy_peak_rss_bytes()).text);
    if (skipped > 0)
        cvy_print(console, "  bad images:   %" PRId64 " replaced\n", skipped);
    JsonWriter *record = &call->result;
    cvy_json_put_number(record, "images_per_second", rate);
    cvy_json_put_integer(record, "images", images);
    cvy_json_put_number(record, "seconds", seconds);
    cvy_json_put_integer(record, "skipped", skipped);
    cvy_json_put_integer(record, "dataset_images", info.count);
    cvy_json_put_number(record, "index_seconds", index_seconds);
    cvy_json_put_integer(record, "peak_rss_bytes", convoy_peak_rss_bytes());
    cvy_record_config(record, call->options, CONVOY_TASK_DATA);
    cvy_record_system(record, NULL, NULL);
    return CONVOY_OK;
}

static convoy_status run(Invocation *call, convoy_error *err) {
    CVY_TRY(cvy_invocation_join(call, err));
    DataInput input;
    convoy_status status = measure(call, &input, err);
    cvy_data_input_close(&input);
    return status;
}

const Command cvy_command_data_bench = {
    .name = "data bench",
    .operands = "[PATH]",
    .summary = "Time the input pipeline alone",
    .details = "Reads, decodes and augments every image every time, for 50 batches unless --steps is given.",
    .example = "convoy data bench --data imagenet.tar --workers 8 --steps 100",
    .tasks = CONVOY_TASK_DATA,
    .run = run,
};
