#include "weights/metadata.h"

#include "io/json.h"

convoy_status cvy_weights_format_names(const char *const *names, int count, char **text, convoy_error *err) {
    *text = NULL;
    if (!count)
        return CONVOY_OK;
    JsonWriter json = {0};
    cvy_json_begin_array(&json, NULL);
    for (int i = 0; i < count; i++)
        cvy_json_put_string(&json, NULL, names[i]);
    cvy_json_end_array(&json);
    return cvy_json_finish(&json, text, err);
}
