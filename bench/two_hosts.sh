#!/bin/sh
# Runs a command as two Open MPI ranks on two pretend hosts: private network namespaces, joined by a veth pair
# and talking TCP. Nothing outlives it, and it needs no root where user namespaces are allowed.
#
#   bench/two_hosts.sh RATE COMMAND...     RATE is tc's, such as 1gbit, or "unlimited"
#
# Exits 77 where the kernel or a missing tool does not allow it.
set -eu
PATH=$PATH:/usr/sbin:/sbin

skip() {
    echo "two_hosts.sh: $1" >&2
    exit 77
}

case ${1-} in
--remote) # stands in for ssh: --remote HOST COMMAND...
    shift 2
    exec nsenter --target "$SECOND_HOST" --net --uts sh -c "$*"
    ;;
--inside) shift ;;
*)
    [ $# -ge 2 ] || { echo "usage: $0 RATE COMMAND..." >&2; exit 2; }
    unshare --map-root-user --net --uts true 2>/dev/null || skip "this kernel allows no network namespaces"
    exec unshare --map-root-user --net --uts sh "$0" --inside "$@"
    ;;
esac

rate=$1
shift
mpirun=$(command -v mpirun.openmpi || command -v mpirun) || skip "Open MPI is not installed"

unshare --net --uts sleep infinity &
export SECOND_HOST=$!
trap 'kill $SECOND_HOST' EXIT
while [ "$(readlink /proc/$SECOND_HOST/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
ip link add wire type veth peer name wire netns $SECOND_HOST || skip "cannot make a veth pair; install iproute2"

# set_up PROCESS NAME ADDRESS
set_up() {
    inside="nsenter --target $1 --net --uts"
    $inside hostname "$2"
    $inside ip address add "$3/24" dev wire
    $inside ip link set lo up
    $inside ip link set wire up
    [ "$rate" = unlimited ] || $inside tc qdisc add dev wire root tbf rate "$rate" burst 512kb latency 50ms ||
        skip "cannot limit the link to $rate"
}
set_up $$ first 192.0.2.1
set_up $SECOND_HOST second 192.0.2.2

OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "$mpirun" --host 192.0.2.1,192.0.2.2 -np 2 \
    --bind-to none --mca plm_rsh_agent "sh $(realpath "$0") --remote" --mca pml ob1 --mca btl self,tcp \
    --mca btl_tcp_if_include wire --mca oob_tcp_if_include wire --mca rtc ^hwloc "$@"
