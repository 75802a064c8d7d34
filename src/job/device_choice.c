/* Which back end a job runs on. */
#include <unistd.h>

#include "job/device_choice.h"
#include "job/job.h"

BackendConfig cvy_backend_config(const convoy_options *options) {
    double first_gpu = 0;
    convoy_options_list(options, "gpu", &first_gpu, 1);
    return (BackendConfig){
        .dtype = cvy_options_is(options, "precision", "bf16")   ? DTYPE_BF16
                 : cvy_options_is(options, "precision", "fp16") ? DTYPE_F16
                                                                : DTYPE_F32,
        .timeout_seconds = convoy_options_number(options, "timeout"),
        .threads = 1,
        .isa = convoy_options_text(options, "isa"),
        .convolutions = (ConvolutionChoice)convoy_options_integer(options, "convolutions"),
        .no_winograd = convoy_options_flag(options, "no-winograd"),
        .gpu = (int)first_gpu,
        .tf32 = cvy_options_is(options, "precision", "tf32"),
        .deterministic = convoy_options_flag(options, "deterministic"),
    };
}

convoy_status cvy_backend_try(const char *name, const BackendConfig *config, const BackendOps **backend,
                              BackendProbe *probe, convoy_error *err) {
    *probe = (BackendProbe){0};
    *backend = NULL;
    convoy_error problem;
    if (cvy_backend_find(name, backend, &problem) == CONVOY_OK)
        return (*backend)->probe(config, probe, err);
    /* Without the module, only the driver's device file tells whether there is a card. */
    bool has_card = access("/dev/nvidiactl", F_OK) == 0;
    return CVY_FAIL(err, has_card ? CONVOY_ERROR_DEVICE : CONVOY_ERROR_UNSUPPORTED, "%s", problem.message);
}

/* A probe leaves a context of hundreds of MiB on its GPU, so each rank tries one that it will use. */
static convoy_status probe_own_device(JobSetup *job, const char *name, int local_rank, convoy_error *err) {
    double listed[OPTION_LIST_CAPACITY];
    int listed_count = convoy_options_list(job->options, "gpu", listed, OPTION_LIST_CAPACITY);
    int slot = local_rank * cvy_job_local_workers(job);
    BackendConfig config = job->backend_config;
    config.gpu = listed_count ? (int)listed[slot % listed_count] : slot;
    BackendProbe probe;
    convoy_status status = cvy_backend_try(name, &config, &job->backend, &probe, err);
    if (status != CONVOY_OK && !listed_count && probe.device_count > 0 && slot >= probe.device_count) {
        config.gpu = 0; /* the rank may be shown only its own */
        status = cvy_backend_try(name, &config, &job->backend, &probe, err);
    }
    job->device_count = probe.device_count;
    return status;
}

static convoy_status choose_automatically(JobSetup *job, int local_rank, convoy_error *err) {
    convoy_error problem;
    convoy_status status = probe_own_device(job, "cuda", local_rank, &problem);
    if (status == CONVOY_ERROR_DEVICE && job->task != CONVOY_TASK_PLAN)
        return CVY_FAIL(err, status, "%s; or give --device cpu", problem.message);
    job->chose_device = true;
    return convoy_options_set(job->options, "device", status == CONVOY_OK ? "cuda" : "cpu", err);
}

convoy_status cvy_job_choose_device(JobSetup *job, int local_rank, convoy_error *err) {
    convoy_options *options = job->options;
    job->backend_config = cvy_backend_config(options);
    job->backend_config.logger = job->notes;
    if (cvy_options_is(options, "device", "auto"))
        CVY_TRY(cvy_options_has(options, "gpu") ? convoy_options_set(options, "device", "cuda", err)
                                                : choose_automatically(job, local_rank, err));
    const char *name = convoy_options_text(options, "device");
    if (!cvy_options_is(options, "device", "cuda")) {
        if (job->backend_config.tf32)
            return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                            "--precision tf32 exists only on NVIDIA GPUs; on %s use fp32, bf16 or fp16",
                            name);
        if (cvy_options_has(options, "gpu"))
            cvy_log(&job->notes, CONVOY_LOG_WARNING, "--gpu names no device under --device %s", name);
    }
    if (job->task == CONVOY_TASK_PLAN)
        return cvy_backend_find(name, &job->backend, err);
    return probe_own_device(job, name, local_rank, err);
}
