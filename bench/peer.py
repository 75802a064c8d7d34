"""Starts convoy and its PyTorch peer, and reads their speed and the operating system's count of their memory.

CONVOY_BIN names the program (default: build/convoy). CONVOY_TORCH_ENV names an environment with PyTorch:

    micromamba create -y -p DIR -c conda-forge python=3.12 'pytorch=*=cpu_mkl*' 'torchvision=*=cpu*' \\
        gperftools safetensors
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
PROGRAM = Path(os.environ.get("CONVOY_BIN", BENCH.parent / "build" / "convoy"))
TORCH_PREFIX = os.environ.get("CONVOY_TORCH_ENV")
TORCH_PYTHON = Path(TORCH_PREFIX) / "bin" / "python" if TORCH_PREFIX else Path(sys.executable)
TCMALLOC = Path(TORCH_PREFIX or sys.prefix) / "lib" / "libtcmalloc_minimal.so"


@dataclass
class Measurement:
    images_per_second: float
    peak_bytes: int


def measure(command: Sequence[object], environment: dict[str, str] | None = None) -> Measurement:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=log, env={**os.environ, **(environment or {})}
        )
        assert process.stdout
        with process.stdout:
            output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{' '.join(words)} exited with {process.returncode}:\n{log.read()}")
    return Measurement(json.loads(output)["images_per_second"], usage.ru_maxrss * 1024)


def median_ratio(rates: Sequence[float], baseline: Sequence[float]) -> float:
    """Compares within each round, which cancels slow changes in the machine's speed."""
    return statistics.median(rate / base for rate, base in zip(rates, baseline))


def run_convoy(flags: Sequence[object]) -> Measurement:
    return measure([PROGRAM, "bench", "--device", "cpu", "--json", *flags])


def run_torch(flags: Sequence[object], script: str = "torch_bench.py") -> Measurement:
    """Takes the flags of the script."""
    if not TCMALLOC.exists():
        sys.exit(f"{TCMALLOC} is missing; set CONVOY_TORCH_ENV to an environment made as bench/peer.py shows")
    return measure([TORCH_PYTHON, BENCH / script, *flags], {"LD_PRELOAD": str(TCMALLOC)})


def open_trainer(program: Path, settings: dict[str, object]) -> subprocess.Popen[str]:
    """A process that takes a training step whenever step_rate asks."""
    build = program.resolve().parent
    paths = {"CONVOY_LIBRARY": str(build / "libconvoy.so"), "PYTHONPATH": str(build.parent / "python")}
    command = [sys.executable, str(BENCH / "timed_steps.py"), json.dumps(settings)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={**os.environ, **paths}
    )


def step_rate(trainer: subprocess.Popen[str]) -> float:
    assert trainer.stdin and trainer.stdout
    print(file=trainer.stdin, flush=True)
    return float(trainer.stdout.readline())
