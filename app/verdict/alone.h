#pragma once

#include "verdict/findings.h"

/* What a record shows with no other beside it: failed cases, noise, a slow device among its siblings, wrong
 * results, the burn-in and the GPUs' health. `own` is its group in the fleet. */
void cvy_judge_alone(Judge *judge, const Subject *subject, const Peers *own);
/* How far below the median a healthy node's figure may lie by chance, as a share. */
double cvy_peers_scatter(const Peers *peers, const char *figure);
