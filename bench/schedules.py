"""Races the pipeline schedules against each other and PyTorch's: ResNet-50 on two one-thread workers.

Each of PyTorch's takes the split of the convoy schedule that places its stages alike. All seven run in the
first round, and only the fastest in later ones. See peer.py for set-up.
"""

import argparse
import json
import statistics
import subprocess

import peer

OURS = ["gpipe", "1f1b", "zero-bubble", "interleaved", "zbv"]
THEIRS = {
    "GPipe": "gpipe",
    "1F1B": "1f1b",
    "Interleaved1F1B": "interleaved",
    "LoopedBFS": "interleaved",
    "InterleavedZeroBubble": "interleaved",
    "ZBVZeroBubble": "zbv",
    "DualPipeV": "zbv",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"batch": 16, "chunks": 4, "image-size": 224, "steps": 3, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--finalists", type=int, default=2, help="PyTorch's schedules that run every round")
    options = parser.parse_args()
    work = ["--batch", options.batch, "--chunks", options.chunks, "--image-size", options.image_size]
    work += ["--warmup", 1, "--steps", options.steps]
    layout = [*work, "--model", "resnet50", "--stages", 2, "--threads", 1, "--recompute", "never"]
    balances, idle = {}, {}
    for name in OURS:
        command = [peer.PROGRAM, "plan", "--device", "cpu", "--json", *layout, "--schedule", name]
        plan = json.loads(subprocess.check_output([str(word) for word in command]))
        balances[name], idle[name] = ",".join(map(str, plan["balance"])), plan["idle_share"]

    rates: dict[str, list[float]] = {name: [] for name in [*OURS, *THEIRS]}
    running = list(THEIRS)
    for _ in range(options.rounds):
        for name in OURS:
            rates[name].append(peer.run_convoy([*layout, "--schedule", name]).images_per_second)
        for name in running:
            flags = [*work, "--schedule", name, "--balance", balances[THEIRS[name]]]
            flags += ["--folds"] if THEIRS[name] == "zbv" else []
            rates[name].append(peer.run_torch(flags, "torch_pipeline.py").images_per_second)
        running = sorted(running, key=lambda name: -statistics.median(rates[name]))[: options.finalists]

    print(f"{'':32}{'balance':>10}{'planned idle':>14}{'images/s':>10}  each round")
    for name, runs in rates.items():
        print(
            f"{'convoy ' + name if name in OURS else 'PyTorch ' + name:32}"
            f"{balances[THEIRS.get(name, name)]:>10}"
            f"{f'{idle[name]:.1%}' if name in OURS else '':>14}{statistics.median(runs):10.2f} ",
            *(f"{rate:.2f}" for rate in runs),
        )
    best = max(OURS[2:], key=lambda name: statistics.median(rates[name]))
    print(f"{best} is {peer.median_ratio(rates[best], rates['1f1b']):.2f}x 1f1b (target 1.1x), and")
    print(f"{peer.median_ratio(rates[best], rates[running[0]]):.2f}x PyTorch's {running[0]} (target 1.3x)")


if __name__ == "__main__":
    main()
