/* Times copies to, from and between GPUs, along the path that a job's own copies take. */
#include "backend/backend.h"
#include "base/clock.h"
#include "convoy/system.h"

enum { TIMED_COPIES = 4 };

typedef struct {
    Backend *backend;
    MemoryKind kind;
    void *memory;
} CopyEnd;

static convoy_status open_end(int gpu, int other_gpu, int64_t size_bytes, CopyEnd *end, convoy_error *err) {
    const BackendOps *cuda;
    CVY_TRY(cvy_backend_find("cuda", &cuda, err));
    CVY_TRY(cuda->open(&(BackendConfig){.gpu = gpu < 0 ? other_gpu : gpu}, &end->backend, err));
    end->kind = gpu < 0 ? MEMORY_PINNED_HOST : MEMORY_DEVICE;
    return end->backend->device->allocate(end->backend->device, end->kind, size_bytes, &end->memory, err);
}

static void close_end(const CopyEnd *end, int64_t size_bytes) {
    if (!end->backend)
        return;
    end->backend->device->release(end->backend->device, end->kind, end->memory, size_bytes);
    end->backend->ops->close(end->backend);
}

static convoy_status copy_often(const CopyEnd *from, const CopyEnd *to, int64_t size_bytes, int count,
                                convoy_error *err) {
    Device *device = from->backend->device;
    for (int i = 0; i < count; i++)
        CVY_TRY(device->copy(device, LANE_COPY, to->memory, from->memory, size_bytes, err));
    return device->synchronize(device, LANE_COPY, err);
}

static convoy_status time_copies(const CopyEnd *from, const CopyEnd *to, int64_t size_bytes,
                                 double *bytes_per_second, convoy_error *err) {
    CVY_TRY(copy_often(from, to, size_bytes, 1, err));
    int64_t start_ns = cvy_now_ns();
    CVY_TRY(copy_often(from, to, size_bytes, TIMED_COPIES, err));
    *bytes_per_second = (double)size_bytes * TIMED_COPIES / cvy_seconds_since(start_ns);
    return CONVOY_OK;
}

convoy_status convoy_system_measure_copy(int from_gpu, int to_gpu, int64_t size_bytes,
                                         double *bytes_per_second, convoy_error *err) {
    if ((from_gpu < 0 && to_gpu < 0) || size_bytes < 1)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "a timed copy needs a GPU at one end, and at least a byte");
    CopyEnd from = {0}, to = {0};
    convoy_status status = open_end(from_gpu, to_gpu, size_bytes, &from, err);
    if (status == CONVOY_OK)
        status = open_end(to_gpu, from_gpu, size_bytes, &to, err);
    if (status == CONVOY_OK)
        status = time_copies(&from, &to, size_bytes, bytes_per_second, err);
    close_end(&from, size_bytes);
    close_end(&to, size_bytes);
    return status;
}
