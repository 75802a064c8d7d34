#include "data/index/devkit.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"
#include "io/inflate.h"
#include "io/tar.h"
#include "io/text.h"

#define GROUND_TRUTH "ILSVRC2012_validation_ground_truth.txt"
#define META "meta.mat"

/* The real meta.mat is under 100 KB, and has 1,860 synsets. */
enum { MAX_META_BYTES = 1 << 20, MAX_SYNSETS = 1 << 15 };

typedef char WordNetId[16];

#ifdef CVY_HAVE_MATIO

#include <matio.h>

/* A field's first value, or -1 if it has none. */
static double number_in(const matvar_t *field) {
    if (!field || !field->data || field->isComplex || field->nbytes == 0)
        return -1;
    switch (field->class_type) {
    case MAT_C_DOUBLE:
        return *(const double *)field->data;
    case MAT_C_UINT8:
        return *(const uint8_t *)field->data;
    case MAT_C_UINT16:
        return *(const uint16_t *)field->data;
    case MAT_C_INT32:
        return *(const int32_t *)field->data;
    default:
        return -1;
    }
}

/* Fills in the WordNet ID of each synset that is a class, at its ID. */
static convoy_status read_synsets(const char *path, const Bytes *meta, WordNetId *by_id, convoy_error *err) {
    /* matio reads only from a path. */
    char name[32];
    int copy = memfd_create(META, MFD_CLOEXEC);
    snprintf(name, sizeof name, "/proc/self/fd/%d", copy);
    bool copied =
        meta->count <= MAX_META_BYTES && write(copy, meta->items, (size_t)meta->count) == meta->count;
    mat_t *file = copied ? Mat_Open(name, MAT_ACC_RDONLY) : NULL;
    matvar_t *synsets = file ? Mat_VarRead(file, "synsets") : NULL;
    int classes = 0;
    for (size_t i = 0; synsets && synsets->data && i < MAX_SYNSETS; i++) {
        const matvar_t *wnid = Mat_VarGetStructFieldByName(synsets, "WNID", i);
        if (!wnid || wnid->class_type != MAT_C_CHAR || !wnid->data || wnid->data_size < 1)
            break;
        double id = number_in(Mat_VarGetStructFieldByName(synsets, "ILSVRC2012_ID", i));
        if (!(id >= 0 && id < MAX_SYNSETS) ||
            number_in(Mat_VarGetStructFieldByName(synsets, "num_children", i)) > 0)
            continue;
        classes++;
        for (size_t at = 0; at + 1 < sizeof(WordNetId) && at < wnid->nbytes / (size_t)wnid->data_size; at++)
            by_id[(int)id][at] = ((const char *)wnid->data)[at * (size_t)wnid->data_size];
    }
    Mat_VarFree(synsets);
    Mat_Close(file);
    close(copy);
    return classes ? CONVOY_OK
                   : CVY_FAIL(err, CONVOY_ERROR_INPUT,
                              "%s: %s is damaged, is over 1 MiB, or lists no ILSVRC2012_ID and WNID; "
                              "fetch the 2012 devkit again",
                              path, META);
}

#else
#define read_synsets(path, meta, by_id, err)                                                                 \
    ((void)(meta), CVY_LACKS_LIBRARY(err, "the ILSVRC devkit", "matio"))
#endif

static convoy_status translate(const char *path, const Bytes *meta, const Bytes *truth, Bytes *text,
                               convoy_error *err) {
    TextTable ids;
    CVY_TRY(cvy_text_parse(path, truth->items, truth->count, TEXT_LINES, &ids, err));
    WordNetId *by_id = calloc(MAX_SYNSETS, sizeof *by_id);
    convoy_status status = by_id && CVY_RESERVE(*text, ids.rows.count * (int64_t)sizeof *by_id + 1)
                               ? read_synsets(path, meta, by_id, err)
                               : CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; status == CONVOY_OK && i < ids.rows.count; i++) {
        char *end;
        unsigned long id = strtoul(ids.fields.items[i], &end, 10);
        if (*end || id >= MAX_SYNSETS || !by_id[id][0])
            status = CVY_FAIL(err, CONVOY_ERROR_INPUT,
                              "%s: line %d of " GROUND_TRUTH " is '%.40s', which is no class ID in " META,
                              path, ids.rows.items[i].line, ids.fields.items[i]);
        else
            text->count += sprintf((char *)text->items + text->count, "%s\n", by_id[id]);
    }
    free(by_id);
    cvy_text_release(&ids);
    return status;
}

static convoy_status read_archive(const char *path, const Bytes *archive, Bytes *text, convoy_error *err) {
    TarReader reader = {.path = path, .memory = archive->items, .end = archive->count};
    TarMember member;
    Bytes meta = {0}, truth = {0}; /* views into the archive */
    do {
        CVY_TRY(cvy_tar_next(&reader, &member, err));
        if (member.kind == MEMBER_FILE && strcmp(basename(member.name), META) == 0)
            meta = (Bytes){archive->items + member.offset, member.size_bytes};
        if (member.kind == MEMBER_FILE && strcmp(basename(member.name), GROUND_TRUTH) == 0)
            truth = (Bytes){archive->items + member.offset, member.size_bytes};
    } while (member.kind != MEMBER_END);
    if (!meta.items || !truth.items)
        return CVY_FAIL(err, CONVOY_ERROR_INPUT, "%s holds no %s; give ILSVRC2012_devkit_t12.tar.gz", path,
                        meta.items ? GROUND_TRUTH : META);
    return translate(path, &meta, &truth, text, err);
}

static convoy_status read_folder(const char *folder, Bytes *text, convoy_error *err) {
    static const char *const places[] = {"", "/data", "/ILSVRC2012_devkit_t12/data"};
    char meta_path[PATH_MAX], truth_path[PATH_MAX];
    for (int i = 0; i < CVY_COUNT_OF(places); i++) {
        snprintf(meta_path, sizeof meta_path, "%s%s/" META, folder, places[i]);
        snprintf(truth_path, sizeof truth_path, "%s%s/" GROUND_TRUTH, folder, places[i]);
        if (access(meta_path, F_OK) != 0)
            continue;
        Bytes meta = {0}, truth = {0};
        convoy_status status = cvy_read_unpacked(meta_path, MAX_META_BYTES, &meta, err);
        if (status == CONVOY_OK)
            status = cvy_read_unpacked(truth_path, CVY_TEXT_LIMIT_BYTES, &truth, err);
        if (status == CONVOY_OK)
            status = translate(meta_path, &meta, &truth, text, err);
        free(meta.items);
        free(truth.items);
        return status;
    }
    return CVY_FAIL(
        err, CONVOY_ERROR_INPUT,
        "%s has no " META ", without which the devkit's IDs cannot be named; give the whole devkit", folder);
}

convoy_status cvy_read_labels_text(const char *path, Bytes *text, convoy_error *err) {
    struct stat file;
    if (stat(path, &file) == 0 && S_ISDIR(file.st_mode))
        return read_folder(path, text, err);
    const char *name = basename(path);
    if (strcmp(name, META) == 0 || strcmp(name, GROUND_TRUTH) == 0) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", name > path ? (int)(name - path - 1) : 1,
                 name > path ? path : ".");
        return read_folder(folder, text, err);
    }
    CVY_TRY(cvy_read_unpacked(path, CVY_TEXT_LIMIT_BYTES, text, err));
    if (text->count < TAR_BLOCK_BYTES || !cvy_tar_is_header(text->items))
        return CONVOY_OK;
    Bytes archive = *text;
    *text = (Bytes){0};
    convoy_status status = read_archive(path, &archive, text, err);
    free(archive.items);
    return status;
}
