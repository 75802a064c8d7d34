/* A logger that passes each line on once: the runs of a suite all have the same notes and warnings. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "convoy/status.h"

typedef struct {
    convoy_logger next;
    pthread_mutex_t lock;
    uint64_t seen[64]; /* hashes; lines after these are always passed on */
    int seen_count;
} OnceLog;

/* The result points to `log`. */
convoy_logger cvy_once_logger(OnceLog *log, convoy_logger next);
