#!/bin/bash
# Installs the missing Debian or Ubuntu packages of the groups named: build, test, deb, fuzz, ci.
# Without the rights it prints the command instead, and fails unless --best-effort comes first.
set -euo pipefail

# PACKAGE=PROGRAM is also satisfied by that program on PATH, as from a cluster's module system.
declare -A groups=(
    [build]="gcc=cc g++=c++ libc6-dev make=make cmake=cmake ninja-build=ninja python3=python3 libdnnl-dev
             libjpeg-dev libpng-dev libwebp-dev zlib1g-dev libzmq3-dev libmsgpack-dev libcsv-dev
             libtiff-dev libgif-dev libutf8proc-dev libmatio-dev libgstreamer-plugins-base1.0-0
             libzip-dev libprotobuf-c-dev protobuf-c-compiler=protoc-c libopenmpi-dev=mpicc openmpi-bin=mpirun"
    [test]="libcmocka-dev python3-venv dataset-fashion-mnist qemu-user=qemu-x86_64 pkg-config=pkg-config
            dpkg-dev shellcheck=shellcheck libonnx-testdata"
    [deb]="dpkg-dev"
    [fuzz]="clang=clang libclang-rt-dev"
    [ci]="git=git clang-format=clang-format clang-tidy=clang-tidy gcc-aarch64-linux-gnu=aarch64-linux-gnu-gcc
          libc6-dev-arm64-cross slurm-wlm=slurmctld munge=munged iproute2=ip libmpich-dev mpich mmdebstrap"
)

failure=1
if [[ ${1:-} == --best-effort ]]; then
    failure=0
    shift
fi

give_up() {
    printf 'convoy: %s\n' "$1" >&2
    ((failure)) || echo "convoy: going on with what is installed; 'convoy doctor' tells what that leaves out." >&2
    exit $failure
}

installed=" $(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' 2>/dev/null | grep '^installed' | tr ',\n' '  ' || true) "
missing=()
for group in "$@"; do
    for entry in ${groups[$group]:?is not one of: ${!groups[*]}}; do
        [[ $entry == *=* ]] && command -v "${entry#*=}" >/dev/null && continue
        [[ $installed == *" ${entry%=*} "* ]] || missing+=("${entry%=*}")
    done
done
if ((${#missing[@]} == 0)); then
    ((failure == 0)) || echo "convoy: all packages are installed."
    exit 0
fi

command -v apt-get >/dev/null ||
    give_up "this is not Debian or Ubuntu; install your system's equivalents of: ${missing[*]}"

as_root=()
if ((EUID != 0)); then
    echo "convoy: installing ${missing[*]} needs sudo." >&2
    # sudo may ask for a password only where someone can type it.
    { command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo true; }; }; } ||
        give_up "no rights to install packages. To get them, run:
    sudo apt-get update && sudo apt-get install ${missing[*]}"
    as_root=(sudo)
fi

echo "convoy: installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq || echo "convoy: apt-get update failed; trying the lists at hand." >&2
available=()
for package in "${missing[@]}"; do
    if [[ $(LC_ALL=C apt-cache policy "$package") == *"Candidate: "[0-9]* ]]; then
        available+=("$package")
    else
        echo "convoy: this release has no $package; leaving it out." >&2
    fi
done
((${#available[@]})) || give_up "none of them could be found; check apt's sources."
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${available[@]}" ||
    give_up "the installation failed. To try again, run: sudo apt-get install ${available[*]}"
