/* Memory and queues of one compute device. Work on a lane runs in order, and only `order` relates two lanes.
 * On the host every call finishes before it returns. Calls may come from any thread. */
#pragma once

#include <stdbool.h>

#include "base/dtype.h"
#include "base/error.h"

typedef enum { LANE_COMPUTE, LANE_COMM, LANE_COPY, LANE_COUNT } Lane;
typedef enum { MEMORY_DEVICE, MEMORY_PINNED_HOST } MemoryKind;

typedef struct Device Device;
struct Device {
    bool is_host; /* its memory can be read and written directly */

    /* Zeroed, and aligned to 256 bytes or more. */
    convoy_status (*allocate)(Device *device, MemoryKind kind, int64_t size_bytes, void **out,
                              convoy_error *err);
    void (*release)(Device *device, MemoryKind kind, void *memory, int64_t size_bytes);
    /* Either side may be host memory or that of any device of this kind. Host memory must stay untouched
     * until the lane is synchronized. */
    convoy_status (*copy)(Device *device, Lane lane, void *to, const void *from, int64_t size_bytes,
                          convoy_error *err);
    /* to = sources[0] + sources[1] + ..., added in that order in fp32. `to` may be one of the sources, and
     * all lie on this device. */
    convoy_status (*sum)(Device *device, Lane lane, void *to, const void *const *sources, int source_count,
                         int64_t count, DType dtype, convoy_error *err);
    /* Later work on `then` waits for the work queued on `first` so far. */
    convoy_status (*order)(Device *device, Lane first, Lane then, convoy_error *err);
    convoy_status (*synchronize)(Device *device, Lane lane, convoy_error *err);

    char pci_address[20]; /* of a GPU, such as "0000:3B:00.0"; else empty */
};

/* Ordinary memory. Large blocks ask for huge pages, and every page is first touched by the allocating thread,
 * which places it on that thread's NUMA node. */
Device cvy_host_device(void);
