/* The weight gradient of stride-1 3x3 convolutions: a block of it is summed over the tiles in the Winograd
 * domain, and brought back once. In this product, rows are input channels and depth is tiles. */
#include "backend/cpu/conv/partial_grads.h"
#include "backend/cpu/conv/winograd_tiles.h"

enum { BLOCK_CHANNELS = 128, CHUNK_TILES = 64 };

typedef struct {
    ConvCall call;
    Grid grid;
    Patches patches;
    Extent block;
    Stack inputs, grads, sums;
} Plan;

static Plan make_plan(const NodeSpec *spec, void *const *operands, int threads) {
    Plan plan = {.patches = cvy_conv_patches(spec, operands, 0, false)};
    Extent size = {plan.patches.tap_depth, spec->operands[ROLE_DY].c, winograd_tile_count(&plan.patches)};
    plan.grid = cvy_conv_grid(size, WINOGRAD_POINTS, most_gradient_parts(spec), threads);
    Extent piece = cvy_conv_largest_piece(&plan.grid);
    plan.block = (Extent){cvy_conv_even_step(piece.rows, BLOCK_CHANNELS, BLOCK),
                          cvy_conv_even_step(piece.columns, BLOCK_CHANNELS, BLOCK),
                          cvy_conv_even_step(piece.depth, CHUNK_TILES, 1)};
    plan.inputs = stack_of_rows(plan.block.depth, plan.block.rows);
    plan.grads = stack_of_tiles(plan.block.depth, plan.block.columns);
    plan.sums = stack_of_blocks(plan.block.rows, plan.block.columns);
    return plan;
}

static int64_t scratch_before_thread(const Plan *plan, const NodeSpec *spec, int thread) {
    return partial_words(spec, plan->grid.parts.depth) +
           thread * (plan->inputs.words + plan->grads.words + plan->sums.words);
}

static void list_feature_maps(const Plan *plan, const Piece *block, Range tiles, int64_t point,
                              Lookahead *ahead) {
    Range share = cvy_conv_share(cvy_range_size(tiles), 1, WINOGRAD_POINTS, point);
    for (int64_t tile = tiles.begin + share.begin; tile < tiles.begin + share.end; tile++) {
        cvy_winograd_inputs_ahead(&plan->patches, (Range){tile, tile + 1}, block->rows, ahead);
        int64_t pixels[TILE_PIXELS], count = cvy_winograd_tile_pixels(&plan->patches, tile, pixels);
        for (int64_t i = 0; i < count; i++)
            lookahead_add_pixels(ahead, &plan->call.spec->operands[ROLE_DY], plan->call.operands[ROLE_DY],
                                 (Range){pixels[i], pixels[i] + 1}, block->columns);
    }
}

static void multiply_points(const Plan *plan, const Piece *block, Range tiles) {
    const Stack inputs = plan->inputs, grads = plan->grads, sums = plan->sums;
    int64_t rows = cvy_range_size(block->rows), columns = cvy_range_size(block->columns);
    Product product = {.a = inputs.data,
                       .a_row = 1,
                       .a_step = inputs.row,
                       .b = grads.data,
                       .b_step = grads.row,
                       .b_block = grads.block,
                       .c = sums.data,
                       .c_row = sums.row,
                       .c_block = sums.block,
                       .depth = cvy_range_size(tiles),
                       .accumulate = tiles.begin > block->depth.begin};
    Lookahead ahead;
    for (int64_t point = 0; point < WINOGRAD_POINTS; point++) {
        lookahead_clear(&ahead);
        if (point + 1 < WINOGRAD_POINTS) {
            list_next_matrix(inputs, product.a, product.depth, rows, &ahead);
            list_next_matrix(grads, product.b, product.depth, columns, &ahead);
            list_next_matrix(sums, product.c, rows, columns, &ahead);
        }
        list_feature_maps(plan, block, cvy_range_from(tiles.end, plan->block.depth, block->depth.end), point,
                          &ahead);
        lookahead_spread(&ahead, tile_count(rows, columns));
        cvy_conv_multiply(&product, rows, columns, &ahead);
        product.a += inputs.point;
        product.b += grads.point;
        product.c += sums.point;
    }
}

static void run_block(const Plan *plan, const Piece *block) {
    const ConvCall call = plan->call;
    for (int64_t tile = block->depth.begin; tile < block->depth.end; tile += plan->block.depth) {
        Range tiles = cvy_range_from(tile, plan->block.depth, block->depth.end);
        cvy_winograd_inputs(&plan->patches, tiles, block->rows, plan->inputs);
        cvy_winograd_output_grads(&plan->patches, &call.spec->operands[ROLE_DY], call.operands[ROLE_DY],
                                  tiles, block->columns, plan->grads);
        multiply_points(plan, block, tiles);
    }
    cvy_winograd_filter_grads(plan->sums, block->rows, block->columns, &call.spec->operands[ROLE_TARGET],
                              gradient_of_part(call, block->depth_part));
}

static void work(void *context, const TeamMember *member) {
    Plan plan = *(const Plan *)context;
    plan.inputs.data = plan.call.scratch + scratch_before_thread(&plan, plan.call.spec, member->index);
    plan.grads.data = plan.inputs.data + plan.inputs.words;
    plan.sums.data = plan.grads.data + plan.grads.words;
    clear_partials(plan.call, &plan.grid, member);
    for (int64_t index = member->index; index < cvy_conv_piece_count(&plan.grid); index += member->count) {
        Piece piece = cvy_conv_piece(&plan.grid, index), block = piece;
        for (int64_t row = piece.rows.begin; row < piece.rows.end; row += plan.block.rows) {
            for (int64_t column = piece.columns.begin; column < piece.columns.end;
                 column += plan.block.columns) {
                block.rows = cvy_range_from(row, plan.block.rows, piece.rows.end);
                block.columns = cvy_range_from(column, plan.block.columns, piece.columns.end);
                run_block(&plan, &block);
            }
        }
    }
    merge_partials(plan.call, &plan.grid, member);
}

static int64_t scratch_words(const NodeSpec *spec, int threads) {
    Plan plan = make_plan(spec, NULL, threads);
    return scratch_before_thread(&plan, spec, plan.grid.threads);
}

static void run(ConvCall call, Team *team, int threads) {
    Plan plan = make_plan(call.spec, call.operands, threads);
    plan.call = call;
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_winograd_weight_grad = {"winograd", scratch_words, run};
