/* Which back end a job runs on. */
#include <unistd.h>

#include "job/device_choice.h"
#include "job/job.h"

BackendConfig cvy_backend_config(const Config *config) {
    static const DType types[] = {DTYPE_F32, DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    return (BackendConfig){
        .dtype = types[config->precision],
        .timeout_seconds = config->timeout,
        .threads = 1,
        .isa = config->isa,
        .convolutions = config->convolutions,
        .no_winograd = config->no_winograd,
        .no_zero_skipping = config->no_zero_skipping,
        .gpu = (int)config->gpu.items[0],
        .tf32 = config->precision == PRECISION_TF32,
        .deterministic = config->deterministic,
        .no_graph = config->no_graph,
        .no_engine_timing = config->no_engine_timing,
        .no_fused_engines = config->no_fused_engines,
        .plain_kernels = (unsigned)config->plain_kernels,
        .nccl = config->no_nccl ? USE_NCCL_NEVER : USE_NCCL_BETWEEN_GPUS,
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
    const NumberList *listed = &job->config.gpu;
    int slot = local_rank * cvy_job_local_workers(job);
    BackendConfig config = job->backend_config;
    config.gpu = listed->count ? (int)listed->items[slot % listed->count] : slot;
    BackendProbe probe;
    convoy_status status = cvy_backend_try(name, &config, &job->backend, &probe, err);
    if (status != CONVOY_OK && !listed->count && probe.device_count > 0 && slot >= probe.device_count) {
        config.gpu = 0; /* the rank may be shown only its own */
        status = cvy_backend_try(name, &config, &job->backend, &probe, err);
    }
    job->device_count = probe.device_count;
    return status;
}

convoy_status cvy_job_choose_device(JobSetup *job, int local_rank, convoy_error *err) {
    Config *config = &job->config;
    job->backend_config = cvy_backend_config(config);
    job->backend_config.logger = job->notes;
    if (strcmp(config->device, "auto") == 0) {
        convoy_error problem;
        convoy_status status =
            config->gpu.count ? CONVOY_OK : probe_own_device(job, "cuda", local_rank, &problem);
        if (status == CONVOY_ERROR_DEVICE && job->task != CONVOY_TASK_PLAN)
            return CVY_FAIL(err, status, "%s; or give `device=cpu`", problem.message);
        config->device = status == CONVOY_OK ? "cuda" : "cpu";
    }
    const char *name = config->device;
    if (strcmp(name, "cuda") != 0) {
        if (job->backend_config.tf32)
            return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                            "`precision=tf32` exists only on NVIDIA GPUs; on %s use fp32, bf16 or fp16",
                            name);
        if (config->gpu.count)
            cvy_log(&job->notes, CONVOY_LOG_WARNING, "`gpu` names no device under `device=%s`", name);
    }
    if (job->task == CONVOY_TASK_PLAN)
        return cvy_backend_find(name, &job->backend, err);
    return probe_own_device(job, name, local_rank, err);
}
