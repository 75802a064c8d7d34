/* One worker at run time: a thread that owns a back end, arenas and kernels, and walks instruction lists. */
#pragma once

#include <pthread.h>

#include "exec/engine.h"

typedef struct {
    void *handle;
    int64_t calls, elapsed_ns; /* when profiling */
} Kernel;

/* A back end with its memory, and a kernel for each distinct signature of the programs that it runs. */
typedef struct {
    Backend *backend;
    char *arena;
    SignatureSet signatures;
    Kernel *kernels;
} Machine;

typedef struct {
    int32_t *kernel_of; /* by the program's signature */
    const Program *program;
} LinkedProgram;

/* Instructions that the back end replays as one. */
typedef struct {
    int64_t end;
    void *recording;
} Span;

typedef struct {
    const Instruction *instruction;
    int64_t begin_ns, end_ns;
} TraceEvent;

/* What the host and the device tell each other about a step; in pinned memory. */
typedef struct {
    float control[CONTROL_REGION_COUNT];
    float outcome[SUMMARY_COUNT];
    float initial_summary[];
} Mailbox;

typedef struct Worker Worker;
typedef convoy_status Task(Worker *worker, convoy_error *err);

struct Worker {
    Engine *engine;
    int local_index, number, replica, stage;
    pthread_t thread;
    bool has_thread;

    WorkerPlan *plan;
    Machine machines[SIDE_COUNT];
    CVY_ARRAY(LinkedProgram) programs;
    Span *spans[LIST_COUNT]; /* by first instruction */
    int64_t runs[LIST_COUNT];
    Mailbox *mailbox;
    uint32_t *keys;     /* of its samples; at the end of the mailbox */
    char *pinned_input; /* where the device is not the host */

    EngineTimes times;
    CVY_ARRAY(TraceEvent) trace;
    double peak_flops;
    uint64_t fingerprint;
};

struct Engine {
    EngineConfig config;
    const PlanRequest *request;
    int worker_count;
    Worker *workers;

    Fabric *fabric;
    int *rank_of_worker, *group_members;
    Device **devices;
    Group *groups;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    Task *task; /* NULL ends the threads */
    int64_t task_number;
    int busy_workers;
    convoy_error failure; /* the first; later ones are its echoes */

    bool has_staged_input;
    int64_t trace_origin_ns;
};

static inline Device *cvy_worker_device(const Worker *worker) {
    return worker->machines[SIDE_DEVICE].backend->device;
}

static inline char *cvy_worker_region(const Worker *worker, Side side, Region region, int64_t offset_bytes) {
    return worker->machines[side].arena + (worker->plan->arenas[side].bases[region] + offset_bytes);
}

/* Copies between a worker's memory and the host's, and waits. */
convoy_status cvy_worker_copy(const Worker *worker, Side side, void *to, const void *from, int64_t size_bytes,
                              convoy_error *err);

/* These run on the worker's own thread. */
convoy_status cvy_worker_open(Worker *worker, convoy_error *err);
/* A recording may hold communication, and so must go before the fabric does. */
convoy_status cvy_worker_discard_recordings(Worker *worker, convoy_error *err);
void cvy_worker_close(Worker *worker);
/* Queues a whole list; the device may still be busy on return. */
convoy_status cvy_worker_run_list(Worker *worker, ListKind kind, convoy_error *err);

/* The threads. `post` hands all workers a task, and `join` waits for them and gives the engine's first
 * failure. */
convoy_status cvy_workers_launch(Engine *engine, convoy_error *err);
void cvy_workers_post(Engine *engine, Task *task);
convoy_status cvy_workers_join(Engine *engine, convoy_error *err);
convoy_status cvy_workers_run(Engine *engine, Task *task, convoy_error *err);
void cvy_workers_fail(Engine *engine, const convoy_error *reason);
void cvy_workers_stop(Engine *engine);
