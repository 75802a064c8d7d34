"""Convoy's models in PyTorch, with the same tensor names, for races and comparisons."""

from __future__ import annotations

import importlib.util
from collections import OrderedDict
from typing import Any

import torch
from torch import nn

Module: Any = nn.Module
Pair = tuple[Any, Any]

# Each operation with the state that it reads; consecutive ones are summed into the next state.
NORMAL_STEPS = [("1x1", 1), ("avg", 1), ("same", 1), ("1x7", 0), ("1x1", 0)]
NORMAL_STEPS += [("1x7", 0), ("avg", 2), ("same", 2), ("avg", 1), ("1x1", 5)]
REDUCTION_STEPS = [("max", 0), ("avg", 0), ("same", 2), ("3x3", 1), ("1x7", 2)]
REDUCTION_STEPS += [("avg", 2), ("same", 3), ("max", 1), ("avg", 2), ("1x1", 3)]


def named(**modules: Any) -> Any:
    return nn.Sequential(OrderedDict(modules))


def unit(inputs: int, outputs: int, kernel: tuple[int, int] = (1, 1), stride: int = 1) -> list[Any]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=False)
    return [nn.ReLU(), conv, nn.BatchNorm2d(outputs)]


def operation(kind: str, width: int, stride: int) -> Any:
    if kind == "avg":
        return nn.AvgPool2d(3, stride, 1, count_include_pad=False)
    if kind == "max":
        return nn.MaxPool2d(2, stride)
    if kind == "same":
        return nn.Identity()
    if kind == "1x1":
        return nn.Sequential(*unit(width, width))
    narrow = width // 4
    kernels = [(3, 3)] if kind == "3x3" else [(1, 7), (7, 1)]
    middle = [module for kernel in kernels for module in unit(narrow, narrow, kernel, stride)]
    return nn.Sequential(*unit(width, narrow), *middle, *unit(narrow, width))


class Halve(Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.conv2 = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)

    def forward(self, x: Any) -> Any:
        x = x.relu()
        return self.bn(torch.cat([self.conv1(x), self.conv2(x[:, :, 1:, 1:])], 1))


class Cell(Module):  # type: ignore[misc]
    """Maps the pair (newer, older) to (its output, newer). After the stem, one tensor stands for both."""

    def __init__(self, newer: int, older: int, width: int, reduces: bool, after_reduction: bool) -> None:
        super().__init__()
        self.steps = REDUCTION_STEPS if reduces else NORMAL_STEPS
        self.outputs = (4, 5, 6) if reduces else (0, 3, 4, 6)
        self.reduce1 = nn.Sequential(*unit(newer, width))
        if after_reduction:
            self.reduce2 = Halve(older, width)
        else:
            self.reduce2 = nn.Identity() if older == width else nn.Sequential(*unit(older, width))
        self.operations = nn.ModuleList(
            named(module=operation(kind, width, 2 if reduces and state < 2 else 1))
            for kind, state in self.steps
        )

    def forward(self, inputs: Any) -> Pair:
        newer, older = inputs if isinstance(inputs, tuple) else (inputs, inputs)
        states = [self.reduce1(newer), self.reduce2(older)]
        for first in range(0, len(self.steps), 2):
            left, right = (self.operations[i](states[self.steps[i][1]]) for i in (first, first + 1))
            states.append(left + right)
        return torch.cat([states[i] for i in self.outputs], 1), newer


class Classify(Module):  # type: ignore[misc]
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.fc = nn.Linear(inputs, classes)

    def forward(self, pair: Pair) -> Any:
        return self.fc(nn.functional.adaptive_avg_pool2d(pair[0], 1).flatten(1))


def amoebanet(depth: int, filters: int, classes: int) -> Any:
    """A Sequential whose children are the layers that --balance counts."""
    width = newer = older = filters // 4
    layers = {"stem1": named(**dict(zip(("relu", "conv", "bn"), unit(3, width, (3, 3), 2))))}
    cells = [("stem2", True), ("stem3", True)]
    for group in (1, 3, 5):
        cells += [(f"cell{group - 1}_reduction", True)] if group > 1 else []
        cells += [(f"cell{group}_normal{i + 1}", False) for i in range(depth // 3)]
    after_reduction = False
    for name, reduces in cells:
        width *= 2 if reduces else 1
        layers[name] = Cell(newer, older, width, reduces, after_reduction)
        newer, older, after_reduction = width * len(layers[name].outputs), newer, reduces
    return named(**layers, classify=Classify(newer, classes))


class Residual(Module):  # type: ignore[misc]
    """torchvision's blocks, for a machine with PyTorch alone. `shapes` holds (width, kernel, stride)."""

    def __init__(self, inputs: int, shapes: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.depth, self.relu = len(shapes), nn.ReLU(inplace=True)
        width, stride = inputs, max(shape[2] for shape in shapes)
        for number, (outputs, kernel, step) in enumerate(shapes, 1):
            _, conv, norm = unit(width, outputs, (kernel, kernel), step)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
            width = outputs
        self.downsample = (
            nn.Sequential(*unit(inputs, width, stride=stride)[1:]) if width != inputs else nn.Identity()
        )

    def forward(self, x: Any) -> Any:
        y = self.bn1(self.conv1(x))
        for number in range(2, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(self.relu(y)))
        y += self.downsample(x)
        return self.relu(y)


def resnet50(classes: int) -> Any:
    def group(inputs: int, width: int, stride: int, count: int) -> Any:
        blocks = [(inputs, stride)] + [(4 * width, 1)] * (count - 1)
        return nn.Sequential(
            *(Residual(c, [(width, 1, 1), (width, 3, s), (4 * width, 1, 1)]) for c, s in blocks)
        )

    return named(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, 2, 1),
        layer1=group(64, 64, 1, 3),
        layer2=group(256, 128, 2, 4),
        layer3=group(512, 256, 2, 6),
        layer4=group(1024, 512, 2, 3),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(2048, classes),
    )


def resnet20(classes: int) -> Any:
    def group(inputs: int, width: int, stride: int) -> Any:
        blocks = [(inputs, stride), (width, 1), (width, 1)]
        return nn.Sequential(*(Residual(c, [(width, 3, s), (width, 3, 1)]) for c, s in blocks))

    return named(
        conv1=nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        bn1=nn.BatchNorm2d(16),
        relu=nn.ReLU(inplace=True),
        layer1=group(16, 16, 1),
        layer2=group(16, 32, 2),
        layer3=group(32, 64, 2),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(64, classes),
    )


def build(name: str, classes: int = 1000) -> Any:
    """The model that convoy's --model NAME builds; resnet50-v1 has no twin here."""
    if name.startswith("amoebanetd-"):
        depth, filters = name.removeprefix("amoebanetd-").split("x")
        return amoebanet(int(depth), int(filters), classes)
    if name == "resnet20":
        return resnet20(classes)
    if name == "resnet50" and not importlib.util.find_spec("torchvision"):
        return resnet50(classes)
    headless = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    return importlib.import_module("torchvision").models.get_model(name, num_classes=classes, **headless)
