#include "frame/command.h"

static convoy_status run_export(Invocation *call, convoy_error *err) {
    const char *path = cvy_flag_text(call, "out");
    if (!path)
        return CVY_FAIL(err, CONVOY_ERROR_USAGE, "export needs --out FILE.onnx");
    CVY_TRY(convoy_export_onnx(call->options, path, &call->logger, err));
    cvy_print(&call->console, "wrote %s\n", path);
    cvy_json_put_string(&call->result, "file", path);
    return CONVOY_OK;
}

const Command cvy_command_export = {
    .name = "export",
    .summary = "Write trained weights and their network as ONNX",
    .details = "The file takes normalized float32 images, [N, 3, H, W], in a batch of any size, and gives\n"
               "logits. Its metadata hold the class names and the preprocessing.",
    .example = "convoy export --weights run/model.safetensors --out net.onnx",
    .options = (const char *const[]){"weights", "model", "image-size", "labels", "mean", "std",
                                     "crop-fraction", "interpolation", NULL},
    .flags = (const Flag[]){{"out", "FILE.onnx", "The file to write"}, {NULL}},
    .run = run_export,
};
