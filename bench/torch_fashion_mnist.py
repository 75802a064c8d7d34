"""Convoy's fashion-mnist recipe in PyTorch, in its fastest CPU setup. fashion_mnist.py starts it.

The whole set lies in memory and each batch is augmented by one gather, so input costs next to nothing.
"""

import argparse
import gzip
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch_models

BATCH, EPOCHS, SHIFT, SIDE = 128, 3, 2, 28


def read_set(folder: Path, name: str) -> tuple[Any, Any]:
    def read(suffix: str, header_bytes: int) -> Any:
        data = bytearray(gzip.decompress((folder / f"{name}-{suffix}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_bytes)

    return read("images-idx3", 16).view(-1, SIDE, SIDE), read("labels-idx1", 8).long()


def normalize(pixels: Any) -> Any:
    grey = (pixels / 255 - 0.286) / 0.353
    return grey[:, None].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


def augmented_batches(images: Any, labels: Any) -> Iterator[tuple[Any, Any]]:
    padded, span = torch.nn.functional.pad(images, [SHIFT] * 4), torch.arange(SIDE)
    for samples in torch.randperm(len(images))[: len(images) // BATCH * BATCH].split(BATCH):
        rows, columns = torch.randint(2 * SHIFT + 1, (2, BATCH, 1)) + span
        columns = torch.where(torch.rand(BATCH, 1) < 0.5, columns, columns.flip(1))
        yield normalize(padded[samples[:, None, None], rows[:, :, None], columns[:, None]]), labels[samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, help="stop early, and do not validate")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    images, labels = read_set(options.folder, "train")
    test_images, test_labels = read_set(options.folder, "t10k")
    model = torch_models.build("resnet20", 10).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.15, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.15, EPOCHS * (len(images) // BATCH), cycle_momentum=False
    )
    result = {}
    start = time.perf_counter()
    for _ in range(1 if options.steps else EPOCHS):
        model.train()
        for x, y in itertools.islice(augmented_batches(images, labels), options.steps):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y, label_smoothing=0.1)
            loss.backward()
            optimizer.step()
            schedule.step()
            result["loss"] = loss.item()
        if not options.steps:
            model.eval()
            with torch.inference_mode():
                guesses = torch.cat([model(normalize(x)).argmax(1) for x in test_images.split(BATCH)])
            result["top1"] = (guesses == test_labels).float().mean().item()
    print(json.dumps({**result, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
