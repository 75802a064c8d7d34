/* Reading one image's class scores. Among equal scores the lower class comes first, and NaN comes last. */
#pragma once

/* How many classes come before `label`; INT_MAX where its score is NaN. */
int cvy_scores_place(const float *scores, int classes, int label);
/* The best `count` classes, best first; `count` is at most `classes`. */
void cvy_scores_top(const float *scores, int classes, int count, int *top);
/* The logarithm of the softmax's divisor. */
double cvy_scores_log_sum(const float *scores, int classes);
