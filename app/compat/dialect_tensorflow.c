/* The flags of tf_cnn_benchmarks, turned into convoy's options. */
#include <glob.h>
#include <string.h>

#include "base/sizes.h"
#include "compat/dialect.h"

static const FlagFamily families[] = {
    {FLAG_USED, NULL,
     "model batch_size num_gpus num_batches num_epochs num_warmup_batches autotune_threshold display_every "
     "display_perf_ewma variable_update local_parameter_device device data_format data_dir data_name "
     "optimizer "
     "momentum weight_decay gradient_clip init_learning_rate resnet_base_lr use_fp16=false fp16_loss_scale "
     "fp16_enable_auto_loss_scale=false fp16_inc_loss_scale_every_n forward_only=false eval=false train_dir "
     "print_training_accuracy=false loss_type_to_report tf_random_seed rmsprop_decay rmsprop_momentum "
     "rmsprop_epsilon adam_beta1 adam_beta2 adam_epsilon distortions=false trace_file"},
    {FLAG_IGNORED, NULL,
     /* Gradient exchange */
     "gpu_indices fp16_vars=false all_reduce_spec hierarchical_copy=false network_topology "
     "gradient_repacking "
     "compact_gradient_transfer=true agg_small_grads_max_bytes agg_small_grads_max_group "
     "allreduce_merge_scope "
     "staged_vars=false sparse_to_dense_grads=false horovod_device server_protocol "
     /* Input */
     "distort_color_in_yiq=true fuse_decode_and_crop=true batch_group_size use_datasets=true "
     "datasets_use_prefetch=true datasets_prefetch_buffer_size datasets_num_private_threads "
     "datasets_use_caching=false datasets_parallel_interleave_cycle_length "
     "datasets_parallel_interleave_prefetch "
     "datasets_sloppy_parallel_interleave=false multi_device_iterator_max_buffer_size "
     /* Threads and memory */
     "num_intra_threads num_inter_threads gpu_thread_mode per_gpu_thread_count use_numa_affinity=false "
     "mkl=false "
     "kmp_blocktime kmp_affinity kmp_settings use_python32_barrier=false allow_growth=false "
     "force_gpu_compatible=false use_unified_memory=false gpu_memory_frac_for_testing "
     "timestamped_allocator=false "
     "gpu_kt_max_interval gpu_kt_max_bytes gpu_kt_max_pending sync_on_finish=false "
     /* Graph and kernels */
     "xla=false xla_compile=false enable_optimizations=true rewriter_config use_tf_layers=true "
     "use_resource_vars=false single_l2_loss_op=false compute_lr_on_cpu=false winograd_nonfused=true "
     "batchnorm_persistent=true freeze_when_forward_only=false trt_max_workspace_size_bytes"},
    {FLAG_REFUSED, "start the job with mpirun or srun instead",
     "job_name task_index ps_hosts worker_hosts controller_host"},
    {FLAG_REFUSED, "every update in convoy is synchronous, so leave it out",
     "variable_consistency=strong cross_replica_sync=true"},
    {FLAG_REFUSED, "use --lr-schedule and --warmup-epochs",
     "piecewise_learning_rate_schedule num_epochs_per_decay learning_rate_decay_factor "
     "num_learning_rate_warmup_epochs minimum_learning_rate"},
    {FLAG_REFUSED, "see --augment and --recipe in `convoy train --help`",
     "resize_method=bilinear input_preprocessor=default ml_perf=false datasets_repeat_cached_sample=false"},
    {FLAG_REFUSED, "use `convoy train --val` or `convoy eval`",
     "eval_interval_secs eval_batch_size num_eval_batches num_eval_epochs eval_during_training_every_n_steps "
     "eval_during_training_every_n_epochs eval_during_training_at_specified_steps "
     "eval_during_training_at_specified_epochs stop_at_top_1_accuracy collect_eval_results_async=false "
     "eval_dir"},
    {FLAG_REFUSED, "`convoy train --out` writes checkpoints and logs",
     "save_model_secs save_model_steps max_ckpts_to_keep=5 backbone_model_path summary_verbosity "
     "save_summaries_steps benchmark_log_dir benchmark_test_id ml_perf_compliance_logging=false"},
    {FLAG_REFUSED, "it needs TensorFlow itself; see --profile and --trace in `convoy bench --help`",
     "use_chrome_trace_format=true tfprof_file graph_file partitioned_graph_file_prefix debugger trt_mode"},
    {0},
};

static convoy_status set_devices(Invocation *call, convoy_error *err) {
    static const char *const devices[] = {NULL, "cpu", "cuda", "reference"};
    int device, gpu_count, format;
    CVY_TRY(cvy_flag_choice(call, "data_format", "NCHW|NHWC", &format, err));
    CVY_TRY(cvy_flag_choice(call, "device", "gpu|cpu|cuda|reference", &device, err));
    CVY_TRY(cvy_dialect_pass(call, "num_gpus", "replicas", "1", err));
    if (devices[device])
        return cvy_dialect_set(call, "device", devices[device], err);
    CVY_TRY(cvy_dialect_choose_device(call, &gpu_count, err));
    if (gpu_count == 0)
        cvy_dialect_warn_of_no_gpu(call);
    return CONVOY_OK;
}

static int64_t count_replicas(const Invocation *call) {
    return convoy_options_integer(call->options, "replicas") * call->console.ranks;
}

static convoy_status set_strategy(Invocation *call, convoy_error *err) {
    enum { FIRST_STAND_IN = 4, INDEPENDENT = 7 };
    static const char *const strategies[] = {"parameter_server", "replicated", "horovod", "sharded"};
    int strategy, host;
    CVY_TRY(cvy_flag_choice(call, "variable_update",
                            "parameter_server|replicated|horovod|sharded|distributed_replicated|"
                            "distributed_all_reduce|collective_all_reduce|independent",
                            &strategy, err));
    if (strategy == INDEPENDENT && count_replicas(call) > 1)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "--variable_update=independent is not supported on several devices, since convoy always "
            "combines gradients; start one run for each device");
    if (strategy >= FIRST_STAND_IN)
        cvy_note(&call->console, "note: --variable_update=%s runs as replicated",
                 cvy_flag_text(call, "variable_update"));
    CVY_TRY(
        cvy_dialect_set(call, "variable-update", strategies[strategy < FIRST_STAND_IN ? strategy : 1], err));
    CVY_TRY(cvy_flag_choice(call, "local_parameter_device", "gpu|cpu", &host, err));
    return cvy_dialect_set(call, "local-parameter-device", host ? "cpu" : "gpu", err);
}

static convoy_status set_optimizer(Invocation *call, convoy_error *err) {
    /* For each optimizer: the tool's flag (or "" for none), convoy's option, and the default. */
    static const char *const settings[][4][3] = {{{"", "optimizer", "sgd"}, {"", "momentum", "0"}},
                                                 {{"", "optimizer", "sgd"}, {"momentum", "momentum", "0.9"}},
                                                 {{"", "optimizer", "rmsprop"},
                                                  {"rmsprop_momentum", "momentum", "0.9"},
                                                  {"rmsprop_decay", "alpha", "0.9"},
                                                  {"rmsprop_epsilon", "eps", "1"}},
                                                 {{"", "optimizer", "adamw"},
                                                  {"adam_beta1", "momentum", "0.9"},
                                                  {"adam_beta2", "alpha", "0.999"},
                                                  {"adam_epsilon", "eps", "1e-8"}}};
    int kind;
    CVY_TRY(cvy_flag_choice(call, "optimizer", "sgd|momentum|rmsprop|adam", &kind, err));
    for (int i = 0; i < 4 && settings[kind][i][0]; i++)
        CVY_TRY(
            cvy_dialect_pass(call, settings[kind][i][0], settings[kind][i][1], settings[kind][i][2], err));
    if (kind == 1 && convoy_options_number(call->options, "momentum") > 0)
        CVY_TRY(cvy_dialect_set(call, "nesterov", "true", err));
    if (cvy_flag_text(call, "gradient_clip"))
        cvy_note(&call->console, "note: --gradient_clip limits the gradient's norm, not each element");
    CVY_TRY(cvy_dialect_pass(call, "gradient_clip", "clip-norm", NULL, err));
    CVY_TRY(cvy_dialect_pass(call, "weight_decay", "weight-decay", "4e-5", err));
    return cvy_dialect_set(call, "no-decay-norm-bias", "true", err);
}

static convoy_status set_rate(Invocation *call, const char *network, convoy_error *err) {
    if (cvy_flag_text(call, "init_learning_rate") || convoy_options_is_set(call->options, "lr") ||
        strcmp(network, "trivial") == 0)
        return cvy_dialect_pass(call, "init_learning_rate", "lr", "0.005", err);
    CVY_TRY(cvy_dialect_pass(call, "resnet_base_lr", "lr", "0.128", err));
    CVY_TRY(cvy_dialect_set(call, "lr-batch", "256", err));
    CVY_TRY(cvy_dialect_set(call, "warmup-epochs", "5", err));
    CVY_TRY(cvy_dialect_set(call, "lr-milestones", "30,60,80,90", err));
    return cvy_dialect_set(call, "lr-schedule", "step", err);
}

static convoy_status set_precision(Invocation *call, convoy_error *err) {
    if (!cvy_dialect_switch(call, "use_fp16"))
        return CONVOY_OK;
    CVY_TRY(cvy_dialect_set(call, "precision", "fp16", err));
    CVY_TRY(cvy_dialect_pass(call, "fp16_loss_scale", "loss-scale", "128", err));
    if (!cvy_dialect_switch(call, "fp16_enable_auto_loss_scale"))
        return cvy_dialect_set(call, "static-loss-scale", "true", err);
    return cvy_dialect_pass(call, "fp16_inc_loss_scale_every_n", "loss-scale-interval", "1000", err);
}

static bool holds_tfrecords(const char *folder) {
    char pattern[4200];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9]*", folder);
    bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static convoy_status set_input(Invocation *call, convoy_error *err) {
    const char *folder = cvy_dialect_text(call, "data_dir", NULL);
    int name;
    CVY_TRY(cvy_flag_choice(call, "data_name", "imagenet", &name, err));
    if (folder && holds_tfrecords(folder))
        return CVY_FAIL(
            err, CONVOY_ERROR_INPUT,
            "--data_dir=%s holds TFRecords, which convoy does not read; give a folder of class folders, "
            "or a tar of one",
            folder);
    if (cvy_dialect_switch(call, "distortions"))
        cvy_note(&call->console, "note: --distortions gives random crops and flips, but leaves the colours");
    CVY_TRY(cvy_dialect_pass(call, "data_dir", "data", NULL, err));
    CVY_TRY(cvy_dialect_set(call, "mean", "0.5,0.5,0.5", err));
    CVY_TRY(cvy_dialect_set(call, "std", "0.5,0.5,0.5", err));
    CVY_TRY(cvy_dialect_pass(call, "trace_file", "trace", NULL, err));
    return cvy_dialect_pass(call, "tf_random_seed", "seed", "1234", err);
}

static convoy_status set_length(Invocation *call, convoy_error *err) {
    int64_t threshold = 0;
    if (cvy_flag_text(call, "num_batches") && cvy_flag_text(call, "num_epochs"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "give --num_batches or --num_epochs, not both");
    if (convoy_options_is_set(call->options, "epochs"))
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "--epochs is --num_epochs among the flags of tf_cnn_benchmarks");
    CVY_TRY(cvy_dialect_pass(call, "num_batches", "steps", "100", err));
    CVY_TRY(cvy_flag_integer(call, "autotune_threshold", 0, 10000, &threshold, err));
    CVY_TRY(cvy_dialect_pass(call, "num_warmup_batches", "warmup", NULL, err));
    return cvy_dialect_set_number(call, "warmup", (double)cvy_max(10, 5 * threshold * threshold), err);
}

static convoy_status set_network(Invocation *call, const char *network, convoy_error *err) {
    char name[64];
    snprintf(name, sizeof name, "tf-%s", network);
    static const struct {
        const char *start, *difference;
        int batch;
    } networks[] = {
        {"resnet50", NULL, 64},
        {"vgg16", NULL, 64},
        {"alexnet", "drops out before each hidden layer, where the original does so after it", 512},
        {"googlenet",
         "is torchvision's: it has batch norm and dropout, and 3x3 convolutions for the original's 5x5", 32},
        {"inception3",
         "is torchvision's: it has dropout, its batch norms have scales, and its averages count padding",
         32}};
    int64_t batch = 0, usual_batch = 32;
    for (int i = 0; i < CVY_COUNT_OF(networks); i++) {
        if (strncmp(network, networks[i].start, strlen(networks[i].start)) != 0)
            continue;
        usual_batch = networks[i].batch;
        if (networks[i].difference)
            cvy_note(&call->console, "note: this %s %s", network, networks[i].difference);
    }
    CVY_TRY(convoy_model_create_named(name, (int)convoy_options_integer(call->options, "image-size"),
                                      (int)convoy_options_integer(call->options, "classes"), &call->model,
                                      err));
    CVY_TRY(cvy_flag_integer(call, "batch_size", 0, 1 << 20, &batch, err));
    return cvy_dialect_set_number(call, "batch", (double)(batch ? batch : usual_batch), err);
}

static convoy_status run_tensorflow(Invocation *call, convoy_error *err) {
    const char *network = cvy_dialect_text(call, "model", "trivial");
    CVY_TRY(cvy_dialect_set(call, "classes", "1001", err)); /* the first is "background" */
    CVY_TRY(set_network(call, network, err));
    CVY_TRY(set_length(call, err));
    CVY_TRY(set_input(call, err));
    CVY_TRY(set_optimizer(call, err));
    CVY_TRY(set_rate(call, network, err));
    CVY_TRY(set_precision(call, err));
    CVY_TRY(set_devices(call, err));
    CVY_TRY(set_strategy(call, err));
    return cvy_dialect_run_tensorflow_job(call, err);
}

const Dialect cvy_dialect_tensorflow = {"tf_cnn_benchmarks", families, run_tensorflow};
