"""Turning what users have into the arrays that libconvoy reads."""

from __future__ import annotations

import queue
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, Union, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray


@runtime_checkable
class BatchQueue(Protocol):
    """A queue.Queue or a multiprocessing.Queue."""

    def get(self, block: bool = ..., timeout: float | None = ...) -> Any: ...


Batches = Union[Iterable[Sequence[ArrayLike]], BatchQueue]


def count_batches(batches: Any) -> int:
    """0 where it is unknown. A DataLoader over an iterable data set has __len__, but it raises."""
    try:
        return len(batches)
    except TypeError:
        return 0


def iterate(batches: Batches, timeout_seconds: float) -> Iterator[Sequence[ArrayLike]]:
    """A queue ends at None, and an exception that is put into it is raised here."""
    if isinstance(batches, Iterable):
        yield from batches
        return
    while True:
        try:
            item = batches.get(timeout=timeout_seconds)
        except queue.Empty:
            raise TimeoutError(
                f"the queue stayed empty for {timeout_seconds:g} s; put None to end it, or raise timeout="
            ) from None
        if item is None:
            return
        if isinstance(item, BaseException):
            raise item
        yield item


def as_images(images: ArrayLike) -> NDArray[Any]:
    """Contiguous NHWC uint8 or float32, from NHWC or NCHW. One grey channel becomes three."""
    array = np.asarray(images)
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise TypeError(f"images are {array.dtype}; give uint8 pixels, or floats that are already normalized")
    if (
        array.ndim == 4
        and array.shape[1] in (1, 3)
        and array.shape[3] != 3
        and array.shape[2] == array.shape[3]
    ):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim == 4 and array.shape[3] == 1:
        array = array.repeat(3, axis=3)
    if array.ndim != 4 or array.shape[3] != 3 or array.shape[1] != array.shape[2]:
        raise ValueError(f"images have shape {np.shape(images)}; give [N, S, S, 3] or [N, 3, S, S]")
    return np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "ALIGNED"])


def as_labels(labels: ArrayLike, count: int, classes: int) -> NDArray[np.int32]:
    array = np.asarray(labels)
    if array.shape != (count,) or array.dtype.kind not in "iu":
        raise ValueError(f"labels are {array.dtype} of shape {array.shape}; give {count} integers")
    # Checked here, because narrowing to int32 could wrap a wrong label into the range.
    wrong = array[(array < 0) | (array >= classes)]
    if wrong.size:
        raise ValueError(f"the label {wrong[0]} is outside 0 to {classes - 1}; correct it, or set classes=")
    return np.require(array, np.int32, ["C", "ALIGNED"])
