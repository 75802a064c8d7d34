#pragma once

#include "io/json.h"

/* Adds "inventory": the NUMA nodes and the live network ports, which "system" does not tell. `root` is put
 * before /sys: "" for this machine, or a folder of sample files. */
void cvy_record_inventory(JsonWriter *record, const char *root);
