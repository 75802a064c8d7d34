/* Training steps and evaluation. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "exec/recordings.h"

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
    if (cvy_engine_take_input(engine, &err) != CONVOY_OK)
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
    CVY_TRY(cvy_engine_take_input(engine, err));
    CVY_TRY(cvy_workers_run(engine, evaluate, err));
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        if (worker->stage == 0)
            CVY_TRY(cvy_worker_copy(worker, SIDE_DEVICE, scores + cvy_worker_local_replica(worker) * count,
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
