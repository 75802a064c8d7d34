#include "backend/cpu/conv/winograd_tiles.h"

#include <assert.h>

static uint8_t lines_within(int64_t first, int64_t count, int64_t size) {
    int64_t begin = cvy_max(-first, 0), end = cvy_min(size - first, count);
    return begin < end ? (uint8_t)((1u << end) - (1u << begin)) : 0;
}

void cvy_winograd_locate(const Patches *patches, bool paired, Range tiles, TileBlock *block) {
    const TapAxis down = patches->y, across = patches->x;
    const int64_t side = tile_outputs(paired), height = patches->tensor->h, width = patches->tensor->w;
    const int64_t per_row = cvy_ceil_div(across.places, side), rows = cvy_ceil_div(down.places, side);
    int64_t image = tiles.begin / per_row / rows, y = tiles.begin / per_row % rows * side,
            x = tiles.begin % per_row * side;
    assert(cvy_range_size(tiles) <= MOST_TILES);
    block->patches = patches;
    block->paired = paired;
    block->count = cvy_range_size(tiles);
    for (int64_t i = 0; i < cvy_range_size(tiles); i++) {
        block->tiles[i] = (Tile){(image * height + y + down.origin) * width + x + across.origin,
                                 (image * down.places + y) * across.places + x,
                                 lines_within(y + down.origin, side + 2, height),
                                 lines_within(x + across.origin, side + 2, width),
                                 (uint8_t)cvy_min(down.places - y, side),
                                 (uint8_t)cvy_min(across.places - x, side)};
        if ((x += side) >= across.places) {
            x = 0;
            if ((y += side) >= down.places) {
                y = 0;
                image++;
            }
        }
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
    int64_t lines = (row % rows + 1) * side + (of_input ? patches->y.origin + 2 : 0);
    return (row / rows * height + cvy_max(0, cvy_min(lines, height))) * width;
}

Range cvy_winograd_new_pixels(const Patches *patches, bool paired, Range tiles, bool of_input) {
    return (Range){pixels_touched(patches, paired, tiles.begin, of_input),
                   pixels_touched(patches, paired, tiles.end, of_input)};
}
