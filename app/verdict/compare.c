#include "verdict/compare.h"

#include <math.h>
#include <string.h>

#include "verdict/alone.h"

/* Other hardware is a part of the fleet in its own right, and no mistake, from this many nodes and this share
 * of the largest part. */
enum { LEAST_PARTITION = 3, PARTITION_SHARE_DIVISOR = 10 };

typedef struct {
    Judge *judge;
    const Subject *subject;
    const Peers *own, *reference;
    const char *source;
    bool is_baseline;
} Comparison;

static int64_t count_alike(const Typical *typical, double value) {
    int64_t count = 0;
    for (int64_t i = 0; i < typical->members.count; i++)
        count += fabs(typical->members.items[i]->value - value) <= typical->figure->quantity->slack * value;
    return count;
}

static void judge_stock(const Comparison *compared, const Figure *figure, const Typical *typical) {
    const Figure *usual = typical->figure;
    if (fabs(figure->value - usual->value) <= figure->quantity->slack * usual->value)
        return;
    /* Less is wrong. More, or something else, is wrong only where it is outvoted. */
    int64_t alike = count_alike(cvy_peers_figure(compared->own, figure->name), figure->value);
    bool is_tie = !compared->is_baseline && alike >= count_alike(typical, usual->value);
    bool is_less = !figure->text && figure->value < usual->value;
    Outcome outcome = is_less || (figure->text && !is_tie) ? FINDING_FAIL
                      : is_tie && !figure->text            ? FINDING_NOTE
                                                           : FINDING_INCONCLUSIVE;
    cvy_find_of_figure(compared->judge, outcome, figure, usual->value, "and %s has %s",
                       is_tie ? "another node" : compared->source, cvy_figure_text(usual, usual->value).text);
}

static void judge_speed(const Comparison *compared, const Figure *figure, const Typical *typical) {
    Judge *judge = compared->judge;
    Expectation expected = {typical->figure->value, typical->spread,
                            cvy_peers_scatter(compared->own, figure->name), compared->source};
    /* Nodes scatter around their own median, which is no excuse where that itself is too low. */
    double median = cvy_peers_figure(compared->own, figure->name)->figure->value / expected.value;
    expected.scatter = median < 1 - judge->rules->tolerance - figure->quantity->slack
                           ? 0
                           : 1 - fmin(1, median) * (1 - expected.scatter);
    cvy_judge_figure(judge, figure, expected);
    if (figure->quantity->weighing == WEIGHED_AS_RATE)
        judge->host->slowest = fmin(judge->host->slowest, figure->value / expected.value);
}

static void judge_absence(const Comparison *compared, const Typical *typical) {
    const Figure *usual = typical->figure;
    const Record *record = compared->subject->record;
    bool is_rate = usual->quantity->weighing == WEIGHED_AS_RATE;
    for (int64_t i = 0; is_rate && i < record->cases.count; i++)
        if (strcmp(record->cases.items[i].name, usual->name) == 0)
            return; /* it failed, and has been named */
    if (2 * typical->members.count > compared->reference->size &&
        (is_rate || usual->quantity->weighing == WEIGHED_AS_PROBE))
        cvy_find(compared->judge, is_rate ? FINDING_FAIL : FINDING_INCONCLUSIVE, usual->part,
                 "%s%s is missing, and %s has %s", is_rate ? "" : "the ", usual->name, compared->source,
                 cvy_figure_text(usual, usual->value).text);
}

static void compare(const Comparison *compared, bool stocks_only) {
    const FigureList *figures = &compared->subject->figures;
    for (int64_t i = 0; i < compared->reference->figures.count; i++) {
        const Typical *typical = &compared->reference->figures.items[i];
        Weighing weighing = typical->figure->quantity->weighing;
        int64_t own = 0;
        while (own < figures->count && strcmp(figures->items[own].name, typical->figure->name) != 0)
            own++;
        if (own < figures->count && weighing == WEIGHED_AS_STOCK)
            judge_stock(compared, &figures->items[own], typical);
        else if (own < figures->count && weighing != WEIGHED_APART && !stocks_only)
            judge_speed(compared, &figures->items[own], typical);
        else if (own == figures->count && !stocks_only)
            judge_absence(compared, typical);
    }
}

/* Among the groups of the subject's kind. A baseline gives its likest, and a fleet its largest. */
static const Peers *nearest_group(const Fleet *fleet, const Subject *subject, const Peers *excepted) {
    const Peers *nearest = NULL;
    int best = -1;
    for (int64_t i = 0; i < fleet->groups.count; i++) {
        const Peers *peers = &fleet->groups.items[i];
        const Subject *first = peers->first;
        int likeness = excepted ? 0
                                : 2 * (first->settings == subject->settings) +
                                      (strcmp(first->record->hardware, subject->record->hardware) == 0);
        if (peers != excepted && first->record->kind == subject->record->kind &&
            (!nearest || likeness > best || (likeness == best && peers->size > nearest->size)))
            nearest = peers, best = likeness;
    }
    return nearest;
}

/* NULL where the record's own group is the measure. */
static const Peers *find_outvoting_group(const Comparison *compared, const Fleet *fleet) {
    const Peers *own = compared->own, *largest = nearest_group(fleet, compared->subject, own);
    bool is_partition =
        largest && own->size >= LEAST_PARTITION && own->size * PARTITION_SHARE_DIVISOR >= largest->size;
    /* One machine's experiments, with this setting and that, are no fleet. */
    bool is_one_host = largest && !largest->has_several_hosts &&
                       strcmp(largest->first->record->host, compared->subject->record->host) == 0;
    return largest && largest->size >= own->size && !is_partition && !is_one_host &&
                   compared->subject->record->kind == RECORD_NODE
               ? largest
               : NULL;
}

const char *cvy_judge_against_peers(Judge *judge, const Subject *subject, const Fleet *fleet,
                                    const Fleet *baseline) {
    const Record *record = subject->record;
    Comparison compared = {judge, subject, &fleet->groups.items[subject->group],
                           .source = baseline ? "the baseline" : "the median node", baseline != NULL};
    compared.reference =
        baseline ? nearest_group(baseline, subject, NULL) : find_outvoting_group(&compared, fleet);
    if (baseline && !compared.reference)
        cvy_find(judge, FINDING_INCONCLUSIVE, NULL, "not compared: the baseline has no record of this kind");
    if (!compared.reference && (baseline || compared.own->size == 1))
        return NULL;
    compared.reference = compared.reference ? compared.reference : compared.own;
    const Record *other = compared.reference->first->record;
    bool settings_differ = compared.reference->first->settings != subject->settings;
    if (settings_differ)
        cvy_find(judge, FINDING_INCONCLUSIVE, NULL, "not compared with %s, whose settings differ: %s",
                 baseline ? compared.source : other->host, cvy_settings_difference(record, other).text);
    else if (record->kind != RECORD_NODE && strcmp(record->hardware, other->hardware) != 0)
        cvy_find(judge, FINDING_FAIL, "the hardware", "this is %s, and %s is %s", record->hardware,
                 compared.source, other->hardware);
    compare(&compared, settings_differ);
    Difference versions = cvy_versions_difference(record, other);
    if (versions.text[0])
        cvy_find(judge, FINDING_NOTE, NULL, "beside %s, %s", other->host, versions.text);
    return compared.source;
}
