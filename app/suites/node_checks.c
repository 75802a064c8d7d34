#include "suites/node_checks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/checksum.h"
#include "io/file.h"

/* Its second step depends on every kernel of the first: forward, backward and update. */
#define CHECKED_JOB                                                                                          \
    "model=resnet20 image-size=16 classes=10 batch=4 seed=1 lr=0.002 warmup=0 steps=2 "                      \
    "static-loss-scale=true deterministic=true"

/* Rounding stays well within these, and a wrong kernel does not. */
static double loss_tolerance(const char *precision) {
    return strcmp(precision, "fp32") == 0 ? 1e-3 : 2e-2;
}

/* Another build of the same version may round differently. */
static uint32_t identify_build(void) {
    char *program = NULL;
    int64_t size_bytes = 0;
    uint32_t crc = cvy_file_read("/proc/self/exe", INT32_MAX, &program, &size_bytes, NULL) == CONVOY_OK
                       ? cvy_crc32c(0, program, (size_t)size_bytes)
                       : 0;
    free(program);
    return crc;
}

static void describe_likeness(const NodeSuite *suite, uint32_t build, const JsonValue *result, char *like,
                              size_t size) {
    const JsonValue *facts = cvy_json_get(cvy_json_get(result, "system"), "facts"),
                    *config = cvy_json_get(result, "config");
    char libc[32] = "";
    confstr(_CS_GNU_LIBC_VERSION, libc, sizeof libc);
    bool gpus = suite->devices.are_gpus;
    snprintf(like, size, "%s; %s; %s; %s %s; %s; build %08x", suite->devices.hardware,
             cvy_json_get_string(result, "device", "?"), cvy_json_get_string(config, "precision", "?"),
             gpus ? "cuDNN" : cvy_json_get_string(config, "convolutions", "?"),
             cvy_json_get_string(facts, gpus ? "cudnn" : "onednn", ""), libc, (unsigned)build);
}

static void run_check(NodeSuite *suite, uint32_t build, int device, const char *precision, const char *more,
                      ResultCheck *check) {
    const char *isa = convoy_options_text(suite->options, "isa");
    char changes[512];
    snprintf(changes, sizeof changes, CHECKED_JOB " precision=%s loss-scale=%d isa=%s convolutions=%s%s",
             precision, strcmp(precision, "fp16") == 0 ? 128 : 1, isa ? isa : "",
             convoy_options_text(suite->options, "convolutions"), more);
    JsonValue *result;
    if (check->failure.status != CONVOY_OK ||
        cvy_node_bench(suite, NULL, changes, device, 1, &result, &check->failure) != CONVOY_OK)
        return;
    const char *checksum = cvy_json_get_string(result, "checksum", "none");
    if (check->runs++ == 0) {
        check->loss = cvy_json_get_number(result, "loss", NAN);
        snprintf(check->checksum, sizeof check->checksum, "%s", checksum);
        describe_likeness(suite, build, result, check->like, sizeof check->like);
    } else if (strcmp(check->checksum, checksum) != 0) {
        snprintf(check->other_checksum, sizeof check->other_checksum, "%s", checksum);
    }
    cvy_json_destroy(result);
}

convoy_status cvy_node_check(NodeSuite *suite, ResultChecks *checks, convoy_error *err) {
    int precisions = suite->precisions.count, count = suite->devices.count * precisions;
    if (!checks->items) {
        cvy_log(&suite->logger, CONVOY_LOG_INFO, "checking each device's results");
        if (!(checks->items = calloc((size_t)count, sizeof *checks->items)))
            return CVY_OUT_OF_MEMORY(err);
        ResultCheck reference = {NAN};
        run_check(suite, 0, 0, "fp32", " device=reference gpu=", &reference);
        checks->expected_loss = reference.loss;
        checks->build = identify_build();
        for (int i = 0; i < count; i++)
            checks->items[i] = (ResultCheck){NAN, .failure = reference.failure};
    }
    for (int i = 0; i < count; i++)
        run_check(suite, checks->build, i / precisions, suite->precisions.items[i % precisions], "",
                  &checks->items[i]);
    return CONVOY_OK;
}

void cvy_node_record_checks(const NodeSuite *suite, const ResultChecks *checks, JsonWriter *record) {
    cvy_json_begin_array(record, "checks");
    for (int i = 0; i < suite->devices.count * suite->precisions.count; i++) {
        const ResultCheck *check = &checks->items[i];
        const char *precision = suite->precisions.items[i % suite->precisions.count];
        bool is_near =
            fabs(check->loss - checks->expected_loss) <= loss_tolerance(precision) * checks->expected_loss;
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "device", suite->devices.devices[i / suite->precisions.count].name);
        cvy_json_put_string(record, "precision", precision);
        cvy_json_put_number(record, "loss", check->loss);
        cvy_json_put_number(record, "expected_loss", checks->expected_loss);
        cvy_json_put_bool(record, "passed",
                          is_near && !check->other_checksum[0] && check->failure.status == CONVOY_OK);
        cvy_json_put_integer(record, "runs", check->runs);
        if (check->runs > 0) {
            cvy_json_put_string(record, "checksum", check->checksum);
            cvy_json_put_string(record, "like", check->like);
        }
        if (check->other_checksum[0])
            cvy_json_put_string(record, "other_checksum", check->other_checksum);
        if (check->failure.status != CONVOY_OK)
            cvy_json_put_string(record, "error", check->failure.message);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
}
