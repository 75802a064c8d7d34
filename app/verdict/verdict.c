#include "verdict/verdict.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "verdict/alone.h"
#include "verdict/checksums.h"
#include "verdict/compare.h"
#include "verdict/network.h"

typedef struct {
    const VerdictRules *rules;
    Verdict *verdict;
    Fleet fleet, baseline;
    TallyList tallies;
} Hearing;

static bool asks_for_comparison(const VerdictRules *rules) {
    return rules->baseline || rules->requirements.count > 0 || rules->expected_hosts.count > 0 ||
           rules->expected_nodes > 0 || rules->expects_fabric;
}

static void judge_subject(const Hearing *hearing, const Subject *subject) {
    const VerdictRules *rules = hearing->rules;
    const Record *record = subject->record;
    const Peers *own = &hearing->fleet.groups.items[subject->group];
    /* A folder of one machine's experiments is not a verdict's business. */
    if (record->kind != RECORD_NODE && !own->has_several_hosts && !asks_for_comparison(rules))
        return;
    Judge judge = cvy_judge_begin(rules, hearing->verdict, record, record->host);
    judge.host->record = record;
    const char *source = cvy_judge_against_peers(&judge, subject, &hearing->fleet,
                                                 rules->baseline ? &hearing->baseline : NULL);
    cvy_judge_alone(&judge, subject, own);
    cvy_judge_checksums(&judge, &hearing->tallies);
    bool is_required = false;
    for (int64_t i = 0; i < subject->figures.count; i++)
        is_required |= cvy_judge_requirements(&judge, &subject->figures.items[i]);
    if (judge.outcome >= FINDING_PASS)
        return;
    if (source)
        cvy_find(&judge, FINDING_PASS, NULL, "no figure falls short of %s%s", source,
                 is_required ? " or of a requirement" : "");
    else if (is_required)
        cvy_find(&judge, FINDING_PASS, NULL,
                 "it meets the requirements; there is no baseline or other node to judge the rest by");
    else
        cvy_find(&judge, FINDING_INCONCLUSIVE, NULL,
                 "every case ran and every result is right, but there is no baseline, requirement or other "
                 "node to judge its speed by");
}

static void judge_attendance(const VerdictRules *rules, Verdict *verdict, bool has_timed_records,
                             bool has_network_test) {
    static const char part[] = "the node, which hung, died or never started";
    for (int64_t i = 0; i < rules->expected_hosts.count; i++)
        cvy_judge_begin(rules, verdict, NULL, rules->expected_hosts.items[i].text);
    bool expects_hosts = rules->expected_hosts.count > 0 || rules->expected_nodes > 0;
    int64_t present = 0, named = verdict->hosts.count;
    for (int64_t i = 0; i < named; i++) {
        Judge judge = {rules, verdict, .host = verdict->hosts.items[i]};
        bool has_record =
            judge.host->record || (judge.host->is_in_fabric && !(has_timed_records && expects_hosts));
        present += has_record;
        if (!has_record)
            cvy_find(&judge, FINDING_FAIL, part, "it left no usable record");
        else if (rules->expects_fabric && !judge.host->is_in_fabric && has_network_test)
            cvy_find(&judge, FINDING_FAIL, "its network port, or the node, which hung or died",
                     "it is missing from the network test, which the other nodes completed");
        else if (rules->expects_fabric && !judge.host->is_in_fabric)
            cvy_find(&judge, FINDING_INCONCLUSIVE, NULL, "no record of `suite fabric` has its links");
        for (int64_t n = 0; judge.host->outcome < FINDING_FAIL && n < rules->requirements.count; n++)
            if (!(judge.host->measured[n / 64] >> n % 64 & 1))
                cvy_find(&judge, FINDING_INCONCLUSIVE, NULL, "it has no figure for the requirement %s",
                         rules->requirements.items[n].line);
    }
    for (int64_t i = named; i < rules->expected_nodes; i++) {
        char name[64];
        snprintf(name, sizeof name, "(node %" PRId64 ")", i + 1);
        Judge judge = cvy_judge_begin(rules, verdict, NULL, name);
        cvy_find(&judge, FINDING_FAIL, "the job's allocation, or a node that never started",
                 "%" PRId64 " of the %" PRId64 " expected nodes have no record",
                 rules->expected_nodes - present, rules->expected_nodes);
    }
}

/* A place that no record has is a slip of the pen, and no fault of the nodes. */
static convoy_status check_place(const Requirement *requirement, const Fleet *fleet, convoy_error *err) {
    char known[700] = "";
    for (int64_t group = 0; *requirement->place && group < fleet->groups.count; group++)
        for (int64_t i = 0; i < fleet->groups.items[group].figures.count; i++) {
            const Figure *figure = fleet->groups.items[group].figures.items[i].figure;
            if (cvy_requirement_applies(requirement, figure))
                return CONVOY_OK;
            if (figure->quantity == requirement->quantity)
                snprintf(known + strlen(known), sizeof known - strlen(known), " %s%s%s",
                         figure->quantity->key, *figure->place ? "." : "", figure->place);
        }
    return *known ? CVY_FAIL(err, CONVOY_ERROR_USAGE,
                             "the requirement '%s' names no known figure; the records have%s",
                             requirement->line, known)
                  : CONVOY_OK;
}

static int worse_host_first(const void *left, const void *right) {
    const HostVerdict *a = *(HostVerdict *const *)left, *b = *(HostVerdict *const *)right;
    double slowness = fmin(a->slowest, 1e9) - fmin(b->slowest, 1e9);
    return a->outcome != b->outcome ? (int)b->outcome - (int)a->outcome
           : slowness < 0           ? -1
           : slowness > 0           ? 1
                                    : strverscmp(a->name, b->name);
}

static int worse_finding_first(const void *left, const void *right) {
    const Finding *a = left, *b = right;
    return a->host != b->host         ? worse_host_first(&a->host, &b->host)
           : a->outcome != b->outcome ? (int)b->outcome - (int)a->outcome
           : a->order < b->order      ? -1
                                      : 1;
}

static void conclude(const VerdictRules *rules, Verdict *verdict) {
    verdict->is_given = verdict->findings.count > 0;
    if (!verdict->is_given)
        return;
    qsort(verdict->hosts.items, (size_t)verdict->hosts.count, sizeof(HostVerdict *), worse_host_first);
    qsort(verdict->findings.items, (size_t)verdict->findings.count, sizeof(Finding), worse_finding_first);
    for (int64_t i = verdict->findings.count - 1; i >= 0; i--) {
        verdict->findings.items[i].host->first_finding = i;
        verdict->findings.items[i].host->finding_count++;
    }
    for (int64_t i = 0; i < verdict->hosts.count; i++)
        verdict->counts[verdict->hosts.items[i]->outcome]++;
    verdict->outcome = verdict->hosts.items[0]->outcome;
    verdict->is_accepted =
        verdict->outcome == FINDING_PASS || (verdict->outcome == FINDING_INCONCLUSIVE &&
                                             verdict->hosts.count == 1 && !asks_for_comparison(rules));
}

static convoy_status hear(Hearing *hearing, const RecordSet *set, convoy_error *err) {
    const VerdictRules *rules = hearing->rules;
    CVY_TRY(cvy_fleet_gather(set, &hearing->fleet, err));
    if (rules->baseline)
        CVY_TRY(cvy_fleet_gather(rules->baseline, &hearing->baseline, err));
    if (!cvy_checksums_count(set, false, &hearing->tallies) ||
        (rules->baseline && !cvy_checksums_count(rules->baseline, true, &hearing->tallies)))
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < rules->requirements.count; i++)
        CVY_TRY(check_place(&rules->requirements.items[i], &hearing->fleet, err));
    for (int64_t i = 0; i < hearing->fleet.subjects.count; i++)
        judge_subject(hearing, &hearing->fleet.subjects.items[i]);
    bool has_network_test = cvy_judge_network(rules, hearing->verdict, set);
    judge_attendance(rules, hearing->verdict, hearing->fleet.subjects.count > 0, has_network_test);
    if (hearing->verdict->out_of_memory)
        return CVY_OUT_OF_MEMORY(err);
    conclude(rules, hearing->verdict);
    return CONVOY_OK;
}

convoy_status cvy_verdict_judge(const RecordSet *set, const VerdictRules *rules, Verdict *verdict,
                                convoy_error *err) {
    *verdict = (Verdict){0};
    Hearing hearing = {rules, verdict};
    convoy_status status = hear(&hearing, set, err);
    cvy_fleet_release(&hearing.fleet);
    cvy_fleet_release(&hearing.baseline);
    free(hearing.tallies.items);
    return status;
}

/* Leaves `reason` empty where the record is fit. */
static convoy_status find_unfitness(Record *record, double tolerance, convoy_error *reason,
                                    convoy_error *err) {
    RecordSet alone = {.records = {record, 1, 1}};
    VerdictRules rules = {.tolerance = tolerance};
    Verdict verdict = {0};
    Fleet fleet = {0};
    convoy_status status = cvy_fleet_gather(&alone, &fleet, err);
    Judge judge = cvy_judge_begin(&rules, &verdict, record, record->host);
    if (status == CONVOY_OK && fleet.subjects.count > 0)
        cvy_judge_alone(&judge, fleet.subjects.items, fleet.groups.items);
    if (cvy_json_get(record->json, "interrupted"))
        cvy_find(&judge, FINDING_FAIL, NULL, "its run was cut short");
    for (int64_t i = verdict.findings.count - 1; i >= 0; i--)
        if (verdict.findings.items[i].outcome > FINDING_PASS)
            cvy_error_set(reason, CONVOY_ERROR_INPUT, "it is no fit baseline: %s",
                          verdict.findings.items[i].text);
    status = verdict.out_of_memory ? CVY_OUT_OF_MEMORY(err) : status;
    cvy_verdict_release(&verdict);
    cvy_fleet_release(&fleet);
    return status;
}

convoy_status cvy_baseline_screen(RecordSet *baseline, double tolerance, convoy_error *err) {
    for (int64_t i = baseline->records.count - 1; i >= 0; i--) {
        Record *record = &baseline->records.items[i];
        convoy_error reason = {0};
        CVY_TRY(find_unfitness(record, tolerance, &reason, err));
        if (reason.status == CONVOY_OK)
            continue;
        CVY_TRY(cvy_records_leave_out(baseline, record->path, reason.message, err));
        cvy_record_release(record);
        *record = baseline->records.items[--baseline->records.count];
    }
    return CONVOY_OK;
}

void cvy_verdict_record(JsonWriter *record, const Verdict *verdict) {
    cvy_json_begin_object(record, "verdict");
    cvy_json_put_bool(record, "passed", verdict->is_accepted);
    cvy_json_put_string(record, "outcome", cvy_outcome_name(verdict->outcome));
    cvy_json_begin_array(record, "nodes");
    for (int64_t i = 0; i < verdict->hosts.count; i++) {
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "host", verdict->hosts.items[i]->name);
        cvy_json_put_string(record, "outcome", cvy_outcome_name(verdict->hosts.items[i]->outcome));
        cvy_json_put_number(record, "slowest_share", verdict->hosts.items[i]->slowest);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
    cvy_json_begin_array(record, "findings");
    for (int64_t i = 0; i < verdict->findings.count; i++) {
        const Finding *finding = &verdict->findings.items[i];
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "outcome", cvy_outcome_name(finding->outcome));
        cvy_json_put_string(record, "host", finding->host->name);
        cvy_json_put_string(record, "record", finding->record ? finding->record->path : NULL);
        cvy_json_put_string(record, "text", finding->text);
        cvy_json_put_string(record, "figure", *finding->figure ? finding->figure : NULL);
        cvy_json_put_number(record, "measured", finding->measured);
        cvy_json_put_number(record, "expected", finding->expected);
        cvy_json_put_string(record, "part",
                            *finding->part && finding->outcome == FINDING_FAIL ? finding->part : NULL);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
    cvy_json_end_object(record);
}
