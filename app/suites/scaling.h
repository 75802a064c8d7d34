/* The cases of a scaling experiment, and the statistics of their runs. */
#pragma once

#include "base/array.h"
#include "base/error.h"
#include "convoy/cluster.h"
#include "suites/runs.h"

enum { SCALING_MAX_CASES = 4096 };

/* The options that the cases differ in, beside their size. */
typedef enum { AXIS_STRATEGY, AXIS_PRECISION, AXIS_BATCH, AXIS_LOCATION, AXIS_COUNT } ScalingAxis;
extern const char *const cvy_scaling_axis_options[AXIS_COUNT];

/* The cases of one series are compared with each other. */
typedef struct {
    char values[AXIS_COUNT][24];
    bool no_fuse;
} ScalingSeries;

typedef struct {
    ScalingSeries series;
    int ranks, local_replicas;
    int replicas;          /* in the whole job */
    double published_rate; /* the preset's figure for the same work; else 0 */

    /* Filled by whoever runs it. */
    Runs runs;
    double all_reduce_bytes_per_second;
    int nodes;
    char transport[160];
} ScalingCase;

/* Lists are separated by commas, and NULL for the preset's or the default. */
typedef struct {
    const char *preset;
    const char *axes[AXIS_COUNT];
    const char *replicas, *ranks;
    int devices; /* that one process may use; bounds the default list of replicas */
    const convoy_cluster_info *cluster;
} ScalingRequest;

typedef struct {
    CVY_ARRAY(ScalingCase) cases; /* series by series, and by rising size in each */
    const char *published_source; /* NULL without a preset */
} ScalingSuite;

/* Also gives `options` the preset's settings, where they are not set. The caller frees suite->cases.items,
 * even on failure. */
convoy_status cvy_scaling_expand(const ScalingRequest *request, convoy_options *options, ScalingSuite *suite,
                                 convoy_error *err);
convoy_status cvy_scaling_apply(const ScalingCase *scaling_case, convoy_options *options, convoy_error *err);

/* The rate of a replica, over that in the smallest case of the series that ran; NaN if this one did not. */
double cvy_scaling_efficiency(const ScalingSuite *suite, const ScalingCase *scaling_case);
