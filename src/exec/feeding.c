/* Takes the caller's batches to the first stages. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "exec/worker.h"

/* One replica's share of a feed, which belongs at `offset_bytes` in a region. */
typedef struct {
    const Worker *worker;
    Region region;
    int64_t offset_bytes, size_bytes;
    const char *values;
    pthread_t thread;
    bool has_thread;
    convoy_status status;
    convoy_error error;
} Delivery;

static convoy_status stage(const Delivery *delivery, convoy_error *err) {
    const Worker *worker = delivery->worker;
    const int64_t *bases = worker->plan->arenas[SIDE_DEVICE].bases;
    int64_t at = bases[delivery->region] - bases[REGION_IMAGES] + delivery->offset_bytes;
    Device *device = cvy_worker_device(worker);
    char *staging = cvy_worker_region(worker, SIDE_DEVICE, REGION_STAGING, at);
    char *host = device->is_host ? staging : worker->pinned_input + at;
    if (delivery->region == REGION_IMAGES) /* the last batch has left the pinned buffer */
        CVY_TRY(device->synchronize(device, LANE_COPY, err));
    memcpy(host, delivery->values, (size_t)delivery->size_bytes);
    return device->copy(device, LANE_COPY, staging, host, delivery->size_bytes, err);
}

static void *deliver(void *argument) {
    Delivery *delivery = argument;
    delivery->status = stage(delivery, &delivery->error);
    return NULL;
}

static void *deliver_nearby(void *argument) {
    const CpuMask *near = &((Delivery *)argument)->worker->near_cpus;
    sched_setaffinity(0, sizeof *near, (const cpu_set_t *)near);
    return deliver(argument);
}

/* One thread would take about as long to copy eight GPUs' images as they take to train on them. */
static convoy_status stage_input(Engine *engine, Region region, int64_t offset_bytes, const char *values,
                                 int64_t size_bytes, convoy_error *err) {
    Delivery *deliveries = calloc((size_t)engine->worker_count, sizeof *deliveries), *end = deliveries;
    if (!deliveries)
        return CVY_OUT_OF_MEMORY(err);
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        if (worker->stage == 0)
            *end++ = (Delivery){worker, region, offset_bytes, size_bytes,
                                values + cvy_worker_local_replica(worker) * size_bytes};
    for (Delivery *one = deliveries; one < end; one++) {
        const bool is_worth_it = region == REGION_IMAGES && end - deliveries > 1 && one->worker->pinned_input;
        one->has_thread = is_worth_it && pthread_create(&one->thread, NULL, deliver_nearby, one) == 0;
        if (!one->has_thread)
            deliver(one);
    }
    convoy_status status = CONVOY_OK;
    for (const Delivery *one = deliveries; one < end; one++) {
        if (one->has_thread)
            pthread_join(one->thread, NULL);
        if (status == CONVOY_OK && (status = one->status) != CONVOY_OK && err)
            *err = one->error;
    }
    free(deliveries);
    engine->has_staged_input |= status == CONVOY_OK;
    return status;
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
convoy_status cvy_engine_take_input(Engine *engine, convoy_error *err) {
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
    CVY_TRY(cvy_engine_take_input(engine, err));
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        if (worker->stage == 0)
            memcpy(cvy_worker_region(worker, SIDE_DEVICE, REGION_IMAGES, 0),
                   (const char *)images + cvy_worker_local_replica(worker) * size_bytes, (size_t)size_bytes);
    return CONVOY_OK;
}
