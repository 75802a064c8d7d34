"""Trains ResNet-20 on batches that a Python generator makes: horizontal against vertical stripes.

Run it with: PYTHONPATH=python python3 examples/python_feed.py
"""

from collections.abc import Iterator

import convoy
import numpy as np
from numpy.typing import NDArray

SIZE = 16


def stripes(count: int, seed: int) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int64]]]:
    random = np.random.default_rng(seed)
    for _ in range(count):
        labels = random.integers(0, 2, 16)
        images = random.integers(0, 128, (16, SIZE, SIZE, 3), dtype=np.uint8)
        images[labels == 0, ::2] += 127
        images[labels == 1, :, ::2] += 127
        yield images, labels


with convoy.Trainer(model="resnet20", classes=2, lr=0.02) as trainer:
    for step in trainer.steps(stripes(40, seed=0)):
        if step.number % 10 == 0:
            print(f"step {step.number}: loss {step.loss:.4f}")
    images, labels = next(stripes(1, seed=1))
    print(f"accuracy on new images: {np.mean(trainer.score(images).argmax(axis=1) == labels):.2f}")
