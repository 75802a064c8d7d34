/* Runs a node on a back end, through its Device, and on the reference, from the same random operands.
 *
 * Outputs, scratch, the gaps of views and a guard zone around each operand start as NaN. A case passes if the
 * outputs agree, no other byte has changed, and a second run gives the same bits. */
#pragma once

#include "backend/backend.h"
#include "selftest/op_cases.h"

typedef enum { OP_AGREES, OP_DECLINED, OP_DIFFERS } OpVerdict;

typedef struct {
    OpVerdict verdict;
    double error;       /* the largest |actual - expected| / (|expected| + the output's typical size) */
    const char *kernel; /* as `query` names it */
    char message[600];  /* the node, and what differs */
} OpReport;

/* The `error` allowed by default: 1e-5 in fp32, and two units in the last place of a 16-bit type. */
double op_case_tolerance(const OpCase *test);

/* `tolerance` is 0 for the default, or a larger bound for an algorithm that is documented to need it. */
OpReport op_case_compare(Backend *backend, const OpCase *test, double tolerance);
