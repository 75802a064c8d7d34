#!/bin/bash
# make-sif.sh BUILD IMAGE: makes an Apptainer image of a finished build from this machine's own files. It holds
# convoy, a shell, and the libraries that they load, each at the path that it has here. It needs no registry.
set -euo pipefail
shopt -s nullglob
build=$1 image=$2
apptainer=${APPTAINER:-$(command -v apptainer || command -v singularity)} || {
    echo "convoy: make sif needs apptainer or singularity on PATH; conda-forge has apptainer" >&2
    exit 1
}
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

cmake --install "$build" --prefix "$root/usr/local" >/dev/null
mkdir -p "$root"/{bin,dev,etc,home,proc,root,sys,tmp,var/tmp,.singularity.d/env}
touch "$root"/etc/{hosts,resolv.conf}
echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"
for program in sh bash env cat ls mkdir rm tar; do
    cp "$(type -P $program)" "$root/bin/"
done

# Copies files and folders to the same paths in the image, following links.
add() {
    local path
    for path in "$@"; do
        [[ -e $path && ! -e $root$path ]] || continue
        mkdir -p "$root$(dirname "$path")"
        cp -RL "$path" "$root$path"
    done
}

# What a library opens by name at run time, and ldd therefore does not list.
add_plugins_of() {
    local folder real_folder
    folder=$(dirname "$1") real_folder=$(dirname "$(realpath "$1")")
    case ${1##*/} in
    libopen-pal.*) mapfile -t paths < <(ompi_info --path all --parsable | grep -E '^path:(pkglibdir|pkgdatadir):' | cut -d : -f 3)
        add "${paths[@]}" "$(ompi_info --path sysconfdir --parsable | cut -d : -f 3)"/openmpi-* ;;
    libpmix.*) add "$real_folder/pmix" "$(dirname "$real_folder")/share/pmix" ;;
    libuct.*) add "$folder"/ucx/*.so.0 ;;
    libibverbs.*) add "$folder/libibverbs" /etc/libibverbs.d ;;
    libcudnn.*) add "$folder"/libcudnn_*.so.[0-9] ;;
    esac
}

# cuDNN also opens the toolkit's compiler and cuBLAS by name.
if [[ -e $root/usr/local/lib/convoy/libconvoy-cuda.so ]]; then
    toolkit=$(dirname "$(realpath "$(command -v "${NVCC:-nvcc}")")")/..
    mapfile -t paths < <(find -L "$(realpath "$toolkit")"/lib{64,,/*-linux-gnu} -maxdepth 1 -regextype egrep \
        -regex '.*/lib((nvrtc|cublasLt)\.so\.[0-9]+|nvrtc-builtins\.so\.[0-9]+\.[0-9]+)' 2>/dev/null)
    add "${paths[@]}"
fi

# Plug-ins need libraries of their own, so this repeats until nothing is new. The GPU driver's libraries must be
# those of the node that runs the image, and --nv brings them in.
previous=
while
    needed=$(find "$root" -type f \( -name '*.so*' -o -path '*/bin/*' \) -exec ldd {} + 2>/dev/null |
        sed -nE 's|^\t(.* => )?(/.*) \(0x.*|\2|p' | grep -vF "$root" | grep -Ev '/lib(cuda|nvidia-[^/]*)\.so' | sort -u) || true
    [[ $needed != "$previous" ]]
do
    previous=$needed
    while read -r library; do
        add "$library"
        add_plugins_of "$library"
    done <<<"$needed"
done
library_path=$(cd "$root" && find . -name 'lib*.so*' -printf '%h\n' | cut -c 2- | sort -u | paste -sd :)

cat >"$root/.singularity.d/env/90-environment.sh" <<ENVIRONMENT
export LD_LIBRARY_PATH="\${LD_LIBRARY_PATH:+\$LD_LIBRARY_PATH:}$library_path"
# Ranks in separate user namespaces may not read each other's memory.
export OMPI_MCA_btl_vader_single_copy_mechanism="\${OMPI_MCA_btl_vader_single_copy_mechanism:-none}"
ENVIRONMENT
printf '#!/bin/sh\nexec /usr/local/bin/convoy "$@"\n' >"$root/.singularity.d/runscript"
chmod +x "$root/.singularity.d/runscript" "$root/.singularity.d/env/90-environment.sh"

mkdir -p "$(dirname "$image")"
"$apptainer" build --force "$image.partial" "$root"
mv "$image.partial" "$image"
echo "wrote $image; try: $(basename "$apptainer") exec $image convoy doctor"
