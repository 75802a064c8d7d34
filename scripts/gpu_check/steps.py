"""What each step runs, and how it is judged. A rehearsal runs the same commands at an emulator's sizes."""

from __future__ import annotations

import json
import os
import random
import shlex
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from journal import FAILED, PASSED, SKIPPED, Journal, Output, Result, Runner

Switches = tuple[str, ...]
VERDICT_FAILED, PEER_IS_MISSING = 3, 77


@dataclass
class Machine:
    journal: Journal
    build: Path
    is_rehearsal: bool
    cores: int = len(os.sched_getaffinity(0))
    precision: str = "bf16"

    @property
    def convoy(self) -> Path:
        return (self.build / "standin" if self.is_rehearsal else self.build).resolve() / "convoy"

    def sized(self, real: str, rehearsed: str) -> list[str]:
        return (rehearsed if self.is_rehearsal else real).split()


def json_of(output: Output) -> Any:
    return json.loads(next(line for line in output.lines if line.startswith("{")))


def build(machine: Machine, run: Runner) -> Result:
    cards = run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    architectures = sorted(
        {int(line.replace(".", "")) for line in cards.lines if line.replace(".", "").isdigit()}
    )
    if machine.is_rehearsal:
        architectures = [90]
    elif cards.status or not architectures:
        return Result(
            FAILED, f"nvidia-smi shows no GPU ({cards.failure().detail}); REHEARSAL=1 runs without one"
        )
    machine.precision = "bf16" if architectures[0] >= 80 else "fp16"
    flags = [
        f"-DCONVOY_CUDA_ARCHITECTURES={';'.join(map(str, architectures))}",
        f"-DCONVOY_STANDIN={int(machine.is_rehearsal)}",
    ]
    for command in (
        ["cmake", "-S", ".", "-B", machine.build, *flags, *shlex.split(os.environ.get("CMAKE_FLAGS", ""))],
        ["cmake", "--build", machine.build, "--parallel", machine.cores],
        [machine.convoy, "doctor", "--json"],
    ):
        if (output := run(*command)).status:
            return Result(FAILED, output.failure().detail)
    run("ldd", machine.convoy.parent / "libconvoy-cuda.so")
    run("nvidia-smi")
    found = json_of(output)
    if "cuda" not in found["backends"]:
        return Result(
            FAILED, next(row["problem"] for row in found["unusable_backends"] if row["name"] == "cuda")
        )
    facts = found["facts"]
    return Result(
        PASSED,
        ", ".join(f"{key} {facts[key]}" for key in ("gpu", "gpu_count", "cuda_driver", "cudnn", "nccl")),
    )


def self_test(part: str, machine: Machine, run: Runner, switches: Switches) -> Result:
    small = {"ops": "--precision bf16", "shapes": "--model resnet20 --image-size 8 --batch 6"}.get(part, "")
    flags = ["--device", "cuda", "--parts", part, "--timeout", 20, *machine.sized("", small), *switches]
    output = run(machine.convoy, "doctor", "--self-test", *flags, NCCL_DEBUG="WARN")
    lines = {
        verdict: [" ".join(line.split()[1:]) for line in output.lines if line.startswith(f"{verdict} ")]
        for verdict in (PASSED, FAILED, SKIPPED)
    }
    if lines[FAILED]:
        return Result(FAILED, lines[FAILED][0])
    if output.status:
        return output.failure()
    if not lines[PASSED]:
        return Result(SKIPPED, "; ".join(lines[SKIPPED]))
    # A switch that only skips the check that failed has cured nothing.
    is_dodged = any("switched off" in line for line in lines[SKIPPED]) and part == "nccl"
    return Result(SKIPPED if is_dodged else PASSED, f"{len(lines[PASSED])} checks", lines[SKIPPED])


def sanitizer(machine: Machine, run: Runner, switches: Switches) -> Result:
    if machine.is_rehearsal or not shutil.which("compute-sanitizer"):
        return Result(SKIPPED, "it needs a GPU, and the toolkit's compute-sanitizer on PATH")
    job = "bench --device cuda --model resnet20 --image-size 16 --batch 2 --warmup 2 --steps 1"
    job += " --precision fp16 --deterministic"
    # The slower tools look only at convoy's own kernels, which their argument's type identifies.
    for tool in (
        "memcheck",
        "racecheck --kernel-name kns=KernelArgs",
        "synccheck --kernel-name kns=KernelArgs",
    ):
        flags = f"--error-exitcode 1 --report-api-errors no --tool {tool}"
        if (
            output := run("compute-sanitizer", *flags.split(), machine.convoy, *job.split(), *switches)
        ).status:
            return Result(
                output.failure().verdict, f"{tool.split()[0]}: {output.failure().detail}", may_be_cured=False
            )
    return Result(PASSED, "memcheck, racecheck and synccheck")


def make_up_images(folder: Path, side: int) -> Path:
    """Ten classes, each a pattern of blocks under noise that is as strong."""
    draw = random.Random(1)
    patterns = [[draw.randrange(128) for _ in range(16)] for _ in range(10)]
    labels = [index % 10 for index in range(1000)]
    blocks = [y * 4 // side * 4 + x * 4 // side for y in range(side) for x in range(side)]
    pixels = bytes(patterns[label][block] + draw.getrandbits(7) for label in labels for block in blocks)
    (folder / "made-up-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, len(labels)) + bytes(labels))
    images = folder / "made-up-images-idx3-ubyte"
    images.write_bytes(struct.pack(">4I", 0x803, len(labels), side, side) + pixels)
    return images


def learn(machine: Machine, run: Runner, switches: Switches) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        images = os.environ.get("IDX") or make_up_images(Path(folder), 8 if machine.is_rehearsal else 28)
        # Large enough for cuDNN's fused engines, which no other check of results replays in a graph.
        batch, steps = machine.sized("256 300", "20 16")
        job = f"train --device cuda --model resnet20 --precision {machine.precision} --batch {batch}"
        job += " --augment none --lr 0.05 --timeout 20 --json"
        losses = []
        for count in ("1", steps):
            output = run(
                machine.convoy,
                *job.split(),
                "--data",
                images,
                "--steps",
                count,
                "--out",
                f"{folder}/{count}",
                *switches,
            )
            if output.status:
                return output.failure()
            losses.append(json_of(output)["loss"])
    source = images if "IDX" in os.environ and os.environ["IDX"] else "made-up images"
    return Result(
        PASSED if losses[1] < losses[0] / 2 else FAILED,
        f"on {source} the loss went from {losses[0]:.3f} to {losses[1]:.3f} in {steps} steps, and must halve",
    )


def script_result(output: Output) -> Result:
    """The benchmarks end with a line that sums them up."""
    if output.status == PEER_IS_MISSING:
        return Result(SKIPPED, output.lines[-1])
    if output.status in (0, VERDICT_FAILED):
        return Result(FAILED if output.status else PASSED, output.lines[-1], may_be_cured=False)
    return output.failure()


def speed(machine: Machine, run: Runner, switches: Switches) -> Result:
    size = machine.sized("", "--model resnet20 --image-size 8 --batch 4 --warmup 2 --steps 1")
    flags = [f"--precision={machine.precision}", *size, *shlex.split(os.environ.get("CONVOY_GPU_RACE", ""))]
    return script_result(
        run(sys.executable, "bench/gpu_race.py", *flags, "--", *switches, CONVOY_BIN=str(machine.convoy))
    )


def race(model: str, batch: int, machine: Machine, run: Runner, switches: Switches) -> Result:
    if machine.is_rehearsal:
        return Result(SKIPPED, "the emulator is too slow for this network; `speed` rehearses the script")
    flags = [f"--precision={machine.precision}", f"--model={model}", f"--batch={batch}", "--steps=30"]
    return script_result(
        run(sys.executable, "bench/gpu_race.py", *flags, "--", *switches, CONVOY_BIN=str(machine.convoy))
    )


def memory(machine: Machine, run: Runner, switches: Switches) -> Result:
    flags = [
        *machine.sized("", "baseline --image-size 32"),
        "--device",
        "cuda",
        "--gpu",
        "0",
        "--measure",
        "best",
        *switches,
    ]
    output = run(machine.convoy, "suite", "gpipe-memory", *flags, "--json", CONVOY_STANDIN_PLANS_ONLY="1")
    if output.status:
        return output.failure()
    rows = {experiment["name"]: experiment["rows"][-1] for experiment in json_of(output)["experiments"]}
    measured = [
        f"{name} {row['activation_bytes']['value'] / 2**30:.2f} GiB"
        for name, row in rows.items()
        if "measurement" in row
    ]
    planned = [f"{name}: {row['not_measured']}" for name, row in rows.items() if "measurement" not in row]
    if not measured:
        return Result(SKIPPED, "; ".join(planned))
    return Result(PASSED, "activations, measured: " + ", ".join(measured), planned)


def processor(machine: Machine, run: Runner, _: Switches) -> Result:
    size = machine.sized("", "--model resnet20 --image-size 16")
    result = script_result(
        run(sys.executable, "bench/thread_sweep.py", *size, CONVOY_BIN=str(machine.convoy))
    )
    result.may_be_cured = False
    return result


@dataclass
class Step:
    name: str
    check: Callable[[Machine, Runner, Switches], Result]
    log: str
    seconds: float  # of each attempt
    is_alone: bool = False  # it measures, so nothing runs beside it
    takes_switches: bool = True


STEPS = [
    Step("shapes", partial(self_test, "shapes"), "self-test", 200),
    Step("ops", partial(self_test, "ops"), "self-test", 90),
    Step("training", partial(self_test, "training"), "self-test", 60),
    Step("nccl", partial(self_test, "nccl"), "self-test", 45),
    Step("learn", learn, "learn", 90),
    Step("sanitizer", sanitizer, "sanitizer", 90),
    Step("speed", speed, "speed", 330, is_alone=True),
    Step("memory", memory, "memory", 120, is_alone=True),
    Step("cpu", processor, "cpu", 90, is_alone=True, takes_switches=False),
    Step("efficientnet", partial(race, "efficientnet_b0", 256), "speed", 400, is_alone=True),
    Step("convnext", partial(race, "convnext_tiny", 128), "speed", 400, is_alone=True),
    Step("amoebanet", partial(race, "amoebanetd-18x256", 64), "speed", 400, is_alone=True),
]
