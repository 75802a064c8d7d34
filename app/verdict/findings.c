#include "verdict/findings.h"

#include <math.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* A disturbed node has a wide spread, and must not be excused by it. */
#define MOST_SPREAD_ALLOWANCE 0.10

static int host_order(const void *a, const void *b) {
    return cvy_host_order(a, b);
}

static HostVerdict *find_host(Verdict *verdict, const char *name) {
    HostVerdict *host = calloc(1, sizeof *host), **found = NULL;
    if (host && CVY_RESERVE(verdict->hosts, verdict->hosts.count + 1)) {
        snprintf(host->name, sizeof host->name, "%s", name);
        host->slowest = NAN;
        found = tsearch(host, &verdict->host_tree, host_order);
    }
    if (found && *found == host)
        return verdict->hosts.items[verdict->hosts.count++] = host;
    free(host);
    verdict->out_of_memory |= !found;
    return found ? *found : &verdict->spare;
}

Judge cvy_judge_begin(const VerdictRules *rules, Verdict *verdict, const Record *record, const char *host) {
    return (Judge){rules, verdict, record, find_host(verdict, host)};
}

static void add_finding(Judge *judge, Finding *finding, const char *opening, const char *format,
                        va_list arguments) {
    char text[1280];
    vsnprintf(text, sizeof text, format, arguments);
    bool blames = finding->part[0] && finding->outcome == FINDING_FAIL;
    finding->host = judge->host;
    finding->record = judge->record;
    finding->order = judge->verdict->findings.count;
    if (asprintf(&finding->text, "%s%s%s%s", opening, text, blames ? ". Likely part: " : "",
                 blames ? finding->part : "") < 0)
        finding->text = NULL;
    if (!finding->text || !CVY_PUSH(judge->verdict->findings, *finding)) {
        free(finding->text);
        judge->verdict->out_of_memory = true;
    }
    judge->outcome = finding->outcome > judge->outcome ? finding->outcome : judge->outcome;
    judge->host->outcome = judge->outcome > judge->host->outcome ? judge->outcome : judge->host->outcome;
}

void cvy_find(Judge *judge, Outcome outcome, const char *part, const char *format, ...) {
    Finding finding = {outcome, .measured = NAN, .expected = NAN};
    snprintf(finding.part, sizeof finding.part, "%s", part ? part : "");
    va_list arguments;
    va_start(arguments, format);
    add_finding(judge, &finding, "", format, arguments);
    va_end(arguments);
}

void cvy_find_of_figure(Judge *judge, Outcome outcome, const Figure *figure, double expected,
                        const char *format, ...) {
    Finding finding = {outcome, .measured = figure->text ? NAN : figure->value,
                       .expected = figure->text ? NAN : expected};
    char opening[320];
    snprintf(finding.figure, sizeof finding.figure, "%s", figure->name);
    snprintf(finding.part, sizeof finding.part, "%s", figure->part);
    snprintf(opening, sizeof opening, "%s%s is %s, ",
             figure->quantity->weighing == WEIGHED_AS_RATE ? "" : "the ", figure->name,
             cvy_figure_text(figure, figure->value).text);
    va_list arguments;
    va_start(arguments, format);
    add_finding(judge, &finding, opening, format, arguments);
    va_end(arguments);
}

void cvy_judge_figure(Judge *judge, const Figure *figure, Expectation expected) {
    double tolerance = judge->rules->tolerance + figure->quantity->slack,
           ratio = figure->value / expected.value;
    double allowed = fmax(tolerance + fmin((figure->spread + expected.spread) / 2, MOST_SPREAD_ALLOWANCE),
                          expected.scatter);
    /* Its best run against the other side's worst. */
    bool is_certain = ratio * (1 + figure->spread) * (1 + expected.spread) < 1 - tolerance;
    Standing standing = {judge->host, .ratio = ratio,
                         !(ratio < 1 - allowed) ? FINDING_PASS
                         : is_certain           ? FINDING_FAIL
                                                : FINDING_INCONCLUSIVE};
    bool is_rate = figure->quantity->weighing == WEIGHED_AS_RATE;
    if (standing.outcome != FINDING_PASS || (is_rate && ratio > 1 + allowed))
        cvy_find_of_figure(
            judge, ratio > 1 ? FINDING_NOTE : standing.outcome, figure, expected.value,
            "%.1f%% %s the %s of %s; %.1f%% is allowed%s", 100 * fabs(ratio - 1),
            ratio > 1 ? "above" : "below", cvy_figure_text(figure, expected.value).text, expected.source,
            100 * allowed,
            standing.outcome == FINDING_INCONCLUSIVE ? ", but the runs' spread could account for it" : "");
    /* A link is named for its far end, and still stands among the other links. */
    snprintf(standing.figure, sizeof standing.figure, "%s",
             figure->quantity->weighing == WEIGHED_APART ? figure->quantity->name : figure->name);
    judge->verdict->out_of_memory |= isfinite(ratio) && !CVY_PUSH(judge->verdict->standings, standing);
}

bool cvy_judge_requirements(Judge *judge, const Figure *figure) {
    bool applies = false;
    for (int64_t i = 0; i < judge->rules->requirements.count; i++) {
        const Requirement *requirement = &judge->rules->requirements.items[i];
        if (!cvy_requirement_applies(requirement, figure))
            continue;
        applies = true;
        judge->host->measured[i / 64] |= UINT64_C(1) << i % 64;
        if (!cvy_requirement_is_met(requirement, figure))
            cvy_find_of_figure(judge, FINDING_FAIL, figure, requirement->value, "and the requirement is %s",
                               requirement->line);
    }
    return applies;
}

const char *cvy_outcome_name(Outcome outcome) {
    static const char *const names[OUTCOME_COUNT] = {"note", "pass", "inconclusive", "fail"};
    return names[outcome];
}

void cvy_verdict_release(Verdict *verdict) {
    for (int64_t i = 0; i < verdict->findings.count; i++)
        free(verdict->findings.items[i].text);
    tdestroy(verdict->host_tree, free);
    free(verdict->hosts.items);
    free(verdict->findings.items);
    free(verdict->standings.items);
    *verdict = (Verdict){0};
}
