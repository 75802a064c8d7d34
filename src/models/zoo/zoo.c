#include "models/zoo/zoo.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"

static const ZooEntry *const families[] = {
    cvy_zoo_resnet,       cvy_zoo_vgg,    cvy_zoo_inception, cvy_zoo_densenet,  cvy_zoo_mobilenet,
    cvy_zoo_efficientnet, cvy_zoo_regnet, cvy_zoo_convnext,  cvy_zoo_amoebanet, cvy_zoo_tf_trivial};

Name cvy_name(const char *format, ...) {
    Name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

/* The networks of tf_cnn_benchmarks belong to its dialect, and are not listed. */
const char *convoy_model_builtin_name(int index) {
    for (int i = 0; i < CVY_COUNT_OF(families); i++)
        for (const ZooEntry *entry = families[i]; entry->name; entry++)
            if (strncmp(entry->name, "tf-", 3) != 0 && index-- == 0)
                return entry->name;
    return NULL;
}

static const ZooEntry *find(const char *name) {
    for (int i = 0; i < CVY_COUNT_OF(families); i++)
        for (const ZooEntry *entry = families[i]; entry->name; entry++) {
            const char *size = strstr(entry->name, "-LxD");
            if (strncmp(name, entry->name, size ? (size_t)(size + 1 - entry->name) : NAME_CAPACITY) == 0)
                return entry;
        }
    return NULL;
}

/* Letters and digits alone, so that "ResNet-50" and "mobilenetv3" find their kin. */
static int shared_start(const char *a, const char *b) {
    for (int count = 0;; count++, a++, b++) {
        a += strspn(a, "-_ ");
        b += strspn(b, "-_ ");
        if (!*a || tolower((unsigned char)*a) != *b)
            return count;
    }
}

static convoy_status refuse_name(const char *name, convoy_error *err) {
    if (strncmp(name, "tf-", 3) == 0)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                        "`model`=%s is not supported; use trivial, alexnet, vgg16, googlenet, inception3, "
                        "resnet50_v1.5, or resnet50, 101 or 152 with or without _v2",
                        name + 3);
    int most = 3;
    for (int i = 0; convoy_model_builtin_name(i); i++)
        most = (int)cvy_max(most, shared_start(name, convoy_model_builtin_name(i)));
    char near[400] = "";
    for (int i = 0; convoy_model_builtin_name(i); i++)
        if (shared_start(name, convoy_model_builtin_name(i)) == most)
            snprintf(near + strlen(near), sizeof near - strlen(near), "%s, ", convoy_model_builtin_name(i));
    return CVY_FAIL(err, CONVOY_ERROR_USAGE,
                    "unknown model '%.100s'; use %sanother that `convoy models` lists, or an .onnx file",
                    name, *near ? near : "resnet50, ");
}

convoy_status convoy_model_create_named(const char *name, int image_size, int classes, convoy_model **out,
                                        convoy_error *err) {
    const ZooEntry *entry = find(name);
    *out = NULL;
    if (!entry)
        return refuse_name(name, err);
    convoy_model *model;
    CVY_TRY(convoy_model_create(name, image_size ? image_size : entry->image_size, &model, err));
    model->is_builtin = true;
    convoy_status status = convoy_model_finish(model, entry->build(model, entry->design, classes), err);
    if (status == CONVOY_OK)
        *out = model;
    else
        convoy_model_destroy(model);
    return status;
}
