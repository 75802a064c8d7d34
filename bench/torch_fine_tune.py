"""Convoy's finetune recipe in PyTorch, in its fastest CPU setup. fine_tune.py starts it."""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch_loader import MEAN, STD
from torchvision import datasets, models, transforms

BATCH, RATE, HEAD_FACTOR, DECAY, SIDE = 16, 3e-4, 30, 0.01, 64
TO_TENSOR = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def make_optimizer(model: Any) -> Any:
    groups: dict[tuple[float, float], list[Any]] = {}
    for name, parameter in model.named_parameters():
        rate = RATE * HEAD_FACTOR if name.startswith("fc.") else RATE
        groups.setdefault((rate, DECAY if parameter.ndim > 1 else 0), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        fused=True,
    )


def rate_factor(step: int, epoch_steps: int, epochs: int) -> float:
    warmup = (epoch_steps + 1) // 2
    if step < warmup:
        return step / warmup
    return (1 + math.cos(math.pi * (step - warmup) / max(1, epoch_steps * epochs - warmup))) / 2


def balanced_accuracy(model: Any, folder: Path) -> float:
    images = datasets.ImageFolder(folder, transforms.Compose(TO_TENSOR))
    model.eval()
    with torch.inference_mode():
        guesses = torch.cat([model(x).argmax(1) for x, _ in torch.utils.data.DataLoader(images, 64)])
    labels = torch.tensor(images.targets)
    return float((labels.bincount((guesses == labels).double()) / labels.bincount()).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", required=True)
    for name in "--epochs", "--seed", "--threads":
        parser.add_argument(name, type=int, required=True)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    augment = [transforms.RandomCrop(SIDE, SIDE // 8), transforms.RandomHorizontalFlip()]
    images = datasets.ImageFolder(options.data / "train", transforms.Compose(augment + TO_TENSOR))
    loader = torch.utils.data.DataLoader(images, BATCH, shuffle=True, drop_last=True)
    class_weights = 1 / torch.tensor(images.targets).bincount()

    model = models.resnet18()
    model.load_state_dict(load_file(options.weights))
    model.fc = torch.nn.Linear(model.fc.in_features, len(images.classes))
    torch.nn.init.normal_(model.fc.weight, std=0.001)
    torch.nn.init.zeros_(model.fc.bias)
    model.to(memory_format=torch.channels_last)
    optimizer = make_optimizer(model)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: rate_factor(step, len(loader), options.epochs)
    )
    start = time.perf_counter()
    for _ in range(options.epochs):
        for x, y in loader:
            optimizer.zero_grad()
            scores = model(x.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(scores, y, class_weights).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start
    accuracy = balanced_accuracy(model, options.data / "test")
    print(json.dumps({"seconds": seconds, "balanced_accuracy": accuracy}))


if __name__ == "__main__":
    main()
