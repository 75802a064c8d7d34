/* A model on its devices: single steps, whole training runs, evaluation and prediction.
 *
 * Calls on one trainer come from one thread. In a cluster of several ranks, every call that returns a status
 * is collective, except convoy_trainer_feed and convoy_trainer_profile. After a failed step only destroy is
 * left. */
#ifndef CONVOY_TRAINER_H
#define CONVOY_TRAINER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "convoy/cluster.h"
#include "convoy/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct convoy_trainer convoy_trainer;

typedef struct convoy_trainer_config {
    size_t size; /* of this struct */
    convoy_task task;
    const convoy_options *options; /* copied */
    convoy_cluster *cluster;       /* outlives the trainer; NULL for this process alone */
    const convoy_model *model;     /* outlives the trainer; NULL for the one that --model names */
    convoy_logger logger;
} convoy_trainer_config;

CONVOY_API void convoy_trainer_config_init(convoy_trainer_config *config, convoy_task task,
                                           const convoy_options *options);

/* Opens the data that the options name, chooses the device, plans, allocates, and initializes or loads the
 * weights. For training with --out it also claims that folder, and with --resume loads its checkpoint. */
CONVOY_API convoy_status convoy_trainer_create(const convoy_trainer_config *config, convoy_trainer **out,
                                               convoy_error *err);
CONVOY_API void convoy_trainer_destroy(convoy_trainer *trainer);

typedef struct convoy_trainer_info {
    convoy_layout layout;
    const char *device;    /* such as "cpu (avx512, 2 threads)" */
    const char *transport; /* what carries gradients and feature maps between workers */
    const char *input;     /* such as "synthetic (gpu)", or the path of the data */
    bool input_is_synthetic;
    bool input_is_float;  /* fed images are float32, used as they come; else uint8, normalized here */
    int feed_images;      /* in a batch that this rank feeds; 0 where it holds no first stage */
    int64_t train_images; /* in the data sets; 0 where there is none, or it is a stream */
    int64_t validation_images;
    int64_t steps_per_epoch, total_steps; /* 0 where unknown */
    int64_t resumed_from_step;
} convoy_trainer_info;

CONVOY_API const convoy_trainer_info *convoy_trainer_describe(const convoy_trainer *trainer);
CONVOY_API const convoy_pipeline *convoy_trainer_pipeline(const convoy_trainer *trainer);
/* The options, with all that the job decided filled in. */
CONVOY_API const convoy_options *convoy_trainer_options(const convoy_trainer *trainer);
/* The class's number as text, where no names are known. */
CONVOY_API const char *convoy_trainer_class_name(const convoy_trainer *trainer, int index);

/* Single steps. */

/* The same on all ranks. */
typedef struct convoy_step {
    int64_t number; /* from 1 */
    double loss;    /* the mean over the global batch */
    int64_t correct;
    double rate, gradient_norm, loss_scale;
    bool skipped; /* the loss or a gradient was not finite, so nothing moved */
    bool stop;    /* some rank called convoy_trainer_request_stop */
} convoy_step;

/* Copies in the next batch: `count` NHWC RGB images and their labels, where `count` must be feed_images. It
 * may be called between start and finish. Without a new batch, a step reuses the last. */
CONVOY_API convoy_status convoy_trainer_feed(convoy_trainer *trainer, const void *images,
                                             const int32_t *labels, int64_t count, convoy_error *err);
CONVOY_API convoy_status convoy_trainer_start_step(convoy_trainer *trainer, convoy_error *err);
/* Returns when this rank's devices are idle. `step` may be NULL. Lasting NaN is CONVOY_ERROR_NUMERIC. */
CONVOY_API convoy_status convoy_trainer_finish_step(convoy_trainer *trainer, convoy_step *step,
                                                    convoy_error *err);
/* Start and finish. Where the options name an input, it takes a batch from there, and fetches the next while
 * the step runs. */
CONVOY_API convoy_status convoy_trainer_step(convoy_trainer *trainer, convoy_step *step, convoy_error *err);
/* Sets `stop` in the next step of all ranks. */
CONVOY_API void convoy_trainer_request_stop(convoy_trainer *trainer);

/* Runs `count` images of the fed type with the running statistics, and gives count x classes scores. The
 * counts of ranks may differ. It replaces a batch that was fed. */
CONVOY_API convoy_status convoy_trainer_score(convoy_trainer *trainer, const void *images, int64_t count,
                                              float *scores, convoy_error *err);
/* Writes a safetensors file with torchvision's names, from rank 0. With --ema, saving, scoring, evaluation
 * and prediction all take the moving average. */
CONVOY_API convoy_status convoy_trainer_save(convoy_trainer *trainer, const char *path, convoy_error *err);

/* Whole runs. */

/* The arrays belong to the trainer, and hold until its next evaluation. */
typedef struct convoy_evaluation {
    int64_t images, correct, correct_top5, skipped;
    double top1, top5, loss, seconds;
    int classes;
    const int64_t *class_images, *class_correct;
    const int64_t *confusion; /* [true class][predicted class]; NULL above 4096 classes */
} convoy_evaluation;

typedef enum convoy_event {
    CONVOY_EVENT_STEP,
    CONVOY_EVENT_EVALUATING, /* a batch was scored */
    CONVOY_EVENT_EPOCH,      /* an epoch, or the run's last part of one, ended */
    CONVOY_EVENT_CHECKPOINT
} convoy_event;

typedef struct convoy_progress {
    convoy_event event;
    int64_t done, total;                 /* steps of the run; images while evaluating */
    int64_t epoch, epochs;               /* from 1 */
    double seconds;                      /* of this call so far */
    double images_per_second;            /* over this call's steps, or this evaluation */
    convoy_step step;                    /* the latest */
    double epoch_loss, epoch_top1;       /* on this epoch's training batches so far */
    const convoy_evaluation *validation; /* at the end of an epoch with validation, else NULL */
    bool is_best;
} convoy_progress;

/* Either may be NULL. Both are called on every rank, on the calling thread. */
typedef struct convoy_callbacks {
    void (*progress)(void *user, const convoy_progress *progress);
    bool (*should_stop)(void *user); /* asked before each batch; one rank's yes stops all */
    void *user;
} convoy_callbacks;

/* Counts and times cover the whole run, the parts before a resume included. */
typedef struct convoy_train_result {
    int64_t steps, images, resumed_from_step;
    int64_t skipped_steps, skipped_images;
    double epochs, seconds;
    double images_per_second; /* of the steps alone */
    double loss;              /* of the last step */
    double train_top1;        /* on the last epoch's training batches */
    bool validated;           /* the next four hold */
    double top1, top5, validation_loss, best_top1;
    int64_t best_epoch;
    bool reached_target; /* --target-top1, after `seconds_to_target` */
    double seconds_to_target;
} convoy_train_result;

/* Trains for --epochs or --steps, with validation, checkpoints and metrics, and leaves the model in --out.
 * After a stop it saves a checkpoint, fills `result` and returns CONVOY_STOPPED. */
CONVOY_API convoy_status convoy_trainer_train(convoy_trainer *trainer, const convoy_callbacks *callbacks,
                                              convoy_train_result *result, convoy_error *err);
/* Scores every image of the validation set once: --data for CONVOY_TASK_EVAL. */
CONVOY_API convoy_status convoy_trainer_evaluate(convoy_trainer *trainer, const convoy_callbacks *callbacks,
                                                 convoy_evaluation *result, convoy_error *err);

/* As scikit-learn has them: a ratio without a divisor is 0. */
typedef struct convoy_class_score {
    int64_t predicted; /* the images that were taken for this class */
    double precision, recall, f1;
} convoy_class_score;

typedef struct convoy_mistake {
    const char *file;
    int label, predicted;
    double label_probability, predicted_probability;
    const char *thumbnail; /* a data: URL of what the model saw, or NULL */
} convoy_mistake;

typedef struct convoy_evaluation_details {
    double balanced_accuracy; /* the mean recall of the classes that have images */
    double macro_f1;          /* over the classes that have images or were predicted */
    const convoy_class_score *classes;
    int mistake_count;
    const convoy_mistake *mistakes; /* those with the highest loss, worst first */
} convoy_evaluation_details;

/* More about the last evaluation, with up to `mistakes` of its worst mistakes, and at most 64. What it points
 * to holds until the next evaluation. Not collective. */
CONVOY_API convoy_status convoy_trainer_evaluation_details(convoy_trainer *trainer, int mistakes,
                                                           convoy_evaluation_details *details,
                                                           convoy_error *err);

typedef struct convoy_guess {
    int index;
    const char *name;
    double probability;
} convoy_guess;

/* `top` is best first. A file that is no usable image has no guesses, and a `problem`. */
typedef void convoy_prediction_callback(void *user, const char *file, const convoy_guess *top, int count,
                                        const char *problem);

/* Reports up to `top` classes for each file, in the order given; a folder stands for the images under it. */
CONVOY_API convoy_status convoy_trainer_predict(convoy_trainer *trainer, const char *const *paths,
                                                int path_count, int top, convoy_prediction_callback *report,
                                                void *user, convoy_error *err);

/* Measurements, over the steps since the last reset. */

/* Communication is the time that compute stood still for it, pipeline bubbles included. */
typedef struct convoy_rank_times {
    double seconds; /* from the reset to the end of the last step */
    double compute_seconds, communication_seconds, input_seconds;
    int64_t peak_rss_bytes, skipped_images;
    char host[64];
} convoy_rank_times;

typedef struct convoy_times {
    int64_t steps, skipped_steps, images; /* the images of all replicas */
    double seconds;                       /* the longest of any rank */
    int slowest_rank;                     /* the one with the most compute and input time */
    int rank_count;
    const convoy_rank_times *ranks; /* the trainer's, until the next call */
} convoy_times;

/* Equal nodes of this rank's workers, taken together. */
typedef struct convoy_profile_row {
    const char *op, *kernel;
    char description[160];
    int64_t calls, flops; /* both in total */
    double seconds;
} convoy_profile_row;

/* Waits for all ranks, then starts the clock and clears the profile and the trace. */
CONVOY_API convoy_status convoy_trainer_reset_times(convoy_trainer *trainer, convoy_error *err);
CONVOY_API convoy_status convoy_trainer_times(convoy_trainer *trainer, convoy_times *times,
                                              convoy_error *err);
/* With --profile. Slowest first; the rows are the trainer's, until the next call. */
CONVOY_API convoy_status convoy_trainer_profile(convoy_trainer *trainer, const convoy_profile_row **rows,
                                                int *count, convoy_error *err);
/* The arithmetic peak of this rank's workers together, in FLOP/s; 0 where the back end cannot measure it. */
CONVOY_API convoy_status convoy_trainer_measure_peak(convoy_trainer *trainer, double *flops,
                                                     convoy_error *err);
/* The bytes that the calls of a row of the latest profile read and wrote, counting each operand once. On a
 * GPU a row is one launch of a node. */
CONVOY_API int64_t convoy_trainer_profile_traffic(const convoy_trainer *trainer, int row);
/* Of this rank's devices together: the rate of a large copy, its reads and writes both counted; and, on
 * GPUs, the memory that the trainer has taken, by the driver's count, libraries and graphs included. */
CONVOY_API convoy_status convoy_trainer_measure_bandwidth(convoy_trainer *trainer, double *bytes_per_second,
                                                          convoy_error *err);
CONVOY_API convoy_status convoy_trainer_measure_gpu_memory(convoy_trainer *trainer, double *size_bytes,
                                                           convoy_error *err);
/* Writes the timeline to the file that --trace names, if any. convoy_trainer_train does so by itself. */
CONVOY_API convoy_status convoy_trainer_write_trace(convoy_trainer *trainer, convoy_error *err);
/* A hash of every bit of the weights, the running statistics and the optimizer's state. */
CONVOY_API convoy_status convoy_trainer_checksum(convoy_trainer *trainer, uint64_t *checksum,
                                                 convoy_error *err);
/* Whether all replicas hold the same bits. */
CONVOY_API convoy_status convoy_trainer_replicas_agree(convoy_trainer *trainer, bool *agree,
                                                       convoy_error *err);

/* Writes the network and the weights that the options name to a file that ends in .onnx. It needs no trainer
 * and no device. Past 2 GiB the weights go to PATH.data. `logger` may be NULL. */
CONVOY_API convoy_status convoy_export_onnx(const convoy_options *options, const char *path,
                                            const convoy_logger *logger, convoy_error *err);

#ifdef __cplusplus
}
#endif
#endif
