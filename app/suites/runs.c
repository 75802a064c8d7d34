#include "suites/runs.h"

#include "records/statistics.h"

void cvy_runs_add(Runs *runs, double images_per_second, const convoy_rank_times *times) {
    runs->rates[runs->count++] = images_per_second;
    runs->times.seconds += times->seconds;
    runs->times.compute_seconds += times->compute_seconds;
    runs->times.communication_seconds += times->communication_seconds;
    runs->times.input_seconds += times->input_seconds;
}

double cvy_runs_median(const Runs *runs) {
    Runs sorted = *runs;
    return cvy_median(sorted.rates, sorted.count);
}

double cvy_runs_spread(const Runs *runs) {
    Runs sorted = *runs;
    return cvy_spread(sorted.rates, sorted.count);
}

void cvy_runs_record(JsonWriter *record, const Runs *runs) {
    const convoy_rank_times *times = &runs->times;
    cvy_json_put_number(record, "images_per_second", cvy_runs_median(runs));
    cvy_json_put_number(record, "spread", cvy_runs_spread(runs));
    cvy_json_begin_array(record, "runs");
    for (int i = 0; i < runs->count; i++)
        cvy_json_put_number(record, NULL, runs->rates[i]);
    cvy_json_end_array(record);
    cvy_json_put_number(record, "compute_share", times->compute_seconds / times->seconds);
    cvy_json_put_number(record, "exposed_communication_share", times->communication_seconds / times->seconds);
    cvy_json_put_number(record, "input_wait_share", times->input_seconds / times->seconds);
    if (runs->failure.status != CONVOY_OK)
        cvy_json_put_string(record, "error", runs->failure.message);
}
