/* What a verdict is made of. */
#pragma once

#include "verdict/hosts.h"
#include "verdict/peers.h"
#include "verdict/requirements.h"

typedef struct {
    const RecordSet *baseline; /* NULL: the median of the records of the same hardware and settings */
    double tolerance;          /* 0.05 */
    int64_t expected_devices, expected_nodes; /* 0 for any number */
    HostList expected_hosts;
    bool expects_fabric;
    RequirementList requirements;
} VerdictRules;

/* From the mildest to the worst. */
typedef enum { FINDING_NOTE, FINDING_PASS, FINDING_INCONCLUSIVE, FINDING_FAIL, OUTCOME_COUNT } Outcome;

typedef struct {
    char name[HOST_NAME_BYTES]; /* first, since it is the key of the search tree */
    Outcome outcome;
    const Record *record; /* its last with timed cases, or NULL */
    bool is_in_fabric;
    double slowest; /* the lowest of its cases' rates over the expected one; NaN if none was compared */
    int64_t first_finding, finding_count;      /* once the verdict is complete */
    uint64_t measured[MOST_REQUIREMENTS / 64]; /* a bit for each requirement that it has a figure for */
} HostVerdict;

typedef struct {
    Outcome outcome;
    HostVerdict *host;
    const Record *record; /* may be NULL */
    char *text;
    char figure[128], part[304]; /* may be empty */
    double measured, expected;   /* may be NaN */
    int64_t order;
} Finding;

/* One figure of one node, over what was expected of it. */
typedef struct {
    const HostVerdict *host;
    char figure[128];
    double ratio;
    Outcome outcome;
} Standing;

/* A zeroed one is empty. */
typedef struct {
    bool is_given;    /* there was something to judge */
    bool is_accepted; /* it passes, or nothing failed on a lone node that no comparison was asked of */
    bool out_of_memory;
    Outcome outcome;
    int64_t counts[OUTCOME_COUNT];  /* of hosts */
    CVY_ARRAY(HostVerdict *) hosts; /* the worst first */
    CVY_ARRAY(Finding) findings;    /* in the order of the hosts, the worst first */
    CVY_ARRAY(Standing) standings;
    void *host_tree;
    HostVerdict spare; /* stands in for a host when memory runs out */
} Verdict;

/* At work on one record, or on one host of a fabric record. */
typedef struct {
    const VerdictRules *rules;
    Verdict *verdict;
    const Record *record;
    HostVerdict *host;
    Outcome outcome; /* the worst so far */
} Judge;

/* Adds the host to the verdict if it is new. */
Judge cvy_judge_begin(const VerdictRules *rules, Verdict *verdict, const Record *record, const char *host);
/* `part` is the likely one, or NULL. */
void cvy_find(Judge *judge, Outcome outcome, const char *part, const char *format, ...) CVY_PRINTF(4);
/* The text follows "NAME is VALUE, ". */
void cvy_find_of_figure(Judge *judge, Outcome outcome, const Figure *figure, double expected,
                        const char *format, ...) CVY_PRINTF(5);

typedef struct {
    double value, spread;
    double scatter;     /* how far below it a healthy node may lie by chance, as a share */
    const char *source; /* "the baseline" */
} Expectation;

/* Finds a figure that falls short: a failure, or inconclusive where its own spread could account for that. */
void cvy_judge_figure(Judge *judge, const Figure *figure, Expectation expected);
/* Whether any requirement applies to it. */
bool cvy_judge_requirements(Judge *judge, const Figure *figure);

const char *cvy_outcome_name(Outcome outcome);
void cvy_verdict_release(Verdict *verdict);
