/* The timed training of the node suite. */
#pragma once

#include "suites/node_checks.h"

/* "cases": each count in each precision, and each device alone in the last. *full_rate is that of the largest
 * count in the last precision. */
convoy_status cvy_node_time_cases(NodeSuite *suite, JsonWriter *record, double *full_rate, convoy_error *err);
/* "endurance": that case again and again, with the result checks between its runs. */
convoy_status cvy_node_endure(NodeSuite *suite, ResultChecks *checks, double full_rate, double seconds,
                              JsonWriter *record, convoy_error *err);
