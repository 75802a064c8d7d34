#include <string.h>

#include "frame/command.h"

static convoy_status run_models(Invocation *call, convoy_error *err) {
    cvy_print(&call->console, "%-20s %14s %12s %10s\n", "model", "parameters", "GFLOP/image", "image size");
    cvy_json_begin_array(&call->result, "models");
    const char *name;
    convoy_status status = CONVOY_OK;
    for (int i = 0; (name = convoy_model_builtin_name(i)); i++) {
        name = strcmp(name, "amoebanetd-LxD") == 0 ? "amoebanetd-18x208" : name;
        convoy_model *model;
        if ((status = convoy_model_create_named(name, 0, 1000, &model, err)) != CONVOY_OK)
            break;
        cvy_print(&call->console, "%-20s %14s %12.2f %10d\n", name,
                  cvy_count_text(convoy_model_parameters(model)).text,
                  1e-9 * (double)convoy_model_flops(model), convoy_model_image_size(model));
        cvy_json_begin_object(&call->result, NULL);
        cvy_json_put_string(&call->result, "name", name);
        cvy_json_put_integer(&call->result, "parameters", convoy_model_parameters(model));
        cvy_json_put_integer(&call->result, "flops", convoy_model_flops(model));
        cvy_json_put_integer(&call->result, "image_size", convoy_model_image_size(model));
        cvy_json_end_object(&call->result);
        convoy_model_destroy(model);
    }
    cvy_json_end_array(&call->result);
    cvy_print(&call->console,
              "\nFor 1000 classes. FLOPs are the forward pass's, two for each multiply-add.\n"
              "amoebanetd-LxD takes other depths and widths, and --model also takes an .onnx file.\n");
    return status;
}

const Command cvy_command_models = {
    .name = "models",
    .summary = "List the built-in networks",
    .example = "convoy models",
    .run = run_models,
};
