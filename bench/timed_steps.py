"""Takes a training step for each line of input and prints its images a second, for peer.py."""

import json
import sys
import time

import convoy
import numpy as np


def main() -> None:
    settings = json.loads(sys.argv[1])
    batch, size = settings["batch"], settings["image_size"]
    images = np.random.default_rng(0).integers(0, 256, (batch, size, size, 3), np.uint8)
    with convoy.Trainer(device="cpu", threads=2, classes=1000, lr=1e-4, **settings) as trainer:
        for _ in sys.stdin:
            start = time.perf_counter()
            trainer.step(images, np.arange(batch))
            print(batch / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
