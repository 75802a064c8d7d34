"""The Python package, over the library that lies beside the command."""

import os
import queue
import signal
import sys
import threading
from pathlib import Path

import convoy
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

if "CONVOY_BIN" in os.environ:
    os.environ["CONVOY_LIBRARY"] = str(Path(os.environ["CONVOY_BIN"]).resolve().parent / "libconvoy.so")

RANDOM = np.random.default_rng(0)
BATCHES = [
    (RANDOM.integers(0, 256, (4, 8, 8, 3), dtype=np.uint8), RANDOM.integers(0, 3, 4)) for _ in range(3)
]


def small(**options):
    return convoy.Trainer(**{"model": "resnet20", "classes": 3, "threads": 1, "lr": 0.001, **options})


@pytest.fixture(scope="module")
def expected():
    with small() as trainer:
        return [trainer.step(*batch) for batch in BATCHES]


def test_an_iterable_and_a_queue_train_as_single_steps_do(expected):
    assert [step.number for step in expected] == [1, 2, 3]
    assert small().fit(BATCHES) == expected
    waiting = queue.Queue()
    for item in [*BATCHES, None]:
        waiting.put(item)
    assert small().fit(waiting) == expected


def test_scoring_between_steps_disturbs_nothing(expected):
    trainer = small()
    for step, wanted in zip(trainer.steps(BATCHES), expected):
        assert step == wanted
        assert trainer.score(np.zeros((5, 8, 8, 3), np.uint8)).shape == (5, 3)


def test_normalized_nchw_floats_as_from_a_dataloader_are_the_same_images(expected):
    images, labels = BATCHES[0]
    floats = ((images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    with pytest.warns(UserWarning, match="batch of 1 images"):
        [step] = small().fit([[floats, labels], [floats[:1], labels[:1]]])
    assert step.loss == pytest.approx(expected[0].loss, rel=1e-4)


def test_one_channel_is_a_grey_image():
    trainer, grey = small(), BATCHES[0][0][..., :1]
    for images in (grey, grey.transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(trainer.score(images), trainer.score(np.tile(grey, 3)))


def test_saved_weights_score_alike(tmp_path):
    trainer = small()
    trainer.fit(BATCHES, epochs=2)
    trainer.save(tmp_path / "model.safetensors")
    assert load_file(tmp_path / "model.safetensors")["fc.weight"].shape == (3, 64)
    loaded = small(weights=tmp_path / "model.safetensors", batch=4)
    np.testing.assert_array_equal(loaded.score(BATCHES[0][0]), trainer.score(BATCHES[0][0]))


def failing(error):
    yield BATCHES[0]
    raise error


def interrupted():
    yield BATCHES[0]
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("batches", "kind"), [(failing(KeyError("x")), KeyError), (interrupted(), KeyboardInterrupt)]
)
def test_an_exception_comes_through_and_training_can_go_on(expected, batches, kind):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    trainer = small()
    with pytest.raises(kind):
        trainer.fit(batches)
    signal.signal(signal.SIGINT, handler)
    assert trainer.step(*BATCHES[1]) == expected[1]


def test_other_threads_run_during_a_step_and_ctrl_c_ends_it():
    trainer = small()
    trainer.step(*BATCHES[0])
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and os.kill(os.getpid(), signal.SIGINT))
    handler, interval = signal.signal(signal.SIGINT, signal.default_int_handler), sys.getswitchinterval()
    thread.start()
    # With forced switches off, the thread gets the GIL only if a call gives it up.
    sys.setswitchinterval(1000)
    try:
        with pytest.raises(KeyboardInterrupt):
            go.set()
            for _ in range(2000):
                trainer.step(*BATCHES[0])
    finally:
        sys.setswitchinterval(interval)
        thread.join()
        signal.signal(signal.SIGINT, handler)
    assert trainer.step(*BATCHES[0]).number > 1


def test_a_queue_passes_on_errors_and_times_out():
    waiting = queue.Queue()
    waiting.put(OSError("disk"))
    with pytest.raises(OSError, match="disk"):
        small().fit(waiting)
    with pytest.raises(TimeoutError, match="empty"):
        small(timeout=0.01).fit(waiting)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="a list in the classes' order"):
        convoy.Trainer(class_weights={"dark": 2})
    with pytest.raises(convoy.ConvoyError, match="momentum"):
        small(momentun=0.5)
    images, labels = BATCHES[0]
    with small() as trainer:
        trainer.step(images, labels)
        for batch, kind, words in [
            ((images[:, :4, :4], labels), ValueError, "4 pixels"),
            ((images.astype(np.float32), labels), ValueError, "give uint8"),
            ((images.astype(np.int64), labels), TypeError, "int64"),
            ((images[0], labels), ValueError, "shape"),
            ((images, labels[:2]), ValueError, "4 integers"),
            ((images, labels + 2**32), ValueError, "outside 0 to 2"),
            ((images[:2], labels[:2]), convoy.ConvoyError, "4"),
        ]:
            with pytest.raises(kind, match=words):
                trainer.step(*batch)
    with pytest.raises(ValueError, match="closed"):
        trainer.step(images, labels)


@pytest.fixture
def photos(tmp_path):
    for name, level in [("dark", 60), ("light", 190)]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(8):
            pixels = np.random.default_rng([level, number]).integers(
                level - 50, level + 50, (8, 8, 3), np.uint8
            )
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{number}.png")
    return tmp_path / "photos"


FROM_FILES = {"model": "resnet20", "image_size": 8, "batch": 4, "threads": 1, "lr": 0.01, "val_split": 0.25}


def test_files_are_trained_on_scored_and_predicted(photos, tmp_path):
    seen = []
    with convoy.Trainer(**FROM_FILES, data=photos, epochs=8, augment="none", out=tmp_path / "run") as trainer:
        run = trainer.train(seen.append)
        assert trainer.class_names == ["dark", "light"]
        assert trainer.evaluate().loss == run.history[-1].validation.loss
        [own] = trainer.predict(photos / "light/0.png")
        with pytest.raises(ValueError, match="train\\(\\)"):
            trainer.step(*BATCHES[0])
    assert seen == run.history and [epoch.number for epoch in seen] == list(range(1, 9))
    assert (run.steps, run.images, run.top1, run.resumed_from_step) == (24, 96, 1, 0)
    assert run.best_epoch == max(epoch.number for epoch in seen if epoch.is_best)

    weights = tmp_path / "run/model.safetensors"
    assert convoy.evaluate(weights=weights, data=photos, val_split=0.25).loss == pytest.approx(
        seen[-1].validation.loss, rel=1e-4
    )
    (photos / "dark/0.png").rename(photos / "light/dark.png")
    scored = convoy.evaluate(weights=weights, data=photos)
    assert scored.confusion.tolist() == [[7, 0], [1, 8]]
    assert scored.balanced_accuracy == pytest.approx(17 / 18) and scored.classes[0].precision == 7 / 8
    assert [(Path(one.file).name, one.label, one.predicted) for one in scored.mistakes] == [
        ("dark.png", "light", "dark")
    ]
    (tmp_path / "bad.png").write_bytes(b"")
    good, bad = convoy.predict([photos / "light/0.png", tmp_path / "bad.png"], top=1, weights=weights)
    assert [guess.name for guess in good.top] == ["light"] and bad.error and not bad.top
    assert good.top[0].probability == pytest.approx(own.top[0].probability, rel=1e-4)


@pytest.mark.parametrize(
    ("stop", "kind"),
    [(lambda _: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (lambda _: {}["x"], KeyError)],
)
def test_a_run_that_is_stopped_saves_and_resumes(photos, tmp_path, stop, kind):
    options = {**FROM_FILES, "data": photos, "epochs": 3, "out": tmp_path / "run", "resume": True}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(kind):
        convoy.train(stop, **options)
    signal.signal(signal.SIGINT, handler)
    run = convoy.train(**options)
    assert (run.resumed_from_step, run.steps) == (4, 9)


def test_fine_tuning_fits_its_schedule_to_the_batches(tmp_path, caplog):
    small(image_size=8).save(tmp_path / "first.safetensors")
    options = {"recipe": "finetune", "weights": tmp_path / "first.safetensors"}
    rates = [step.rate for step in small(**options).fit(BATCHES + BATCHES[:1], epochs=3)]
    assert rates[2] == pytest.approx(0.001) and rates[-1] < 1e-4
    rates = [step.rate for step in small(**options, steps=20).fit(iter(BATCHES))]
    assert rates[1] == pytest.approx(0.001) and "unknown" not in caplog.text
    rates = [step.rate for step in small(**options).fit(iter(BATCHES))]
    assert rates[2] == pytest.approx(0.001 * 2 / 50) and "length of the run is unknown" in caplog.text
