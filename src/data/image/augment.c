#include "data/image/augment.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"

enum { LEVELS = 256, FRACTION_BITS = 16 };

typedef uint8_t LevelMap[3][LEVELS];

static int64_t area_of(const Canvas *canvas) {
    return (int64_t)canvas->size * canvas->size;
}

static int64_t fixed_point(double value) {
    return (int64_t)floor(value * (1 << FRACTION_BITS) + 0.5);
}

/* The pixel at (x, y) becomes the one nearest to (a x + b y + c, d x + e y + f), or black. */
static void warp(const Canvas *canvas, double a, double b, double c, double d, double e, double f) {
    uint64_t size = (uint64_t)canvas->size;
    uint8_t *to = canvas->pixels;
    const uint8_t *from = memcpy(canvas->spare, to, size * size * 3);
    int64_t column_step = fixed_point(a), row_step = fixed_point(d);
    for (int y = 0; y < canvas->size; y++) {
        int64_t column = fixed_point(c + a / 2 + b / 2) + y * fixed_point(b);
        int64_t row = fixed_point(f + d / 2 + e / 2) + y * fixed_point(e);
        for (uint64_t x = 0; x < size; x++, to += 3, column += column_step, row += row_step) {
            uint64_t left = (uint64_t)column >> FRACTION_BITS, top = (uint64_t)row >> FRACTION_BITS;
            memcpy(to, left < size && top < size ? from + (top * size + left) * 3 : (uint8_t[3]){0}, 3);
        }
    }
}

static void shear_x(const Canvas *canvas, double slope) {
    warp(canvas, 1, slope, 0, 0, 1, 0);
}

static void shear_y(const Canvas *canvas, double slope) {
    warp(canvas, 1, 0, 0, slope, 1, 0);
}

static void translate_x(const Canvas *canvas, double pixels) {
    warp(canvas, 1, 0, -trunc(pixels), 0, 1, 0);
}

static void translate_y(const Canvas *canvas, double pixels) {
    warp(canvas, 1, 0, 0, 0, 1, -trunc(pixels));
}

static void rotate(const Canvas *canvas, double degrees) {
    double cosine = cos(degrees * M_PI / 180), sine = sin(degrees * M_PI / 180), centre = canvas->size / 2.0;
    warp(canvas, cosine, -sine, centre * (1 - cosine + sine), sine, cosine, centre * (1 - sine - cosine));
}

static void map_levels(const Canvas *canvas, LevelMap map) {
    for (uint8_t *pixel = canvas->pixels, *end = pixel + area_of(canvas) * 3; pixel < end; pixel += 3)
        pixel[0] = map[0][pixel[0]], pixel[1] = map[1][pixel[1]], pixel[2] = map[2][pixel[2]];
}

/* From `plain` at a factor of 0 to `level` at 1, and beyond. */
static uint8_t blend(int plain, int level, float factor) {
    int blended = (int)((float)plain + factor * (float)(level - plain));
    return (uint8_t)(blended < 0 ? 0 : blended > 255 ? 255 : blended);
}

static int grey_of(const uint8_t *pixel) {
    return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16;
}

static void blend_with_level(const Canvas *canvas, int plain, double change) {
    LevelMap map;
    for (int level = 0; level < LEVELS; level++)
        map[0][level] = map[1][level] = map[2][level] = blend(plain, level, (float)(1 + change));
    map_levels(canvas, map);
}

/* Blocks of a fixed size let the compiler use whatever vectors the target has. */
static void blend_with_spare(const Canvas *canvas, double change) {
    enum { BLOCK = 16 };
    float factor = (float)(1 + change);
    int64_t at = 0, end = area_of(canvas) * 3;
    for (uint8_t block[BLOCK]; at + BLOCK <= end; at += BLOCK) {
        for (int i = 0; i < BLOCK; i++)
            block[i] = blend(canvas->spare[at + i], canvas->pixels[at + i], factor);
        memcpy(canvas->pixels + at, block, BLOCK);
    }
    for (; at < end; at++)
        canvas->pixels[at] = blend(canvas->spare[at], canvas->pixels[at], factor);
}

static void brightness(const Canvas *canvas, double change) {
    blend_with_level(canvas, 0, change);
}

static void colour(const Canvas *canvas, double change) {
    for (int64_t i = 0, area = area_of(canvas); i < area; i++)
        memset(canvas->spare + i * 3, grey_of(canvas->pixels + i * 3), 3);
    blend_with_spare(canvas, change);
}

static void contrast(const Canvas *canvas, double change) {
    int64_t sum = 0, area = area_of(canvas);
    for (int64_t i = 0; i < area; i++)
        sum += grey_of(canvas->pixels + i * 3);
    blend_with_level(canvas, (int)((2 * sum + area) / (2 * area)), change);
}

/* The plain picture is smoothed, but for its border: the centre counts five times and each neighbour once. */
static void sharpness(const Canvas *canvas, double change) {
    int64_t row = (int64_t)canvas->size * 3;
    uint8_t *smooth = memcpy(canvas->spare, canvas->pixels, (size_t)(row * canvas->size));
    for (int64_t y = 1; y + 1 < canvas->size; y++) {
        const uint8_t *here = canvas->pixels + y * row, *above = here - row, *below = here + row;
        for (int64_t i = 3; i + 3 < row; i++) {
            int around = above[i - 3] + above[i] + above[i + 3] + here[i - 3] + here[i + 3] + below[i - 3] +
                         below[i] + below[i + 3];
            smooth[y * row + i] = (uint8_t)((unsigned)(around + 5 * here[i] + 6) / 13);
        }
    }
    blend_with_spare(canvas, change);
}

static void posterize(const Canvas *canvas, double dropped_bits) {
    LevelMap map;
    int shift = (int)rint(dropped_bits);
    for (int level = 0; level < LEVELS; level++)
        map[0][level] = map[1][level] = map[2][level] = (uint8_t)(level >> shift << shift);
    map_levels(canvas, map);
}

static void solarize(const Canvas *canvas, double inverted_levels) {
    LevelMap map;
    for (int level = 0; level < LEVELS; level++)
        map[0][level] = map[1][level] = map[2][level] =
            (uint8_t)(level < 255 - inverted_levels ? level : 255 - level);
    map_levels(canvas, map);
}

/* Spreads each channel's levels: evenly over the whole range, or so that each is as frequent. */
static void spread_levels(const Canvas *canvas, bool by_frequency) {
    int64_t counts[3][LEVELS] = {0}, area = area_of(canvas);
    for (const uint8_t *pixel = canvas->pixels; pixel < canvas->pixels + area * 3; pixel += 3)
        counts[0][pixel[0]]++, counts[1][pixel[1]]++, counts[2][pixel[2]]++;
    LevelMap map;
    for (int channel = 0; channel < 3; channel++) {
        int low = 0, high = LEVELS - 1;
        while (!counts[channel][low])
            low++;
        while (!counts[channel][high])
            high--;
        int64_t step = (area - counts[channel][high]) / 255, darker = step / 2;
        double scale = 255.0 / (double)cvy_max(high - low, 1);
        for (int level = 0; level < LEVELS; darker += counts[channel][level++]) {
            int64_t spread = by_frequency ? (step ? darker / step : level)
                                          : (high > low ? (int64_t)(level * scale - low * scale) : level);
            map[channel][level] = (uint8_t)cvy_min(cvy_max(spread, 0), 255);
        }
    }
    map_levels(canvas, map);
}

static void autocontrast(const Canvas *canvas, double unused) {
    (void)unused;
    spread_levels(canvas, false);
}

static void equalize(const Canvas *canvas, double unused) {
    (void)unused;
    spread_levels(canvas, true);
}

#define BY_SIDE (-1.0) /* 150 pixels in 331 */

static const struct {
    void (*apply)(const Canvas *canvas, double magnitude);
    double most_randaugment, most_trivial;
    bool is_signed;
} ops[AUGMENT_OPS] = {
    {NULL},
    {shear_x, 0.3, 0.99, true},
    {shear_y, 0.3, 0.99, true},
    {translate_x, BY_SIDE, 32, true},
    {translate_y, BY_SIDE, 32, true},
    {rotate, 30, 135, true},
    {brightness, 0.9, 0.99, true},
    {colour, 0.9, 0.99, true},
    {contrast, 0.9, 0.99, true},
    {sharpness, 0.9, 0.99, true},
    {posterize, 4, 6},
    {solarize, 255, 255},
    {autocontrast},
    {equalize},
};

void cvy_augment_apply(convoy_augment policy, int op, int bin, bool negated, const Canvas *canvas) {
    double limit = policy == CONVOY_AUGMENT_TRIVIAL ? ops[op].most_trivial : ops[op].most_randaugment;
    float most = (float)(limit == BY_SIDE ? 150.0 / 331 * canvas->size : limit),
          step = most / AUGMENT_TOP_BIN;
    /* torch.linspace counts from the nearer end, in single precision. */
    float magnitude =
        2 * bin < AUGMENT_TOP_BIN ? step * (float)bin : fmaf(-step, (float)(AUGMENT_TOP_BIN - bin), most);
    if (ops[op].apply)
        ops[op].apply(canvas, negated && ops[op].is_signed ? -magnitude : magnitude);
}

void cvy_augment_randomly(convoy_augment policy, Random *random, const Canvas *canvas) {
    bool is_trivial = policy == CONVOY_AUGMENT_TRIVIAL;
    for (int i = 0; i < (is_trivial ? 1 : 2); i++) {
        int op = (int)cvy_random_below(random, AUGMENT_OPS);
        int bin = is_trivial ? (int)cvy_random_below(random, AUGMENT_TOP_BIN + 1) : RANDAUGMENT_BIN;
        cvy_augment_apply(policy, op, bin, cvy_random_below(random, 2), canvas);
    }
}
