#include <stdlib.h>

#include "base/random.h"
#include "base/sizes.h"
#include "comm/ranks.h"
#include "ir/model.h"
#include "train/trainer.h"

/* A wrong last bit of a gradient is rounded away in the weights, but stays in the optimizer's state. */
convoy_status convoy_trainer_checksum(convoy_trainer *trainer, uint64_t *checksum, convoy_error *err) {
    const convoy_model *model = trainer->job.model;
    int64_t largest = 1;
    for (int i = 0; i < cvy_model_variable_count(model); i++)
        largest = cvy_max(largest, cvy_model_variable(model, i)->count);
    float *values = malloc((size_t)largest * sizeof *values);
    if (!values)
        return cvy_ranks_fail_alone(trainer->world, CVY_OUT_OF_MEMORY(err), err);
    convoy_status status = CONVOY_OK;
    *checksum = 0;
    for (int slot = SLOT_VALUE; slot <= SLOT_OPTIMIZER1; slot++)
        for (int i = 0; status == CONVOY_OK && i < cvy_model_variable_count(model); i++)
            if (cvy_engine_has_slot(trainer->engine, i, slot) &&
                (status = cvy_engine_read(trainer->engine, i, slot, values, err)) == CONVOY_OK)
                *checksum =
                    cvy_hash(*checksum, values, (size_t)cvy_model_variable(model, i)->count * sizeof *values);
    free(values);
    return status;
}
