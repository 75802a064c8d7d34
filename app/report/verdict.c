#include "report/verdict.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "records/statistics.h"
#include "report/peers.h"

/* A disturbed node has a wide spread, and must not be excused by it. */
#define MOST_SPREAD_ALLOWANCE 0.10
#define NOTABLE_PROBE_SHORTFALL 0.15

typedef struct {
    const VerdictRules *rules;
    Verdict *verdict;
    const Record *record;
    const char *host;
    bool failed; /* this record */
} Judge;

static void CVY_PRINTF(3) find(Judge *judge, Outcome outcome, const char *format, ...) {
    Finding finding = {outcome, judge->record};
    snprintf(finding.host, sizeof finding.host, "%s", judge->host);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.text, sizeof finding.text, format, arguments);
    va_end(arguments);
    judge->failed |= outcome == FINDING_FAIL;
    judge->verdict->failed |= judge->failed;
    judge->verdict->is_given = true;
    judge->verdict->out_of_memory |= !CVY_PUSH(judge->verdict->findings, finding);
}

static void judge_rate(Judge *judge, const Case *timed, double typical_rate, double typical_spread,
                       const char *against) {
    double spread = (fmax(0, timed->spread) + fmax(0, typical_spread)) / 2;
    double allowed = judge->rules->tolerance + fmin(spread, MOST_SPREAD_ALLOWANCE);
    double change = timed->rate / typical_rate - 1;
    if (fabs(change) > allowed)
        find(judge, change < 0 ? FINDING_FAIL : FINDING_NOTE,
             "%s: %.2f images/s is %.1f%% %s the %.2f of %s; %.1f%% is allowed", timed->name, timed->rate,
             100 * fabs(change), change < 0 ? "below" : "above", typical_rate, against, 100 * allowed);
}

static int64_t cores_of(const Record *record, const Case *timed) {
    const JsonValue *devices = cvy_record_list(record->json, "devices");
    bool exists = timed->first_device >= 0 && timed->first_device < devices->count;
    return exists ? cvy_json_get_integer(&devices->items[timed->first_device], "cores", 0) : 0;
}

/* Sets each device that was timed alone against the like devices of its node. */
static void judge_siblings(Judge *judge, const Case *timed) {
    enum { MOST_SIBLINGS = 64 };
    const Record *record = judge->record;
    double rates[MOST_SIBLINGS], spreads[MOST_SIBLINGS];
    int count = 0;
    for (int64_t i = 0; i < record->cases.count && count < MOST_SIBLINGS; i++) {
        const Case *other = &record->cases.items[i];
        if (other->replicas == 1 && other->rate > 0 && strcmp(other->precision, timed->precision) == 0 &&
            cores_of(record, other) == cores_of(record, timed)) {
            rates[count] = other->rate;
            spreads[count++] = fmax(0, other->spread);
        }
    }
    if (count > 1)
        judge_rate(judge, timed, cvy_median(rates, count), cvy_median(spreads, count),
                   "this node's median device");
}

static void judge_checks(Judge *judge) {
    const JsonValue *checks = cvy_record_list(judge->record->json, "checks");
    if (checks->count == 0)
        find(judge, FINDING_FAIL, "the result check is missing");
    for (const JsonValue *check = checks->items; checks->count && check < checks->items + checks->count;
         check++) {
        const JsonValue *passed = cvy_json_get(check, "passed");
        const char *device = cvy_json_get_string(check, "device", "?");
        const char *precision = cvy_json_get_string(check, "precision", "?");
        const char *error = cvy_json_get_string(check, "error", NULL);
        if (error)
            find(judge, FINDING_FAIL, "the %s result check of %s did not run: %s", precision, device, error);
        else if (!passed || !passed->boolean)
            find(judge, FINDING_FAIL, "%s fails the %s result check: its loss is %.6g, and should be %.6g",
                 device, precision, cvy_json_get_number(check, "loss", NAN),
                 cvy_json_get_number(check, "expected_loss", NAN));
    }
}

static void judge_endurance(Judge *judge) {
    const JsonValue *endurance = cvy_json_get(judge->record->json, "endurance");
    const char *error = cvy_json_get_string(endurance, "error", NULL);
    double drift = cvy_json_get_number(endurance, "drift", 0);
    int64_t events = cvy_json_get_integer(endurance, "throttle_events", 0);
    if (error)
        find(judge, FINDING_FAIL, "the endurance run failed: %s", error);
    else if (endurance)
        find(judge, FINDING_NOTE,
             "over %.0f s the rate drifted by %+.1f%%, with %" PRId64 " throttling events%s",
             cvy_json_get_number(endurance, "seconds", 0), 100 * drift, events,
             drift < -judge->rules->tolerance || events > 0 ? ": it may be throttling" : "");
}

/* What a record shows with no other beside it. */
static void judge_alone(Judge *judge) {
    const Record *record = judge->record;
    for (const Case *timed = record->cases.items; timed < record->cases.items + record->cases.count;
         timed++) {
        if (timed->error)
            find(judge, FINDING_FAIL, "%s failed: %s", timed->name, timed->error);
        else if (record->kind == RECORD_NODE && timed->replicas == 1)
            judge_siblings(judge, timed);
    }
    if (record->kind != RECORD_NODE)
        return;
    int64_t present = cvy_record_list(record->json, "devices")->count;
    int64_t expected = judge->rules->expected_devices
                           ? judge->rules->expected_devices
                           : cvy_json_get_integer(record->json, "expected_devices", 0);
    if (present < expected)
        find(judge, FINDING_FAIL, "devices are missing: %" PRId64 " found, %" PRId64 " expected", present,
             expected);
    judge_checks(judge);
    judge_endurance(judge);
}

static void explain_by_probes(Judge *judge, const Peers *peers, const char *against) {
    const JsonValue *probes = cvy_record_list(judge->record->json, "probes");
    for (int64_t i = 0; i < probes->count; i++) {
        const char *name = cvy_json_get_string(&probes->items[i], "name", "");
        double value = cvy_json_get_number(&probes->items[i], "value", NAN);
        const Typical *typical = cvy_peers_figure(peers, name, true);
        if (typical && value < typical->median * (1 - NOTABLE_PROBE_SHORTFALL))
            find(judge, FINDING_NOTE, "a possible cause: the %s is %.1f %s, against the %.1f of %s", name,
                 value, cvy_json_get_string(&probes->items[i], "unit", ""), typical->median, against);
    }
}

static void judge_against(Judge *judge, const Peers *peers, const char *against) {
    const Record *record = judge->record;
    for (int64_t i = 0; i < peers->figures.count; i++) {
        const Typical *typical = &peers->figures.items[i];
        if (typical->is_probe)
            continue;
        const Case *timed = record->cases.items, *end = timed + record->cases.count;
        while (timed < end && strcmp(timed->name, typical->name) != 0)
            timed++;
        if (timed == end && 2 * typical->values.count > peers->size)
            find(judge, FINDING_FAIL, "%s is missing, and %s has it", typical->name, against);
        else if (timed < end && !timed->error)
            judge_rate(judge, timed, typical->median, typical->spread, against);
    }
    if (judge->failed)
        explain_by_probes(judge, peers, against);
    Difference versions = cvy_versions_difference(record, peers->first);
    if (versions.text[0])
        find(judge, FINDING_NOTE, "beside %s, %s", peers->first->host, versions.text);
    if (!judge->failed)
        find(judge, FINDING_PASS, "no case is slower than %s allows", against);
}

/* The group that admits the record, else the nearest of its kind: by settings, then by hardware. */
static const Peers *nearest_group(const PeerGroups *groups, const Record *record, const Peers *excepted) {
    const Peers *nearest = NULL;
    int best_score = -1;
    for (int64_t i = 0; i < groups->count; i++) {
        const Peers *peers = &groups->items[i];
        if (peers == excepted || peers->first->kind != record->kind)
            continue;
        int score = 2 * !cvy_settings_difference(record, peers->first).text[0] +
                    (strcmp(peers->first->hardware, record->hardware) == 0);
        if (score > best_score || (score == best_score && nearest && peers->size > nearest->size)) {
            best_score = score;
            nearest = peers;
        }
    }
    return nearest;
}

static void judge_by_baseline(Judge *judge, const PeerGroups *baseline) {
    const Record *record = judge->record;
    const Peers *peers = nearest_group(baseline, record, NULL);
    judge_alone(judge);
    if (!peers) {
        find(judge, FINDING_FAIL, "not compared: the baseline has no record of this kind");
        return;
    }
    Difference settings = cvy_settings_difference(record, peers->first);
    if (settings.text[0]) {
        find(judge, FINDING_FAIL, "not compared with the baseline, whose settings differ: %s", settings.text);
        return;
    }
    if (strcmp(peers->first->hardware, record->hardware) != 0)
        find(judge, FINDING_NOTE, "this is %s, and the baseline is %s", record->hardware,
             peers->first->hardware);
    judge_against(judge, peers, "the baseline");
}

static void judge_by_median(Judge *judge, const PeerGroups *groups) {
    const Record *record = judge->record;
    const Peers *peers = nearest_group(groups, record, NULL), *others = nearest_group(groups, record, peers);
    /* A folder of one machine's experiments is not a verdict's business. */
    if (!peers || (record->kind != RECORD_NODE && !peers->has_several_hosts))
        return;
    judge_alone(judge);
    if (others && strcmp(others->first->hardware, record->hardware) == 0 && others->size >= peers->size)
        find(judge, judge->rules->expected_hosts ? FINDING_FAIL : FINDING_NOTE,
             "not compared with %s, whose settings differ: %s", others->first->host,
             cvy_settings_difference(record, others->first).text);
    if (peers->size > 1)
        judge_against(judge, peers, "the median node");
    else if (!judge->failed)
        find(judge, FINDING_PASS,
             "every case ran and every result is right; there is no baseline or other node "
             "to judge its speed by");
}

/* "g01" is "g01.example.org", but two full names must agree in full. */
static bool same_host(const char *a, const char *b) {
    size_t length = strcspn(a, ".");
    if (strchr(a, '.') && strchr(b, '.'))
        return strcasecmp(a, b) == 0;
    return length == strcspn(b, ".") && strncasecmp(a, b, length) == 0;
}

static void judge_attendance(const RecordSet *set, const VerdictRules *rules, Verdict *verdict) {
    for (const char *at = rules->expected_hosts; at && *(at += strspn(at, ", \r\n"));) {
        char host[128];
        size_t length = strcspn(at, ",\r\n");
        snprintf(host, sizeof host, "%.*s", (int)length, at);
        at += length;
        bool has_record = false;
        for (int64_t i = 0; i < set->records.count; i++)
            has_record |=
                set->records.items[i].cases.count > 0 && same_host(host, set->records.items[i].host);
        if (!has_record)
            find(&(Judge){rules, verdict, .host = host}, FINDING_FAIL, "it left no usable record");
    }
}

convoy_status cvy_verdict_judge(const RecordSet *set, const VerdictRules *rules, Verdict *verdict,
                                convoy_error *err) {
    *verdict = (Verdict){0};
    PeerGroups groups = {0};
    convoy_status status = cvy_peers_group(rules->baseline ? rules->baseline : set, &groups, err);
    for (int64_t i = 0; status == CONVOY_OK && i < set->records.count; i++) {
        const Record *record = &set->records.items[i];
        Judge judge = {rules, verdict, record, record->host};
        if (record->cases.count > 0)
            (rules->baseline ? judge_by_baseline : judge_by_median)(&judge, &groups);
    }
    cvy_peers_release(&groups);
    judge_attendance(set, rules, verdict);
    return status == CONVOY_OK && verdict->out_of_memory ? CVY_OUT_OF_MEMORY(err) : status;
}

const char *cvy_outcome_name(Outcome outcome) {
    return outcome == FINDING_FAIL ? "FAIL" : outcome == FINDING_PASS ? "pass" : "note";
}

void cvy_verdict_record(JsonWriter *record, const Verdict *verdict) {
    cvy_json_begin_object(record, "verdict");
    cvy_json_put_bool(record, "passed", !verdict->failed);
    cvy_json_begin_array(record, "findings");
    for (int64_t i = 0; i < verdict->findings.count; i++) {
        const Finding *finding = &verdict->findings.items[i];
        cvy_json_begin_object(record, NULL);
        cvy_json_put_string(record, "outcome",
                            finding->outcome == FINDING_FAIL ? "fail" : cvy_outcome_name(finding->outcome));
        cvy_json_put_string(record, "host", finding->host);
        cvy_json_put_string(record, "record", finding->record ? finding->record->path : NULL);
        cvy_json_put_string(record, "text", finding->text);
        cvy_json_end_object(record);
    }
    cvy_json_end_array(record);
    cvy_json_end_object(record);
}
