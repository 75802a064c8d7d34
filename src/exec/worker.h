/* One worker at run time: a thread that owns a back end, arenas and kernels, and walks instruction lists. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/resources.h"
#include "exec/engine.h"

typedef struct {
    void *handle;
    int64_t calls, elapsed_ns; /* when profiling */
} LinkedKernel;

/* A back end with its memory, and a kernel for each distinct signature of the programs that it runs. */
typedef struct {
    Backend *backend;
    char *arena;
    SignatureSet signatures;
    LinkedKernel *kernels;
} Machine;

typedef struct {
    int32_t *kernel_of; /* by the program's signature */
    const Program *program;
} LinkedProgram;

/* Instructions that the back end replays as one. */
typedef struct {
    int64_t end;
    void *recording;
} RecordedSpan;

/* Some of a program's calls, and where their regions begin in the arena. */
typedef struct {
    const Program *program;
    int32_t begin, end;
    int64_t bases[REGION_COUNT];
} CallRange;

typedef struct {
    CallRange calls; /* with bases only for the regions that it touches */
    void *recording;
} RecordedPiece;

typedef struct {
    enum { RECORD_NOTHING, RECORD_SPANS, RECORD_PIECES } mode;
    int64_t runs[LIST_COUNT];
    RecordedSpan *spans[LIST_COUNT]; /* by first instruction */
    CVY_ARRAY(RecordedPiece) pieces;
    int64_t piece_launches;
} Recordings;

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
    _Atomic int64_t in_device_since_ns; /* see watchdog.h */

    WorkerPlan *plan;
    Machine machines[SIDE_COUNT];
    CVY_ARRAY(LinkedProgram) programs;
    Recordings recordings;
    Mailbox *mailbox;
    uint32_t *keys;     /* of its samples; at the end of the mailbox */
    char *pinned_input; /* where the device is not the host, */
    CpuMask near_cpus;  /* with the processors that fill it */

    EngineTimes times;
    CVY_ARRAY(TraceEvent) trace;
    double figure; /* the latest measurement of its device */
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
    bool task_cleans;
    int64_t task_number;
    int busy_workers;
    convoy_error failure; /* the first; later ones are its echoes */
    int64_t failed_ns;
    bool is_abandoned; /* a worker is stuck in its driver, so nothing can be released */

    DeviceFigure measured_figure;
    bool has_staged_input;
    double loss_divisor; /* of the running step */
    int64_t trace_origin_ns;
};

static inline Device *cvy_worker_device(const Worker *worker) {
    return worker->machines[SIDE_DEVICE].backend->device;
}

static inline char *cvy_worker_region(const Worker *worker, Side side, Region region, int64_t offset_bytes) {
    return worker->machines[side].arena + (worker->plan->arenas[side].bases[region] + offset_bytes);
}

static inline int cvy_worker_local_replica(const Worker *worker) {
    return worker->replica - cvy_engine_first_replica(worker->engine);
}

/* Moves what was fed to where a step reads it. */
convoy_status cvy_engine_take_input(Engine *engine, convoy_error *err);
/* Copies between a worker's memory and the host's, and waits. */
convoy_status cvy_worker_copy(const Worker *worker, Side side, void *to, const void *from, int64_t size_bytes,
                              convoy_error *err);

/* These run on the worker's own thread. */
convoy_status cvy_worker_open(Worker *worker, convoy_error *err);
void cvy_worker_close(Worker *worker);

/* The threads. `post` hands all workers a task, and `join` waits for them and gives the engine's first
 * failure. */
convoy_status cvy_workers_launch(Engine *engine, convoy_error *err);
void cvy_workers_post(Engine *engine, Task *task);
convoy_status cvy_workers_join(Engine *engine, convoy_error *err);
convoy_status cvy_workers_run(Engine *engine, Task *task, convoy_error *err);
/* Runs the task even after a failure. */
void cvy_workers_clean(Engine *engine, Task *task);
void cvy_workers_fail(Engine *engine, const convoy_error *reason);
void cvy_workers_stop(Engine *engine);
