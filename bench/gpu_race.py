"""Races convoy against PyTorch, eager and compiled, on one GPU, and prints a profile of each one's ops.

The status is 3 where convoy is behind, and 77 where PyTorch is missing. Flags after `--` go to convoy alone.
CONVOY_TORCH_ENV names an environment with PyTorch for CUDA; the default is this Python's.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from peer import BENCH, PROGRAM, TORCH_PYTHON

DEFAULTS = {
    "model": "resnet50",
    "precision": "bf16",
    "batch": 256,
    "image-size": 224,
    "warmup": 10,
    "steps": 100,
}


def record_of(command: Sequence[object]) -> Any:
    words = [str(word) for word in command]
    result = subprocess.run(words, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} exited with {result.returncode}")
    return json.loads(result.stdout)


def report(name: str, record: Any) -> float:
    rate: float = record["images_per_second"]
    print(f"{name}: {rate:,.1f} images per second (measured)", flush=True)
    return rate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script out")
    for name, default in DEFAULTS.items():
        parser.add_argument(f"--{name}", dest=name, default=default, type=type(default))
    words = [*sys.argv[1:], "--"]
    options = vars(parser.parse_args(words[: words.index("--")]))
    flags = [f"--{name}={value}" for name, value in options.items()]

    ours = [str(PROGRAM), "bench", *flags, "--lr=0.01", *words[words.index("--") + 1 : -1]]
    rate = report("convoy", record_of([*ours, "--json"]))
    launches = record_of([*ours, "--profile", "--quiet", "--json", "--warmup=1", "--steps=3"])["profile"]
    print("convoy's profile of 3 steps, by launch:", *map(json.dumps, launches.pop("nodes")), sep="\n")
    print(json.dumps(launches), flush=True)

    check = f"import torch; torch.zeros(1, device='{options['device']}')"
    if (
        not TORCH_PYTHON.exists()
        or subprocess.run([TORCH_PYTHON, "-c", check], capture_output=True).returncode
    ):
        print(
            f"convoy ran {rate:,.1f} images per second, but {TORCH_PYTHON} has no PyTorch "
            "for this device; set CONVOY_TORCH_ENV"
        )
        return 77
    theirs = [TORCH_PYTHON, BENCH / "torch_gpu_bench.py", *flags, "--profile"]
    eager = report("PyTorch, eager", record_of(theirs))
    compiled = report("PyTorch, torch.compile", record_of([*theirs, "--compile"]))
    print(
        f"{options['model']}, {options['precision']}, batch {options['batch']}: {rate:,.1f} images per "
        f"second (measured), {rate / eager:.2f}x eager PyTorch and {rate / compiled:.2f}x torch.compile"
    )
    return 3 if rate <= max(eager, compiled) else 0


if __name__ == "__main__":
    sys.exit(main())
