"""Two one-thread replicas, against two runs side by side that do not communicate, and against PyTorch's DDP.

    python3 bench/data_parallel.py                  the race; exits 3 where a target is missed
    python3 bench/data_parallel.py --link 1gbit     horovod against replicated, between two namespaces

The setups take turns, and are compared within each round. See peer.py for the PyTorch environment.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from peer import BENCH, PROGRAM, median_ratio

Command = Sequence[object]
KEPT_TARGET = 0.95
BENCH_COMMAND = [PROGRAM, "bench", "--device", "cpu", "--lr", 0.01, "--json", "--quiet"]


def run_together(*commands: Command) -> list[Any]:
    """Starts them at once, and returns the JSON object that each prints."""
    jobs = [subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) for command in commands]
    outputs = [job.communicate()[0] for job in jobs]
    for job in jobs:
        if job.returncode != 0:
            sys.exit(f"{job.args!r} exited with {job.returncode}")
    return [json.loads(output) for output in outputs]


def total_rate(*commands: Command) -> float:
    return float(sum(record["images_per_second"] for record in run_together(*commands)))


def torch_rate(pins: list[Command], flags: Command) -> float:
    prefix = Path(os.environ.get("CONVOY_TORCH_ENV", sys.prefix))
    python = [
        "env",
        f"LD_PRELOAD={prefix}/lib/libtcmalloc_minimal.so",
        "GLOO_SOCKET_IFNAME=lo",
        prefix / "bin/python",
    ]
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            [*pins[rank], *python, BENCH / "torch_ddp.py", rank, f"{folder}/meet", *flags] for rank in (0, 1)
        ]
        return total_rate(*ranks) / 2  # each reports the whole job


def race(flags: Command, rounds: int, with_torch: bool) -> int:
    cores = sorted(os.sched_getaffinity(0))[:2]
    pins: list[Command] = [["taskset", "-c", core] for core in cores]
    on_both = ["taskset", "-c", ",".join(map(str, cores))]
    mpirun = [
        "env",
        "OMPI_ALLOW_RUN_AS_ROOT=1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
        "mpirun",
        "--bind-to",
        "none",
    ]
    setups: dict[str, Callable[[], float]] = {
        "threads": lambda: total_rate([*on_both, *BENCH_COMMAND, *flags, "--replicas", 2]),
        "side by side": lambda: total_rate(*([*pin, *BENCH_COMMAND, *flags] for pin in pins)),
        "MPI": lambda: total_rate([*mpirun, "-np", 2, *on_both, *BENCH_COMMAND, *flags]),
    }
    if with_torch:
        setups["PyTorch DDP"] = lambda: torch_rate(pins, flags)
    rates: dict[str, list[float]] = {name: [] for name in setups}
    for turn in range(rounds):
        for name in reversed(setups) if turn % 2 else setups:
            rates[name].append(setups[name]())
            print(f"round {turn + 1}, {name}: {rates[name][-1]:.2f} images/s", file=sys.stderr)

    kept = {name: median_ratio(values, rates["side by side"]) for name, values in rates.items()}
    print("| Setup | Images/s, median (range) | Of side by side, median of the rounds |\n|---|---|---|")
    for name, values in rates.items():
        median = statistics.median(values)
        print(f"| {name} | {median:.2f} ({min(values):.2f} to {max(values):.2f}) | {kept[name]:.1%} |")
    slower = min(kept["threads"], kept["MPI"])
    return 0 if slower >= KEPT_TARGET and slower > kept.get("PyTorch DDP", 0) else 3


def compare_on_link(flags: Command, rate: str) -> int:
    print("| Strategy | Images/s | Compute, ms | Exposed communication, ms |\n|---|---|---|---|")
    for strategy in ("replicated", "horovod", "horovod --compression bf16"):
        job = [*BENCH_COMMAND, *flags, "--variable-update", *strategy.split()]
        (record,) = run_together([BENCH / "two_hosts.sh", rate, *job])
        compute, exposed = (
            1e3 * record[f"{part}_seconds"] / record["steps"] for part in ("compute", "exposed_communication")
        )
        print(
            f"| `{strategy}` | {record['images_per_second']:.2f} | {compute:.0f} | {exposed:.0f} |",
            flush=True,
        )
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--link", metavar="RATE", help="as tc takes it, or 'unlimited'")
    parser.add_argument("--no-torch", action="store_true")
    parser.add_argument("--model", default="resnet50")
    for name, default in {"batch": 16, "image-size": 224, "warmup": 1, "steps": 4, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs two cores")
    flags = ["--model", options.model, "--batch", options.batch, "--image-size", options.image_size]
    flags += ["--threads", 1, "--warmup", options.warmup, "--steps", options.steps]
    if options.link:
        return compare_on_link(flags, options.link)
    return race(flags, options.rounds, not options.no_torch)


if __name__ == "__main__":
    sys.exit(main())
