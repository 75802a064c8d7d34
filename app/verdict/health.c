#include "verdict/health.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Now and then one is corrected in any memory. */
enum { MOST_NEW_CORRECTED_ERRORS = 100 };

typedef struct {
    Judge *judge;
    const char *device;
    const JsonValue *before, *after;
} GpuReadings;

static double reading(const JsonValue *gpu, const char *key) {
    return cvy_json_get_number(gpu, key, NAN);
}

/* A reading that the card does not give is NaN, which passes. */
static void limit(const GpuReadings *gpu, const char *key, double value, double least, double most,
                  const char *why) {
    Figure figure = cvy_figure_make(key, gpu->device, value);
    double expected = value < least ? least : most;
    if (value < least || value > most)
        cvy_find_of_figure(gpu->judge, FINDING_FAIL, &figure, expected, "and should be %s %g, %s",
                           value < least ? "at least" : "at most", expected, why);
}

static void judge_memory(const GpuReadings *gpu) {
    limit(gpu, "ecc_uncorrected",
          fmax(reading(gpu->before, "ecc_uncorrected"), reading(gpu->after, "ecc_uncorrected")), 0, 0,
          "since its driver started");
    limit(gpu, "ecc_corrected", reading(gpu->after, "ecc_corrected"), 0,
          reading(gpu->before, "ecc_corrected") + MOST_NEW_CORRECTED_ERRORS,
          "from the count before the suite");
    limit(gpu, "remapped_rows", reading(gpu->after, "remapped_rows"), 0,
          reading(gpu->before, "remapped_rows"), "as it was before the suite");
    Figure rows = cvy_figure_make("remapped_rows", gpu->device, reading(gpu->after, "remapped_rows"));
    if (reading(gpu->after, "remap_failed") > 0)
        cvy_find_of_figure(gpu->judge, FINDING_FAIL, &rows, NAN,
                           "and a remapping failed, which none should; replace the GPU");
    else if (reading(gpu->after, "remap_pending") > 0)
        cvy_find_of_figure(gpu->judge, FINDING_FAIL, &rows, NAN,
                           "and a remapping is pending, which none should be; reset the GPU");
}

/* An idle card lowers its link's generation, so the better of the two readings counts. */
static void judge_links(const GpuReadings *gpu, double most_nvlinks) {
    limit(gpu, "pcie_width", reading(gpu->after, "pcie_width"), reading(gpu->after, "pcie_width_limit"),
          INFINITY, "which the card and its slot allow");
    limit(gpu, "pcie_generation",
          fmax(reading(gpu->before, "pcie_generation"), reading(gpu->after, "pcie_generation")),
          reading(gpu->after, "pcie_generation_limit"), INFINITY, "which the card and its slot allow");
    limit(gpu, "nvlinks", reading(gpu->after, "nvlinks"), most_nvlinks, INFINITY,
          "the most that a GPU of this node has shown");
}

/* A power cap is how a busy card is meant to run; these are not. */
static bool judge_throttling(Judge *judge, const char *device, const char *reasons, const char *when) {
    bool is_faulty = strstr(reasons, "thermal") || strstr(reasons, "hardware") || strstr(reasons, "brake");
    char part[160];
    snprintf(part, sizeof part, "the cooling or power supply of %s", device);
    if (is_faulty)
        cvy_find(judge, FINDING_FAIL, part, "%s was throttled %s for: %s; only a power cap is expected",
                 device, when, reasons);
    return is_faulty;
}

void cvy_judge_health(Judge *judge) {
    const JsonValue *health = cvy_json_get(judge->record->json, "health");
    const JsonValue *before = cvy_record_list(health, "before"), *after = cvy_record_list(health, "after");
    const char *error = cvy_json_get_string(health, "error", NULL);
    if (error)
        cvy_find(judge, FINDING_FAIL, "a GPU that has hung or left the bus",
                 "the GPUs' health could not be read: %s", error);
    double most_nvlinks = 0;
    for (int64_t i = 0; i < before->count + after->count; i++)
        most_nvlinks = fmax(
            most_nvlinks,
            reading(i < before->count ? &before->items[i] : &after->items[i - before->count], "nvlinks"));
    for (int64_t i = 0; i < after->count; i++) {
        GpuReadings gpu = {judge, cvy_json_get_string(&after->items[i], "device", "?"),
                           i < before->count ? &before->items[i] : NULL, &after->items[i]};
        if (!cvy_json_get(gpu.after, "pcie_width") && !cvy_json_get(gpu.after, "throttling"))
            cvy_find(judge, FINDING_INCONCLUSIVE, NULL,
                     "NVML says nothing of the health of %s; check that libnvidia-ml.so.1 can be loaded",
                     gpu.device);
        judge_memory(&gpu);
        judge_links(&gpu, most_nvlinks);
        if (!judge_throttling(judge, gpu.device, cvy_json_get_string(gpu.after, "throttling", ""),
                              "after the suite"))
            judge_throttling(judge, gpu.device, cvy_json_get_string(gpu.before, "throttling", ""),
                             "before the suite");
    }
    CVY_EACH_IN_LIST (sample, cvy_json_get(judge->record->json, "endurance"), "samples") {
        if (judge_throttling(judge, "its first GPU", cvy_json_get_string(sample, "gpu_throttling", ""),
                             "in the burn-in"))
            break;
    }
}
