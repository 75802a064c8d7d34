/* Compares this machine's devices with the reference back end. */
#ifndef CONVOY_SELF_TEST_H
#define CONVOY_SELF_TEST_H

#include "convoy/options.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum convoy_check_outcome {
    CONVOY_CHECK_PASSED,
    CONVOY_CHECK_FAILED,
    CONVOY_CHECK_SKIPPED
} convoy_check_outcome;

typedef struct convoy_check {
    convoy_check_outcome outcome;
    const char *device; /* "cpu", "cuda:0" */
    const char *part, *name;
    const char
        *detail; /* what was compared; or the op, shape and kernel that differ; or why it was skipped */
} convoy_check;

typedef void convoy_check_callback(void *user, const convoy_check *check);

/* Tests the back end that the option `device` names, or each usable one, and reports each check as it ends. A
 * failed check is no error of this call. `parts` is NULL for all, or a comma-separated choice of:
 *
 *   ops       every op in every precision, on awkward small shapes, on each GPU
 *   training  a few steps of a small network, also in replicas and stages
 *   nccl      a communicator of one rank, outside a graph and inside one
 *   shapes    every node of ResNet-50 and AmoebaNet-D at full size, with the engines that timing picks; or
 *             those of the options `model`, `batch`, `image-size` and `precision` */
CONVOY_API convoy_status convoy_self_test(const convoy_options *options, const char *parts,
                                          convoy_check_callback *report, void *user, convoy_error *err);

#ifdef __cplusplus
}
#endif
#endif
