/* The result check: a deterministic run on each device in each precision. Its loss must be near the reference
 * back end's, and its checksum the same every time. */
#pragma once

#include "suites/node.h"

typedef struct {
    double loss;
    int runs;
    char checksum[20], other_checksum[20]; /* the first run's, and one that differed from it */
    char like[400];                        /* all that the bits depend on */
    convoy_error failure;
} ResultCheck;

/* A zeroed one is ready. The caller frees `items`. */
typedef struct {
    ResultCheck *items; /* by device, then precision */
    double expected_loss;
    uint32_t build;
} ResultChecks;

/* Runs every check once more. */
convoy_status cvy_node_check(NodeSuite *suite, ResultChecks *checks, convoy_error *err);
/* "checks" */
void cvy_node_record_checks(const NodeSuite *suite, const ResultChecks *checks, JsonWriter *record);
