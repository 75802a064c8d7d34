#!/bin/bash
# Builds every tests/fuzz/fuzz_NAME.c with libFuzzer, ASan and UBSan, and runs each with the given libFuzzer
# flags. A finding is saved in build-fuzz/findings; move it to tests/fuzz/corpus/NAME to make it a test.
set -euo pipefail
cd "$(dirname "$0")/.."

command -v ninja >/dev/null && export CMAKE_GENERATOR=Ninja
cmake -S . -B build-fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Check -DCMAKE_C_FLAGS='-O1 -g1' \
    -DCONVOY_FUZZ=ON -DCONVOY_SANITIZE=address,undefined -DCONVOY_{CUDA,MPI,ONEDNN,OPENMP,ZMQ}=OFF
cmake --build build-fuzz --parallel "$(nproc)" --target fuzzers

fuzz_one() {
    local name=$1 log=build-fuzz/$1.log
    shift
    # New inputs go to the first folder, so the one in the repository stays as it is.
    local corpora=("build-fuzz/corpus/$name")
    mkdir -p "${corpora[0]}" build-fuzz/findings
    [[ -d tests/fuzz/corpus/$name ]] && corpora+=("tests/fuzz/corpus/$name")
    if "build-fuzz/fuzz_$name" -timeout=20 -artifact_prefix="build-fuzz/findings/$name-" "$@" "${corpora[@]}" 2>"$log"; then
        echo "fuzz_$name: $(grep '^Done' "$log")"
    else
        tail -n 60 "$log"
        echo "fuzz_$name FAILED; see $log"
        return 1
    fi
}
export -f fuzz_one
printf '%s\n' tests/fuzz/fuzz_*.c | sed -E 's|.*/fuzz_(.*)\.c|\1|' | xargs -P "$(nproc)" -I{} bash -c 'fuzz_one "$@"' _ {} "$@"
