/* The forward pass and the data gradient of stride-1 3x3 convolutions, as F(4x4, 3x3). */
#include "backend/cpu/conv/algorithms.h"
#include "backend/cpu/conv/winograd_tiles.h"

enum {
    RUN_TILES = 192,
    MOST_TILES = 132, /* in a block for which the filters are transformed anew */
    CHUNK_DEPTH = 64, /* of those filters */
    MOST_SHARED_WORDS = 3 << 20
};

typedef struct {
    ConvCall call;
    Grid grid;
    Patches patches;
    bool shares_filters;
    int64_t block_tiles, chunk_depth, sums_words;
    Stack inputs, filters, products;
} Plan;

static Plan make_plan(const NodeSpec *spec, void *const *operands, int threads) {
    Plan plan = {.patches = cvy_conv_patches(spec, operands, 0, false)};
    Extent size = {winograd_tile_count(&plan.patches), spec->operands[ROLE_RESULT].c, plan.patches.tap_depth};
    plan.grid = cvy_conv_grid(size, WINOGRAD_POINTS, 1, threads);
    cvy_conv_grid_refine(&plan.grid, RUN_TILES);
    Extent piece = cvy_conv_largest_piece(&plan.grid);
    plan.filters = stack_of_blocks(size.depth, size.columns);
    plan.shares_filters = plan.filters.words <= MOST_SHARED_WORDS && size.rows > MOST_TILES;
    if (plan.shares_filters) {
        plan.chunk_depth = size.depth;
        plan.block_tiles = cvy_conv_even_step(piece.rows, size.depth <= 64 ? 18 : 48, TILE_ROWS);
    } else {
        plan.chunk_depth = cvy_conv_even_step(size.depth, CHUNK_DEPTH, BLOCK);
        plan.block_tiles = cvy_conv_even_step(piece.rows, MOST_TILES, TILE_ROWS);
        plan.filters = stack_of_blocks(plan.chunk_depth, cvy_min(piece.columns, WINOGRAD_SPAN));
    }
    plan.inputs = stack_of_rows(plan.block_tiles, size.depth);
    plan.products = stack_of_tiles(plan.block_tiles, cvy_min(piece.columns, WINOGRAD_SPAN));
    plan.sums_words = sums_words(spec, &plan.grid);
    return plan;
}

static int64_t scratch_before_thread(const Plan *plan, int thread) {
    return plan->sums_words + plan->filters.words * (plan->shares_filters ? 1 : thread) +
           thread * (plan->inputs.words + plan->products.words);
}

/* One thread's work on a span of columns of a block of tiles. */
typedef struct {
    const Plan *plan;
    const Epilogue *epilogue;
    Filters source;
    Stack inputs, filters, products;
    Range tiles, columns;
    Range next_tiles; /* those whose input this step should fetch */
} Step;

/* The share of the step's traffic with main memory that goes with one of its products. */
static void list_feature_maps(const Step *step, int64_t point, Lookahead *ahead) {
    const Patches *patches = &step->plan->patches;
    Range share =
        cvy_conv_share(cvy_range_size(step->next_tiles), 1, WINOGRAD_POINTS, WINOGRAD_POINTS - 1 - point);
    cvy_winograd_inputs_ahead(
        patches, (Range){step->next_tiles.begin + share.begin, step->next_tiles.begin + share.end},
        (Range){0, patches->tap_depth}, ahead);
    share = cvy_conv_share(cvy_range_size(step->tiles), 1, WINOGRAD_POINTS, point);
    for (int64_t tile = share.begin; tile < share.end; tile++) {
        int64_t pixels[TILE_PIXELS],
            count = cvy_winograd_tile_pixels(patches, step->tiles.begin + tile, pixels);
        cvy_conv_finish_ahead(step->epilogue, pixels, count, step->columns, ahead);
    }
}

static void list_next_point(const Step *step, const Product *product, Lookahead *ahead) {
    int64_t tiles = cvy_range_size(step->tiles), columns = cvy_range_size(step->columns);
    list_next_matrix(step->filters, product->b, product->depth, columns, ahead);
    list_next_matrix(step->inputs, product->a, tiles, product->depth, ahead);
    if (product->accumulate)
        list_next_matrix(step->products, product->c, tiles, columns, ahead);
}

static void list_next_filters(const Step *step, Range depth, int64_t tap, Lookahead *ahead) {
    int64_t channels = step->plan->patches.tap_depth;
    Range next = cvy_range_from(tap * channels + depth.end, step->plan->chunk_depth, (tap + 1) * channels);
    cvy_conv_filters_ahead(&step->source, next, step->columns, ahead);
}

static void multiply_points(const Step *step, Range depth) {
    const Plan *plan = step->plan;
    int64_t tiles = cvy_range_size(step->tiles), columns = cvy_range_size(step->columns);
    Product product = {.a = step->inputs.data + depth.begin,
                       .a_row = step->inputs.row,
                       .a_step = 1,
                       .b_step = BLOCK,
                       .b = stack_at(step->filters, 0, plan->shares_filters ? step->columns.begin : 0),
                       .b_block = step->filters.block,
                       .c = step->products.data,
                       .c_row = step->products.row,
                       .c_block = step->products.block,
                       .depth = cvy_range_size(depth),
                       .accumulate = depth.begin > 0};
    Lookahead ahead;
    for (int64_t point = 0; point < WINOGRAD_POINTS; point++) {
        lookahead_clear(&ahead);
        if (point + 1 < WINOGRAD_POINTS)
            list_next_point(step, &product, &ahead);
        if (depth.end == plan->patches.tap_depth)
            list_feature_maps(step, point, &ahead);
        else if (point % 4 == 0)
            list_next_filters(step, depth, point / 4, &ahead);
        lookahead_spread(&ahead, tile_count(tiles, columns));
        cvy_conv_multiply(&product, tiles, columns, &ahead);
        product.a += step->inputs.point;
        product.b += step->filters.point;
        product.c += step->products.point;
    }
}

static void run_step(const Step *step) {
    const Plan *plan = step->plan;
    for (int64_t first = 0; first < plan->patches.tap_depth; first += plan->chunk_depth) {
        Range depth = cvy_range_from(first, plan->chunk_depth, plan->patches.tap_depth);
        if (!plan->shares_filters)
            cvy_winograd_filters(&step->source, depth, step->columns, step->filters);
        multiply_points(step, depth);
    }
    cvy_winograd_outputs(&plan->patches, step->products, step->tiles, step->columns, step->epilogue);
}

static void run_piece(Step step, const Piece *piece) {
    const Plan *plan = step.plan;
    Epilogue epilogue = cvy_conv_epilogue(plan->call.spec, plan->call.operands, plan->call.scratch, piece);
    step.epilogue = &epilogue;
    for (int64_t tile = piece->rows.begin; tile < piece->rows.end; tile += plan->block_tiles) {
        step.tiles = cvy_range_from(tile, plan->block_tiles, piece->rows.end);
        cvy_winograd_inputs(&plan->patches, step.tiles, (Range){0, plan->patches.tap_depth}, step.inputs);
        for (int64_t column = piece->columns.begin; column < piece->columns.end; column += WINOGRAD_SPAN) {
            step.columns = cvy_range_from(column, WINOGRAD_SPAN, piece->columns.end);
            bool is_last = step.columns.end == piece->columns.end;
            step.next_tiles =
                cvy_range_from(step.tiles.end, is_last ? plan->block_tiles : 0, piece->rows.end);
            run_step(&step);
        }
    }
}

static void transform_shared_filters(const Step *step, const TeamMember *member) {
    const Extent size = step->plan->grid.size;
    int64_t chunks = cvy_ceil_div(size.depth, CHUNK_DEPTH);
    Range mine = cvy_conv_share(chunks * cvy_ceil_div(size.columns, BLOCK), 1, member->count, member->index);
    for (int64_t item = mine.begin; item < mine.end; item++) {
        Range depth = cvy_range_from(item % chunks * CHUNK_DEPTH, CHUNK_DEPTH, size.depth);
        Range columns = cvy_range_from(item / chunks * BLOCK, BLOCK, size.columns);
        Stack to = step->filters;
        to.data = stack_at(to, depth.begin, columns.begin);
        cvy_winograd_filters(&step->source, depth, columns, to);
    }
    cvy_team_barrier(member);
}

static void work(void *context, const TeamMember *member) {
    const Plan *plan = context;
    const ConvCall call = plan->call;
    Step step = {.plan = plan,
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
    for (int64_t index; (index = cvy_team_claim(member)) < cvy_conv_piece_count(&plan->grid);) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(step, &piece);
    }
    cvy_conv_merge_sums(call.spec, call.operands, call.scratch, &plan->grid, member);
}

static int64_t scratch_words(const NodeSpec *spec, int threads) {
    Plan plan = make_plan(spec, NULL, threads);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team, int threads) {
    Plan plan = make_plan(call.spec, call.operands, threads);
    plan.call = call;
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_winograd = {"winograd", scratch_words, run};
