#include "plan/step/strategy.h"

#include "base/sizes.h"
#include "plan/step/emit.h"

static Interval all_trained(const StepBuilder *step) {
    return (Interval){0, step->worker->station->state.trained_count};
}

static void on_all_trained(StepBuilder *step, CommKind kind, Region region, const char *label) {
    cvy_emit_collective(step->worker, step->list, kind, region, all_trained(step), 0);
    cvy_emit_wait(step->list, label);
}

static void on_each_share(StepBuilder *step, CommKind kind, Region region, const char *label) {
    const WorkerPlan *worker = step->worker;
    for (int owner = 0; owner < worker->setup->request.replicas; owner++)
        cvy_emit_collective(worker, step->list, kind, region, cvy_state_share(&worker->station->state, owner),
                            owner);
    cvy_emit_wait(step->list, label);
}

static void replicated_reduce(StepBuilder *step) {
    on_all_trained(step, COMM_ALL_REDUCE, REGION_GRADIENTS, "all-reduce");
}

static void server_reduce(StepBuilder *step) {
    on_each_share(step, COMM_REDUCE, REGION_GRADIENTS, "reduce to owners");
}

static void server_spread(StepBuilder *step) {
    on_each_share(step, COMM_BROADCAST, REGION_WEIGHTS, "broadcast weights");
}

static void sharded_reduce(StepBuilder *step) {
    on_all_trained(step, COMM_REDUCE_SCATTER, REGION_GRADIENTS, "reduce-scatter");
}

static void sharded_spread(StepBuilder *step) {
    on_all_trained(step, COMM_ALL_GATHER, REGION_WEIGHTS, "all-gather");
}

/* The end of the last call that adds to gradients at or after the element `begin`. */
static int32_t calls_until_complete(const Instruction *backward, int64_t begin) {
    const Program *program = backward->program;
    for (int32_t end = backward->end; end > backward->begin; end--) {
        const Call *call = &program->calls[end - 1];
        for (int role = ROLE_FIRST_STATE; role < ROLE_COUNT; role++) {
            const TensorSpec *target = &program->signatures.items[call->signature].spec.operands[role];
            if (call->operands[role].region == REGION_GRADIENTS &&
                call->operands[role].offset_bytes / (int64_t)sizeof(float) +
                        cvy_spec_pixels(target) * target->c >
                    begin)
                return end;
        }
    }
    return backward->begin;
}

/* Backward fills the gradient block from its end, so buckets are cut from there. */
static void horovod_overlap(StepBuilder *step, Instruction backward) {
    const PlanRequest *request = &step->worker->setup->request;
    int64_t bucket_count = cvy_round_up(cvy_ceil_div(request->bucket_bytes, sizeof(float)), BUFFER_ALIGNMENT);
    for (int64_t end = all_trained(step).end; end > 0 && request->replicas > 1; end -= bucket_count) {
        Interval bucket = {cvy_max(end - bucket_count, 0), end};
        Instruction part = backward;
        backward.begin = part.end = calls_until_complete(&backward, bucket.begin);
        cvy_emit_run(step->worker, step->list, part);
        if (request->compression)
            cvy_update_cast(step, bucket, true);
        cvy_emit_collective(step->worker, step->list, COMM_ALL_REDUCE,
                            request->compression ? REGION_COMPRESSED : REGION_GRADIENTS, bucket, 0);
    }
    cvy_emit_run(step->worker, step->list, backward);
}

static void horovod_reduce(StepBuilder *step) {
    cvy_emit_wait(step->list, "finish buckets");
    if (step->worker->setup->request.compression)
        cvy_update_cast(step, all_trained(step), false);
}

static const Strategy strategies[] = {
    [UPDATE_REPLICATED] = {.reduce = replicated_reduce},
    [UPDATE_PARAMETER_SERVER] = {.updates_own_share = true,
                                 .shares_whole_tensors = true,
                                 .can_update_on_host = true,
                                 .reduce = server_reduce,
                                 .spread = server_spread},
    [UPDATE_HOROVOD] = {.can_compress = true, .overlap = horovod_overlap, .reduce = horovod_reduce},
    [UPDATE_SHARDED] = {.updates_own_share = true, .reduce = sharded_reduce, .spread = sharded_spread},
};

const Strategy *cvy_strategy(UpdateStrategy strategy) {
    return &strategies[strategy];
}
