#!/usr/bin/env python3
"""How much of its constant-input speed ResNet-50 keeps on each fake location, and on JPEG files.

The inputs take turns for several rounds, and each is compared with the constant input of its round. The share
of the time spent waiting for input is taken within each run, so a disturbed machine affects it less.
"""

import argparse
import json
import statistics
import subprocess
import sys
from typing import Any

from peer import median_ratio

LOCATIONS = ("gpu", "cpu", "python-queue", "python-dataset", "zmq-consume")


def measure(command: list[str]) -> Any:
    return json.loads(subprocess.check_output([*command, "--json", "--quiet"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `convoy bench`.")
    parser.add_argument("--convoy", default="build/convoy")
    parser.add_argument("--jpegs", help="a folder of class folders, such as `convoy data synth` makes")
    parser.add_argument("--rounds", type=int, default=3)
    options, bench_flags = parser.parse_known_args()

    inputs = {location: ["--fake-location", location] for location in LOCATIONS}
    if options.jpegs:
        inputs["jpegs"] = ["--data", options.jpegs]
    bench = [options.convoy, "bench", "--model", "resnet50", "--classes", "1000", *bench_flags]
    rates: dict[str, list[float]] = {name: [] for name in inputs}
    waits: dict[str, list[float]] = {name: [] for name in inputs}
    for turn in range(options.rounds):
        # Going back and forth cancels a steady drift of the machine's speed.
        for name in reversed(inputs) if turn % 2 else inputs:
            record = measure(bench + inputs[name])
            rates[name].append(record["images_per_second"])
            waits[name].append(record["input_wait_seconds"] / record["seconds"])
            print(f"round {turn + 1}, {name}: {rates[name][-1]:.2f} images/s", file=sys.stderr)

    all_met = True
    print("| Input | Images/s, median (range) | Kept | Target | Waiting for input |\n|---|---|---|---|---|")
    for name, rounds in rates.items():
        kept, target = median_ratio(rounds, rates["gpu"]), 0.95 if name == "jpegs" else 0.97
        all_met &= kept >= target
        speed = f"{statistics.median(rounds):.2f} ({min(rounds):.2f} to {max(rounds):.2f})"
        print(f"| `{name}` | {speed} | {kept:.1%} | {target:.0%} | {statistics.mean(waits[name]):.2%} |")
    return 0 if all_met else 3


if __name__ == "__main__":
    sys.exit(main())
