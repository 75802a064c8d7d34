/* Times training steps. */
#pragma once

#include "convoy/trainer.h"

typedef struct {
    bool is_warmup;
    int64_t done, total; /* steps of the warm-up, or timed steps */
    double seconds;      /* of those `done` steps, on this rank */
    double step_seconds; /* of the last */
    convoy_step outcome;
} BenchStep;

typedef struct {
    int64_t warmup; /* untimed, and extra to `steps` */
    int64_t steps;
    void (*after_step)(void *user, const BenchStep *step); /* on every rank; may be NULL */
    void *user;
} BenchRequest;

typedef struct {
    convoy_times times;       /* its ranks belong to the trainer */
    double images_per_second; /* the images of all replicas over the longest wall time of any rank */
    bool split_is_known;      /* NCCL waits on the GPU, which the host sees only with --trace or --profile */
    int64_t warmup;
    double warmup_seconds;
    double loss;                                       /* of the last step */
    double fastest_step_seconds, slowest_step_seconds; /* on this rank */
    double gpu_bytes; /* that this rank has taken, by the driver's count; else 0 */
} BenchResult;

/* The lengths that the trainer's options ask for, or defaults that suit its device. */
BenchRequest cvy_bench_request(const convoy_trainer *trainer);
/* Collective. Also writes the file that --trace names. */
convoy_status cvy_bench_run(convoy_trainer *trainer, const BenchRequest *request, BenchResult *result,
                            convoy_error *err);
/* Compute and communication are NaN where the split is not known. */
convoy_rank_times cvy_bench_rank(const BenchResult *result, int rank);
/* Over all ranks: the means of the times, the highest peak of memory, and the sum of skipped images. */
convoy_rank_times cvy_bench_overall(const BenchResult *result);
