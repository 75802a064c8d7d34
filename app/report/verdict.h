/* Says whether nodes perform as they should: against a baseline, or against the median of their kind. */
#pragma once

#include "records/records.h"

typedef struct {
    const RecordSet *baseline;  /* NULL: the median of the records of the same hardware and settings */
    double tolerance;           /* 0.05 */
    int64_t expected_devices;   /* 0 for any number */
    const char *expected_hosts; /* separated by commas, or NULL */
} VerdictRules;

typedef enum { FINDING_PASS, FINDING_NOTE, FINDING_FAIL } Outcome;

typedef struct {
    Outcome outcome;
    const Record *record; /* NULL for a host that has none */
    char host[128];
    char text[1280];
} Finding;

typedef struct {
    bool is_given; /* there was something to judge */
    bool failed, out_of_memory;
    CVY_ARRAY(Finding) findings;
} Verdict;

/* The caller frees verdict->findings.items, even on failure. */
convoy_status cvy_verdict_judge(const RecordSet *set, const VerdictRules *rules, Verdict *verdict,
                                convoy_error *err);
/* Adds "verdict" to an open object. */
void cvy_verdict_record(JsonWriter *record, const Verdict *verdict);
const char *cvy_outcome_name(Outcome outcome);
