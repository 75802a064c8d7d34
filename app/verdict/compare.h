#pragma once

#include "verdict/findings.h"

/* Sets a record's figures against the baseline if there is one, else against its fleet. Gives the words for
 * what it was compared with, or NULL where there was nothing. */
const char *cvy_judge_against_peers(Judge *judge, const Subject *subject, const Fleet *fleet,
                                    const Fleet *baseline);
