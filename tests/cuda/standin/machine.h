/* What the stand-ins share. Streams are lazy: work is queued, and runs only when something waits for it, so a
 * missing event wait gives a wrong answer. All but `standin_enter` are called with the lock held. */
#pragma once

#include <cuda_runtime_api.h>
#include <stddef.h>

#include "base/error.h"
#include "cuda/standin/standin.h"

enum { NO_GPU = -1, ALL_GPUS = -2 };

void standin_enter(void);
/* Gives cudaSuccess, to end a runtime call with. */
cudaError_t standin_leave(void);
__attribute__((noreturn)) void standin_hang(void);

__attribute__((noreturn)) void standin_fail(const char *format, ...) CVY_PRINTF(1);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : standin_fail(__VA_ARGS__))

void *standin_new(size_t size_bytes);
/* Both count towards `live_objects`. */
void *standin_create(size_t size_bytes);
void standin_destroy(void *object);

int standin_current_gpu(void);

/* Device memory is unreadable except while work that may use it runs. */
void standin_expose(int gpu);
/* Fails unless the range lies within one allocation of the GPU. */
void standin_require_on_gpu(int gpu, const void *address, size_t size_bytes);

typedef enum { WORK_ON_GPU, WORK_ACROSS_GPUS, WORK_WITH_PEERS } WorkKind;

/* Copies the payload. `run` returns false while it waits for a peer, and is then called again. */
void standin_submit(cudaStream_t stream, WorkKind kind, bool (*run)(void *payload), const void *payload,
                    size_t size_bytes);
int standin_gpu_of(cudaStream_t stream);
bool standin_is_capturing(cudaStream_t stream);
/* Advances the clock that events read. */
void standin_spend(cudaStream_t stream, int milliseconds);
/* Runs everything that is queued on the GPU. */
void standin_finish_gpu(int gpu);
/* Fails on a thread that is capturing a graph. */
void standin_require_no_capture(const char *call);
/* How many executable graphs hold work with peers on this GPU. */
int standin_graphs_with_peers(int gpu);
