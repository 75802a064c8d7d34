/* Where an evaluation went wrong, as HTML. */
#pragma once

#include <stdio.h>

#include "records/records.h"

/* Writes the confusion matrix and the worst mistakes of each record of `eval`. */
void cvy_write_mistakes(FILE *stream, const RecordSet *set);
