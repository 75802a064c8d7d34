/* The memory experiments of the GPipe paper and of torchgpipe: their published figures, and our plans and
 * measurements of the same work. */
#pragma once

#include "convoy/plan.h"
#include "suites/child.h"

enum { GPIPE_EXPERIMENTS = 5, GPIPE_MOST_STAGES = 8, GPIPE_BATCH = 128 };
#define GPIPE_DEVICE_BYTES ((int64_t)22 << 30)

typedef struct {
    double parameters;
    double model, activations; /* in the source's unit; activations are 0 where it ran out of memory */
} PublishedMemory;

typedef struct {
    const char *name, *model;
    int stages;
    const char *balance;        /* NULL for the baseline, which has no pipeline and one chunk */
    PublishedMemory torchgpipe; /* GiB */
    PublishedMemory paper;      /* GB */
} GpipeExperiment;

extern const GpipeExperiment cvy_gpipe_experiments[GPIPE_EXPERIMENTS];

typedef struct {
    const GpipeExperiment *experiment;
    const char *schedule, *recompute, *scope;
    char balance[64];
    int batch, chunks;

    char device[16];
    int image_size;
    int64_t parameters, model_bytes, activation_bytes, total_bytes, flops; /* planned */
    int64_t stage_model_bytes[GPIPE_MOST_STAGES], stage_activation_bytes[GPIPE_MOST_STAGES];
    bool out_of_memory; /* a stage needs more than GPIPE_DEVICE_BYTES */
} GpipeJob;

/* `options` give the device and the image size. The published job keeps only each stage's input, as
 * torchgpipe does. Our best is 1f1b with every layer recomputed, on the published balance or our own,
 * whichever needs less. */
convoy_status cvy_gpipe_plan_published(const GpipeExperiment *experiment, const convoy_options *options,
                                       GpipeJob *job, convoy_error *err);
convoy_status cvy_gpipe_plan_best(const GpipeExperiment *experiment, const convoy_options *options,
                                  GpipeJob *job, convoy_error *err);
/* The job with `chunks` chunks of the same size, but enough to fill the pipeline. It never gains chunks. */
convoy_status cvy_gpipe_shorten(GpipeJob *job, const convoy_options *options, int chunks, convoy_error *err);
/* Whether all chunks are in flight at once, so that a shortened run needs less than the job. */
bool cvy_gpipe_holds_all_chunks(const GpipeJob *job);
bool cvy_gpipe_is_on_gpus(const GpipeJob *job);
/* Runs one step in a process of its own, and gives its bench record. */
convoy_status cvy_gpipe_measure(const GpipeJob *job, const convoy_options *options, const convoy_logger *log,
                                JsonValue **record, convoy_error *err);
