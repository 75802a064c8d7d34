/* Devices and memory of the stand-in runtime. */
#include "cuda/standin/machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sizes.h"

CONVOY_API Standin convoy_standin = {STANDIN_DEFAULTS};

/* Device memory ends at an inaccessible page, and begins after one. The slack is checked when it is freed. */
typedef struct Allocation {
    char *pages, *data;
    size_t page_bytes, size_bytes;
    int gpu; /* NO_GPU for pinned host memory */
    struct Allocation *next;
} Allocation;

enum { GARBAGE = 0xff }; /* NaN in every float type */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation *allocations;
static int exposed = NO_GPU;
static _Thread_local int current_gpu;

__attribute__((constructor)) static void read_environment(void) {
    const char *gpus = getenv("CONVOY_STANDIN_GPUS"), *fault = getenv("CONVOY_STANDIN_FAULT");
    convoy_standin.settings.plans_only = getenv("CONVOY_STANDIN_PLANS_ONLY");
    if (gpus)
        convoy_standin.settings.gpu_count = (int)strtol(gpus, NULL, 10);
    if (fault)
        convoy_standin.settings.fault = (StandinFault)strtol(fault, NULL, 10);
}

void standin_hang(void) {
    standin_leave();
    for (;;)
        pause();
}

void standin_enter(void) {
    pthread_mutex_lock(&lock);
}

cudaError_t standin_leave(void) {
    standin_expose(NO_GPU);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

void standin_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void *standin_new(size_t size_bytes) {
    void *memory = calloc(1, size_bytes + 1);
    REQUIRE(memory, "out of memory");
    return memory;
}

void *standin_create(size_t size_bytes) {
    convoy_standin.live_objects++;
    return standin_new(size_bytes);
}

void standin_destroy(void *object) {
    convoy_standin.live_objects--;
    free(object);
}

int standin_current_gpu(void) {
    return current_gpu;
}

static bool is_visible(int gpu, int to) {
    return to == ALL_GPUS || to == gpu;
}

void standin_expose(int gpu) {
    for (Allocation *block = allocations; block && gpu != exposed; block = block->next)
        if (block->gpu != NO_GPU && is_visible(block->gpu, gpu) != is_visible(block->gpu, exposed))
            mprotect(block->pages, block->page_bytes,
                     is_visible(block->gpu, gpu) ? PROT_READ | PROT_WRITE : PROT_NONE);
    exposed = gpu;
}

/* NULL for ordinary host memory. */
static const Allocation *allocation_of(const void *address, size_t size_bytes) {
    for (const Allocation *block = allocations; block; block = block->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)block->data;
        if (offset < block->size_bytes) {
            REQUIRE(size_bytes <= block->size_bytes - offset, "%zu bytes run past an allocation", size_bytes);
            return block;
        }
    }
    return NULL;
}

void standin_require_on_gpu(int gpu, const void *address, size_t size_bytes) {
    const Allocation *block = allocation_of(address, size_bytes);
    REQUIRE(size_bytes == 0 || (block && block->gpu == gpu), "%p is not memory of GPU %d", address, gpu);
}

static size_t free_memory(void) {
    int64_t left = convoy_standin.settings.memory_bytes;
    for (const Allocation *block = allocations; block; block = block->next)
        left -= block->gpu == current_gpu ? (int64_t)block->size_bytes : 0;
    return (size_t)cvy_max(left, 0);
}

static cudaError_t allocate(void **out, size_t size_bytes, int gpu) {
    standin_enter();
    standin_require_no_capture("allocating");
    if (gpu != NO_GPU && size_bytes > free_memory())
        return standin_leave(), cudaErrorMemoryAllocation;
    int64_t page = sysconf(_SC_PAGESIZE);
    Allocation *block = standin_create(sizeof *block);
    *block = (Allocation){
        .page_bytes = (size_t)cvy_round_up((int64_t)size_bytes, page), size_bytes, gpu, allocations};
    char *region = mmap(NULL, block->page_bytes + 2 * page, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(region != MAP_FAILED, "cannot map %zu bytes", size_bytes);
    block->pages = region + page;
    *out = block->data = block->pages + block->page_bytes - cvy_round_up((int64_t)size_bytes, 256);
    allocations = block;
    if (gpu == NO_GPU || !convoy_standin.settings.plans_only) {
        mprotect(block->pages, block->page_bytes, PROT_READ | PROT_WRITE);
        memset(block->pages, GARBAGE, block->page_bytes);
    }
    if (gpu != NO_GPU)
        mprotect(block->pages, block->page_bytes, PROT_NONE);
    return standin_leave();
}

static void require_garbage(const char *begin, const char *end) {
    for (; begin < end; begin++)
        REQUIRE((unsigned char)*begin == GARBAGE, "something wrote outside an allocation");
}

static cudaError_t release(void *memory, bool is_pinned) {
    standin_enter();
    standin_require_no_capture("freeing");
    standin_finish_gpu(current_gpu);
    Allocation **link = &allocations;
    while (*link && (*link)->data != memory)
        link = &(*link)->next;
    Allocation *block = *link;
    REQUIRE(block && (block->gpu == NO_GPU) == is_pinned, "freeing %p, which was not allocated that way",
            memory);
    *link = block->next;
    if (!convoy_standin.settings.plans_only) {
        mprotect(block->pages, block->page_bytes, PROT_READ);
        require_garbage(block->pages, block->data);
        require_garbage(block->data + block->size_bytes, block->pages + block->page_bytes);
    }
    int64_t page = sysconf(_SC_PAGESIZE);
    munmap(block->pages - page, block->page_bytes + 2 * page);
    standin_destroy(block);
    return standin_leave();
}

cudaError_t cudaMalloc(void **out, size_t size_bytes) {
    return allocate(out, size_bytes, current_gpu);
}

cudaError_t cudaHostAlloc(void **out, size_t size_bytes, unsigned flags) {
    (void)flags;
    return allocate(out, size_bytes, NO_GPU);
}

cudaError_t cudaFree(void *memory) {
    return release(memory, false);
}

cudaError_t cudaFreeHost(void *memory) {
    return release(memory, true);
}

typedef struct {
    void *to;
    const void *from; /* NULL to fill with `value` */
    int value;
    size_t size_bytes;
} Move;

static bool run_move(void *payload) {
    const Move *move = payload;
    if (move->from)
        memcpy(move->to, move->from, move->size_bytes);
    else
        memset(move->to, move->value, move->size_bytes);
    return true;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size_bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    standin_enter();
    REQUIRE(kind == cudaMemcpyDefault, "only cudaMemcpyDefault is stood in for");
    const Allocation *target = allocation_of(to, size_bytes), *source = allocation_of(from, size_bytes);
    REQUIRE((target && source) || !standin_is_capturing(stream), "a graph copies pageable memory");
    REQUIRE((uintptr_t)to - (uintptr_t)from >= size_bytes && (uintptr_t)from - (uintptr_t)to >= size_bytes,
            "a copy overlaps itself");
    if (target && source && target->gpu != NO_GPU && source->gpu != NO_GPU && target->gpu != source->gpu)
        convoy_standin.copies_through_host += !(convoy_standin.peers[target->gpu] >> source->gpu & 1);
    standin_submit(stream, WORK_ACROSS_GPUS, run_move, &(Move){to, from, 0, size_bytes}, sizeof(Move));
    return standin_leave();
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size_bytes, cudaStream_t stream) {
    standin_enter();
    standin_require_on_gpu(standin_gpu_of(stream), to, size_bytes);
    standin_submit(stream, WORK_ON_GPU, run_move, &(Move){to, NULL, value, size_bytes}, sizeof(Move));
    return standin_leave();
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    standin_enter();
    *free_bytes = free_memory();
    *total_bytes = (size_t)convoy_standin.settings.memory_bytes;
    return standin_leave();
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = convoy_standin.settings.driver_version;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (convoy_standin.settings.driver_version / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    *count = convoy_standin.settings.gpu_count;
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int gpu) {
    if (gpu < 0 || gpu >= convoy_standin.settings.gpu_count)
        return cudaErrorInvalidDevice;
    current_gpu = gpu;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int gpu, int peer) {
    *can = gpu != peer && !convoy_standin.settings.lacks_peer_links;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    standin_enter();
    REQUIRE(flags == 0 && peer != current_gpu && !convoy_standin.settings.lacks_peer_links,
            "there is no such peer");
    bool was_enabled = convoy_standin.peers[current_gpu] >> peer & 1;
    convoy_standin.peers[current_gpu] |= UINT64_C(1) << peer;
    return standin_leave(), was_enabled ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *card, int gpu) {
    const StandinSettings *settings = &convoy_standin.settings;
    *card = (struct cudaDeviceProp){.major = settings->capability / 10,
                                    .minor = settings->capability % 10,
                                    .totalGlobalMem = (size_t)settings->memory_bytes,
                                    .multiProcessorCount = 1};
    snprintf(card->name, sizeof card->name, "stand-in sm_%d", settings->capability);
    card->uuid.bytes[15] = (char)(gpu + 1);
    return gpu < settings->gpu_count ? cudaSuccess : cudaErrorInvalidDevice;
}

/* No real card has this address, so only the stand-in for NVML answers to it. */
cudaError_t cudaDeviceGetPCIBusId(char *text, int capacity, int gpu) {
    snprintf(text, (size_t)capacity, "ffff:ff:%02x.0", gpu);
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "stand-in error";
}
