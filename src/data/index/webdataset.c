#include "data/index/webdataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/labels.h"
#include "data/index/splits.h"
#include "io/json.h"
#include "io/text.h"

enum { MAX_LABEL_BYTES = 256, MAX_JSON_BYTES = 1 << 20, MAX_KEY_DOTS = 16 };

/* Of the fields that may be the label, the one of the highest rank is. */
typedef enum { RANK_NONE, RANK_TEXT, RANK_NAMED, RANK_CLS } LabelRank;

typedef struct {
    Listing *listing;
    TarReader *reader;
    size_t prefix_bytes;
    const char *label_field, *image_field; /* the user's choices */
    bool labelled;
    ClassNames unused_fields; /* of the first sample that has some and no label */
} Shard;

typedef struct {
    Entry *members;
    int64_t count;
    size_t key_bytes; /* with the dot */
    LabelRank rank;
    char label[MAX_LABEL_BYTES + 1];
    ClassNames best, others; /* the fields of that rank, and the rest */
} Sample;

static const char *member_name(const Shard *shard, const Entry *member) {
    return cvy_entry_name(shard->listing, member) + shard->prefix_bytes;
}

static convoy_status offer(Sample *sample, const char *field, LabelRank rank, const char *label,
                           convoy_error *err) {
    if (rank > sample->rank) {
        cvy_class_names_release(&sample->best);
        sample->rank = rank;
        snprintf(sample->label, sizeof sample->label, "%s", label);
    }
    return cvy_class_names_add(rank && rank == sample->rank ? &sample->best : &sample->others, field,
                               strlen(field), err);
}

static LabelRank rank_of(const Shard *shard, const char *field, LabelRank usual) {
    return !shard->label_field ? usual : strcmp(field, shard->label_field) == 0 ? RANK_CLS : RANK_NONE;
}

/* A key inside another object is "outer.inner". */
static convoy_status offer_keys(const Shard *shard, Sample *sample, const JsonValue *object,
                                const char *outer, convoy_error *err) {
    for (int64_t i = 0; object->kind == JSON_OBJECT && i < object->count; i++) {
        const JsonValue *value = &object->items[i];
        char field[128], number[24];
        snprintf(field, sizeof field, "%s%s%s", outer, *outer ? "." : "", value->key);
        CVY_TRY(offer_keys(shard, sample, value, field, err));
        bool is_whole = value->kind == JSON_NUMBER && value->number > -1e15 && value->number < 1e15 &&
                        value->number == (double)(int64_t)value->number;
        snprintf(number, sizeof number, "%" PRId64, is_whole ? (int64_t)value->number : value->boolean);
        if (is_whole || value->kind == JSON_BOOL || value->kind == JSON_STRING)
            CVY_TRY(
                offer(sample, field,
                      rank_of(shard, field, !*outer && cvy_is_label_heading(field) ? RANK_NAMED : RANK_NONE),
                      value->kind == JSON_STRING ? value->string : number, err));
    }
    return CONVOY_OK;
}

static convoy_status offer_member(const Shard *shard, Sample *sample, const Entry *member,
                                  convoy_error *err) {
    const char *name = member_name(shard, member), *field = name + sample->key_bytes,
               *extension = strrchr(name, '.') + 1;
    LabelRank usual =
        strcmp(extension, "cls") == 0 ? RANK_CLS
        : cvy_is_one_of(field, strlen(field), "cls2|class|label|index|inx|clstxt|classtxt|labeltxt")
            ? RANK_NAMED
        : strcmp(extension, "txt") == 0 ? RANK_TEXT
                                        : RANK_NONE;
    LabelRank rank = rank_of(shard, field, usual);
    bool is_json = strcmp(extension, "json") == 0,
         is_read = member->offset >= 0 && member->size_bytes <= (is_json ? MAX_JSON_BYTES
                                                                 : rank  ? MAX_LABEL_BYTES
                                                                         : 0);
    const uint8_t *data = NULL;
    if (is_read)
        CVY_TRY(cvy_tar_peek(shard->reader, member->offset, member->size_bytes, &data, err));
    JsonValue *json;
    if (is_read && is_json &&
        cvy_json_parse((const char *)data, member->size_bytes, &json, NULL) == CONVOY_OK) {
        convoy_status status = offer_keys(shard, sample, json, "", err);
        cvy_json_destroy(json);
        return status;
    }
    TextTable lines = {0};
    bool is_line = is_read && !is_json &&
                   cvy_text_parse(name, data, member->size_bytes, TEXT_LINES, &lines, NULL) == CONVOY_OK &&
                   lines.rows.count == 1;
    /* Beside an image in a folder, words are a caption. */
    if (rank == RANK_TEXT && (!is_line || (strchr(name, '/') && cvy_name_number(lines.fields.items[0]) < 0)))
        rank = RANK_NONE;
    convoy_status status = rank && !is_line
                               ? CVY_FAIL(err, CONVOY_ERROR_INPUT,
                                          "%s:%.300s must hold one class, as a number or a name in text",
                                          shard->reader->path, name)
                               : offer(sample, field, rank, is_line ? lines.fields.items[0] : "", err);
    cvy_text_release(&lines);
    return status;
}

/* KEY.jpg goes before KEY.seg.png. */
static convoy_status label_image(Shard *shard, const Sample *sample, convoy_error *err) {
    Entry *best[2] = {NULL};
    int best_score = 0;
    for (Entry *member = sample->members; member < sample->members + sample->count; member++) {
        const char *field = member_name(shard, member) + sample->key_bytes;
        int score = member->label != NO_LABEL                                      ? 0
                    : shard->image_field && strcmp(field, shard->image_field) == 0 ? 3
                    : strchr(field, '.')                                           ? 1
                                                                                   : 2;
        if (score > best_score)
            best_score = score, best[0] = member, best[1] = NULL;
        else if (score == best_score && score)
            best[1] = member;
        member->label = SIDE_FILE;
    }
    if (best[1])
        return CVY_FAIL(err, CONVOY_ERROR_INPUT,
                        "%s: the image may be %.200s or %.200s; choose with, for one, `file-column=%.40s`",
                        shard->reader->path, member_name(shard, best[0]), member_name(shard, best[1]),
                        member_name(shard, best[0]) + sample->key_bytes);
    char number[16];
    snprintf(number, sizeof number, "%d", cvy_name_number(sample->label));
    uint32_t position;
    CVY_TRY(cvy_strings_add(&shard->listing->labels,
                            cvy_name_number(sample->label) >= 0 ? number : sample->label, "", &position,
                            err));
    /* Test sets are published with -1 for a label. */
    if (best[0])
        best[0]->label = strcmp(sample->label, "-1") == 0 || !*sample->label || position > INT32_MAX
                             ? NO_LABEL
                             : (int32_t)position;
    shard->labelled = true;
    return CONVOY_OK;
}

static convoy_status label_sample(Shard *shard, Sample *sample, convoy_error *err) {
    const char *name = member_name(shard, sample->members);
    for (int64_t i = 0; i < sample->count; i++)
        if (sample->members[i].label == SIDE_FILE)
            CVY_TRY(offer_member(shard, sample, &sample->members[i], err));
    if (sample->best.count > 1)
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT, "%s: the class of %.*s may be in any of %s; choose with `label-column`",
            shard->reader->path, (int)sample->key_bytes - 1, name, cvy_names_text(&sample->best).text);
    if (sample->rank)
        return label_image(shard, sample, err);
    if (shard->unused_fields.count == 0 && (shard->label_field || !strchr(name, '/')))
        return cvy_class_names_copy(&shard->unused_fields, (const char *const *)sample->others.items,
                                    sample->others.count, false, err);
    return CONVOY_OK;
}

/* Groups the members by their names up to the next dot after `known_bytes`, or after their folders. */
static convoy_status label_groups(Shard *shard, Entry *members, int64_t count, size_t known_bytes, int dots,
                                  convoy_error *err) {
    for (int64_t begin = 0, end = 1; begin < count; begin = end++) {
        const char *name = member_name(shard, &members[begin]),
                   *dot = strchr(known_bytes ? name + known_bytes : basename(name), '.');
        if (!dot)
            continue;
        size_t key_bytes = (size_t)(dot - name) + 1;
        int64_t images = 0, plain_fields = 0;
        for (end = begin; end < count; end++) {
            const char *other = member_name(shard, &members[end]);
            if (strncmp(other, name, key_bytes) != 0 || strchr(other + key_bytes, '/'))
                break;
            images += members[end].label == NO_LABEL;
            plain_fields += !strchr(other + key_bytes, '.');
        }
        Sample sample = {members + begin, end - begin, key_bytes};
        convoy_status status = CONVOY_OK;
        /* img.1.jpg, img.1.cls, img.2.jpg and img.2.cls can only be two samples, whatever the specification
         * says. */
        if (images > 1 && sample.count - images > 1 && plain_fields == 0 && dots < MAX_KEY_DOTS)
            status = label_groups(shard, sample.members, sample.count, key_bytes, dots + 1, err);
        else if (images > 0 && images < sample.count)
            status = label_sample(shard, &sample, err);
        cvy_class_names_release(&sample.best);
        cvy_class_names_release(&sample.others);
        CVY_TRY(status);
    }
    return CONVOY_OK;
}

convoy_status cvy_webdataset_label(Listing *listing, int64_t first, size_t prefix_bytes, TarReader *reader,
                                   const convoy_dataset_choices *choices, bool *labelled, convoy_error *err) {
    Shard shard = {listing, reader, prefix_bytes, choices->label_column, choices->file_column};
    reader->read_ahead_bytes = TAR_BLOCK_BYTES;
    convoy_status status =
        cvy_is_none(shard.label_field)
            ? CONVOY_OK
            : label_groups(&shard, listing->entries.items + first, listing->entries.count - first, 0, 0, err);
    if (status == CONVOY_OK && !shard.labelled && shard.unused_fields.count > 0)
        status = CVY_FAIL(err, CONVOY_ERROR_INPUT,
                          "%s: its images come with %s; name the class's field with `label-column`, or give "
                          "`label-column=none` if the archive's or the folders' names are the classes",
                          reader->path, cvy_names_text(&shard.unused_fields).text);
    cvy_class_names_release(&shard.unused_fields);
    *labelled = shard.labelled;
    return status;
}
