#include "data/image/transform.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/image/augment.h"

enum { MAX_IMAGE_SIZE = 16384, MAX_RESIZED_SIDE = 1 << 30, BOX_ATTEMPTS = 10 };

/* How the (upright) picture maps to the output. */
typedef struct {
    ResizeAxis x, y;
    int shrink;
    bool verify;
} Framing;

void convoy_transform_init(convoy_transform *transform) {
    *transform = (convoy_transform){.image_size = 224, .crop_fraction = 0.875};
}

void cvy_workspace_release(ImageWorkspace *workspace) {
    free(workspace->file.items);
    free(workspace->decoded.items);
    free(workspace->upright.items);
    free(workspace->spare.items);
    cvy_resizer_release(&workspace->resizer);
}

convoy_status cvy_transform_check(const convoy_transform *transform, convoy_error *err) {
    if (transform->image_size < 1 || transform->image_size > MAX_IMAGE_SIZE)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`image-size` is %d; give 1 to %d", transform->image_size,
                        MAX_IMAGE_SIZE);
    if (!(transform->crop_fraction >= 0.01 && transform->crop_fraction <= 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`crop-fraction` is %g; give 0.01 to 1",
                        transform->crop_fraction);
    if (!(transform->random_erasing >= 0 && transform->random_erasing <= 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`random-erasing` is %g; give a probability from 0 to 1",
                        transform->random_erasing);
    if (transform->shift < 0 || transform->shift > transform->image_size)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "the shift is %d pixels; give 0 to the image size",
                        transform->shift);
    return CONVOY_OK;
}

static double between(Random *random, double low, double high) {
    return low + (high - low) * cvy_random_uniform(random);
}

/* A box whose share of the area is uniform and whose aspect is log-uniform. False if none fitted. */
static bool random_box(int width, int height, const double area[2], const double aspect[2], Random *random,
                       Box *box) {
    for (int attempt = 0; attempt < BOX_ATTEMPTS; attempt++) {
        double pixels = (double)width * height * between(random, area[0], area[1]);
        double ratio = exp(between(random, log(aspect[0]), log(aspect[1])));
        box->width = (int)rint(sqrt(pixels * ratio));
        box->height = (int)rint(sqrt(pixels / ratio));
        if (box->width < 1 || box->width > width || box->height < 1 || box->height > height)
            continue;
        box->left = (int)cvy_random_below(random, width - box->width + 1);
        box->top = (int)cvy_random_below(random, height - box->height + 1);
        return true;
    }
    return false;
}

Box cvy_random_crop(int width, int height, Random *random) {
    Box box;
    if (random_box(width, height, (double[]){0.08, 1}, (double[]){3.0 / 4, 4.0 / 3}, random, &box))
        return box;
    box.width = (int)cvy_min(width, (int64_t)rint(height * 4.0 / 3));
    box.height = (int)cvy_min(height, (int64_t)rint(width * 4.0 / 3));
    box.left = (width - box.width) / 2;
    box.top = (height - box.height) / 2;
    return box;
}

static int resized_length(int length, int shorter, int side) {
    return (int)cvy_min((int64_t)length * side / shorter, MAX_RESIZED_SIDE);
}

/* The middle `count` of `resized` pixels; rint() breaks ties to even, as Python's round() does. */
static ResizeAxis centred_axis(int length, int resized, int count) {
    return (ResizeAxis){.scale = (double)length / resized,
                        .first = (int)rint((resized - count) / 2.0),
                        .count = count,
                        .end = length};
}

static Framing centred_view(int width, int height, int side, int size) {
    int shorter = (int)cvy_min(width, height);
    return (Framing){centred_axis(width, resized_length(width, shorter, side), size),
                     centred_axis(height, resized_length(height, shorter, side), size), .shrink = 1,
                     .verify = true};
}

static ResizeAxis cropped_axis(int begin, int length, int shrink, int size) {
    return (ResizeAxis){.origin = (double)begin / shrink,
                        .scale = (double)length / shrink / size,
                        .count = size,
                        .begin = begin / shrink,
                        .end = (int)cvy_ceil_div(begin + length, shrink)};
}

/* The decoder shrinks only as far as leaves a source pixel for every output pixel. */
static Framing cropped_view(Box crop, int size, int max_shrink) {
    int shrink = 1;
    while (shrink < max_shrink && cvy_min(crop.width, crop.height) >= (int64_t)size * shrink * 2)
        shrink *= 2;
    return (Framing){cropped_axis(crop.left, crop.width, shrink, size),
                     cropped_axis(crop.top, crop.height, shrink, size), .shrink = shrink};
}

static convoy_status render(const ImageFile *file, int orientation, const Framing *view,
                            ImageWorkspace *workspace, uint8_t *out, convoy_error *err) {
    DecodeRequest request = {.shrink = view->shrink, .verify = view->verify};
    CVY_TRY(cvy_resizer_prepare(&workspace->resizer, &view->x, &view->y, &request.box, err));
    if (orientation != 1)
        request.box = (Box){0, 0, (int)cvy_ceil_div(file->width, view->shrink),
                            (int)cvy_ceil_div(file->height, view->shrink)};
    Picture stored;
    CVY_TRY(file->codec->decode(file, &request, &workspace->decoded, &stored, err));
    Picture upright = stored;
    if (orientation != 1)
        CVY_TRY(cvy_pixels_orient(&stored, orientation, &workspace->upright, &upright, err));
    cvy_resizer_run(&workspace->resizer, &upright, out);
    return CONVOY_OK;
}

static void shift_randomly(const convoy_transform *transform, const uint8_t *in, Random *random,
                           uint8_t *out) {
    int64_t size = transform->image_size;
    int64_t most = transform->shift ? transform->shift : size < 32 ? cvy_min(2, size / 2) : size / 8;
    int64_t right = cvy_random_below(random, 2 * most + 1) - most;
    int64_t down = cvy_random_below(random, 2 * most + 1) - most;
    memset(out, 0, (size_t)(size * size * 3));
    for (int64_t y = cvy_max(down, 0); y < size + cvy_min(down, 0); y++)
        memcpy(out + (y * size + cvy_max(right, 0)) * 3, in + ((y - down) * size + cvy_max(-right, 0)) * 3,
               (size_t)(size - llabs(right)) * 3);
}

static void erase_randomly(int size, Random *random, uint8_t *pixels) {
    Box box;
    if (!random_box(size, size, (double[]){0.02, 0.33}, (double[]){0.3, 3.3}, random, &box))
        return;
    for (int64_t y = box.top; y < box.top + box.height; y++)
        for (int i = 0; i < box.width * 3; i++)
            pixels[(y * size + box.left) * 3 + i] = (uint8_t)cvy_random_next(random);
}

convoy_status cvy_transform_apply(const convoy_transform *transform, const ImageFile *file, Random *random,
                                  ImageWorkspace *workspace, uint8_t *out, convoy_error *err) {
    int orientation = transform->exif_orient ? file->orientation : 1, size = transform->image_size;
    int width = orientation >= 5 ? file->height : file->width;
    int height = orientation >= 5 ? file->width : file->height;
    convoy_augment augment = random ? transform->augment : CONVOY_AUGMENT_NONE;
    /* The small addend keeps a quotient that should be whole from rounding down. */
    int side = augment == CONVOY_AUGMENT_SMALL ? size : (int)(size / transform->crop_fraction + 1e-6);
    Framing view = augment >= CONVOY_AUGMENT_IMAGENET
                       ? cropped_view(cvy_random_crop(width, height, random), size, file->codec->max_shrink)
                       : centred_view(width, height, side, size);
    view.x.reversed = augment != CONVOY_AUGMENT_NONE && cvy_random_below(random, 2);

    Picture spare;
    CVY_TRY(cvy_pixels_reserve(&workspace->spare, (Box){0, 0, size, size}, &spare, err));
    CVY_TRY(
        render(file, orientation, &view, workspace, augment == CONVOY_AUGMENT_SMALL ? spare.data : out, err));
    if (augment == CONVOY_AUGMENT_SMALL)
        shift_randomly(transform, spare.data, random, out);
    if (augment > CONVOY_AUGMENT_IMAGENET)
        cvy_augment_randomly(augment, random, &(Canvas){out, spare.data, size});
    if (random && cvy_random_uniform(random) < transform->random_erasing)
        erase_randomly(size, random, out);
    return CONVOY_OK;
}

convoy_status cvy_transform_shrink(const ImageFile *file, int side, ImageWorkspace *workspace, Bytes *storage,
                                   Picture *out, convoy_error *err) {
    int shorter = (int)cvy_min(file->width, file->height);
    Box box = {0, 0, resized_length(file->width, shorter, side), resized_length(file->height, shorter, side)};
    Framing view = {centred_axis(file->width, box.width, box.width),
                    centred_axis(file->height, box.height, box.height), .shrink = 1, .verify = true};
    CVY_TRY(cvy_pixels_reserve(storage, box, out, err));
    return render(file, 1, &view, workspace, out->data, err);
}
