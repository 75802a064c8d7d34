/* The weight gradient of depthwise and grouped convolutions. In this product, rows are a bundle's taps and
 * depth is places. Scratch holds a packed gradient for each part of the lines, and for each thread a band,
 * the taps' offsets and a run of DY. */
#include "backend/cpu/conv/bands.h"
#include "backend/cpu/stages/unpack.h"

enum { RUN_PLACES = 8 * SLIDE_PLACES };

static int64_t dy_stride(const BandPlan *plan) {
    return padded_stride(cvy_conv_largest_piece(&plan->grid).columns);
}

static int64_t scratch_before_thread(const BandPlan *plan, int thread) {
    return plan->grid.parts.rows * packed_words(plan) +
           thread * (plan->band_words + RUN_PLACES * dy_stride(plan) + cvy_round_up(plan->list_words, BLOCK));
}

static void add_run(const Band *band, BandRun run, Range columns, IndirectProduct product, Lookahead *ahead) {
    const BandPlan *plan = band->plan;
    const SlidingKernels *sliding = plan->lanewise ? cvy_sliding_kernels(plan->patches.x) : NULL;
    const Slide slide = slide_over(plan, plan->patches.y, run, product.b_step);
    const int64_t taps = plan->patches.y.taps * plan->patches.x.taps;
    lookahead_spread(ahead, cvy_range_size(columns) *
                                (sliding ? slide.height * plan->bundle / VEC_LANES
                                         : cvy_ceil_div(plan->list_words, TILE_ROWS + 2)) /
                                plan->bundle);
    for (int64_t column = columns.begin; column < columns.end; column += plan->bundle) {
        const Range bundle = cvy_range_from(column, plan->bundle, columns.end),
                    inputs = inputs_of_columns(plan, bundle);
        product.a = band->data + inputs.begin - band->channels.begin;
        product.row_count = plan->lanewise ? taps : taps * cvy_range_size(inputs);
        for (int64_t lane = 0; sliding && lane < cvy_range_size(bundle); lane += VEC_LANES)
            sliding->correlate(&slide, product.a + product.steps[0] + product.rows[0] + lane,
                               product.c + lane, product.b + lane, ahead);
        if (!sliding)
            cvy_conv_multiply_indirect(&product, ahead);
        product.b += plan->bundle;
        product.c += plan->bundle_words;
    }
}

static void run_piece(const BandPlan *plan, const Piece *piece, float *scratch) {
    const ConvCall call = plan->call;
    const View dy = view_in(call.spec, call.operands, ROLE_DY);
    const int64_t bundles = cvy_ceil_div(cvy_range_size(piece->columns), plan->bundle),
                  stride = dy_stride(plan);
    float *run_of_dy = scratch + plan->band_words;
    int32_t *taps = (int32_t *)(run_of_dy + RUN_PLACES * stride), offsets[RUN_PLACES];
    int64_t pixels[RUN_PLACES];
    IndirectProduct product = {.b = run_of_dy,
                               .c = call.scratch + piece->row_part * packed_words(plan) +
                                    piece->columns.begin / plan->bundle * plan->bundle_words,
                               .rows = taps,
                               .steps = offsets,
                               .b_step = stride,
                               .c_row = plan->bundle,
                               .vectors = (int)plan->bundle / VEC_LANES,
                               .lanewise = plan->lanewise,
                               .accumulate = true};
    memset(product.c, 0, (size_t)(bundles * plan->bundle_words) * sizeof(float));
    cvy_band_taps(plan, &plan->patches, taps);
    Lookahead next_band, ahead;
    for (Band band = band_before(plan, piece, scratch); cvy_band_next(&band, piece, &next_band);) {
        BandRun run = run_after(&band, NULL, RUN_PLACES);
        lookahead_spread(&next_band, cvy_range_size(band.lines) * plan->patches.x.places / run_size(run));
        for (; run_size(run) > 0; run = run_after(&band, &run, RUN_PLACES)) {
            product.depth = run_size(run);
            cvy_band_places(&band, &plan->patches, run, offsets, pixels);
            const int64_t end = pixels[0] + product.depth;
            cvy_unpack(&dy, &(Prologue){0}, (Range){pixels[0], end}, piece->columns, run_of_dy, stride);
            lookahead_clear(&ahead);
            lookahead_add_pixels(&ahead, &dy, cvy_range_from(end, product.depth, plan->patches.rows),
                                 piece->columns);
            lookahead_take(&ahead, &next_band, 1);
            add_run(&band, run, piece->columns, product, &ahead);
        }
    }
}

/* Adds up the parts in order. */
static void merge_bundle(const BandPlan *plan, int64_t bundle) {
    const Range columns = cvy_range_from(bundle * plan->bundle, plan->bundle, plan->grid.size.columns);
    const int64_t depth = plan->lanewise ? 1 : cvy_range_size(inputs_of_columns(plan, columns));
    const int64_t words = depth * plan->patches.y.taps * plan->patches.x.taps * plan->bundle,
                  part_words = packed_words(plan);
    float *sums = plan->call.scratch + bundle * plan->bundle_words;
    for (int64_t part = 1; part < plan->grid.parts.rows; part++)
        for (int64_t at = 0; at < words; at += VEC_LANES)
            vec_store(sums + at, vec_load(sums + at) + vec_load(sums + part * part_words + at));
    cvy_bundle_exchange(plan, &plan->patches, columns, sums);
}

static void work(void *context, const TeamMember *member) {
    const BandPlan *plan = context;
    for (int64_t index; (index = cvy_team_claim(member, cvy_conv_piece_count(&plan->grid))) >= 0;) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(plan, &piece, plan->call.scratch + scratch_before_thread(plan, member->index));
    }
    cvy_team_barrier(member);
    const Range mine =
        cvy_range_share(cvy_ceil_div(plan->grid.size.columns, plan->bundle), 1, member->count, member->index);
    for (int64_t bundle = mine.begin; bundle < mine.end; bundle++)
        merge_bundle(plan, bundle);
}

static int64_t scratch_words(ConvCall call) {
    BandPlan plan = cvy_bands_plan(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    BandPlan plan = cvy_bands_plan(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_grouped_weight_grad = {scratch_words, run};
