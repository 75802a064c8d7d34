#include "plan/step/emit.h"

#include "base/sizes.h"

void cvy_emit(InstructionList *list, Instruction instruction) {
    if (instruction.kind != INSTRUCTION_RUN || instruction.begin < instruction.end)
        list->out_of_memory |= !CVY_PUSH(list->instructions, instruction);
}

void cvy_emit_run(const WorkerPlan *worker, InstructionList *list, Instruction run) {
    for (int32_t i = run.begin; i < run.end; i++) {
        const Call *call = &run.program->calls[i];
        if (!call->gathers)
            continue;
        Instruction part = run;
        run.begin = part.end = i + 1;
        cvy_emit(list, part);
        const TensorSpec *table = &run.program->signatures.items[call->signature].spec.operands[ROLE_RESULT];
        Place place = run.regions[call->operands[ROLE_RESULT].region];
        place.offset_bytes += call->operands[ROLE_RESULT].offset_bytes;
        CommOp op = {COMM_ALL_GATHER, GROUP_FIRST_STATION + worker->station->index,
                     .count = table->w * table->c, .dtype = DTYPE_F32};
        cvy_emit(list,
                 (Instruction){INSTRUCTION_START, "start collective", -1, .comm = op, .places = {place}});
        cvy_emit_wait(list, "gather statistics");
    }
    cvy_emit(list, run);
}

Place cvy_new_buffer(InstructionList *list, int64_t size_bytes) {
    if (size_bytes == 0)
        return (Place){0};
    list->out_of_memory |= !CVY_PUSH(list->buffers, (Buffer){size_bytes, INT32_MAX, -1});
    return (Place){(int32_t)list->buffers.count - 1};
}

Place cvy_fixed_place(const WorkerPlan *worker, Side side, Region region, int64_t offset_bytes) {
    return (Place){0, worker->arenas[side].bases[region] + offset_bytes};
}

void cvy_emit_collective(const WorkerPlan *worker, InstructionList *list, CommKind kind, Region region,
                         Interval range, int root) {
    const PlanRequest *request = &worker->setup->request;
    bool is_global = region == REGION_SUMMARY;
    if (range.begin == range.end || request->replicas * (is_global ? request->stages : 1) == 1)
        return;
    DType dtype = region == REGION_COMPRESSED ? request->compression : DTYPE_F32;
    CommOp op = {kind, is_global ? GROUP_ALL : GROUP_FIRST_STATION + worker->station->index, root,
                 .count = range.end - range.begin, .dtype = dtype};
    cvy_emit(list, (Instruction){INSTRUCTION_START, "start collective", -1, .comm = op,
                                 .places = {cvy_fixed_place(worker, SIDE_DEVICE, region,
                                                            range.begin * cvy_dtype_bytes(dtype))}});
}

void cvy_emit_wait(InstructionList *list, const char *label) {
    for (int64_t i = list->instructions.count - 1;
         i >= 0 && list->instructions.items[i].kind != INSTRUCTION_WAIT; i--)
        if (list->instructions.items[i].kind == INSTRUCTION_START) {
            cvy_emit(list, (Instruction){INSTRUCTION_WAIT, label, -1});
            return;
        }
}

void cvy_emit_transfer(const WorkerPlan *worker, InstructionList *list, CommKind kind, int peer, Turn sender,
                       Place place, int64_t size_bytes) {
    CommOp op = {kind, GROUP_ALL, worker->replica * worker->setup->request.stages + peer,
                 .count = size_bytes};
    cvy_emit(list, (Instruction){INSTRUCTION_START, "start transfer", sender.chunk, .stage = sender.stage,
                                 .phase = sender.phase, .comm = op, .places = {place}});
}

void cvy_emit_copy(const WorkerPlan *worker, InstructionList *list, Side to, Region region, Interval range) {
    Instruction copy = {to == SIDE_HOST ? INSTRUCTION_DOWNLOAD : INSTRUCTION_UPLOAD,
                        to == SIDE_HOST ? "download" : "upload", -1,
                        .size_bytes = (range.end - range.begin) * (int64_t)sizeof(float)};
    for (int side = 0; side < SIDE_COUNT; side++)
        copy.places[side] = cvy_fixed_place(worker, side, region, range.begin * (int64_t)sizeof(float));
    if (copy.size_bytes > 0)
        cvy_emit(list, copy);
}

static void extend_life(InstructionList *list, Place place, int32_t first, int32_t last) {
    Buffer *buffer = &list->buffers.items[place.buffer];
    buffer->first = (int32_t)cvy_min(buffer->first, first);
    buffer->last = (int32_t)cvy_max(buffer->last, last);
}

int64_t cvy_list_place_buffers(InstructionList *list, int64_t base_bytes) {
    if (list->out_of_memory)
        return -1;
    int32_t next_wait = (int32_t)list->instructions.count;
    for (int32_t i = next_wait - 1; i >= 0; i--) {
        const Instruction *instruction = &list->instructions.items[i];
        next_wait = instruction->kind == INSTRUCTION_WAIT ? i : next_wait;
        for (int region = 0; region < REGION_TRANSIENT_COUNT; region++)
            extend_life(list, instruction->regions[region], i, i);
        extend_life(list, instruction->places[0], i, next_wait);
    }
    int64_t size_bytes = cvy_buffers_place(list->buffers.items, list->buffers.count);
    for (int64_t i = 1; i < list->buffers.count; i++)
        list->buffers.items[i].offset_bytes += base_bytes;
    return size_bytes < 0 ? -1 : base_bytes + size_bytes;
}
