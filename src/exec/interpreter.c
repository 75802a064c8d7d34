/* Walks an instruction list. Nothing here allocates. */
#include "base/clock.h"
#include "exec/worker.h"

static const int32_t *kernels_of(const Worker *worker, const Program *program) {
    const LinkedProgram *linked = worker->programs.items;
    while (linked->program != program)
        linked++;
    return linked->kernel_of;
}

static convoy_status run_calls(Worker *worker, const InstructionList *list, const Instruction *run,
                               convoy_error *err) {
    Machine *machine = &worker->machines[run->side];
    Backend *backend = machine->backend;
    const int32_t *kernel_of = kernels_of(worker, run->program);
    bool profiles = worker->engine->config.profile;
    int64_t bases[REGION_COUNT];
    for (int region = 0; region < REGION_COUNT; region++)
        bases[region] = region < REGION_BOUND_COUNT ? cvy_place_offset(list, run->regions[region])
                                                    : worker->plan->arenas[run->side].bases[region];

    for (const Call *call = run->program->calls + run->begin; call < run->program->calls + run->end; call++) {
        const NodeSpec *spec = &run->program->signatures.items[call->signature].spec;
        Kernel *kernel = &machine->kernels[kernel_of[call->signature]];
        void *operands[ROLE_COUNT];
        for (int role = 0; role < ROLE_COUNT; role++) {
            Address address = call->operands[role];
            operands[role] = cvy_spec_has(spec, role)
                                 ? machine->arena + (bases[address.region] + address.offset_bytes)
                                 : NULL;
        }
        int64_t start_ns = profiles ? cvy_now_ns() : 0;
        CVY_TRY(backend->ops->run(backend, kernel->handle, operands,
                                  machine->arena + bases[REGION_WORK] + call->scratch_offset_bytes, err));
        if (profiles) {
            CVY_TRY(backend->device->synchronize(backend->device, LANE_COMPUTE, err));
            kernel->elapsed_ns += cvy_now_ns() - start_ns;
            kernel->calls++;
        }
    }
    return CONVOY_OK;
}

static convoy_status execute(Worker *worker, const InstructionList *list, const Instruction *instruction,
                             convoy_error *err) {
    Fabric *fabric = worker->engine->fabric;
    Device *device = cvy_worker_device(worker);
    char *arena = worker->machines[SIDE_DEVICE].arena;
    if (instruction->kind == INSTRUCTION_RUN)
        return run_calls(worker, list, instruction, err);
    if (instruction->kind == INSTRUCTION_WAIT)
        return fabric->wait(fabric, worker->number, err);
    if (instruction->kind == INSTRUCTION_START) {
        CommOp op = instruction->comm;
        op.data = arena + cvy_place_offset(list, instruction->places[0]);
        return fabric->start(fabric, worker->number, &op, err);
    }
    char *on_device = arena + instruction->places[SIDE_DEVICE].offset_bytes;
    char *on_host = worker->machines[SIDE_HOST].arena + instruction->places[SIDE_HOST].offset_bytes;
    if (instruction->kind == INSTRUCTION_UPLOAD)
        return device->copy(device, LANE_COMPUTE, on_device, on_host, instruction->size_bytes, err);
    /* A copy to unpinned memory may block, and only the fabric's wait has a time-out. */
    CVY_TRY(fabric->drain(fabric, worker->number, err));
    return cvy_worker_copy(worker, SIDE_DEVICE, on_host, on_device, instruction->size_bytes, err);
}

/* Time spent waiting is only known where the host keeps pace with the device. */
static bool keeps_pace(const Engine *engine) {
    return engine->config.trace || engine->config.profile;
}

static convoy_status execute_timed(Worker *worker, const InstructionList *list,
                                   const Instruction *instruction, convoy_error *err) {
    Fabric *fabric = worker->engine->fabric;
    bool drains = keeps_pace(worker->engine),
         host_waits = instruction->kind == INSTRUCTION_WAIT && !fabric->is_capturable;
    if (host_waits && !cvy_worker_device(worker)->is_host)
        CVY_TRY(fabric->drain(fabric, worker->number, err));
    TraceEvent event = {instruction, cvy_now_ns()};
    CVY_TRY(execute(worker, list, instruction, err));
    if (drains && instruction->kind != INSTRUCTION_START)
        CVY_TRY(fabric->drain(fabric, worker->number, err));
    event.end_ns = cvy_now_ns();
    if (instruction->kind != INSTRUCTION_RUN)
        worker->times.communication_ns += event.end_ns - event.begin_ns;
    if (worker->trace.count < worker->trace.capacity && instruction->kind != INSTRUCTION_START)
        worker->trace.items[worker->trace.count++] = event;
    return CONVOY_OK;
}

/* The end of the longest run of instructions from `begin` that need no host and leave no communication open.
 */
static int64_t span_end(const Worker *worker, const InstructionList *list, int64_t begin) {
    int64_t end = begin;
    bool is_open = false;
    for (int64_t i = begin; i < list->instructions.count; i++) {
        const Instruction *instruction = &list->instructions.items[i];
        bool communicates = instruction->kind == INSTRUCTION_START || instruction->kind == INSTRUCTION_WAIT;
        if (communicates ? !worker->engine->fabric->is_capturable
                         : instruction->kind != INSTRUCTION_RUN || instruction->side != SIDE_DEVICE)
            break;
        is_open = communicates ? instruction->kind == INSTRUCTION_START : is_open;
        end = is_open ? end : i + 1;
    }
    return end;
}

static convoy_status record_span(Worker *worker, const InstructionList *list, int64_t begin, Span *span,
                                 convoy_error *err) {
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    span->end = span_end(worker, list, begin);
    if (span->end == begin)
        return CONVOY_OK;
    CVY_TRY(backend->ops->capture_begin(backend, err));
    convoy_status status = CONVOY_OK;
    for (int64_t i = begin; i < span->end && status == CONVOY_OK; i++)
        status = execute(worker, list, &list->instructions.items[i], err);
    convoy_status ended =
        backend->ops->capture_end(backend, &span->recording, status == CONVOY_OK ? err : NULL);
    return status == CONVOY_OK ? ended : status;
}

convoy_status cvy_worker_run_list(Worker *worker, ListKind kind, convoy_error *err) {
    const InstructionList *list = &worker->plan->lists[kind];
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    /* The first run is eager, so that libraries load and connect outside a recording. */
    bool records = worker->runs[kind]++ == 1 && backend->ops->capture_begin &&
                   !worker->engine->request->no_fuse && !keeps_pace(worker->engine);
    for (int64_t i = 0; i < list->instructions.count;) {
        Span *span = &worker->spans[kind][i];
        if (records)
            CVY_TRY(record_span(worker, list, i, span, err));
        if (span->recording)
            CVY_TRY(backend->ops->replay(backend, span->recording, err));
        else
            CVY_TRY(execute_timed(worker, list, &list->instructions.items[i], err));
        i = span->recording ? span->end : i + 1;
    }
    return CONVOY_OK;
}
