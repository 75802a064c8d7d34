/* A stored network that builds can be stored again, and then stays as it is. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/target.h"
#include "models/stored_graph.h"

static char *store_again(const char *text) {
    convoy_model *model;
    char *stored = NULL;
    if (cvy_stored_graph_build(text, 0, 0, &model, NULL) == CONVOY_OK &&
        cvy_stored_graph_format(model, &stored, NULL) != CONVOY_OK)
        abort();
    convoy_model_destroy(model);
    return stored;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size), *once = store_again(text);
    char *twice = once ? store_again(once) : NULL;
    if (once && (!twice || strcmp(once, twice) != 0))
        abort();
    free(twice);
    free(once);
    free(text);
    return 0;
}
