/* Short measurements of a node's parts, which say why it is slow. */
#pragma once

#include "suites/node.h"
#include "suites/runs.h"

typedef struct {
    char name[96], unit[8];
    int count;
    double values[MAX_REPEATS];
} NodeProbe;

/* A zeroed one is ready. The caller frees `items`. */
typedef CVY_ARRAY(NodeProbe) NodeProbes;

/* Takes every probe of the processors, memory and disk once more. */
void cvy_node_probe(NodeSuite *suite, NodeProbes *probes);
/* Probes the copies to and between the GPUs, and gives the record of `suite gpus`; NULL on processors or a
 * failure. */
JsonValue *cvy_node_examine_gpus(NodeSuite *suite, NodeProbes *probes, convoy_error *failure);
/* "probes" */
void cvy_node_record_probes(NodeProbes *probes, JsonWriter *record);
