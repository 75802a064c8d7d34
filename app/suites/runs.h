/* The repeated runs of one case of a suite. */
#pragma once

#include "convoy/trainer.h"
#include "io/json.h"

enum { MAX_REPEATS = 100 };

typedef struct {
    int count;
    double rates[MAX_REPEATS];
    convoy_rank_times times; /* summed */
    convoy_error failure;    /* after one, the case is not run again */
} Runs;

void cvy_runs_add(Runs *runs, double images_per_second, const convoy_rank_times *times);
/* NaN where there are too few runs to tell. */
double cvy_runs_median(const Runs *runs);
double cvy_runs_spread(const Runs *runs);
/* Adds the rates, their statistics, the shares of a step and any error to an open object. */
void cvy_runs_record(JsonWriter *record, const Runs *runs);
