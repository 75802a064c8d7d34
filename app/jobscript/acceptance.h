/* The end of an --each-node script: the suite on every node, the network, and one verdict. */
#pragma once

#include "jobscript/batch.h"

/* What the network test should be given of the time limit. */
int64_t cvy_acceptance_network_seconds(const BatchJob *job);
/* The age of the script at which a node that is still at work is given up. */
int64_t cvy_acceptance_nodes_end(const BatchJob *job);
/* `folder` is the command's --out, or NULL. */
void cvy_print_acceptance(FILE *out, const BatchJob *job, const char *folder, bool stages_data);
