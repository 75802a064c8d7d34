#!/bin/bash
# Puts the acceptance to the test on pretend nodes: private network namespaces on one bridge, each port limited
# by tc. It exits 0 if every verdict is the right one, and 77 where the kernel or a missing tool forbids the trial.
#
#   bench/acceptance.sh fabric FOLDER   four nodes under Open MPI: sound, with a slow link, and with a slow port
#   bench/acceptance.sh slurm FOLDER    two nodes under a private Slurm run the script of `job --each-node`: sound,
#                                       and with one that hangs; needs root
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
sound_rate=200mbit slow_rate=50mbit

skip() {
    echo "acceptance.sh: $1" >&2
    exit 77
}

# on NODE COMMAND...
on() {
    nsenter --target "$(<"$PRETEND_NODES/$1.pid")" --net --uts "${@:2}"
}

case ${1-} in
--remote) # stands in for ssh: --remote ADDRESS COMMAND...
    on "n${2##*.}" sh -c "${*:3}"
    exit
    ;;
--inside) shift ;;
fabric | slurm)
    unshare=(unshare --net --uts)
    ((EUID == 0)) || unshare+=(--map-root-user)
    [[ $1 == fabric ]] || ((EUID == 0)) || skip "Slurm needs root"
    "${unshare[@]}" true 2>/dev/null || skip "this kernel allows no network namespaces"
    exec "${unshare[@]}" bash "$0" --inside "$1" "${2:?name a new folder for the records}"
    ;;
*)
    echo "usage: $0 fabric|slurm FOLDER" >&2
    exit 2
    ;;
esac

self=$(realpath "$0") convoy=$(realpath "${CONVOY_BIN:-build/convoy}")
mkdir "$2" && cd "$2"
export PRETEND_NODES=$PWD OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=wire OMPI_MCA_oob_tcp_if_include=wire
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

# Node nI has the address 192.0.2.I, and what it sends to nJ goes through its class 1:J.
make_nodes() {
    nodes=$(seq "$1")
    ip link add name wire type bridge || skip "cannot make a bridge; install iproute2"
    hostname head
    ip address add 192.0.2.100/24 dev wire
    ip link set dev lo up
    ip link set dev wire up
    for i in $nodes; do
        unshare --net --uts sleep infinity &
        echo $! >"n$i.pid"
        while [[ $(readlink /proc/$!/ns/net) == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
        ip link add name "port$i" master wire up type veth peer name wire netns $!
        on "n$i" sh -ec "hostname n$i; ip address add 192.0.2.$i/24 dev wire; ip link set dev lo up; ip link set dev wire up"
        on "n$i" tc qdisc add dev wire root handle 1: htb || skip "this kernel has no htb"
        for j in $nodes; do
            limit "$i" "$j" $sound_rate
            on "n$i" tc filter add dev wire parent 1: protocol ip u32 match ip dst "192.0.2.$j" flowid "1:$j"
        done
    done
}

# limit FROM TO RATE
limit() {
    on "n$1" tc class replace dev wire parent 1: classid "1:$2" htb rate "$3" burst 64kb cburst 64kb quantum 64000
}

# expect NAME FAILED WORDS: the report NAME.txt fails exactly these hosts, and has these words.
expect() {
    local failed
    failed=$(awk '$1 == "FAIL" { print $2 }' "$1.txt" | sort -u | xargs)
    grep -E '^ *(Verdict:|FAIL)' "$1.txt" | sort -u | sed "s/^/$1: /"
    [[ $failed == "$2" ]] && grep -q "$3" "$1.txt" && return
    echo "acceptance.sh: $1 should fail '$2' and say '$3'; see $PWD/$1.txt" >&2
    exit 1
}

test_fabric() {
    "$mpirun" --host 192.0.2.1,192.0.2.2,192.0.2.3,192.0.2.4 -np 4 --bind-to none --mca rtc ^hwloc \
        --mca plm_rsh_agent "bash $self --remote" --mca mpi_yield_when_idle 1 \
        "$convoy" suite fabric --max-bytes 64K --link-bytes 2M --repeats 2 --out "$1" >"$1.txt" 2>"$1.log" || true
    expect "$@"
}

fabric() {
    mpirun=$(command -v mpirun.openmpi || command -v mpirun) || skip "Open MPI is not installed"
    make_nodes 4
    test_fabric sound "" "4 passed"
    limit 2 4 $slow_rate
    test_fabric slow-link "n2 n4" "Likely part: the link between n2 and n4"
    limit 2 4 $sound_rate
    on n3 tc qdisc replace dev wire root handle 2: tbf rate $slow_rate burst 64kb latency 50ms
    test_fabric slow-port n3 "Likely part: its network port"
}

start_slurm() {
    command -v slurmctld slurmd sbatch munged >/dev/null || skip "install slurm-wlm and munge"
    export SLURM_CONF=$PWD/slurm.conf
    cat >slurm.conf <<CONF
ClusterName=pretend
SlurmctldHost=head(192.0.2.100)
SlurmUser=root
AuthInfo=socket=$PWD/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n/spool
TmpFS=$PWD/%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n/slurmd.pid
NodeName=n[1-2] NodeAddr=192.0.2.[1-2] CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
    (umask 077 && head -c 128 /dev/urandom >key)
    munged -F -f --socket="$PWD/munge" --key-file=key --pid-file=munge.pid --seed-file=seed 2>munge.log &
    until [[ -S munge ]]; do sleep 0.1; done
    slurmctld -D 2>slurmctld.log &
    for i in $nodes; do
        mkdir "n$i"
        nsenter --target "$(<"n$i.pid")" --net --uts slurmd -D 2>"n$i/slurmd.log" &
    done
}

# The nodes share this machine's cores, so their speeds are not compared.
test_slurm() {
    "$convoy" job slurm --nodelist 'n[1-2]' --each-node --device cpu --time 00:01:00 -- "$PWD/convoy" suite node \
        --model resnet20 --image-size 8 --batch 4 --threads 1 --steps 1 --repeats 1 --precision fp32 \
        --tolerance 100 --require 'link_bandwidth>=10MB/s' --out "$1" >"$1.sh"
    sbatch --wait --quiet --output "$1.txt" "$1.sh" || true
    expect "$@"
}

slurm() {
    sound_rate=10gbit
    make_nodes 2
    start_slurm
    # shellcheck disable=SC2016
    printf '#!/bin/sh\n[ -e "$(uname -n).hangs" ] && exec sleep infinity\nexec "%s" "$@"\n' "$convoy" >convoy
    chmod +x convoy
    test_slurm sound "" "2 passed"
    touch n2.hangs
    test_slurm hung n2 "n2 *it left no usable record"
}

"$1"
