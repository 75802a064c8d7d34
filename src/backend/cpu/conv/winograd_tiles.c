#include "backend/cpu/conv/winograd_tiles.h"

#include <assert.h>

static uint8_t lines_within(int64_t first, int64_t count, int64_t size) {
    int64_t begin = cvy_max(-first, 0), end = cvy_min(size - first, count);
    return begin < end ? (uint8_t)((1u << end) - (1u << begin)) : 0;
}

static int kind_of(Tile tile, int side) {
    const bool is_tall = tile.height == side, is_wide = tile.width == side;
    return is_tall ? is_wide : 3 - is_wide;
}

/* Tiles share an image's lines evenly, so that as many as possible are short. */
static Range lines_of(TapAxis axis, int64_t count, int64_t index) {
    return (Range){cvy_share_begin(axis.places, count, index),
                   cvy_share_begin(axis.places, count, index + 1)};
}

void cvy_winograd_locate(const Patches *patches, bool paired, Range tiles, TileBlock *block) {
    const TapAxis down = patches->y, across = patches->x;
    const int side = tile_outputs(paired);
    const int64_t height = patches->tensor->h, width = patches->tensor->w;
    const int64_t per_row = cvy_ceil_div(across.places, side), rows = cvy_ceil_div(down.places, side);
    Tile found[MOST_TILES];
    assert(cvy_range_size(tiles) <= MOST_TILES);
    block->patches = patches;
    block->paired = paired;
    block->count = cvy_range_size(tiles);
    for (int64_t i = 0, row = tiles.begin / per_row, column = tiles.begin % per_row; i < block->count;
         row++, column = 0) {
        const int64_t image = row / rows;
        const Range y = lines_of(down, rows, row % rows);
        for (; column < per_row && i < block->count; column++) {
            const Range x = lines_of(across, per_row, column);
            found[i++] = (Tile){(image * height + y.begin + down.origin) * width + x.begin + across.origin,
                                (image * down.places + y.begin) * across.places + x.begin,
                                lines_within(y.begin + down.origin, cvy_range_size(y) + 2, height),
                                lines_within(x.begin + across.origin, cvy_range_size(x) + 2, width),
                                (uint8_t)cvy_range_size(y),
                                (uint8_t)cvy_range_size(x)};
        }
    }
    int64_t placed = 0;
    for (int kind = 0; kind < TILE_KINDS; kind++) {
        block->kind_begins[kind] = placed;
        for (int64_t i = 0; i < block->count && placed < block->count; i++)
            if (kind_of(found[i], side) == kind)
                block->tiles[placed++] = found[i];
    }
}

/* The end of the last line that the first `count` tiles touch. */
static int64_t pixels_touched(const Patches *patches, bool paired, int64_t count, bool of_input) {
    if (count == 0)
        return 0;
    const int64_t side = tile_outputs(paired), rows = cvy_ceil_div(patches->y.places, side);
    int64_t row = (count - 1) / cvy_ceil_div(patches->x.places, side);
    int64_t height = of_input ? patches->tensor->h : patches->y.places,
            width = of_input ? patches->tensor->w : patches->x.places;
    int64_t lines = lines_of(patches->y, rows, row % rows).end + (of_input ? patches->y.origin + 2 : 0);
    return (row / rows * height + cvy_max(0, cvy_min(lines, height))) * width;
}

Range cvy_winograd_new_pixels(const Patches *patches, bool paired, Range tiles, bool of_input) {
    return (Range){pixels_touched(patches, paired, tiles.begin, of_input),
                   pixels_touched(patches, paired, tiles.end, of_input)};
}
