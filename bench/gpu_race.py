"""Races convoy against PyTorch, eager and compiled, on one GPU, and prints a profile of each one's ops.

The status is 3 where convoy is behind, or misses its target on an H100, and 77 where PyTorch is missing.
CONVOY_TORCH_ENV names an environment with PyTorch for CUDA and torchvision; the default is this Python's.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peer import BENCH, PROGRAM

DEFAULTS = {
    "model": "resnet50",
    "precision": "bf16",
    "batch": 256,
    "image-size": 224,
    "warmup": 10,
    "steps": 100,
}
H100_TARGET = 4500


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
    options = vars(parser.parse_args())
    flags = [f"--{name}={value}" for name, value in options.items()]

    ours = [str(PROGRAM), "bench", *flags, "--lr=0.01"]
    record = record_of([*ours, "--json"])
    rate = report("convoy", record)
    subprocess.run([*ours, "--profile", "--quiet"], check=True)
    is_target_run = all(options[name] == value for name, value in DEFAULTS.items())
    misses_target = is_target_run and "H100" in json.dumps(record["system"]) and rate < H100_TARGET
    if misses_target:
        print(f"convoy misses its target of {H100_TARGET:,} on an H100")

    prefix = os.environ.get("CONVOY_TORCH_ENV")
    python = Path(prefix) / "bin" / "python" if prefix else Path(sys.executable)
    check = f"import torch, torchvision; torch.zeros(1, device='{options['device']}')"
    if not python.exists() or subprocess.run([python, "-c", check], capture_output=True).returncode != 0:
        print(f"{python} has no PyTorch and torchvision for this device; set CONVOY_TORCH_ENV")
        return 3 if misses_target else 77
    theirs = [python, BENCH / "torch_gpu_bench.py", *flags, "--profile"]
    eager = report("PyTorch, eager", record_of(theirs))
    compiled = report("PyTorch, torch.compile", record_of([*theirs, "--compile"]))
    print(f"convoy runs at {rate / eager:.2f}x eager PyTorch and {rate / compiled:.2f}x torch.compile")
    return 3 if misses_target or rate <= max(eager, compiled) else 0


if __name__ == "__main__":
    sys.exit(main())
