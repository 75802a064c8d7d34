/* Result records read back from files, with the timed cases of all kinds in one shape. */
#pragma once

#include "io/json.h"

/* The links of more would not fit the limit on the values of a JSON file. */
enum { MOST_FABRIC_HOSTS = 2800 };

typedef enum {
    RECORD_BENCH,
    RECORD_NODE,
    RECORD_SCALING,
    RECORD_GPIPE,
    RECORD_PLAN,
    RECORD_EVAL,
    RECORD_FABRIC,
    RECORD_PIPELINE,
    RECORD_METRICS /* a training run's metrics.jsonl */
} RecordKind;

/* Strings belong to the record. Numbers are NaN where unknown. */
typedef struct {
    char name[128]; /* the same in records of the same settings */
    const char *precision, *strategy, *input;
    const char *error; /* or NULL */
    int64_t batch, replicas, first_device;
    bool no_fuse;
    double rate, spread, published_rate;
    double compute_share, communication_share, input_share;
} Case;

typedef struct {
    double x, y;
} Point;

typedef CVY_ARRAY(Point) Curve;

typedef struct {
    RecordKind kind;
    char *path;
    JsonValue *json;
    const char *host, *hardware, *model;
    CVY_ARRAY(Case) cases;
    Curve training_loss, validation_loss, validation_top1; /* by step */
} Record;

typedef struct {
    CVY_ARRAY(Record) records;
    CVY_ARRAY(char *) left_out; /* a line for each file that is no usable record */
    CVY_ARRAY(char *) seen;     /* real paths, so that no file counts twice */
} RecordSet;

/* Adds a file, or every *.json and metrics.jsonl below a folder. Only a path that is missing is an error. */
convoy_status cvy_records_load(RecordSet *set, const char *path, convoy_error *err);
/* Adds one record from its text. CONVOY_ERROR_INPUT says what is wrong with it. */
convoy_status cvy_records_parse(RecordSet *set, const char *path, const char *text, convoy_error *err);
convoy_status cvy_records_leave_out(RecordSet *set, const char *path, const char *reason, convoy_error *err);
void cvy_record_release(Record *record);
void cvy_records_release(RecordSet *set);

/* Moves *record, which starts as NULL, to the next one. False after the last. */
static inline bool cvy_records_next(const RecordSet *set, const Record **record) {
    int64_t index = *record ? *record - set->records.items + 1 : 0;
    if (index < set->records.count)
        *record = &set->records.items[index];
    return index < set->records.count;
}

/* The member if it is an array, else an empty one. */
const JsonValue *cvy_record_list(const JsonValue *object, const char *key);
/* Heads a loop over its items. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name */
#define CVY_EACH_IN_LIST(item, object, key)                                                                  \
    for (const JsonValue *item##_list = cvy_record_list(object, key), *item = item##_list->items;            \
         item && item < item##_list->items + item##_list->count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* NOLINTEND(bugprone-macro-parentheses) */
/* The rate of one replica, over that of the record's smallest case of the same settings; NaN for a bench. */
double cvy_case_efficiency(const Record *record, const Case *timed);
/* Whether they differ only in size. */
bool cvy_cases_form_series(const Case *a, const Case *b);
