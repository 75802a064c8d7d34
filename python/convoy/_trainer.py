"""The trainer."""

from __future__ import annotations

import ctypes
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convoy import _native as native
from convoy._batches import Batches, as_images, as_labels, count_batches, iterate
from convoy._native import LOG_TO_PYTHON, TASK_TRAIN, StepResult, TrainerConfig, call, library
from convoy._results import ClassScore, Epoch, Evaluation, Guess, Mistake, Prediction, Run, Step, copy_of

Option = Union[str, bool, float, os.PathLike[str], Sequence[float], None]
Paths = Union[str, os.PathLike[str], Iterable[Union[str, os.PathLike[str]]]]
Arrays = tuple[NDArray[Any], NDArray[np.int32]]

LISTED_MISTAKES = 16


def _option_text(value: Option) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, (str, os.PathLike)):
        return os.fsencode(value)
    if isinstance(value, Mapping):
        raise TypeError("no option takes a dict; give class_weights= a list in the classes' order, or a file")
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    return (",".join(map(str, value)) if isinstance(value, Sequence) else str(value).lower()).encode()


def _release(trainer: ctypes.c_void_p, options: ctypes.c_void_p) -> None:
    library().convoy_trainer_destroy(trainer)
    library().convoy_options_destroy(options)


class Trainer:
    """A model on its devices. The keywords are the options of `convoy train`, with _ for -.

    With `data=`, `train` runs it. Otherwise feed it through `step`, `steps` or `fit`.

    The model is built on first use. The first images give `input_type`, `image_size` and `batch`, where those
    were not set. Use a trainer from one thread at a time.
    """

    _task = TASK_TRAIN

    def __init__(self, **options: Option) -> None:
        self._trainer, self._options = ctypes.c_void_p(), ctypes.c_void_p()
        call("convoy_options_create", ctypes.byref(self._options))
        self._finalizer = weakref.finalize(self, _release, self._trainer, self._options)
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

    @property
    def class_names(self) -> list[str]:
        """In the order of the scores; numbers where no names are known."""
        self._build()
        names = (
            library().convoy_trainer_class_name(self._trainer, i) for i in range(self._number("classes"))
        )
        return [os.fsdecode(name) for name in names]

    def train(self, on_epoch: Callable[[Epoch], object] | None = None) -> Run:
        """Trains on `data=` as `convoy train` does, with validation, checkpoints and `out=`."""
        self._build()
        history: list[Epoch] = []

        def watch(progress: native.Progress) -> None:
            if progress.event == native.EVENT_EPOCH:
                scored = self._evaluation(progress.validation.contents, 0) if progress.validation else None
                history.append(
                    Epoch(progress.epoch, progress.epoch_loss, progress.epoch_top1, scored, progress.is_best)
                )
                if on_epoch:
                    on_epoch(history[-1])

        result = native.RunResult()
        native.run("convoy_trainer_train", self._trainer, result, watch)
        unknown = {} if result.validated else dict.fromkeys(["top1", "best_top1", "best_epoch"])
        return copy_of(Run, result, history=history, **unknown)

    def evaluate(self) -> Evaluation:
        """Scores the validation set: `val=`, `val_split=`, or the one that `data=` holds."""
        self._build()
        result = native.EvaluationResult()
        native.run("convoy_trainer_evaluate", self._trainer, result, None)
        return self._evaluation(result, LISTED_MISTAKES)

    def predict(self, paths: Paths, top: int = 5) -> list[Prediction]:
        """The likeliest classes of image files, in the order given. A folder stands for its images."""
        names = [os.fsencode(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
        self._build()
        predictions: list[Prediction] = []

        def report(_user: int, file: bytes, guesses: Any, count: int, problem: bytes | None) -> None:
            best = [copy_of(Guess, guess, name=os.fsdecode(guess.name)) for guess in guesses[:count]]
            predictions.append(Prediction(os.fsdecode(file), best, os.fsdecode(problem) if problem else None))

        files = (ctypes.c_char_p * len(names))(*names)
        call(
            "convoy_trainer_predict",
            self._trainer,
            files,
            len(names),
            top,
            native.PredictionFunction(report),
            None,
        )
        return predictions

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
        if epochs > 1 and count_batches(batches) and not self.option("steps"):
            self._suggest("epochs", epochs)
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
            config = TrainerConfig(ctypes.sizeof(TrainerConfig), self._task, self._options, log=LOG_TO_PYTHON)
            call("convoy_trainer_create", ctypes.byref(config), ctypes.byref(self._trainer))

    def _build_for(self, images: NDArray[Any]) -> None:
        self._suggest("input-type", images.dtype.name)
        self._suggest("image-size", images.shape[1])
        self._build()
        kind, size = self.option("input-type"), self._number("image-size")
        if (images.dtype.name, images.shape[1]) != (kind, size):
            raise ValueError(f"images are {images.dtype} of {images.shape[1]} pixels; give {kind} of {size}")

    def _evaluation(self, result: native.EvaluationResult, mistakes: int) -> Evaluation:
        details, names = native.EvaluationDetails(), self.class_names
        call("convoy_trainer_evaluation_details", self._trainer, mistakes, ctypes.byref(details))
        shape = (len(names), len(names))
        return copy_of(
            Evaluation,
            result,
            balanced_accuracy=details.balanced_accuracy,
            macro_f1=details.macro_f1,
            classes=[
                copy_of(ClassScore, details.classes[i], name=name, images=result.class_images[i])
                for i, name in enumerate(names)
            ],
            confusion=np.ctypeslib.as_array(result.confusion, shape).copy() if result.confusion else None,
            mistakes=[
                copy_of(
                    Mistake,
                    one,
                    file=os.fsdecode(one.file),
                    label=names[one.label],
                    predicted=names[one.predicted],
                )
                for one in details.mistakes[: details.mistake_count]
            ],
        )

    def _prepare(self, images: ArrayLike, labels: ArrayLike, epoch_steps: int = 0) -> Arrays:
        if self.option("data"):
            raise ValueError("this trainer reads its own batches; call train(), or leave data= out")
        array = as_images(images)
        if epoch_steps:
            self._suggest("epoch-size", epoch_steps * len(array))
        self._suggest("batch", max(1, len(array) // self._number("replicas")))
        self._build_for(array)
        return array, as_labels(labels, len(array), self._number("classes"))

    def _full_batches(self, batches: Batches) -> Iterator[Arrays]:
        epoch_steps = count_batches(batches)
        for images, labels in iterate(batches, float(self.option("timeout") or 0)):
            batch = self._prepare(images, labels, epoch_steps)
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
        return copy_of(Step, result)


class _Evaluator(Trainer):
    _task = native.TASK_EVAL


class _Predictor(Trainer):
    _task = native.TASK_PREDICT


def train(on_epoch: Callable[[Epoch], object] | None = None, **options: Option) -> Run:
    """`convoy train`, with its options as keywords."""
    with Trainer(**options) as trainer:
        return trainer.train(on_epoch)


def evaluate(**options: Option) -> Evaluation:
    """`convoy eval`: scores `weights=` on `data=`."""
    with _Evaluator(**options) as evaluator:
        return evaluator.evaluate()


def predict(paths: Paths, top: int = 5, **options: Option) -> list[Prediction]:
    """`convoy predict`: the likeliest classes of image files, by `weights=`."""
    with _Predictor(**options) as predictor:
        return predictor.predict(paths, top)
