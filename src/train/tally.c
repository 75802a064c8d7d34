#include "train/tally.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "comm/ranks.h"
#include "data/thumbnail.h"
#include "train/scores.h"

enum { MOST_CONFUSION_CLASSES = 4096 };

/* The counts begin with these. A row of each kind follows, with a count for each class, and then the rows of
 * the confusion matrix. */
enum { TOTAL_IMAGES, TOTAL_TOP1, TOTAL_TOP5, TOTAL_SKIPPED, TOTAL_COUNT };
enum { ROW_IMAGES, ROW_CORRECT, ROW_PREDICTED, ROW_CONFUSION };

static int64_t *row_of(const Tally *tally, int64_t row) {
    return tally->counts + TOTAL_COUNT + row * tally->classes;
}

static int64_t count_of_counts(int64_t classes) {
    return TOTAL_COUNT + classes * (ROW_CONFUSION + (classes <= MOST_CONFUSION_CLASSES ? classes : 0));
}

convoy_status cvy_tally_begin(Tally *tally, int classes, convoy_error *err) {
    cvy_tally_release(tally);
    *tally = (Tally){classes, calloc((size_t)count_of_counts(classes), sizeof *tally->counts)};
    return tally->counts ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

/* The sample breaks ties, so that the list does not depend on the layout. */
static bool is_worse(const WrongGuess *a, const WrongGuess *b) {
    return a->loss > b->loss || (a->loss == b->loss && a->sample < b->sample);
}

static void keep_if_bad_enough(Tally *tally, WrongGuess guess) {
    int place = tally->wrong_count;
    tally->wrong_count += place < MOST_MISTAKES;
    for (; place > 0 && is_worse(&guess, &tally->wrong[place - 1]); place--)
        if (place < MOST_MISTAKES)
            tally->wrong[place] = tally->wrong[place - 1];
    if (place < MOST_MISTAKES)
        tally->wrong[place] = guess;
}

void cvy_tally_add(Tally *tally, const convoy_batch *batch, const float *scores) {
    int classes = tally->classes;
    tally->counts[TOTAL_SKIPPED] += batch->skipped;
    for (int64_t row = 0; row < batch->valid; row++, scores += classes) {
        int label = batch->labels[row], place = cvy_scores_place(scores, classes, label), guess;
        cvy_scores_top(scores, classes, 1, &guess);
        double log_sum = cvy_scores_log_sum(scores, classes), loss = log_sum - scores[label];
        tally->loss_sum += loss;
        tally->counts[TOTAL_IMAGES]++;
        tally->counts[TOTAL_TOP1] += place == 0;
        tally->counts[TOTAL_TOP5] += place < 5;
        row_of(tally, ROW_IMAGES)[label]++;
        row_of(tally, ROW_CORRECT)[label] += place == 0;
        row_of(tally, ROW_PREDICTED)[guess]++;
        if (classes <= MOST_CONFUSION_CLASSES)
            row_of(tally, ROW_CONFUSION + label)[guess]++;
        if (place > 0 && loss > 0)
            keep_if_bad_enough(tally,
                               (WrongGuess){loss, exp(scores[guess] - log_sum), batch->samples[row], guess});
    }
}

static convoy_status merge_wrong_guesses(Tally *tally, World *world, convoy_error *err) {
    int64_t count = (int64_t)cvy_world_info(world)->size * MOST_MISTAKES;
    WrongGuess *all = calloc((size_t)count, sizeof *all);
    if (!all)
        return cvy_ranks_fail_alone(world, CVY_OUT_OF_MEMORY(err), err);
    convoy_status status = cvy_world_all_gather(world, tally->wrong, sizeof tally->wrong, all, err);
    tally->wrong_count = 0;
    for (int64_t i = 0; i < count; i++)
        if (all[i].loss > 0)
            keep_if_bad_enough(tally, all[i]);
    free(all);
    return status;
}

static double ratio(double amount, int64_t divisor) {
    return divisor ? amount / (double)divisor : 0;
}

static convoy_status score_classes(Tally *tally, convoy_error *err) {
    convoy_class_score *scores = calloc((size_t)tally->classes, sizeof *scores);
    if (!scores)
        return CVY_OUT_OF_MEMORY(err);
    double recall_sum = 0, f1_sum = 0;
    int64_t with_images = 0, mentioned = 0;
    for (int i = 0; i < tally->classes; i++) {
        int64_t images = row_of(tally, ROW_IMAGES)[i], predicted = row_of(tally, ROW_PREDICTED)[i];
        double correct = (double)row_of(tally, ROW_CORRECT)[i];
        scores[i] = (convoy_class_score){predicted, ratio(correct, predicted), ratio(correct, images),
                                         ratio(2 * correct, images + predicted)};
        recall_sum += scores[i].recall;
        f1_sum += scores[i].f1;
        with_images += images > 0;
        mentioned += images + predicted > 0;
    }
    tally->details = (convoy_evaluation_details){ratio(recall_sum, with_images), ratio(f1_sum, mentioned),
                                                 scores, 0, tally->mistakes};
    return CONVOY_OK;
}

convoy_status cvy_tally_finish(Tally *tally, World *world, convoy_evaluation *result, convoy_error *err) {
    const int64_t *counts = tally->counts;
    CVY_TRY(cvy_ranks_sum(world, tally->counts, count_of_counts(tally->classes), err));
    CVY_TRY(cvy_world_sum(world, &tally->loss_sum, 1, err));
    CVY_TRY(merge_wrong_guesses(tally, world, err));
    *result = (convoy_evaluation){
        .images = counts[TOTAL_IMAGES],
        .correct = counts[TOTAL_TOP1],
        .correct_top5 = counts[TOTAL_TOP5],
        .skipped = counts[TOTAL_SKIPPED],
        .top1 = ratio((double)counts[TOTAL_TOP1], counts[TOTAL_IMAGES]),
        .top5 = ratio((double)counts[TOTAL_TOP5], counts[TOTAL_IMAGES]),
        .loss = ratio(tally->loss_sum, counts[TOTAL_IMAGES]),
        .classes = tally->classes,
        .class_images = row_of(tally, ROW_IMAGES),
        .class_correct = row_of(tally, ROW_CORRECT),
        .confusion = tally->classes <= MOST_CONFUSION_CLASSES ? row_of(tally, ROW_CONFUSION) : NULL,
    };
    return cvy_ranks_fail_alone(world, score_classes(tally, err), err);
}

convoy_status cvy_tally_show_mistakes(Tally *tally, const convoy_dataset *dataset, convoy_transform transform,
                                      int count, convoy_error *err) {
    int *shown = &tally->details.mistake_count;
    for (; *shown < cvy_min(count, tally->wrong_count); ++*shown) {
        const WrongGuess *guess = &tally->wrong[*shown];
        char name[PATH_MAX], *file = strdup(convoy_dataset_name(dataset, guess->sample, name, sizeof name));
        if (!file)
            return CVY_OUT_OF_MEMORY(err);
        tally->mistakes[*shown] = (convoy_mistake){file,
                                                   convoy_dataset_label(dataset, guess->sample),
                                                   (int)guess->predicted,
                                                   exp(-guess->loss),
                                                   guess->predicted_probability,
                                                   cvy_thumbnail_url(dataset, guess->sample, transform)};
    }
    return CONVOY_OK;
}

void cvy_tally_release(Tally *tally) {
    for (int i = 0; i < tally->details.mistake_count; i++) {
        free((void *)tally->mistakes[i].file);
        free((void *)tally->mistakes[i].thumbnail);
    }
    free((void *)tally->details.classes);
    free(tally->counts);
}
