"""The trainer."""

from __future__ import annotations

import ctypes
import os
import warnings
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convoy._batches import Batches, as_images, as_labels, iterate
from convoy._native import LOG_TO_PYTHON, TASK_TRAIN, StepResult, TrainerConfig, call, library

Option = Union[str, bool, float, os.PathLike[str], Sequence[float], None]
Arrays = tuple[NDArray[Any], NDArray[np.int32]]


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


def _option_text(value: Option) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, (str, os.PathLike)):
        return os.fsencode(value)
    return (",".join(map(str, value)) if isinstance(value, Sequence) else str(value).lower()).encode()


def _release(trainer: ctypes.c_void_p, options: ctypes.c_void_p) -> None:
    library().convoy_trainer_destroy(trainer)
    library().convoy_options_destroy(options)


class Trainer:
    """A model on its devices. The keywords are the options of `convoy train`, with _ for -.

    The model is built on first use. The first images give `input_type`, `image_size` and `batch`, where those
    were not set. Use a trainer from one thread at a time.
    """

    def __init__(self, **options: Option) -> None:
        self._trainer, self._options = ctypes.c_void_p(), ctypes.c_void_p()
        call("convoy_options_create", ctypes.byref(self._options))
        self._finalizer = weakref.finalize(self, _release, self._trainer, self._options)
        if options.get("data") is not None:
            raise ValueError(
                "a Trainer is fed from Python; to read a data set, run: convoy train --data PATH"
            )
        for name, value in options.items():
            call("convoy_options_set", self._options, name.encode(), _option_text(value))

    def close(self) -> None:
        """Frees the model now, rather than when the object is collected."""
        self._finalizer()

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def option(self, name: str) -> str | None:
        """An option's value as text; once the model is built, with what the job decided filled in."""
        self._check_open()
        options = library().convoy_trainer_options(self._trainer) if self._trainer else self._options
        text = library().convoy_options_text(options, name.encode())
        return None if text is None else os.fsdecode(text)

    def step(self, images: ArrayLike, labels: ArrayLike) -> Step:
        """Trains on one batch."""
        self._start(self._prepare(images, labels))
        return self._finish()

    def steps(self, batches: Batches) -> Iterator[Step]:
        """Trains on each (images, labels) of an iterable or a queue, fetching the next while a step runs.

        A batch that is too small, as the last of an epoch often is, is left out with a warning.
        """
        source = self._full_batches(batches)
        batch = next(source, None)
        if batch is None:
            raise ValueError("there is no full batch to train on; give more images, or lower batch=")
        while batch is not None:
            self._start(batch)
            try:
                batch = next(source, None)
            finally:
                step = self._finish()
            yield step

    def fit(self, batches: Batches, epochs: int = 1) -> list[Step]:
        """Runs `steps` to its end, `epochs` times."""
        if epochs > 1 and (isinstance(batches, Iterator) or hasattr(batches, "get")):
            raise ValueError("an iterator or a queue lasts one epoch; give a list or a DataLoader")
        return [step for _ in range(epochs) for step in self.steps(batches)]

    def score(self, images: ArrayLike) -> NDArray[np.float32]:
        """Class scores before softmax, [images, classes], using batch norm's running statistics."""
        array = as_images(images)
        self._build_for(array)
        scores = np.empty((len(array), self._number("classes")), np.float32)
        call("convoy_trainer_score", self._trainer, array.ctypes.data, len(array), scores.ctypes.data)
        return scores

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes safetensors with torchvision's names."""
        self._build()
        call("convoy_trainer_save", self._trainer, os.fsencode(path))

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise ValueError("the trainer is closed")

    def _number(self, name: str) -> int:
        return int(self.option(name) or 0)

    def _suggest(self, name: str, value: Option) -> None:
        self._check_open()
        if not self._trainer and not library().convoy_options_is_set(self._options, name.encode()):
            call("convoy_options_set", self._options, name.encode(), _option_text(value))

    def _build(self) -> None:
        self._check_open()
        if not self._trainer:
            config = TrainerConfig(ctypes.sizeof(TrainerConfig), TASK_TRAIN, self._options, log=LOG_TO_PYTHON)
            call("convoy_trainer_create", ctypes.byref(config), ctypes.byref(self._trainer))

    def _build_for(self, images: NDArray[Any]) -> None:
        self._suggest("input-type", images.dtype.name)
        self._suggest("image-size", images.shape[1])
        self._build()
        kind, size = self.option("input-type"), self._number("image-size")
        if (images.dtype.name, images.shape[1]) != (kind, size):
            raise ValueError(f"images are {images.dtype} of {images.shape[1]} pixels; give {kind} of {size}")

    def _prepare(self, images: ArrayLike, labels: ArrayLike) -> Arrays:
        array = as_images(images)
        self._suggest("batch", max(1, len(array) // self._number("replicas")))
        self._build_for(array)
        return array, as_labels(labels, len(array), self._number("classes"))

    def _full_batches(self, batches: Batches) -> Iterator[Arrays]:
        for images, labels in iterate(batches, float(self.option("timeout") or 0)):
            batch = self._prepare(images, labels)
            needed = self._number("batch") * self._number("replicas")
            if len(batch[0]) >= needed:
                yield batch
            else:
                warnings.warn(
                    f"left out a batch of {len(batch[0])} images; a step takes {needed}", stacklevel=3
                )

    def _start(self, batch: Arrays) -> None:
        images, labels = batch
        self._check_open()
        call("convoy_trainer_feed", self._trainer, images.ctypes.data, labels.ctypes.data, len(images))
        try:
            call("convoy_trainer_start_step", self._trainer)
        except KeyboardInterrupt:
            self._finish()
            raise

    def _finish(self) -> Step:
        self._check_open()
        result = StepResult()
        call("convoy_trainer_finish_step", self._trainer, ctypes.byref(result))
        return Step(**{field.name: getattr(result, field.name) for field in fields(Step)})
