"""The programs of examples/, which the test build puts beside the command."""

import os
import subprocess
import sys

from safetensors.numpy import load_file


def test_a_custom_network_learns_through_the_c_api(convoy, tmp_path):
    program = convoy.program.parent / "custom_network"
    output = subprocess.check_output([program, tmp_path / "weights"], text=True)
    assert output.endswith("16 of 16 correct\n")
    assert load_file(tmp_path / "weights")["conv2.weight"].shape == (16, 16, 3, 3)


def test_the_c_producer_feeds_training(convoy, tmp_path):
    convoy.require("zmq")
    job = [
        "--model",
        "resnet20",
        "--image-size",
        16,
        "--batch",
        16,
        "--classes",
        2,
        "--steps",
        25,
        "--lr",
        0.02,
    ]
    with subprocess.Popen(
        [convoy.program.parent / "zmq_producer", "ipc://batches"], cwd=tmp_path
    ) as producer:
        try:
            result = convoy.json("train", "--data", "zmq:ipc://batches", *job, "--out", "run")
        finally:
            producer.kill()
    assert result["loss"] < 0.1


def test_the_python_feed_learns(convoy):
    places = {"PYTHONPATH": convoy.root / "python", "CONVOY_LIBRARY": convoy.program.parent / "libconvoy.so"}
    script = convoy.root / "examples" / "python_feed.py"
    output = subprocess.check_output([sys.executable, script], env={**os.environ, **places}, text=True)
    assert output.endswith("accuracy on new images: 1.00\n")
