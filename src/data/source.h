/* Where a trainer's batches come from: the loader, or a stream. An implementation puts this struct first in
 * its own. */
#pragma once

#include "base/error.h"
#include "convoy/data.h"

typedef struct BatchSource BatchSource;
struct BatchSource {
    int64_t steps_per_epoch; /* 0 for a stream, which has no epochs */

    /* Waits for this process's rows of the next step. The batch stays valid until the next call, and has no
     * rows once the source has ended. One thread calls at a time. */
    convoy_status (*next)(BatchSource *source, convoy_batch *batch, convoy_error *err);
    void (*destroy)(BatchSource *source);
};

/* The loader as a source; destroying either destroys both. */
BatchSource *cvy_loader_source(convoy_loader *loader);

static inline void cvy_source_destroy(BatchSource *source) {
    if (source)
        source->destroy(source);
}
