#!/bin/sh
# Cross-compiles convoy for AArch64, and runs the kernel tests and two training steps under qemu.
# Needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
set -eu
cd "$(dirname "$0")/.."
build=build-aarch64
tests="test_cpu_ops test_threads_team test_threads_conv"

# tests/cross stands in for cmocka, and libm for its library.
cmake -S . -B $build --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_C_FLAGS="-I$PWD/tests/cross" -DCMOCKA_LIBRARY:STRING=-lm \
    -DCONVOY_TESTS=ON -DCONVOY_WERROR=ON \
    $(printf -- '-DCONVOY_%s=OFF ' JPEG PNG WEBP TIFF GIF UTF8PROC ZLIB GSTTAG ZIP PROTOBUF CSV MATIO MSGPACK ZMQ ONEDNN OPENMP MPI CUDA)
cmake --build $build --parallel "$(nproc)" --target convoy $tests

export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
for test in $tests; do
    qemu-aarch64 $build/$test
done
qemu-aarch64 $build/convoy bench --device cpu --model resnet20 --image-size 8 --batch 2 --warmup 1 --steps 1
