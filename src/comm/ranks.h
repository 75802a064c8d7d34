/* Keeping the ranks of a job of one mind. All calls are collective. */
#pragma once

#include "comm/world.h"

/* Not collective: passes on a status, and on failure releases the other ranks, which may be waiting. */
convoy_status cvy_ranks_fail_alone(World *world, convoy_status status, convoy_error *err);
/* Gives every rank the error of the first one that has any, so that all leave together. */
convoy_status cvy_ranks_share_status(World *world, convoy_status status, convoy_error *err);
/* `text` is lines of "name = value". Names the first in which a rank differs from rank 0. */
convoy_status cvy_ranks_compare(World *world, const char *text, convoy_error *err);
convoy_status cvy_ranks_least(World *world, int64_t *value, convoy_error *err);
/* Sums counts of up to 2^53. */
convoy_status cvy_ranks_sum(World *world, int64_t *counts, int64_t count, convoy_error *err);
