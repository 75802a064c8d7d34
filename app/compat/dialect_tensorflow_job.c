/* The three modes of tf_cnn_benchmarks, and the lines that it prints. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "compat/dialect.h"
#include "convoy/system.h"
#include "records/record.h"
#include "records/statistics.h"

#define RULE "----------------------------------------------------------------\n"

enum { IMAGENET_IMAGES = 1281167 };

typedef struct {
    Invocation *call;
    convoy_trainer *trainer;
    const convoy_trainer_info *info;
    BenchRequest request;
    int64_t display_every;
    double decay; /* of the moving average of step times, or 0 for the plain mean */
    bool shows_accuracy;

    double weighted_seconds, weight;
    CVY_ARRAY(double) rates; /* of each timed step, and as much room again for sorting */
} TensorFlowJob;

static void print_header(const TensorFlowJob *job, const char *mode) {
    Console *console = &job->call->console;
    const convoy_trainer_info *info = job->info;
    const convoy_layout *layout = &info->layout;
    const char *strategy = cvy_dialect_text(job->call, "variable_update", "parameter_server");
    int64_t images = job->request.steps * layout->global_batch;
    cvy_print(console, "TensorFlow:  none (convoy %s as tf_cnn_benchmarks)\n", convoy_version());
    cvy_print(console, "Model:       %s\n", cvy_dialect_text(job->call, "model", "trivial"));
    cvy_print(console, "Dataset:     imagenet%s\n",
              convoy_options_text(job->call->options, "data") ? "" : " (synthetic)");
    cvy_print(console, "Mode:        %s\nSingleSess:  False\n", mode);
    cvy_print(console, "Batch size:  %" PRId64 " global\n%13s%d per device\n", layout->global_batch, "",
              layout->batch);
    cvy_print(console, "Num batches: %" PRId64 "\nNum epochs:  %.2f\nDevices:     [", job->request.steps,
              (double)images / (double)(info->train_images ? info->train_images : IMAGENET_IMAGES));
    for (int i = 0; i < layout->replicas; i++)
        cvy_print(console, "%s'%s/%s:%d'", i ? ", " : "", strcmp(strategy, "horovod") == 0 ? "horovod" : "",
                  strcmp(layout->device, "cuda") == 0 ? "gpu" : "cpu", i);
    cvy_print(console,
              "]\nNUMA bind:   False\nData format: %s\nOptimizer:   %s\nVariables:   %s\n==========\n",
              cvy_dialect_text(job->call, "data_format", "NCHW"),
              cvy_dialect_text(job->call, "optimizer", "sgd"), strategy);
}

/* The standard error of the rates, and their median absolute deviation scaled to a standard deviation. */
static void print_spread(TensorFlowJob *job) {
    int64_t count = job->rates.count;
    double *rates = job->rates.items, *deviations = rates + count, mean = 0, squares = 0;
    double median = cvy_median(rates, count);
    for (int64_t i = 0; i < count; i++)
        mean += rates[i] / (double)count;
    for (int64_t i = 0; i < count; i++) {
        squares += (rates[i] - mean) * (rates[i] - mean);
        deviations[i] = fabs(rates[i] - median);
    }
    cvy_print(&job->call->console, " +/- %.1f (jitter = %.1f)", sqrt(squares) / (double)count,
              1.4826 * cvy_median(deviations, count));
}

static void print_columns(TensorFlowJob *job) {
    cvy_print(&job->call->console, "Done warm up\nStep\tImg/sec\t%s%s\n",
              cvy_dialect_text(job->call, "loss_type_to_report", "total_loss"),
              job->shows_accuracy ? "\ttop_1_accuracy" : "");
}

/* Step lines count this rank's images alone, as the tool's do. */
static void print_step(void *user, const BenchStep *step) {
    TensorFlowJob *job = user;
    Console *console = &job->call->console;
    const convoy_layout *layout = &job->info->layout;
    if (step->is_warmup) {
        if (step->done == step->total)
            print_columns(job);
        return;
    }
    double batch = (double)layout->batch * layout->local_replicas, keep = job->decay > 0 ? job->decay : 1;
    job->weighted_seconds = job->weighted_seconds * keep + step->step_seconds;
    job->weight = job->weight * keep + 1;
    if (CVY_RESERVE(job->rates, 2 * job->rates.count + 2))
        job->rates.items[job->rates.count++] = batch / step->step_seconds;
    if (step->done != 1 && step->done % job->display_every != 0)
        return;
    cvy_print(console, "%" PRId64 "\timages/sec: %.1f", step->done,
              batch * job->weight / job->weighted_seconds);
    if (job->decay == 0 && job->rates.count > 0)
        print_spread(job);
    cvy_print(console, "\t%.3f", step->outcome.loss);
    if (job->shows_accuracy)
        cvy_print(console, "\t%.3f", (double)step->outcome.correct / (double)layout->global_batch);
    cvy_print(console, "\n");
}

static void begin_steps(TensorFlowJob *job, const char *mode) {
    print_header(job, mode);
    cvy_print(&job->call->console, "Running warm up\n");
    if (job->request.warmup == 0)
        print_columns(job);
}

static void print_total(const TensorFlowJob *job, double images_per_second) {
    cvy_print(&job->call->console, RULE "total images/sec: %.2f\n" RULE, images_per_second);
}

/* For the modes that are not a bench of training steps. */
static void record_total(const TensorFlowJob *job, convoy_task task, int64_t images, double seconds) {
    JsonWriter *record = &job->call->result;
    print_total(job, (double)images / seconds);
    cvy_json_put_string(record, "mode", task == CONVOY_TASK_EVAL ? "evaluation" : "forward-only");
    cvy_json_put_number(record, "images_per_second", (double)images / seconds);
    cvy_json_put_integer(record, "images", images);
    cvy_json_put_number(record, "seconds", seconds);
    cvy_json_put_integer(record, "peak_rss_bytes", convoy_peak_rss_bytes());
    cvy_record_job(record, job->trainer, task, job->call->cluster);
}

static convoy_status run_training(TensorFlowJob *job, const char *model_path, convoy_error *err) {
    Invocation *call = job->call;
    if (strcmp(cvy_dialect_text(call, "loss_type_to_report", "total_loss"), "total_loss") == 0)
        cvy_note(&call->console,
                 "note: the loss column leaves out the L2 term, which convoy applies in the update");
    begin_steps(job, "training");
    BenchResult result;
    CVY_TRY(cvy_bench_run(job->trainer, &job->request, &result, err));
    print_total(job, result.images_per_second);
    cvy_record_bench(&call->result, job->trainer, call->cluster, &result);
    return model_path ? convoy_trainer_save(job->trainer, model_path, err) : CONVOY_OK;
}

static convoy_status time_forward(TensorFlowJob *job, const void *images, float *scores, bool is_warmup,
                                  double *seconds, convoy_error *err) {
    BenchStep step = {is_warmup, .total = is_warmup ? job->request.warmup : job->request.steps};
    CVY_TRY(convoy_cluster_barrier(job->call->cluster, err));
    int64_t start_ns = cvy_now_ns();
    for (step.done = 1; step.done <= step.total; step.done++) {
        CVY_TRY(convoy_trainer_score(job->trainer, images, job->info->feed_images, scores, err));
        step.step_seconds = cvy_seconds_since(start_ns) - step.seconds;
        step.seconds += step.step_seconds;
        print_step(job, &step);
    }
    CVY_TRY(convoy_cluster_barrier(job->call->cluster, err));
    *seconds = cvy_seconds_since(start_ns);
    return CONVOY_OK;
}

static convoy_status run_forward(TensorFlowJob *job, convoy_error *err) {
    const convoy_layout *layout = &job->info->layout;
    size_t count = (size_t)cvy_max(job->info->feed_images, 1), side = (size_t)layout->image_size;
    void *images = calloc(count, side * side * 3 * (job->info->input_is_float ? sizeof(float) : 1));
    float *scores = calloc(count, (size_t)layout->classes * sizeof *scores);
    double seconds = 0;
    job->shows_accuracy = false;
    begin_steps(job, "forward-only");
    convoy_status status =
        images && scores ? time_forward(job, images, scores, true, &seconds, err) : CVY_OUT_OF_MEMORY(err);
    if (status == CONVOY_OK)
        status = time_forward(job, images, scores, false, &seconds, err);
    if (status == CONVOY_OK)
        record_total(job, CONVOY_TASK_PREDICT, job->request.steps * layout->global_batch, seconds);
    free(images);
    free(scores);
    return status;
}

static convoy_status run_evaluation(TensorFlowJob *job, convoy_error *err) {
    convoy_evaluation result;
    job->request.steps = cvy_ceil_div(job->info->validation_images, job->info->layout.global_batch);
    print_header(job, "evaluation");
    CVY_TRY(convoy_trainer_evaluate(job->trainer, NULL, &result, err));
    cvy_print(&job->call->console, "Accuracy @ 1 = %.4f Accuracy @ 5 = %.4f [%" PRId64 " examples]\n",
              result.top1, result.top5, result.images);
    record_total(job, CONVOY_TASK_EVAL, result.images, result.seconds);
    cvy_json_put_number(&job->call->result, "top1", result.top1);
    return CONVOY_OK;
}

static convoy_status choose_task(Invocation *call, const char *model_path, convoy_task *task,
                                 convoy_error *err) {
    bool evaluates = cvy_dialect_switch(call, "eval"), has_data = convoy_options_text(call->options, "data");
    *task = evaluates                                  ? CONVOY_TASK_EVAL
            : cvy_dialect_switch(call, "forward_only") ? CONVOY_TASK_PREDICT
                                                       : CONVOY_TASK_BENCH;
    if (evaluates && cvy_dialect_switch(call, "forward_only"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "give --eval or --forward_only, not both");
    if (evaluates && (!model_path || !has_data))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--eval needs --data_dir, and a --train_dir in which convoy has left its model");
    if (*task == CONVOY_TASK_PREDICT && has_data)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--forward_only times synthetic input; leave out --data_dir, or use `convoy eval`");
    /* The tool goes on from the checkpoint that it finds, so an earlier model is never just overwritten. */
    if (evaluates || (model_path && access(model_path, F_OK) == 0))
        return cvy_dialect_set(call, "weights", model_path, err);
    return model_path && call->console.rank == 0
               ? cvy_record_prepare_folder(cvy_flag_text(call, "train_dir"), err)
               : CONVOY_OK;
}

convoy_status cvy_dialect_run_tensorflow_job(Invocation *call, convoy_error *err) {
    TensorFlowJob job = {call, .display_every = 10,
                         .shows_accuracy = cvy_dialect_switch(call, "print_training_accuracy")};
    const char *folder = cvy_dialect_text(call, "train_dir", NULL);
    char model_path[PATH_MAX];
    snprintf(model_path, sizeof model_path, "%s/model.safetensors", folder ? folder : "");
    double epochs = 0;
    int loss_type;
    convoy_task task;
    CVY_TRY(cvy_flag_integer(call, "display_every", 1, INT64_MAX, &job.display_every, err));
    CVY_TRY(cvy_flag_number(call, "display_perf_ewma", 0, 1, &job.decay, err));
    CVY_TRY(cvy_flag_number(call, "num_epochs", 1e-12, 1e6, &epochs, err));
    CVY_TRY(cvy_flag_choice(call, "loss_type_to_report", "total_loss|base_loss", &loss_type, err));
    CVY_TRY(choose_task(call, folder ? model_path : NULL, &task, err));

    CVY_TRY(cvy_invocation_trainer(call, task, &job.trainer, err));
    job.info = convoy_trainer_describe(job.trainer);
    job.request = (BenchRequest){convoy_options_integer(call->options, "warmup"),
                                 convoy_options_integer(call->options, "steps"), print_step, &job};
    if (epochs > 0)
        job.request.steps = (int64_t)ceil(
            epochs * (double)(job.info->train_images ? job.info->train_images : IMAGENET_IMAGES) /
            (double)job.info->layout.global_batch);
    convoy_status status = task == CONVOY_TASK_EVAL ? run_evaluation(&job, err)
                           : task == CONVOY_TASK_PREDICT
                               ? run_forward(&job, err)
                               : run_training(&job, folder ? model_path : NULL, err);
    convoy_trainer_destroy(job.trainer);
    free(job.rates.items);
    return status;
}
