/* The contract of a back end. An instance serves one worker: it is opened, used and closed on that worker's
 * thread. */
#pragma once

#include "base/device.h"
#include "ops/ops.h"

struct Fabric;
struct FabricConfig;

typedef enum { CONVOLUTIONS_AUTO, CONVOLUTIONS_OWN, CONVOLUTIONS_ONEDNN } ConvolutionChoice;

typedef enum { USE_NCCL_BETWEEN_GPUS, USE_NCCL_NEVER, USE_NCCL_EVEN_ALONE } NcclUse;
/* The families of tuned GPU kernels, as bits. */
enum { PLAIN_MAPS = 1, PLAIN_POOLS = 2 };

/* Zero is the default of every field. */
typedef struct {
    bool plan_only; /* only `query` and `filter_block` are called: start no threads, need no hardware */
    DType dtype;    /* of the feature maps, so that `open` can refuse a precision */
    convoy_logger logger;
    double timeout_seconds; /* for waits that depend on a peer */

    /* cpu */
    int threads;
    const int *cores; /* one per thread to pin to, or NULL; borrowed during `open` */
    const char *isa;  /* NULL for the best that the processor runs */
    ConvolutionChoice convolutions;
    bool no_winograd, no_zero_skipping;
    int64_t first_cache_bytes,
        cache_bytes; /* that the blocks should suit; 0 for the processor's two levels */

    /* cuda */
    int gpu;
    bool tf32;
    bool deterministic; /* no timed or nondeterministic engines */
    bool no_graph, no_engine_timing, no_fused_engines;
    unsigned plain_kernels; /* families that give way to their plain siblings */
    NcclUse nccl;
    bool times_launches;
    int64_t most_elements;     /* of a tensor in one weight gradient; 0 for 2^31 - 1 */
    int64_t least_fused_bytes; /* of a result for which a fused engine is tried; 0 for the default */
} BackendConfig;

typedef struct {
    bool supported;
    int64_t scratch_bytes;
    const char *kernel; /* a static name, for profiles */
    int launches;       /* on a GPU, with the bytes that they read and write; else 0 */
    int64_t traffic_bytes;
} KernelInfo;

/* One of the launches that a GPU makes of a node. */
typedef struct {
    const char *kernel;
    int64_t traffic_bytes;
    bool does_arithmetic; /* the node's FLOPs are this launch's */
    int64_t elapsed_ns;   /* of all runs with `times_launches`; the caller may clear it */
} LaunchTime;

typedef struct BackendOps BackendOps;

/* The first member of each back end's own struct. */
typedef struct {
    const BackendOps *ops;
    Device *device;
    char description[160]; /* such as "cpu (avx512, 2 threads)" */
} Backend;

/* What a back end finds on this machine. */
typedef struct {
    int device_count;
    int64_t free_bytes; /* of the chosen device; 0 where it uses the host's memory */
    uint64_t device_id; /* of that device: the same in every process, however they number it */
    int fact_count;
    struct {
        char key[32], value[96];
    } facts[40]; /* for results and `doctor`: isa, library versions, clocks, power */
} BackendProbe;

struct BackendOps {
    const char *name;
    bool uses_host_memory;

    /* CONVOY_ERROR_UNSUPPORTED where the hardware is absent; CONVOY_ERROR_DEVICE where it is present but
     * unusable. Facts are filled in as far as they are known in either case. */
    convoy_status (*probe)(const BackendConfig *config, BackendProbe *probe, convoy_error *err);
    convoy_status (*open)(const BackendConfig *config, Backend **out, convoy_error *err);
    void (*close)(Backend *backend);

    /* The stored layout of a filter (cvy_filter_index), from its shape alone. */
    int32_t (*filter_block)(const TensorSpec *filter);

    /* A pure function of the node and the configuration. Every op must be supported bare on dense tensors,
     * and OP_MAP with any single stage; a bare OP_MAP also with any strides. The passes keep a fusion or a
     * view only where this accepts it, so decline whatever would be slower. */
    KernelInfo (*query)(const Backend *backend, const NodeSpec *spec);
    /* Called once for equal specs; `spec` outlives the kernel. */
    convoy_status (*prepare)(Backend *backend, const NodeSpec *spec, void **kernel, convoy_error *err);
    void (*release)(Backend *backend, void *kernel);
    /* Queues the node on the compute lane, and allocates nothing. Scratch is aligned to 256 bytes and holds
     * nothing from earlier calls. The same operands give the same bits, on a GPU if `deterministic`. */
    convoy_status (*run)(Backend *backend, void *kernel, void *const operands[ROLE_COUNT], void *scratch,
                         convoy_error *err);

    /* Optional: records the work queued between the first two calls instead of running it. */
    convoy_status (*capture_begin)(Backend *backend, bool communicates, convoy_error *err);
    convoy_status (*capture_end)(Backend *backend, void **recording, convoy_error *err);
    convoy_status (*replay)(Backend *backend, void *recording, convoy_error *err);
    void (*discard)(Backend *backend, void *recording);

    /* Optional: the back end's own fabric (comm/fabric.h). It leaves *out NULL, on all ranks alike, where the
     * general one must serve. */
    convoy_status (*create_fabric)(const struct FabricConfig *config, struct Fabric **out, convoy_error *err);
    /* Optional: waits for the device, and gives a kernel's index-th launch, or NULL past the last. */
    LaunchTime *(*launch_time)(Backend *backend, void *kernel, int index);
    /* Optional: these measure the arithmetic peak of this instance, and its memory's in bytes a second. */
    double (*measure_peak_flops)(Backend *backend);
    double (*measure_peak_bandwidth)(Backend *backend);
    /* Optional: by how much the device's free memory has fallen since `open`, as its driver counts. */
    double (*taken_bytes)(Backend *backend);
};

/* "reference", "cpu" or "cuda"; the last is a module, loaded here. */
convoy_status cvy_backend_find(const char *name, const BackendOps **out, convoy_error *err);
