"""Train, evaluate and use convolutional networks with libconvoy, from files, arrays or any iterable."""

from convoy._native import ConvoyError, library_version
from convoy._results import ClassScore, Epoch, Evaluation, Guess, Mistake, Prediction, Run, Step
from convoy._torch import ModuleTrainer, from_torch
from convoy._trainer import Trainer, evaluate, predict, train

__all__ = [
    "ClassScore",
    "ConvoyError",
    "Epoch",
    "Evaluation",
    "Guess",
    "Mistake",
    "ModuleTrainer",
    "Prediction",
    "Run",
    "Step",
    "Trainer",
    "evaluate",
    "from_torch",
    "library_version",
    "predict",
    "train",
]
