#include "report/peers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "records/statistics.h"

static bool same_value(const JsonValue *a, const JsonValue *b) {
    if (!a || !b)
        return a == b;
    if (a->kind != b->kind || a->count != b->count || a->boolean != b->boolean || a->number != b->number)
        return false;
    for (int64_t i = 0; i < a->count; i++)
        if (!same_value(&a->items[i], &b->items[i]))
            return false;
    return a->kind != JSON_STRING || strcmp(a->string, b->string) == 0;
}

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
    const JsonValue *a = cvy_json_get(here, key), *b = cvy_json_get(there, key);
    if (same_value(a, b))
        return;
    char a_text[96], b_text[96];
    describe_value(a, a_text, sizeof a_text);
    describe_value(b, b_text, sizeof b_text);
    size_t used = strlen(found->text);
    snprintf(found->text + used, sizeof found->text - used, "%s%s is %s here and %s there", used ? "; " : "",
             key, a_text, b_text);
}

static void compare_objects(const JsonValue *here, const JsonValue *there, bool (*counts)(const char *key),
                            Difference *found) {
    for (int64_t i = 0; here && here->kind == JSON_OBJECT && i < here->count; i++)
        if (counts(here->items[i].key))
            compare_member(here, there, here->items[i].key, found);
    for (int64_t i = 0; there && there->kind == JSON_OBJECT && i < there->count; i++)
        if (counts(there->items[i].key) && !cvy_json_get(here, there->items[i].key))
            compare_member(here, there, there->items[i].key, found);
}

static bool is_setting(const char *key) {
    static const char *const incidental[] = {"gpu",    "timeout", "memory_limit", "data",
                                             "labels", "weights", "settings",     "trace"};
    for (int i = 0; i < CVY_COUNT_OF(incidental); i++)
        if (strcmp(incidental[i], key) == 0)
            return false;
    return true;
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

static bool is_lasting_fact(const char *key) {
    return !strstr(key, "clock") && !strstr(key, "power");
}

Difference cvy_versions_difference(const Record *here, const Record *there) {
    Difference found = {""};
    const JsonValue *a = cvy_json_get(here->json, "system"), *b = cvy_json_get(there->json, "system");
    compare_member(here->json, there->json, "convoy_version", &found);
    compare_member(a, b, "os", &found);
    compare_member(a, b, "cores", &found);
    compare_member(a, b, "mpi_library", &found);
    compare_objects(cvy_json_get(a, "facts"), cvy_json_get(b, "facts"), is_lasting_fact, &found);
    return found;
}

bool cvy_peers_admit(const Peers *peers, const Record *record) {
    return peers->first->kind == record->kind && strcmp(peers->first->hardware, record->hardware) == 0 &&
           !cvy_settings_difference(record, peers->first).text[0];
}

const Typical *cvy_peers_figure(const Peers *peers, const char *name, bool is_probe) {
    for (int64_t i = 0; i < peers->figures.count; i++)
        if (peers->figures.items[i].is_probe == is_probe && strcmp(peers->figures.items[i].name, name) == 0)
            return &peers->figures.items[i];
    return NULL;
}

static bool add_figure(Peers *peers, const char *name, bool is_probe, double value, double spread) {
    if (!(value > 0))
        return true;
    const Typical *known = cvy_peers_figure(peers, name, is_probe);
    int64_t index = known ? known - peers->figures.items : peers->figures.count;
    if (!known && !CVY_PUSH(peers->figures, (Typical){name, is_probe}))
        return false;
    Typical *figure = &peers->figures.items[index];
    return CVY_PUSH(figure->values, value) && CVY_PUSH(figure->spreads, fmax(0, spread));
}

static bool add_record(PeerGroups *groups, const Record *record) {
    int64_t index = 0;
    while (index < groups->count && !cvy_peers_admit(&groups->items[index], record))
        index++;
    if (index == groups->count && !CVY_PUSH(*groups, (Peers){record}))
        return false;
    Peers *peers = &groups->items[index];
    peers->size++;
    peers->has_several_hosts |= strcmp(peers->first->host, record->host) != 0;
    bool fits = true;
    for (int64_t i = 0; fits && i < record->cases.count; i++) {
        const Case *timed = &record->cases.items[i];
        fits = add_figure(peers, timed->name, false, timed->rate, timed->spread);
    }
    const JsonValue *probes = cvy_record_list(record->json, "probes");
    for (int64_t i = 0; fits && i < probes->count; i++)
        fits = add_figure(peers, cvy_json_get_string(&probes->items[i], "name", ""), true,
                          cvy_json_get_number(&probes->items[i], "value", 0), 0);
    return fits;
}

convoy_status cvy_peers_group(const RecordSet *set, PeerGroups *groups, convoy_error *err) {
    for (int64_t i = 0; i < set->records.count; i++)
        if (set->records.items[i].cases.count > 0 && !add_record(groups, &set->records.items[i]))
            return CVY_OUT_OF_MEMORY(err);
    for (int64_t group = 0; group < groups->count; group++)
        for (int64_t i = 0; i < groups->items[group].figures.count; i++) {
            Typical *figure = &groups->items[group].figures.items[i];
            figure->median = cvy_median(figure->values.items, figure->values.count);
            figure->spread = cvy_median(figure->spreads.items, figure->spreads.count);
        }
    return CONVOY_OK;
}

void cvy_peers_release(PeerGroups *groups) {
    for (int64_t group = 0; group < groups->count; group++) {
        Peers *peers = &groups->items[group];
        for (int64_t i = 0; i < peers->figures.count; i++) {
            free(peers->figures.items[i].values.items);
            free(peers->figures.items[i].spreads.items);
        }
        free(peers->figures.items);
    }
    free(groups->items);
}
