"""Races convoy against PyTorch a step at a time, with both kept open.

    python3 bench/step_race.py resnet50:32:224:fp32 resnet50:32:224:bf16

A shared machine's speed changes within the minute that one of race.py's rounds takes, but little from one
step to the next. The ratio is the median of the turns, with its quartiles. convoy's step includes its feed.
"""

import argparse
import os
import statistics
import subprocess
import time

from peer import BENCH, PROGRAM, TCMALLOC, TORCH_PYTHON, open_trainer, step_rate

WARMUP_TURNS = 2
PAUSE_SECONDS = 0.25  # for the last runner's threads to stop spinning


def rate_after_pause(runner: "subprocess.Popen[str]") -> float:
    time.sleep(PAUSE_SECONDS)
    return step_rate(runner)


def race(case: str, turns: int) -> None:
    model, batch, size, precision = case.split(":")
    settings = {"model": model, "batch": int(batch), "image_size": int(size), "precision": precision}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    TCMALLOC.stat()  # the loader would only warn of its absence
    with (
        open_trainer(PROGRAM, settings) as ours,
        subprocess.Popen(
            [str(TORCH_PYTHON), str(BENCH / "torch_bench.py"), "--on-demand", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "LD_PRELOAD": str(TCMALLOC)},
        ) as theirs,
    ):
        rates = [(rate_after_pause(ours), rate_after_pause(theirs)) for _ in range(WARMUP_TURNS + turns)]
    del rates[:WARMUP_TURNS]
    cells = [f"{statistics.median(one):.3g} ({min(one):.3g} to {max(one):.3g})" for one in zip(*rates)]
    low, middle, high = statistics.quantiles(our / their for our, their in rates)
    cells.append(f"{middle:.2f}x ({low:.2f} to {high:.2f})")
    print(f"| {model} | {batch} | {precision} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", help="MODEL:BATCH:SIZE:PRECISION")
    parser.add_argument("--turns", type=int, default=21)
    options = parser.parse_args()
    print("| Model | Batch | Precision | convoy, images/s | PyTorch, images/s | Speed |\n" + "|---" * 6 + "|")
    for case in options.cases:
        race(case, options.turns)


if __name__ == "__main__":
    main()
