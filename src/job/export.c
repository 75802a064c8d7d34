/* From weights to an ONNX file, one tensor at a time and with no device. */
#include <stdlib.h>

#include "convoy/trainer.h"
#include "job/inputs.h"
#include "job/network.h"
#include "models/onnx/onnx.h"
#include "weights/fit.h"
#include "weights/weights_file.h"

typedef struct {
    JobSetup job;
    Inputs inputs;
    WeightsMatch match;
    char *class_names;
} OnnxJob;

static convoy_status read_variable(const void *context, int variable, float *values, convoy_error *err) {
    const OnnxJob *export = context;
    return cvy_weights_read(export->job.weights, &export->match, export->job.model, variable, values, err);
}

static convoy_status export_job(OnnxJob *export, const char *path, convoy_error *err) {
    JobSetup *job = &export->job;
    CVY_TRY(cvy_job_configure(job, true, err));
    CVY_TRY(cvy_inputs_open(&export->inputs, job, NULL, err));
    CVY_TRY(cvy_config_record(&job->config, job->options, err));
    CVY_TRY(cvy_weights_match(job->weights, job->model, &export->match, err));
    const JobClasses *classes = &export->inputs.classes;
    CVY_TRY(cvy_weights_format_names((const char *const *)classes->names.items, classes->named,
                                     &export->class_names, err));
    MetadataEntry metadata[16] = {{METADATA_CLASSES, export->class_names}};
    int count = 1;
    for (const StoredOption *stored = cvy_stored_options; stored->key; stored++)
        metadata[count++] = (MetadataEntry){stored->key, convoy_options_text(job->options, stored->option)};
    return cvy_onnx_export(path, job->model, read_variable, export, metadata, count, err);
}

convoy_status convoy_export_onnx(const convoy_options *options, const char *path, const convoy_logger *logger,
                                 convoy_error *err) {
    if (!cvy_is_onnx_path(path))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "%s does not end in .onnx; give it a name that does", path);
    OnnxJob export = {.job.task = CONVOY_TASK_PREDICT};
    export.job.logger = export.job.notes = logger ? *logger : (convoy_logger){0};
    convoy_status status = convoy_options_copy(options, &export.job.options, err);
    if (status == CONVOY_OK)
        status = export_job(&export, path, err);
    free(export.class_names);
    cvy_weights_match_release(&export.match);
    cvy_inputs_release(&export.inputs);
    cvy_job_release(&export.job);
    return status;
}
