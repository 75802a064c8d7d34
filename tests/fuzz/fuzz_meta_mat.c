#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "data/index/val_labels.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Synsets synsets = {0};
    if (cvy_meta_mat_parse("fuzz", data, (int64_t)size, &synsets, NULL) == CONVOY_OK)
        for (int64_t i = 0; i < synsets.count; i++)
            assert(synsets.items[i].id >= 0 && strlen(synsets.items[i].wnid) < sizeof synsets.items[i].wnid);
    free(synsets.items);
    return 0;
}
