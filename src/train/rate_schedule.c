#include "train/rate_schedule.h"

#include <math.h>

enum { USUAL_EPOCHS_BETWEEN_DROPS = 30 };

RateSchedule cvy_rate_schedule(const convoy_options *options, int64_t steps_per_epoch, int64_t total_steps) {
    double peak = convoy_options_number(options, "lr");
    RateSchedule schedule = {
        .kind = (RateKind)convoy_options_integer(options, "lr-schedule"),
        .first_rate = fmin(convoy_options_number(options, "warmup-lr"), peak),
        .peak_rate = peak,
        .end_rate = fmin(convoy_options_number(options, "lr-end"), peak),
        .gamma = convoy_options_number(options, "lr-gamma"),
        .power = convoy_options_number(options, "lr-power"),
        .warmup_steps = round(convoy_options_number(options, "warmup-epochs") * (double)steps_per_epoch),
        .total_steps = (double)total_steps,
        .steps_per_epoch = (double)steps_per_epoch,
    };
    schedule.milestone_count =
        convoy_options_list(options, "lr-milestones", schedule.milestones, OPTION_LIST_CAPACITY);
    return schedule;
}

static double progress(double step, double begin, double end) {
    return end > begin ? fmin((step - begin) / (end - begin), 1) : 0;
}

static double half_cosine(double from, double to, double share) {
    return to + (from - to) * (1 + cos(M_PI * share)) / 2;
}

/* PyTorch's OneCycleLR with its default proportions, and a momentum that stays. */
static double one_cycle(const RateSchedule *schedule, double step) {
    double peak = schedule->peak_rate, first = peak / 25;
    double top = (schedule->warmup_steps > 0 ? schedule->warmup_steps : 0.3 * schedule->total_steps) - 1;
    if (step < top)
        return half_cosine(first, peak, progress(step, 0, top));
    return half_cosine(peak, first / 1e4, progress(step, top, schedule->total_steps - 1));
}

static double count_drops(const RateSchedule *schedule, double step) {
    double epoch = step / schedule->steps_per_epoch, drops = 0;
    for (int i = 0; i < schedule->milestone_count; i++)
        drops += epoch >= schedule->milestones[i];
    return schedule->milestone_count ? drops : floor(epoch / USUAL_EPOCHS_BETWEEN_DROPS);
}

double cvy_rate_at(const RateSchedule *schedule, int64_t step_index) {
    double step = (double)step_index, peak = schedule->peak_rate, end = schedule->end_rate;
    if (schedule->kind == RATE_ONECYCLE)
        return one_cycle(schedule, step);
    if (step < schedule->warmup_steps)
        return schedule->first_rate + (peak - schedule->first_rate) * step / schedule->warmup_steps;
    double share = progress(step, schedule->warmup_steps, schedule->total_steps);
    switch (schedule->kind) {
    case RATE_STEP:
        return peak * pow(schedule->gamma, count_drops(schedule, step));
    case RATE_COSINE:
        return half_cosine(peak, end, share);
    case RATE_POLY:
        return end + (peak - end) * pow(1 - share, schedule->power);
    default:
        return peak;
    }
}
