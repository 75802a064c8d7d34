/* The trainer's parts, and the calls between its files. Those that take a trainer are collective. */
#pragma once

#include "convoy/trainer.h"
#include "data/source.h"
#include "exec/engine.h"
#include "job/length.h"
#include "train/mixing.h"
#include "train/run_folder.h"
#include "train/tally.h"
#include "weights/run_state.h"

/* The source of training batches, and the batch that was fetched ahead. */
typedef struct {
    bool is_automatic;   /* the options name an input; true also on ranks that take none */
    BatchSource *source; /* NULL on those ranks, and for fed or constant input */
    convoy_batch batch;
    bool has_batch, batch_is_fed;
    convoy_error failure; /* of a fetch ahead, kept until a step needs that batch */
    bool was_fed;         /* the device holds a training batch */
    MixedBatch mixed;
    double label_weight_sum; /* of the fed batch, under class weights */
    char description[64];
} Supply;

typedef struct {
    int64_t start_ns, end_ns, input_ns;
    int64_t steps, skipped_steps;
    convoy_rank_times *ranks;
    ProfileRow *launches;
    convoy_profile_row *profile; /* their public parts */
} Measurements;

struct convoy_trainer {
    JobSetup job;
    const Config *config; /* the job's */
    Inputs inputs;
    World *world, *own_world;
    int rank;
    Engine *engine;
    convoy_trainer_info info;

    Supply supply;
    RunLength length;
    RunState state;
    double rate; /* of the running step */
    bool is_stepping, requests_stop;
    bool shows_average;                /* the weights and their moving average have changed places */
    const convoy_callbacks *callbacks; /* during a whole run */
    RunFolder folder;
    Measurements measured;

    float *scores; /* of one scored batch */
    Tally tally;   /* of the last evaluation */
};

static inline bool cvy_trainer_should_stop(const convoy_trainer *trainer) {
    const convoy_callbacks *callbacks = trainer->callbacks;
    return callbacks && callbacks->should_stop && callbacks->should_stop(callbacks->user);
}

/* supply.c: streams open before planning, since they tell the pixel type; the rest once the step is known. */
convoy_status cvy_supply_open_stream(convoy_trainer *trainer, convoy_error *err);
convoy_status cvy_supply_start(convoy_trainer *trainer, convoy_error *err);
/* Puts the next batch on the device, unless it is there. Not collective. */
convoy_status cvy_supply_deliver(convoy_trainer *trainer, convoy_error *err);
/* This rank's rows of the global batch. */
convoy_loader_options cvy_supply_loader_options(const convoy_trainer *trainer);

/* step.c: the steps that --steps and --epochs leave. */
int64_t cvy_trainer_steps_left(const convoy_trainer *trainer);
/* Puts the moving average of the weights, if there is one, in their place, or puts them back. */
convoy_status cvy_trainer_show_average(convoy_trainer *trainer, bool shows, convoy_error *err);

/* evaluate.c: runs feed_images images, or with NULL whatever is on the device, into trainer->scores. */
convoy_status cvy_trainer_score_batch(convoy_trainer *trainer, const void *images, convoy_error *err);

/* saving.c */
/* Claims --out. With --resume it sets the state from the checkpoint, which rank 0's caller closes. */
convoy_status cvy_trainer_claim_folder(convoy_trainer *trainer, TensorFile **checkpoint, convoy_error *err);
convoy_status cvy_trainer_checkpoint(convoy_trainer *trainer, convoy_error *err);
/* Saves the weights under that name in --out. */
convoy_status cvy_trainer_export(convoy_trainer *trainer, const char *name, convoy_error *err);
