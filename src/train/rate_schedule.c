#include "train/rate_schedule.h"

#include <math.h>

enum { USUAL_EPOCHS_BETWEEN_DROPS = 30 };

static double progress(double step, double begin, double end) {
    return end > begin ? fmin((step - begin) / (end - begin), 1) : 0;
}

static double half_cosine(double from, double to, double share) {
    return to + (from - to) * (1 + cos(M_PI * share)) / 2;
}

/* PyTorch's OneCycleLR with its default proportions, and a momentum that stays. */
static double one_cycle(double peak, double step, double warmup_steps, double total_steps) {
    double first = peak / 25, top = (warmup_steps > 0 ? warmup_steps : 0.3 * total_steps) - 1;
    if (step < top)
        return half_cosine(first, peak, progress(step, 0, top));
    return half_cosine(peak, first / 1e4, progress(step, top, total_steps - 1));
}

static double count_drops(const NumberList *milestones, double epoch) {
    double drops = 0;
    for (int i = 0; i < milestones->count; i++)
        drops += epoch >= milestones->items[i];
    return milestones->count ? drops : floor(epoch / USUAL_EPOCHS_BETWEEN_DROPS);
}

double cvy_rate_at(const Config *config, const RunLength *length, int64_t step_index) {
    double step = (double)step_index, steps_per_epoch = (double)length->steps_per_epoch;
    double total_steps = (double)(config->epochs ? length->data_step_limit : length->step_limit);
    double warmup_steps = round(config->warmup_epochs * steps_per_epoch);
    double peak = config->lr, first = fmin(config->warmup_lr, peak), end = fmin(config->lr_end, peak);
    if (config->lr_schedule == RATE_ONECYCLE)
        return one_cycle(peak, step, warmup_steps, total_steps);
    if (step < warmup_steps)
        return first + (peak - first) * step / warmup_steps;
    double share = progress(step, warmup_steps, total_steps);
    switch (config->lr_schedule) {
    case RATE_STEP:
        return peak * pow(config->lr_gamma, count_drops(&config->lr_milestones, step / steps_per_epoch));
    case RATE_COSINE:
        return half_cosine(peak, end, share);
    case RATE_POLY:
        return end + (peak - end) * pow(1 - share, config->lr_power);
    default:
        return peak;
    }
}
