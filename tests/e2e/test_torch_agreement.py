"""Two steps of ResNet-50 against PyTorch's, as bench/agreement.py recorded them in float64."""

import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))
import agreement_case as case  # noqa: E402


def test_two_steps_move_every_tensor_as_pytorch_does(convoy, tmp_path):
    lines = (ROOT / "tests" / "fixtures" / "resnet50_two_steps.txt").read_text().splitlines()
    (size, loss), *rows = [line.split() for line in lines if not line.startswith("#")]
    initial = {name: case.initial_tensor(name, list(map(int, shape.split("x")))) for name, shape, *_ in rows}
    save_file(initial, tmp_path / "initial.safetensors")
    case.write_pictures(case.made_up_pictures(int(size)), tmp_path / "data")

    files = "--data", "data", "--weights", "initial.safetensors", "--out", "out"
    result = convoy.json("train", "--device", "cpu", *case.train_flags(int(size)), *files)

    assert result["loss"] == pytest.approx(float(loss), rel=1e-3)
    trained = load_file(tmp_path / "out" / "model.safetensors")
    errors = {"statistics": [], "weights": []}
    for name, _, *expected in rows:
        assert trained[name].shape == initial[name].shape
        actual = case.summarize(name, trained[name].astype(float) - initial[name])
        error = np.abs(actual - np.array(expected, float)).max() / float(expected[0])
        errors["statistics" if "running_" in name else "weights"].append((error, name))
    # PyTorch's own float32 run is off by up to 2e-2 of a weight's movement and 3e-5 of a statistic's, and the
    # largest of this many probes lies three or four deviations out.
    assert max(errors["statistics"])[0] < 5e-4, max(errors["statistics"])
    assert max(errors["weights"])[0] < 0.15, max(errors["weights"])
    assert np.median([error for error, _ in errors["weights"]]) < 0.03
