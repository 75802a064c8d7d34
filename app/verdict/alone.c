#include "verdict/alone.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "records/statistics.h"
#include "verdict/health.h"

enum { LEAST_FOR_SCATTER = 8, MOST_SIBLINGS = 64 };
#define MOST_SCATTER 0.15
#define LEAST_NOISE_LIMIT 0.10

/* The more figures a fleet has, the further out its unluckiest healthy one lies. */
double cvy_peers_scatter(const Peers *peers, const char *figure) {
    const Typical *typical = cvy_peers_figure(peers, figure);
    if (!typical || typical->members.count < LEAST_FOR_SCATTER)
        return 0;
    double deviations = sqrt(2 * log((double)(peers->size * peers->figures.count))) + 0.75;
    return fmin(deviations * typical->deviation, MOST_SCATTER);
}

static int64_t cores_of(const Record *record, const Case *timed) {
    const JsonValue *devices = cvy_record_list(record->json, "devices");
    bool exists = timed->first_device >= 0 && timed->first_device < devices->count;
    return exists ? cvy_json_get_integer(&devices->items[timed->first_device], "cores", 0) : 0;
}

/* Sets a device that was timed alone against the like devices of its node. */
static void judge_siblings(Judge *judge, const Case *timed, const Figure *figure, double scatter) {
    const Record *record = judge->record;
    double rates[MOST_SIBLINGS], spreads[MOST_SIBLINGS];
    int count = 0;
    for (int64_t i = 0; i < record->cases.count && count < MOST_SIBLINGS; i++) {
        const Case *other = &record->cases.items[i];
        if (other != timed && other->replicas == 1 && other->rate > 0 &&
            strcmp(other->precision, timed->precision) == 0 &&
            cores_of(record, other) == cores_of(record, timed)) {
            rates[count] = other->rate;
            spreads[count++] = fmax(0, other->spread);
        }
    }
    Expectation siblings = {cvy_median(rates, count), cvy_median(spreads, count), sqrt(2) * scatter,
                            "this node's other devices"};
    if (figure->value < siblings.value * (1 - fmax(judge->rules->tolerance, siblings.scatter)))
        cvy_judge_figure(judge, figure, siblings);
}

static void judge_case(Judge *judge, const Figure *figure, const Peers *own) {
    const Record *record = judge->record;
    double limit = fmax(LEAST_NOISE_LIMIT, 2 * judge->rules->tolerance);
    /* Where every node is a little noisy, the widest of thousands of spreads is a few times the usual one. */
    const Typical *typical = cvy_peers_figure(own, figure->name);
    if (typical->members.count >= LEAST_FOR_SCATTER)
        limit = fmin(fmax(limit, 5 * typical->spread), 2 * limit);
    if (figure->spread > limit)
        cvy_find_of_figure(judge, FINDING_INCONCLUSIVE, figure, NAN,
                           "but too noisy to judge: its runs spread by %.0f%%, and %.0f%% is allowed; run it "
                           "again on an idle node, or with more --steps",
                           100 * figure->spread, 100 * limit);
    for (int64_t i = 0; record->kind == RECORD_NODE && i < record->cases.count; i++)
        if (record->cases.items[i].replicas == 1 && strcmp(record->cases.items[i].name, figure->name) == 0)
            judge_siblings(judge, &record->cases.items[i], figure, cvy_peers_scatter(own, figure->name));
}

/* Under a CPU quota the probe's threads get only their share. */
static void judge_idleness(Judge *judge, const Figure *figure) {
    const JsonValue *system = cvy_json_get(judge->record->json, "system");
    double cores = 0;
    CVY_EACH_IN_LIST (device, judge->record->json, "devices") {
        cores = fmax(cores, cvy_json_get_number(device, "cores", 0));
    }
    double expected = 100 * fmin(1, cvy_json_get_number(system, "cores", NAN) / cores);
    if (figure->value < expected * (1 - judge->rules->tolerance - figure->quantity->slack))
        cvy_find_of_figure(judge, FINDING_INCONCLUSIVE, figure, expected,
                           "against %.0f%% on an idle node: it was busy with other work", expected);
}

static void judge_checks(Judge *judge) {
    if (cvy_record_list(judge->record->json, "checks")->count == 0)
        cvy_find(judge, FINDING_FAIL, "the record", "the result check is missing");
    CVY_EACH_IN_LIST (check, judge->record->json, "checks") {
        const JsonValue *passed = cvy_json_get(check, "passed");
        const char *device = cvy_json_get_string(check, "device", "?"),
                   *precision = cvy_json_get_string(check, "precision", "?");
        const char *error = cvy_json_get_string(check, "error", NULL),
                   *other = cvy_json_get_string(check, "other_checksum", NULL);
        if (error)
            cvy_find(judge, FINDING_FAIL, device, "the %s result check of %s did not run: %s", precision,
                     device, error);
        else if (other)
            cvy_find(judge, FINDING_FAIL, device,
                     "%s corrupts results: %" PRId64
                     " runs of the %s result check should all give one checksum, and gave %s and %s",
                     device, cvy_json_get_integer(check, "runs", 0), precision,
                     cvy_json_get_string(check, "checksum", "?"), other);
        else if (!passed || !passed->boolean)
            cvy_find(judge, FINDING_FAIL, device,
                     "%s fails the %s result check: its loss is %.6g, and should be %.6g", device, precision,
                     cvy_json_get_number(check, "loss", NAN),
                     cvy_json_get_number(check, "expected_loss", NAN));
    }
}

static void judge_endurance(Judge *judge) {
    const JsonValue *endurance = cvy_json_get(judge->record->json, "endurance");
    const char *error = cvy_json_get_string(endurance, "error", NULL), *first = NULL;
    int64_t events = cvy_json_get_integer(endurance, "throttle_events", 0);
    if (error)
        cvy_find(judge, FINDING_FAIL, "a device, the cooling or the power supply", "the burn-in failed: %s",
                 error);
    if (events > 0)
        cvy_find(judge, FINDING_NOTE, NULL,
                 "the kernel throttled it %" PRId64 " times in the burn-in, for heat or for a CPU quota",
                 events);
    CVY_EACH_IN_LIST (sample, endurance, "samples") {
        const char *checksum = cvy_json_get_string(sample, "checksum", first);
        first = first ? first : checksum;
        if (checksum && strcmp(checksum, first) != 0) {
            cvy_find(judge, FINDING_FAIL, "a processor or a memory module",
                     "it corrupts results under load: after %.0f s of the burn-in the checksum is %s, and "
                     "the first was %s",
                     cvy_json_get_number(sample, "at_seconds", 0), checksum, first);
            break;
        }
    }
}

/* The spread of the case that the burn-in repeats. */
static double spread_of_burn_in(const Record *record) {
    const char *name = cvy_json_get_string(cvy_json_get(record->json, "endurance"), "name", "");
    for (int64_t i = 0; i < record->cases.count; i++)
        if (strcmp(record->cases.items[i].name, name) == 0)
            return fmax(0, record->cases.items[i].spread);
    return 0;
}

/* With one run in each third, any hiccup would look like throttling. */
static void judge_drift(Judge *judge, const Figure *figure, const Peers *own) {
    enum { LEAST_RUNS = 6 };
    int64_t runs = cvy_record_list(cvy_json_get(judge->record->json, "endurance"), "samples")->count;
    if (runs < LEAST_RUNS)
        cvy_find(judge, FINDING_NOTE, NULL,
                 "the burn-in had %" PRId64 " runs, and its drift is judged from %d on; raise --duration",
                 runs, LEAST_RUNS);
    else
        cvy_judge_figure(judge, figure,
                         (Expectation){100, spread_of_burn_in(judge->record),
                                       cvy_peers_scatter(own, figure->name), "its start"});
}

void cvy_judge_alone(Judge *judge, const Subject *subject, const Peers *own) {
    const Record *record = judge->record;
    for (int64_t i = 0; i < record->cases.count; i++)
        if (record->cases.items[i].error)
            cvy_find(judge, FINDING_FAIL, "a device that it ran on", "%s failed: %s",
                     record->cases.items[i].name, record->cases.items[i].error);
    for (int64_t i = 0; i < subject->figures.count; i++) {
        const Figure *figure = &subject->figures.items[i];
        const char *key = figure->quantity->key;
        double devices = judge->rules->expected_devices
                             ? (double)judge->rules->expected_devices
                             : cvy_json_get_number(record->json, "expected_devices", 0);
        if (figure->quantity->weighing == WEIGHED_AS_RATE)
            judge_case(judge, figure, own);
        else if (strcmp(key, "free_processor_time") == 0)
            judge_idleness(judge, figure);
        else if (strcmp(key, "sustained_rate") == 0)
            judge_drift(judge, figure, own);
        else if (strcmp(key, "devices") == 0 && figure->value < devices)
            cvy_find_of_figure(judge, FINDING_FAIL, figure, devices,
                               "so devices are missing: %.0f found, %.0f expected", figure->value, devices);
    }
    if (record->kind != RECORD_NODE)
        return;
    judge_checks(judge);
    judge_endurance(judge);
    cvy_judge_health(judge);
}
