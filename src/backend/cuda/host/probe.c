#include "backend/cuda/host/probe.h"

#include <cudnn.h>
#include <stdarg.h>
#include <stdio.h>

#include "backend/cuda/host/gpu.h"
#include "backend/cuda/host/launcher.h"
#include "base/sizes.h"

#ifdef CVY_HAVE_NCCL
#include <nccl.h>
#endif

enum { TOOLKIT_MAJOR = CUDART_VERSION / 1000 };

void cvy_cuda_add_fact(BackendProbe *probe, const char *key, const char *format, ...) {
    if (probe->fact_count == CVY_COUNT_OF(probe->facts))
        return;
    int index = probe->fact_count++;
    snprintf(probe->facts[index].key, sizeof probe->facts[index].key, "%s", key);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(probe->facts[index].value, sizeof probe->facts[index].value, format, arguments);
    va_end(arguments);
}

static int driver_version(void) {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

static convoy_status count_gpus(int *count, convoy_error *err) {
    *count = 0; /* a failing call leaves it unwritten */
    cudaError_t result = cudaGetDeviceCount(count);
    int driver = driver_version();
    if (result == cudaSuccess && *count > 0)
        return CONVOY_OK;
    (void)cudaGetLastError();
    if (driver == 0 || result == cudaErrorStubLibrary)
        return CVY_FAIL(
            err, CONVOY_ERROR_UNSUPPORTED,
            "no NVIDIA driver was found; install one (in a container, pass --gpus all or --nv), or "
            "use `device=cpu`");
    if (result == cudaErrorInsufficientDriver)
        return CVY_FAIL(
            err, CONVOY_ERROR_DEVICE,
            "the NVIDIA driver supports CUDA %d.%d, but convoy was built with CUDA %d; update the "
            "driver to release %d or later, or build convoy with an older toolkit",
            driver / 1000, driver % 1000 / 10, TOOLKIT_MAJOR, TOOLKIT_MAJOR >= 13 ? 580 : 525);
    if (result == cudaSuccess || result == cudaErrorNoDevice)
        return CVY_FAIL(
            err, CONVOY_ERROR_UNSUPPORTED,
            "the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES and that the job asked for "
            "one, or use `device=cpu`");
    return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                    "the NVIDIA driver does not start: %s; check it with nvidia-smi",
                    cudaGetErrorString(result));
}

static convoy_status find_gpu(int gpu, int *count, struct cudaDeviceProp *card, convoy_error *err) {
    CVY_TRY(count_gpus(count, err));
    if (gpu < 0 || gpu >= *count)
        return CVY_FAIL(
            err, CONVOY_ERROR_USAGE,
            "GPU %d is needed, but only %d %s visible; use fewer replicas, stages or ranks, or share "
            "one with `gpu=0,0`",
            gpu, *count, *count == 1 ? "is" : "are");
    return cvy_cuda_check(cudaGetDeviceProperties(card, gpu), "reading the GPU's properties", err);
}

/* cuDNN runs what was built against its own minor version or an earlier one. */
static convoy_status check_cudnn(const struct cudaDeviceProp *card, convoy_error *err) {
    int found = (int)cudnnGetVersion() / 100, built = CUDNN_MAJOR * 100 + CUDNN_MINOR;
    if (found < built)
        return CVY_FAIL(
            err, CONVOY_ERROR_DEVICE,
            "cuDNN %d.%d was loaded, but convoy was built with %d.%d; put that or a later one first "
            "in LD_LIBRARY_PATH, or build convoy again",
            found / 100, found % 100, CUDNN_MAJOR, CUDNN_MINOR);
    if (card->major >= 10 && found < 907)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                        "%s needs cuDNN 9.7, and this is %d.%d; install a later one", card->name, found / 100,
                        found % 100);
    if (card->major * 10 + card->minor < 75 && found > 910)
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                        "cuDNN %d.%d no longer supports %s; install cuDNN 9.10 or older", found / 100,
                        found % 100, card->name);
    return CONVOY_OK;
}

static convoy_status check_card(const BackendConfig *config, const struct cudaDeviceProp *card,
                                convoy_error *err) {
    bool is_before_turing = card->major * 10 + card->minor < 75;
    CUDA_TRY(cudaSetDevice(config->gpu), "opening the GPU");
    cudaError_t result = cvy_cuda_load_kernels();
    if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction ||
        result == cudaErrorUnsupportedPtxVersion || result == cudaErrorInvalidKernelImage) {
        (void)cudaGetLastError();
        if (card->major < 6)
            return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                            "%s is older than Pascal; use a newer GPU, or `device=cpu`", card->name);
        return CVY_FAIL(
            err, CONVOY_ERROR_DEVICE,
            "this convoy has no code for %s; build it again with %s-DCONVOY_CUDA_ARCHITECTURES=%d%d",
            card->name, is_before_turing ? "CUDA 12, cuDNN 9.10 or older, and " : "", card->major,
            card->minor);
    }
    CUDA_TRY(result, "loading convoy's kernels");
    CVY_TRY(check_cudnn(card, err));
    if (card->major < 8 && (config->tf32 || config->dtype == DTYPE_BF16))
        return CVY_FAIL(err, CONVOY_ERROR_DEVICE,
                        "%s has no %s, which came with Ampere; use `precision=fp16` or `precision=fp32`",
                        card->name, config->dtype == DTYPE_BF16 ? "bf16" : "tf32");
    return CONVOY_OK;
}

convoy_status cvy_cuda_admit(const BackendConfig *config, char *description, size_t capacity,
                             convoy_error *err) {
    int count;
    struct cudaDeviceProp card;
    CVY_TRY(find_gpu(config->gpu, &count, &card, err));
    snprintf(description, capacity, "cuda (%s)", card.name);
    CVY_TRY(check_card(config, &card, err));
    if (config->dtype == DTYPE_F32 && !config->tf32 && card.major >= 7)
        cvy_log(&config->logger, CONVOY_LOG_INFO, "fp32 leaves the GPU's tensor cores idle; %s uses them",
                card.major >= 8 ? "`precision=tf32` or `precision=bf16`" : "`precision=fp16`");
    return CONVOY_OK;
}

static void add_library_facts(BackendProbe *probe) {
    cvy_cuda_add_fact(probe, "cuda_runtime", "%d.%d", TOOLKIT_MAJOR, CUDART_VERSION % 1000 / 10);
    int version = (int)cudnnGetVersion();
    cvy_cuda_add_fact(probe, "cudnn", "%d.%d.%d", version / 10000, version % 10000 / 100, version % 100);
#ifdef CVY_HAVE_NCCL
    if (ncclGetVersion(&version) == ncclSuccess)
        cvy_cuda_add_fact(probe, "nccl", "%d.%d.%d", version / 10000, version % 10000 / 100, version % 100);
#else
    cvy_cuda_add_fact(probe, "nccl", "not built in; install NCCL and build again for several GPUs");
#endif
    version = driver_version();
    if (version > 0)
        cvy_cuda_add_fact(probe, "cuda_driver", "%d.%d", version / 1000, version % 1000 / 10);
}

convoy_status cvy_cuda_probe(const BackendConfig *config, BackendProbe *probe, convoy_error *err) {
    add_library_facts(probe);
    struct cudaDeviceProp card;
    CVY_TRY(find_gpu(config->gpu, &probe->device_count, &card, err));
    cvy_cuda_add_fact(probe, "gpu", "%s", card.name);
    cvy_cuda_add_fact(probe, "gpu_count", "%d", probe->device_count);
    cvy_cuda_add_fact(probe, "gpu_capability", "%d.%d", card.major, card.minor);
    cvy_cuda_add_fact(probe, "gpu_multiprocessors", "%d", card.multiProcessorCount);
    cvy_cuda_add_fact(probe, "gpu_memory", "%s", cvy_bytes_text((int64_t)card.totalGlobalMem).text);
    cvy_cuda_add_driver_facts(probe, config->gpu);
    CVY_TRY(check_card(config, &card, err));

    for (size_t i = 0; i < sizeof card.uuid.bytes; i++)
        probe->device_id = probe->device_id * 257 + (uint8_t)card.uuid.bytes[i];
    size_t free_bytes, total_bytes;
    CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes), "reading the free memory");
    /* cuDNN's kernels, the graph and NCCL's buffers are loaded later, outside the plan. */
    probe->free_bytes = (int64_t)free_bytes - cvy_min((int64_t)free_bytes / 4, INT64_C(1) << 30);
    return CONVOY_OK;
}
