#include "backend/cpu/cpu.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/onednn/onednn.h"
#include "backend/cpu/range.h"
#include "backend/cpu/variants.h"
#include "base/clock.h"
#include "base/cpu_features.h"
#include "base/sizes.h"

#ifdef CVY_HAVE_ONEDNN
static const OnednnOps *const onednn_ops = &cvy_onednn;
#else
static const OnednnOps *const onednn_ops = NULL;
#endif

typedef struct {
    Backend base;
    Device device;
    const IsaVariant *variant;
    KernelSettings settings;
    DType dtype;
    Team *team;     /* NULL if only planning */
    Onednn *onednn; /* NULL unless it is preferred for convolutions */
} CpuBackend;

typedef struct {
    const NodeSpec *spec;
    const KernelSet *own; /* NULL where oneDNN runs the node */
    OnednnConv *onednn;
} CpuKernel;

/* Our kernels do not use AMX, whose bf16 units outrun AVX-512 several times. */
static bool amx_would_help(const BackendConfig *config, unsigned features) {
    bool isa_is_forced = config->isa && strcmp(config->isa, "auto") != 0;
    return config->convolutions == CONVOLUTIONS_AUTO && config->dtype == DTYPE_BF16 &&
           features & CPU_HAS_AMX_BF16 && !isa_is_forced;
}

static bool prefers_onednn(const BackendConfig *config, unsigned features) {
    return onednn_ops && (config->convolutions == CONVOLUTIONS_ONEDNN || amx_would_help(config, features));
}

static convoy_status choose_variant(const BackendConfig *config, unsigned features, const IsaVariant **out,
                                    convoy_error *err) {
    CVY_TRY(cvy_variant_choose(config->isa, features, out, err));
    if (config->convolutions == CONVOLUTIONS_ONEDNN && !onednn_ops)
        return CVY_FAIL(err, CONVOY_ERROR_UNSUPPORTED,
                        "`convolutions=onednn`: this build has no oneDNN; run `make deps` and build again");
    return CONVOY_OK;
}

static char *add_fact(BackendProbe *probe, const char *key, const char *value) {
    snprintf(probe->facts[probe->fact_count].key, sizeof probe->facts[0].key, "%s", key);
    snprintf(probe->facts[probe->fact_count].value, sizeof probe->facts[0].value, "%s", value);
    return probe->facts[probe->fact_count++].value;
}

static convoy_status cpu_probe(const BackendConfig *config, BackendProbe *probe, convoy_error *err) {
    *probe = (BackendProbe){.device_count = 1};
    unsigned features = cvy_cpu_features();
    const IsaVariant *variant;
    CVY_TRY(choose_variant(config, features, &variant, err));
    add_fact(probe, "isa", variant->name);
    add_fact(probe, "convolutions", prefers_onednn(config, features) ? "onednn" : "own");
    add_fact(probe, "amx", features & CPU_HAS_AMX_BF16 ? "yes" : "no");
    if (onednn_ops)
        onednn_ops->version(add_fact(probe, "onednn", ""), sizeof probe->facts[0].value);
    return CONVOY_OK;
}

static void warn_of_slow_paths(const BackendConfig *config, const IsaVariant *variant, unsigned features) {
    const convoy_logger *logger = &config->logger;
#ifndef __aarch64__
    if (!(features & CPU_HAS_AVX2))
        cvy_log(logger, CONVOY_LOG_WARNING,
                "this processor lacks AVX2 with FMA, so the portable kernels run, which are several times "
                "slower");
#endif
    if (amx_would_help(config, features) && !onednn_ops)
        cvy_log(logger, CONVOY_LOG_WARNING,
                "this build has no oneDNN, so the processor's AMX units stay idle; run `make deps` and build "
                "again");
    if (config->dtype == DTYPE_F16 ||
        (config->dtype == DTYPE_BF16 && !(variant->needs & CPU_HAS_AVX512_BF16)))
        cvy_log(logger, CONVOY_LOG_INFO,
                "the %s kernels store %s but compute in fp32: it saves memory, not arithmetic", variant->name,
                config->dtype == DTYPE_F16 ? "fp16" : "bf16");
}

static void cpu_close(Backend *backend) {
    CpuBackend *cpu = (CpuBackend *)backend;
    if (!cpu)
        return;
    if (onednn_ops)
        onednn_ops->close(cpu->onednn);
    cvy_team_destroy(cpu->team);
    free(cpu);
}

static convoy_status cpu_open(const BackendConfig *config, Backend **out, convoy_error *err) {
    *out = NULL;
    unsigned features = cvy_cpu_features();
    const IsaVariant *variant;
    CVY_TRY(choose_variant(config, features, &variant, err));
    CpuBackend *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return CVY_OUT_OF_MEMORY(err);
    int threads = (int)cvy_max(config->threads, 1);
    *cpu = (CpuBackend){{&cvy_cpu_backend, &cpu->device},
                        cvy_host_device(),
                        variant,
                        {threads, config->no_winograd, config->no_zero_skipping,
                         config->first_cache_bytes ? config->first_cache_bytes : cvy_cpu_first_cache_bytes(),
                         config->cache_bytes ? config->cache_bytes : cvy_cpu_cache_bytes()},
                        config->dtype};
    convoy_status status = CONVOY_OK;
    if (onednn_ops && prefers_onednn(config, features))
        status = onednn_ops->open(threads, &cpu->onednn, err);
    if (status == CONVOY_OK && !config->plan_only) {
        warn_of_slow_paths(config, variant, features);
        status = cvy_team_create(threads, config->cores, &cpu->team, err);
    }
    if (status == CONVOY_OK && cpu->team && cpu->onednn)
        status = cvy_team_adopt_openmp(cpu->team, err);
    if (status != CONVOY_OK) {
        cpu_close(&cpu->base);
        return status;
    }
    snprintf(cpu->base.description, sizeof cpu->base.description, "cpu (%s%s, %d thread%s)", variant->name,
             cpu->onednn ? ", oneDNN" : "", threads, threads == 1 ? "" : "s");
    *out = &cpu->base;
    return CONVOY_OK;
}

static int32_t cpu_filter_block(const TensorSpec *filter) {
    (void)filter;
    return CONV_FILTER_BLOCK;
}

static bool is_bare_and_dense(const NodeSpec *spec) {
    for (int role = 0; role < ROLE_COUNT; role++)
        if (spec->operands[role].pixel_stride != spec->operands[role].c)
            return false;
    return cvy_spec_fits(spec, HAS(X) | HAS(DY) | HAS(WEIGHT) | HAS(RESULT) | HAS(TARGET));
}

/* Returns NULL for oneDNN. */
static const KernelSet *route_node(const CpuBackend *cpu, const NodeSpec *spec, KernelInfo *info) {
    bool is_conv = spec->op == OP_CONV || spec->op == OP_CONV_DATA_GRAD || spec->op == OP_CONV_WEIGHT_GRAD;
    if (is_conv && onednn_ops && cpu->onednn && (*info = onednn_ops->query(cpu->onednn, spec)).supported) {
        /* Declining stages leaves them to separate nodes, and the convolution to oneDNN. */
        info->supported = is_bare_and_dense(spec);
        return NULL;
    }
    const KernelSet *own = is_conv ? cpu->variant->conv : cpu->variant->vector;
    *info = own->query(spec, cpu->settings);
    return own;
}

static KernelInfo cpu_query(const Backend *backend, const NodeSpec *spec) {
    KernelInfo info;
    route_node((const CpuBackend *)backend, spec, &info);
    return info;
}

static void cpu_release(Backend *backend, void *prepared) {
    (void)backend;
    CpuKernel *kernel = prepared;
    if (onednn_ops && kernel)
        onednn_ops->release(kernel->onednn);
    free(kernel);
}

static convoy_status cpu_prepare(Backend *backend, const NodeSpec *spec, void **out, convoy_error *err) {
    CpuBackend *cpu = (CpuBackend *)backend;
    KernelInfo info;
    const KernelSet *own = route_node(cpu, spec, &info);
    *out = NULL;
    if (!info.supported)
        return CVY_FAIL(err, CONVOY_ERROR_INTERNAL,
                        "the cpu back end was handed a %s that it had declined; try `no-fuse`",
                        cvy_op_name(spec->op));
    CpuKernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return CVY_OUT_OF_MEMORY(err);
    *kernel = (CpuKernel){spec, own};
    convoy_status status = CONVOY_OK;
    if (onednn_ops && !own)
        status = onednn_ops->prepare(cpu->onednn, spec, &kernel->onednn, err);
    if (status == CONVOY_OK)
        *out = kernel;
    else
        free(kernel);
    return status;
}

static convoy_status cpu_run(Backend *backend, void *prepared, void *const operands[ROLE_COUNT],
                             void *scratch, convoy_error *err) {
    CpuBackend *cpu = (CpuBackend *)backend;
    const CpuKernel *kernel = prepared;
    if (!kernel->own)
        return onednn_ops->run(kernel->onednn, cpu->team, operands, scratch, err);
    kernel->own->run(kernel->spec, cpu->settings, cpu->team, operands, scratch);
    return CONVOY_OK;
}

typedef struct {
    const CpuBackend *cpu;
    double flops; /* of one thread */
} PeakTrial;

static void spin_arithmetic(void *context, const TeamMember *member) {
    PeakTrial *trial = context;
    double flops = trial->cpu->variant->spin_arithmetic(trial->cpu->dtype);
    if (member->index == 0)
        trial->flops = flops;
}

/* The best of several trials of about 10 ms, with all threads at once. */
static double cpu_measure_peak_flops(Backend *backend) {
    PeakTrial trial = {(CpuBackend *)backend};
    int threads = trial.cpu->settings.threads;
    double best = 0;
    for (int i = 0; i < 12; i++) {
        int64_t start_ns = cvy_now_ns();
        cvy_team_run(trial.cpu->team, threads, spin_arithmetic, &trial);
        double rate = trial.flops * threads / cvy_seconds_since(start_ns);
        best = rate > best ? rate : best;
    }
    return best;
}

enum { TRIAL_BYTES = 128 << 20 };

static void copy_halves(void *memory, const TeamMember *member) {
    Range mine = cvy_range_share(TRIAL_BYTES, 4096, member->count, member->index);
    memcpy((char *)memory + TRIAL_BYTES + mine.begin, (char *)memory + mine.begin,
           (size_t)cvy_range_size(mine));
}

/* The best of several copies by all threads, with reads and writes both counted. */
static double cpu_measure_peak_bandwidth(Backend *backend) {
    CpuBackend *cpu = (CpuBackend *)backend;
    void *memory;
    if (cpu->device.allocate(&cpu->device, MEMORY_DEVICE, 2 * TRIAL_BYTES, &memory, NULL))
        return 0;
    memset(memory, 1, TRIAL_BYTES);
    double best = 0;
    for (int i = 0; i < 6; i++) {
        int64_t start_ns = cvy_now_ns();
        cvy_team_run(cpu->team, cpu->settings.threads, copy_halves, memory);
        best = fmax(best, 2.0 * TRIAL_BYTES / cvy_seconds_since(start_ns));
    }
    cpu->device.release(&cpu->device, MEMORY_DEVICE, memory, 2 * TRIAL_BYTES);
    return best;
}

const BackendOps cvy_cpu_backend = {.name = "cpu",
                                    .uses_host_memory = true,
                                    .probe = cpu_probe,
                                    .open = cpu_open,
                                    .close = cpu_close,
                                    .filter_block = cpu_filter_block,
                                    .query = cpu_query,
                                    .prepare = cpu_prepare,
                                    .release = cpu_release,
                                    .run = cpu_run,
                                    .measure_peak_flops = cpu_measure_peak_flops,
                                    .measure_peak_bandwidth = cpu_measure_peak_bandwidth};
