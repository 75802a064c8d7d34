/* Data sets, and the loader that turns them into batches of uint8 RGB images. Every `_init` call sets the
 * defaults that the comments give. */
#ifndef CONVOY_DATA_H
#define CONVOY_DATA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "convoy/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Data sets: lists of labelled images, in byte order of their paths ---- */

typedef struct convoy_dataset convoy_dataset;

typedef enum convoy_split { CONVOY_SPLIT_TRAIN, CONVOY_SPLIT_VAL } convoy_split;

typedef struct convoy_dataset_options {
    size_t struct_size;
    const char *path;       /* class folders, tars, a label table or an IDX images file */
    convoy_split split;     /* which to take where the path has splits; the test split stands in for val */
    const char *val_labels; /* labels for images that have none: the ILSVRC devkit or a CSV file */
    convoy_logger logger;   /* kept; each bad image is named through it once */
    bool write_index;       /* true: a large set's index is saved in the user's cache folder */
} convoy_dataset_options;

CONVOY_API void convoy_dataset_options_init(convoy_dataset_options *options);
CONVOY_API convoy_status convoy_dataset_open(const convoy_dataset_options *options, convoy_dataset **out,
                                             convoy_error *err);

/* For data that can be read in more than one way, and for a label table as the path. Zero is the default of
 * each. */
typedef struct convoy_dataset_choices {
    size_t struct_size;
    const char *split;        /* the one to read, or "none" where folders only look like splits */
    const char *images;       /* the folder or tars that hold a table's images; else the table's own folder */
    const char *file_column;  /* a heading, a number from 1, or in WebDataset a field such as "left.png" */
    const char *label_column; /* the same, a key of WebDataset's JSON, "one-hot", or "none" */
    const char *out;          /* a run's folder, which is never data */
    bool validates_training;  /* the validation split is read: not `split`, and never the test split */
    bool without_labels;      /* the set gets no classes, and its labels are 0 */
} convoy_dataset_choices;

/* `choices` may be NULL. Both calls tell the logger what they found. */
CONVOY_API convoy_status convoy_dataset_open_with(const convoy_dataset_options *options,
                                                  const convoy_dataset_choices *choices, convoy_dataset **out,
                                                  convoy_error *err);
/* Images without labels or classes, in the order given. A folder stands for all the images below it. */
CONVOY_API convoy_status convoy_dataset_from_files(const char *const *paths, int count,
                                                   const convoy_logger *logger, convoy_dataset **out,
                                                   convoy_error *err);
/* Its loaders must be destroyed first. */
CONVOY_API void convoy_dataset_destroy(convoy_dataset *dataset);

/* Numbers the classes as `names` does, and takes them as the class list. A class that has images and is not
 * among them is an error. Where the data has only numbers (IDX, WebDataset), names that are not those numbers
 * name them in order. */
CONVOY_API convoy_status convoy_dataset_relabel(convoy_dataset *dataset, const char *const *names, int count,
                                                convoy_error *err);
/* The same from a text file with one name a line. */
CONVOY_API convoy_status convoy_dataset_relabel_from_file(convoy_dataset *dataset, const char *path,
                                                          convoy_error *err);
/* Moves a seeded `fraction` of each class out of `dataset` into a new set. */
CONVOY_API convoy_status convoy_dataset_hold_out(convoy_dataset *dataset, double fraction, uint64_t seed,
                                                 convoy_dataset **held_out, convoy_error *err);
/* The same by each image's name alone, so that it keeps its side as the set grows. The share is then only
 * near `fraction`. */
CONVOY_API convoy_status convoy_dataset_hold_out_by_name(convoy_dataset *dataset, double fraction,
                                                         uint64_t seed, convoy_dataset **held_out,
                                                         convoy_error *err);

typedef struct convoy_dataset_info {
    int64_t count; /* of images, including any that prove to be bad when decoded */
    int class_count;
    const char *const *class_names; /* valid until the set is relabelled or destroyed */
    int image_size;                 /* the side of IDX images, which are used at their own size; else 0 */
    bool has_val;                   /* the path holds train/ and val/: open it again for the other split */
    uint64_t fingerprint;           /* of names and labels; the same wherever the set is copied to */
    const char *format;             /* "folders", "tar", "webdataset", "table", "idx" or "files" */
} convoy_dataset_info;

CONVOY_API convoy_dataset_info convoy_dataset_describe(const convoy_dataset *dataset);
/* The name of the split that was read; NULL where the path has none. */
CONVOY_API const char *convoy_dataset_split(const convoy_dataset *dataset);
/* The names of all the path's splits; NULL past the last. */
CONVOY_API const char *convoy_dataset_split_at(const convoy_dataset *dataset, int index);
CONVOY_API int convoy_dataset_label(const convoy_dataset *dataset, int64_t sample);
/* Writes the sample's path (for a tar member, ARCHIVE:MEMBER) and returns `buffer`. */
CONVOY_API const char *convoy_dataset_name(const convoy_dataset *dataset, int64_t sample, char *buffer,
                                           size_t buffer_bytes);
/* Why the sample could not be decoded, or NULL while no attempt has failed. */
CONVOY_API const char *convoy_dataset_failure(const convoy_dataset *dataset, int64_t sample);
/* How many samples have failed so far. */
CONVOY_API int64_t convoy_dataset_failure_count(const convoy_dataset *dataset);
/* From this call on, which must come before any loader, a hash of each file that is read is kept. */
CONVOY_API convoy_status convoy_dataset_keep_digests(convoy_dataset *dataset, convoy_error *err);
/* Equal for files of the same bytes; 0 until the sample has been read. */
CONVOY_API uint64_t convoy_dataset_digest(const convoy_dataset *dataset, int64_t sample);

/* ---- Preprocessing ---- */

typedef enum convoy_augment {
    CONVOY_AUGMENT_NONE,        /* resize the shorter side to image_size / crop_fraction, crop the centre */
    CONVOY_AUGMENT_SMALL,       /* the whole central square, shifted over black padding, and flipped */
    CONVOY_AUGMENT_IMAGENET,    /* a crop of 8% to 100% of the area at an aspect of 3/4 to 4/3, and flipped */
    CONVOY_AUGMENT_RANDAUGMENT, /* that, and then two of RandAugment's ops at magnitude 9 */
    CONVOY_AUGMENT_TRIVIAL      /* that, and then one of TrivialAugment's ops at any of its wide magnitudes */
} convoy_augment;

typedef enum convoy_interpolation {
    CONVOY_INTERPOLATION_BILINEAR,
    CONVOY_INTERPOLATION_BICUBIC
} convoy_interpolation;

typedef struct convoy_transform {
    int image_size;         /* 224 */
    double crop_fraction;   /* 0.875; IDX images are never cropped by it */
    convoy_augment augment; /* none */
    int shift;              /* pixels, for CONVOY_AUGMENT_SMALL; 0: 2 below 32 pixels, else an eighth */
    double random_erasing;  /* 0: the probability that a rectangle of a training image becomes noise */
    bool exif_orient;       /* false */
} convoy_transform;

CONVOY_API void convoy_transform_init(convoy_transform *transform);
/* Reads one file as evaluation does, into image_size x image_size x 3 bytes. */
CONVOY_API convoy_status convoy_image_load(const char *path, const convoy_transform *transform,
                                           uint8_t *pixels, convoy_error *err);

/* ---- Batches ---- */

typedef enum convoy_pixel_type {
    CONVOY_PIXELS_UINT8,  /* still to be scaled and normalized */
    CONVOY_PIXELS_FLOAT32 /* used as they are */
} convoy_pixel_type;

typedef struct convoy_batch {
    convoy_pixel_type pixel_type;
    const void *images;     /* [rows, height, width, 3], RGB */
    const int32_t *labels;  /* [rows] */
    const int64_t *samples; /* [rows]: numbers in the data set; NULL for a stream */
    int64_t rows;
    int64_t valid;   /* the rows that count come first; the rest are black, with label and sample -1 */
    int64_t skipped; /* bad images met: replaced in training, left out in evaluation */
    int height, width;
} convoy_batch;

/* Decodes ahead on worker threads. What a step holds depends on the seed and the step alone, not on the
 * number of threads or on how the global batch is sliced.
 *
 * Training runs through epoch after epoch, leaves out each epoch's remainder, and puts another image in the
 * place of a bad one. Evaluation takes each image once, in order and without augmentation, and pads. Either
 * way every slice has the same number of steps. */
typedef struct convoy_loader convoy_loader;

typedef struct convoy_loader_options {
    size_t struct_size;
    convoy_transform transform;
    bool training;        /* false */
    bool shuffle;         /* true; only training shuffles */
    bool wrap_around;     /* false; for timing: a training set smaller than the batch repeats to fill it */
    uint64_t seed;        /* 0 */
    int64_t global_batch; /* 32: images a step, over all ranks */
    int64_t slice_begin;  /* 0: the first row of each global batch that this loader gives */
    int64_t slice_rows;   /* 0: all of them */
    int64_t first_step;   /* 0: counted from the start of the first epoch */
    int64_t steps;        /* 0: without end in training, one pass in evaluation */
    int workers;          /* 1 */
    int prefetch;         /* 2: batches prepared beyond the one in use */
} convoy_loader_options;

CONVOY_API void convoy_loader_options_init(convoy_loader_options *options);
CONVOY_API convoy_status convoy_loader_create(convoy_dataset *dataset, const convoy_loader_options *options,
                                              convoy_loader **out, convoy_error *err);
/* The same with a choice of filter; convoy_loader_create resizes bilinearly. */
CONVOY_API convoy_status convoy_loader_create_with(convoy_dataset *dataset,
                                                   const convoy_loader_options *options,
                                                   convoy_interpolation interpolation, convoy_loader **out,
                                                   convoy_error *err);
CONVOY_API void convoy_loader_destroy(convoy_loader *loader);
CONVOY_API int64_t convoy_loader_steps_per_epoch(const convoy_loader *loader);
/* Waits for the next batch, which stays valid until the next call. After the last step, `rows` is 0. */
CONVOY_API convoy_status convoy_loader_next(convoy_loader *loader, convoy_batch *batch, convoy_error *err);

/* ---- Writing images and data sets ---- */

/* Writes RGB rows as a JPEG if the path ends in .jpg or .jpeg, and else as a PNG. */
CONVOY_API convoy_status convoy_image_save(const char *path, const uint8_t *pixels, int width, int height,
                                           convoy_error *err);

/* The output holds train/ and val/, and appears only when it is whole. After a stop or a kill, the same call
 * carries on from where it was. Nothing that exists is overwritten. */
typedef struct convoy_export {
    const char *out; /* a folder, or a file whose name ends in .tar */
    int workers;     /* 0: one */
    convoy_logger logger;
    /* May be NULL. It is first called before any work. Returning false ends the call with CONVOY_STOPPED. */
    bool (*progress)(void *user, int64_t done, int64_t total);
    void *user;
} convoy_export;

typedef struct convoy_export_result {
    int64_t train_images, val_images;
    int64_t resumed_from; /* images that an earlier run had written */
    int class_count;
} convoy_export_result;

typedef struct convoy_imagenet_sources {
    const char *train;      /* ILSVRC2012_img_train.tar, or a folder with all three archives */
    const char *val;        /* ILSVRC2012_img_val.tar; either of the two may be NULL */
    const char *val_labels; /* the devkit or a CSV file */
    int shrink;             /* 0, or the shorter side to which larger images are reduced */
    int quality;            /* of the JPEGs that shrinking writes; 0: 90 */
} convoy_imagenet_sources;

CONVOY_API convoy_status convoy_data_prepare_imagenet(const convoy_imagenet_sources *sources,
                                                      const convoy_export *target,
                                                      convoy_export_result *result, convoy_error *err);

/* Made-up JPEGs with the dimensions and file sizes of ImageNet's, in classes that a network can learn. */
typedef struct convoy_synth_request {
    int64_t train_images, val_images;
    int class_count;
    uint64_t seed;
} convoy_synth_request;

CONVOY_API convoy_status convoy_data_synth(const convoy_synth_request *request, const convoy_export *target,
                                           convoy_export_result *result, convoy_error *err);

#ifdef __cplusplus
}
#endif
#endif
