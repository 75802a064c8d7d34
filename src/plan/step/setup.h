/* A request with its defaults filled in, and the order of its turns. */
#pragma once

#include "plan/lower/stage.h"
#include "plan/step/timetable.h"

enum { MAX_BATCH = 1 << 20, MAX_CHUNKS = 4096, MAX_WORKERS = 1 << 16 };

typedef struct {
    PlanRequest request;
    int chunk_size; /* of all chunks but perhaps the last */
    Timetable training, evaluation;
} PlanSetup;

static inline int cvy_chunk_images(const PlanSetup *setup, int chunk) {
    return chunk + 1 < setup->request.chunks ? setup->chunk_size
                                             : setup->request.batch - chunk * setup->chunk_size;
}
