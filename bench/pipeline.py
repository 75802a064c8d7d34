"""Races a two-stage pipeline against one stage, and against PyTorch on the same micro-batches.

All three recompute every layer. A step takes many seconds, so each round times one; see peer.py for set-up.
"""

import argparse
import statistics
from collections.abc import Callable

import peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="amoebanetd-18x208")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--chunks", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    work = ["--model", options.model, "--batch", options.batch, "--chunks", options.chunks]
    work += ["--recompute", "always", "--steps", 1]
    # convoy allocates and prepares before its first step, whereas PyTorch does so during it.
    ours = [*work, "--warmup", 0, "--schedule", "1f1b", "--threads", 1]
    entrants: dict[str, Callable[[], peer.Measurement]] = {
        "convoy, two stages of one thread": lambda: peer.run_convoy([*ours, "--stages", 2]),
        "convoy, one stage of one thread": lambda: peer.run_convoy([*ours, "--stages", 1]),
        "PyTorch, two threads": lambda: peer.run_torch([*work, "--warmup", 1, "--threads", 2]),
    }
    runs: dict[str, list[peer.Measurement]] = {name: [] for name in entrants}
    for _ in range(options.rounds):
        for name, run in entrants.items():
            runs[name].append(run())

    rates = {name: statistics.median(run.images_per_second for run in runs[name]) for name in entrants}
    print(f"{'':34}{'images/s':>10}{'peak GiB':>10}{'two stages are':>16}")
    for name, rate in rates.items():
        peak = max(run.peak_bytes for run in runs[name]) / 2**30
        print(f"{name:34}{rate:10.3f}{peak:10.2f}{next(iter(rates.values())) / rate:15.2f}x")


if __name__ == "__main__":
    main()
