convoy_add_sources(. zoo)
target_sources(convoy_objects PRIVATE onnx/missing.c)
