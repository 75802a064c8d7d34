/* The cases of a pipeline experiment. */
#pragma once

#include "base/array.h"
#include "suites/runs.h"
#include "suites/settings.h"

enum { PIPELINE_MAX_CASES = 1024 };
#define PIPELINE_PRESETS "torchgpipe-amoebanet|torchgpipe-resnet101"

/* The options that the cases differ in. */
typedef enum {
    SWEEP_STAGES,
    SWEEP_CHUNKS,
    SWEEP_SCHEDULE,
    SWEEP_RECOMPUTE,
    SWEEP_SCOPE,
    SWEEP_COUNT
} PipelineAxis;
extern const char *const cvy_pipeline_axis_options[SWEEP_COUNT];

typedef struct {
    convoy_options *options;
    double published_rate; /* the preset's figure for the same batch, chunks and stages; else 0 */

    /* Filled by whoever runs it. */
    Runs runs;
    int64_t peak_rss_bytes;
    JsonValue *record; /* of its last run, or its plan; NULL where it was refused */
} PipelineCase;

typedef CVY_ARRAY(PipelineCase) PipelineCases;

/* `lists` are separated by commas, and NULL for the preset's or the default; `preset` is an index into
 * PIPELINE_PRESETS, or -1. The caller releases the cases, even on failure. */
convoy_status cvy_pipeline_expand(const char *const lists[SWEEP_COUNT], int preset,
                                  const convoy_options *base, PipelineCases *cases, convoy_error *err);
void cvy_pipeline_release(PipelineCases *cases);
