/* The parts of the node suite. Every run is a process of its own, so that a device that fails, crashes or
 * hangs costs only its own cases. */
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
    bool has_hung[MAX_NODE_DEVICES]; /* nothing more is tried on these */
} NodeSuite;

/* Runs a bench with `options` and `changes` (as for cvy_options_derive) on `count` devices from `first`. */
convoy_status cvy_node_bench(NodeSuite *suite, const convoy_options *options, const char *changes, int first,
                             int count, JsonValue **result, convoy_error *err);
