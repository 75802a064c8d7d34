/* Allocates and prepares all that a worker's steps need. */
#include "exec/worker.h"

#include <sched.h>
#include <stdlib.h>

enum { TRACE_CAPACITY = 1 << 18 };

static int64_t mailbox_bytes(const WorkerPlan *plan) {
    return (int64_t)sizeof(Mailbox) + plan->summary_count * (int64_t)sizeof(float) +
           cvy_sample_bytes(&plan->setup->request, 1);
}

convoy_status cvy_worker_copy(const Worker *worker, Side side, void *to, const void *from, int64_t size_bytes,
                              convoy_error *err) {
    Device *device = worker->machines[side].backend->device;
    CVY_TRY(device->copy(device, LANE_COMPUTE, to, from, size_bytes, err));
    return device->synchronize(device, LANE_COMPUTE, err);
}

static convoy_status link_program(Worker *worker, Side side, const Program *program, convoy_error *err) {
    SignatureSet *signatures = &worker->machines[side].signatures;
    int32_t *kernel_of = calloc((size_t)program->signatures.count + 1, sizeof *kernel_of);
    if (!kernel_of || !CVY_PUSH(worker->programs, (LinkedProgram){kernel_of, program})) {
        free(kernel_of);
        return CVY_OUT_OF_MEMORY(err);
    }
    for (int64_t i = 0; i < program->signatures.count; i++) {
        kernel_of[i] = cvy_signature_find(signatures, &program->signatures.items[i]);
        if (kernel_of[i] >= 0)
            continue;
        kernel_of[i] = (int32_t)signatures->count;
        if (!CVY_PUSH(*signatures, program->signatures.items[i]))
            return CVY_OUT_OF_MEMORY(err);
    }
    return CONVOY_OK;
}

/* Kernels come before the arena, so that a back end that times candidates has room for its trial buffers. */
static convoy_status equip(Machine *machine, int64_t arena_bytes, convoy_error *err) {
    Backend *backend = machine->backend;
    machine->kernels = calloc((size_t)machine->signatures.count + 1, sizeof *machine->kernels);
    if (!machine->kernels)
        return CVY_OUT_OF_MEMORY(err);
    for (int64_t i = 0; i < machine->signatures.count; i++)
        CVY_TRY(backend->ops->prepare(backend, &machine->signatures.items[i].spec,
                                      &machine->kernels[i].handle, err));
    return backend->device->allocate(backend->device, MEMORY_DEVICE, arena_bytes, (void **)&machine->arena,
                                     err);
}

static convoy_status allocate_host_parts(Worker *worker, convoy_error *err) {
    const WorkerPlan *plan = worker->plan;
    Device *device = cvy_worker_device(worker);
    CVY_TRY(
        device->allocate(device, MEMORY_PINNED_HOST, mailbox_bytes(plan), (void **)&worker->mailbox, err));
    worker->keys = (uint32_t *)(worker->mailbox->initial_summary + plan->summary_count);
    if (!device->is_host && plan->input_bytes > 0)
        CVY_TRY(device->allocate(device, MEMORY_PINNED_HOST, plan->input_bytes,
                                 (void **)&worker->pinned_input, err));
    if (worker->engine->config.trace && !CVY_RESERVE(worker->trace, TRACE_CAPACITY))
        return CVY_OUT_OF_MEMORY(err);
    return CONVOY_OK;
}

/* Pinned memory is placed on the node of the thread that asks for it. A refusal only costs speed. */
static void move_near_device(Worker *worker) {
    const CpuMask allowed = cvy_cpu_mask();
    worker->near_cpus = cvy_cpus_near("", cvy_worker_device(worker)->pci_address, &allowed);
    sched_setaffinity(0, sizeof worker->near_cpus, (const cpu_set_t *)&worker->near_cpus);
}

convoy_status cvy_worker_open(Worker *worker, convoy_error *err) {
    const EngineConfig *engine = &worker->engine->config;
    const Station *station = &engine->plan->stations[worker->stage];
    BackendConfig config = engine->backend_config;
    config.plan_only = false;
    config.times_launches = engine->profile;
    config.cores = engine->cores ? engine->cores + worker->local_index * config.threads : NULL;
    config.gpu = engine->gpus ? engine->gpus[worker->local_index] : config.gpu;
    if (worker->number > 0) /* its notes would be the first worker's again */
        config.logger = (convoy_logger){0};
    Backend **backend = &worker->machines[SIDE_DEVICE].backend;
    CVY_TRY(engine->backend->open(&config, backend, err));
    if (!cvy_worker_device(worker)->is_host)
        move_near_device(worker);
    CVY_TRY(
        cvy_worker_plan_create(&engine->plan->setup, station, worker->replica, *backend, &worker->plan, err));
    if (worker->plan->update_side == SIDE_HOST)
        CVY_TRY(cvy_host_backend_open(false, &worker->machines[SIDE_HOST].backend, err));

    for (int64_t i = 0; i < station->compiled.count; i++)
        CVY_TRY(link_program(worker, SIDE_DEVICE, &station->compiled.items[i].program, err));
    for (int side = 0; side <= (int)worker->plan->update_side; side++) {
        CVY_TRY(link_program(worker, side, &worker->plan->updates[side], err));
        CVY_TRY(equip(&worker->machines[side], worker->plan->arenas[side].size_bytes, err));
    }
    const PlanRequest *request = worker->engine->request;
    if (request->class_weights)
        CVY_TRY(cvy_worker_copy(
            worker, SIDE_DEVICE, cvy_worker_region(worker, SIDE_DEVICE, REGION_CLASS_WEIGHTS, 0),
            request->class_weights, convoy_model_classes(request->model) * (int64_t)sizeof(float), err));
    return allocate_host_parts(worker, err);
}

static void close_machine(Machine *machine, int64_t arena_bytes) {
    Backend *backend = machine->backend;
    for (int64_t i = 0; machine->kernels && i < machine->signatures.count; i++)
        if (machine->kernels[i].handle)
            backend->ops->release(backend, machine->kernels[i].handle);
    if (machine->arena)
        backend->device->release(backend->device, MEMORY_DEVICE, machine->arena, arena_bytes);
    if (backend)
        backend->ops->close(backend);
    free(machine->kernels);
    free(machine->signatures.items);
}

void cvy_worker_close(Worker *worker) {
    if (worker->mailbox) {
        Device *device = cvy_worker_device(worker);
        device->release(device, MEMORY_PINNED_HOST, worker->mailbox, mailbox_bytes(worker->plan));
        if (worker->pinned_input)
            device->release(device, MEMORY_PINNED_HOST, worker->pinned_input, worker->plan->input_bytes);
    }
    for (int side = SIDE_COUNT - 1; side >= 0; side--)
        close_machine(&worker->machines[side], worker->plan ? worker->plan->arenas[side].size_bytes : 0);
    for (int64_t i = 0; i < worker->programs.count; i++)
        free(worker->programs.items[i].kernel_of);
    free(worker->programs.items);
    free(worker->trace.items);
    cvy_worker_plan_destroy(worker->plan);
}
