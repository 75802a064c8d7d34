/* The forward pass and the data gradient of stride-1 3x3 convolutions, by Winograd's method. */
#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/winograd_transforms.h"

enum {
    RUN_TILES = 192,
    STREAMED_TILES = 48, /* in a block for which the filters come from the last-level cache */
    PRIVATE_TILES = 132, /* in a block for which they are transformed anew, */
    CHUNK_DEPTH = 64,    /* this many channels at a time */
    MOST_SHARED_WORDS = 3 << 20
};

typedef struct {
    ConvCall call;
    Grid grid;
    Patches patches;
    bool shares_filters, is_cached;
    int64_t points, block_tiles, chunk_depth, sums_words;
    Stack inputs, filters, products;
} WinogradPlan;

static WinogradPlan make_plan(ConvCall call) {
    WinogradPlan plan = {.call = call,
                         .patches = cvy_conv_patches(call.spec, call.operands, 0, false),
                         .points = tile_points(call.paired)};
    Extent size = {winograd_tile_count(&plan.patches, call.paired), call.spec->operands[ROLE_RESULT].c,
                   plan.patches.tap_depth};
    plan.grid = cvy_conv_grid(size, plan.points, 1, call.settings.threads);
    cvy_conv_grid_refine(&plan.grid, RUN_TILES * (call.paired ? 4 : 1));
    Extent piece = cvy_conv_largest_piece(&plan.grid);
    int64_t words = word_count(size.depth, call.paired), span = cvy_min(piece.columns, WINOGRAD_SPAN),
            most_tiles;
    plan.filters = stack_of_blocks(plan.points, words, size.columns);
    plan.shares_filters = plan.filters.words <= MOST_SHARED_WORDS && size.rows > PRIVATE_TILES;
    if (plan.shares_filters) {
        plan.chunk_depth = size.depth;
        /* Filters that stay in the second-level cache leave room for a few tiles beside them. */
        plan.is_cached = plan.filters.words <= cache_share(call, 62.5);
        most_tiles = plan.is_cached ? cache_share(call, 18.75) / plan.points / (words + span)
                                    : STREAMED_TILES * (call.paired ? 2 : 1);
    } else {
        plan.chunk_depth = cvy_conv_even_step(size.depth, CHUNK_DEPTH * (call.paired ? 4 : 1), BLOCK);
        most_tiles = PRIVATE_TILES;
        plan.filters = stack_of_blocks(plan.points, word_count(plan.chunk_depth, call.paired), span);
    }
    plan.block_tiles =
        cvy_conv_even_step(piece.rows, cvy_max(TILE_ROWS, cvy_min(most_tiles, PRIVATE_TILES)), TILE_ROWS);
    plan.inputs = stack_of_rows(plan.points, plan.block_tiles, words);
    plan.products = stack_of_tiles(plan.points, plan.block_tiles, span);
    plan.sums_words = sums_words(call.spec, &plan.grid);
    return plan;
}

static int64_t scratch_before_thread(const WinogradPlan *plan, int thread) {
    return plan->sums_words + plan->filters.words * (plan->shares_filters ? 1 : thread) +
           thread * (plan->inputs.words + plan->products.words);
}

/* One thread's work on a span of columns of a block of tiles. */
typedef struct {
    const WinogradPlan *plan;
    const Epilogue *epilogue;
    Filters source;
    Stack inputs, filters, products;
    Range tiles, columns;
    Range next_tiles; /* those whose input this step should fetch */
} WinogradStep;

/* What comes from main memory after this chunk of depth. */
static void list_next_operands(const WinogradStep *step, Range depth, Lookahead *ahead) {
    const WinogradPlan *plan = step->plan;
    const Patches *patches = &plan->patches;
    const int64_t channels = patches->tap_depth;
    lookahead_clear(ahead);
    if (depth.end < channels) {
        for (int64_t tap = 0; tap < 9; tap++)
            cvy_conv_filters_ahead(
                &step->source,
                cvy_range_from(tap * channels + depth.end, plan->chunk_depth, (tap + 1) * channels),
                step->columns, ahead);
    } else {
        cvy_conv_finish_ahead(step->epilogue,
                              cvy_winograd_new_pixels(patches, plan->call.paired, step->tiles, false),
                              step->columns, ahead);
        lookahead_add_pixels(ahead, &patches->input,
                             cvy_winograd_new_pixels(patches, plan->call.paired, step->next_tiles, true),
                             (Range){0, channels});
    }
}

static void multiply_points(const WinogradStep *step, const TileBlock *block, Range depth) {
    const WinogradPlan *plan = step->plan;
    const bool paired = plan->call.paired;
    const int64_t tiles = cvy_range_size(step->tiles), columns = cvy_range_size(step->columns);
    Product product = {.a = step->inputs.data + word_count(depth.begin, paired),
                       .a_row = step->inputs.row,
                       .a_step = 1,
                       .b = stack_at(step->filters, 0, plan->shares_filters ? step->columns.begin : 0),
                       .b_step = BLOCK,
                       .b_block = step->filters.block,
                       .c = step->products.data,
                       .c_row = step->products.row,
                       .c_block = step->products.block,
                       .depth = word_count(cvy_range_size(depth), paired),
                       .paired = paired,
                       .accumulate = depth.begin > 0};
    Lookahead far, ahead;
    list_next_operands(step, depth, &far);
    lookahead_spread(&far, plan->points * (plan->is_cached ? tile_count(tiles, columns) : 1));
    for (int64_t point = 0; point < plan->points; point++) {
        const Range used = tiles_with_point(block, point);
        lookahead_clear(&ahead);
        if (!plan->is_cached && point + 1 < plan->points) {
            list_next_matrix(step->filters, product.b, product.depth, columns, &ahead);
            list_next_matrix(step->inputs, product.a, tiles, product.depth, &ahead);
            list_next_matrix(step->products, product.c, product.accumulate ? tiles : 0, columns, &ahead);
            lookahead_take(&ahead, &far, 1);
            lookahead_spread(&ahead, tile_count(cvy_range_size(used), columns));
        }
        Product part = product;
        part.a += used.begin * part.a_row;
        part.c += used.begin * part.c_row;
        cvy_conv_multiply(&part, cvy_range_size(used), columns, plan->is_cached ? &far : &ahead);
        product.a += step->inputs.point;
        product.b += step->filters.point;
        product.c += step->products.point;
    }
}

static void run_step(const WinogradStep *step, const TileBlock *block) {
    const WinogradPlan *plan = step->plan;
    for (int64_t first = 0; first < plan->patches.tap_depth; first += plan->chunk_depth) {
        Range depth = cvy_range_from(first, plan->chunk_depth, plan->patches.tap_depth);
        if (!plan->shares_filters)
            cvy_winograd_filters(&step->source, plan->call.paired, depth, step->columns, step->filters);
        multiply_points(step, block, depth);
    }
    cvy_winograd_outputs(block, step->products, step->columns, step->epilogue);
}

static void run_piece(WinogradStep step, const Piece *piece) {
    const WinogradPlan *plan = step.plan;
    const ConvCall call = plan->call;
    Epilogue epilogue = cvy_conv_epilogue(call.spec, call.operands, call.scratch, piece);
    step.epilogue = &epilogue;
    TileBlock block;
    for (int64_t tile = piece->rows.begin; tile < piece->rows.end; tile += plan->block_tiles) {
        step.tiles = cvy_range_from(tile, plan->block_tiles, piece->rows.end);
        cvy_winograd_locate(&plan->patches, call.paired, step.tiles, &block);
        cvy_winograd_inputs(&block, (Range){0, plan->patches.tap_depth},
                            call.paired ? GATHER_DEPTH_PAIRS : GATHER_FLOATS, step.inputs);
        for (int64_t column = piece->columns.begin; column < piece->columns.end; column += WINOGRAD_SPAN) {
            step.columns = cvy_range_from(column, WINOGRAD_SPAN, piece->columns.end);
            bool is_last = step.columns.end == piece->columns.end;
            step.next_tiles =
                cvy_range_from(step.tiles.end, is_last ? plan->block_tiles : 0, piece->rows.end);
            run_step(&step, &block);
        }
    }
}

static void transform_shared_filters(const WinogradStep *step, const TeamMember *member) {
    const Extent size = step->plan->grid.size;
    const bool paired = step->plan->call.paired;
    int64_t chunks = cvy_ceil_div(size.depth, CHUNK_DEPTH);
    Range mine = cvy_range_share(chunks * cvy_ceil_div(size.columns, BLOCK), 1, member->count, member->index);
    for (int64_t item = mine.begin; item < mine.end; item++) {
        Range depth = cvy_range_from(item % chunks * CHUNK_DEPTH, CHUNK_DEPTH, size.depth);
        Range columns = cvy_range_from(item / chunks * BLOCK, BLOCK, size.columns);
        Stack to = step->filters;
        to.data = stack_at(to, word_count(depth.begin, paired), columns.begin);
        cvy_winograd_filters(&step->source, paired, depth, columns, to);
    }
    cvy_team_barrier(member);
}

static void work(void *context, const TeamMember *member) {
    const WinogradPlan *plan = context;
    const ConvCall call = plan->call;
    WinogradStep step = {.plan = plan,
                         .source = filters_of(call.spec, call.operands, &plan->patches, false),
                         .inputs = plan->inputs,
                         .filters = plan->filters,
                         .products = plan->products};
    step.inputs.data = call.scratch + scratch_before_thread(plan, member->index);
    step.products.data = step.inputs.data + step.inputs.words;
    step.filters.data =
        plan->shares_filters ? call.scratch + plan->sums_words : step.products.data + step.products.words;
    if (plan->shares_filters)
        transform_shared_filters(&step, member);
    for (int64_t index; (index = cvy_team_claim(member, cvy_conv_piece_count(&plan->grid))) >= 0;) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(step, &piece);
    }
    cvy_conv_merge_sums(call.spec, call.operands, call.scratch, &plan->grid, member);
}

static int64_t scratch_words(ConvCall call) {
    WinogradPlan plan = make_plan(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    WinogradPlan plan = make_plan(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_winograd = {scratch_words, run};
