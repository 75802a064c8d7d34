#include "plan/step/emit.h"

#include "base/sizes.h"

void cvy_emit(InstructionList *list, Instruction instruction) {
    if (instruction.kind != INSTRUCTION_RUN || instruction.begin < instruction.end)
        list->out_of_memory |= !CVY_PUSH(list->instructions, instruction);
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
    CommOp op = {kind, is_global ? GROUP_ALL : GROUP_FIRST_STAGE + worker->stage->index, root,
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

void cvy_emit_transfer(const WorkerPlan *worker, InstructionList *list, bool is_send, int peer_stage,
                       Place place, int64_t size_bytes) {
    if (size_bytes == 0)
        return;
    Transfer transfer = {is_send, worker->replica * worker->setup->request.stages + peer_stage,
                         .size_bytes = size_bytes};
    Instruction *earlier =
        list->instructions.count >= 2 ? &list->instructions.items[list->instructions.count - 2] : NULL;
    if (!is_send && earlier && earlier->kind == INSTRUCTION_START && earlier->comm.transfer_count == 1 &&
        earlier->comm.transfers[0].is_send && earlier->comm.transfers[0].peer == transfer.peer) {
        earlier->comm.transfers[earlier->comm.transfer_count++] = transfer;
        earlier->places[1] = place;
        earlier[1].label = "send and receive";
        return;
    }
    cvy_emit(list, (Instruction){INSTRUCTION_START, "start transfer", -1,
                                 .comm = {COMM_EXCHANGE, GROUP_ALL, .dtype = DTYPE_F32, .transfer_count = 1,
                                          .transfers = {transfer}},
                                 .places = {place}});
    cvy_emit_wait(list, is_send ? "send" : "receive");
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
        for (int transfer = 0; transfer < instruction->comm.transfer_count; transfer++)
            extend_life(list, instruction->places[transfer], i, next_wait);
    }
    int64_t size_bytes = cvy_buffers_place(list->buffers.items, list->buffers.count);
    for (int64_t i = 1; i < list->buffers.count; i++)
        list->buffers.items[i].offset_bytes += base_bytes;
    return size_bytes < 0 ? -1 : base_bytes + size_bytes;
}
