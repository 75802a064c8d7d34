"""Holds this build to an earlier one: plans within 2%, and speed within 3%.

    python3 bench/against_release.py RELEASE/build/convoy [plans] [speed]

`plans` compares planned memory. `speed` keeps a trainer of each build open and steps them in turns, which
resolves 3% even on a shared machine; it skips a model that the earlier build lacks.
The status is 1 if a check fails.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peer import PROGRAM, median_ratio, open_trainer, step_rate

PLANNED = [
    "--model resnet18 --batch 32",
    "--model resnet50 --batch 32 --precision bf16",
    "--model resnet50 --batch 64 --stages 2 --recompute always",
    "--model amoebanetd-6x64 --batch 16",
    "--model amoebanetd-18x208 --batch 128 --stages 4 --chunks 8 --memory-limit 22GiB",
]
FAMILIES = [
    "resnet18",
    "resnet50",
    "resnext50_32x4d",
    "densenet121",
    "vgg16",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "regnet_y_800mf",
    "convnext_tiny",
    "amoebanetd-6x64",
]
BATCHES_AND_SIZES = [(1, 224), (16, 96), (256, 32)]
LEAST_TURNS = 7

Finding = tuple[bool, str]


def run(program: Path, command: str, flags: str, *more: object) -> Any:
    words = [program, command, "--device", "cpu", "--threads", 2, "--json", "--quiet", *flags.split(), *more]
    return json.loads(subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True).stdout)


def plans(options: argparse.Namespace) -> Iterator[Finding]:
    for flags in PLANNED:
        ours, theirs = (run(program, "plan", flags)["total_bytes"] for program in (PROGRAM, options.release))
        yield ours / theirs <= 1.02, f"{flags}: {ours / theirs:.4f} of the release's {theirs} bytes"


def compare_steps(options: argparse.Namespace, model: str, batch: int, size: int) -> Finding:
    settings = {"model": model, "batch": batch, "image_size": size, "precision": options.precision}
    with open_trainer(PROGRAM, settings) as new, open_trainer(options.release, settings) as old:
        step_rate(new), step_rate(old)
        turns: list[tuple[float, float]] = []
        end = time.monotonic() + options.seconds
        while len(turns) < LEAST_TURNS or time.monotonic() < end:
            turns.append((step_rate(new), step_rate(old)))
    ours, theirs = zip(*turns)
    ratio, rate = median_ratio(ours, theirs), statistics.median(theirs)
    return ratio >= 0.97, f"{model}, batch {batch}, {size} px: {ratio:.3f} of its {rate:.4g} images/s"


def has_model(program: Path, model: str) -> bool:
    return subprocess.run([program, "plan", "--model", model], capture_output=True).returncode == 0


def speed(options: argparse.Namespace) -> Iterator[Finding]:
    shared = [model for model in options.models if has_model(options.release, model)]
    if not shared:
        yield False, f"nothing to compare: the earlier build has none of {', '.join(options.models)}"
    for model in options.models:
        if not has_model(PROGRAM, model):
            yield False, f"this build has no model {model}"
        elif model in shared:
            yield from (compare_steps(options, model, batch, size) for batch, size in BATCHES_AND_SIZES)
        else:
            print(f"skipped {model}, which the earlier build lacks")


def main() -> None:
    checks = {check.__name__: check for check in (plans, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("release", type=Path, help="the released program")
    parser.add_argument("checks", nargs="*", help="plans or speed; both by default")
    parser.add_argument("--models", nargs="+", default=FAMILIES)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--seconds", type=float, default=3, help="of each case in `speed`, at least")
    options = parser.parse_args()
    if not set(options.checks) <= set(checks):
        parser.error(f"the checks are {', '.join(checks)}")
    all_hold = True
    for name in options.checks or checks:
        for holds, text in checks[name](options):
            print("ok    " if holds else "FAILED", name, text, flush=True)
            all_hold &= holds
    sys.exit(0 if all_hold else 1)


if __name__ == "__main__":
    main()
