#!/bin/bash
# What `make run` shows: ResNet-50 training on synthetic images, for about a minute on any machine.
set -euo pipefail
convoy=$1
seconds=${RUN_SECONDS:-45}

# A small trial tells how many steps of batch 32 fill the time, or that this machine needs a smaller batch.
echo "Timing one small step to size the run..." >&2
trial=$("$convoy" bench --model resnet50 --batch 4 --warmup 1 --steps 1 --quiet --json)
rate=$(grep -oE '"images_per_second": *[0-9.e+-]+' <<<"$trial" | sed -n '1s/.*: *//p')
read -r batch steps < <(awk -v images="$rate" -v seconds="$seconds" 'BEGIN {
    images *= seconds
    for (batch = 32; batch > 2 && images < 3 * batch; batch /= 2) {}
    steps = int(images / batch) - 1
    print batch, (steps < 1 ? 1 : steps > 200 ? 200 : steps)
}')

command=("$convoy" bench --model resnet50 --batch "$batch" --warmup 1 --steps "$steps")
echo "${command[*]}" >&2
"${command[@]}"
echo
echo "Next: '$convoy doctor' describes this machine, and '$convoy train --help' shows how to train on your images."
