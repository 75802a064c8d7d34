#include "weights/run_state.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"

typedef struct {
    const char *name;
    size_t offset;
} Field;

/* clang-format off */
#define FIELD(name) {#name, offsetof(RunState, name)}
/* clang-format on */

static const Field counts[] = {
    FIELD(step),          FIELD(data_step),      FIELD(global_batch), FIELD(images),
    FIELD(skipped_steps), FIELD(skipped_images), FIELD(clean_steps),  FIELD(failed_steps),
    FIELD(first_batches), FIELD(closed_step),    FIELD(epoch_images), FIELD(epoch_correct),
    FIELD(best_epoch),    FIELD(metrics_bytes),
};
static const Field numbers[] = {
    FIELD(loss_scale),
    FIELD(loss),
    FIELD(epoch_loss_sum),
    FIELD(seconds),
    FIELD(step_seconds),
    FIELD(top1),
    FIELD(top5),
    FIELD(validation_loss),
    FIELD(best_top1),
    FIELD(seconds_to_best),
    FIELD(class_weights_hash),
};

_Static_assert(sizeof(RunState) == 8 * (CVY_COUNT_OF(counts) + CVY_COUNT_OF(numbers)),
               "a field is not listed");

convoy_status cvy_run_state_format(const RunState *state, char **text, convoy_error *err) {
    const char *base = (const char *)state;
    JsonWriter json = {0};
    cvy_json_begin_object(&json, NULL);
    for (int i = 0; i < CVY_COUNT_OF(counts); i++)
        cvy_json_put_integer(&json, counts[i].name, *(const int64_t *)(base + counts[i].offset));
    for (int i = 0; i < CVY_COUNT_OF(numbers); i++)
        cvy_json_put_number(&json, numbers[i].name, *(const double *)(base + numbers[i].offset));
    cvy_json_end_object(&json);
    return cvy_json_finish(&json, text, err);
}

bool cvy_run_state_parse(const char *text, RunState *state) {
    char *base = (char *)state;
    JsonValue *object;
    if (!text || cvy_json_parse(text, strlen(text), &object, NULL) != CONVOY_OK)
        return false;
    bool valid = true;
    for (int i = 0; i < CVY_COUNT_OF(counts); i++) {
        int64_t value = cvy_json_get_integer(object, counts[i].name, -1);
        *(int64_t *)(base + counts[i].offset) = value;
        valid = valid && value >= 0;
    }
    for (int i = 0; i < CVY_COUNT_OF(numbers); i++)
        *(double *)(base + numbers[i].offset) = cvy_json_get_number(object, numbers[i].name, NAN);
    cvy_json_destroy(object);
    return valid && state->global_batch > 0 && state->loss_scale > 0;
}
