#include "suites/fabric.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sizes.h"
#include "records/records.h"
#include "records/statistics.h"
#include "suites/runs.h"

enum { FIRST_BYTES = 1 << 10, SIZE_FACTOR = 4, REPLAYS = 3, MOST_HEATS = 4 };
#define SUSPECT_SHARE 0.8

typedef struct {
    char host[96];
    int32_t rank;
    bool is_endpoint;
} FabricRank;

typedef struct {
    const FabricSuite *suite;
    FabricRank *ends; /* one rank of each node */
    int count, own;   /* `own` is -1 on a node's other ranks */
    double *gathered; /* a value for each rank */
    double *best;     /* this rank's rate in each round */
    double *links;    /* count x count, on rank 0 */
} Tournament;

/* On a single host every rank stands for a node. */
static convoy_status find_endpoints(Tournament *tournament, convoy_error *err) {
    const convoy_cluster_info *info = convoy_cluster_describe(tournament->suite->cluster);
    char host[65] = "";
    gethostname(host, sizeof host - 1);
    FabricRank mine = {.rank = info->rank, info->local_rank == 0 || info->node_count == 1};
    if (info->node_count == 1)
        snprintf(mine.host, sizeof mine.host, "rank%d@%s", info->rank, host);
    else
        snprintf(mine.host, sizeof mine.host, "%s", host);
    CVY_TRY(convoy_cluster_all_gather(tournament->suite->cluster, &mine, sizeof mine, tournament->ends, err));
    for (int rank = 0; rank < info->size; rank++) {
        if (!tournament->ends[rank].is_endpoint)
            continue;
        tournament->own = rank == info->rank ? tournament->count : tournament->own;
        tournament->ends[tournament->count++] = tournament->ends[rank];
    }
    if (tournament->count > MOST_FABRIC_HOSTS)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "suite fabric takes up to %d nodes; test the cluster in parts", MOST_FABRIC_HOSTS);
    return CONVOY_OK;
}

static convoy_status time_all_reduces(const FabricSuite *suite, JsonWriter *record, convoy_error *err) {
    int ranks = convoy_cluster_describe(suite->cluster)->size;
    for (int64_t step = FIRST_BYTES; step < suite->most_bytes * SIZE_FACTOR; step *= SIZE_FACTOR) {
        int64_t size_bytes = cvy_min(step, suite->most_bytes / 4 * 4);
        double rates[MAX_REPEATS];
        for (int i = 0; i < suite->repeats; i++)
            CVY_TRY(convoy_cluster_measure_all_reduce(suite->cluster, size_bytes, &rates[i], err));
        double rate = cvy_median(rates, suite->repeats), bus_rate = rate * 2 * (ranks - 1) / ranks;
        cvy_note(suite->console, "all-reduce of %s: %.3f GB/s on the bus", cvy_bytes_text(size_bytes).text,
                 bus_rate * 1e-9);
        cvy_json_begin_object(record, NULL);
        cvy_json_put_integer(record, "bytes", size_bytes);
        cvy_json_put_number(record, "seconds", (double)size_bytes / rate);
        cvy_json_put_number(record, "bytes_per_second", rate);
        cvy_json_put_number(record, "bus_bytes_per_second", bus_rate);
        cvy_json_end_object(record);
    }
    return CONVOY_OK;
}

/* A round robin: of an odd number, node i meets node round - i, and one is left over. Of an even number, that
 * one meets the last. -1 for a node that rests. */
static int partner_in_round(int node, int count, int round) {
    int odd = count - 1 + count % 2, left_over = round * ((odd + 1) / 2) % odd;
    return node == odd ? left_over : node != left_over ? (round - node + odd) % odd : count > odd ? odd : -1;
}

/* From the gathered rates. */
static double pair_rate(const Tournament *tournament, int node, int partner) {
    return fmin(tournament->gathered[tournament->ends[node].rank],
                tournament->gathered[tournament->ends[partner].rank]);
}

/* Other traffic only ever slows a link, so its best exchange counts. Collective, even for a rank that does
 * not play. */
static convoy_status play(const Tournament *tournament, int round, bool plays, convoy_error *err) {
    const FabricSuite *suite = tournament->suite;
    int count = tournament->count, partner = plays ? partner_in_round(tournament->own, count, round) : -1;
    double *best = &tournament->best[round], rate;
    for (int i = 0; partner >= 0 && i < suite->repeats; i++) {
        CVY_TRY(convoy_cluster_measure_exchange(suite->cluster, tournament->ends[partner].rank,
                                                suite->link_bytes, &rate, err));
        *best = fmax(*best, rate);
    }
    CVY_TRY(convoy_cluster_all_gather(suite->cluster, best, sizeof *best, tournament->gathered, err));
    for (int node = 0; tournament->links && node < count; node++)
        if ((partner = partner_in_round(node, count, round)) >= 0)
            tournament->links[node * count + partner] = pair_rate(tournament, node, partner);
    return CONVOY_OK;
}

/* Pairs whose routes cross slow each other, though their links are sound. So a round's slow pairs play again
 * in a few heats, while the others rest. */
static convoy_status replay_round(const Tournament *tournament, int round, double floor, convoy_error *err) {
    for (int replay = 0, suspects_before = 0; replay < REPLAYS; replay++) {
        CVY_TRY(play(tournament, round, false, err));
        int suspects = 0, own_turn = -1;
        for (int node = 0; node < tournament->count; node++) {
            int partner = partner_in_round(node, tournament->count, round);
            if (partner < node || pair_rate(tournament, node, partner) >= floor)
                continue;
            own_turn = node == tournament->own || partner == tournament->own ? suspects : own_turn;
            suspects++;
        }
        if (suspects == suspects_before)
            break;
        suspects_before = suspects;
        for (int heat = 0; heat < cvy_min(suspects, MOST_HEATS); heat++)
            CVY_TRY(play(tournament, round, own_turn % MOST_HEATS == heat, err));
    }
    return CONVOY_OK;
}

/* The median, over the nodes, of each one's best link. */
static convoy_status find_sound_rate(const Tournament *tournament, int rounds, double *rate,
                                     convoy_error *err) {
    double best = 0, *gathered = tournament->gathered;
    for (int round = 0; round < rounds; round++)
        best = fmax(best, tournament->best[round]);
    CVY_TRY(convoy_cluster_all_gather(tournament->suite->cluster, &best, sizeof best, gathered, err));
    for (int node = 0; node < tournament->count; node++)
        gathered[node] = gathered[tournament->ends[node].rank];
    *rate = cvy_median(gathered, tournament->count);
    return CONVOY_OK;
}

static convoy_status time_pairs(const Tournament *tournament, int rounds, convoy_error *err) {
    Console *console = tournament->suite->console;
    int pairs = tournament->count / 2;
    Progress progress = cvy_progress_start(console, "round", 0, rounds);
    for (int round = 0; round < rounds; round++) {
        CVY_TRY(play(tournament, round, tournament->own >= 0, err));
        cvy_progress_update(&progress, round + 1, "%d pair%s at once", pairs, pairs == 1 ? "" : "s");
    }
    cvy_progress_end(&progress);
    double sound_rate;
    CVY_TRY(find_sound_rate(tournament, rounds, &sound_rate, err));
    progress = cvy_progress_start(console, "round", 0, rounds);
    for (int round = 0; round < rounds; round++) {
        CVY_TRY(replay_round(tournament, round, SUSPECT_SHARE * sound_rate, err));
        cvy_progress_update(&progress, round + 1, "%s", "any slow pairs again, apart");
    }
    cvy_progress_end(&progress);
    return CONVOY_OK;
}

static void record_links(const Tournament *tournament, JsonWriter *record) {
    cvy_json_begin_array(record, "links");
    for (int node = 0; tournament->links && node < tournament->count; node++) {
        cvy_json_begin_array(record, NULL);
        for (int other = 0; other < node; other++) {
            double rate = tournament->links[node * tournament->count + other];
            cvy_json_put_number(record, NULL, rate > 0 ? round(rate) : NAN);
        }
        cvy_json_end_array(record);
    }
    cvy_json_end_array(record);
}

static convoy_status run_tournament(Tournament *tournament, JsonWriter *record, bool *has_hosts,
                                    convoy_error *err) {
    const FabricSuite *suite = tournament->suite;
    CVY_TRY(find_endpoints(tournament, err));
    int count = tournament->count, rounds = count - 1 + count % 2;
    if (suite->console->rank == 0 &&
        !(tournament->links = calloc((size_t)count * (size_t)count + 1, sizeof(double))))
        return CVY_OUT_OF_MEMORY(err);
    *has_hosts = true;
    cvy_json_begin_array(record, "hosts");
    for (int i = 0; i < count; i++)
        cvy_json_put_string(record, NULL, tournament->ends[i].host);
    cvy_json_end_array(record);

    cvy_json_begin_array(record, "all_reduce");
    convoy_status status = time_all_reduces(suite, record, err);
    cvy_json_end_array(record);
    if (status == CONVOY_OK)
        status = time_pairs(tournament, rounds, err);
    cvy_json_put_integer(record, "rounds", rounds);
    record_links(tournament, record);
    return status;
}

convoy_status cvy_fabric_suite_run(const FabricSuite *suite, JsonWriter *record, bool *has_hosts,
                                   convoy_error *err) {
    size_t ranks = (size_t)convoy_cluster_describe(suite->cluster)->size;
    Tournament tournament = {suite, calloc(ranks, sizeof(FabricRank)), .own = -1,
                             calloc(ranks, sizeof(double)), calloc(ranks, sizeof(double))};
    *has_hosts = false;
    convoy_status status = tournament.ends && tournament.gathered && tournament.best
                               ? run_tournament(&tournament, record, has_hosts, err)
                               : CVY_OUT_OF_MEMORY(err);
    free(tournament.ends);
    free(tournament.gathered);
    free(tournament.best);
    free(tournament.links);
    return status;
}
