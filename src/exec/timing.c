/* Where the time of the steps went: totals, and a profile by node. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "exec/worker.h"

static LaunchTime *launch_of(const Machine *machine, int64_t kernel, int index) {
    Backend *backend = machine->backend;
    return backend->ops->launch_time
               ? backend->ops->launch_time(backend, machine->kernels[kernel].handle, index)
               : NULL;
}

void cvy_engine_reset_times(Engine *engine) {
    engine->trace_origin_ns = cvy_now_ns();
    for (Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++) {
        worker->times = (EngineTimes){0};
        worker->trace.count = 0;
        for (Machine *machine = worker->machines; machine < worker->machines + SIDE_COUNT; machine++)
            for (int64_t i = 0; i < machine->signatures.count; i++) {
                machine->kernels[i].calls = machine->kernels[i].elapsed_ns = 0;
                for (int index = 0; launch_of(machine, i, index); index++)
                    launch_of(machine, i, index)->elapsed_ns = 0;
            }
    }
}

EngineTimes cvy_engine_times(const Engine *engine) {
    EngineTimes mean = {0};
    for (int i = 0; i < engine->worker_count; i++) {
        mean.compute_ns += engine->workers[i].times.compute_ns / engine->worker_count;
        mean.communication_ns += engine->workers[i].times.communication_ns / engine->worker_count;
    }
    return mean;
}

typedef CVY_ARRAY(ProfileRow) ProfileRows;

static bool add_launch(ProfileRows *rows, const NodeSpec *spec, const char *suffix, const LaunchTime *launch,
                       int64_t calls) {
    convoy_profile_row fresh = {cvy_op_name(spec->op), launch->kernel ? launch->kernel : ""};
    cvy_spec_describe(spec, fresh.description, sizeof fresh.description - strlen(suffix));
    memcpy(fresh.description + strlen(fresh.description), suffix, strlen(suffix) + 1);
    int64_t at = 0;
    while (at < rows->count && (strcmp(rows->items[at].row.description, fresh.description) != 0 ||
                                rows->items[at].row.kernel != fresh.kernel))
        at++;
    if (at == rows->count && !CVY_PUSH(*rows, (ProfileRow){fresh}))
        return false;
    ProfileRow *sum = &rows->items[at];
    sum->row.calls += calls;
    sum->row.seconds += (double)launch->elapsed_ns * 1e-9;
    sum->row.flops += launch->does_arithmetic ? calls * cvy_spec_flops(spec) : 0;
    sum->traffic_bytes += calls * launch->traffic_bytes;
    return true;
}

static bool add_to_profile(ProfileRows *rows, const Machine *machine, int64_t i) {
    const Signature *signature = &machine->signatures.items[i];
    const LinkedKernel *kernel = &machine->kernels[i];
    if (!machine->backend->ops->launch_time)
        return add_launch(
            rows, &signature->spec, "",
            &(LaunchTime){signature->info.kernel, cvy_spec_bytes(&signature->spec), true, kernel->elapsed_ns},
            kernel->calls);
    for (int index = 0; index < signature->info.launches; index++) {
        char suffix[40] = "";
        if (signature->info.launches > 1)
            snprintf(suffix, sizeof suffix, ", launch %d of %d", index + 1, signature->info.launches);
        if (!add_launch(rows, &signature->spec, suffix, launch_of(machine, i, index), kernel->calls))
            return false;
    }
    return true;
}

static int slowest_first(const void *left, const void *right) {
    double a = ((const ProfileRow *)left)->row.seconds, b = ((const ProfileRow *)right)->row.seconds;
    return (a < b) - (a > b);
}

convoy_status cvy_engine_profile(const Engine *engine, ProfileRow **rows, int *count, convoy_error *err) {
    ProfileRows all = {0};
    for (const Worker *worker = engine->workers; worker < engine->workers + engine->worker_count; worker++)
        for (const Machine *machine = worker->machines; machine < worker->machines + SIDE_COUNT; machine++)
            for (int64_t i = 0; i < machine->signatures.count; i++)
                if (machine->kernels[i].calls > 0 && !add_to_profile(&all, machine, i)) {
                    free(all.items);
                    return CVY_OUT_OF_MEMORY(err);
                }
    if (all.count > 0)
        qsort(all.items, (size_t)all.count, sizeof *all.items, slowest_first);
    *rows = all.items;
    *count = (int)all.count;
    return CONVOY_OK;
}

static convoy_status measure_device(Worker *worker, convoy_error *err) {
    (void)err;
    Backend *backend = worker->machines[SIDE_DEVICE].backend;
    const BackendOps *ops = backend->ops;
    DeviceFigure figure = worker->engine->measured_figure;
    double (*measure)(Backend *) = figure == FIGURE_PEAK_FLOPS       ? ops->measure_peak_flops
                                   : figure == FIGURE_PEAK_BANDWIDTH ? ops->measure_peak_bandwidth
                                                                     : ops->taken_bytes;
    worker->figure = measure ? measure(backend) : 0;
    return CONVOY_OK;
}

/* Of workers on one GPU, the first to open saw all of their memory go. */
static bool is_counted(const Engine *engine, int i) {
    const int *gpus = engine->config.gpus;
    const Worker *workers = engine->workers;
    for (int other = 0; engine->measured_figure == FIGURE_TAKEN_BYTES && other < engine->worker_count;
         other++)
        if ((!gpus || gpus[other] == gpus[i]) && (workers[other].figure > workers[i].figure ||
                                                  (workers[other].figure == workers[i].figure && other < i)))
            return false;
    return true;
}

convoy_status cvy_engine_measure(Engine *engine, DeviceFigure figure, double *sum, convoy_error *err) {
    engine->measured_figure = figure;
    CVY_TRY(cvy_workers_run(engine, measure_device, err));
    *sum = 0;
    for (int i = 0; i < engine->worker_count; i++)
        *sum += is_counted(engine, i) ? engine->workers[i].figure : 0;
    return CONVOY_OK;
}
