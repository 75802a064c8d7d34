"""Races convoy's loader against torchvision's on one core, in turns, with the training augmentation.

"usual" is the pipeline of PyTorch's ImageNet example: Pillow, then ToTensor and Normalize. "uint8" decodes
and resizes with torchvision's own operators and stops at bytes, as convoy's loader does.
"""

import argparse
import os
import statistics

from peer import PROGRAM, measure, run_torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder of class folders with at least 32 images")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument(
        "--augment", choices=["imagenet", "trivial"], default="imagenet", help="on both sides"
    )
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    flags = ["--data", options.data, "--batch", 32, "--steps", options.steps, "--augment", options.augment]
    rates: dict[str, list[float]] = {"convoy": [], "usual": [], "uint8": []}
    for _ in range(options.rounds):
        rates["convoy"].append(
            measure([PROGRAM, "data", "bench", "--json", "--workers", 1, *flags]).images_per_second
        )
        for pipeline in "usual", "uint8":
            rates[pipeline].append(
                run_torch([*flags, "--pipeline", pipeline], "torch_loader.py").images_per_second
            )
    ours = statistics.median(rates["convoy"])
    for name, values in rates.items():
        median = statistics.median(values)
        label = name if name == "convoy" else f"torchvision, {name}"
        spread = f"{min(values):.0f} to {max(values):.0f}"
        print(f"{label:20} {median:7.0f} images/s ({spread})  convoy is {ours / median:.2f}x")


if __name__ == "__main__":
    main()
