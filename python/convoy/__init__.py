"""Train convolutional networks with libconvoy, from NumPy arrays, a queue or any iterable."""

from convoy._native import ConvoyError, library_version
from convoy._trainer import Step, Trainer

__all__ = ["ConvoyError", "Step", "Trainer", "library_version"]
