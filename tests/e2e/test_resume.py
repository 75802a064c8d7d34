"""Checkpoints: stopping, killing and resuming, and all that can go wrong with --out."""

import json
import os
import random
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

CHECKPOINT = "checkpoint.safetensors"
ENDLESS = ["--steps", 10**6]


@pytest.fixture(scope="module")
def train(module_convoy, make_images):
    """A command with augmentation, momentum and a schedule, and six steps an epoch."""
    photos = make_images(module_convoy.folder / "photos", size=12)
    model = ["--model", "resnet20", "--image-size", 8, "--threads", 1, "--batch", 4, "--lr", 0.01]
    return ["train", *model, "--data", photos, "--lr-schedule", "onecycle", "--random-erasing", 0.5]


def model_bytes(convoy, out, name="model.safetensors"):
    return (convoy.folder / out / name).read_bytes()


def logged_steps(folder):
    path = folder / "metrics.jsonl"
    lines = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [(line["step"], line["loss"], line["loss_scale"]) for line in lines if line["event"] == "train"]


def wait_for_step(process, folder, step):
    while len(logged_steps(folder)) < step:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def rank_processes(launcher):
    """The convoy processes at or below one that a test started."""
    tasks = Path(f"/proc/{launcher}/task")
    children = [int(pid) for path in tasks.glob("*/children") for pid in path.read_text().split()]
    return [pid for child in children for pid in rank_processes(child)] or [launcher]


@pytest.mark.parametrize(
    "flags",
    [
        ["--optimizer", "adamw", "--replicas", 2, "--batch", 2, "--variable-update", "sharded"],
        ["--precision", "fp16", "--loss-scale", 2**17, "--loss-scale-interval", 3, "--stages", 2],
        [
            "--mixup",
            1,
            "--cutmix",
            1,
            "--ema",
            0.7,
            "--class-weights",
            "1,2,3",
            "--val-split",
            0.25,
            "--stages",
            2,
        ],
    ],
)
def test_four_and_six_steps_give_the_bits_of_ten(convoy, train, flags):
    command = [*train, *flags, "--epochs", 3, "--resume"]
    unbroken = convoy.json(*command, "--steps", 10, "--out", "unbroken")
    assert convoy.json(*command, "--steps", 4, "--out", "broken")["resumed_from_step"] == 0
    resumed = convoy.json(*command, "--steps", 10, "--out", "broken", "--workers", 3)
    assert (resumed["resumed_from_step"], resumed["steps"], resumed["loss"]) == (4, 10, unbroken["loss"])
    assert model_bytes(convoy, "broken") == model_bytes(convoy, "unbroken")
    assert logged_steps(convoy.folder / "broken") == logged_steps(convoy.folder / "unbroken")

    finished = convoy.json("train", "--out", "broken", "--resume")
    assert (finished["resumed_from_step"], finished["steps"], finished["loss"]) == (10, 10, unbroken["loss"])
    assert model_bytes(convoy, "broken") == model_bytes(convoy, "unbroken")


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_run_killed_at_random_ends_with_the_same_bits(convoy, train, ranks):
    command = [*train, "--steps", 30, "--val-split", 0.25, "--checkpoint-every", 1, "--resume"]
    convoy(*command, "--out", "unbroken", ranks=ranks)
    chance = random.Random(0)
    for step in (1, 4, 8, 13, 16)[:: 2 if ranks else 1]:
        process = convoy.start(*command, "--out", "killed", ranks=ranks)
        wait_for_step(process, convoy.folder / "killed", step)
        time.sleep(chance.uniform(0, 0.01))
        for pid in rank_processes(process.pid):
            os.kill(pid, signal.SIGKILL)
        process.communicate()
    assert convoy.json(*command, "--out", "killed", ranks=ranks)["resumed_from_step"] >= 15
    for name in ("model.safetensors", "best.safetensors"):
        assert model_bytes(convoy, "killed", name) == model_bytes(convoy, "unbroken", name)
    assert logged_steps(convoy.folder / "killed") == logged_steps(convoy.folder / "unbroken")
    assert not list((convoy.folder / "killed").glob("*.partial"))


@pytest.mark.parametrize(
    ("number", "ranks"),
    [(signal.SIGTERM, None), (signal.SIGINT, None), (signal.SIGUSR1, None), (signal.SIGUSR1, 2)],
)
def test_a_signal_to_one_rank_saves_on_all(convoy, train, number, ranks):
    command = [*train, "--epochs", 1000, "--resume"]
    process = convoy.start(*command, "--out", "stopped", "--json", ranks=ranks)
    wait_for_step(process, convoy.folder / "stopped", 2)
    os.kill(rank_processes(process.pid)[-1], number)
    output, errors = process.communicate()
    assert process.returncode == 75, errors
    steps = json.loads(output)["steps"]
    resumed = convoy.json(*command, "--out", "stopped", "--steps", steps + 2, ranks=ranks)
    assert resumed["resumed_from_step"] == steps
    convoy(*command, "--out", "unbroken", "--steps", steps + 2, ranks=ranks)
    assert model_bytes(convoy, "stopped") == model_bytes(convoy, "unbroken")


def test_a_checkpoint_resumes_on_other_replicas_and_stages(convoy, train):
    command = [*train, "--epochs", 2, "--lr", 0.001, "--resume"]
    convoy(*command, "--chunks", 2, "--steps", 3, "--out", "unbroken")
    convoy(
        *command,
        "--replicas",
        2,
        "--batch",
        2,
        "--variable-update",
        "sharded",
        "--steps",
        1,
        "--out",
        "moved",
    )
    convoy(*command, "--stages", 3, "--chunks", 2, "--steps", 2, "--out", "moved")
    servers = ["--replicas", 2, "--batch", 2, "--variable-update", "parameter_server"]
    convoy(*command, *servers, "--steps", 3, "--out", "moved")
    unbroken, moved = (load_file(convoy.folder / out / CHECKPOINT) for out in ("unbroken", "moved"))
    momenta = [name for name in unbroken if name.startswith("optimizer.0.")]
    assert len(momenta) == 65
    expected, actual = (
        np.concatenate([file[name].ravel() for name in momenta]) for file in (unbroken, moved)
    )
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)

    # Half an epoch is done, so at twice the global batch that leaves two steps of it and three of the next.
    grown = convoy(*command, "--replicas", 2, "--out", "moved", "--json")
    assert "the global batch was 4 before the checkpoint, and is 8" in grown.stderr
    assert json.loads(grown.stdout)["steps"] == 3 + 2 + 3


@pytest.fixture
def saved(convoy, train):
    """A checkpoint after two steps, which must still be there when the test ends."""
    convoy(*train, "--steps", 2, "--out", "run")
    path = convoy.folder / "run" / CHECKPOINT
    before = path.read_bytes(), model_bytes(convoy, "run")
    yield path
    assert (path.read_bytes(), model_bytes(convoy, "run")) == before


def test_a_folder_that_holds_another_run_is_left_alone(convoy, train, saved, make_images):
    assert "add --resume" in convoy.error(*train, "--steps", 4, "--out", "run")
    command = [*train, "--steps", 4, "--out", "run", "--resume"]
    assert "--model has changed" in convoy.error(*command, "--model", "amoebanetd-3x8", "--image-size", 64)
    assert "--optimizer has changed" in convoy.error(*command, "--optimizer", "lars")
    other = make_images(convoy.folder / "other", per_class=7, size=12)
    assert "the data set has changed" in convoy.error(*command, "--data", other)
    moved = saved.rename(saved.with_name("elsewhere"))
    assert "holds the model of another run" in convoy.error(*command)
    moved.rename(saved)


def test_a_damaged_checkpoint_is_never_loaded(convoy, train, saved):
    good = saved.read_bytes()
    state = good.index(b'\\"step\\":') + 10
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (3, state, 10**6, len(good) - 1)]
    for damaged in [*flipped, good[:-1], good + b"\0", b""]:
        saved.write_bytes(damaged)
        message = convoy.error(*train, "--steps", 4, "--out", "run", "--resume")
        assert f"{CHECKPOINT} is damaged" in message
        assert saved.read_bytes() == damaged
    saved.write_bytes(good)


def test_a_failed_write_keeps_the_last_checkpoint(convoy, train, saved):
    def limit_files():
        os.setpgrp()
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    message = convoy.error(*train, "--steps", 4, "--out", "run", "--resume", preexec_fn=limit_files)
    assert CHECKPOINT in message
    assert "File too large" in message


def test_a_diverged_run_keeps_the_last_checkpoint(convoy, train, saved):
    command = [*train, "--out", "run", "--resume", "--lr", 1e30, "--checkpoint-every", 2]
    assert "from step 4 to step 13" in convoy.error(*command, "--steps", 100)
    assert "from step 4 to step 6" in convoy.error(*command, "--steps", 6)


def test_a_signal_does_not_save_a_diverged_run(convoy, train, saved):
    """Step 3 ruins the weights, and the ten failed steps that follow are slow enough to stop."""
    slow = ["--device", "reference", "--lr", 1e30, "--lr-schedule", "constant", "--checkpoint-every", 1000]
    process = convoy.start(*train, *ENDLESS, *slow, "--out", "run", "--resume")
    wait_for_step(process, convoy.folder / "run", 4)
    process.send_signal(signal.SIGTERM)
    assert "without saving" in process.communicate()[1]
    assert process.returncode == 75


def test_paths_that_are_not_utf8_resume(convoy, make_images):
    photos = make_images(convoy.folder / os.fsdecode(b"caf\xe9 #1"), ["a", os.fsdecode(b"\xff")], size=12)
    out = os.fsdecode(b"\xe9t\xe9")
    convoy(
        "train",
        "--model",
        "resnet20",
        "--image-size",
        8,
        "--batch",
        4,
        "--data",
        photos,
        "--steps",
        1,
        "--out",
        out,
    )
    assert convoy.json("train", "--out", out, "--resume", "--steps", 2)["resumed_from_step"] == 1


def test_a_resume_chooses_threads_afresh_unless_the_user_chose_them(convoy, train):
    automatic = [*train[:5], *train[7:]]
    for out, command, expected in ("chosen", automatic, len(os.sched_getaffinity(0))), ("own", train, 1):
        one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
        assert convoy.json(*command, "--steps", 1, "--out", out, prefix=one_core)["config"]["threads"] == 1
        resumed = convoy.json("train", "--out", out, "--resume", "--steps", 2)
        assert resumed["config"]["threads"] == min(expected, resumed["system"]["cores"])


def test_a_greater_length_extends_a_finished_run(convoy, train):
    assert convoy.json(*train, "--epochs", 1, "--out", "run")["steps"] == 6
    assert convoy.json("train", "--out", "run", "--resume", "--steps", 8)["steps"] == 8
    assert convoy.json("train", "--out", "run", "--resume", "--epochs", 2)["steps"] == 12
    assert convoy.json("train", "--out", "run", "--resume")["steps"] == 12


def test_two_runs_cannot_share_a_folder(convoy, train):
    first = convoy.start(*train, *ENDLESS, "--out", "run")
    wait_for_step(first, convoy.folder / "run", 1)
    assert "another run is using run" in convoy.error(*train, *ENDLESS, "--out", "run", "--resume")
    assert first.poll() is None
