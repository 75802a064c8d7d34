#!/bin/bash
# make-deb.sh BUILD OUT: packs a finished build, with the Python package, as OUT/convoy_VERSION_ARCH.deb.
set -euo pipefail
umask 022
build=$1 out=$2
source_folder=$(dirname "$0")/..
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/convoy

cmake --install "$build" --prefix "$root/usr" --strip >/dev/null
install -D -m 644 -t "$root/usr/lib/python3/dist-packages/convoy" "$source_folder"/python/convoy/{*.py,py.typed}
mv "$root/usr/share/doc/convoy/"{LICENSE,copyright}
mkdir -p "$root/DEBIAN" "$out"

# The MPI and CUDA modules load only when they are used, so their libraries are no dependency: one package
# serves GPU and CPU nodes.
touch "$scratch/debian/control"
depends=$(cd "$scratch" && dpkg-shlibdeps -O "$root/usr/bin/convoy" "$root/usr/lib/libconvoy.so.0" 2>log) || {
    cat "$scratch/log" >&2
    echo "convoy: a .deb needs a build against this system's own packages" >&2
    exit 1
}
version=$("$build/convoy" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
cat >"$root/DEBIAN/control" <<CONTROL
Package: convoy
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-Local build} <${DEBEMAIL:-root@localhost}>
Section: science
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${depends#*=}
Recommends: openmpi-bin, python3-numpy
Description: trains and benchmarks convolutional networks
 The convoy command, libconvoy with its headers, and the Python package.
CONTROL
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"

package=$out/convoy_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >/dev/null
echo "wrote $package"
