/* The forward pass and the data gradient of depthwise and grouped convolutions. In this product, rows are
 * places and depth is a bundle's taps. Scratch holds the sums, the phases, their taps' offsets, the packed
 * filters, and a band for each thread. */
#include "backend/cpu/conv/bands.h"
#include "backend/cpu/conv/finish.h"

enum { RUN_PLACES = 4 * SLIDE_PLACES, PANEL_COLUMNS = 64 }; /* that the epilogue takes at once */

typedef struct {
    Patches patches;
    const SlidingKernels *sliding; /* or NULL */
    int32_t *taps;
    float *filters; /* of the first bundle */
} BandPhase;

static int64_t phase_words(const BandPlan *plan) {
    return cvy_round_up(phase_count(plan->call.spec) * (int64_t)sizeof(BandPhase) / 4, BLOCK);
}

static int64_t scratch_before_thread(const BandPlan *plan, int thread) {
    return sums_words(plan->call.spec, &plan->grid) + phase_words(plan) +
           cvy_round_up(plan->list_words, BLOCK) + packed_words(plan) + thread * plan->band_words;
}

/* Each phase has its share of the offsets, and of each bundle's filters. */
static void prepare_phases(const BandPlan *plan, BandPhase *phases, const TeamMember *member) {
    const Window *window = &plan->call.spec->attributes.window;
    const int64_t columns = plan->grid.size.columns,
                  depth = plan->list_words / window->height / window->width;
    const Range mine = cvy_range_share(cvy_ceil_div(columns, plan->bundle), 1, member->count, member->index);
    BandPhase phase = {.taps = (int32_t *)phases + phase_words(plan)};
    phase.filters = (float *)phase.taps + cvy_round_up(plan->list_words, BLOCK);
    memset(phase.filters + mine.begin * plan->bundle_words, 0,
           (size_t)(cvy_range_size(mine) * plan->bundle_words) * sizeof(float));
    for (int64_t index = 0; index < phase_count(plan->call.spec); index++) {
        phase.patches = cvy_conv_patches(plan->call.spec, NULL, index, false);
        phase.sliding =
            plan->lanewise && phase.patches.y.taps > 0 ? cvy_sliding_kernels(phase.patches.x) : NULL;
        if (member->index == 0) {
            phases[index] = phase;
            cvy_band_taps(plan, &phase.patches, phase.taps);
        }
        for (int64_t bundle = mine.begin; bundle < mine.end; bundle++)
            cvy_bundle_exchange(plan, &phase.patches,
                                cvy_range_from(bundle * plan->bundle, plan->bundle, columns),
                                phase.filters + bundle * plan->bundle_words);
        phase.taps += depth * phase.patches.y.taps * phase.patches.x.taps;
        phase.filters += depth * phase.patches.y.taps * phase.patches.x.taps * plan->bundle;
    }
    cvy_team_barrier(member);
}

static void compute_panel(const Band *band, const BandPhase *phase, BandRun run, const int32_t *offsets,
                          Range panel, float *values, Lookahead *ahead) {
    const BandPlan *plan = band->plan;
    const Slide slide = slide_over(plan, phase->patches.y, run, PANEL_COLUMNS);
    const int64_t taps = phase->patches.y.taps * phase->patches.x.taps;
    const float *filters = phase->filters + panel.begin / plan->bundle * plan->bundle_words;
    for (int64_t column = panel.begin; column < panel.end;
         column += plan->bundle, filters += plan->bundle_words, values += plan->bundle) {
        const Range columns = cvy_range_from(column, plan->bundle, panel.end),
                    inputs = inputs_of_columns(plan, columns);
        const float *input = band->data + inputs.begin - band->channels.begin;
        for (int64_t lane = 0; phase->sliding && lane < cvy_range_size(columns); lane += VEC_LANES)
            phase->sliding->convolve(&slide, input + offsets[0] + phase->taps[0] + lane, filters + lane,
                                     values + lane, ahead);
        if (!phase->sliding)
            cvy_conv_multiply_indirect(
                &(IndirectProduct){input, filters, values, offsets, phase->taps, run_size(run),
                                   plan->lanewise ? taps : taps * cvy_range_size(inputs), plan->bundle,
                                   PANEL_COLUMNS, (int)plan->bundle / VEC_LANES, plan->lanewise},
                ahead);
    }
}

static void run_phase(const Band *band, const BandPhase *phase, BandRun run, Range columns,
                      const Epilogue *epilogue, Lookahead *ahead) {
    _Alignas(LINE_BYTES) float values[(RUN_PLACES + SLIDE_PLACES) * PANEL_COLUMNS];
    int32_t offsets[RUN_PLACES];
    int64_t pixels[RUN_PLACES];
    run.lines.end = cvy_min(run.lines.end, phase->patches.y.places);
    run.places.end = cvy_min(run.places.end, phase->patches.x.places);
    if (run_size(run) <= 0)
        return;
    cvy_band_places(band, &phase->patches, run, offsets, pixels);
    for (int64_t first = columns.begin; first < columns.end; first += PANEL_COLUMNS) {
        const Range panel = cvy_range_from(first, PANEL_COLUMNS, columns.end);
        compute_panel(band, phase, run, offsets, panel, values, ahead);
        cvy_conv_finish(epilogue, values, PANEL_COLUMNS, pixels, run_size(run), panel);
    }
}

/* What the epilogue touches for a run, in all phases. Lines beyond the image are the next one's first. */
static void list_outputs(const Band *band, BandRun run, Range columns, const Epilogue *epilogue,
                         Lookahead *ahead) {
    const TensorSpec *result = &band->plan->call.spec->operands[ROLE_RESULT];
    const int64_t down = band->plan->patches.y.output_step, across = band->plan->patches.x.output_step;
    for (int64_t y = run.lines.begin * down; y < run.lines.end * down; y++) {
        const int64_t line = (band->image * result->h + y) * result->w;
        if (line < cvy_spec_pixels(result))
            cvy_conv_finish_ahead(
                epilogue,
                (Range){line + run.places.begin * across, line + cvy_min(run.places.end * across, result->w)},
                columns, ahead);
    }
}

static void run_piece(const BandPlan *plan, const BandPhase *phases, const Piece *piece, float *buffer) {
    const ConvCall call = plan->call;
    Epilogue epilogue = cvy_conv_epilogue(call.spec, call.operands, call.scratch, piece);
    epilogue.result.streams = false; /* a span writes only part of each pixel */
    const int64_t count = phase_count(call.spec),
                  tiles = count * cvy_ceil_div(cvy_range_size(piece->columns),
                                               phases->sliding ? VEC_LANES : plan->bundle);
    const int64_t most = count > 1 && phases->sliding ? RUN_PLACES / 2 : RUN_PLACES;
    Lookahead next_band, ahead;
    for (Band band = band_before(plan, piece, buffer); cvy_band_next(&band, piece, &next_band);) {
        Band longer = band;
        BandRun run = run_after(&band, NULL, most);
        longer.lines.end = INT32_MAX;
        lookahead_spread(&next_band, cvy_range_size(band.lines) * plan->patches.x.places / run_size(run));
        for (; run_size(run) > 0; run = run_after(&band, &run, most)) {
            lookahead_clear(&ahead);
            list_outputs(&band, run_after(&longer, &run, most), piece->columns, &epilogue, &ahead);
            lookahead_take(&ahead, &next_band, 1);
            lookahead_spread(&ahead, tiles * cvy_ceil_div(run_size(run), SLIDE_PLACES));
            for (int64_t index = 0; index < count; index++)
                run_phase(&band, &phases[index], run, piece->columns, &epilogue, &ahead);
        }
    }
}

static void work(void *context, const TeamMember *member) {
    const BandPlan *plan = context;
    const ConvCall call = plan->call;
    BandPhase *phases = (BandPhase *)(call.scratch + sums_words(call.spec, &plan->grid));
    prepare_phases(plan, phases, member);
    for (int64_t index; (index = cvy_team_claim(member, cvy_conv_piece_count(&plan->grid))) >= 0;) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(plan, phases, &piece, call.scratch + scratch_before_thread(plan, member->index));
    }
    cvy_conv_merge_sums(call.spec, call.operands, call.scratch, &plan->grid, member);
}

static int64_t scratch_words(ConvCall call) {
    BandPlan plan = cvy_bands_plan(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    BandPlan plan = cvy_bands_plan(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_grouped = {scratch_words, run};
