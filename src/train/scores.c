#include "train/scores.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>

static bool comes_before(const float *scores, int a, int b) {
    if (isnan(scores[a]) != isnan(scores[b]))
        return isnan(scores[b]);
    return scores[a] > scores[b] || (!(scores[a] < scores[b]) && a < b);
}

int cvy_scores_place(const float *scores, int classes, int label) {
    int place = 0;
    for (int i = 0; i < classes; i++)
        place += comes_before(scores, i, label);
    return isnan(scores[label]) ? INT_MAX : place;
}

void cvy_scores_top(const float *scores, int classes, int count, int *top) {
    for (int candidate = 0; candidate < classes; candidate++) {
        int place = candidate < count ? candidate : count;
        for (; place > 0 && comes_before(scores, candidate, top[place - 1]); place--)
            if (place < count)
                top[place] = top[place - 1];
        if (place < count)
            top[place] = candidate;
    }
}

double cvy_scores_log_sum(const float *scores, int classes) {
    double largest = -INFINITY, sum = 0;
    for (int i = 0; i < classes; i++)
        largest = fmax(largest, (double)scores[i]);
    for (int i = 0; i < classes; i++)
        sum += exp(scores[i] - largest);
    return largest + log(sum);
}
