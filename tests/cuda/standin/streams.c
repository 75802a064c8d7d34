/* Lazy streams, events and graphs of the stand-in runtime. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/sizes.h"
#include "cuda/standin/machine.h"

enum { MAX_BRANCHES = 4, COMM_PRIORITY = -5, DEADLOCK_SECONDS = 120 };

typedef struct CUstream_st Stream;
typedef struct CUgraph_st Graph;

/* The first `position` items of a stream. */
typedef struct {
    Stream *stream;
    int64_t position;
} Point;

typedef struct {
    Point after; /* a wait, where `run` is NULL */
    WorkKind kind;
    bool (*run)(void *payload);
    void *payload;
    size_t size_bytes;
} Work;

/* Never freed, because events and waits may refer to a stream after it is destroyed. */
struct CUstream_st {
    int gpu, priority;
    CVY_ARRAY(Work) queue;
    int64_t done, last_with_peers, clock;
    Stream *branch; /* takes this stream's work while it is being captured */
    Graph *graph;   /* of a branch */
    Stream *next;
};

/* The first branch is the origin's. An executable graph is the same object. */
struct CUgraph_st {
    int branch_count;
    Stream *sources[MAX_BRANCHES], *branches[MAX_BRANCHES];
    bool is_open, has_peers;
    int64_t launches;
};

struct CUevent_st {
    Point point;
    int gpu, priority;
    int64_t clock;
    bool has_timing;
};

static Stream *streams;
static int64_t progress;
static int graphs_with_peers[64];
static _Thread_local Graph *own_capture;

static Stream *add_stream(int gpu) {
    Stream *stream = standin_new(sizeof *stream);
    *stream = (Stream){gpu, .next = streams};
    return streams = stream;
}

static Stream *receiver(Stream *stream) {
    REQUIRE(stream, "the default stream is used");
    return stream->branch ? stream->branch : stream;
}

static Point end_of(Stream *stream) {
    return (Point){stream, stream->queue.count};
}

static void append(Stream *stream, Work work) {
    if (work.run)
        work.payload = memcpy(standin_new(work.size_bytes), work.payload, work.size_bytes);
    REQUIRE(CVY_PUSH(stream->queue, work), "out of memory");
    if (work.kind == WORK_WITH_PEERS && stream->graph)
        stream->graph->has_peers = true;
    else if (work.kind == WORK_WITH_PEERS)
        stream->last_with_peers = stream->queue.count;
}

void standin_submit(cudaStream_t stream, WorkKind kind, bool (*run)(void *), const void *payload,
                    size_t size_bytes) {
    REQUIRE(kind != WORK_ON_GPU || receiver(stream)->gpu == standin_current_gpu(),
            "a launch on another GPU's stream");
    Graph *graph = receiver(stream)->graph;
    *(graph ? &graph->launches : &convoy_standin.launches) += kind == WORK_ON_GPU;
    standin_spend(stream, 1);
    if (!convoy_standin.settings.plans_only)
        append(receiver(stream), (Work){{0}, kind, run, (void *)payload, size_bytes});
}

int standin_gpu_of(cudaStream_t stream) {
    return receiver(stream)->gpu;
}

bool standin_is_capturing(cudaStream_t stream) {
    return receiver(stream) != stream;
}

void standin_spend(cudaStream_t stream, int milliseconds) {
    stream->clock += milliseconds;
}

void standin_require_no_capture(const char *call) {
    REQUIRE(!own_capture, "%s while this thread captures a graph", call);
}

int standin_graphs_with_peers(int gpu) {
    return graphs_with_peers[gpu];
}

/* Runs only what the point depends on. */
static bool run_until(Point point) {
    Stream *stream = point.stream;
    for (; stream && stream->done < point.position; stream->done++, progress++) {
        Work work = stream->queue.items[stream->done];
        if (work.run)
            standin_expose(work.kind == WORK_ON_GPU ? stream->gpu : ALL_GPUS);
        if (!(work.run ? work.run(work.payload) : run_until(work.after)))
            return false;
        free(work.payload);
    }
    return true;
}

static bool reach(Point point) {
    REQUIRE(!point.stream || !point.stream->graph, "waiting for work that is being captured");
    while (!run_until(point)) {
        int64_t before = progress;
        for (Stream *peer = streams; peer; peer = peer->next)
            run_until((Point){peer, peer->last_with_peers});
        if (progress == before)
            return run_until(point);
    }
    return true;
}

static void await(Point point) {
    for (int64_t start_ns = cvy_now_ns(); !reach(point); standin_enter()) {
        REQUIRE(cvy_seconds_since(start_ns) < DEADLOCK_SECONDS, "a stream is deadlocked");
        standin_leave();
        usleep(200);
    }
}

void standin_finish_gpu(int gpu) {
    for (Stream *stream = streams; stream; stream = stream->next)
        if (stream->gpu == gpu && !stream->graph)
            await(end_of(stream));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    *lowest = 0, *highest = COMM_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority) {
    standin_enter();
    REQUIRE(flags == cudaStreamNonBlocking, "a stream would synchronize with the default stream");
    convoy_standin.live_objects++;
    *out = add_stream(standin_current_gpu());
    (*out)->priority = priority;
    return standin_leave();
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    standin_enter();
    REQUIRE(!stream->branch, "destroying a stream that is being captured");
    convoy_standin.live_objects--;
    stream->done = stream->queue.count;
    return standin_leave();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    standin_enter();
    standin_require_no_capture("synchronizing");
    await(end_of(receiver(stream)));
    const bool has_crashed = convoy_standin.has_crashed;
    return standin_leave(), has_crashed ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    standin_enter();
    bool is_idle = reach(end_of(receiver(stream)));
    return standin_leave(), is_idle ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
    standin_enter();
    *out = standin_create(sizeof **out);
    (*out)->gpu = standin_current_gpu();
    (*out)->has_timing = !(flags & cudaEventDisableTiming);
    return standin_leave();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    standin_enter();
    standin_destroy(event);
    return standin_leave();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    standin_enter();
    REQUIRE(event->gpu == receiver(stream)->gpu, "an event is recorded on another GPU's stream");
    event->point = end_of(receiver(stream));
    event->priority = stream->priority;
    event->clock = stream->clock;
    return standin_leave();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    standin_enter();
    bool has_passed = reach(event->point);
    return standin_leave(), has_passed ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    standin_enter();
    REQUIRE(start->has_timing && end->has_timing && start->point.stream && end->point.stream &&
                end->point.stream->done >= end->point.position,
            "timing events that cannot be timed yet");
    *milliseconds = (float)(end->clock - start->clock);
    return standin_leave();
}

static void join_capture(Graph *graph, Stream *stream) {
    REQUIRE(graph->branch_count < MAX_BRANCHES, "too many streams in a graph");
    stream->branch = add_stream(stream->gpu);
    stream->branch->graph = graph;
    graph->sources[graph->branch_count] = stream;
    graph->branches[graph->branch_count++] = stream->branch;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    (void)flags;
    standin_enter();
    Graph *graph = event->point.stream ? event->point.stream->graph : NULL;
    REQUIRE(!graph || graph->is_open, "waiting for an event of a finished capture");
    if (graph && !stream->branch)
        join_capture(graph, stream);
    REQUIRE(receiver(stream)->graph == graph, "a captured stream waits for work outside its capture");
    DroppedWaits dropped = convoy_standin.settings.dropped_waits;
    if (!(dropped == DROP_WAITS_BEFORE_COMM && stream->priority == COMM_PRIORITY) &&
        !(dropped == DROP_WAITS_AFTER_COMM && event->priority == COMM_PRIORITY))
        append(receiver(stream), (Work){event->point});
    return standin_leave();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    standin_enter();
    standin_require_no_capture("beginning a capture");
    REQUIRE(mode == cudaStreamCaptureModeThreadLocal && !stream->branch,
            "a capture would disturb other threads");
    own_capture = standin_new(sizeof *own_capture);
    own_capture->is_open = true;
    join_capture(own_capture, stream);
    return standin_leave();
}

static void mark_reached(Point point) {
    for (Stream *branch = point.stream; branch->done < point.position;) {
        const Work *work = &branch->queue.items[branch->done++];
        if (!work->run)
            mark_reached(work->after);
    }
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) {
    standin_enter();
    Graph *graph = *out = own_capture;
    REQUIRE(graph && graph->sources[0] == stream,
            "ending a capture that this thread and stream did not begin");
    mark_reached(end_of(graph->branches[0]));
    for (int i = 0; i < graph->branch_count; i++) {
        REQUIRE(graph->branches[i]->done == graph->branches[i]->queue.count ||
                    convoy_standin.settings.dropped_waits,
                "a captured stream was not joined");
        graph->sources[i]->branch = NULL;
    }
    graph->is_open = false;
    own_capture = NULL;
    convoy_standin.live_objects++;
    return standin_leave();
}

static cudaError_t count_graph(const Graph *graph, int change) {
    standin_enter();
    convoy_standin.live_objects += change;
    if (graph && graph->has_peers)
        graphs_with_peers[graph->branches[0]->gpu] += change;
    return standin_leave();
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
    REQUIRE(flags == cudaGraphInstantiateFlagUseNodePriority, "a graph loses its streams' priorities");
    *out = (cudaGraphExec_t)graph;
    standin_enter();
    convoy_standin.captured_launches += graph->launches;
    convoy_standin.largest_graph = cvy_max(convoy_standin.largest_graph, graph->launches);
    standin_leave();
    return count_graph(graph, 1);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    (void)graph;
    return count_graph(NULL, -1);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return count_graph((Graph *)executable, -1);
}

static bool never_ends(void *payload) {
    (void)payload;
    return false;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    standin_enter();
    const Graph *graph = (Graph *)executable;
    REQUIRE(graph && !stream->branch && stream->gpu == graph->branches[0]->gpu,
            "a graph cannot be launched there");
    StandinFault fault = convoy_standin.settings.fault;
    if (fault == FAULT_LAUNCH_HANGS)
        standin_hang();
    if (fault == FAULT_GRAPH_HANGS)
        append(stream, (Work){.run = never_ends, .payload = &fault, .size_bytes = sizeof fault});
    convoy_standin.graph_launches++;
    convoy_standin.launches += graph->launches;
    if (fault == FAULT_GRAPH_IS_SKIPPED || convoy_standin.settings.plans_only)
        return standin_leave();
    Stream *copies[MAX_BRANCHES] = {0};
    for (int i = 0; i < graph->branch_count; i++) {
        copies[i] = add_stream(stream->gpu);
        append(copies[i], (Work){end_of(stream)});
    }
    for (int i = 0; i < graph->branch_count; i++)
        for (int64_t j = 0; j < graph->branches[i]->queue.count; j++) {
            Work work = graph->branches[i]->queue.items[j];
            for (int k = 0; k < graph->branch_count; k++)
                if (work.after.stream == graph->branches[k])
                    work.after = (Point){copies[k], work.after.position + 1};
            append(copies[i], work);
        }
    if (copies[0])
        append(stream, (Work){end_of(copies[0])});
    return standin_leave();
}
