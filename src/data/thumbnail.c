#include "data/thumbnail.h"

#include <stdlib.h>
#include <string.h>

#include "data/dataset.h"

enum { SIDE = 80, QUALITY = 75 };

static char *encode_url(const Bytes *jpeg) {
    static const char prefix[] = "data:image/jpeg;base64,";
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    char *url = calloc(sizeof prefix + (size_t)(jpeg->count + 2) / 3 * 4, 1),
         *end = url ? stpcpy(url, prefix) : NULL;
    for (int64_t at = 0; url && at < jpeg->count; at += 3) {
        uint32_t bits = 0;
        for (int i = 0; i < 3; i++)
            bits = bits << 8 | (at + i < jpeg->count ? jpeg->items[at + i] : 0);
        for (int i = 0; i < 4; i++)
            *end++ = digits[at + i <= jpeg->count ? bits >> (18 - 6 * i) & 63 : 64];
    }
    return url;
}

char *cvy_thumbnail_url(const convoy_dataset *dataset, int64_t sample, convoy_transform transform) {
    uint8_t pixels[SIDE * SIDE * 3 + IMAGE_SLACK_BYTES];
    ImageWorkspace workspace = {0};
    Bytes jpeg = {0};
    convoy_error unwanted;
    transform.image_size = SIDE;
    char *url = NULL;
    if (cvy_dataset_load(dataset, sample, &transform, NULL, &workspace, pixels, &unwanted) == CONVOY_OK &&
        cvy_image_encode("JPEG", &(Picture){pixels, {0, 0, SIDE, SIDE}}, QUALITY, &jpeg, &unwanted) ==
            CONVOY_OK)
        url = encode_url(&jpeg);
    free(jpeg.items);
    cvy_workspace_release(&workspace);
    return url;
}
