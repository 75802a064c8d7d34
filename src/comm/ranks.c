#include "comm/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

convoy_status cvy_ranks_least(World *world, int64_t *value, convoy_error *err) {
    int size = cvy_world_info(world)->size;
    int64_t *all = calloc((size_t)size, sizeof *all);
    if (!all)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = cvy_world_all_gather(world, value, sizeof *value, all, err);
    for (int rank = 0; status == CONVOY_OK && rank < size; rank++)
        *value = cvy_min(*value, all[rank]);
    free(all);
    return status;
}

convoy_status cvy_ranks_sum(World *world, int64_t *counts, int64_t count, convoy_error *err) {
    double block[8192];
    for (int64_t first = 0; cvy_world_info(world)->size > 1 && first < count; first += CVY_COUNT_OF(block)) {
        int64_t length = cvy_min(CVY_COUNT_OF(block), count - first);
        for (int64_t i = 0; i < length; i++)
            block[i] = (double)counts[first + i];
        CVY_TRY(cvy_world_sum(world, block, length, err));
        for (int64_t i = 0; i < length; i++)
            counts[first + i] = (int64_t)block[i];
    }
    return CONVOY_OK;
}

convoy_status cvy_ranks_fail_alone(World *world, convoy_status status, convoy_error *err) {
    convoy_error unnamed = {status, "it gave no reason"};
    if (status != CONVOY_OK && cvy_world_info(world)->size > 1)
        cvy_world_abort(world, err ? err : &unnamed);
    return status;
}

convoy_status cvy_ranks_share_status(World *world, convoy_status status, convoy_error *err) {
    const WorldInfo *info = cvy_world_info(world);
    if (info->size == 1)
        return status;
    int64_t first_failed = status == CONVOY_OK ? info->size : info->rank, failures = status != CONVOY_OK;
    convoy_error shared = {.status = status};
    if (status != CONVOY_OK && err)
        memcpy(shared.message, err->message, sizeof shared.message);
    /* Where the world itself has failed, this rank's own error is the better one to keep. */
    convoy_status exchange = cvy_ranks_least(world, &first_failed, status == CONVOY_OK ? err : NULL);
    if (exchange != CONVOY_OK)
        return status == CONVOY_OK ? exchange : status;
    if (first_failed == info->size)
        return CONVOY_OK;
    CVY_TRY(cvy_ranks_sum(world, &failures, 1, err));
    CVY_TRY(cvy_world_broadcast(world, &shared, sizeof shared, (int)first_failed, err));
    if (failures == info->size || first_failed == 0)
        return CVY_FAIL(err, shared.status, "%s", shared.message);
    return CVY_FAIL(err, shared.status, "rank %d: %s", (int)first_failed, shared.message);
}

typedef struct {
    const char *text;
    int length;
} TextSpan;

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line != 0);
}

/* `name` includes the " = " that follows it. */
static TextSpan find_value(const char *text, TextSpan name) {
    for (const char *line = text; *line; line = next_line(line))
        if (strncmp(line, name.text, (size_t)name.length) == 0)
            return (TextSpan){line + name.length, (int)strcspn(line + name.length, "\n")};
    return (TextSpan){"unset", 5};
}

static convoy_status find_difference(const char *names, const char *first, const char *mine, int rank,
                                     convoy_error *err) {
    for (const char *line = names; *line; line = next_line(line)) {
        TextSpan name = {line, (int)strcspn(line, "=\n") + 2};
        if (line[name.length - 2] != '=')
            continue;
        TextSpan theirs = find_value(first, name), ours = find_value(mine, name);
        if (theirs.length != ours.length || memcmp(theirs.text, ours.text, (size_t)ours.length) != 0)
            return CVY_FAIL(
                err, CONVOY_ERROR_USAGE,
                "the ranks disagree on %.*s: rank 0 has %.*s and rank %d has %.*s; start all with "
                "the same command and files",
                name.length - 3, name.text, theirs.length, theirs.text, rank, ours.length, ours.text);
    }
    return CONVOY_OK;
}

convoy_status cvy_ranks_compare(World *world, const char *text, convoy_error *err) {
    int rank = cvy_world_info(world)->rank;
    int64_t length = (int64_t)strlen(text);
    CVY_TRY(cvy_world_broadcast(world, &length, sizeof length, 0, err));
    char *first = rank == 0 ? strdup(text) : calloc((size_t)length + 1, 1);
    if (!first)
        return CVY_OUT_OF_MEMORY(err);
    convoy_status status = cvy_world_broadcast(world, first, length, 0, err);
    if (status == CONVOY_OK)
        status = find_difference(first, first, text, rank, err);
    if (status == CONVOY_OK)
        status = find_difference(text, first, text, rank, err);
    free(first);
    return cvy_ranks_share_status(world, status, err);
}
