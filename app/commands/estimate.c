#include "commands/estimate.h"

#include <string.h>
#include <strings.h>

#include "base/sizes.h"

/* NVIDIA's data sheets, for the SXM models and dense arithmetic; 0 where a card lacks the type. */
static const struct {
    const char *name;
    double bytes_per_second, fp32, tf32, bf16, fp16;
} cards[] = {{"v100", 900e9, 15.7e12, 0, 0, 125e12},
             {"a100", 2039e9, 19.5e12, 156e12, 312e12, 312e12},
             {"h100", 3350e9, 67e12, 494e12, 989e12, 989e12},
             {"h200", 4800e9, 67e12, 494e12, 989e12, 989e12}};

/* Guesses, which no card has checked. Traffic and arithmetic are taken not to overlap. */
static const double SHARE_OF_BANDWIDTH = 0.85, SHARE_OF_ARITHMETIC = 0.65, LAUNCH_SECONDS = 2e-6;

convoy_status cvy_estimate_step(const convoy_plan *plan, const char *card, Estimate *estimate,
                                convoy_error *err) {
    const convoy_layout *layout = convoy_plan_layout(plan);
    const convoy_pipeline *counts = convoy_plan_pipeline(plan);
    int i = 0;
    while (i < CVY_COUNT_OF(cards) && strcasecmp(cards[i].name, card) != 0)
        i++;
    if (i == CVY_COUNT_OF(cards) || counts->launches == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "--card takes v100, a100, h100 or h200, with --device cuda");
    const char *precision = convoy_options_text(convoy_plan_options(plan), "precision");
    double flops = 0, peak = strcmp(precision, "fp32") == 0   ? cards[i].fp32
                             : strcmp(precision, "tf32") == 0 ? cards[i].tf32
                             : strcmp(precision, "bf16") == 0 ? cards[i].bf16
                                                              : cards[i].fp16;
    if (peak == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a %s has no %s; use --precision fp16 or fp32",
                        cards[i].name, precision);
    for (int stage = 0; stage < layout->stage_count; stage++)
        flops += (double)(layout->stages[stage].flops + layout->stages[stage].recomputed_flops);
    double busy = (double)counts->traffic_bytes / (SHARE_OF_BANDWIDTH * cards[i].bytes_per_second) +
                  flops / (SHARE_OF_ARITHMETIC * peak) + (double)counts->launches * LAUNCH_SECONDS;
    double seconds = busy / layout->stage_count / (1 - layout->idle_share);
    *estimate = (Estimate){cards[i].name, seconds, layout->batch / seconds};
    return CONVOY_OK;
}

void cvy_report_estimate(Invocation *call, const Estimate *estimate) {
    cvy_print(&call->console,
              "estimate:       %.1f ms a step on %s, or %.0f images a second for each replica (not measured, "
              "and without communication)\n",
              1e3 * estimate->seconds, estimate->card, estimate->images_per_second);
    cvy_json_put_string(&call->result, "card", estimate->card);
    cvy_json_put_number(&call->result, "estimated_step_seconds", estimate->seconds);
}
