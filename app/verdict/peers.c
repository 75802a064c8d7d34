#include "verdict/peers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/sizes.h"
#include "convoy/options.h"
#include "records/statistics.h"

static void describe_value(const JsonValue *value, char *text, size_t size) {
    JsonWriter writer = {0};
    cvy_json_put_value(&writer, NULL, value);
    snprintf(text, size, "%s",
             !value                       ? "unset"
             : value->kind == JSON_STRING ? value->string
             : writer.failed              ? "?"
                                          : writer.text.items);
    cvy_json_discard(&writer);
}

static void compare_member(const JsonValue *here, const JsonValue *there, const char *key,
                           Difference *found) {
    char a[96], b[96];
    describe_value(cvy_json_get(here, key), a, sizeof a);
    describe_value(cvy_json_get(there, key), b, sizeof b);
    size_t used = strlen(found->text);
    if (strcmp(a, b) != 0)
        snprintf(found->text + used, sizeof found->text - used, "%s%s is %s here and %s there",
                 used ? "; " : "", key, a, b);
}

/* Over the members that count on either side. */
static void compare_objects(const JsonValue *here, const JsonValue *there,
                            bool (*counts)(const JsonValue *member), Difference *found) {
    for (int64_t i = 0; here && here->kind == JSON_OBJECT && i < here->count; i++)
        if (counts(&here->items[i]))
            compare_member(here, there, here->items[i].key, found);
    for (int64_t i = 0; there && there->kind == JSON_OBJECT && i < there->count; i++) {
        const JsonValue *twin = cvy_json_get(here, there->items[i].key);
        if (counts(&there->items[i]) && !(twin && counts(twin)))
            compare_member(here, there, there->items[i].key, found);
    }
}

/* A default is no setting, so that records of a version that lacked the option can still be compared. */
static bool is_setting(const JsonValue *member) {
    static const char *const incidental[] = {"gpu",    "timeout", "memory_limit", "data",
                                             "labels", "weights", "settings",     "trace"};
    for (int i = 0; i < CVY_COUNT_OF(incidental); i++)
        if (strcmp(incidental[i], member->key) == 0)
            return false;
    const convoy_option *option = convoy_option_find(member->key);
    if (!option || !option->default_value)
        return true;
    char text[96];
    describe_value(member, text, sizeof text);
    return member->kind == JSON_NUMBER ? member->number != strtod(option->default_value, NULL)
                                       : strcmp(text, option->default_value) != 0;
}

Difference cvy_settings_difference(const Record *here, const Record *there) {
    Difference found = {""};
    compare_objects(cvy_json_get(here->json, "config"), cvy_json_get(there->json, "config"), is_setting,
                    &found);
    compare_member(here->json, there->json, "input", &found);
    compare_member(here->json, there->json, "cpu_devices", &found);
    compare_member(cvy_json_get(here->json, "system"), cvy_json_get(there->json, "system"), "ranks", &found);
    return found;
}

static uint64_t hash_member(const JsonValue *object, const char *key) {
    char text[96];
    describe_value(cvy_json_get(object, key), text, sizeof text);
    return cvy_hash(cvy_hash(0, key, strlen(key)), text, strlen(text));
}

/* Equal where cvy_settings_difference is empty. */
static uint64_t hash_settings(const JsonValue *json) {
    const JsonValue *config = cvy_json_get(json, "config");
    uint64_t sum = hash_member(json, "input") + hash_member(json, "cpu_devices") +
                   hash_member(cvy_json_get(json, "system"), "ranks");
    for (int64_t i = 0; config && config->kind == JSON_OBJECT && i < config->count; i++)
        sum += is_setting(&config->items[i]) ? hash_member(config, config->items[i].key) : 0;
    return sum;
}

/* Facts about a GPU are figures, or readings of the moment. */
static bool is_version(const JsonValue *fact) {
    return strncmp(fact->key, "gpu", 3) != 0;
}

Difference cvy_versions_difference(const Record *here, const Record *there) {
    Difference found = {""};
    const JsonValue *a = cvy_json_get(here->json, "system"), *b = cvy_json_get(there->json, "system");
    compare_member(here->json, there->json, "convoy_version", &found);
    compare_member(a, b, "os", &found);
    compare_member(a, b, "mpi_library", &found);
    compare_objects(cvy_json_get(a, "facts"), cvy_json_get(b, "facts"), is_version, &found);
    return found;
}

const Typical *cvy_peers_figure(const Peers *peers, const char *name) {
    for (int64_t i = 0; peers && i < peers->figures.count; i++)
        if (strcmp(peers->figures.items[i].members.items[0]->name, name) == 0)
            return &peers->figures.items[i];
    return NULL;
}

static bool add_figure(Peers *peers, const Figure *figure) {
    const Typical *known = cvy_peers_figure(peers, figure->name);
    int64_t index = known ? known - peers->figures.items : peers->figures.count;
    return (known || CVY_PUSH(peers->figures, (Typical){0})) &&
           CVY_PUSH(peers->figures.items[index].members, figure);
}

static bool admits(const Peers *peers, const Subject *subject) {
    const Record *first = peers->first->record;
    return peers->first->settings == subject->settings && first->kind == subject->record->kind &&
           strcmp(first->hardware, subject->record->hardware) == 0;
}

static bool add_subject(Fleet *fleet, Subject *subject) {
    while (subject->group < fleet->groups.count && !admits(&fleet->groups.items[subject->group], subject))
        subject->group++;
    if (subject->group == fleet->groups.count && !CVY_PUSH(fleet->groups, (Peers){subject}))
        return false;
    Peers *peers = &fleet->groups.items[subject->group];
    peers->size++;
    peers->has_several_hosts |= strcmp(peers->first->record->host, subject->record->host) != 0;
    bool fits = cvy_figures_read(subject->record, &subject->figures);
    for (int64_t i = 0; fits && i < subject->figures.count; i++)
        fits = add_figure(peers, &subject->figures.items[i]);
    return fits;
}

static int lower_first(const void *left, const void *right) {
    double a = (*(const Figure *const *)left)->value, b = (*(const Figure *const *)right)->value;
    return (a > b) - (a < b);
}

/* A fault makes a figure lower, so of two in the middle the higher is the typical one. */
static void summarize(Typical *typical, double *scratch) {
    const Figure **members = typical->members.items;
    int64_t count = typical->members.count, longest = 0;
    qsort(members, (size_t)count, sizeof(const Figure *), lower_first);
    typical->figure = members[count / 2];
    for (int64_t i = 0, run = 0; typical->figure->text && i < count; i++) {
        run = i > 0 && members[i]->value == members[i - 1]->value ? run + 1 : 1;
        if (run >= longest)
            longest = run, typical->figure = members[i];
    }
    for (int64_t i = 0; i < count; i++)
        scratch[i] = members[i]->spread;
    typical->spread = cvy_median(scratch, count);
    for (int64_t i = 0; i < count; i++)
        scratch[i] = fabs(members[i]->value - typical->figure->value);
    typical->deviation = 1.4826 * cvy_median(scratch, count) / typical->figure->value;
}

convoy_status cvy_fleet_gather(const RecordSet *set, Fleet *fleet, convoy_error *err) {
    bool fits = true;
    for (const Record *record = NULL; fits && cvy_records_next(set, &record);)
        fits = record->cases.count == 0 ||
               CVY_PUSH(fleet->subjects, (Subject){record, hash_settings(record->json)});
    for (int64_t i = 0; fits && i < fleet->subjects.count; i++)
        fits = add_subject(fleet, &fleet->subjects.items[i]);
    CVY_ARRAY(double) scratch = {0};
    for (int64_t group = 0; fits && group < fleet->groups.count; group++)
        for (int64_t i = 0; fits && i < fleet->groups.items[group].figures.count; i++) {
            Typical *typical = &fleet->groups.items[group].figures.items[i];
            if ((fits = CVY_RESERVE(scratch, typical->members.count)))
                summarize(typical, scratch.items);
        }
    free(scratch.items);
    return fits ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
}

void cvy_fleet_release(Fleet *fleet) {
    for (int64_t group = 0; group < fleet->groups.count; group++) {
        for (int64_t i = 0; i < fleet->groups.items[group].figures.count; i++)
            free(fleet->groups.items[group].figures.items[i].members.items);
        free(fleet->groups.items[group].figures.items);
    }
    for (int64_t i = 0; i < fleet->subjects.count; i++)
        free(fleet->subjects.items[i].figures.items);
    free(fleet->groups.items);
    free(fleet->subjects.items);
}
