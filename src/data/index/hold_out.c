/* Moving a share of each class into a validation set. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "data/index/permutation.h"
#include "data/index/set.h"

typedef struct {
    int64_t size, seen;
} ClassTally;

typedef struct {
    convoy_dataset *dataset;
    double fraction;
    uint64_t seed;
    ClassTally *tallies;
    bool *is_held; /* by sample */
} Sharing;

/* Each side keeps at least one image of every class that has two. */
static void choose_by_count(const Sharing *sharing) {
    const convoy_dataset *dataset = sharing->dataset;
    for (int64_t i = 0; i < dataset->samples.count; i++) {
        const char *name = dataset->classes.items[dataset->samples.items[i].label];
        ClassTally *tally = &sharing->tallies[dataset->samples.items[i].label];
        int64_t share =
            cvy_min(cvy_max(llround((double)tally->size * sharing->fraction), 1), tally->size - 1);
        uint64_t key = cvy_hash(cvy_hash(0, &sharing->seed, sizeof sharing->seed), name, strlen(name));
        sharing->is_held[i] = cvy_permute(key, tally->size, tally->seen++) < share;
    }
}

/* How many parts of a path lead up to and through its first folder of that name; 0 without one. */
static int parts_through(const char *path, const char *folder) {
    int parts = 1;
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1, parts++)
        if ((size_t)(slash - path) == strlen(folder) && strncmp(path, folder, strlen(folder)) == 0)
            return parts;
    return 0;
}

/* The part of a sample's path that stays when the set is moved, packed or converted to another format. */
static char *key_of(const convoy_dataset *dataset, const Entry *sample) {
    const char *name = cvy_entry_name(&dataset->store->listing, sample);
    int slashes = 0;
    for (const char *at = name; *at; at++)
        slashes += *at == '/';
    /* A table over class folders must hold out what the folders themselves do. */
    bool is_table = strcmp(dataset->format, "table") == 0;
    int skipped = is_table ? parts_through(name, dataset->classes.items[sample->label]) : 0;
    if (!skipped)
        skipped = dataset->key_parts ? slashes + 1 - dataset->key_parts : dataset->key_skipped_parts;
    for (; skipped > 0; skipped--)
        name = strchr(name, '/') + 1;
    char *key = cvy_compose(name);
    if (key && cvy_image_has_extension(key))
        *strrchr(key, '.') = '\0';
    return key;
}

/* A place in [0, 1) that depends on the seed and the sample's key alone. The key's last number moves it on in
 * steps of the golden ratio, so that any run of numbered files is shared out almost exactly, where chance
 * would leave small classes lopsided. Stored splits rest on this: it must never change. */
static double place_of(const Sharing *sharing, int64_t sample) {
    const Entry *entry = &sharing->dataset->samples.items[sample];
    char *key = key_of(sharing->dataset, entry);
    const char *text = key ? key : "";
    size_t end = strlen(text), begin;
    while (end > 0 && (text[end - 1] < '0' || text[end - 1] > '9'))
        end--;
    for (begin = end; begin > 0 && end - begin < 18 && text[begin - 1] >= '0' && text[begin - 1] <= '9';)
        begin--;
    uint64_t number = begin < end ? strtoull(text + begin, NULL, 10) : 0;
    if (sharing->dataset->store->listing.raw.channels) /* no names, and classes that may take turns */
        number = cvy_hash(sharing->seed, &entry->offset, sizeof entry->offset);
    uint64_t start = cvy_hash(cvy_hash(sharing->seed, text, begin), text + end, strlen(text + end));
    free(key);
    return (double)((start + number * 0x9e3779b97f4a7c15u) >> 11) * 0x1p-53;
}

/* Only two things move an image from the side that its name gives it: its class would have nothing to train
 * on, or nothing at all would be held out. */
static void choose_by_name(const Sharing *sharing) {
    const convoy_dataset *dataset = sharing->dataset;
    int64_t held = 0, nearest = 0, unscored = 0, first_unscored = 0;
    double nearest_place = 2;
    for (int64_t i = 0; i < dataset->samples.count; i++) {
        ClassTally *tally = &sharing->tallies[dataset->samples.items[i].label];
        double place = place_of(sharing, i);
        sharing->is_held[i] = place < sharing->fraction && tally->seen + 1 < tally->size;
        tally->seen += sharing->is_held[i];
        held += sharing->is_held[i];
        if (place < nearest_place && tally->size > 1)
            nearest_place = place, nearest = i;
    }
    if (held == 0) {
        sharing->is_held[nearest] = true;
        sharing->tallies[dataset->samples.items[nearest].label].seen++;
    }
    for (int64_t label = dataset->classes.count - 1; label >= 0; label--)
        if (sharing->tallies[label].size > 0 && sharing->tallies[label].seen == 0)
            unscored++, first_unscored = label;
    if (unscored > 0)
        cvy_log(&dataset->logger, CONVOY_LOG_WARNING,
                "no image of %" PRId64 " small class%s, such as '%s', falls in the validation split",
                unscored, unscored == 1 ? "" : "es", dataset->classes.items[first_unscored]);
}

static convoy_status move_share(const Sharing *sharing, void (*choose)(const Sharing *), convoy_dataset *part,
                                convoy_error *err) {
    convoy_dataset *dataset = sharing->dataset;
    Entries *samples = &dataset->samples;
    bool can_spare = false;
    for (int64_t i = 0; i < samples->count; i++)
        can_spare |= ++sharing->tallies[samples->items[i].label].size > 1;
    if (!can_spare)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "`val-split` needs a class with two images or more; give `val` instead");
    CVY_TRY(cvy_class_names_copy(&part->classes, (const char *const *)dataset->classes.items,
                                 dataset->classes.count, false, err));
    part->format = dataset->format;
    part->numbered = dataset->numbered;
    part->key_parts = dataset->key_parts;
    part->key_skipped_parts = dataset->key_skipped_parts;
    part->failures = calloc((size_t)samples->count, sizeof *part->failures);
    if (!part->failures || !CVY_RESERVE(part->samples, samples->count))
        return CVY_OUT_OF_MEMORY(err);
    choose(sharing);
    int64_t kept = 0;
    for (int64_t i = 0; i < samples->count; i++) {
        convoy_dataset *owner = sharing->is_held[i] ? part : dataset;
        int64_t place = sharing->is_held[i] ? part->samples.count++ : kept++;
        owner->samples.items[place] = samples->items[i];
        if (dataset->failures[i]) {
            owner->failures[place] = atomic_exchange(&dataset->failures[i], NULL);
            dataset->failure_count--;
            owner->failure_count++;
        }
    }
    samples->count = kept;
    cvy_dataset_refresh_fingerprint(dataset);
    cvy_dataset_refresh_fingerprint(part);
    cvy_log(&dataset->logger, CONVOY_LOG_INFO, "%" PRId64 " of them are held out for validation",
            part->samples.count);
    return CONVOY_OK;
}

static convoy_status hold_out(Sharing sharing, void (*choose)(const Sharing *), convoy_dataset **held_out,
                              convoy_error *err) {
    convoy_dataset *dataset = sharing.dataset, *part;
    *held_out = NULL;
    if (!(sharing.fraction > 0 && sharing.fraction < 1))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`val-split` is %g; give a fraction between 0 and 1, such as 0.2", sharing.fraction);
    if (dataset->classes.count == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "images without classes cannot be split by class");
    CVY_TRY(cvy_dataset_create(dataset->store, &dataset->logger, &part, err));
    sharing.tallies = calloc((size_t)dataset->classes.count, sizeof *sharing.tallies);
    sharing.is_held = calloc((size_t)dataset->samples.count, sizeof *sharing.is_held);
    convoy_status status =
        sharing.tallies && sharing.is_held ? move_share(&sharing, choose, part, err) : CVY_OUT_OF_MEMORY(err);
    free(sharing.tallies);
    free(sharing.is_held);
    if (status == CONVOY_OK)
        *held_out = part;
    else
        convoy_dataset_destroy(part);
    return status;
}

convoy_status convoy_dataset_hold_out(convoy_dataset *dataset, double fraction, uint64_t seed,
                                      convoy_dataset **held_out, convoy_error *err) {
    return hold_out((Sharing){dataset, fraction, seed}, choose_by_count, held_out, err);
}

convoy_status convoy_dataset_hold_out_by_name(convoy_dataset *dataset, double fraction, uint64_t seed,
                                              convoy_dataset **held_out, convoy_error *err) {
    return hold_out((Sharing){dataset, fraction, seed}, choose_by_name, held_out, err);
}
