#include "records/records.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum { READABLE_FORMAT_VERSION = 1, MOST_CASES = 4096 };

static const struct {
    const char *name, *needed_key;
} kinds[] = {[RECORD_BENCH] = {"bench", "images_per_second"},
             [RECORD_NODE] = {"suite node", "cases"},
             [RECORD_SCALING] = {"suite scaling", "cases"},
             [RECORD_GPIPE] = {"suite gpipe-memory", "experiments"},
             [RECORD_PLAN] = {"plan", "stages"},
             [RECORD_EVAL] = {"eval", "classes"},
             [RECORD_FABRIC] = {"suite fabric", "hosts"},
             [RECORD_PIPELINE] = {"suite pipeline", "pipelines"}};

const JsonValue *cvy_record_list(const JsonValue *object, const char *key) {
    static const JsonValue empty = {.kind = JSON_ARRAY};
    const JsonValue *list = cvy_json_get(object, key);
    return list && list->kind == JSON_ARRAY ? list : &empty;
}

static convoy_status damaged(convoy_error *err, const char *key) {
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "it has no valid \"%s\"", key);
}

/* What a case does not say itself, its record's settings do. */
static const JsonValue *holder(const Record *record, const JsonValue *source, const char *key) {
    return cvy_json_get(source, key) ? source : cvy_json_get(record->json, "config");
}

static void name_case(const Record *record, const JsonValue *source, Case *timed) {
    if (record->kind == RECORD_SCALING)
        snprintf(timed->name, sizeof timed->name,
                 "%s %s batch %" PRId64 " %s%s on %" PRId64 " replicas in %" PRId64 " ranks", timed->strategy,
                 timed->precision, timed->batch, timed->input, timed->no_fuse ? " unfused" : "",
                 timed->replicas, cvy_json_get_integer(source, "ranks", 1));
    else
        snprintf(timed->name, sizeof timed->name, "%s", cvy_json_get_string(source, "name", "bench"));
}

static convoy_status add_case(Record *record, const JsonValue *source, convoy_error *err) {
    const JsonValue *no_fuse = cvy_json_get(holder(record, source, "no_fuse"), "no_fuse");
    const JsonValue *sizes = record->kind == RECORD_BENCH ? cvy_json_get(source, "layout") : source;
    double seconds = cvy_json_get_number(source, "seconds", NAN);
    Case timed = {
        .precision = cvy_json_get_string(holder(record, source, "precision"), "precision", "?"),
        .strategy = cvy_json_get_string(holder(record, source, "variable_update"), "variable_update", "?"),
        .input = cvy_json_get(cvy_json_get(record->json, "config"), "data")
                     ? "real"
                     : cvy_json_get_string(holder(record, source, "fake_location"), "fake_location", "?"),
        .error = cvy_json_get_string(source, "error", NULL),
        .batch = cvy_json_get_integer(holder(record, source, "batch"), "batch", 0),
        .replicas = cvy_json_get_integer(sizes, "replicas", 0),
        .first_device = cvy_json_get_integer(source, "first_device", 0),
        .no_fuse = no_fuse && no_fuse->boolean,
        .rate = cvy_json_get_number(source, "images_per_second", NAN),
        .spread = cvy_json_get_number(source, "spread", NAN),
        .published_rate = cvy_json_get_number(source, "published_images_per_second", NAN),
        .compute_share = cvy_json_get_number(source, "compute_share",
                                             cvy_json_get_number(source, "compute_seconds", NAN) / seconds),
        .communication_share =
            cvy_json_get_number(source, "exposed_communication_share",
                                cvy_json_get_number(source, "exposed_communication_seconds", NAN) / seconds),
        .input_share = cvy_json_get_number(source, "input_wait_share",
                                           cvy_json_get_number(source, "input_wait_seconds", NAN) / seconds)};
    if (!timed.error && !(timed.rate > 0))
        return damaged(err, "images_per_second");
    if (timed.replicas < 1)
        return damaged(err, "replicas");
    name_case(record, source, &timed);
    return CVY_PUSH(record->cases, timed) ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

static convoy_status identify(Record *record, convoy_error *err) {
    const JsonValue *json = record->json;
    int64_t version = cvy_json_get_integer(json, "format_version", 0);
    if (version > READABLE_FORMAT_VERSION)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "its format version %" PRId64 " needs a newer convoy",
                        version);
    if (version < 1)
        return damaged(err, "format_version");
    const char *kind = cvy_json_get_string(json, "kind", "");
    for (int i = 0; i < CVY_COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i].name, kind) != 0)
            continue;
        record->kind = (RecordKind)i;
        if (cvy_json_get(json, kinds[i].needed_key))
            return CONVOY_OK;
        const char *error = cvy_json_get_string(json, "error", NULL);
        return error ? CVY_FAIL(err, CONVOY_ERROR_INPUT, "its run failed: %s", error)
                     : damaged(err, kinds[i].needed_key);
    }
    return CVY_FAIL(err, CONVOY_ERROR_INPUT, "reports have no table for records of the kind '%s'", kind);
}

static convoy_status interpret(Record *record, convoy_error *err) {
    CVY_TRY(identify(record, err));
    const JsonValue *json = record->json, *system = cvy_json_get(json, "system");
    const JsonValue *config = cvy_json_get(json, "config");
    const char *processor = cvy_json_get_string(system, "processor", "?");
    const char *device = cvy_json_get_string(config, "device", "auto");
    bool may_be_gpu = strcmp(device, "auto") == 0 || strcmp(device, "cuda") == 0;
    record->host = cvy_json_get_string(system, "host", record->kind == RECORD_PLAN ? "" : NULL);
    record->model = cvy_json_get_string(config, "model", "?");
    record->hardware =
        may_be_gpu ? cvy_json_get_string(cvy_json_get(system, "facts"), "gpu", processor) : processor;
    if (!record->host)
        return damaged(err, "host");
    if (cvy_record_list(json, "hosts")->count > MOST_FABRIC_HOSTS)
        return damaged(err, "hosts");
    if (record->kind == RECORD_BENCH)
        return add_case(record, json, err);
    const JsonValue *cases = cvy_record_list(json, "cases");
    if (cases->count > MOST_CASES ||
        (cases->count == 0 && strcmp(kinds[record->kind].needed_key, "cases") == 0))
        return damaged(err, "cases");
    for (int64_t i = 0; i < cases->count; i++)
        CVY_TRY(add_case(record, &cases->items[i], err));
    return CONVOY_OK;
}

static bool add_point(Curve *curve, const JsonValue *line, const char *key) {
    Point point = {cvy_json_get_number(line, "step", NAN), cvy_json_get_number(line, key, NAN)};
    return !isfinite(point.x + point.y) || CVY_PUSH(*curve, point);
}

/* A line that does not parse is passed over: the last one of a run that is going on may be half written. */
static convoy_status read_metrics(Record *record, const char *text, convoy_error *err) {
    record->kind = RECORD_METRICS;
    record->host = record->hardware = record->model = "";
    for (size_t length; *text; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        JsonValue *line;
        cvy_json_parse(text, length, &line, NULL);
        const char *event = cvy_json_get_string(line, "event", "");
        bool fits = strcmp(event, "train") != 0 || add_point(&record->training_loss, line, "loss");
        if (strcmp(event, "validation") == 0)
            fits = add_point(&record->validation_loss, line, "loss") &&
                   add_point(&record->validation_top1, line, "top1");
        cvy_json_destroy(line);
        if (!fits)
            return CVY_OUT_OF_MEMORY(err);
    }
    return record->training_loss.count > 0 ? CONVOY_OK : damaged(err, "loss");
}

void cvy_record_release(Record *record) {
    free(record->path);
    cvy_json_destroy(record->json);
    free(record->cases.items);
    free(record->training_loss.items);
    free(record->validation_loss.items);
    free(record->validation_top1.items);
}

static convoy_status read_record(Record *record, const char *text, convoy_error *err) {
    const char *extension = strrchr(record->path, '.');
    if (extension && strcmp(extension, ".jsonl") == 0)
        return read_metrics(record, text, err);
    CVY_TRY(cvy_json_parse(text, strlen(text), &record->json, err));
    return interpret(record, err);
}

convoy_status cvy_records_parse(RecordSet *set, const char *path, const char *text, convoy_error *err) {
    Record record = {.path = strdup(path)};
    convoy_status status = record.path ? read_record(&record, text, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK && !CVY_PUSH(set->records, record))
        status = CVY_OUT_OF_MEMORY(err);
    if (status != CONVOY_OK)
        cvy_record_release(&record);
    return status;
}

void cvy_records_release(RecordSet *set) {
    for (int64_t i = 0; i < set->records.count; i++)
        cvy_record_release(&set->records.items[i]);
    for (int64_t i = 0; i < set->left_out.count; i++)
        free(set->left_out.items[i]);
    for (int64_t i = 0; i < set->seen.count; i++)
        free(set->seen.items[i]);
    free(set->records.items);
    free(set->left_out.items);
    free(set->seen.items);
    *set = (RecordSet){0};
}

bool cvy_cases_form_series(const Case *a, const Case *b) {
    return strcmp(a->precision, b->precision) == 0 && strcmp(a->strategy, b->strategy) == 0 &&
           strcmp(a->input, b->input) == 0 && a->batch == b->batch && a->no_fuse == b->no_fuse &&
           a->first_device == b->first_device;
}

double cvy_case_efficiency(const Record *record, const Case *timed) {
    const Case *base = timed;
    for (int64_t i = 0; i < record->cases.count; i++) {
        const Case *other = &record->cases.items[i];
        if (other->rate > 0 && other->replicas < base->replicas && cvy_cases_form_series(other, timed))
            base = other;
    }
    if (record->kind == RECORD_BENCH)
        return NAN;
    return timed->rate / (double)timed->replicas / (base->rate / (double)base->replicas);
}
