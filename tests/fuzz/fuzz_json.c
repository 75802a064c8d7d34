/* Whatever parses must be written as text that parses again. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/target.h"
#include "io/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    JsonValue *first, *second;
    if (cvy_json_parse((const char *)data, size, &first, NULL) != CONVOY_OK)
        return 0;
    JsonWriter writer = {.indent = size % 2};
    char *text;
    cvy_json_put_value(&writer, NULL, first);
    if (cvy_json_finish(&writer, &text, NULL) != CONVOY_OK ||
        cvy_json_parse(text, strlen(text), &second, NULL) != CONVOY_OK)
        abort();
    if (first->kind != second->kind || first->count != second->count || first->number != second->number ||
        (first->kind == JSON_STRING && strcmp(first->string, second->string) != 0))
        abort();
    free(text);
    cvy_json_destroy(first);
    cvy_json_destroy(second);
    return 0;
}
