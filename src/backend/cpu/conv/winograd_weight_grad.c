/* The weight gradient of stride-1 3x3 convolutions: a block of it is summed over the tiles in the Winograd
 * domain, and brought back once. In this product, rows are input channels and depth is tiles. */
#include "backend/cpu/conv/partial_grads.h"
#include "backend/cpu/conv/winograd_transforms.h"

enum { BLOCK_CHANNELS = 128, CHUNK_WORDS = 64, LEAST_RUN_WORDS = 1500 };

typedef struct {
    ConvCall call;
    Grid grid;
    Patches patches;
    Extent block;
    Stack inputs, grads, sums;
} WinogradGradPlan;

static WinogradGradPlan make_plan(ConvCall call) {
    const NodeSpec *spec = call.spec;
    WinogradGradPlan plan = {.call = call, .patches = cvy_conv_patches(spec, call.operands, 0, false)};
    const int64_t points = tile_points(call.paired), per_word = call.paired ? 2 : 1;
    Extent size = {plan.patches.tap_depth, spec->operands[ROLE_DY].c,
                   winograd_tile_count(&plan.patches, call.paired)};
    plan.grid = gradient_grid(call, size, points, LEAST_RUN_WORDS * per_word);
    Extent piece = cvy_conv_largest_piece(&plan.grid);
    plan.block = (Extent){cvy_conv_even_step(piece.rows, BLOCK_CHANNELS, BLOCK),
                          cvy_conv_even_step(piece.columns, BLOCK_CHANNELS, BLOCK),
                          cvy_conv_even_step(piece.depth, CHUNK_WORDS * per_word, per_word)};
    plan.inputs = stack_of_rows(points, plan.block.depth / per_word, plan.block.rows);
    plan.grads = stack_of_tiles(points, plan.block.depth / per_word, plan.block.columns);
    plan.sums = stack_of_blocks(points, plan.block.rows, plan.block.columns);
    return plan;
}

static int64_t scratch_before_thread(const WinogradGradPlan *plan, int thread) {
    return partial_words(plan->call.spec, plan->grid.parts.depth) +
           thread * (plan->inputs.words + plan->grads.words + plan->sums.words);
}

static void list_feature_maps(const WinogradGradPlan *plan, const Piece *block, Range tiles,
                              Lookahead *ahead) {
    const ConvCall call = plan->call;
    const Patches *patches = &plan->patches;
    lookahead_clear(ahead);
    lookahead_add_pixels(ahead, &patches->input, cvy_winograd_new_pixels(patches, call.paired, tiles, true),
                         block->rows);
    const View dy = view_in(call.spec, call.operands, ROLE_DY);
    lookahead_add_pixels(ahead, &dy, cvy_winograd_new_pixels(patches, call.paired, tiles, false),
                         block->columns);
}

static void multiply_points(const WinogradGradPlan *plan, const Piece *block, Range tiles,
                            const TileBlock *located) {
    const Stack inputs = plan->inputs, grads = plan->grads, sums = plan->sums;
    const bool paired = plan->call.paired,
               is_cached = inputs.words + grads.words + sums.words <= cache_share(plan->call, 75);
    const int64_t rows = cvy_range_size(block->rows), columns = cvy_range_size(block->columns),
                  points = tile_points(paired);
    Product product = {.a = inputs.data,
                       .a_row = 1,
                       .a_step = inputs.row,
                       .b = grads.data,
                       .b_step = grads.row,
                       .b_block = grads.block,
                       .c = sums.data,
                       .c_row = sums.row,
                       .c_block = sums.block,
                       .depth = word_count(cvy_range_size(tiles), paired),
                       .paired = paired,
                       .accumulate = tiles.begin > block->depth.begin};
    Lookahead far, ahead;
    list_feature_maps(plan, block, cvy_range_from(tiles.end, plan->block.depth, block->depth.end), &far);
    lookahead_spread(&far, points);
    for (int64_t point = 0; point < points; point++) {
        lookahead_clear(&ahead);
        if (!is_cached && point + 1 < points) {
            list_next_matrix(inputs, product.a, product.depth, rows, &ahead);
            list_next_matrix(grads, product.b, product.depth, columns, &ahead);
            list_next_matrix(sums, product.c, rows, columns, &ahead);
        }
        lookahead_take(&ahead, &far, 1);
        lookahead_spread(&ahead, tile_count(rows, columns));
        const Range used = tiles_with_point(located, point);
        const int64_t first = paired ? used.begin / 2 : used.begin;
        Product part = product;
        part.a += first * part.a_step;
        part.b += first * part.b_step;
        part.depth = word_count(used.end, paired) - first;
        cvy_conv_multiply(&part, rows, columns, &ahead);
        product.a += inputs.point;
        product.b += grads.point;
        product.c += sums.point;
    }
}

static void run_block(const WinogradGradPlan *plan, const Piece *block) {
    const ConvCall call = plan->call;
    TileBlock located;
    for (int64_t tile = block->depth.begin; tile < block->depth.end; tile += plan->block.depth) {
        Range tiles = cvy_range_from(tile, plan->block.depth, block->depth.end);
        cvy_winograd_locate(&plan->patches, call.paired, tiles, &located);
        cvy_winograd_inputs(&located, block->rows, call.paired ? GATHER_ROW_PAIRS : GATHER_FLOATS,
                            plan->inputs);
        cvy_winograd_output_grads(&located, &call.spec->operands[ROLE_DY], call.operands[ROLE_DY],
                                  block->columns, plan->grads);
        multiply_points(plan, block, tiles, &located);
    }
    cvy_winograd_filter_grads(plan->sums, call.paired, block->rows, block->columns,
                              &call.spec->operands[ROLE_TARGET], gradient_of_part(call, block->depth_part));
}

static void work(void *context, const TeamMember *member) {
    WinogradGradPlan plan = *(const WinogradGradPlan *)context;
    plan.inputs.data = plan.call.scratch + scratch_before_thread(&plan, member->index);
    plan.grads.data = plan.inputs.data + plan.inputs.words;
    plan.sums.data = plan.grads.data + plan.grads.words;
    clear_partials(plan.call, &plan.grid, member);
    for (int64_t index; (index = cvy_team_claim(member, cvy_conv_piece_count(&plan.grid))) >= 0;) {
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

static int64_t scratch_words(ConvCall call) {
    WinogradGradPlan plan = make_plan(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    WinogradGradPlan plan = make_plan(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_winograd_weight_grad = {scratch_words, run};
