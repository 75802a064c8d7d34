#pragma once

#include "report/document.h"

/* Of the records of `suite fabric`: all-reduce by size, and each node's slowest and fastest link. */
void cvy_add_network_tables(Document *document, const RecordSet *set);
