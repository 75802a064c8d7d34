/* The part of a page that answers for a fleet. */
#pragma once

#include <stdio.h>

#include "verdict/findings.h"

typedef struct {
    char text[128];
} Headline;

/* "Verdict: FAILED. Of 16 nodes, 13 passed, 2 failed and 1 is inconclusive." */
Headline cvy_verdict_headline(const Verdict *verdict);
/* The headline, the reasons, and the table of nodes. */
void cvy_write_answer(FILE *stream, const Verdict *verdict);
/* Each a <figure>, or nothing: every node against the fleet, the burn-in curves, and the matrix of pairs. */
void cvy_plot_standings(FILE *stream, const Verdict *verdict);
void cvy_plot_burn_in(FILE *stream, const Verdict *verdict);
void cvy_plot_network(FILE *stream, const Record *record);
