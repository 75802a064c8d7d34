/* Feeding, training steps and evaluation. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "exec/recordings.h"

static int local_replica(const Worker *worker) {
    return worker->replica - cvy_engine_first_replica(worker->engine);
}

/* Stages `size_bytes` for each replica, which belong at `offset_bytes` in a region of its first stage. */
static convoy_status stage_input(Engine *engine, Region region, int64_t offset_bytes, const char *values,
                                 int64_t size_bytes, convoy_error *err) {
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++) {
        if (worker->stage != 0)
            continue;
        const int64_t *bases = worker->plan->arenas[SIDE_DEVICE].bases;
        int64_t at = bases[region] - bases[REGION_IMAGES] + offset_bytes;
        Device *device = cvy_worker_device(worker);
        char *staging = cvy_worker_region(worker, SIDE_DEVICE, REGION_STAGING, at);
        char *host = device->is_host ? staging : worker->pinned_input + at;
        if (region == REGION_IMAGES) /* the last batch has left the pinned buffer */
            CVY_TRY(device->synchronize(device, LANE_COPY, err));
        memcpy(host, values + local_replica(worker) * size_bytes, (size_t)size_bytes);
        CVY_TRY(device->copy(device, LANE_COPY, staging, host, size_bytes, err));
    }
    engine->has_staged_input = true;
    return CONVOY_OK;
}

convoy_status cvy_engine_feed_samples(Engine *engine, SampleInput input, const void *values,
                                      convoy_error *err) {
    return stage_input(engine, REGION_SAMPLES, cvy_sample_bytes(engine->request, input), values,
                       cvy_sample_bytes(engine->request, 1), err);
}

convoy_status cvy_engine_feed(Engine *engine, const void *images, const int32_t *labels, convoy_error *err) {
    CVY_TRY(stage_input(engine, REGION_IMAGES, 0, images,
                        engine->request->batch * cvy_row_bytes(engine->request, REGION_IMAGES), err));
    return labels ? cvy_engine_feed_samples(engine, SAMPLE_LABEL, labels, err) : CONVOY_OK;
}

/* On the caller's thread, so that the next feed cannot overtake it. The step reads a fixed address, which
 * lets it be recorded. */
static convoy_status take_staged_input(Engine *engine, convoy_error *err) {
    for (int i = 0; i < engine->worker_count && engine->has_staged_input; i++) {
        const Worker *worker = &engine->workers[i];
        Device *device = cvy_worker_device(worker);
        if (worker->stage != 0)
            continue;
        CVY_TRY(device->order(device, LANE_COPY, LANE_COMPUTE, err));
        CVY_TRY(device->copy(device, LANE_COMPUTE, cvy_worker_region(worker, SIDE_DEVICE, REGION_IMAGES, 0),
                             cvy_worker_region(worker, SIDE_DEVICE, REGION_STAGING, 0),
                             worker->plan->input_bytes, err));
        CVY_TRY(device->order(device, LANE_COMPUTE, LANE_COPY, err));
    }
    engine->has_staged_input = false;
    return CONVOY_OK;
}

convoy_status cvy_engine_feed_idle(Engine *engine, const void *images, convoy_error *err) {
    const int64_t size_bytes = engine->request->batch * cvy_row_bytes(engine->request, REGION_IMAGES);
    if (!cvy_worker_device(engine->workers)->is_host)
        return cvy_engine_feed(engine, images, NULL, err);
    CVY_TRY(take_staged_input(engine, err));
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        if (worker->stage == 0)
            memcpy(cvy_worker_region(worker, SIDE_DEVICE, REGION_IMAGES, 0),
                   (const char *)images + local_replica(worker) * size_bytes, (size_t)size_bytes);
    return CONVOY_OK;
}

static convoy_status train(Worker *worker, convoy_error *err) {
    Device *device = cvy_worker_device(worker);
    const PlanRequest *request = worker->engine->request;
    Mailbox *mailbox = worker->mailbox;
    char *summary = cvy_worker_region(worker, SIDE_DEVICE, REGION_SUMMARY, 0);
    int64_t start_ns = cvy_now_ns(), earlier_communication_ns = worker->times.communication_ns;
    CVY_TRY(device->copy(device, LANE_COMPUTE, cvy_worker_region(worker, SIDE_DEVICE, REGION_CONTROL, 0),
                         mailbox->control, sizeof mailbox->control, err));
    CVY_TRY(device->copy(device, LANE_COMPUTE, summary, mailbox->initial_summary,
                         worker->plan->summary_count * (int64_t)sizeof(float), err));
    CVY_TRY(device->copy(
        device, LANE_COMPUTE,
        cvy_worker_region(worker, SIDE_DEVICE, REGION_SAMPLES, cvy_sample_bytes(request, SAMPLE_KEY)),
        worker->keys, cvy_sample_bytes(request, 1), err));
    CVY_TRY(cvy_worker_run_list(worker, LIST_TRAIN, err));
    CVY_TRY(device->copy(device, LANE_COMPUTE, mailbox->outcome, summary, sizeof mailbox->outcome, err));
    CVY_TRY(cvy_worker_drain(worker, err));
    worker->times.compute_ns +=
        cvy_now_ns() - start_ns - (worker->times.communication_ns - earlier_communication_ns);
    return CONVOY_OK;
}

void cvy_engine_start_step(Engine *engine, const StepControl *control) {
    const OptimizerRule *rule = &engine->request->optimizer;
    double updates = (double)control->update_number,
           scale = control->loss_scale != 0 ? control->loss_scale : 1;
    engine->loss_divisor = control->loss_divisor > 0
                               ? control->loss_divisor
                               : (double)engine->request->batch * engine->request->replicas;
    float values[CONTROL_REGION_COUNT] = {[CONTROL_RATE] = control->rate,
                                          [CONTROL_LOSS_WEIGHT] = (float)(scale / engine->loss_divisor),
                                          [CONTROL_UNSCALE] = (float)(1 / scale),
                                          [CONTROL_BIAS1] = (float)(1 - pow(rule->momentum, updates)),
                                          [CONTROL_BIAS2] = (float)(1 - pow(rule->alpha, updates))};
    float *of_head = memcpy(values + CONTROL_COUNT, values, CONTROL_COUNT * sizeof *values);
    if (control->head_rate_factor != 0)
        of_head[CONTROL_RATE] *= control->head_rate_factor;
    for (Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++) {
        memcpy(worker->mailbox->control, values, sizeof values);
        worker->mailbox->initial_summary[SUMMARY_STOP] = control->requests_stop;
        for (int i = 0; i < engine->request->batch; i++) {
            int64_t key[] = {control->step, (int64_t)worker->replica * engine->request->batch + i};
            worker->keys[i] = (uint32_t)cvy_hash(control->seed, key, sizeof key);
        }
    }
    convoy_error err;
    if (take_staged_input(engine, &err) != CONVOY_OK)
        cvy_workers_fail(engine, &err);
    cvy_workers_post(engine, train);
}

convoy_status cvy_engine_finish_step(Engine *engine, StepOutcome *outcome, convoy_error *err) {
    CVY_TRY(cvy_workers_join(engine, err));
    const float *summary = engine->workers[0].mailbox->outcome;
    *outcome = (StepOutcome){summary[SUMMARY_LOSS] / engine->loss_divisor, (int64_t)summary[SUMMARY_CORRECT],
                             sqrt((double)summary[SUMMARY_GRAD_SQUARES]),
                             !isfinite(summary[SUMMARY_LOSS]) || !isfinite(summary[SUMMARY_GRAD_SQUARES]),
                             summary[SUMMARY_STOP] > 0};
    return CONVOY_OK;
}

/* The times describe training alone. */
static convoy_status run_untimed(Worker *worker, ListKind kind, convoy_error *err) {
    EngineTimes times = worker->times;
    CVY_TRY(cvy_worker_run_list(worker, kind, err));
    worker->times = times;
    return cvy_worker_drain(worker, err);
}

static convoy_status evaluate(Worker *worker, convoy_error *err) {
    return run_untimed(worker, LIST_EVALUATE, err);
}

convoy_status cvy_engine_evaluate(Engine *engine, float *scores, convoy_error *err) {
    int64_t count = (int64_t)engine->request->batch * convoy_model_classes(engine->request->model);
    CVY_TRY(take_staged_input(engine, err));
    CVY_TRY(cvy_workers_run(engine, evaluate, err));
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        if (worker->stage == 0)
            CVY_TRY(cvy_worker_copy(worker, SIDE_DEVICE, scores + local_replica(worker) * count,
                                    cvy_worker_region(worker, SIDE_DEVICE, REGION_SCORES, 0),
                                    count * (int64_t)sizeof(float), err));
    return CONVOY_OK;
}

static convoy_status broadcast(Worker *worker, convoy_error *err) {
    return run_untimed(worker, LIST_BROADCAST, err);
}

convoy_status cvy_engine_broadcast(Engine *engine, convoy_error *err) {
    return cvy_workers_run(engine, broadcast, err);
}
