/* Image headers, EXIF and BMP, which are ours, and our use of the decoding libraries. */
#include "data/image/transform.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { SIZE = 12, QUICK_PIXELS = 1 << 17 };
    ImageFile file;
    convoy_error err;
    if (cvy_image_open(data, (int64_t)size, &file, &err) != CONVOY_OK ||
        (int64_t)file.width * file.height > QUICK_PIXELS)
        return 0;
    for (int augment = CONVOY_AUGMENT_NONE; augment <= CONVOY_AUGMENT_TRIVIAL; augment++) {
        convoy_transform transform = {SIZE, 0.875, (convoy_augment)augment, 0, 0.5, size % 2};
        ImageWorkspace workspace = {.resizer.bicubic = size % 3 == 0};
        uint8_t pixels[SIZE * SIZE * 3];
        cvy_transform_apply(&transform, &file, &(Random){size}, &workspace, pixels, &err);
        cvy_workspace_release(&workspace);
    }
    return 0;
}
