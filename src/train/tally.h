/* The counts of an evaluation, and what follows from them. */
#pragma once

#include "comm/world.h"
#include "convoy/data.h"
#include "convoy/trainer.h"

enum { MOST_MISTAKES = 64 };

typedef struct {
    double loss, predicted_probability;
    int64_t sample, predicted;
} WrongGuess;

typedef struct {
    int classes;
    int64_t *counts; /* one block, so that ranks sum it at once */
    double loss_sum;
    int wrong_count;
    WrongGuess wrong[MOST_MISTAKES];   /* worst first */
    convoy_evaluation_details details; /* its classes are NULL until the tally is finished */
    convoy_mistake mistakes[MOST_MISTAKES];
} Tally;

convoy_status cvy_tally_begin(Tally *tally, int classes, convoy_error *err);
void cvy_tally_add(Tally *tally, const convoy_batch *batch, const float *scores);
/* Collective: sums over the ranks. */
convoy_status cvy_tally_finish(Tally *tally, World *world, convoy_evaluation *result, convoy_error *err);
/* Lengthens the details' list of mistakes to `count`, as far as there are any. */
convoy_status cvy_tally_show_mistakes(Tally *tally, const convoy_dataset *dataset, convoy_transform transform,
                                      int count, convoy_error *err);
void cvy_tally_release(Tally *tally);
