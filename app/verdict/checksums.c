#include "verdict/checksums.h"

#include <inttypes.h>
#include <string.h>

#include "base/random.h"

/* A device that disagrees with itself has failed already, and has no vote. */
static bool read_vote(const JsonValue *check, Votes *vote) {
    const char *kind = cvy_json_get_string(check, "like", NULL),
               *checksum = cvy_json_get_string(check, "checksum", NULL);
    if (!kind || !checksum || cvy_json_get(check, "other_checksum"))
        return false;
    *vote = (Votes){cvy_hash(0, kind, strlen(kind)), cvy_hash(0, checksum, strlen(checksum)), checksum};
    return true;
}

static Votes *find_tally(const TallyList *tallies, const Votes *vote) {
    for (int64_t i = 0; i < tallies->count; i++)
        if (tallies->items[i].kind == vote->kind && tallies->items[i].hash == vote->hash)
            return &tallies->items[i];
    return NULL;
}

bool cvy_checksums_count(const RecordSet *set, bool is_baseline, TallyList *tallies) {
    for (const Record *record = NULL; cvy_records_next(set, &record);)
        CVY_EACH_IN_LIST (check, record->json, "checks") {
            Votes vote;
            if (!read_vote(check, &vote))
                continue;
            vote.record = record;
            if (!find_tally(tallies, &vote) && !CVY_PUSH(*tallies, vote))
                return false;
            Votes *tally = find_tally(tallies, &vote);
            ++*(is_baseline ? &tally->baseline_devices : &tally->devices);
            tally->record = tally->record == record ? record : NULL;
        }
    return true;
}

/* The baseline's word comes first. */
static int64_t lead(const Votes *a, const Votes *b) {
    return a->baseline_devices != b->baseline_devices ? a->baseline_devices - b->baseline_devices
                                                      : a->devices - b->devices;
}

void cvy_judge_checksums(Judge *judge, const TallyList *tallies) {
    CVY_EACH_IN_LIST (check, judge->record->json, "checks") {
        Votes vote;
        const Votes *own = read_vote(check, &vote) ? find_tally(tallies, &vote) : NULL, *rival = NULL;
        for (int64_t i = 0; own && i < tallies->count; i++) {
            const Votes *other = &tallies->items[i];
            if (other != own && other->kind == own->kind && (!rival || lead(other, rival) > 0))
                rival = other;
        }
        const char *device = cvy_json_get_string(check, "device", "?"),
                   *precision = cvy_json_get_string(check, "precision", "?");
        if (rival && lead(rival, own) > 0)
            cvy_find(
                judge, FINDING_FAIL, device,
                "%s corrupts results: its %s checksum is %s, against the %s of %" PRId64 " like device%s",
                device, precision, own->checksum, rival->checksum, rival->devices + rival->baseline_devices,
                rival->devices + rival->baseline_devices == 1 ? "" : "s");
        else if (rival && lead(rival, own) == 0)
            cvy_find(judge, own->record && own->record == rival->record ? FINDING_FAIL : FINDING_INCONCLUSIVE,
                     "this device or its like",
                     "the %s checksum of %s is %s, and as many like devices give %s; a third, or a "
                     "--baseline, would tell which corrupts results",
                     precision, device, own->checksum, rival->checksum);
    }
}
