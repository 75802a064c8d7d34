/* Times, profiles and traces. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/ranks.h"
#include "convoy/system.h"
#include "io/file.h"
#include "train/trainer.h"

convoy_status convoy_trainer_reset_times(convoy_trainer *trainer, convoy_error *err) {
    Measurements *measured = &trainer->measured;
    cvy_engine_reset_times(trainer->engine);
    CVY_TRY(cvy_world_barrier(trainer->world, err));
    measured->input_ns = measured->steps = measured->skipped_steps = 0;
    measured->start_ns = measured->end_ns = cvy_now_ns();
    return CONVOY_OK;
}

convoy_status convoy_trainer_times(convoy_trainer *trainer, convoy_times *times, convoy_error *err) {
    Measurements *measured = &trainer->measured;
    int size = cvy_world_info(trainer->world)->size;
    if (!measured->ranks && !(measured->ranks = calloc((size_t)size, sizeof *measured->ranks)))
        return cvy_ranks_fail_alone(trainer->world, CVY_OUT_OF_MEMORY(err), err);
    EngineTimes engine = cvy_engine_times(trainer->engine);
    const convoy_dataset *data = trainer->inputs.training;
    convoy_rank_times mine = {.seconds = (double)(measured->end_ns - measured->start_ns) * 1e-9,
                              .compute_seconds = (double)engine.compute_ns * 1e-9,
                              .communication_seconds = (double)engine.communication_ns * 1e-9,
                              .input_seconds = (double)measured->input_ns * 1e-9,
                              .peak_rss_bytes = convoy_peak_rss_bytes(),
                              .skipped_images = data ? convoy_dataset_failure_count(data) : 0};
    gethostname(mine.host, sizeof mine.host - 1);
    CVY_TRY(cvy_world_all_gather(trainer->world, &mine, sizeof mine, measured->ranks, err));
    *times = (convoy_times){.steps = measured->steps,
                            .skipped_steps = measured->skipped_steps,
                            .images = measured->steps * trainer->job.layout.global_batch,
                            .rank_count = size,
                            .ranks = measured->ranks};
    for (int i = 0; i < size; i++) {
        const convoy_rank_times *rank = &measured->ranks[i], *slowest = &measured->ranks[times->slowest_rank];
        if (rank->seconds > times->seconds)
            times->seconds = rank->seconds;
        if (rank->compute_seconds + rank->input_seconds > slowest->compute_seconds + slowest->input_seconds)
            times->slowest_rank = i;
    }
    return CONVOY_OK;
}

convoy_status convoy_trainer_profile(convoy_trainer *trainer, const convoy_profile_row **rows, int *count,
                                     convoy_error *err) {
    if (!trainer->config->profile)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "no op was timed; give `profile`");
    Measurements *measured = &trainer->measured;
    free(measured->profile);
    free(measured->launches);
    measured->profile = NULL;
    measured->launches = NULL;
    CVY_TRY(cvy_engine_profile(trainer->engine, &measured->launches, count, err));
    if (!(*rows = measured->profile = calloc((size_t)*count + 1, sizeof **rows)))
        return CVY_OUT_OF_MEMORY(err);
    for (int i = 0; i < *count; i++)
        measured->profile[i] = measured->launches[i].row;
    return CONVOY_OK;
}

int64_t convoy_trainer_profile_traffic(const convoy_trainer *trainer, int row) {
    return trainer->measured.launches[row].traffic_bytes;
}

convoy_status convoy_trainer_measure_peak(convoy_trainer *trainer, double *flops, convoy_error *err) {
    return cvy_engine_measure(trainer->engine, FIGURE_PEAK_FLOPS, flops, err);
}

convoy_status convoy_trainer_measure_bandwidth(convoy_trainer *trainer, double *bytes_per_second,
                                               convoy_error *err) {
    return cvy_engine_measure(trainer->engine, FIGURE_PEAK_BANDWIDTH, bytes_per_second, err);
}

convoy_status convoy_trainer_measure_gpu_memory(convoy_trainer *trainer, double *size_bytes,
                                                convoy_error *err) {
    return cvy_engine_measure(trainer->engine, FIGURE_TAKEN_BYTES, size_bytes, err);
}

convoy_status convoy_trainer_write_trace(convoy_trainer *trainer, convoy_error *err) {
    const char *path = trainer->config->trace;
    char *json = NULL;
    if (!path)
        return CONVOY_OK;
    convoy_status status = cvy_engine_trace(trainer->engine, &json, err);
    if (status == CONVOY_OK && trainer->rank == 0)
        status = cvy_file_write(path, json, (int64_t)strlen(json), err);
    free(json);
    return cvy_ranks_share_status(trainer->world, status, err);
}

convoy_status convoy_trainer_replicas_agree(convoy_trainer *trainer, bool *agree, convoy_error *err) {
    return cvy_engine_replicas_agree(trainer->engine, agree, err);
}
