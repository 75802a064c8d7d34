#!/bin/bash
# check.sh ROUTE: tries a way of installing convoy that is too slow for `make test`, on the committed tree.
#   pip    a wheel and a git URL, each into a new virtual environment
#   sif    the image of `make sif`, alone and as two ranks under this machine's mpirun
#   conda  a build with conda-forge's compiler and libraries (needs micromamba)
#   fresh  `make run` and `make test` in a minimal Debian root (needs root and debootstrap)
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
cd "$scratch"
bench=(bench --model resnet20 --batch 8 --steps 2 --threads 1)

try_pip() {
    python3 -m venv --clear venv
    venv/bin/pip install --quiet "$1"
    venv/bin/convoy "${bench[@]}"
    venv/bin/python "$checkout/examples/python_feed.py"
}

check_pip() {
    git clone --quiet "$checkout" source
    python3 -m venv venv
    venv/bin/pip wheel --quiet --no-deps ./source
    rm -rf source
    try_pip ./convoy-*.whl
    try_pip "git+file://$checkout"
}

check_sif() {
    "$checkout/packaging/make-sif.sh" "$checkout/${BUILD:-build}" convoy.sif
    local apptainer=${APPTAINER:-apptainer}
    "$apptainer" run --userns convoy.sif "${bench[@]}"
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun -np 2 --bind-to none --oversubscribe \
        "$apptainer" exec --userns convoy.sif convoy "${bench[@]}" | grep 'global batch 16'
}

check_conda() {
    git clone --quiet "$checkout" source
    micromamba create --quiet --yes --prefix "$scratch/env" --file source/packaging/environment.yml
    micromamba run --prefix "$scratch/env" make -C source install PREFIX="$scratch/installed"
    rm -rf source
    installed/bin/convoy doctor
    installed/bin/convoy "${bench[@]}"
    ldd installed/bin/convoy | grep "$scratch/env/lib/libdnnl"
}

check_fresh() {
    debootstrap --variant=minbase --include=make,ca-certificates "${SUITE:-bookworm}" root ${MIRROR:+"$MIRROR"}
    git clone --quiet "$checkout" root/convoy
    # Behind a site's proxy or mirror, pip needs the certificates that this machine trusts.
    cp /etc/ssl/certs/ca-certificates.crt root/etc/host-certificates.crt
    cp /etc/hosts root/etc/
    # The mounts belong to a namespace of their own, and end with it.
    unshare --mount sh -ec 'for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
        chroot root env -i HOME=/root PATH=/usr/sbin:/usr/bin PIP_CERT=/etc/host-certificates.crt \
            sh -ec "cd /convoy; make run; make test"'
}

declare -F "check_${1:-}" >/dev/null || { sed -n '2,6s/^# //p' "$checkout/packaging/check.sh" >&2; exit 2; }
"check_$1"
echo "the $1 route works"
