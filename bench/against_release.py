"""Holds this build to a released one: the same bits, plans within 2% and speed within 3%.

    python3 bench/against_release.py RELEASE/build/convoy [bits] [plans] [speed]

`bits` trains ten fp32 steps in both and compares every saved tensor. `plans` compares planned memory. `speed`
runs `convoy bench` in both, taking turns, and needs an idle machine. The status is 1 if a check fails.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import agreement_case
from peer import PROGRAM, median_ratio
from safetensors.numpy import load_file

TRAINED = ["--model resnet18 --image-size 64", "--model amoebanetd-3x32 --image-size 96"]
PLANNED = [
    "--model resnet18 --batch 32",
    "--model resnet50 --batch 32 --precision bf16",
    "--model resnet50 --batch 64 --stages 2 --recompute always",
    "--model amoebanetd-6x64 --batch 16",
    "--model amoebanetd-18x208 --batch 128 --stages 4 --chunks 8 --memory-limit 22GiB",
]
TIMED = ["--model resnet18 --batch 16", "--model amoebanetd-6x64 --batch 16"]

Finding = tuple[bool, str]


def run(program: Path, command: str, flags: str, *more: object) -> Any:
    words = [program, command, "--device", "cpu", "--threads", 2, "--json", "--quiet", *flags.split(), *more]
    return json.loads(subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True).stdout)


def trained_tensors(program: Path, flags: str, data: Path) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as out:
        recipe = "--batch 4 --steps 10 --lr 0.01 --weight-decay 1e-4"
        run(program, "train", f"{flags} {recipe}", "--data", data, "--out", out)
        return {name: tensor.tobytes() for name, tensor in load_file(f"{out}/model.safetensors").items()}


def bits(options: argparse.Namespace) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as data:
        agreement_case.write_pictures(agreement_case.made_up_pictures(96), Path(data))
        for flags in TRAINED:
            ours, theirs = (
                trained_tensors(program, flags, Path(data)) for program in (PROGRAM, options.release)
            )
            differing = [name for name in theirs if ours.get(name) != theirs[name]]
            yield not differing, f"{flags}: {len(differing)} of {len(theirs)} tensors differ"


def plans(options: argparse.Namespace) -> Iterator[Finding]:
    for flags in PLANNED:
        ours, theirs = (run(program, "plan", flags)["total_bytes"] for program in (PROGRAM, options.release))
        yield ours / theirs <= 1.02, f"{flags}: {ours / theirs:.4f} of the release's {theirs} bytes"


def speed(options: argparse.Namespace) -> Iterator[Finding]:
    for flags in TIMED:
        ours: list[float] = []
        theirs: list[float] = []
        for _ in range(options.rounds):
            for rates, program in (ours, PROGRAM), (theirs, options.release):
                rates.append(run(program, "bench", flags, "--warmup", 1, "--steps", 2)["images_per_second"])
        ratio = median_ratio(ours, theirs)
        yield ratio >= 0.97, f"{flags}: {ratio:.3f} of the release's {statistics.median(theirs):.4g} images/s"


def main() -> None:
    checks = {check.__name__: check for check in (bits, plans, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("release", type=Path, help="the released program")
    parser.add_argument("checks", nargs="*", help="bits, plans or speed; all three by default")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each program in `speed`")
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
