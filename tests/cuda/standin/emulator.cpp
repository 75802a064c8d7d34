/* Fibers switch by _longjmp, which needs no system call, but which the fortified version would refuse. */
#undef _FORTIFY_SOURCE

#include <algorithm>
#include <map>
#include <set>
#include <setjmp.h>
#include <string>
#include <ucontext.h>
#include <vector>

#include "backend/cuda/kernels/common.cuh"

extern "C" {
#include "cuda/standin/machine.h"
}

/* The stand-ins' lock is held while a kernel runs. */
dim3 threadIdx, blockIdx, gridDim;

namespace {

struct Grid {
    void (*kernel)(KernelArgs);
    dim3 blocks;
    KernelArgs args;
};

/* A fiber runs one thread after another until one of them stops at a barrier. */
struct Fiber {
    jmp_buf context;
    bool exists;
    unsigned thread;
    int barrier; /* where it waits */
    alignas(16) char stack[32 << 10];
};

const Grid *current;
Fiber fibers[BLOCK_THREADS], *running;
jmp_buf scheduler;
int started, finished;
std::map<int, std::vector<float>> shared;
std::vector<std::pair<std::string, int>> barriers;
std::set<const void *> loaded;

unsigned in_order(unsigned index, unsigned count) {
    return convoy_standin.settings.descends ? count - 1 - index : index;
}

void yield() {
    if (!_setjmp(running->context))
        _longjmp(scheduler, 1);
}

void run_threads() {
    for (;; yield()) {
        for (; started < BLOCK_THREADS; finished++) {
            threadIdx.x = running->thread = in_order(started++, BLOCK_THREADS);
            current->kernel(current->args);
        }
    }
}

[[noreturn]] void create_and_enter(Fiber *fiber) {
    static ucontext_t entry;
    getcontext(&entry);
    entry.uc_stack.ss_sp = fiber->stack;
    entry.uc_stack.ss_size = sizeof fiber->stack;
    makecontext(&entry, run_threads, 0);
    fiber->exists = true;
    setcontext(&entry);
    standin_fail("cannot start a fiber");
}

void resume(Fiber *fiber) {
    running = fiber;
    threadIdx.x = fiber->thread;
    if (_setjmp(scheduler))
        return;
    if (!fiber->exists)
        create_and_enter(fiber);
    _longjmp(fiber->context, 1);
}

void run_block() {
    for (auto &array : shared)
        std::fill(array.second.begin(), array.second.end(), NAN);
    started = finished = 0;
    int count = 0;
    while (started < BLOCK_THREADS)
        resume(&fibers[count++]);
    while (finished < BLOCK_THREADS) {
        for (int i = 0; i < count; i++)
            REQUIRE(finished == 0 && fibers[i].barrier == fibers[0].barrier, "threads diverge at a barrier");
        for (int i = 0; i < count; i++)
            resume(&fibers[i]);
    }
}

bool run_grid(void *payload) {
    current = (const Grid *)payload;
    gridDim = current->blocks;
    for (unsigned y = 0; y < gridDim.y; y++)
        for (unsigned x = 0; x < gridDim.x; x++) {
            blockIdx = dim3(in_order(x, gridDim.x), in_order(y, gridDim.y), 0);
            run_block();
        }
    return true;
}

} // namespace

void emulator_barrier(const char *file, int line) {
    size_t index = 0;
    while (index < barriers.size() && (barriers[index].second != line || barriers[index].first != file))
        index++;
    if (index == barriers.size())
        barriers.emplace_back(file, line);
    convoy_standin.barriers_seen = (int)barriers.size();
    if ((int)index + 1 == convoy_standin.settings.dropped_barrier)
        return;
    running->barrier = (int)index + 1;
    yield();
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *kernel) {
    standin_enter();
    loaded.insert(kernel);
    standin_leave();
    return convoy_standin.settings.lacks_kernel_image ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

void emulator_count(int64_t size_bytes) {
    convoy_standin.accessed_bytes += size_bytes > 0 ? size_bytes : 0;
}

float *emulator_shared(int count) {
    REQUIRE(count * sizeof(float) <= 48 << 10, "a block has 48 KiB of static shared memory");
    return shared.try_emplace(count, count, NAN).first->second.data();
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 blocks, dim3 threads, void **arguments, size_t,
                             cudaStream_t stream) {
    static_assert(sizeof(KernelArgs) <= 4096, "a kernel's arguments are limited to 4 KiB");
    standin_enter();
    REQUIRE(loaded.count(kernel), "a kernel is launched that was not loaded beforehand");
    REQUIRE(blocks.x >= 1 && blocks.x <= INT32_MAX && blocks.y >= 1 && blocks.y <= 65535 && blocks.z == 1 &&
                threads.x == BLOCK_THREADS && threads.y == 1 && threads.z == 1,
            "a grid of %u x %u x %u", blocks.x, blocks.y, blocks.z);
    Grid grid = {(void (*)(KernelArgs))kernel, blocks, *(const KernelArgs *)arguments[0]};
    standin_submit(stream, WORK_ON_GPU, run_grid, &grid, sizeof grid);
    return standin_leave();
}
