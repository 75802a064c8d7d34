#!/bin/sh
# Shows that a verdict notices a busy neighbour. It judges this machine against its own baseline twice: idle,
# and with a loop spinning on one of its cores.
# Usage: bench/busy_neighbour.sh FOLDER [FLAG...], with flags for `convoy suite node`.
set -eu
convoy=${CONVOY_BIN:-build/convoy}
folder=${1:?name a new folder for the records}
shift

judge() {
    name=$1
    shift
    status=0
    "$convoy" suite node --quiet --baseline "$folder/baseline" --out "$folder/$name" "$@" >/dev/null || status=$?
    echo "$name: exit status $status"
}

"$convoy" suite node --quiet --out "$folder/baseline" "$@" >/dev/null
judge idle "$@"
last_core=$(sed -n 's/^Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
taskset -c "$last_core" sh -c 'while :; do :; done' &
neighbour=$!
trap 'kill "$neighbour"' EXIT
trap 'exit 130' INT TERM
judge busy "$@"
