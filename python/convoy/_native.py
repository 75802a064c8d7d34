"""libconvoy through ctypes, which releases the GIL for the length of every call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import os
import signal
import threading
from collections.abc import Iterator
from ctypes import c_bool, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

TASK_TRAIN = 2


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
def interrupts_deferred() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends. ctypes would swallow one that met the log callback."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    arrived: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _frame: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(signal.SIGINT, None)


def call(name: str, *arguments: object) -> None:
    """Calls a function whose last parameter is a convoy_error, and raises what it reports."""
    error = Error()
    with interrupts_deferred():
        status = getattr(library(), name)(*arguments, ctypes.byref(error))
    if status != 0:
        raise ConvoyError(error.message.decode(errors="replace"), status)
