#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "exec/watchdog.h"

enum { INSPECTION_NS = 100000000 };

void cvy_workers_fail(Engine *engine, const convoy_error *reason) {
    pthread_mutex_lock(&engine->lock);
    bool is_first = engine->failure.status == CONVOY_OK;
    if (is_first) {
        engine->failure = *reason;
        engine->failed_ns = cvy_now_ns();
    }
    pthread_mutex_unlock(&engine->lock);
    if (is_first && engine->fabric)
        engine->fabric->abort(engine->fabric, reason);
}

/* Releasing memory would wait for the device where nothing watches, so a hung one must show here. */
static void settle_device(Worker *worker) {
    if (!worker->machines[SIDE_DEVICE].backend)
        return;
    Device *device = cvy_worker_device(worker);
    cvy_worker_enter_device(worker);
    cvy_worker_leave_device(worker, device->synchronize(device, LANE_COMPUTE, NULL));
}

static void *serve(void *argument) {
    Worker *worker = argument;
    Engine *engine = worker->engine;
    for (int64_t done = 0;; done++) {
        pthread_mutex_lock(&engine->lock);
        while (engine->task_number == done)
            pthread_cond_wait(&engine->changed, &engine->lock);
        Task *task = engine->task;
        bool is_skipped = engine->failure.status != CONVOY_OK && !engine->task_cleans;
        pthread_mutex_unlock(&engine->lock);
        if (!task)
            break;

        convoy_error err;
        if (!is_skipped && task(worker, &err) != CONVOY_OK) {
            cvy_workers_fail(engine, &err);
            settle_device(worker);
        }
        pthread_mutex_lock(&engine->lock);
        if (--engine->busy_workers == 0)
            pthread_cond_broadcast(&engine->changed);
        pthread_mutex_unlock(&engine->lock);
    }
    cvy_worker_close(worker);
    return NULL;
}

convoy_status cvy_workers_launch(Engine *engine, convoy_error *err) {
    /* The caller's threads handle requests to stop; ours and their teams inherit this mask. */
    sigset_t requests, previous;
    sigemptyset(&requests);
    sigaddset(&requests, SIGINT);
    sigaddset(&requests, SIGTERM);
    sigaddset(&requests, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &requests, &previous);
    int error = 0;
    for (int i = 0; i < engine->worker_count && !error; i++) {
        error = pthread_create(&engine->workers[i].thread, NULL, serve, &engine->workers[i]);
        engine->workers[i].has_thread = !error;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY,
                        "cannot start %d worker threads (%s); use fewer `replicas` or `stages`",
                        engine->worker_count, strerror(error));
    return CONVOY_OK;
}

void cvy_workers_post(Engine *engine, Task *task) {
    pthread_mutex_lock(&engine->lock);
    engine->task = task;
    engine->task_number += !engine->is_abandoned;
    engine->busy_workers = engine->is_abandoned ? 0 : engine->worker_count;
    pthread_cond_broadcast(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
}

convoy_status cvy_workers_join(Engine *engine, convoy_error *err) {
    pthread_mutex_lock(&engine->lock);
    while (engine->busy_workers > 0) {
        struct timespec next;
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += (next.tv_nsec + INSPECTION_NS) / 1000000000;
        next.tv_nsec = (next.tv_nsec + INSPECTION_NS) % 1000000000;
        convoy_error reason;
        if (pthread_cond_timedwait(&engine->changed, &engine->lock, &next) == 0 ||
            !cvy_watchdog_inspect(engine, &reason))
            continue;
        pthread_mutex_unlock(&engine->lock);
        cvy_workers_fail(engine, &reason);
        pthread_mutex_lock(&engine->lock);
    }
    convoy_status status = engine->failure.status;
    if (status != CONVOY_OK && err)
        *err = engine->failure;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

convoy_status cvy_workers_run(Engine *engine, Task *task, convoy_error *err) {
    cvy_workers_post(engine, task);
    return cvy_workers_join(engine, err);
}

void cvy_workers_clean(Engine *engine, Task *task) {
    engine->task_cleans = true;
    cvy_workers_run(engine, task, NULL);
}

void cvy_workers_stop(Engine *engine) {
    cvy_workers_post(engine, NULL);
    for (int i = 0; i < engine->worker_count; i++)
        if (engine->workers[i].has_thread)
            pthread_join(engine->workers[i].thread, NULL);
}
