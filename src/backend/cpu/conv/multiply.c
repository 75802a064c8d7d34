#include "backend/cpu/conv/multiply.h"

_Static_assert(VEC_LANES == BLOCK || TILE_COLUMNS <= BLOCK, "a tile has whole blocks, or lies within one");

typedef void TileKernel(const Product *product, const float *a, const float *b, float *c, int64_t tiles,
                        Lookahead *ahead);

VEC_INLINE Vec multiply_add(bool paired, Vec sum, Vec a, Vec b) {
#if VEC_HAS_BF16_DOT
    if (paired)
        return vec_dot_bf16(sum, a, b);
#endif
    (void)paired;
    return vec_fma(a, b, sum);
}

VEC_INLINE void add_outer_product(int rows, int vectors, bool paired, Vec sums[TILE_ROWS][TILE_VECTORS],
                                  const float *a, int64_t a_row, const float *b, int64_t b_vector) {
    Vec columns[TILE_VECTORS];
    VEC_UNROLL
    for (int v = 0; v < vectors; v++)
        columns[v] = vec_load(b + v * b_vector);
    VEC_UNROLL
    for (int i = 0; i < rows; i++) {
        Vec value = vec_splat(a[i * a_row]);
        VEC_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[i][v] = multiply_add(paired, sums[i][v], value, columns[v]);
    }
}

VEC_INLINE void multiply_tile(int rows, int vectors, bool paired, const Product *product, const float *a,
                              const float *b, float *c, Lookahead *ahead) {
    enum { STEPS_PER_ENTRY = 32 / VEC_LANES };
    const int64_t a_row = product->a_row, a_step = product->a_step, b_step = product->b_step;
    const int64_t b_vector = VEC_LANES == BLOCK ? product->b_block : VEC_LANES;
    Vec sums[TILE_ROWS][TILE_VECTORS];
    VEC_UNROLL
    for (int i = 0; i < rows; i++) {
        VEC_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[i][v] = vec_zero();
    }

    const char *const *entry = ahead->entries + ahead->next;
    ahead->next +=
        cvy_min(cvy_min(ahead->per_tile, ahead->count - ahead->next), product->depth / STEPS_PER_ENTRY);
    const char *const *last = ahead->entries + ahead->next;
    int64_t left = product->depth - (last - entry) * STEPS_PER_ENTRY;
    for (; entry != last; entry++) {
        VEC_UNROLL
        for (int at = 0; at < LOOKAHEAD_ENTRY_BYTES; at += LINE_BYTES)
            __builtin_prefetch(*entry + at, 0, 3);
        for (int step = 0; step < STEPS_PER_ENTRY; step++, a += a_step, b += b_step)
            add_outer_product(rows, vectors, paired, sums, a, a_row, b, b_vector);
    }
    for (; left > 0; left--, a += a_step, b += b_step)
        add_outer_product(rows, vectors, paired, sums, a, a_row, b, b_vector);

    const int64_t c_row = product->c_row, c_vector = VEC_LANES == BLOCK ? product->c_block : VEC_LANES;
    const bool accumulate = product->accumulate;
    VEC_UNROLL
    for (int i = 0; i < rows; i++, c += c_row) {
        if (accumulate) {
            VEC_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[i][v] += vec_load(c + v * c_vector);
        }
        VEC_UNROLL
        for (int v = 0; v < vectors; v++)
            vec_store(c + v * c_vector, sums[i][v]);
    }
}

#define EACH_HEIGHT(X, vectors, paired)                                                                      \
    X(1, vectors, paired)                                                                                    \
    X(2, vectors, paired)                                                                                    \
    X(3, vectors, paired) X(4, vectors, paired) X(5, vectors, paired) X(6, vectors, paired)
#if VEC_REGISTERS == 32
#define EACH_SHAPE(X, paired)                                                                                \
    EACH_HEIGHT(X, 1, paired) EACH_HEIGHT(X, 2, paired) EACH_HEIGHT(X, 3, paired) EACH_HEIGHT(X, 4, paired)
#else
#define EACH_SHAPE(X, paired) EACH_HEIGHT(X, 1, paired) EACH_HEIGHT(X, 2, paired)
#endif
#if VEC_HAS_BF16_DOT
#define EACH_KERNEL(X) EACH_SHAPE(X, 0) EACH_SHAPE(X, 1)
#else
#define EACH_KERNEL(X) EACH_SHAPE(X, 0)
#endif

#define DEFINE_KERNEL(rows, vectors, paired)                                                                 \
    static void tile_##rows##_##vectors##_##paired(const Product *product, const float *a, const float *b,   \
                                                   float *c, int64_t tiles, Lookahead *ahead) {              \
        const Product local = *product;                                                                      \
        for (; tiles > 0; tiles--, a += TILE_ROWS * local.a_row, c += TILE_ROWS * local.c_row)               \
            multiply_tile(rows, vectors, paired, &local, a, b, c, ahead);                                    \
    }
#define LIST_KERNEL(rows, vectors, paired) tile_##rows##_##vectors##_##paired,

EACH_KERNEL(DEFINE_KERNEL)
static TileKernel *const kernels[] = {EACH_KERNEL(LIST_KERNEL)};

void cvy_conv_multiply_panel(const Product *product, Range rows, Range columns, float *to, Lookahead *ahead) {
    const uint64_t column = (uint64_t)columns.begin, count = (uint64_t)cvy_range_size(rows);
    const int64_t vectors = cvy_ceil_div(cvy_range_size(columns), VEC_LANES),
                  tiles = (int64_t)(count / TILE_ROWS);
    TileKernel *const *by_height = kernels + (product->paired * TILE_VECTORS + vectors - 1) * TILE_ROWS;
    const float *a = product->a + rows.begin * product->a_row;
    const float *b = product->b + column / BLOCK * product->b_block + column % BLOCK;
    if (tiles > 0)
        by_height[TILE_ROWS - 1](product, a, b, to, tiles, ahead);
    if (count % TILE_ROWS)
        by_height[count % TILE_ROWS - 1](product, a + tiles * TILE_ROWS * product->a_row, b,
                                         to + tiles * TILE_ROWS * product->c_row, 1, ahead);
}

void cvy_conv_multiply(const Product *product, int64_t rows, int64_t columns, Lookahead *ahead) {
    for (int64_t column = 0; column < columns; column += TILE_COLUMNS)
        cvy_conv_multiply_panel(product, (Range){0, rows}, cvy_range_from(column, TILE_COLUMNS, columns),
                                product->c + column / BLOCK * product->c_block + column % BLOCK, ahead);
}
