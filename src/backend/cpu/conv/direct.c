/* The forward pass and the data gradient as patches times filters. A block of patches stays in the
 * second-level cache while the filters pass by, a span of columns at a time. */
#include "backend/cpu/conv/direct_plan.h"
#include "backend/cpu/conv/filters.h"
#include "backend/cpu/conv/finish.h"
#include "backend/cpu/conv/kept_input.h"
#include "backend/cpu/conv/sparse.h"

enum { SPARSE_BAND_ROWS = 8 };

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
    Nonzeros *nonzeros; /* of the patches at hand */
} Sweep;

typedef struct {
    Range rows, depth, columns;
} DirectStep;

static bool packs_privately(const Sweep *sweep, Range columns) {
    return sweep->plan->source == FILTERS_PRIVATE && !is_stored_as_packed(sweep->plan->call, columns);
}

/* Where only a narrow last block of filters needs packing, its tile is a step of its own. */
static DirectStep step_at(const Sweep *sweep, int64_t row, int64_t depth, int64_t column) {
    Range columns = cvy_range_from(column, sweep->plan->span_columns, sweep->columns.end);
    const Range whole = {column, column + cvy_range_size(columns) / TILE_COLUMNS * TILE_COLUMNS};
    if (whole.end > column && packs_privately(sweep, columns) && !packs_privately(sweep, whole))
        columns = whole;
    return (DirectStep){cvy_range_from(row, sweep->plan->block_rows, sweep->rows.end),
                        cvy_range_from(depth, sweep->chunk_depth, sweep->patches.depth), columns};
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

/* Points the product at a step's filters, unless they are private. */
static void locate_filters(const Sweep *sweep, DirectStep step, Product *product) {
    product->b_block = word_count(sweep->patches.depth, sweep->plan->call.paired) * BLOCK;
    product->b = sweep->packed + step.columns.begin / BLOCK * product->b_block +
                 word_count(step.depth.begin, sweep->plan->call.paired) * BLOCK;
}

static void list_filters(const Sweep *sweep, DirectStep step, Lookahead *ahead) {
    if (packs_privately(sweep, step.columns)) {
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
                       .c_row = PANEL_COLUMNS,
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
    if (packs_privately(sweep, step.columns)) {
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

/* Where a block's sums wait between two parts of the depth. */
static float *partials_at(const Sweep *sweep, int64_t row, int64_t column) {
    const uint64_t at = (uint64_t)(column - sweep->columns.begin);
    const uint64_t panel = sweep->chunk_depth < sweep->patches.depth ? at / PANEL_COLUMNS : 0;
    return sweep->partials + (panel * sweep->plan->block_rows + row) * PANEL_COLUMNS + at % PANEL_COLUMNS;
}

/* `pixels` are those of the step's rows, followed by those of the next block. The epilogue's operands are
 * fetched just one band of rows ahead: their strides are often powers of two, of which a cache holds few. */
static void multiply_densely(const Sweep *sweep, DirectStep step, Product product, int64_t first_column,
                             const int64_t *pixels, Lookahead *far) {
    _Alignas(LINE_BYTES) float tiles[MOST_BAND_ROWS * TILE_COLUMNS];
    Lookahead ahead;
    const DirectStep next = next_step(sweep, step);
    const int64_t rows = cvy_range_size(step.rows), columns = cvy_range_size(step.columns),
                  band_rows = sweep->plan->band_rows;
    const bool is_last = step.depth.end == sweep->patches.depth, is_only = is_last && step.depth.begin == 0;
    product.c_row = is_only ? TILE_COLUMNS : PANEL_COLUMNS;
    lookahead_spread(far, cvy_ceil_div(rows, band_rows));
    for (int64_t row = 0; row < rows; row += band_rows) {
        const Range band = cvy_range_from(row, band_rows, rows);
        const DirectStep *coming = band.end < rows ? &step : &next;
        Range soon = cvy_range_from(band.end < rows ? step.rows.begin + band.end : next.rows.begin, band_rows,
                                    coming->rows.end);
        lookahead_clear(&ahead);
        if (coming->depth.end == sweep->patches.depth)
            list_outputs(sweep, pixels + soon.begin - step.rows.begin, cvy_range_size(soon), coming->columns,
                         &ahead);
        lookahead_take(&ahead, far, 1);
        lookahead_spread(&ahead, tile_count(cvy_range_size(band), columns - first_column));
        for (int64_t column = first_column; column < columns; column += TILE_COLUMNS) {
            Range channels = cvy_range_from(step.columns.begin + column, TILE_COLUMNS, step.columns.end);
            float *values = is_only ? tiles : partials_at(sweep, row, channels.begin);
            cvy_conv_multiply_panel(&product, band, cvy_range_from(column, TILE_COLUMNS, columns), values,
                                    &ahead);
            if (is_last)
                cvy_conv_finish(sweep->epilogue, values, product.c_row, pixels + row, cvy_range_size(band),
                                channels);
        }
    }
}

static void multiply_sparse_panel(const Sweep *sweep, DirectStep step, const Product *product, int64_t column,
                                  const int64_t *pixels, Lookahead *far) {
    const Nonzeros *nonzeros = sweep->nonzeros;
    const Range channels = {step.columns.begin + column, step.columns.begin + column + PANEL_COLUMNS};
    const int64_t rows = nonzeros->rows, last = nonzeros->slices - (step.depth.end == sweep->patches.depth);
    float *values = partials_at(sweep, 0, channels.begin);
    for (int64_t slice = 0; slice < last; slice++)
        cvy_conv_multiply_slice(product, nonzeros, slice, (Range){0, rows}, column, values, far);
    Lookahead ahead;
    for (int64_t row = 0; last < nonzeros->slices && row < rows; row += SPARSE_BAND_ROWS) {
        const Range band = cvy_range_from(row, SPARSE_BAND_ROWS, rows);
        lookahead_clear(&ahead);
        list_outputs(sweep, pixels + band.end, cvy_min(SPARSE_BAND_ROWS, rows - band.end), channels, &ahead);
        lookahead_take(&ahead, far, SPARSE_BAND_ROWS);
        lookahead_spread(&ahead, SPARSE_BAND_ROWS);
        cvy_conv_multiply_slice(product, nonzeros, last, band, column, values + row * PANEL_COLUMNS, &ahead);
        cvy_conv_finish(sweep->epilogue, values + row * PANEL_COLUMNS, PANEL_COLUMNS, pixels + row,
                        cvy_range_size(band), channels);
    }
}

static void run_sweep(const Sweep *sweep) {
    int64_t pixels[2 * MOST_GATHERED_ROWS];
    Lookahead far;
    bool is_sparse = false;
    DirectStep step = step_at(sweep, sweep->rows.begin, 0, sweep->columns.begin);
    for (; cvy_range_size(step.rows) > 0; step = next_step(sweep, step)) {
        const int64_t rows = cvy_range_size(step.rows), columns = cvy_range_size(step.columns);
        if (step.depth.begin == 0 && step.columns.begin == sweep->columns.begin)
            find_output_pixels(
                sweep, cvy_range_from(step.rows.begin, 2 * sweep->plan->block_rows, sweep->rows.end), pixels);
        const Product product = pack_operands(sweep, step);
        if (step.columns.begin == sweep->columns.begin)
            is_sparse = cvy_conv_find_nonzeros(&product, rows, sweep->plan->slice_depth, sweep->nonzeros);
        list_next_operands(sweep, step, &far);
        const int64_t panels = is_sparse ? columns / PANEL_COLUMNS : 0;
        if (panels > 0)
            lookahead_spread(&far, panels * sweep->nonzeros->slices * rows);
        for (int64_t panel = 0; panel < panels; panel++)
            multiply_sparse_panel(sweep, step, &product, panel * PANEL_COLUMNS, pixels, &far);
        if (panels * PANEL_COLUMNS < columns)
            multiply_densely(sweep, step, product, panels * PANEL_COLUMNS, pixels, &far);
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
    Nonzeros nonzeros;
    Sweep sweep = {.plan = plan,
                   .nonzeros = &nonzeros,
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
        /* Each thread reads whole blocks of the stored filters, where there are enough. */
        Range depth = {0, patches.depth}, mine = columns;
        Range *shared = filters.transposed || columns.end < member->count * BLOCK ? &depth : &mine;
        *shared = cvy_range_share(shared->end, BLOCK, member->count, member->index);
        if (cvy_range_size(depth) > 0)
            cvy_conv_pack_filters(
                &filters, depth, mine,
                to + mine.begin * words + word_count(depth.begin, plan->call.paired) * BLOCK, words * BLOCK);
        to += words * cvy_round_up(columns.end, BLOCK);
    }
    cvy_team_barrier(member);
}

static void work(void *context, const TeamMember *member) {
    const DirectPlan *plan = context;
    if (plan->source == FILTERS_SHARED)
        pack_shared_filters(plan, member);
    for (int64_t index; (index = cvy_team_claim(member, cvy_conv_piece_count(&plan->grid))) >= 0;) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(plan, &piece, member->index);
    }
    cvy_conv_merge_sums(plan->call.spec, plan->call.operands, plan->call.scratch, &plan->grid, member);
}

static int64_t scratch_words(ConvCall call) {
    DirectPlan plan = cvy_conv_plan_direct(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    DirectPlan plan = cvy_conv_plan_direct(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

/* Each element must pass through one thread, once, and as the product takes it. */
static bool keeps_input(ConvCall call) {
    const TensorSpec *x = &call.spec->operands[ROLE_X];
    return is_pointwise(call.spec) && (call.paired ? x->c % 2 == 0 : x->dtype == DTYPE_F32) &&
           !(prologue_of(call.spec, NULL).features & ~PLAIN_PROLOGUE) &&
           cvy_conv_plan_direct(call).grid.parts.columns == 1;
}

const ConvAlgorithm cvy_conv_direct = {scratch_words, run, keeps_input};
