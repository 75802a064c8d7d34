"""What training, evaluation and prediction give back."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Result = TypeVar("Result")


def copy_of(kind: type[Result], native: object, **others: Any) -> Result:
    """A result whose fields, beside `others`, are the library's of the same names."""
    names = [member.name for member in fields(kind) if member.name not in others]  # type: ignore[arg-type]
    return kind(**{name: getattr(native, name) for name in names}, **others)


@dataclass(frozen=True)
class Step:
    """What one training step did."""

    number: int
    """From 1."""
    loss: float
    correct: int
    rate: float
    gradient_norm: float
    skipped: bool
    """The loss or a gradient was not finite, so nothing moved."""


@dataclass(frozen=True)
class ClassScore:
    name: str
    images: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Mistake:
    file: str
    label: str
    predicted: str
    predicted_probability: float


@dataclass(frozen=True)
class Evaluation:
    """Accuracies are from 0 to 1."""

    images: int
    correct: int
    skipped: int
    top1: float
    top5: float
    loss: float
    balanced_accuracy: float
    macro_f1: float
    classes: list[ClassScore] = field(repr=False)
    confusion: NDArray[np.int64] | None = field(repr=False, compare=False)
    """[true class, predicted class]; None above 4096 classes."""
    mistakes: list[Mistake] = field(repr=False)
    """Those with the highest loss, worst first; empty in the validations of a training run."""


@dataclass(frozen=True)
class Epoch:
    number: int
    """From 1."""
    loss: float
    top1: float
    """Like the loss, over the epoch's training batches."""
    validation: Evaluation | None
    is_best: bool


@dataclass(frozen=True)
class Run:
    """A whole training run, the parts before a resume included. Without validation, its figures are None."""

    steps: int
    images: int
    seconds: float
    loss: float
    resumed_from_step: int
    skipped_steps: int
    skipped_images: int
    top1: float | None
    best_top1: float | None
    best_epoch: int | None
    reached_target: bool
    history: list[Epoch] = field(repr=False)
    """The epochs of this call."""


@dataclass(frozen=True)
class Guess:
    index: int
    name: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    file: str
    top: list[Guess]
    """Best first; empty for a file that is no usable image."""
    error: str | None
