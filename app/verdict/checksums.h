/* Like devices compute the same bits, so the checksum that most of them gave is the right one. */
#pragma once

#include "verdict/findings.h"

typedef struct {
    uint64_t kind, hash;
    const char *checksum;
    int64_t devices, baseline_devices;
    const Record *record; /* the only one that has it; else NULL */
} Votes;

typedef CVY_ARRAY(Votes) TallyList;

/* Counts the checksums of the records. False when memory runs out. */
bool cvy_checksums_count(const RecordSet *set, bool is_baseline, TallyList *tallies);
void cvy_judge_checksums(Judge *judge, const TallyList *tallies);
