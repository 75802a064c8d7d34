/* Pipelines in a report: those of `suite pipeline`, and the benches and plans that have stages, chunks or
 * recomputation. */
#pragma once

#include "report/document.h"

typedef struct {
    char text[128];
} PipelineLabel;

/* The record's own settings in a few words; empty for one stage and one chunk that recomputes nothing. */
PipelineLabel cvy_pipeline_label(const Record *record);
void cvy_add_pipeline_tables(Document *document, const RecordSet *set);
/* A figure of each planned schedule. */
void cvy_plot_timelines(FILE *stream, const RecordSet *set);
