/* Makes a data set's files on several threads, writes them in order, and counts what arrived. */
#pragma once

#include "data/dataset.h"

typedef struct {
    char file_name[NAME_MAX + 1];
    Bytes contents;
} ExportItem;

typedef struct ExportJob ExportJob;
struct ExportJob {
    int64_t counts[2]; /* by convoy_split */
    const ClassNames *classes;
    uint64_t signature; /* of everything that decides the contents */
    int (*label)(const ExportJob *job, convoy_split split, int64_t index);
    /* Called from several threads. */
    convoy_status (*produce)(const ExportJob *job, convoy_split split, int64_t index,
                             ImageWorkspace *workspace, ExportItem *item, convoy_error *err);
};

convoy_status cvy_export_run(const ExportJob *job, const convoy_export *target, convoy_export_result *result,
                             convoy_error *err);
