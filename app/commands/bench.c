#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "commands/profile.h"
#include "compat/serve.h"
#include "records/record.h"

typedef struct {
    Progress progress;
    int64_t timed_steps, global_batch;
} BenchDisplay;

static void show_step(void *user, const BenchStep *step) {
    BenchDisplay *display = user;
    cvy_progress_update(&display->progress, step->done, "%.1f images/s  loss %.4g",
                        (double)(step->done * display->global_batch) / step->seconds, step->outcome.loss);
    if (step->is_warmup && step->done == step->total)
        display->progress = cvy_progress_start(display->progress.console, "step", 0, display->timed_steps);
}

static void print_split(Console *console, const convoy_rank_times *rank, int64_t steps) {
    double ms_per_step = 1e3 / (double)steps;
    if (isnan(rank->compute_seconds)) {
        cvy_print(console,
                  "%.1f ms, %.1f of it input wait; --trace or --profile splits the rest under NCCL\n",
                  rank->seconds * ms_per_step, rank->input_seconds * ms_per_step);
        return;
    }
    double other = rank->seconds - rank->compute_seconds - rank->communication_seconds - rank->input_seconds;
    cvy_print(console, "%.1f ms = %.1f compute + %.1f exposed communication + %.1f input wait + %.1f other\n",
              rank->seconds * ms_per_step, rank->compute_seconds * ms_per_step,
              rank->communication_seconds * ms_per_step, rank->input_seconds * ms_per_step,
              other > 0 ? other * ms_per_step : 0);
}

static void print_result(Console *console, const convoy_trainer *trainer, const BenchResult *result) {
    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    const convoy_times *times = &result->times;
    convoy_rank_times overall = cvy_bench_overall(result);
    cvy_print(console, "%.2f images per second: %s, global batch %" PRId64 ", %s, %s input, on %s\n",
              result->images_per_second, info->layout.model, info->layout.global_batch,
              convoy_options_text(convoy_trainer_options(trainer), "precision"),
              info->input_is_synthetic ? "synthetic" : "real", info->device);
    cvy_print(console,
              "  timed:         %s images in %.3f s (steps: %" PRId64 ", after %" PRId64 " of warm-up)\n",
              cvy_count_text(times->images).text, times->seconds, times->steps, result->warmup);
    cvy_print(console, "  mean step:     ");
    print_split(console, &overall, times->steps);
    if (times->rank_count > 1) {
        convoy_rank_times slowest = cvy_bench_rank(result, times->slowest_rank);
        cvy_print(console, "  slowest rank:  %d on %s, ", times->slowest_rank, slowest.host);
        print_split(console, &slowest, times->steps);
    }
    cvy_print(console, "  peak memory:   %s resident%s\n", cvy_bytes_text(overall.peak_rss_bytes).text,
              times->rank_count > 1 ? " in the largest rank" : "");
    if (times->skipped_steps > 0)
        cvy_print(console, "  not applied:   %" PRId64 " steps, whose gradients were not finite\n",
                  times->skipped_steps);
    if (overall.skipped_images > 0)
        cvy_print(console, "  bad images:    %" PRId64 " replaced\n", overall.skipped_images);
}

static convoy_status report_checksum(Invocation *call, convoy_trainer *trainer, convoy_error *err) {
    uint64_t checksum;
    CVY_TRY(convoy_trainer_checksum(trainer, &checksum, err));
    char text[20];
    snprintf(text, sizeof text, "%016" PRIx64, checksum);
    cvy_print(&call->console, "  checksum:      %s\n", text);
    cvy_json_put_string(&call->result, "checksum", text);
    return CONVOY_OK;
}

static convoy_status measure(Invocation *call, convoy_trainer *trainer, convoy_error *err) {
    BenchRequest request = cvy_bench_request(trainer);
    BenchDisplay display = {request.warmup > 0
                                ? cvy_progress_start(&call->console, "warm-up", 0, request.warmup)
                                : cvy_progress_start(&call->console, "step", 0, request.steps),
                            request.steps, convoy_trainer_describe(trainer)->layout.global_batch};
    request.after_step = show_step;
    request.user = &display;
    BenchResult result;
    CVY_TRY(cvy_bench_run(trainer, &request, &result, err));
    cvy_progress_end(&display.progress);

    print_result(&call->console, trainer, &result);
    cvy_record_bench(&call->result, trainer, call->cluster, &result);
    if (convoy_options_flag(call->options, "deterministic"))
        CVY_TRY(report_checksum(call, trainer, err));
    const char *trace = convoy_options_text(call->options, "trace");
    if (trace)
        cvy_note(&call->console, "wrote the timeline to %s; Perfetto opens it", trace);
    if (convoy_options_flag(call->options, "profile"))
        CVY_TRY(cvy_profile_report(call, trainer, &result, err));
    return CONVOY_OK;
}

static convoy_status run_bench(Invocation *call, convoy_error *err) {
    if (strcmp(convoy_options_text(call->options, "fake-location"), "zmq-serve") == 0)
        return cvy_serve_fake(call, err);
    CVY_TRY(cvy_invocation_join(call, err));
    const char *out = call->console.rank == 0 ? cvy_flag_text(call, "out") : NULL;
    if (out)
        CVY_TRY(cvy_record_prepare_folder(out, err));
    convoy_trainer *trainer;
    CVY_TRY(cvy_invocation_trainer(call, CONVOY_TASK_BENCH, &trainer, err));
    convoy_status status = measure(call, trainer, err);
    convoy_trainer_destroy(trainer);
    if (status == CONVOY_OK && out)
        status = cvy_record_save(&call->result, out, "bench", err);
    return status;
}

const Command cvy_command_bench = {
    .name = "bench",
    .summary = "Time whole training steps, on synthetic data or on --data",
    .details =
        "Images per second are the images of all replicas over the wall time of the timed steps, waiting\n"
        "for input included. --warmup steps come first and are extra. Without --steps it times 10 steps\n"
        "on a CPU and 100 on a GPU.",
    .example = "convoy bench --model resnet50 --batch 32 --steps 10",
    .tasks = CONVOY_TASK_BENCH,
    .flags = (const Flag[]){{"out", "DIR", "Also write the result record into this folder"}, {NULL}},
    .run = run_bench,
};
