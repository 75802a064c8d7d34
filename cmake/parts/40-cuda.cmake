# The core library plans for GPUs in every build. Running on them takes the module, and that takes a toolkit.
convoy_sources(cuda_core_sources backend/cuda)
target_sources(convoy_objects PRIVATE ${cuda_core_sources})
