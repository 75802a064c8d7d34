"""The inputs and the summary that agreement.py, networks.py and their tests share. Needs no PyTorch."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

CLASSES, BATCH, STEPS = 4, 4, 2
RATE, MOMENTUM, DECAY = 0.002, 0.9, 0.01
FAMILIES = [
    "alexnet",
    "vgg16",
    "googlenet",
    "inception_v3",
    "resnext50_32x4d",
    "wide_resnet50_2",
    "densenet121",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "efficientnet_v2_s",
    "regnet_y_800mf",
    "convnext_tiny",
]
LONGEST_NOISE = 3_000_017  # a prime, past which it repeats


def size_for(network: str) -> int:
    """Small, but with several pixels left at the end."""
    return {"inception_v3": 107, "alexnet": 95}.get(network, 64)


def noise(name: str, shape: Sequence[int]) -> Any:
    """Uniform, of variance 1. RandomState's stream is the same in every NumPy."""
    count = min(int(np.prod(shape)), LONGEST_NOISE)
    return np.resize(
        np.random.RandomState(zlib.crc32(name.encode())).uniform(-(3**0.5), 3**0.5, count), shape
    )


def initial_tensor(name: str, shape: Sequence[int]) -> Any:
    """Batch norms shift their channels 3.5 deviations above and below zero in turn, so that rounding hardly
    ever decides a ReLU. Residual branches start weak, as trained ones are."""
    if name.endswith("num_batches_tracked"):
        return np.zeros((), np.int64)
    values = noise(name, shape)
    if len(shape) > 1:
        values /= np.sqrt(np.prod(shape[1:]))
    elif name == "fc.bias" or name.endswith("running_mean"):
        values *= 0.1
    elif name.endswith("running_var"):
        values = 1 + 0.1 * values
    else:
        values = (1 + 0.05 * values) * (0.02 if ".bn3." in name else 0.1)
        if name.endswith("bias"):
            values *= np.resize([3.5, -3.5], shape)
    return values.astype(np.float32)


def made_up_pictures(size: int) -> list[Image.Image]:
    rows, columns = np.mgrid[:size, :size]
    pictures = []
    for index in range(BATCH * STEPS):
        waves = np.sin(0.1 * (1 + index) * rows + 0.3 * columns)[..., None] * noise(f"tint {index}", [3])
        pixels = 128 + 30 * waves + 35 * noise(f"picture {index}", [size, size, 3])
        pictures.append(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    return pictures


def label_of(index: int) -> int:
    return index * CLASSES // (BATCH * STEPS)


def write_pictures(pictures: Sequence[Image.Image], folder: Path) -> None:
    for index, picture in enumerate(pictures):
        (folder / str(label_of(index))).mkdir(parents=True, exist_ok=True)
        picture.save(folder / str(label_of(index)) / f"{index}.png")


def train_flags(size: int, network: str = "resnet50") -> list[object]:
    flags = f"""--model {network} --image-size {size} --batch {BATCH} --steps {STEPS} --lr {RATE}
        --momentum {MOMENTUM} --weight-decay {DECAY} --augment none --crop-fraction 1 --no-shuffle"""
    return list(flags.split())


def summarize(name: str, movement: Any) -> tuple[float, float]:
    """Its length, and its product with a fixed noise, which shifts by about the length of any error."""
    return float(np.linalg.norm(movement)), float(np.sum(movement * noise(f"probe {name}", movement.shape)))
