/* Tables of validation labels and devkit archives, which are read from a path. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "data/index/val_labels.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int file = memfd_create("labels", 0);
    ssize_t written = write(file, data, size);
    assert(written == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    ValLabels labels;
    if (cvy_val_labels_read(path, &labels, NULL) == CONVOY_OK)
        assert(cvy_val_labels_find(&labels, "val_1.JPEG") <
               (labels.numbered ? MAX_CLASSES : labels.classes.count));
    cvy_val_labels_release(&labels);
    close(file);
    return 0;
}
