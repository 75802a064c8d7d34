#include "suites/node_cases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "records/statistics.h"
#include "suites/probes.h"
#include "suites/runs.h"

typedef struct {
    char name[64];
    const char *precision;
    int first, count;
    Runs runs;
} NodeCase;

static NodeCase make_case(const NodeSuite *suite, int precision, int first, int count) {
    NodeCase made = {.precision = suite->precisions.items[precision], .first = first, .count = count};
    if (count == 1)
        snprintf(made.name, sizeof made.name, "%s on %s", made.precision, suite->devices.devices[first].name);
    else
        snprintf(made.name, sizeof made.name, "%s on %d devices", made.precision, count);
    return made;
}

/* Gives the bench record, or NULL after noting the failure in the case. */
static JsonValue *run_once(NodeSuite *suite, NodeCase *node_case, const char *more_changes) {
    char changes[64];
    snprintf(changes, sizeof changes, "precision=%s%s", node_case->precision, more_changes);
    JsonValue *result;
    convoy_error *failure = &node_case->runs.failure;
    if (cvy_node_bench(suite, suite->options, changes, node_case->first, node_case->count, &result,
                       failure) != CONVOY_OK)
        cvy_log(&suite->logger, CONVOY_LOG_WARNING, "%s failed: %s", node_case->name, failure->message);
    return result;
}

static void time_case(NodeSuite *suite, NodeCase *node_case) {
    JsonValue *result = node_case->runs.failure.status == CONVOY_OK ? run_once(suite, node_case, "") : NULL;
    if (!result)
        return;
    double rate = cvy_json_get_number(result, "images_per_second", 0);
    convoy_rank_times times = {.seconds = cvy_json_get_number(result, "seconds", 0),
                               .compute_seconds = cvy_json_get_number(result, "compute_seconds", NAN),
                               .communication_seconds =
                                   cvy_json_get_number(result, "exposed_communication_seconds", NAN),
                               .input_seconds = cvy_json_get_number(result, "input_wait_seconds", 0)};
    cvy_runs_add(&node_case->runs, rate, &times);
    cvy_log(&suite->logger, CONVOY_LOG_INFO, "%s, run %d/%d: %.2f images/s", node_case->name,
            node_case->runs.count, suite->repeats, rate);
    cvy_json_destroy(result);
}

convoy_status cvy_node_time_cases(NodeSuite *suite, JsonWriter *record, double *full_rate,
                                  convoy_error *err) {
    int count = 0, most = suite->precisions.count * suite->counts.count + suite->devices.count;
    NodeCase *cases = calloc((size_t)most, sizeof *cases);
    if (!cases)
        return CVY_OUT_OF_MEMORY(err);
    for (int precision = 0; precision < suite->precisions.count; precision++)
        for (int i = 0; i < suite->counts.count; i++)
            cases[count++] = make_case(suite, precision, 0, suite->counts.items[i]);
    for (int device = suite->counts.items[0] == 1; device < suite->devices.count; device++)
        cases[count++] = make_case(suite, suite->precisions.count - 1, device, 1);

    /* Repeats take turns, so that a passing disturbance spoils one run of a case and not all. */
    for (int run = 0; run < count * suite->repeats; run++)
        time_case(suite, &cases[run % count]);

    *full_rate = cvy_runs_median(&cases[suite->precisions.count * suite->counts.count - 1].runs);
    cvy_json_begin_array(record, "cases");
    for (const NodeCase *node_case = cases; node_case < cases + count; node_case++) {
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "name", node_case->name);
        cvy_json_put_string(record, "precision", node_case->precision);
        cvy_json_put_integer(record, "replicas", node_case->count);
        cvy_json_put_integer(record, "first_device", node_case->first);
        cvy_runs_record(record, &node_case->runs);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
    free(cases);
    return CONVOY_OK;
}

static void record_sample(JsonWriter *record, const JsonValue *result, double at_seconds, double rate) {
    cvy_json_begin_object(record, NULL);
    cvy_json_put_number(record, "at_seconds", at_seconds);
    cvy_json_put_number(record, "images_per_second", rate);
    if (cvy_json_get(result, "checksum"))
        cvy_json_put_value(record, "checksum", cvy_json_get(result, "checksum"));
    const JsonValue *facts = cvy_json_get(cvy_json_get(result, "system"), "facts");
    for (int64_t i = 0; facts && i < facts->count; i++)
        if (strstr(facts->items[i].key, "clock") || strstr(facts->items[i].key, "power") ||
            strstr(facts->items[i].key, "throttling") || strstr(facts->items[i].key, "temperature"))
            cvy_json_put_value(record, facts->items[i].key, &facts->items[i]);
    cvy_json_end_object(record);
}

convoy_status cvy_node_endure(NodeSuite *suite, ResultChecks *checks, double full_rate, double seconds,
                              JsonWriter *record, convoy_error *err) {
    NodeCase full =
        make_case(suite, suite->precisions.count - 1, 0, suite->counts.items[suite->counts.count - 1]);
    CVY_ARRAY(double) rates = {0};
    int64_t start_ns = cvy_now_ns(), events_before = cvy_probe_throttle_events();
    /* A processor is deterministic at no cost, so its whole load is checked too. */
    const char *changes =
        suite->devices.are_gpus || convoy_options_text(suite->options, "data") ? "" : " deterministic=true";
    double checking_seconds = 0;
    bool fits = true;
    cvy_json_begin_object(record, "endurance");
    cvy_json_put_string(record, "name", full.name);
    cvy_json_begin_array(record, "samples");
    while (fits && (rates.count < 2 || cvy_seconds_since(start_ns) < seconds)) {
        JsonValue *result = run_once(suite, &full, changes);
        if (!result)
            break;
        double rate = cvy_json_get_number(result, "images_per_second", 0), at = cvy_seconds_since(start_ns);
        record_sample(record, result, at, rate);
        cvy_json_destroy(result);
        cvy_log(&suite->logger, CONVOY_LOG_INFO, "%s, %.0f of %.0f s: %.2f images/s", full.name, at, seconds,
                rate);
        fits = CVY_PUSH(rates, rate);
        /* The checks take at most a fifth of the time, so that the devices stay hot. */
        if (fits && checking_seconds <= at / 5) {
            fits = cvy_node_check(suite, checks, err) == CONVOY_OK;
            checking_seconds += cvy_seconds_since(start_ns) - at;
        }
    }
    cvy_json_end_array(record);

    int64_t third = cvy_max(1, rates.count / 3);
    double last = rates.count < 2 ? NAN : cvy_median(rates.items + rates.count - third, third);
    cvy_json_put_number(record, "seconds", cvy_seconds_since(start_ns));
    cvy_json_put_number(record, "drift", rates.count < 2 ? NAN : last / cvy_median(rates.items, third) - 1);
    cvy_json_put_number(record, "drift_from_case", last / full_rate - 1);
    cvy_json_put_integer(record, "throttle_events", cvy_probe_throttle_events() - events_before);
    if (full.runs.failure.status != CONVOY_OK)
        cvy_json_put_string(record, "error", full.runs.failure.message);
    cvy_json_end_object(record);
    free(rates.items);
    return fits ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}
