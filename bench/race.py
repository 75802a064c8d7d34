"""Races `convoy bench` against PyTorch, in turns, and prints a Markdown row for each case.

    python3 bench/race.py resnet50:32:224:fp32 resnet50:32:224:bf16
    python3 bench/race.py --alone resnet50:8:224:fp32 resnet50:16:224:fp32 resnet50:32:224:fp32

A case is MODEL:BATCH:SIZE:PRECISION. Speeds are medians of the rounds, with their range; memory is the
largest peak resident set. Flags after `--` go to convoy alone. See peer.py for the PyTorch environment.
"""

import argparse
import statistics
import sys

from peer import Measurement, run_convoy, run_torch

GIB = 2**30


def speed(runs: list[Measurement]) -> float:
    return statistics.median(run.images_per_second for run in runs)


def peak(runs: list[Measurement]) -> int:
    return max(run.peak_bytes for run in runs)


def speed_text(runs: list[Measurement]) -> str:
    rates = [run.images_per_second for run in runs]
    return f"{speed(runs):.4g}" + (f" ({min(rates):.4g} to {max(rates):.4g})" if len(runs) > 1 else "")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def race(case: list[str], options: argparse.Namespace, extra: list[str]) -> None:
    model, batch, size, precision = case
    flags = ["--model", model, "--batch", batch, "--image-size", size, "--precision", precision]
    flags += ["--threads", options.threads, "--warmup", options.warmup, "--steps", options.steps]
    flags += ["--recompute", "never"]
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(run_convoy([*flags, "--lr", "0.01", *extra]))
        if not options.alone:
            theirs.append(run_torch(flags))
    if options.alone:
        print_row(*case, speed_text(ours), f"{int(batch) / speed(ours):.3f}", f"{peak(ours) / GIB:.2f}")
        return
    speeds = speed_text(ours), speed_text(theirs), f"{speed(ours) / speed(theirs):.2f}x"
    peaks = f"{peak(ours) / GIB:.2f}", f"{peak(theirs) / GIB:.2f}", f"{peak(ours) / peak(theirs):.2f}x"
    print_row(*case, *speeds, *peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet50:32:224:fp32"])
    parser.add_argument("--alone", action="store_true", help="time convoy only, to see growth with the batch")
    for name, default in {"threads": 2, "rounds": 3, "warmup": 2, "steps": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    words = [*sys.argv[1:], "--"]
    options = parser.parse_args(words[: words.index("--")])
    cases = [case.split(":") for case in options.cases]
    if any(len(case) != 4 for case in cases):
        parser.error("write each case as MODEL:BATCH:SIZE:PRECISION, such as resnet50:32:224:fp32")

    columns = ["Model", "Batch", "Size", "Precision", "convoy, images/s"]
    if options.alone:
        columns += ["Step, s", "Peak, GiB"]
    else:
        columns += ["PyTorch, images/s", "Speed", "convoy, GiB", "PyTorch, GiB", "Memory"]
    print_row(*columns)
    print("|---" * len(columns) + "|")
    for case in cases:
        race(case, options, words[words.index("--") + 1 : -1])


if __name__ == "__main__":
    main()
