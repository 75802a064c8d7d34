#include "records/bench.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/sizes.h"

BenchRequest cvy_bench_request(const convoy_trainer *trainer) {
    const convoy_options *options = convoy_trainer_options(trainer);
    const convoy_trainer_info *info = convoy_trainer_describe(trainer);
    BenchRequest request = {.warmup = convoy_options_integer(options, "warmup")};
    if (convoy_options_text(options, "steps"))
        request.steps = convoy_options_integer(options, "steps");
    else
        request.steps = strcmp(info->layout.device, "cuda") == 0 ? 100 : 10;
    return request;
}

static convoy_status run_steps(convoy_trainer *trainer, const BenchRequest *request, bool is_warmup,
                               BenchResult *result, convoy_error *err) {
    BenchStep step = {.is_warmup = is_warmup, .total = is_warmup ? request->warmup : request->steps};
    int64_t start_ns = cvy_now_ns();
    for (step.done = 1; step.done <= step.total; step.done++) {
        CVY_TRY(convoy_trainer_step(trainer, &step.outcome, err));
        double seconds = cvy_seconds_since(start_ns);
        step.step_seconds = seconds - step.seconds;
        step.seconds = seconds;
        if (is_warmup) {
            result->warmup_seconds = seconds;
        } else {
            result->loss = step.outcome.loss;
            result->fastest_step_seconds = fmin(result->fastest_step_seconds, step.step_seconds);
            result->slowest_step_seconds = fmax(result->slowest_step_seconds, step.step_seconds);
        }
        if (request->after_step)
            request->after_step(request->user, &step);
    }
    return CONVOY_OK;
}

convoy_status cvy_bench_run(convoy_trainer *trainer, const BenchRequest *request, BenchResult *result,
                            convoy_error *err) {
    *result = (BenchResult){.warmup = request->warmup, .fastest_step_seconds = INFINITY};
    if (request->steps < 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "there is nothing to time; give --steps 1 or more");
    CVY_TRY(run_steps(trainer, request, true, result, err));
    CVY_TRY(convoy_trainer_reset_times(trainer, err));
    CVY_TRY(run_steps(trainer, request, false, result, err));
    CVY_TRY(convoy_trainer_times(trainer, &result->times, err));
    CVY_TRY(convoy_trainer_measure_gpu_memory(trainer, &result->gpu_bytes, err));
    result->images_per_second = (double)result->times.images / result->times.seconds;
    const convoy_options *options = convoy_trainer_options(trainer);
    result->split_is_known = !strstr(convoy_trainer_describe(trainer)->transport, "nccl") ||
                             convoy_options_text(options, "trace") || convoy_options_flag(options, "profile");
    return convoy_trainer_write_trace(trainer, err);
}

convoy_rank_times cvy_bench_rank(const BenchResult *result, int rank) {
    convoy_rank_times times = result->times.ranks[rank];
    if (!result->split_is_known)
        times.compute_seconds = times.communication_seconds = NAN;
    return times;
}

convoy_rank_times cvy_bench_overall(const BenchResult *result) {
    const convoy_times *times = &result->times;
    convoy_rank_times overall = {0};
    for (int i = 0; i < times->rank_count; i++) {
        convoy_rank_times rank = cvy_bench_rank(result, i);
        overall.seconds += rank.seconds / times->rank_count;
        overall.compute_seconds += rank.compute_seconds / times->rank_count;
        overall.communication_seconds += rank.communication_seconds / times->rank_count;
        overall.input_seconds += rank.input_seconds / times->rank_count;
        overall.peak_rss_bytes = cvy_max(overall.peak_rss_bytes, rank.peak_rss_bytes);
        overall.skipped_images += rank.skipped_images;
    }
    return overall;
}
