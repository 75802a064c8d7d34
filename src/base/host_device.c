#include <string.h>
#include <sys/mman.h>

#include "base/device.h"
#include "base/sizes.h"

enum { PAGE_BYTES = 4096, SUM_BLOCK = 2048 };

static convoy_status host_allocate(Device *device, MemoryKind kind, int64_t size_bytes, void **out,
                                   convoy_error *err) {
    (void)device, (void)kind;
    size_t length = (size_t)cvy_max(size_bytes, 1);
    char *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *out = NULL;
    if (memory == MAP_FAILED)
        return CVY_FAIL(err, CONVOY_ERROR_MEMORY, "cannot allocate %s; use a smaller `batch` or free memory",
                        cvy_bytes_text(size_bytes).text);
    madvise(memory, length, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < length; offset += PAGE_BYTES)
        ((volatile char *)memory)[offset] = 0;
    *out = memory;
    return CONVOY_OK;
}

static void host_release(Device *device, MemoryKind kind, void *memory, int64_t size_bytes) {
    (void)device, (void)kind;
    if (memory)
        munmap(memory, (size_t)cvy_max(size_bytes, 1));
}

static convoy_status host_copy(Device *device, Lane lane, void *to, const void *from, int64_t size_bytes,
                               convoy_error *err) {
    (void)device, (void)lane, (void)err;
    if (size_bytes > 0 && to != from)
        memcpy(to, from, (size_t)size_bytes);
    return CONVOY_OK;
}

static void add_block(float *restrict total, const void *source, DType dtype, int64_t begin, int64_t count) {
    if (dtype == DTYPE_F32 && count == SUM_BLOCK) { /* a constant count, which -O2 vectorizes */
        const float *restrict values = (const float *)source + begin;
        for (int i = 0; i < SUM_BLOCK; i++)
            total[i] += values[i];
        return;
    }
    for (int64_t i = 0; i < count; i++)
        total[i] += cvy_element_load(dtype, source, begin + i);
}

static convoy_status host_sum(Device *device, Lane lane, void *to, const void *const *sources,
                              int source_count, int64_t count, DType dtype, convoy_error *err) {
    (void)device, (void)lane, (void)err;
    for (int64_t begin = 0; begin < count; begin += SUM_BLOCK) {
        int64_t length = cvy_min(SUM_BLOCK, count - begin);
        float total[SUM_BLOCK] = {0};
        for (int source = 0; source < source_count; source++)
            add_block(total, sources[source], dtype, begin, length);
        if (dtype == DTYPE_F32)
            memcpy((float *)to + begin, total, (size_t)length * sizeof(float));
        else
            for (int64_t i = 0; i < length; i++)
                cvy_element_store(dtype, to, begin + i, total[i]);
    }
    return CONVOY_OK;
}

static convoy_status host_order(Device *device, Lane first, Lane then, convoy_error *err) {
    (void)device, (void)first, (void)then, (void)err;
    return CONVOY_OK;
}

static convoy_status host_synchronize(Device *device, Lane lane, convoy_error *err) {
    (void)device, (void)lane, (void)err;
    return CONVOY_OK;
}

Device cvy_host_device(void) {
    return (Device){.is_host = true,
                    .allocate = host_allocate,
                    .release = host_release,
                    .copy = host_copy,
                    .sum = host_sum,
                    .order = host_order,
                    .synchronize = host_synchronize};
}
