#include <algorithm>
#include <map>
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

struct Launch {
    void (*thread)(const void *call);
    dim3 grid;
    alignas(16) char call[4200];
};

/* A fiber runs one thread after another until one of them stops at a barrier. */
struct Fiber {
    ucontext_t context;
    unsigned thread;
    int barrier; /* where it waits; 0 once it has finished */
    alignas(16) char stack[32 << 10];
};

const Launch *current;
Fiber fibers[BLOCK_THREADS], *running;
ucontext_t scheduler;
int started, finished;
std::map<int, std::vector<float>> shared;
std::vector<std::pair<std::string, int>> barriers;

unsigned in_order(unsigned index, unsigned count) {
    return convoy_standin.settings.descends ? count - 1 - index : index;
}

void run_threads() {
    for (; started < BLOCK_THREADS; finished++) {
        threadIdx.x = running->thread = in_order(started++, BLOCK_THREADS);
        current->thread(current->call);
    }
    running->barrier = 0;
}

void resume(Fiber *fiber) {
    running = fiber;
    threadIdx.x = fiber->thread;
    swapcontext(&scheduler, &fiber->context);
}

void start(Fiber *fiber) {
    /* Reading the context is a system call, and makecontext can reuse one. */
    if (!fiber->context.uc_link)
        getcontext(&fiber->context);
    fiber->context.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
    fiber->context.uc_link = &scheduler;
    makecontext(&fiber->context, run_threads, 0);
    resume(fiber);
}

void run_block() {
    for (auto &array : shared)
        std::fill(array.second.begin(), array.second.end(), NAN);
    started = finished = 0;
    int count = 0;
    while (started < BLOCK_THREADS)
        start(&fibers[count++]);
    while (finished < BLOCK_THREADS) {
        for (int i = 0; i < count; i++)
            REQUIRE(finished == 0 && fibers[i].barrier == fibers[0].barrier, "threads diverge at a barrier");
        for (int i = 0; i < count; i++)
            resume(&fibers[i]);
    }
}

bool run_grid(void *payload) {
    current = (const Launch *)payload;
    gridDim = current->grid;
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
    swapcontext(&running->context, &scheduler);
}

float *emulator_shared(int count) {
    REQUIRE(count * sizeof(float) <= 48 << 10, "a block has 48 KiB of static shared memory");
    return shared.try_emplace(count, count, NAN).first->second.data();
}

cudaError_t emulator_launch(void (*thread)(const void *), const void *call, size_t size_bytes, dim3 grid,
                            cudaStream_t stream) {
    standin_enter();
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && grid.z == 1,
            "a grid of %u x %u x %u", grid.x, grid.y, grid.z);
    Launch launch;
    launch.thread = thread;
    launch.grid = grid;
    memcpy(launch.call, call, size_bytes);
    standin_submit(stream, WORK_ON_GPU, run_grid, &launch, offsetof(Launch, call) + size_bytes);
    return standin_leave();
}
