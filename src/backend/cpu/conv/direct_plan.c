#include "backend/cpu/conv/direct_plan.h"

#include "backend/cpu/conv/finish.h"
#include "backend/cpu/conv/patches.h"
#include "backend/cpu/conv/sparse.h"

enum {
    BLOCK_ROWS = 96,
    MOST_BLOCK_ROWS = 252, /* where each block packs the filters anew */
    CHUNK_WORDS = 512,
    MOST_PARTIAL_COLUMNS = 1024, /* of sums that wait for the next chunk of depth */
    RUN_ROWS = 384,
    MOST_SHARED_WORDS = 3 << 20
};

static bool reads_in_place(const NodeSpec *spec, bool paired) {
    const TensorSpec *x = &spec->operands[ROLE_X];
    bool has_words =
        paired ? x->c % 2 == 0 && x->pixel_stride % 2 == 0 && x->alignment_bytes >= 4 : x->dtype == DTYPE_F32;
    return is_own_patches(spec) && !cvy_spec_has(spec, ROLE_X_KEPT) && has_words &&
           spec->operands[ROLE_RESULT].c <= 256;
}

DirectPlan cvy_conv_plan_direct(ConvCall call) {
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
    plan.grid = cvy_conv_grid((Extent){rows, result->c, all_words}, 1, 1, call.settings.threads);
    cvy_conv_grid_refine(&plan.grid, RUN_ROWS);
    plan.chunk_words = cvy_conv_even_step(deepest, CHUNK_WORDS, BLOCK);
    bool has_chunks = deepest > plan.chunk_words;
    if (has_chunks)
        plan.grid.parts.columns *=
            cvy_ceil_div(cvy_conv_largest_piece(&plan.grid).columns, MOST_PARTIAL_COLUMNS);
    Extent piece = cvy_conv_largest_piece(&plan.grid);

    /* A data gradient's input has passed through batch norm, which leaves no zeros. */
    plan.slice_depth = spec->op == OP_CONV ? sparse_slice_depth(call, piece.columns) : 0;

    int64_t filter_words = all_words * cvy_round_up(result->c, BLOCK);
    const int64_t span_words = cache_share(call, 25);
    plan.filters_cached = deepest * piece.columns <= span_words;
    if (is_stored_as_packed(call, (Range){0, result->c}))
        plan.source = FILTERS_IN_PLACE;
    else if (piece.rows > MOST_BLOCK_ROWS && filter_words <= MOST_SHARED_WORDS)
        plan.source = FILTERS_SHARED;
    else
        plan.source = FILTERS_PRIVATE;
    int64_t most_rows = plan.source == FILTERS_PRIVATE             ? MOST_BLOCK_ROWS
                        : plan.filters_cached && !plan.slice_depth ? BLOCK_ROWS / 2
                                                                   : BLOCK_ROWS;
    plan.block_rows = cvy_conv_even_step(piece.rows, most_rows, TILE_ROWS);
    int64_t unit = plan.slice_depth ? PANEL_COLUMNS : LOOKAHEAD_ENTRY_BYTES / cvy_dtype_bytes(result->dtype);
    plan.span_columns =
        cvy_conv_even_step(piece.columns, cvy_max(span_words / plan.chunk_words / unit, 1) * unit, unit);
    plan.band_rows = piece.columns < TILE_COLUMNS || VEC_LANES < BLOCK ? MOST_BAND_ROWS : 2 * TILE_ROWS;
    plan.patch_stride = padded_stride(plan.chunk_words);

    plan.sums_words = sums_words(spec, &plan.grid);
    plan.shared_words = plan.source == FILTERS_SHARED ? filter_words : 0;
    plan.patch_words = plan.block_rows * plan.patch_stride;
    plan.filter_words = plan.source == FILTERS_PRIVATE ? plan.chunk_words * plan.span_columns : 0;
    plan.partial_words = plan.block_rows * (has_chunks         ? cvy_round_up(piece.columns, PANEL_COLUMNS)
                                            : plan.slice_depth ? PANEL_COLUMNS
                                                               : 0);
    return plan;
}
