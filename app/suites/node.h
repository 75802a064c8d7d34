/* The parts of the node suite. Every bench runs in a process of its own, so that a device that fails or
 * crashes costs only its own cases. A failure goes into the record, of which each call adds one member. */
#pragma once

#include "suites/child.h"
#include "suites/node_devices.h"
#include "suites/settings.h"

typedef struct {
    const convoy_options *options;
    NodeDevices devices;
    WordList precisions;
    SizeList counts;
    int repeats;
    const char *storage_folder;
    convoy_logger logger;
    convoy_logger child_log;
} NodeSuite;

/* Runs a bench with `options` and `changes` (as for cvy_options_derive) on `count` devices from `first`. */
convoy_status cvy_node_bench(const NodeSuite *suite, const convoy_options *options, const char *changes,
                             int first, int count, JsonValue **result, convoy_error *err);

/* "checks": a few steps from a fixed seed on each device, against the reference back end. */
void cvy_node_check_results(const NodeSuite *suite, JsonWriter *record);
/* "probes" */
void cvy_node_probe(const NodeSuite *suite, JsonWriter *record);
/* "cases": each count in each precision, and each device alone in the last. */
convoy_status cvy_node_time_cases(const NodeSuite *suite, JsonWriter *record, convoy_error *err);
/* "endurance": the largest count in the last precision, again and again. */
convoy_status cvy_node_endure(const NodeSuite *suite, double seconds, JsonWriter *record, convoy_error *err);
