#!/bin/bash
# Checks the CUDA back end on this machine's GPUs: correctness, compute-sanitizer, then speed beside PyTorch.
# Every step has a time limit, and the limits add up to under ten minutes. A failed step does not stop the rest.
#
#   BUILD             the build folder (build)
#   CONVOY_TORCH_ENV  an environment with PyTorch for CUDA and torchvision (that of python3 on PATH)
#   CONVOY_GPU_RACE   more flags for bench/gpu_race.py, such as --precision fp16 --batch 128 on a V100
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
build=${BUILD:-build}
logs=$build/gpu-check
convoy=$build/convoy
summary=()
status=0

# step NAME SECONDS COMMAND...: status 77 means that something which the step needs is missing.
step() {
    local name=$1 limit=$2 start=$SECONDS verdict
    echo "=== $name"
    timeout --kill-after=5 "$limit" "${@:3}" 2>&1 | tee "$logs/$name.log"
    case ${PIPESTATUS[0]} in
    0) verdict=passed ;;
    77) verdict=skipped ;;
    124 | 137) verdict="OUT OF TIME" status=1 ;;
    *) verdict=FAILED status=1 ;;
    esac
    summary+=("$(printf '%-16s %-12s %3d s' "$name" "$verdict" $((SECONDS - start)))")
}

cmake -S . -B "$build" --log-level=NOTICE -DCONVOY_TESTS=ON ||
    { echo "gpu-check: the tests cannot be configured; run: make deps" >&2; exit 1; }
cmake --build "$build" --parallel "$(nproc)" --target convoy test_cuda_kernels test_cuda_training || exit 1
mkdir -p "$logs"

tiny=(bench --device cuda --model resnet20 --image-size 16 --batch 2 --warmup 2 --steps 1)
if ! "$convoy" doctor --json | python3 -c 'import json, sys; sys.exit("cuda" not in json.load(sys.stdin)["backends"])'; then
    "$convoy" "${tiny[@]}" # fails, and says why
    exit 1
fi

step machine 15 bash -c '"$0" doctor && ldd "$1" && { nvidia-smi || true; }' "$convoy" "$build/libconvoy-cuda.so"
step kernels 70 env CONVOY_REQUIRE_GPU=1 CUDA_LAUNCH_BLOCKING=1 "$build/test_cuda_kernels"
step training 60 env CONVOY_REQUIRE_GPU=1 NCCL_DEBUG=WARN "$build/test_cuda_training"

# The slower tools look only at convoy's own kernels, which their argument types identify.
own_kernels=(--kernel-name kns=Args --kernel-name kns=PartialSums)
sanitize() {
    if command -v compute-sanitizer >/dev/null; then
        step "$1" 30 compute-sanitizer --error-exitcode 1 --report-api-errors no --tool "$@" \
            "$convoy" "${tiny[@]}" --precision fp16 --deterministic
    else
        step "$1" 5 sh -c 'echo "compute-sanitizer is not on PATH; it comes with the CUDA toolkit"; exit 77'
    fi
}
sanitize memcheck
sanitize racecheck "${own_kernels[@]}"
sanitize synccheck "${own_kernels[@]}"

# shellcheck disable=SC2086
step speed 330 env CONVOY_BIN="$convoy" python3 bench/gpu_race.py ${CONVOY_GPU_RACE:-}

printf '%s\n' "" "${summary[@]}" "The logs are in $logs." | tee "$logs/summary.txt"
exit $status
