"""libconvoy through ctypes, which releases the GIL for the length of every call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

TASK_TRAIN, TASK_EVAL, TASK_PREDICT = 2, 4, 8
EVENT_EPOCH = 2
STATUS_STOPPED = 10


class ConvoyError(RuntimeError):
    """A failure inside libconvoy. `status` is its convoy_status."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Error(ctypes.Structure):
    _fields_ = [("status", c_int), ("message", c_char * 1024)]


class StepResult(ctypes.Structure):
    _fields_ = [
        ("number", c_int64),
        ("loss", c_double),
        ("correct", c_int64),
        ("rate", c_double),
        ("gradient_norm", c_double),
        ("loss_scale", c_double),
        ("skipped", c_bool),
        ("stop", c_bool),
    ]


def _members(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class EvaluationResult(ctypes.Structure):
    _fields_ = (
        *_members(c_int64, "images correct correct_top5 skipped"),
        *_members(c_double, "top1 top5 loss seconds"),
        ("classes", c_int),
        *_members(POINTER(c_int64), "class_images class_correct confusion"),
    )


class ClassResult(ctypes.Structure):
    _fields_ = (("predicted", c_int64), *_members(c_double, "precision recall f1"))


class MistakeResult(ctypes.Structure):
    _fields_ = (
        ("file", c_char_p),
        *_members(c_int, "label predicted"),
        *_members(c_double, "label_probability predicted_probability"),
        ("thumbnail", c_char_p),
    )


class EvaluationDetails(ctypes.Structure):
    _fields_ = (
        *_members(c_double, "balanced_accuracy macro_f1"),
        ("classes", POINTER(ClassResult)),
        ("mistake_count", c_int),
        ("mistakes", POINTER(MistakeResult)),
    )


class Progress(ctypes.Structure):
    _fields_ = (
        ("event", c_int),
        *_members(c_int64, "done total epoch epochs"),
        *_members(c_double, "seconds images_per_second"),
        ("step", StepResult),
        *_members(c_double, "epoch_loss epoch_top1"),
        ("validation", POINTER(EvaluationResult)),
        ("is_best", c_bool),
    )


class RunResult(ctypes.Structure):
    _fields_ = (
        *_members(c_int64, "steps images resumed_from_step skipped_steps skipped_images"),
        *_members(c_double, "epochs seconds images_per_second loss train_top1"),
        ("validated", c_bool),
        *_members(c_double, "top1 top5 validation_loss best_top1"),
        ("best_epoch", c_int64),
        ("reached_target", c_bool),
        ("seconds_to_target", c_double),
    )


class GuessResult(ctypes.Structure):
    _fields_ = (("index", c_int), ("name", c_char_p), ("probability", c_double))


ProgressFunction = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Progress))
StopFunction = ctypes.CFUNCTYPE(c_bool, c_void_p)
PredictionFunction = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, POINTER(GuessResult), c_int, c_char_p)


class Callbacks(ctypes.Structure):
    _fields_ = (("progress", ProgressFunction), ("should_stop", StopFunction), ("user", c_void_p))


LogFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class TrainerConfig(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("task", c_int),
        ("options", c_void_p),
        ("cluster", c_void_p),
        ("model", c_void_p),
        ("log", LogFunction),
        ("log_user", c_void_p),
    ]


def _log(_user: int, is_warning: int, line: bytes) -> None:
    logging.getLogger("convoy").log(
        logging.WARNING if is_warning else logging.INFO, line.decode(errors="replace")
    )


LOG_TO_PYTHON = LogFunction(_log)

_SIGNATURES = {
    "convoy_version": (c_char_p, []),
    "convoy_options_create": (c_int, [c_void_p, c_void_p]),
    "convoy_options_destroy": (None, [c_void_p]),
    "convoy_options_set": (c_int, [c_void_p, c_char_p, c_char_p, c_void_p]),
    "convoy_options_is_set": (c_bool, [c_void_p, c_char_p]),
    "convoy_options_text": (c_char_p, [c_void_p, c_char_p]),
    "convoy_trainer_create": (c_int, [c_void_p, c_void_p, c_void_p]),
    "convoy_trainer_destroy": (None, [c_void_p]),
    "convoy_trainer_options": (c_void_p, [c_void_p]),
    "convoy_trainer_feed": (c_int, [c_void_p, c_void_p, c_void_p, c_int64, c_void_p]),
    "convoy_trainer_start_step": (c_int, [c_void_p, c_void_p]),
    "convoy_trainer_finish_step": (c_int, [c_void_p, c_void_p, c_void_p]),
    "convoy_trainer_score": (c_int, [c_void_p, c_void_p, c_int64, c_void_p, c_void_p]),
    "convoy_trainer_save": (c_int, [c_void_p, c_char_p, c_void_p]),
    "convoy_trainer_class_name": (c_char_p, [c_void_p, c_int]),
    "convoy_trainer_train": (c_int, [c_void_p, c_void_p, c_void_p, c_void_p]),
    "convoy_trainer_evaluate": (c_int, [c_void_p, c_void_p, c_void_p, c_void_p]),
    "convoy_trainer_evaluation_details": (c_int, [c_void_p, c_int, c_void_p, c_void_p]),
    "convoy_trainer_predict": (
        c_int,
        [c_void_p, c_void_p, c_int, c_int, PredictionFunction, c_void_p, c_void_p],
    ),
}


def find_built(installed: str) -> str | None:
    """A file such as "bin/convoy": the one that pip installed in this package, else this checkout's."""
    package = Path(__file__).resolve().parent
    places = package / "prefix" / installed, package.parents[1] / "build" / Path(installed).name
    return next((str(place) for place in places if place.is_file()), None)


@functools.cache
def library() -> ctypes.CDLL:
    path = os.environ.get("CONVOY_LIBRARY") or find_built("lib/libconvoy.so.0") or "libconvoy.so.0"
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"{error}; run make, and set CONVOY_LIBRARY to build/libconvoy.so") from None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def library_version() -> str:
    return str(library().convoy_version().decode())


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[list[int]]:
    """Holds Ctrl-C back until the block ends, in a list. ctypes would swallow one that met a callback."""
    arrived: list[int] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield arrived
        return
    signal.signal(signal.SIGINT, lambda number, _frame: arrived.append(number))
    try:
        yield arrived
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(signal.SIGINT, None)


def _call_at_once(name: str, *arguments: object) -> None:
    error = Error()
    status = getattr(library(), name)(*arguments, ctypes.byref(error))
    if status != 0:
        raise ConvoyError(error.message.decode(errors="replace"), status)


def call(name: str, *arguments: object) -> None:
    """Calls a function whose last parameter is a convoy_error, and raises what it reports."""
    with interrupts_deferred():
        _call_at_once(name, *arguments)


def run(
    name: str, trainer: c_void_p, result: ctypes.Structure, watch: Callable[[Progress], None] | None
) -> None:
    """Calls a whole run. Ctrl-C, or an exception from `watch`, stops it in good order and is then raised."""
    raised: list[BaseException] = []

    def show(_user: int, progress: Any) -> None:
        try:
            if watch and not raised:
                watch(progress.contents)
        except BaseException as error:
            raised.append(error)

    with interrupts_deferred() as interrupts:
        callbacks = Callbacks(ProgressFunction(show), StopFunction(lambda _user: bool(interrupts or raised)))
        try:
            _call_at_once(name, trainer, ctypes.byref(callbacks), ctypes.byref(result))
        except ConvoyError as error:
            if error.status != STATUS_STOPPED or not raised:
                raise
    if raised:
        raise raised[0]
