/* Identical files that lie in two splits or two classes. */
#pragma once

#include "commands/data.h"

/* For inputs that have been read whole, with their digests kept. */
convoy_status cvy_report_duplicates(Invocation *call, const DataInput *inputs, int count, convoy_error *err);
