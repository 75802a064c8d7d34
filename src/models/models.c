#include "models/models.h"

#include <stdarg.h>
#include <string.h>

#include "base/sizes.h"

#define AMOEBANET_PREFIX "amoebanetd-"

static const struct {
    const char *name;
    ResNetShape shape;
} resnets[] = {
    {"resnet18", {{2, 2, 2, 2}}},
    {"resnet34", {{3, 4, 6, 3}}},
    {"resnet50", {{3, 4, 6, 3}, .bottleneck = true}},
    {"resnet101", {{3, 4, 23, 3}, .bottleneck = true}},
    {"resnet152", {{3, 8, 36, 3}, .bottleneck = true}},
    {"resnet50-v1", {{3, 4, 6, 3}, .bottleneck = true, .version1 = true}},
    {"resnet20", {{3, 3, 3}, .small_images = true}},
};

Name cvy_name(const char *format, ...) {
    Name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

const char *convoy_model_builtin_name(int index) {
    if (index < 0 || index > CVY_COUNT_OF(resnets))
        return NULL;
    return index < CVY_COUNT_OF(resnets) ? resnets[index].name : AMOEBANET_PREFIX "LxD";
}

static convoy_status refuse_name(const char *name, convoy_error *err) {
    Name known = cvy_name("%s", convoy_model_builtin_name(0));
    for (int i = 1; convoy_model_builtin_name(i); i++)
        known = cvy_name("%s, %s", known.text, convoy_model_builtin_name(i));
    return CVY_FAIL(err, CONVOY_ERROR_USAGE, "unknown model '%s'; use one of %s", name, known.text);
}

convoy_status convoy_model_create_named(const char *name, int image_size, int classes, convoy_model **out,
                                        convoy_error *err) {
    *out = NULL;
    const ResNetShape *resnet = NULL;
    for (int i = 0; i < CVY_COUNT_OF(resnets); i++)
        if (strcmp(name, resnets[i].name) == 0)
            resnet = &resnets[i].shape;
    if (!resnet && strncmp(name, AMOEBANET_PREFIX, strlen(AMOEBANET_PREFIX)) != 0)
        return refuse_name(name, err);
    if (image_size == 0)
        image_size = resnet && resnet->small_images ? 32 : 224;
    int depth = 0, width = 0;
    if (!resnet)
        CVY_TRY(cvy_amoebanet_parse(name + strlen(AMOEBANET_PREFIX), image_size, &depth, &width, err));

    convoy_model *model;
    CVY_TRY(convoy_model_create(name, image_size, &model, err));
    convoy_tensor scores =
        resnet ? cvy_build_resnet(model, resnet, classes) : cvy_build_amoebanet(model, depth, width, classes);
    convoy_status status = convoy_model_finish(model, scores, err);
    if (status == CONVOY_OK)
        *out = model;
    else
        convoy_model_destroy(model);
    return status;
}
