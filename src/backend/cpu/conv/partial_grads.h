/* Threads that share a weight gradient's pixels sum into copies of it, which are then added up in order. */
#pragma once

#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/multiply.h"

enum { MOST_PARTIAL_WORDS = 6 << 20 };

static inline int64_t gradient_words(const NodeSpec *spec) {
    return cvy_spec_pixels(&spec->operands[ROLE_TARGET]) * spec->operands[ROLE_TARGET].c;
}

static inline int64_t most_gradient_parts(const NodeSpec *spec) {
    return 1 + MOST_PARTIAL_WORDS / gradient_words(spec);
}

/* Where the pixels are divided anyway and copies are cheap, gives each thread several runs of them, so that a
 * slow thread holds up the others less. */
static inline Grid gradient_grid(ConvCall call, Extent size, int64_t repeats, int64_t least_depth) {
    enum { MOST_RUNS = 8, CHEAP_WORDS = 1 << 20 };
    Grid grid = cvy_conv_grid(size, repeats, most_gradient_parts(call.spec), call.settings.threads);
    const int64_t parts = cvy_min(size.depth / least_depth, CHEAP_WORDS / gradient_words(call.spec));
    if (grid.parts.depth > 1)
        grid.parts.depth *= cvy_max(1, cvy_min(parts / grid.parts.depth, MOST_RUNS));
    return grid;
}

/* The copies lie at the start of the scratch. The first part needs none. */
static inline int64_t partial_words(const NodeSpec *spec, int64_t parts) {
    return (parts - 1) * cvy_round_up(gradient_words(spec), BLOCK);
}

static inline float *gradient_of_part(ConvCall call, int64_t part) {
    return part == 0 ? call.operands[ROLE_TARGET] : call.scratch + partial_words(call.spec, part);
}

/* All members call this before their first piece. */
static inline void clear_partials(ConvCall call, const Grid *grid, const TeamMember *member) {
    if (grid->parts.depth == 1)
        return;
    Range mine =
        cvy_range_share(partial_words(call.spec, grid->parts.depth), BLOCK, member->count, member->index);
    memset(call.scratch + mine.begin, 0, (size_t)cvy_range_size(mine) * sizeof(float));
    cvy_team_barrier(member);
}

/* All members call this after their last piece. */
static inline void merge_partials(ConvCall call, const Grid *grid, const TeamMember *member) {
    if (grid->parts.depth == 1)
        return;
    cvy_team_barrier(member);
    float *target = call.operands[ROLE_TARGET];
    const int64_t stride = partial_words(call.spec, 2);
    Range mine = cvy_range_share(gradient_words(call.spec), BLOCK, member->count, member->index);
    for (int64_t at = mine.begin; at < mine.end; at += VEC_LANES) {
        VecMask mask = vec_mask(mine.end - at);
        Vec sum = vec_load_f32(target + at, mask);
        for (int64_t copy = 0; copy < grid->parts.depth - 1; copy++)
            sum += vec_load(call.scratch + copy * stride + at);
        vec_store_f32(target + at, sum, mask);
    }
}
