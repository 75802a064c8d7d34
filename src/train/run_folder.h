/* The folder that --out names: its lock, its settings and its metrics. Only rank 0 has one. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

#define CHECKPOINT_FILE "checkpoint.safetensors"
#define MODEL_FILE "model.safetensors"
#define BEST_MODEL_FILE "best.safetensors"
#define SETTINGS_FILE "settings.txt"

typedef struct {
    const char *path; /* borrowed; NULL on a rank that has no folder */
    FILE *lock, *metrics, *events;
} RunFolder;

/* Longer than any path that opens, so one that is cut short names no file. */
typedef struct {
    char text[PATH_MAX + 32];
} RunPath;

RunPath cvy_run_folder_path(const char *folder, const char *name);
/* Creates and locks it; release it after a failure too. A folder that holds a run is refused, unless that run
 * can be resumed. */
convoy_status cvy_run_folder_claim(RunFolder *folder, const char *path, bool resumes, convoy_error *err);
void cvy_run_folder_release(RunFolder *folder);
/* Writes the settings, and opens the metrics to go on after `step`, where their file had `metrics_bytes`. */
convoy_status cvy_run_folder_begin(RunFolder *folder, const char *settings, int64_t step,
                                   int64_t metrics_bytes, convoy_error *err);

typedef struct {
    const char *name;
    double value;
} Metric;

/* Adds a line of JSON, and a TensorBoard scalar named "event/name" for each metric. */
convoy_status cvy_run_folder_record(RunFolder *folder, const char *event, int64_t step, int64_t epoch,
                                    const Metric *metrics, int count, int64_t *metrics_bytes,
                                    convoy_error *err);
