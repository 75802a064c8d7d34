/* The parts of result records (docs/reference.md). Each call adds members to an open object. */
#pragma once

#include "convoy/cluster.h"
#include "convoy/system.h"
#include "io/json.h"
#include "records/bench.h"

enum { RECORD_FORMAT_VERSION = 1 };

/* Opens the object, with format_version, kind, convoy_version and time. */
void cvy_record_begin(JsonWriter *record, const char *kind);
/* "config": the options of `tasks` that have a value, with _ for - in their names. */
void cvy_record_config(JsonWriter *record, const convoy_options *options, unsigned tasks);
/* "system". Either argument may be NULL. */
void cvy_record_system(JsonWriter *record, const convoy_options *options, const convoy_cluster *cluster);
/* The members of a machine's description, and of a layout, with no object around them. */
void cvy_record_machine(JsonWriter *record, const convoy_system *system);
void cvy_record_layout(JsonWriter *record, const convoy_layout *layout, const convoy_pipeline *pipeline);
/* "device", "transport", "input", "layout", "config" and "system". */
void cvy_record_job(JsonWriter *record, const convoy_trainer *trainer, convoy_task task,
                    const convoy_cluster *cluster);
/* The measurements of a bench, and its job. */
void cvy_record_bench(JsonWriter *record, const convoy_trainer *trainer, const convoy_cluster *cluster,
                      const BenchResult *result);

/* Makes the folder, and checks that it takes files, so that a long run does not fail at its end. */
convoy_status cvy_record_prepare_folder(const char *folder, convoy_error *err);
/* The record so far, closed, for the caller to free. It stays open. */
convoy_status cvy_record_text(const JsonWriter *record, char **text, convoy_error *err);
/* Writes the record so far, closed, as FOLDER/NAME.json, or NAME-2.json and so on where that exists. The
 * record stays open. */
convoy_status cvy_record_save(const JsonWriter *record, const char *folder, const char *name,
                              convoy_error *err);
/* The same for a record that was parsed. */
convoy_status cvy_record_write(const JsonValue *record, const char *folder, const char *name,
                               convoy_error *err);
