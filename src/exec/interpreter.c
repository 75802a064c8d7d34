#include "exec/interpreter.h"

#include "base/clock.h"

static const int32_t *kernels_of(const Worker *worker, const Program *program) {
    const LinkedProgram *linked = worker->programs.items;
    while (linked->program != program)
        linked++;
    return linked->kernel_of;
}

convoy_status cvy_worker_run_calls(Worker *worker, Side side, const CallRange *calls, convoy_error *err) {
    Machine *machine = &worker->machines[side];
    Backend *backend = machine->backend;
    const Program *program = calls->program;
    const int32_t *kernel_of = kernels_of(worker, program);
    const int64_t *bases = calls->bases;
    /* A GPU times its own launches. */
    bool times = worker->engine->config.profile && !backend->ops->launch_time;
    for (const Call *call = program->calls + calls->begin; call < program->calls + calls->end; call++) {
        const NodeSpec *spec = &program->signatures.items[call->signature].spec;
        LinkedKernel *kernel = &machine->kernels[kernel_of[call->signature]];
        void *operands[ROLE_COUNT];
        for (int role = 0; role < ROLE_COUNT; role++) {
            Address address = call->operands[role];
            operands[role] = cvy_spec_has(spec, role)
                                 ? machine->arena + (bases[address.region] + address.offset_bytes)
                                 : NULL;
        }
        char *scratch = machine->arena + bases[REGION_WORK] + call->scratch_offset_bytes;
        int64_t start_ns = times ? cvy_now_ns() : 0;
        if (side == SIDE_DEVICE)
            cvy_worker_enter_device(worker);
        CVY_TRY(cvy_worker_leave_device(worker,
                                        backend->ops->run(backend, kernel->handle, operands, scratch, err)));
        kernel->elapsed_ns += times ? cvy_now_ns() - start_ns : 0;
        kernel->calls++;
    }
    return CONVOY_OK;
}

convoy_status cvy_worker_drain(Worker *worker, convoy_error *err) {
    Fabric *fabric = worker->engine->fabric;
    cvy_worker_enter_device(worker);
    return cvy_worker_leave_device(worker, fabric->drain(fabric, worker->number, err));
}

convoy_status cvy_worker_execute(Worker *worker, const InstructionList *list, const Instruction *instruction,
                                 CallRunner *run, convoy_error *err) {
    Fabric *fabric = worker->engine->fabric;
    Device *device = cvy_worker_device(worker);
    char *arena = worker->machines[SIDE_DEVICE].arena;
    if (instruction->kind == INSTRUCTION_RUN) {
        CallRange calls = {instruction->program, instruction->begin, instruction->end};
        for (int region = 0; region < REGION_COUNT; region++)
            calls.bases[region] = region < REGION_BOUND_COUNT
                                      ? cvy_place_offset(list, instruction->regions[region])
                                      : worker->plan->arenas[instruction->side].bases[region];
        return run(worker, instruction->side, &calls, err);
    }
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
    CVY_TRY(cvy_worker_drain(worker, err));
    return cvy_worker_copy(worker, SIDE_DEVICE, on_host, on_device, instruction->size_bytes, err);
}

convoy_status cvy_worker_execute_timed(Worker *worker, const InstructionList *list,
                                       const Instruction *instruction, CallRunner *run, convoy_error *err) {
    Fabric *fabric = worker->engine->fabric;
    bool drains = cvy_engine_keeps_pace(worker->engine),
         host_waits = instruction->kind == INSTRUCTION_WAIT && !fabric->is_capturable;
    if (host_waits && !cvy_worker_device(worker)->is_host)
        CVY_TRY(cvy_worker_drain(worker, err));
    TraceEvent event = {instruction, cvy_now_ns()};
    CVY_TRY(cvy_worker_execute(worker, list, instruction, run, err));
    if (drains && instruction->kind != INSTRUCTION_START)
        CVY_TRY(cvy_worker_drain(worker, err));
    event.end_ns = cvy_now_ns();
    if (instruction->kind != INSTRUCTION_RUN)
        worker->times.communication_ns += event.end_ns - event.begin_ns;
    if (worker->trace.count < worker->trace.capacity && instruction->kind != INSTRUCTION_START)
        worker->trace.items[worker->trace.count++] = event;
    return CONVOY_OK;
}
