/* Records work on a device that can replay it with one launch.
 *
 * A short list is recorded in spans, communication included. A long one, such as a pipeline's with many
 * chunks, would make graphs of hundreds of thousands of nodes. Its runs are cut into pieces, and all chunks
 * that bind a piece's regions alike replay one recording. */
#include "exec/recordings.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum {
    MOST_SPAN_LAUNCHES = 1 << 14,
    PIECE_CALLS = 64,
    MOST_PIECE_LAUNCHES = 1 << 16 /* in all of a worker's pieces; further ones are not recorded */
};

static int64_t launches_of(const Program *program, int32_t begin, int32_t end) {
    int64_t launches = 0;
    for (int32_t i = begin; i < end; i++)
        launches += program->signatures.items[program->calls[i].signature].info.launches;
    return launches;
}

/* From the plan alone, because NCCL needs all ranks to record an operation, or none. */
static bool steps_are_long(const Plan *plan) {
    for (const Station *station = plan->stations; station < plan->stations + plan->report.stage_count;
         station++)
        for (int64_t i = 0; i < station->compiled.count; i++) {
            const Program *program = &station->compiled.items[i].program;
            if (launches_of(program, 0, program->call_count) * station->layers.stage_count *
                    plan->report.chunks >
                MOST_SPAN_LAUNCHES)
                return true;
        }
    return false;
}

convoy_status cvy_recordings_open(Worker *worker, convoy_error *err) {
    const EngineConfig *config = &worker->engine->config;
    Recordings *all = &worker->recordings;
    if (worker->machines[SIDE_DEVICE].backend->ops->capture_begin && !config->backend_config.no_graph &&
        !worker->engine->request->no_fuse && !cvy_engine_keeps_pace(worker->engine))
        all->mode = steps_are_long(config->plan) ? RECORD_PIECES : RECORD_SPANS;
    for (int kind = 0; kind < LIST_COUNT && all->mode == RECORD_SPANS; kind++)
        if (!(all->spans[kind] =
                  calloc((size_t)worker->plan->lists[kind].instructions.count + 1, sizeof(RecordedSpan))))
            return CVY_OUT_OF_MEMORY(err);
    return CONVOY_OK;
}

convoy_status cvy_recordings_discard(Worker *worker, convoy_error *err) {
    (void)err;
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    Recordings *all = &worker->recordings;
    for (int kind = 0; kind < LIST_COUNT; kind++) {
        for (int64_t i = 0; all->spans[kind] && i < worker->plan->lists[kind].instructions.count; i++)
            backend->ops->discard(backend, all->spans[kind][i].recording);
        free(all->spans[kind]);
    }
    for (int64_t i = 0; i < all->pieces.count; i++)
        backend->ops->discard(backend, all->pieces.items[i].recording);
    free(all->pieces.items);
    *all = (Recordings){0};
    return CONVOY_OK;
}

/* A capture is ended even where queueing failed. */
static convoy_status finish(Backend *backend, convoy_status queued, void **recording, convoy_error *err) {
    convoy_status ended = backend->ops->capture_end(backend, recording, queued == CONVOY_OK ? err : NULL);
    return queued == CONVOY_OK ? ended : queued;
}

static convoy_status replay(Worker *worker, void *recording, convoy_error *err) {
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    cvy_worker_enter_device(worker);
    return cvy_worker_leave_device(worker, backend->ops->replay(backend, recording, err));
}

static RecordedPiece piece_at(const CallRange *calls) {
    RecordedPiece piece = {{calls->program, calls->begin, calls->end}};
    for (const Call *call = calls->program->calls + calls->begin; call < calls->program->calls + calls->end;
         call++) {
        const NodeSpec *spec = &calls->program->signatures.items[call->signature].spec;
        for (int role = 0; role < ROLE_COUNT; role++)
            if (cvy_spec_has(spec, role))
                piece.calls.bases[call->operands[role].region] = calls->bases[call->operands[role].region];
    }
    piece.calls.bases[REGION_WORK] = calls->bases[REGION_WORK];
    return piece;
}

static convoy_status run_piece(Worker *worker, const CallRange *calls, convoy_error *err) {
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    Recordings *all = &worker->recordings;
    RecordedPiece piece = piece_at(calls);
    for (const RecordedPiece *known = all->pieces.items; known < all->pieces.items + all->pieces.count;
         known++)
        if (memcmp(&known->calls, &piece.calls, sizeof piece.calls) == 0)
            return replay(worker, known->recording, err);
    if (all->piece_launches > MOST_PIECE_LAUNCHES || !CVY_RESERVE(all->pieces, all->pieces.count + 1))
        return cvy_worker_run_calls(worker, SIDE_DEVICE, calls, err);
    CVY_TRY(backend->ops->capture_begin(backend, false, err));
    convoy_status status =
        finish(backend, cvy_worker_run_calls(worker, SIDE_DEVICE, calls, err), &piece.recording, err);
    all->pieces.items[all->pieces.count++] = piece;
    all->piece_launches += launches_of(calls->program, calls->begin, calls->end);
    return status == CONVOY_OK ? replay(worker, piece.recording, err) : status;
}

static convoy_status run_pieces(Worker *worker, Side side, const CallRange *calls, convoy_error *err) {
    if (side != SIDE_DEVICE)
        return cvy_worker_run_calls(worker, side, calls, err);
    for (CallRange piece = *calls; piece.begin < calls->end; piece.begin = piece.end) {
        piece.end = (int32_t)cvy_min(piece.begin + PIECE_CALLS, calls->end);
        CVY_TRY(run_piece(worker, &piece, err));
    }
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

static convoy_status record_span(Worker *worker, const InstructionList *list, int64_t begin,
                                 RecordedSpan *span, convoy_error *err) {
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    span->end = span_end(worker, list, begin);
    if (span->end == begin)
        return CONVOY_OK;
    bool communicates = false;
    for (int64_t i = begin; i < span->end; i++)
        communicates |= list->instructions.items[i].kind != INSTRUCTION_RUN;
    CVY_TRY(backend->ops->capture_begin(backend, communicates, err));
    convoy_status status = CONVOY_OK;
    for (int64_t i = begin; i < span->end && status == CONVOY_OK; i++)
        status = cvy_worker_execute(worker, list, &list->instructions.items[i], cvy_worker_run_calls, err);
    return finish(backend, status, &span->recording, err);
}

convoy_status cvy_worker_run_list(Worker *worker, ListKind kind, convoy_error *err) {
    const InstructionList *list = &worker->plan->lists[kind];
    Recordings *all = &worker->recordings;
    /* The first run is eager, so that libraries load and connect outside a recording. */
    int64_t earlier_runs = all->runs[kind]++;
    CallRunner *run = all->mode == RECORD_PIECES && earlier_runs > 0 ? run_pieces : cvy_worker_run_calls;
    for (int64_t i = 0; i < list->instructions.count;) {
        RecordedSpan none = {0}, *span = all->mode == RECORD_SPANS ? &all->spans[kind][i] : &none;
        if (all->mode == RECORD_SPANS && earlier_runs == 1)
            CVY_TRY(record_span(worker, list, i, span, err));
        CVY_TRY(span->recording
                    ? replay(worker, span->recording, err)
                    : cvy_worker_execute_timed(worker, list, &list->instructions.items[i], run, err));
        i = span->recording ? span->end : i + 1;
    }
    return CONVOY_OK;
}
