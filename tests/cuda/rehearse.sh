#!/bin/bash
# Rehearses `make gpu-check` on the stand-ins, in a new Debian root that has a compiler, make, CMake, Python and this
# machine's CUDA toolkit, and no network. Then it plants a fault in one kernel, which gpu-check must name.
# It needs root, mmdebstrap, and cuDNN and NCCL inside the toolkit. CONVOY_TORCH_ENV adds that PyTorch.
set -euo pipefail
cd "$(dirname "$0")/../.."

toolkit=$(dirname "$(dirname "$(realpath "$(command -v nvcc || echo /)")")")
if ((EUID != 0)) || [[ ! -e $toolkit/include/cudnn.h || ! -e $toolkit/include/nccl.h ]]; then
    echo "SKIPPED: the rehearsal needs root, and a CUDA toolkit with cuDNN and NCCL in it"
    exit 0
fi
root=${REHEARSAL_ROOT:-$PWD/build-rehearsal}
[[ -x $root/usr/bin/cmake ]] || mmdebstrap --quiet --variant=essential --include=g++,make,cmake,python3 \
    "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root"
mkdir -p "$root/convoy"
git ls-files -z --cached --others --exclude-standard | tar --null -T - -c | tar -x -C "$root/convoy"

# gpu_check SETTINGS...: the mounts end with the namespace.
gpu_check() {
    # shellcheck disable=SC2016
    unshare --mount --net bash -ec 'for folder in /dev /proc /sys $2; do
            mkdir -p "$1$folder" && mount --bind -o ro "$folder" "$1$folder"; done
        exec chroot "$1" "${@:3}"' - "$root" "$toolkit ${CONVOY_TORCH_ENV:-}" \
        env -i "PATH=$toolkit/bin:/usr/bin" "CONVOY_TORCH_ENV=${CONVOY_TORCH_ENV:-}" \
        make -C /convoy gpu-check REHEARSAL=1 LOGS=/logs SECONDS_IN_ALL=3600 CMAKE_FLAGS=-DCONVOY_X86_ISAS=OFF "$@"
}

expect() {
    grep -Eq -- "$1" "$root/logs/summary.txt" || { echo "the summary has no line like: $1" >&2 && exit 1; }
}

gpu_check
for step in build shapes ops training nccl learn memory; do
    expect "passed +$step: "
done
expect "skipped +sanitizer: "
(($(find "$root/logs" -type f | wc -l) <= 8))

# Only the tuned form of batch norm's gradient loses a term.
kernels=$root/convoy/src/backend/cuda/kernels/map.cu
sed -i 's/table.apply(form, v, partner)/table.apply(form, v, Form::WIDTH == QUAD ? partner : Values{})/' "$kernels"
if gpu_check STEPS=ops; then
    echo "gpu-check passed with a faulty kernel" >&2
    exit 1
fi
expect "FAILED +ops: .*bn_grad_apply-tuned"
expect "ops: cured by --plain-kernels=maps"
echo "The rehearsal passed, and named the planted fault."
