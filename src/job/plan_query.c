/* The public plan: a job that stops before it allocates. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/resources.h"
#include "base/sizes.h"
#include "job/inputs.h"
#include "job/network.h"
#include "job/planning.h"

struct convoy_plan {
    JobSetup job;
};

enum { USUAL_DEPTH = 18, WIDTH_STEP = 8, MOST_WIDTH_STEPS = 2048 };

static convoy_status set_amoebanet(JobSetup *job, long depth, int width_steps, convoy_error *err) {
    char name[64];
    snprintf(name, sizeof name, "amoebanetd-%ldx%d", depth, width_steps * WIDTH_STEP);
    job->config.model = name; /* until the model lends its own */
    return cvy_job_set_model(job, NULL, err);
}

/* Keeps the depth of --model, and bisects on the width. */
static convoy_status plan_largest_model(JobSetup *job, convoy_error *err) {
    static const char family[] = "amoebanetd-";
    const char *name = job->asked->model;
    long depth = USUAL_DEPTH;
    if (strncmp(name, family, strlen(family)) == 0)
        depth = strtol(name + strlen(family), NULL, 10);
    else if (CVY_GIVEN(job->asked, model))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`largest=model` widens an AmoebaNet-D, not %s; name one, or use `largest=batch`",
                        name);

    int fits = 0, too_large = MOST_WIDTH_STEPS;
    for (int trial = 64; fits + 1 < too_large;) {
        CVY_TRY(set_amoebanet(job, depth, trial, err));
        convoy_status status = cvy_plan_check_fit(&job->request, err);
        if (status != CONVOY_OK && status != CONVOY_ERROR_MEMORY)
            return status;
        *(status == CONVOY_OK ? &fits : &too_large) = trial;
        trial = (int)cvy_min((fits + too_large) / 2, 2 * trial);
    }
    CVY_TRY(set_amoebanet(job, depth, (int)cvy_max(fits, 1), err));
    return cvy_job_plan(job, err);
}

static convoy_status plan_largest_batch(JobSetup *job, convoy_error *err) {
    int batch;
    CVY_TRY(cvy_plan_largest_batch(&job->request, &batch, err));
    job->config.batch = job->layout.batch = job->request.batch = batch;
    job->layout.global_batch = (int64_t)batch * job->layout.replicas;
    return cvy_job_plan(job, err);
}

static convoy_status plan_job(JobSetup *job, const convoy_model *model, convoy_error *err) {
    CVY_TRY(cvy_job_configure(job, !model, err));
    const Config *asked = job->asked;
    bool widens = asked->largest && strcmp(asked->largest, "model") == 0;
    if (asked->largest && !asked->memory_limit)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`largest` needs the size of a device; give one such as `memory-limit=22GiB`");
    if (widens && model)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "`largest=model` cannot widen a model built by the caller");
    CVY_TRY(cvy_job_arrange(job, asked->ranks, asked->ranks, err));
    CVY_TRY(cvy_job_choose_device(job, 0, err));
    if (!widens) {
        Inputs inputs = {0};
        convoy_status status = cvy_inputs_open(&inputs, job, model, err);
        cvy_inputs_release(&inputs);
        CVY_TRY(status);
    }
    CVY_TRY(cvy_job_prepare(job, cvy_usable_cores() / asked->ranks, err));
    if (widens)
        return plan_largest_model(job, err);
    return asked->largest ? plan_largest_batch(job, err) : cvy_job_plan(job, err);
}

convoy_status convoy_plan_create(const convoy_options *options, const convoy_model *model, convoy_plan **out,
                                 convoy_error *err) {
    return convoy_plan_create_logged(options, model, NULL, out, err);
}

convoy_status convoy_plan_create_logged(const convoy_options *options, const convoy_model *model,
                                        const convoy_logger *logger, convoy_plan **out, convoy_error *err) {
    *out = NULL;
    convoy_plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return CVY_OUT_OF_MEMORY(err);
    plan->job.task = CONVOY_TASK_PLAN;
    plan->job.notes = plan->job.logger = logger ? *logger : (convoy_logger){0};
    convoy_status status = convoy_options_copy(options, &plan->job.options, err);
    if (status == CONVOY_OK)
        status = plan_job(&plan->job, model, err);
    if (status == CONVOY_OK)
        *out = plan;
    else
        convoy_plan_destroy(plan);
    return status;
}

void convoy_plan_destroy(convoy_plan *plan) {
    if (plan)
        cvy_job_release(&plan->job);
    free(plan);
}

const convoy_layout *convoy_plan_layout(const convoy_plan *plan) {
    return &plan->job.layout;
}

const convoy_pipeline *convoy_plan_pipeline(const convoy_plan *plan) {
    return &plan->job.pipeline;
}

const convoy_options *convoy_plan_options(const convoy_plan *plan) {
    return plan->job.options;
}

convoy_status convoy_plan_dump(const convoy_plan *plan, const char *pass, char **text, convoy_error *err) {
    const Plan *made = plan->job.plan;
    PlanRequest request = made->setup.request;
    request.backend = plan->job.planner;
    size_t size_bytes;
    *text = NULL;
    FILE *stream = open_memstream(text, &size_bytes);
    convoy_status status = stream ? CONVOY_OK : CVY_OUT_OF_MEMORY(err);
    for (const Station *station = made->stations; station < made->stations + request.stages; station++)
        for (int64_t i = 0, lap = 0; i < station->compiled.count && status == CONVOY_OK; i++) {
            if (station->compiled.items[i].variant.lap != lap)
                continue;
            fprintf(stream, lap ? "# stage %d, lap %d\n" : "# stage %d\n", station->index, (int)lap + 1);
            status =
                cvy_stage_print(&request, station, station->compiled.items[i].variant, pass, stream, err);
            lap++;
        }
    if (stream && fclose(stream) != 0 && status == CONVOY_OK)
        status = CVY_OUT_OF_MEMORY(err);
    if (status != CONVOY_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
