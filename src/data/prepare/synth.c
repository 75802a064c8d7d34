/* A made-up data set that costs about as much to read and decode as ImageNet does. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/sizes.h"
#include "data/prepare/export.h"

/* The quality and the grain together set the file size, which averages about 110 KB in ImageNet. */
enum { QUALITY = 95, LEAST_GRAIN = 2, MOST_GRAIN = 26, WAVE_STEPS = 256, CLASS_STREAM = 2 };

typedef struct {
    ExportJob job;
    uint64_t seed;
} Synthesis;

static int label(const ExportJob *job, convoy_split split, int64_t index) {
    (void)split;
    return (int)(index % job->classes->count);
}

/* Most of ImageNet is 500 pixels on its longer side, with some thumbnails and a few large photographs. */
static Box draw_size(Random *random) {
    static const struct {
        int percent, width, height;
    } sizes[] = {{35, 500, 375}, {21, 500, 333}, {9, 375, 500}, {6, 333, 500}, {8, 500, 400},  {4, 500, 500},
                 {7, 400, 300},  {4, 200, 150},  {3, 640, 480}, {2, 800, 600}, {1, 1600, 1200}};
    int choice = 0;
    for (int64_t draw = cvy_random_below(random, 100); draw >= sizes[choice].percent; choice++)
        draw -= sizes[choice].percent;
    return (Box){0, 0, sizes[choice].width, sizes[choice].height};
}

/* A class is a colour, and stripes of one direction and width. An image adds its own phase and grain. */
static void paint(Random *of_class, Random *of_image, const Picture *image) {
    int wave[WAVE_STEPS][3];
    for (int channel = 0; channel < 3; channel++) {
        double mean = 80 + 96 * cvy_random_uniform(of_class) + 16 * (cvy_random_uniform(of_image) - 0.5);
        double swing = 10 + 40 * cvy_random_uniform(of_class);
        for (int i = 0; i < WAVE_STEPS; i++)
            wave[i][channel] = (int)(mean + swing * sin(2 * M_PI * i / WAVE_STEPS));
    }
    int64_t across = cvy_random_below(of_class, 13), down = cvy_random_below(of_class, 13);
    int64_t phase = cvy_random_below(of_image, WAVE_STEPS);
    int grain = LEAST_GRAIN + (int)cvy_random_below(of_image, MOST_GRAIN - LEAST_GRAIN);
    uint8_t *pixel = image->data;
    for (int y = 0; y < image->box.height; y++)
        for (int x = 0; x < image->box.width; x++, pixel += 3) {
            const int *colour = wave[(phase + x * across + y * down) % WAVE_STEPS];
            int noise = (int)(cvy_random_next(of_image) & 255) * grain / 256 - grain / 2;
            for (int channel = 0; channel < 3; channel++)
                pixel[channel] = (uint8_t)(colour[channel] + noise);
        }
}

static convoy_status produce(const ExportJob *job, convoy_split split, int64_t index,
                             ImageWorkspace *workspace, ExportItem *item, convoy_error *err) {
    uint64_t seed = ((const Synthesis *)job)->seed;
    Random of_image = cvy_random_stream(seed, split, (uint64_t)index);
    Random of_class = cvy_random_stream(seed, CLASS_STREAM, (uint64_t)label(job, split, index));
    Picture image;
    CVY_TRY(cvy_pixels_reserve(&workspace->decoded, draw_size(&of_image), &image, err));
    paint(&of_class, &of_image, &image);
    snprintf(item->file_name, sizeof item->file_name, "%08" PRId64 ".JPEG", index);
    return cvy_image_encode("JPEG", &image, QUALITY, &item->contents, err);
}

convoy_status convoy_data_synth(const convoy_synth_request *request, const convoy_export *target,
                                convoy_export_result *result, convoy_error *err) {
    if (request->class_count < 1 || request->class_count > MAX_CLASSES || request->val_images < 0 ||
        request->train_images < request->class_count)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "cannot put %" PRId64 " images into %d classes; raise `images` or lower `classes`",
                        request->train_images, request->class_count);
    ClassNames classes = {0};
    convoy_status status = CONVOY_OK;
    for (int i = 0; status == CONVOY_OK && i < request->class_count; i++) {
        char name[16];
        status = cvy_class_names_add(&classes, name, (size_t)snprintf(name, sizeof name, "n%08d", i), err);
    }
    int64_t settings[] = {request->train_images, request->val_images, request->class_count};
    Synthesis synthesis = {{{request->train_images, request->val_images},
                            &classes,
                            cvy_hash(request->seed, settings, sizeof settings),
                            label,
                            produce},
                           request->seed};
    if (status == CONVOY_OK)
        status = cvy_export_run(&synthesis.job, target, result, err);
    cvy_class_names_release(&classes);
    return status;
}
