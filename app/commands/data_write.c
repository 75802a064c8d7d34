/* The commands that write a data set: prepare-imagenet and synth. */
#include "base/clock.h"
#include "base/sizes.h"
#include "commands/data.h"

enum { SYNTH_IMAGES = 1000, SYNTH_CLASSES = 10, IMAGES_PER_VAL_IMAGE = 25, MAX_SYNTH_IMAGES = 100000000 };

typedef struct {
    Console *console;
    Progress progress; /* zeroed until the first call */
} Display;

static bool show_progress(void *user, int64_t done, int64_t total) {
    Display *display = user;
    Progress *progress = &display->progress;
    if (!progress->console) {
        /* Not sooner: while the sources are listed there is nothing to save, and no one to notice a request.
         */
        cvy_signals_catch();
        if (done > 0)
            cvy_note(display->console, "resuming after %s images", cvy_count_text(done).text);
        *progress = cvy_progress_start(display->console, "image", done, total);
    } else {
        cvy_progress_update(progress, done, "%.0f images/s",
                            (double)(done - progress->first) / cvy_seconds_since(progress->start_ns));
    }
    bool stops = cvy_stop_requested();
    if (stops || done == total)
        cvy_progress_end(progress);
    return !stops;
}

static convoy_status make_target(Invocation *call, Display *display, convoy_export *target,
                                 convoy_error *err) {
    *display = (Display){&call->console};
    *target = (convoy_export){cvy_flag_text(call, "out"), cvy_data_workers(call), call->logger, show_progress,
                              display};
    return target->out ? CONVOY_OK : CVY_FAIL(err, CONVOY_ERROR_USAGE, "give --out FOLDER or --out FILE.tar");
}

static void report(Invocation *call, const char *out, const convoy_export_result *result) {
    cvy_print(&call->console, "%s holds %s training and %s validation images in %d classes\n", out,
              cvy_count_text(result->train_images).text, cvy_count_text(result->val_images).text,
              result->class_count);
    cvy_json_put_string(&call->result, "out", out);
    cvy_json_put_integer(&call->result, "train_images", result->train_images);
    cvy_json_put_integer(&call->result, "val_images", result->val_images);
    cvy_json_put_integer(&call->result, "class_count", result->class_count);
    cvy_json_put_integer(&call->result, "resumed_from", result->resumed_from);
}

static convoy_status run_prepare(Invocation *call, convoy_error *err) {
    int64_t shrink = 0, quality = 0;
    CVY_TRY(cvy_flag_integer(call, "shrink", 8, 16384, &shrink, err));
    CVY_TRY(cvy_flag_integer(call, "quality", 1, 100, &quality, err));
    if (quality && !shrink)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--quality needs --shrink, without which images are copied as they are");
    const char *train = cvy_flag_text(call, "train"), *data = cvy_flag_text(call, "data");
    if (train && data)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "give --train or --data, not both");
    convoy_imagenet_sources sources = {train ? train : data, cvy_flag_text(call, "val"),
                                       convoy_options_text(call->options, "val-labels"), (int)shrink,
                                       (int)quality};
    Display display;
    convoy_export target;
    convoy_export_result result;
    CVY_TRY(make_target(call, &display, &target, err));
    CVY_TRY(convoy_data_prepare_imagenet(&sources, &target, &result, err));
    report(call, target.out, &result);
    return CONVOY_OK;
}

static convoy_status run_synth(Invocation *call, convoy_error *err) {
    int64_t images = SYNTH_IMAGES;
    CVY_TRY(cvy_flag_integer(call, "images", 1, MAX_SYNTH_IMAGES, &images, err));
    int64_t classes = cvy_min(SYNTH_CLASSES, images);
    CVY_TRY(cvy_flag_integer(call, "classes", 1, 1000000, &classes, err));
    int64_t val_images = cvy_max(images / IMAGES_PER_VAL_IMAGE, classes);
    CVY_TRY(cvy_flag_integer(call, "val-images", 0, MAX_SYNTH_IMAGES, &val_images, err));
    convoy_synth_request request = {images, val_images, (int)classes,
                                    (uint64_t)convoy_options_integer(call->options, "seed")};
    Display display;
    convoy_export target;
    convoy_export_result result;
    CVY_TRY(make_target(call, &display, &target, err));
    CVY_TRY(convoy_data_synth(&request, &target, &result, err));
    report(call, target.out, &result);
    return CONVOY_OK;
}

#define OUT_FLAG                                                                                             \
    { "out", "PATH", "A folder for train/ and val/, or a FILE.tar that holds them below imagenet/" }

const Command cvy_command_data_prepare_imagenet = {
    .name = "data prepare-imagenet",
    .summary = "Turn the ILSVRC2012 archives into a tree of class folders, or one tar",
    .details = "The output appears once every class's count has been checked. After a kill, the same command "
               "resumes.",
    .example = "convoy data prepare-imagenet --train ILSVRC2012_img_train.tar --val ILSVRC2012_img_val.tar "
               "--val-labels ILSVRC2012_devkit_t12.tar.gz --out imagenet",
    .options = (const char *const[]){"val-labels", "workers", NULL},
    .flags = (const Flag[]){{"train", "PATH", "ILSVRC2012_img_train.tar, or class folders"},
                            {"val", "PATH", "ILSVRC2012_img_val.tar, or a folder of its images"},
                            {"data", "PATH",
                             "The same as --train; may be a folder with both archives and the devkit"},
                            OUT_FLAG,
                            {"shrink", "PIXELS", "Reduce larger images to this shorter side"},
                            {"quality", "N", "JPEG quality of the shrunk images (default: 90)"},
                            {NULL}},
    .run = run_prepare,
};

const Command cvy_command_data_synth = {
    .name = "data synth",
    .summary = "Make up a JPEG data set with ImageNet's dimensions and file sizes",
    .details = "ImageNet's own counts are --images 1281167 --val-images 50000 --classes 1000, which takes "
               "about 150 GB.",
    .example = "convoy data synth --out synthetic.tar --images 10000 --classes 100",
    .options = (const char *const[]){"seed", "workers", NULL},
    .flags = (const Flag[]){OUT_FLAG,
                            {"images", "N", "Training images (default: 1000)"},
                            {"val-images", "N",
                             "Validation images (default: one for every 25, and one a class at least)"},
                            {"classes", "N", "Classes (default: 10)"},
                            {NULL}},
    .run = run_synth,
};
