/* Finds the records under a path. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/file.h"
#include "io/text.h"
#include "records/records.h"

enum { MOST_FOLDER_DEPTH = 16 };

convoy_status cvy_records_leave_out(RecordSet *set, const char *path, const char *reason, convoy_error *err) {
    char *line;
    if (asprintf(&line, "%s is left out: %s", path, reason) < 0)
        return CVY_OUT_OF_MEMORY(err);
    if (CVY_PUSH(set->left_out, line))
        return CONVOY_OK;
    free(line);
    return CVY_OUT_OF_MEMORY(err);
}

static convoy_status load_file(RecordSet *set, const char *path, convoy_error *err) {
    char *bytes = NULL, *text = NULL;
    int64_t size_bytes;
    convoy_error problem;
    convoy_status status = cvy_file_read(path, CVY_TEXT_LIMIT_BYTES, &bytes, &size_bytes, &problem);
    if (status == CONVOY_OK)
        status = cvy_text_decode(path, bytes, size_bytes, &text, &problem);
    if (status == CONVOY_OK)
        status = cvy_records_parse(set, path, text, &problem);
    free(bytes);
    free(text);
    return status == CONVOY_OK ? CONVOY_OK : cvy_records_leave_out(set, path, problem.message, err);
}

static bool is_first_visit(RecordSet *set, const char *path) {
    char *real = realpath(path, NULL);
    bool is_first = true;
    for (int64_t i = 0; real && is_first && i < set->seen.count; i++)
        is_first = strcmp(set->seen.items[i], real) != 0;
    if (!real || !is_first || !CVY_PUSH(set->seen, real))
        free(real);
    return is_first;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static bool names_record(const char *name) {
    const char *extension = strrchr(name, '.');
    return strcmp(name, "metrics.jsonl") == 0 || (extension && strcmp(extension, ".json") == 0);
}

static convoy_status load_folder(RecordSet *set, const char *folder, int depth, convoy_error *err);

static convoy_status load_entry(RecordSet *set, const char *folder, const char *name, int depth,
                                convoy_error *err) {
    char *path = cvy_path_join(folder, name);
    if (!path)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = CONVOY_OK;
    struct stat facts = {0};
    stat(path, &facts);
    if (S_ISDIR(facts.st_mode) && is_first_visit(set, path))
        status = load_folder(set, path, depth + 1, err);
    else if (S_ISREG(facts.st_mode) && names_record(name) && is_first_visit(set, path))
        status = load_file(set, path, err);
    free(path);
    return status;
}

static convoy_status load_folder(RecordSet *set, const char *folder, int depth, convoy_error *err) {
    if (depth > MOST_FOLDER_DEPTH)
        return cvy_records_leave_out(set, folder, "it lies more than 16 folders deep", err);
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0)
        return cvy_records_leave_out(set, folder, strerror(errno), err);
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < count; i++) {
        if (status == CONVOY_OK)
            status = load_entry(set, folder, entries[i]->d_name, depth, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* The runs of a scaling suite are in its summary, and count on their own only where it never got that far. */
static void drop_summarized_runs(RecordSet *set, int64_t first) {
    bool has_summary = false;
    for (int64_t i = first; i < set->records.count; i++)
        has_summary |= set->records.items[i].kind == RECORD_SCALING;
    int64_t kept = first;
    for (int64_t i = first; i < set->records.count; i++) {
        if (has_summary && cvy_json_get(set->records.items[i].json, "suite"))
            cvy_record_release(&set->records.items[i]);
        else
            set->records.items[kept++] = set->records.items[i];
    }
    set->records.count = kept;
}

convoy_status cvy_records_load(RecordSet *set, const char *path, convoy_error *err) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return CVY_FAIL(err, CONVOY_ERROR_IO,
                        "cannot read %s: %s; name a record, or the --out folder of a run", path,
                        strerror(errno));
    if (!is_first_visit(set, path))
        return CONVOY_OK;
    if (!S_ISDIR(facts.st_mode))
        return load_file(set, path, err);
    int64_t first = set->records.count;
    CVY_TRY(load_folder(set, path, 0, err));
    drop_summarized_runs(set, first);
    return CONVOY_OK;
}
