/* The timeline of the steps, in Chrome's trace format. Every event begins with a comma. All text comes from
 * our own labels, so nothing needs escaping. */
#include <stdio.h>
#include <stdlib.h>

#include "exec/worker.h"

typedef struct {
    const Worker *worker;
    FILE *out;
    int rank;
    int64_t step;
} Track;

static void print_head(const Track *track, const char *kind, const char *category, int64_t time_ns) {
    int64_t since_ns = time_ns - track->worker->engine->trace_origin_ns;
    fprintf(track->out, ",\n{\"ph\":\"%s\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%lld.%03d", kind,
            category, track->rank, track->worker->number + 1, (long long)(since_ns / 1000),
            (int)(since_ns % 1000));
}

/* A wait belongs to the turn whose message it last started. */
static const Instruction *turn_of(const Instruction *instruction) {
    if (instruction->kind == INSTRUCTION_WAIT)
        while (instruction->kind != INSTRUCTION_START)
            instruction--;
    return instruction->chunk >= 0 ? instruction : NULL;
}

static void print_span(const Track *track, const TraceEvent *event) {
    const Instruction *instruction = event->instruction, *turn = turn_of(instruction);
    int64_t elapsed_ns = event->end_ns - event->begin_ns;
    print_head(track, "X", instruction->kind == INSTRUCTION_RUN ? "compute" : "communication",
               event->begin_ns);
    fprintf(track->out, ",\"dur\":%lld.%03d,\"name\":\"%s", (long long)(elapsed_ns / 1000),
            (int)(elapsed_ns % 1000), instruction->label);
    if (turn && turn != instruction)
        fprintf(track->out, " %s", cvy_phase_name(turn->phase));
    if (turn)
        fprintf(track->out, " %d, stage %d\",\"args\":{\"chunk\":%d,\"stage\":%d,\"direction\":\"%s\"}}",
                turn->chunk, turn->stage, turn->chunk, turn->stage, cvy_phase_name(turn->phase));
    else
        fputs("\"}", track->out);
}

/* One end of a message's arrow, which a viewer ties to the span around it. Both ends name the turn that
 * sends. */
static void print_arrow_end(const Track *track, const TraceEvent *event, bool sends) {
    const PlanRequest *request = track->worker->engine->request;
    const Instruction *run = event->instruction;
    const Segment *segment = &run->program->segments[run->phase];
    bool is_forward = run->phase == PHASE_FORWARD;
    Region port = is_forward ? (sends ? REGION_OUTPUT : REGION_INPUT)
                             : (sends ? REGION_INPUT_GRAD : REGION_OUTPUT_GRAD);
    int other = run->stage + (sends == is_forward ? 1 : -1);
    if (run->phase == PHASE_WEIGHTS || run->program->region_bytes[port] == 0 ||
        cvy_station_of_stage(request, other) == track->worker->stage ||
        (sends ? run->end != segment->end : run->begin != segment->begin))
        return;
    int64_t margin_ns = (event->end_ns - event->begin_ns) / 100;
    print_head(track, sends ? "s" : "f", "transfer",
               sends ? event->end_ns - margin_ns : event->begin_ns + margin_ns);
    long long stage = (track->step * request->replicas + track->worker->replica) * cvy_stage_count(request) +
                      (sends ? run->stage : other);
    fprintf(track->out, ",\"name\":\"%s\",\"bp\":\"e\",\"id\":%lld}",
            is_forward ? "activations" : "gradients",
            (stage * request->chunks + run->chunk) * 2 + is_forward);
}

static void print_events(const Engine *engine, FILE *out) {
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++) {
        Track track = {worker, out, cvy_world_info(engine->config.world)->rank};
        fprintf(out,
                ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":"
                "\"replica %d, %s %d\"}}",
                track.rank, worker->number + 1, worker->replica,
                engine->request->virtual_stages > 1 ? "worker" : "stage", worker->stage);
        for (const TraceEvent *event = worker->trace.items; event < worker->trace.items + worker->trace.count;
             event++) {
            const Instruction *instruction = event->instruction;
            print_span(&track, event);
            if (instruction->kind != INSTRUCTION_RUN || instruction->chunk < 0)
                continue;
            /* Every list begins with the first chunk's forward pass through the worker's first stage. */
            track.step +=
                instruction->begin == 0 && instruction->chunk == 0 && instruction->stage == worker->stage;
            print_arrow_end(&track, event, false);
            print_arrow_end(&track, event, true);
        }
    }
}

/* Appends the events of one rank, which are `mine` on that rank. */
static convoy_status append_rank(World *world, int rank, char *mine, size_t my_length, FILE *out,
                                 convoy_error *err) {
    bool is_mine = rank == cvy_world_info(world)->rank;
    int64_t length = (int64_t)my_length;
    CVY_TRY(cvy_world_broadcast(world, &length, sizeof length, rank, err));
    char *text = is_mine ? mine : malloc((size_t)length);
    convoy_status status =
        text ? cvy_world_broadcast(world, text, length, rank, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        fwrite(text, 1, (size_t)length, out);
    if (!is_mine)
        free(text);
    return status;
}

convoy_status cvy_engine_trace(Engine *engine, char **json, convoy_error *err) {
    char *mine = NULL;
    size_t my_length = 0, length = 0;
    FILE *events = open_memstream(&mine, &my_length);
    if (!events)
        return CVY_OUT_OF_MEMORY(err);
    print_events(engine, events);
    FILE *out = fclose(events) == 0 ? open_memstream(json, &length) : NULL;
    if (!out) {
        free(mine);
        return CVY_OUT_OF_MEMORY(err);
    }
    convoy_status status = CONVOY_OK;
    fputs("{\"traceEvents\":[", out);
    for (int rank = 0; rank < cvy_world_info(engine->config.world)->size && status == CONVOY_OK; rank++) {
        fprintf(out,
                "%s\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank %d\"}}",
                rank ? "," : "", rank, rank);
        status = append_rank(engine->config.world, rank, mine, my_length, out, err);
    }
    fputs("\n]}\n", out);
    free(mine);
    if (fclose(out) != 0 && status == CONVOY_OK)
        status = CVY_OUT_OF_MEMORY(err);
    if (status != CONVOY_OK) {
        free(*json);
        *json = NULL;
    }
    return status;
}
