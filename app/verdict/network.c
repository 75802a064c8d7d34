#include "verdict/network.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "records/statistics.h"

/* With so few partners, two bad ones could be most of them, and a node is known by its best link. */
enum { FEW_PARTNERS = 8 };

typedef struct {
    double typical;     /* of its links */
    int64_t slow_links; /* to nodes that are not bad */
    bool is_bad;
} Endpoint;

typedef struct {
    const JsonValue *hosts, *links;
    int64_t count, link_bytes;
    Endpoint *ends;
    double typical, fastest; /* over all nodes */
    double bus_bandwidth;    /* at the best message size */
} NetworkSurvey;

double cvy_link_rate(const JsonValue *links, int64_t a, int64_t b) {
    int64_t row = a > b ? a : b, column = a > b ? b : a;
    const JsonValue *rates = row < links->count ? &links->items[row] : NULL;
    bool exists = rates && rates->kind == JSON_ARRAY && column < row && column < rates->count;
    return exists && rates->items[column].kind == JSON_NUMBER ? rates->items[column].number : NAN;
}

static const char *host_name(const NetworkSurvey *network, int64_t index) {
    return network->hosts->items[index].kind == JSON_STRING ? network->hosts->items[index].string : "?";
}

/* The caller frees `ends`, which is NULL when memory runs out. */
static NetworkSurvey survey(const Record *record) {
    NetworkSurvey network = {cvy_record_list(record->json, "hosts"), cvy_record_list(record->json, "links"),
                             .typical = NAN, .bus_bandwidth = NAN};
    network.link_bytes = cvy_json_get_integer(record->json, "link_bytes", 0);
    int64_t count = network.count = network.hosts->count, known = 0;
    double *rates = calloc(2 * (size_t)count + 1, sizeof *rates), *typicals = rates + count;
    network.ends = rates ? calloc((size_t)count + 1, sizeof *network.ends) : NULL;
    for (int64_t node = 0; network.ends && node < count; node++) {
        int64_t measured = 0;
        for (int64_t other = 0; other < count; other++)
            measured += isfinite(rates[measured] = cvy_link_rate(network.links, node, other));
        double median = cvy_median(rates, measured);
        network.ends[node].typical = measured > 0 && measured <= FEW_PARTNERS ? rates[measured - 1] : median;
        network.fastest = fmax(network.fastest, measured > 0 ? rates[measured - 1] : 0);
        known += isfinite(typicals[known] = network.ends[node].typical);
    }
    if (known > 0 && isfinite(cvy_median(typicals, known)))
        network.typical = typicals[known / 2];
    CVY_EACH_IN_LIST (size, record->json, "all_reduce") {
        network.bus_bandwidth =
            fmax(network.bus_bandwidth, cvy_json_get_number(size, "bus_bytes_per_second", NAN));
    }
    free(rates);
    return network;
}

/* A node is bad if most of its links are slow. Its links then say nothing more of the others. */
static void find_bad_nodes(const NetworkSurvey *network, double floor) {
    Endpoint *ends = network->ends;
    for (int64_t i = 0; i < network->count * network->count; i++)
        ends[i / network->count].slow_links +=
            cvy_link_rate(network->links, i / network->count, i % network->count) < floor;
    for (int64_t left = network->count; left > 0; left--) {
        int64_t worst = -1;
        for (int64_t i = 0; i < network->count; i++)
            if (!ends[i].is_bad && (worst < 0 || ends[i].slow_links > ends[worst].slow_links))
                worst = i;
        if (ends[worst].slow_links < 2 || 2 * ends[worst].slow_links <= left - 1)
            return;
        ends[worst].is_bad = true;
        for (int64_t i = 0; i < network->count; i++)
            ends[i].slow_links -= !ends[i].is_bad && cvy_link_rate(network->links, worst, i) < floor;
    }
}

/* In GB/s. A link is slow if it falls short of what is expected, or of a requirement. */
static double find_floor(const VerdictRules *rules, double expected) {
    const Quantity *quantity = cvy_quantity_find("link_bandwidth");
    double floor = expected * (1 - rules->tolerance - quantity->slack);
    for (int64_t i = 0; i < rules->requirements.count; i++)
        if (rules->requirements.items[i].quantity == quantity &&
            rules->requirements.items[i].relation[0] == '>')
            floor = fmax(floor, rules->requirements.items[i].value);
    return floor;
}

/* Judges the slowest link that the node answers for. True if a requirement covers it. */
static bool judge_links(Judge *judge, const NetworkSurvey *network, int64_t node, Expectation expected) {
    const Endpoint *end = &network->ends[node];
    double floor = 1e9 * find_floor(judge->rules, expected.value);
    int64_t partner = -1;
    for (int64_t i = 0; end->slow_links > 0 && i < network->count; i++) {
        double rate = cvy_link_rate(network->links, node, i);
        if ((end->is_bad || !network->ends[i].is_bad) && isfinite(rate) &&
            (partner < 0 || rate < cvy_link_rate(network->links, node, partner)))
            partner = i;
    }
    Figure figure =
        cvy_figure_make("link_bandwidth", "",
                        1e-9 * (partner < 0 ? end->typical : cvy_link_rate(network->links, node, partner)));
    char source[160];
    if (network->count > 2 && network->fastest < floor) {
        snprintf(figure.part, sizeof figure.part,
                 "the switches, or MPI's transport, since every link is slow");
    } else if (end->is_bad) {
        snprintf(source, sizeof source, "%s, and %d of its links are slow", expected.source,
                 (int)end->slow_links);
        expected.source = source;
    } else if (partner >= 0) {
        snprintf(source, sizeof source, "%s, and its other links are %s", expected.source,
                 end->slow_links > 1 ? "mostly sound" : "sound");
        expected.source = network->count > 2 ? source : expected.source;
        snprintf(figure.name, sizeof figure.name, "link to %s", host_name(network, partner));
        snprintf(figure.part, sizeof figure.part, "the link between %s and %s",
                 host_name(network, node < partner ? node : partner),
                 host_name(network, node < partner ? partner : node));
    }
    if (partner >= 0 || end->typical >= floor)
        cvy_judge_figure(judge, &figure, expected);
    return isfinite(figure.value) && cvy_judge_requirements(judge, &figure);
}

/* The last such record of the baseline; its rates are NaN where there is none. */
static NetworkSurvey survey_baseline(const RecordSet *baseline) {
    NetworkSurvey network = {.typical = NAN, .bus_bandwidth = NAN};
    for (const Record *record = NULL; baseline && cvy_records_next(baseline, &record);)
        if (record->kind == RECORD_FABRIC) {
            network = survey(record);
            free(network.ends);
        }
    return network;
}

/* The failure's message names the rank's host: "rank 3 on g04 has been silent". */
static bool is_blamed(const char *error, const char *host) {
    char blamed[HOST_NAME_BYTES] = "";
    const char *rank = strstr(error, "rank ");
    return rank && sscanf(rank, "rank %*d on %127s", blamed) == 1 && cvy_host_order(blamed, host) == 0;
}

static void judge_test(const VerdictRules *rules, Verdict *verdict, const Record *record) {
    NetworkSurvey network = survey(record), baseline = survey_baseline(rules->baseline);
    verdict->out_of_memory |= !network.ends;
    if (!network.ends)
        return;
    const char *error = cvy_json_get_string(record->json, "interrupted", NULL);
    bool sizes_differ = isfinite(baseline.typical) && baseline.link_bytes != network.link_bytes;
    bool has_baseline = isfinite(baseline.typical) && !sizes_differ, has_slow_link = false;
    Expectation expected = {1e-9 * (has_baseline ? baseline.typical : network.typical),
                            .source = has_baseline ? "the baseline" : "the median link"};
    Figure bus = cvy_figure_make("bus_bandwidth", "", 1e-9 * network.bus_bandwidth);
    find_bad_nodes(&network, 1e9 * find_floor(rules, expected.value));
    for (int64_t node = 0; node < network.count; node++)
        has_slow_link |= network.ends[node].slow_links > 0;

    for (int64_t node = 0; node < network.count; node++) {
        Judge judge = cvy_judge_begin(rules, verdict, record, host_name(&network, node));
        Figure link = cvy_figure_make("link_bandwidth", "", 1e-9 * network.ends[node].typical);
        if (error && judge.host->is_in_fabric && !is_blamed(error, judge.host->name))
            continue;
        judge.host->is_in_fabric = true;
        bool is_required = judge_links(&judge, &network, node, expected);
        /* One slow link slows everyone's all-reduce, which then says nothing of a sound node. */
        if (isfinite(bus.value) && (!has_slow_link || network.ends[node].slow_links > 0))
            is_required |= cvy_judge_requirements(&judge, &bus);
        if (has_baseline && baseline.count == network.count && !has_slow_link)
            cvy_judge_figure(&judge, &bus,
                             (Expectation){1e-9 * baseline.bus_bandwidth, .source = "the baseline"});
        if (error)
            cvy_find(&judge, is_blamed(error, judge.host->name) ? FINDING_FAIL : FINDING_INCONCLUSIVE,
                     "the node, or its network port", "the network test was cut short: %s", error);
        else if (!isfinite(link.value))
            cvy_find(&judge, FINDING_INCONCLUSIVE, NULL, "none of its links was measured");
        else if (sizes_differ)
            cvy_find(&judge, FINDING_INCONCLUSIVE, NULL,
                     "its links are not compared with the baseline: --link-bytes is %lld here and %lld there",
                     (long long)network.link_bytes, (long long)baseline.link_bytes);
        else if (network.count < 3 && !has_baseline && !is_required)
            cvy_find_of_figure(&judge, FINDING_INCONCLUSIVE, &link, NAN,
                               "with no other link to compare it with; give a --baseline, or --require "
                               "'link_bandwidth>=VALUE'");
        else if (judge.outcome < FINDING_PASS)
            cvy_find_of_figure(&judge, FINDING_PASS, &link, expected.value, "and no link of its own is slow");
    }
    free(network.ends);
}

/* A test that was cut short casts no doubt on the bystanders of one that was completed. */
bool cvy_judge_network(const VerdictRules *rules, Verdict *verdict, const RecordSet *set) {
    bool has_whole_test = false;
    for (int is_cut_short = 0; is_cut_short < 2; is_cut_short++)
        for (const Record *record = NULL; cvy_records_next(set, &record);)
            if (record->kind == RECORD_FABRIC &&
                !cvy_json_get(record->json, "interrupted") == !is_cut_short) {
                judge_test(rules, verdict, record);
                has_whole_test |= !is_cut_short;
            }
    return has_whole_test;
}
