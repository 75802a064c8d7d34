/* resnet-multigpu.py of tensorpack's benchmarks. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/sizes.h"
#include "compat/dialect.h"
#include "compat/serve.h"
#include "records/record.h"

enum { EPOCHS = 10, STEPS_PER_EPOCH = 50 };

static const FlagFamily families[] = {
    {FLAG_USED, NULL, "variable-update gpu batch model fake-location prefetch data_format use-fp16=false"},
    {FLAG_IGNORED, NULL, "use-xla-compile=false load"},
    {FLAG_REFUSED, "start the job with mpirun or srun instead", "job ps-hosts worker-hosts"},
    {0},
};

static convoy_status set_input(Invocation *call, convoy_error *err) {
    const char *location = cvy_dialect_text(call, "fake-location", "gpu");
    int format;
    CVY_TRY(cvy_flag_choice(call, "data_format", "NCHW|NHWC", &format, err));
    CVY_TRY(cvy_dialect_pass(call, "batch", "batch", "64", err));
    CVY_TRY(cvy_dialect_pass(call, "prefetch", "prefetch", NULL, err));
    /* Pixels become 2x - 1, with no division by 255. */
    CVY_TRY(cvy_dialect_set(call, "mean", "0.00196078431,0.00196078431,0.00196078431", err));
    CVY_TRY(cvy_dialect_set(call, "std", "0.00196078431,0.00196078431,0.00196078431", err));
    if (strcmp(location, "zmq-consume") == 0) /* from a second process, which runs zmq-serve */
        return cvy_dialect_set(call, "data", "zmq:ipc://testpipe", err);
    return cvy_dialect_set(call, "fake-location", strcmp(location, "python") == 0 ? "python-queue" : location,
                           err);
}

static convoy_status set_devices(Invocation *call, convoy_error *err) {
    int strategy, gpu_count;
    if (!cvy_flag_text(call, "variable-update"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "with no command word these are the flags of resnet-multigpu.py, which needs "
                        "--variable-update; add it, or start with `convoy bench`");
    CVY_TRY(cvy_flag_choice(call, "variable-update", "horovod|replicated|parameter_server|sharded", &strategy,
                            err));
    CVY_TRY(cvy_dialect_pass(call, "variable-update", "variable-update", NULL, err));
    CVY_TRY(cvy_dialect_set(call, "local-parameter-device", "cpu", err));
    CVY_TRY(cvy_dialect_choose_device(call, &gpu_count, err));
    CVY_TRY(cvy_dialect_pass(call, "gpu", "gpu", NULL, err));
    int listed = convoy_options_list(call->options, "gpu", NULL, 0);
    /* Under Horovod a process drives one GPU. */
    bool one_each = strategy == 0 || call->console.ranks > 1;
    CVY_TRY(cvy_dialect_set_number(call, "replicas",
                                   one_each ? 1
                                   : listed ? listed
                                            : cvy_max(gpu_count, 1),
                                   err));
    if (gpu_count > 0)
        return CONVOY_OK;
    cvy_dialect_warn_of_no_gpu(call);
    return convoy_options_set(call->options, "gpu", NULL, err);
}

static convoy_status set_training(Invocation *call, convoy_error *err) {
    CVY_TRY(cvy_dialect_set(call, "classes", "1000", err));
    CVY_TRY(cvy_dialect_set(call, "lr", "0.1", err));
    CVY_TRY(cvy_dialect_set(call, "momentum", "0", err));
    CVY_TRY(cvy_dialect_set(call, "weight-decay", "1e-4", err));
    CVY_TRY(cvy_dialect_set(call, "warmup", "0", err));
    int64_t epochs = convoy_options_is_set(call->options, "epochs")
                         ? convoy_options_integer(call->options, "epochs")
                         : EPOCHS;
    CVY_TRY(convoy_options_set(call->options, "epochs", NULL, err));
    CVY_TRY(cvy_dialect_set_number(call, "steps", (double)(epochs * STEPS_PER_EPOCH), err));
    if (!cvy_dialect_switch(call, "use-fp16"))
        return CONVOY_OK;
    CVY_TRY(cvy_dialect_set(call, "precision", "fp16", err));
    CVY_TRY(cvy_dialect_set(call, "loss-scale", "1", err));
    return cvy_dialect_set(call, "static-loss-scale", "true", err);
}

typedef struct {
    Console *console;
    const convoy_layout *layout;
    double epoch_start_seconds;
    Progress progress;
} EpochLog;

static void print_prefix(Console *console, const char *place) {
    char stamp[32];
    struct tm now;
    strftime(stamp, sizeof stamp, "%m%d %H:%M:%S", localtime_r(&(time_t){time(NULL)}, &now));
    cvy_print(console, "[%s @%s] ", stamp, place);
}

static void log_step(void *user, const BenchStep *step) {
    EpochLog *log = user;
    const convoy_layout *layout = log->layout;
    if (step->is_warmup)
        return;
    cvy_progress_update(&log->progress, step->done, "%.1f images/s",
                        (double)(step->done * layout->global_batch) / step->seconds);
    if (step->done % STEPS_PER_EPOCH != 0 && step->done != step->total)
        return;
    int64_t steps = (step->done - 1) % STEPS_PER_EPOCH + 1;
    double seconds = step->seconds - log->epoch_start_seconds;
    log->epoch_start_seconds = step->seconds;
    cvy_console_set_bar(log->console, "");
    print_prefix(log->console, "base.py:285");
    cvy_print(log->console, "Epoch %" PRId64 " (global_step %" PRId64 ") finished, time:%.3f seconds.\n",
              cvy_ceil_div(step->done, STEPS_PER_EPOCH), step->done, seconds);
    for (int i = 0; i < layout->local_replicas; i++) {
        print_prefix(log->console, "monitor.py:467");
        cvy_print(log->console, "PeakMemory(MB)/%s:%d: %.5g\n",
                  strcmp(layout->device, "cuda") == 0 ? "gpu" : "cpu", i, (double)layout->total_bytes * 1e-6);
    }
    print_prefix(log->console, "monitor.py:467");
    cvy_print(log->console, "Throughput (samples/sec): %.5g\n",
              (double)(steps * layout->global_batch) / seconds);
}

static convoy_status run_epochs(Invocation *call, convoy_error *err) {
    convoy_trainer *trainer;
    CVY_TRY(cvy_invocation_trainer(call, CONVOY_TASK_BENCH, &trainer, err));
    BenchRequest request = cvy_bench_request(trainer);
    EpochLog log = {&call->console, &convoy_trainer_describe(trainer)->layout,
                    .progress = cvy_progress_start(&call->console, "step", 0, request.steps)};
    request.after_step = log_step, request.user = &log;
    print_prefix(&call->console, "logger.py:90");
    cvy_print(&call->console, "convoy %s as resnet-multigpu.py, on %s\n", convoy_version(),
              convoy_trainer_describe(trainer)->device);
    BenchResult result;
    convoy_status status = cvy_bench_run(trainer, &request, &result, err);
    cvy_progress_end(&log.progress);
    if (status == CONVOY_OK)
        cvy_record_bench(&call->result, trainer, call->cluster, &result);
    convoy_trainer_destroy(trainer);
    return status;
}

static convoy_status run_tensorpack(Invocation *call, convoy_error *err) {
    int is_tfbench;
    if (cvy_flag_choice(call, "model", "tensorpack|tfbench", &is_tfbench, err) != CONVOY_OK)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "%s, as for resnet-multigpu.py; or start with `convoy bench`; or add --num_gpus=1 to "
                        "speak as tf_cnn_benchmarks",
                        err->message);
    CVY_TRY(set_input(call, err));
    if (strcmp(convoy_options_text(call->options, "fake-location"), "zmq-serve") == 0)
        return cvy_serve_fake(call, err);
    CVY_TRY(set_devices(call, err));
    CVY_TRY(set_training(call, err));
    if (!is_tfbench) {
        CVY_TRY(cvy_dialect_set(call, "model", "resnet50-v1", err));
        return run_epochs(call, err);
    }
    CVY_TRY(cvy_dialect_set(call, "bn-momentum", "0.003", err));
    CVY_TRY(convoy_model_create_named("tf-resnet50", (int)convoy_options_integer(call->options, "image-size"),
                                      (int)convoy_options_integer(call->options, "classes"), &call->model,
                                      err));
    return run_epochs(call, err);
}

const Dialect cvy_dialect_tensorpack = {"resnet-multigpu.py", families, run_tensorpack};
