"""Two steps of ResNet-50 against PyTorch's, as bench/agreement.py recorded them in float64."""

import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))
import agreement_case as case  # noqa: E402

# Of a tensor's movement. The worst is 2.5e-3 with AVX2, and the median 6e-5.
TOLERANCE = 1e-2


def train_two_steps(convoy, folder, *flags):
    """The loss as a multiple of PyTorch's, and each tensor's error."""
    lines = (ROOT / "tests" / "fixtures" / "resnet50_two_steps.txt").read_text().splitlines()
    (size, loss), *rows = [line.split() for line in lines if not line.startswith("#")]
    initial = {name: case.initial_tensor(name, list(map(int, shape.split("x")))) for name, shape, *_ in rows}
    save_file(initial, folder / "initial.safetensors")
    case.write_pictures(case.made_up_pictures(int(size)), folder / "data")

    files = "--data", "data", "--weights", "initial.safetensors", "--out", "out"
    result = convoy.json("train", "--device", "cpu", *case.train_flags(int(size)), *files, *flags)

    trained = load_file(folder / "out" / "model.safetensors")
    errors = {}
    for name, _, *expected in rows:
        assert trained[name].shape == initial[name].shape
        actual = case.summarize(name, trained[name].astype(float) - initial[name])
        errors[name] = np.abs(actual - np.array(expected, float)).max() / float(expected[0])
    return result["loss"] / float(loss), errors


def test_two_steps_move_every_tensor_as_pytorch_does(convoy, tmp_path):
    loss, errors = train_two_steps(convoy, tmp_path)
    assert loss == pytest.approx(1, rel=1e-4)
    assert {
        name: e for name, e in errors.items() if not e < (5e-4 if "running_" in name else TOLERANCE)
    } == {}


def test_a_missing_weight_decay_is_noticed(convoy, tmp_path):
    _, errors = train_two_steps(convoy, tmp_path, "--weight-decay", 0)
    weights = [error for name, error in errors.items() if "running_" not in name]
    assert np.median(weights) > 10 * TOLERANCE
