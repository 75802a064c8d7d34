/* The weight gradient as transposed patches times DY. A block of the gradient stays in the second-level cache
 * while the pixels pass by. In this product, rows are a filter's (r, s, c) and depth is pixels. */
#include "backend/cpu/conv/partial_grads.h"
#include "backend/cpu/conv/patches.h"
#include "backend/cpu/conv/sparse.h"

enum {
    LEAST_RUN_PIXELS = 6000,
    SPARSE_CHUNK_PIXELS = 2 * MOST_SLICE_DEPTH,
    LEAST_SPARSE_COLUMNS = 256 /* that repay copying an input which could be read in place */
};

/* The most rows, columns and words of depth in a block. With wide tiles, a panel of DY fits the first-level
 * cache. */
static Extent largest_block(ConvCall call) {
    if (call.settings.cache_bytes < 1 << 20)
        return (Extent){288, 256, 96};
    return VEC_LANES == BLOCK ? (Extent){MOST_PAIRED_DEPTH, call.paired ? 512 : 256, 64}
                              : (Extent){288, 256, 160};
}

typedef struct {
    ConvCall call;
    Grid grid;
    Patches patches;
    bool x_in_place, dy_in_place;
    Extent block;
    int64_t slice_depth; /* 0 if it never skips zeros */
    int64_t patch_stride, patch_words, dy_block, dy_words, narrow_words;
} DirectGradPlan;

/* Only the widest tiles do enough arithmetic to hide strided loads, and no cache holds many pixels 16 KiB
 * apart. */
static bool is_read_in_place(const TensorSpec *tensor) {
    return VEC_LANES == BLOCK && tensor->dtype == DTYPE_F32 && tensor->pixel_stride % 4096 != 0;
}

static DirectGradPlan make_plan(ConvCall call) {
    const NodeSpec *spec = call.spec;
    DirectGradPlan plan = {.call = call, .patches = cvy_conv_patches(spec, call.operands, 0, false)};
    Extent size = {plan.patches.depth, spec->operands[ROLE_DY].c, plan.patches.rows};
    plan.grid = gradient_grid(call, size, 1, LEAST_RUN_PIXELS);
    Extent piece = cvy_conv_largest_piece(&plan.grid);
    const Extent most = largest_block(call);
    if (!is_own_patches(spec) || piece.columns >= LEAST_SPARSE_COLUMNS)
        plan.slice_depth = sparse_slice_depth(call, piece.columns);
    plan.block =
        (Extent){cvy_conv_even_step(piece.rows, most.rows, BLOCK),
                 cvy_conv_even_step(piece.columns, most.columns,
                                    plan.slice_depth ? PANEL_COLUMNS : cvy_max(TILE_COLUMNS, BLOCK)),
                 plan.slice_depth ? cvy_min(piece.depth, SPARSE_CHUNK_PIXELS)
                                  : cvy_conv_even_step(piece.depth, most.depth * (call.paired ? 2 : 1), 2)};
    int64_t words = word_count(plan.block.depth, call.paired);
    plan.patch_stride = padded_stride(plan.block.rows);
    plan.patch_words = words * plan.patch_stride;
    plan.dy_block = (words | 1) * BLOCK;
    plan.dy_words = plan.dy_block * plan.block.columns / BLOCK;
    const TensorSpec *dy = &spec->operands[ROLE_DY];
    plan.x_in_place = is_own_patches(spec) && !plan.slice_depth && is_read_in_place(plan.patches.tensor);
    plan.dy_in_place = dy->c % BLOCK == 0 && is_read_in_place(dy);
    plan.narrow_words = plan.block.rows * BLOCK;
    return plan;
}

static int64_t scratch_before_thread(const DirectGradPlan *plan, int thread) {
    return partial_words(plan->call.spec, plan->grid.parts.depth) +
           thread * (plan->patch_words + plan->dy_words + plan->narrow_words);
}

VEC_INLINE void pack_dy_as(DType dtype, View dy, const Piece *step, float *to, int64_t block_words) {
    const int64_t columns = cvy_range_size(step->columns), first = step->columns.begin, end = step->depth.end;
    for (int64_t pixel = step->depth.begin; pixel < end; pixel++, to += BLOCK)
        for (int64_t column = 0; column < columns; column += VEC_LANES)
            vec_store(
                to + (uint64_t)column / BLOCK * block_words + (uint64_t)column % BLOCK,
                vec_load_as(dtype, dy.data, pixel * dy.stride + first + column, vec_mask(columns - column)));
}

static void pack_dy(const DirectGradPlan *plan, const Piece *step, float *to) {
    const View dy = view_in(plan->call.spec, plan->call.operands, ROLE_DY);
    if (dy.dtype == DTYPE_F32)
        pack_dy_as(DTYPE_F32, dy, step, to, plan->dy_block);
#if VEC_HAS_BF16_DOT
    else if (plan->call.paired)
        interleave_rows(&dy, step->depth, step->columns, to, BLOCK, plan->dy_block);
#endif
    else
        pack_dy_as(dy.dtype, dy, step, to, plan->dy_block);
}

static Piece step_at(const DirectGradPlan *plan, const Piece *piece, int64_t row, int64_t column,
                     int64_t pixel) {
    return (Piece){cvy_range_from(row, plan->block.rows, piece->rows.end),
                   cvy_range_from(column, plan->block.columns, piece->columns.end),
                   cvy_range_from(pixel, plan->block.depth, piece->depth.end), 0, piece->depth_part};
}

/* After the last, there are no rows. */
static Piece next_step(const DirectGradPlan *plan, const Piece *piece, const Piece *step) {
    if (step->depth.end < piece->depth.end)
        return step_at(plan, piece, step->rows.begin, step->columns.begin, step->depth.end);
    if (step->columns.end < piece->columns.end)
        return step_at(plan, piece, step->rows.begin, step->columns.end, piece->depth.begin);
    return step_at(plan, piece, step->rows.end, piece->columns.begin, piece->depth.begin);
}

static void look_ahead(const DirectGradPlan *plan, const Piece *piece, const Piece *next, Lookahead *ahead) {
    const ConvCall call = plan->call;
    if (cvy_range_size(next->rows) == 0)
        return;
    cvy_conv_gather_ahead(&plan->patches, next->depth, next->rows, ahead);
    const View dy = view_in(call.spec, call.operands, ROLE_DY);
    lookahead_add_pixels(ahead, &dy, next->depth, next->columns);
    if (next->depth.begin != piece->depth.begin)
        return;
    const float *gradient = gradient_of_part(call, piece->depth_part) + next->rows.begin * BLOCK;
    for (int64_t k = next->columns.begin; k + BLOCK <= next->columns.end; k += BLOCK)
        lookahead_add(ahead, gradient + k * plan->grid.size.rows, cvy_range_size(next->rows) * BLOCK * 4);
}

/* The last block of filters is stored without padding, so its product goes through a buffer. */
static void add_narrow_block(Product product, int64_t rows, int64_t width, float *buffer, float *gradient,
                             Lookahead *ahead) {
    product.c = buffer;
    product.accumulate = false;
    cvy_conv_multiply(&product, rows, width, ahead);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t k = 0; k < width; k++)
            gradient[row * width + k] += buffer[row * BLOCK + k];
}

/* Takes the whole panels if the patches have enough zeros. Gives the number of columns taken. */
static int64_t add_sparse_panels(const DirectGradPlan *plan, const Product *product, int64_t rows,
                                 int64_t columns, Lookahead *ahead) {
    Nonzeros nonzeros;
    const int64_t panels = columns / PANEL_COLUMNS;
    if (panels == 0 || !cvy_conv_find_nonzeros(product, rows, plan->slice_depth, &nonzeros))
        return 0;
    lookahead_spread(ahead, panels * nonzeros.slices * rows);
    for (int64_t column = 0; column < panels * PANEL_COLUMNS; column += PANEL_COLUMNS)
        for (int64_t slice = 0; slice < nonzeros.slices; slice++)
            cvy_conv_multiply_slice(product, &nonzeros, slice, (Range){0, rows}, column,
                                    product->c + column / BLOCK * product->c_block, ahead);
    return panels * PANEL_COLUMNS;
}

static void run_piece(const DirectGradPlan *plan, const Piece *piece, float *scratch) {
    float *patches = scratch, *dy = patches + plan->patch_words, *narrow = dy + plan->dy_words;
    float *gradient = gradient_of_part(plan->call, piece->depth_part);
    const int64_t all_rows = plan->grid.size.rows;
    const bool keeps_patches = cvy_range_size(piece->depth) <= plan->block.depth;
    Lookahead ahead;
    Piece step = step_at(plan, piece, piece->rows.begin, piece->columns.begin, piece->depth.begin);
    while (cvy_range_size(step.rows) > 0) {
        int64_t rows = cvy_range_size(step.rows), columns = cvy_range_size(step.columns);
        if (!plan->x_in_place && (!keeps_patches || step.columns.begin == piece->columns.begin))
            cvy_conv_gather(&plan->patches, step.depth, step.rows,
                            plan->call.paired ? GATHER_ROW_PAIRS : GATHER_FLOATS, patches,
                            plan->patch_stride);
        if (!plan->dy_in_place)
            pack_dy(plan, &step, dy);
        Piece next = next_step(plan, piece, &step);
        lookahead_clear(&ahead);
        look_ahead(plan, piece, &next, &ahead);

        int64_t width = columns % BLOCK, whole = columns - width;
        Product product = {.a = patches,
                           .a_row = 1,
                           .a_step = plan->patch_stride,
                           .b = dy,
                           .b_step = BLOCK,
                           .b_block = plan->dy_block,
                           .c_row = BLOCK,
                           .c_block = all_rows * BLOCK,
                           .depth = word_count(cvy_range_size(step.depth), plan->call.paired),
                           .paired = plan->call.paired,
                           .accumulate = true};
        if (plan->x_in_place) {
            product.a_step = plan->patches.tensor->pixel_stride;
            product.a =
                (const float *)plan->patches.input.data + step.depth.begin * product.a_step + step.rows.begin;
        }
        if (plan->dy_in_place) {
            product.b_step = plan->call.spec->operands[ROLE_DY].pixel_stride;
            product.b_block = BLOCK;
            product.b = (const float *)plan->call.operands[ROLE_DY] + step.depth.begin * product.b_step +
                        step.columns.begin;
        }
        product.c = gradient + step.columns.begin * all_rows + step.rows.begin * BLOCK;
        const int64_t taken = add_sparse_panels(plan, &product, rows, whole, &ahead);
        lookahead_spread(&ahead, tile_count(rows, columns - taken));
        if (whole > taken) {
            Product rest = product;
            rest.b += taken / BLOCK * product.b_block;
            rest.c += taken / BLOCK * product.c_block;
            cvy_conv_multiply(&rest, rows, whole - taken, &ahead);
        }
        if (width > 0) {
            product.b += whole / BLOCK * plan->dy_block;
            add_narrow_block(product, rows, width, narrow,
                             gradient + (step.columns.begin + whole) * all_rows + step.rows.begin * width,
                             &ahead);
        }
        step = next;
    }
}

static void work(void *context, const TeamMember *member) {
    const DirectGradPlan *plan = context;
    clear_partials(plan->call, &plan->grid, member);
    for (int64_t index; (index = cvy_team_claim(member, cvy_conv_piece_count(&plan->grid))) >= 0;) {
        Piece piece = cvy_conv_piece(&plan->grid, index);
        run_piece(plan, &piece, plan->call.scratch + scratch_before_thread(plan, member->index));
    }
    merge_partials(plan->call, &plan->grid, member);
}

static int64_t scratch_words(ConvCall call) {
    DirectGradPlan plan = make_plan(call);
    return scratch_before_thread(&plan, plan.grid.threads);
}

static void run(ConvCall call, Team *team) {
    DirectGradPlan plan = make_plan(call);
    cvy_team_run(team, plan.grid.threads, work, &plan);
}

const ConvAlgorithm cvy_conv_direct_weight_grad = {scratch_words, run};
