#!/usr/bin/env python3
"""How much of its constant-input speed ResNet-50 keeps on each fake location, and on JPEG files.

The inputs take turns for several rounds, and each is compared with the constant input by its median.
"""

import argparse
import json
import statistics
import subprocess
import sys

LOCATIONS = ("gpu", "cpu", "python-queue", "python-dataset", "zmq-consume")


def measure(command: list[str]) -> float:
    return float(json.loads(subprocess.check_output([*command, "--json", "--quiet"]))["images_per_second"])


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
    for turn in range(options.rounds):
        # Going back and forth cancels a steady drift of the machine's speed.
        for name in reversed(inputs) if turn % 2 else inputs:
            rates[name].append(measure(bench + inputs[name]))
            print(f"round {turn + 1}, {name}: {rates[name][-1]:.2f} images/s", file=sys.stderr)

    constant = statistics.median(rates["gpu"])
    all_met = True
    print(f"{'input':16}{'images/s':>9}{'kept':>8}{'target':>8}  rounds")
    for name, rounds in rates.items():
        kept, target = statistics.median(rounds) / constant, 0.95 if name == "jpegs" else 0.97
        all_met &= kept >= target
        listed = " ".join(f"{rate:.2f}" for rate in rounds)
        print(
            f"{name:16}{kept * constant:9.2f}{kept:8.1%}{target:8.0%}  {listed}{'  MISSED' * (kept < target)}"
        )
    return 0 if all_met else 3


if __name__ == "__main__":
    sys.exit(main())
