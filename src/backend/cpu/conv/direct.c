/* The forward pass and the data gradient as patches times filters. A block of patches stays in the
 * second-level cache while the filters pass by, a span of columns at a time. */
#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/filters.h"
#include "backend/cpu/conv/finish.h"
#include "backend/cpu/conv/kept_input.h"

enum {
    BLOCK_ROWS = 96,
    MOST_BLOCK_ROWS = 252,          /* where each block packs the filters anew */
    MOST_BAND_ROWS = 4 * TILE_ROWS, /* that the epilogue takes at once */
    CHUNK_WORDS = 512,
    MOST_PARTIAL_COLUMNS = 1024, /* of sums that wait for the next chunk of depth */
    RUN_ROWS = 1536,
    MOST_SHARED_WORDS = 3 << 20
};

typedef enum {
    FILTERS_IN_PLACE,
    FILTERS_SHARED,  /* packed once, by the whole team */
    FILTERS_PRIVATE, /* packed span by span: each is used once, or there are too many to keep */
} FilterSource;

typedef struct {
    ConvCall call;
    Grid grid;
    bool reads_in_place, filters_cached;
    FilterSource source;
    int64_t block_rows, band_rows, chunk_words, span_columns, patch_stride;
    /* Scratch, in words: the sums, the shared filters, and for each thread the last three. */
    int64_t sums_words, shared_words, patch_words, filter_words, partial_words;
} DirectPlan;

static bool reads_in_place(const NodeSpec *spec, bool paired) {
    const TensorSpec *x = &spec->operands[ROLE_X];
    bool has_words =
        paired ? x->c % 2 == 0 && x->pixel_stride % 2 == 0 && x->alignment_bytes >= 4 : x->dtype == DTYPE_F32;
    return is_own_patches(spec) && !cvy_spec_has(spec, ROLE_X_KEPT) && has_words &&
           spec->operands[ROLE_RESULT].c <= 256;
}

static bool is_stored_as_packed(ConvCall call, Range columns) {
    return call.spec->op == OP_CONV && !call.paired && columns.end % BLOCK == 0;
}

static DirectPlan make_plan(ConvCall call) {
    const NodeSpec *spec = call.spec;
    const TensorSpec *result = &spec->operands[ROLE_RESULT];
    DirectPlan plan = {.call = call};
    int64_t rows = 0, deepest = 0, all_words = 0;
    for (int64_t phase = 0; phase < phase_count(spec); phase++) {
        Patches patches = cvy_conv_patches(spec, NULL, phase, call.paired);
        rows = cvy_max(rows, patches.rows);
        deepest = cvy_max(deepest, word_count(patches.depth, call.paired));
        all_words += word_count(patches.depth, call.paired);
    }
    plan.reads_in_place = reads_in_place(spec, call.paired);
    plan.grid = cvy_conv_grid((Extent){rows, result->c, all_words}, 1, 1, call.threads);
    cvy_conv_grid_refine(&plan.grid, RUN_ROWS);
    plan.chunk_words = cvy_conv_even_step(deepest, CHUNK_WORDS, BLOCK);
    bool has_chunks = deepest > plan.chunk_words;
    if (has_chunks)
        plan.grid.parts.columns *=
            cvy_ceil_div(cvy_conv_largest_piece(&plan.grid).columns, MOST_PARTIAL_COLUMNS);
    Extent piece = cvy_conv_largest_piece(&plan.grid);

    int64_t filter_words = all_words * cvy_round_up(result->c, BLOCK);
    const int64_t span_words = cache_share(call, 25);
    plan.filters_cached = deepest * piece.columns <= span_words;
    if (is_stored_as_packed(call, (Range){0, result->c}))
        plan.source = FILTERS_IN_PLACE;
    else if (piece.rows > MOST_BLOCK_ROWS && filter_words <= MOST_SHARED_WORDS)
        plan.source = FILTERS_SHARED;
    else
        plan.source = FILTERS_PRIVATE;
    int64_t most_rows = plan.source == FILTERS_PRIVATE ? MOST_BLOCK_ROWS
                        : plan.filters_cached          ? BLOCK_ROWS / 2
                                                       : BLOCK_ROWS;
    plan.block_rows = cvy_conv_even_step(piece.rows, most_rows, TILE_ROWS);
    int64_t unit = LOOKAHEAD_ENTRY_BYTES / cvy_dtype_bytes(result->dtype);
    plan.span_columns =
        cvy_conv_even_step(piece.columns, cvy_max(span_words / plan.chunk_words / unit, 1) * unit, unit);
    plan.band_rows = piece.columns < TILE_COLUMNS || VEC_LANES < BLOCK ? MOST_BAND_ROWS : TILE_ROWS;
    plan.patch_stride = padded_stride(plan.chunk_words);

    plan.sums_words = sums_words(spec, &plan.grid);
    plan.shared_words = plan.source == FILTERS_SHARED ? filter_words : 0;
    plan.patch_words = plan.block_rows * plan.patch_stride;
    plan.filter_words = plan.source == FILTERS_PRIVATE ? plan.chunk_words * plan.span_columns : 0;
    plan.partial_words = has_chunks ? plan.block_rows * cvy_round_up(piece.columns, TILE_COLUMNS) : 0;
    return plan;
}

static int64_t scratch_before_thread(const DirectPlan *plan, int thread) {
    return plan->sums_words + plan->shared_words +
           thread * (plan->patch_words + plan->filter_words + plan->partial_words);
}

/* One thread's work on one phase of a piece. */
typedef struct {
    const DirectPlan *plan;
    const Epilogue *epilogue;
    KeptInput input;
    Patches patches;
    Filters filters;
    Range rows, columns;
    int64_t chunk_depth;
    const float *packed; /* all of the phase's filters, unless they are private */
    float *patch_buffer, *filter_buffer, *partials;
} Sweep;

typedef struct {
    Range rows, depth, columns;
} DirectStep;

static DirectStep step_at(const Sweep *sweep, int64_t row, int64_t depth, int64_t column) {
    return (DirectStep){cvy_range_from(row, sweep->plan->block_rows, sweep->rows.end),
                        cvy_range_from(depth, sweep->chunk_depth, sweep->patches.depth),
                        cvy_range_from(column, sweep->plan->span_columns, sweep->columns.end)};
}

/* The first step that needs other patches. After the last, there are no rows. */
static DirectStep next_chunk(const Sweep *sweep, DirectStep step) {
    if (step.depth.end < sweep->patches.depth)
        return step_at(sweep, step.rows.begin, step.depth.end, sweep->columns.begin);
    return step_at(sweep, step.rows.end, 0, sweep->columns.begin);
}

static DirectStep next_step(const Sweep *sweep, DirectStep step) {
    if (step.columns.end < sweep->columns.end)
        return step_at(sweep, step.rows.begin, step.depth.begin, step.columns.end);
    return next_chunk(sweep, step);
}

static void find_output_pixels(const Sweep *sweep, Range rows, int64_t *pixels) {
    const TensorSpec *result = &sweep->plan->call.spec->operands[ROLE_RESULT];
    const TapAxis down = sweep->patches.y, across = sweep->patches.x;
    for (int64_t row = rows.begin; row < rows.end;) {
        int64_t line = row / across.places, y = line % down.places * down.output_step + down.output_first;
        int64_t first = (line / down.places * result->h + y) * result->w + across.output_first;
        for (int64_t x = row % across.places; x < across.places && row < rows.end; x++, row++)
            *pixels++ = first + x * across.output_step;
    }
}

static bool packs_privately(const Sweep *sweep, DirectStep step) {
    return sweep->plan->source == FILTERS_PRIVATE && !is_stored_as_packed(sweep->plan->call, step.columns);
}

/* Points the product at a step's filters, unless they are private. */
static void locate_filters(const Sweep *sweep, DirectStep step, Product *product) {
    product->b_block = word_count(sweep->patches.depth, sweep->plan->call.paired) * BLOCK;
    product->b = sweep->packed + step.columns.begin / BLOCK * product->b_block +
                 word_count(step.depth.begin, sweep->plan->call.paired) * BLOCK;
}

static void list_filters(const Sweep *sweep, DirectStep step, Lookahead *ahead) {
    if (packs_privately(sweep, step)) {
        cvy_conv_filters_ahead(&sweep->filters, step.depth, step.columns, ahead);
        return;
    }
    Product product;
    locate_filters(sweep, step, &product);
    int64_t bytes = word_count(cvy_range_size(step.depth), sweep->plan->call.paired) * BLOCK * 4;
    for (int64_t column = 0; column < cvy_range_size(step.columns); column += BLOCK)
        lookahead_add(ahead, product.b + column / BLOCK * product.b_block, bytes);
}

static void list_next_operands(const Sweep *sweep, DirectStep step, Lookahead *ahead) {
    const DirectPlan *plan = sweep->plan;
    lookahead_clear(ahead);
    DirectStep next = next_step(sweep, step), chunk = next_chunk(sweep, step);
    int64_t spans = cvy_ceil_div(cvy_range_size(sweep->columns), plan->span_columns);
    int64_t span = (step.columns.begin - sweep->columns.begin) / plan->span_columns;
    Range share = cvy_range_share(cvy_range_size(chunk.rows), 1, spans, span);
    if (cvy_range_size(next.rows) > 0 && (!plan->filters_cached || step.rows.begin == sweep->rows.begin))
        list_filters(sweep, next, ahead);
    Range rows = {chunk.rows.begin + share.begin, chunk.rows.begin + share.end};
    if (sweep->input.kept.data)
        kept_input_ahead(&sweep->input, rows, chunk.depth, ahead);
    else
        cvy_conv_gather_ahead(&sweep->patches, rows, chunk.depth, ahead);
}

static Product pack_operands(const Sweep *sweep, DirectStep step) {
    const DirectPlan *plan = sweep->plan;
    Product product = {.a = sweep->patch_buffer,
                       .a_row = plan->patch_stride,
                       .a_step = 1,
                       .b_step = BLOCK,
                       .c_row = TILE_COLUMNS,
                       .c_block = BLOCK,
                       .depth = word_count(cvy_range_size(step.depth), plan->call.paired),
                       .paired = plan->call.paired,
                       .accumulate = step.depth.begin > 0};
    if (plan->reads_in_place) {
        product.a_row = word_count(sweep->patches.tensor->pixel_stride, plan->call.paired);
        product.a = (const float *)sweep->patches.input.data + step.rows.begin * product.a_row +
                    word_count(step.depth.begin, plan->call.paired);
    } else if (step.columns.begin == sweep->columns.begin && sweep->input.kept.data) {
        cvy_conv_keep_input(&sweep->input, step.rows, step.depth, sweep->patch_buffer, plan->patch_stride);
    } else if (step.columns.begin == sweep->columns.begin) {
        cvy_conv_gather(&sweep->patches, step.rows, step.depth,
                        plan->call.paired ? GATHER_DEPTH_PAIRS : GATHER_FLOATS, sweep->patch_buffer,
                        plan->patch_stride);
    }
    if (packs_privately(sweep, step)) {
        product.b = sweep->filter_buffer;
        product.b_block = product.depth * BLOCK;
        cvy_conv_pack_filters(&sweep->filters, step.depth, step.columns, sweep->filter_buffer,
                              product.b_block);
    } else {
        locate_filters(sweep, step, &product);
    }
    return product;
}

static void list_outputs(const Sweep *sweep, const int64_t *pixels, int64_t count, Range columns,
                         Lookahead *ahead) {
    int64_t together = sweep->patches.x.output_step == 1 ? count : 1;
    for (int64_t i = 0; i < count; i += together)
        cvy_conv_finish_ahead(sweep->epilogue, (Range){pixels[i], pixels[i] + together}, columns, ahead);
}

/* `pixels` are those of the step's rows, followed by those of the next block. The epilogue's operands are
 * fetched just one band of rows ahead: their strides are often powers of two, of which a cache holds few. */
static void run_step(const Sweep *sweep, DirectStep step, const int64_t *pixels) {
    _Alignas(LINE_BYTES) float tiles[MOST_BAND_ROWS * TILE_COLUMNS];
    Lookahead far, ahead;
    const Product product = pack_operands(sweep, step);
    const DirectStep next = next_step(sweep, step);
    const int64_t rows = cvy_range_size(step.rows), columns = cvy_range_size(step.columns),
                  band_rows = sweep->plan->band_rows;
    const bool is_last = step.depth.end == sweep->patches.depth, is_only = is_last && step.depth.begin == 0;
    list_next_operands(sweep, step, &far);
    lookahead_spread(&far, cvy_ceil_div(rows, band_rows));
    for (int64_t row = 0; row < rows; row += band_rows) {
        const Range band = cvy_range_from(row, band_rows, rows);
        const DirectStep *coming = band.end < rows ? &step : &next;
        Range soon = cvy_range_from(band.end < rows ? step.rows.begin + band.end : next.rows.begin, band_rows,
                                    coming->rows.end);
        lookahead_clear(&ahead);
        if (coming->depth.end == sweep->patches.depth)
            list_outputs(sweep, pixels + soon.begin - step.rows.begin, cvy_range_size(soon), coming->columns,
                         &ahead);
        lookahead_take(&ahead, &far);
        lookahead_spread(&ahead, tile_count(cvy_range_size(band), columns));
        for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
            Range channels = cvy_range_from(step.columns.begin + column, TILE_COLUMNS, step.columns.end);
            int64_t panel = (channels.begin - sweep->columns.begin) * sweep->plan->block_rows;
            float *values = is_only ? tiles : sweep->partials + panel + row * TILE_COLUMNS;
            cvy_conv_multiply_panel(&product, band, cvy_range_from(column, TILE_COLUMNS, columns), values,
                                    &ahead);
            if (is_last)
                cvy_conv_finish(sweep->epilogue, values, TILE_COLUMNS, pixels + row, cvy_range_size(band),
                                channels);
        }
    }
}

static void run_sweep(const Sweep *sweep) {
    int64_t pixels[2 * MOST_GATHERED_ROWS];
    DirectStep step = step_at(sweep, sweep->rows.begin, 0, sweep->columns.begin);
    for (; cvy_range_size(step.rows) > 0; step = next_step(sweep, step)) {
        if (step.depth.begin == 0 && step.columns.begin == sweep->columns.begin)
            find_output_pixels(
                sweep, cvy_range_from(step.rows.begin, 2 * sweep->plan->block_rows, sweep->rows.end), pixels);
        run_step(sweep, step, pixels);
    }
}

/* Whether the epilogue does nothing but add to the result in place. */
static bool only_accumulates(const Epilogue *epilogue) {
    const Features early_gate =
        FEATURE_GATE_FIRST | HAS(GATE) | HAS(GATE_COEF) | ACTIVATION_BIT(epilogue->stages.gate);
    return epilogue->addend.data == epilogue->result.data &&
           (epilogue->features & ~(epilogue->stages.gate_first ? early_gate : 0)) ==
               (HAS(ADDEND) | HAS(RESULT));
}

static void run_piece(const DirectPlan *plan, const Piece *piece, int thread) {
    const ConvCall call = plan->call;
    Epilogue epilogue = cvy_conv_epilogue(call.spec, call.operands, call.scratch, piece);
    Sweep sweep = {.plan = plan,
                   .epilogue = &epilogue,
                   .input = kept_input_of(call.spec, call.operands),
                   .columns = piece->columns,
                   .chunk_depth = plan->chunk_words * (plan->call.paired ? 2 : 1),
                   .packed = plan->source == FILTERS_SHARED ? call.scratch + plan->sums_words
                                                            : call.operands[ROLE_WEIGHT],
                   .patch_buffer = call.scratch + scratch_before_thread(plan, thread)};
    sweep.filter_buffer = sweep.patch_buffer + plan->patch_words;
    sweep.partials = sweep.filter_buffer + plan->filter_words;
    for (int64_t phase = 0; phase < phase_count(call.spec); phase++) {
        sweep.patches = cvy_conv_patches(call.spec, call.operands, phase, plan->call.paired);
        sweep.filters = filters_of(call.spec, call.operands, &sweep.patches, plan->call.paired);
        sweep.rows = cvy_range_share(sweep.patches.rows, 1, plan->grid.parts.rows, piece->row_part);
        if (sweep.patches.depth > 0 || !only_accumulates(&epilogue))
            run_sweep(&sweep);
        if (plan->source == FILTERS_SHARED)
            sweep.packed += word_count(sweep.patches.depth, plan->call.paired) *
                            cvy_round_up(plan->grid.size.columns, BLOCK);
    }
}

static void pack_shared_filters(const DirectPlan *plan, const TeamMember *member) {
    const ConvCall call = plan->call;
    const Range columns = {0, plan->grid.size.columns};
    float *to = call.scratch + plan->sums_words;
    for (int64_t phase = 0; phase < phase_count(call.spec); phase++) {
        Patches patches = cvy_conv_patches(call.spec, call.operands, phase, plan->call.paired);
        Filters filters = filters_of(call.spec, call.operands, &patches, plan->call.paired);
        int64_t words = word_count(patches.depth, plan->call.paired);
        Range depth = cvy_range_share(patches.depth, BLOCK, member->count, member->index);
        if (cvy_range_size(depth) > 0)
            cvy_conv_pack_filters(&filters, depth, columns,
                                  to + word_count(depth.begin, plan->call.paired) * BLOCK, words * BLOCK);
        to += words * cvy_round_up(columns.end, BLOCK);
    }
    cvy_team_barrier(member);
}

static void work(void *context, const TeamMember *member) {
    const DirectPlan *plan = context;
    if (plan->source == FILTERS_SHARED)
        pack_shared_filters(plan, member);
    for (int64_t index; (index = cvy_team_claim(member)) < cvy_conv_piece_count(&plan->grid);) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(plan, &piece, member->index);
    }
    cvy_conv_merge_sums(plan->call.spec, plan->call.operands, plan->call.scratch, &plan->grid, member);
}

static int64_t scratch_words(ConvCall call) {
    DirectPlan plan = make_plan(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    DirectPlan plan = make_plan(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

/* Each element must pass through one thread, once, and as the product takes it. */
static bool keeps_input(ConvCall call) {
    const TensorSpec *x = &call.spec->operands[ROLE_X];
    return is_pointwise(call.spec) && (call.paired ? x->c % 2 == 0 : x->dtype == DTYPE_F32) &&
           !(prologue_of(call.spec, NULL).features & ~PLAIN_PROLOGUE) &&
           make_plan(call).grid.parts.columns == 1;
}

const ConvAlgorithm cvy_conv_direct = {scratch_words, run, keeps_input};
