/* What the three directions of a grouped convolution share. A thread takes a span of channels, and walks down
 * the images in bands: a few lines of the input, padded and past the prologue, that stay in the second-level
 * cache. The output's channels come in bundles of one or two vectors. A depthwise bundle reads its own lanes;
 * any other reads all inputs of the groups that it touches, with zeros for the weights between groups. */
#pragma once

#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/indirect.h"
#include "backend/cpu/conv/sliding.h"

#define cvy_bands_plan CVY_ISA_SYMBOL(cvy_bands_plan)
#define cvy_band_next CVY_ISA_SYMBOL(cvy_band_next)
#define cvy_band_places CVY_ISA_SYMBOL(cvy_band_places)
#define cvy_band_taps CVY_ISA_SYMBOL(cvy_band_taps)
#define cvy_bundle_exchange CVY_ISA_SYMBOL(cvy_bundle_exchange)

typedef struct {
    ConvCall call;
    Patches patches;                     /* of the first phase, which has the most places */
    Grid grid;                           /* rows are lines of places, through all images */
    int64_t group_inputs, group_outputs; /* channels of X and of the product */
    bool lanewise;
    int64_t bundle, bundle_words; /* columns of a bundle, and words of its packed filters */
    int64_t list_words;           /* of the offsets of all taps of a bundle's inputs */
    Range down, across;           /* the pixels that a place reads, counted from place * step */
    int64_t band_lines, width, stride, band_words;
} BandPlan;

/* The lines of one image that are in a thread's buffer. */
typedef struct {
    const BandPlan *plan;
    float *data;
    Range channels; /* of the input */
    int64_t image;
    Range lines;
} Band;

/* Some of a band's places, whose output pixels follow each other: whole lines, or a part of one. */
typedef struct {
    Range lines, places;
} BandRun;

BandPlan cvy_bands_plan(ConvCall call);

/* The input channels that these columns read. */
static inline Range inputs_of_columns(const BandPlan *plan, Range columns) {
    if (plan->lanewise)
        return columns;
    return (Range){columns.begin / plan->group_outputs * plan->group_inputs,
                   cvy_ceil_div(columns.end, plan->group_outputs) * plan->group_inputs};
}

static inline int64_t packed_words(const BandPlan *plan) {
    return cvy_round_up(cvy_ceil_div(plan->grid.size.columns, plan->bundle) * plan->bundle_words, BLOCK);
}

static inline Band band_before(const BandPlan *plan, const Piece *piece, float *buffer) {
    const int64_t lines = plan->patches.y.places, first = piece->rows.begin % lines;
    return (Band){
        plan, buffer, inputs_of_columns(plan, piece->columns), piece->rows.begin / lines, {first, first}};
}

/* Loads the piece's next band, if there is one, and lists the input of the one after. */
bool cvy_band_next(Band *band, const Piece *piece, Lookahead *ahead);

/* The band's first run of at most `most` places, or the one after `run`. After the last, there are no lines.
 */
static inline BandRun run_after(const Band *band, const BandRun *run, int64_t most) {
    const int64_t places = band->plan->patches.x.places;
    if (run && run->places.end < places)
        return (BandRun){run->lines, cvy_range_from(run->places.end, most, places)};
    return (BandRun){
        cvy_range_from(run ? run->lines.end : band->lines.begin, cvy_max(most / places, 1), band->lines.end),
        cvy_range_from(0, most, places)};
}

static inline int64_t run_size(BandRun run) {
    return cvy_range_size(run.lines) * cvy_range_size(run.places);
}

static inline Slide slide_over(const BandPlan *plan, TapAxis down, BandRun run, int64_t value_step) {
    const int64_t row = plan->width * plan->stride;
    return (Slide){cvy_range_size(run.lines),
                   cvy_range_size(run.places),
                   down.taps,
                   down.step * row,
                   down.spacing * row,
                   plan->stride,
                   plan->bundle,
                   value_step};
}

/* For each of a run's places in a phase: its offset in the band, and its output pixel. */
void cvy_band_places(const Band *band, const Patches *phase, BandRun run, int32_t *offsets, int64_t *pixels);
/* From a place to each tap of the first input channel, then of the second, and so on. */
void cvy_band_taps(const BandPlan *plan, const Patches *phase, int32_t *offsets);
/* `packed` has a row for each of those offsets. Fills it from the filters, or adds it to their gradient. */
void cvy_bundle_exchange(const BandPlan *plan, const Patches *phase, Range columns, float *packed);
