/* Whatever settings are accepted can be saved and read again. */
#include <stdlib.h>
#include <string.h>

#include "config/options.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size), *saved = NULL;
    convoy_options *options;
    if (!text || convoy_options_create(&options, NULL) != CONVOY_OK)
        abort();
    if (cvy_options_read_settings(options, "input", text, NULL) == CONVOY_OK &&
        (cvy_settings_format(options, CONVOY_TASK_TRAIN, OPTION_IS_PATH, &saved, NULL) != CONVOY_OK ||
         cvy_options_read_settings(options, "saved", saved, NULL) != CONVOY_OK))
        abort();
    convoy_options_destroy(options);
    free(saved);
    free(text);
    return 0;
}
