"""Trains ResNet-20 on Fashion-MNIST, from the IDX files of Debian's dataset-fashion-mnist.

    python bench/fashion_mnist.py race [--steps N]   the recipe in convoy, then in PyTorch (see peer.py)
    python bench/fashion_mnist.py layouts            one fp32 device against replicas, stages and bf16

Times leave out start-up and reading the files, on both sides. `layouts` validates on a split of the training
set, and never opens the test set.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from peer import BENCH, PROGRAM

# Batch norm sees 64 images at a time in all of them, so only rounding sets them apart.
LAYOUTS = {
    "one device, fp32": ["--chunks", 2],
    "two replicas": ["--replicas", 2, "--batch", 64],
    "two stages": ["--stages", 2, "--chunks", 2],
    "bf16": ["--chunks", 2, "--precision", "bf16"],
}


def result_of(command: list[Any], **variables: str) -> Any:
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout)


def train(folder: Path, flags: list[Any]) -> Any:
    data = folder / "train-images-idx3-ubyte.gz"
    return result_of(
        [PROGRAM, "train", "--recipe", "fashion-mnist", "--device", "cpu", "--data", data, "--json", *flags]
    )


def report(name: str, result: Any) -> None:
    accuracy = f"top-1 {result['top1']:.2%}" if "top1" in result else ""
    print(f"{name:18}{result['seconds']:8.1f} s  last loss {result['loss']:.3f}  {accuracy}", flush=True)


def race(folder: Path, threads: int, steps: int | None) -> None:
    flags = ["--threads", threads, *(["--steps", steps] if steps else [])]
    validation = [] if steps else ["--val", folder / "t10k-images-idx3-ubyte.gz"]
    prefix = Path(os.environ.get("CONVOY_TORCH_ENV", sys.prefix))
    ours = train(folder, [*flags, "--epochs", 3, *validation])
    report("convoy", ours)
    theirs = result_of(
        [prefix / "bin" / "python", BENCH / "torch_fashion_mnist.py", folder, *flags],
        LD_PRELOAD=str(prefix / "lib" / "libtcmalloc_minimal.so"),
    )
    report("PyTorch", theirs)
    print(f"convoy is {theirs['seconds'] / ours['seconds']:.2f}x sooner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=["race", "layouts"])
    parser.add_argument("--folder", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--threads", type=int, default=2, help="of the race")
    parser.add_argument("--steps", type=int, help="cuts the race short; 100 for the layouts by default")
    options = parser.parse_args()
    if options.experiment == "race":
        race(options.folder, options.threads, options.steps)
        return
    for name, flags in LAYOUTS.items():
        short = ["--steps", options.steps or 100, "--val-split", 0.05, "--threads", 1]
        report(name, train(options.folder, [*short, *flags]))


if __name__ == "__main__":
    main()
