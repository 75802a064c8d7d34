/* Feeding, training steps and evaluation. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "exec/worker.h"

static int local_replica(const Worker *worker) {
    return worker->replica - cvy_engine_first_replica(worker->engine);
}

static convoy_status stage_input(Worker *worker, const char *images, const int32_t *labels,
                                 convoy_error *err) {
    const WorkerPlan *plan = worker->plan;
    const int64_t *bases = plan->arenas[SIDE_DEVICE].bases;
    Device *device = cvy_worker_device(worker);
    int64_t batch = worker->engine->request->batch, first = local_replica(worker) * batch;
    char *staging = cvy_worker_region(worker, SIDE_DEVICE, REGION_STAGING, 0);
    char *host = device->is_host ? staging : worker->pinned_input;
    CVY_TRY(device->synchronize(device, LANE_COPY, err)); /* the last upload has left the pinned buffer */
    memcpy(host, images + first * plan->image_bytes, (size_t)(batch * plan->image_bytes));
    if (labels)
        memcpy(host + (bases[REGION_LABELS] - bases[REGION_IMAGES]), labels + first,
               (size_t)batch * sizeof *labels);
    return device->copy(device, LANE_COPY, staging, host, plan->input_bytes, err);
}

convoy_status cvy_engine_feed(Engine *engine, const void *images, const int32_t *labels, convoy_error *err) {
    for (int i = 0; i < engine->worker_count; i++)
        if (engine->workers[i].stage == 0)
            CVY_TRY(stage_input(&engine->workers[i], images, labels, err));
    engine->has_staged_input = true;
    return CONVOY_OK;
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

static convoy_status train(Worker *worker, convoy_error *err) {
    Device *device = cvy_worker_device(worker);
    Fabric *fabric = worker->engine->fabric;
    Mailbox *mailbox = worker->mailbox;
    char *summary = cvy_worker_region(worker, SIDE_DEVICE, REGION_SUMMARY, 0);
    int64_t start_ns = cvy_now_ns(), earlier_communication_ns = worker->times.communication_ns;
    CVY_TRY(device->copy(device, LANE_COMPUTE, cvy_worker_region(worker, SIDE_DEVICE, REGION_CONTROL, 0),
                         mailbox->control, sizeof mailbox->control, err));
    CVY_TRY(device->copy(device, LANE_COMPUTE, summary, mailbox->initial_summary,
                         worker->plan->summary_count * (int64_t)sizeof(float), err));
    CVY_TRY(cvy_worker_run_list(worker, LIST_TRAIN, err));
    CVY_TRY(device->copy(device, LANE_COMPUTE, mailbox->outcome, summary, sizeof mailbox->outcome, err));
    CVY_TRY(fabric->drain(fabric, worker->number, err));
    worker->times.compute_ns +=
        cvy_now_ns() - start_ns - (worker->times.communication_ns - earlier_communication_ns);
    return CONVOY_OK;
}

static double global_batch(const Engine *engine) {
    return (double)engine->request->batch * engine->request->replicas;
}

void cvy_engine_start_step(Engine *engine, const StepControl *control) {
    const OptimizerRule *rule = &engine->request->optimizer;
    double updates = (double)control->update_number,
           scale = control->loss_scale != 0 ? control->loss_scale : 1;
    float values[CONTROL_REGION_COUNT] = {[CONTROL_RATE] = control->rate,
                                          [CONTROL_LOSS_WEIGHT] = (float)(scale / global_batch(engine)),
                                          [CONTROL_UNSCALE] = (float)(1 / scale),
                                          [CONTROL_BIAS1] = (float)(1 - pow(rule->momentum, updates)),
                                          [CONTROL_BIAS2] = (float)(1 - pow(rule->alpha, updates))};
    float *of_head = memcpy(values + CONTROL_COUNT, values, CONTROL_COUNT * sizeof *values);
    if (control->head_rate_factor != 0)
        of_head[CONTROL_RATE] *= control->head_rate_factor;
    for (int i = 0; i < engine->worker_count; i++) {
        memcpy(engine->workers[i].mailbox->control, values, sizeof values);
        engine->workers[i].mailbox->initial_summary[SUMMARY_STOP] = control->requests_stop;
    }
    convoy_error err;
    if (take_staged_input(engine, &err) != CONVOY_OK)
        cvy_workers_fail(engine, &err);
    cvy_workers_post(engine, train);
}

convoy_status cvy_engine_finish_step(Engine *engine, StepOutcome *outcome, convoy_error *err) {
    CVY_TRY(cvy_workers_join(engine, err));
    const float *summary = engine->workers[0].mailbox->outcome;
    *outcome = (StepOutcome){summary[SUMMARY_LOSS] / global_batch(engine), (int64_t)summary[SUMMARY_CORRECT],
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
    return worker->engine->fabric->drain(worker->engine->fabric, worker->number, err);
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
