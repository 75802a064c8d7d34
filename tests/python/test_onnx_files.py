"""Networks from PyTorch's two exporters, and convoy's exports in ONNX Runtime."""

import json
import os
import subprocess
from pathlib import Path

import convoy
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
FILES = ROOT / "tests" / "fixtures" / "onnx"
PROGRAM = ROOT / os.environ.get("CONVOY_BIN", "build/convoy")
IMAGES, LOGITS = (np.load(FILES / "expected.npz")[key] for key in ("images", "logits"))


def command(*words):
    return subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True)


def score(images=IMAGES, **options):
    with convoy.Trainer(device="cpu", batch=2, **options) as trainer:
        return trainer.score(images)


def refusal(model, tmp_path):
    onnx.save(model, tmp_path / "net.onnx")
    result = command("plan", "--model", tmp_path / "net.onnx")
    assert result.returncode == 1
    return result.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["older", "older-13", "newer"])
def test_a_whole_export_scores_as_pytorch_and_trains_under_the_modules_names(tmp_path, name):
    start = load_file(FILES / "state.safetensors")
    with convoy.Trainer(model=FILES / f"{name}.onnx", device="cpu", batch=2, weight_decay=0.1) as trainer:
        np.testing.assert_allclose(trainer.score(IMAGES), LOGITS, rtol=1e-5)
        trainer.step(IMAGES, [0, 2])
        trainer.save(tmp_path / "trained.safetensors")
        assert trainer.option("bn-momentum") == "0.01"
        scores = trainer.score(IMAGES)
    trained = load_file(tmp_path / "trained.safetensors")
    assert {key: value.shape for key, value in trained.items()} == {
        key: value.shape for key, value in start.items()
    }
    assert [key for key in start if np.array_equal(start[key], trained[key])] == []
    np.testing.assert_array_equal(score(weights=tmp_path / "trained.safetensors"), scores)


@pytest.mark.parametrize("name", ["older-folded", "newer-folded"])
def test_a_folded_export_scores_the_same_and_says_how_to_keep_it_whole(name):
    assert "do_constant_folding=False" in command("plan", "--model", FILES / f"{name}.onnx").stderr
    np.testing.assert_allclose(score(model=FILES / f"{name}.onnx"), LOGITS, atol=1e-5 * abs(LOGITS).max())


def test_a_stored_network_of_version_1_scores_as_pytorch():
    np.testing.assert_allclose(score(weights=FILES.parent / "graph_v1.safetensors"), LOGITS, rtol=1e-5)


def test_an_imported_network_runs_in_stages():
    np.testing.assert_allclose(score(model=FILES / "older.onnx", stages=2, chunks=1), LOGITS, rtol=1e-5)


@pytest.mark.parametrize(
    "network",
    [
        {"model": FILES / "older.onnx"},
        {"model": "amoebanetd-3x16", "image_size": 64, "classes": 3},
        {"model": "resnet50-v1", "image_size": 40, "classes": 3},
        {"model": "alexnet", "image_size": 130, "classes": 3},
    ],
    ids=lambda network: Path(network["model"]).name,
)
def test_an_export_passes_the_checker_and_agrees_with_onnx_runtime(tmp_path, network):
    size = network.get("image_size", 16)
    images = np.random.default_rng(0).standard_normal((5, 3, size, size), np.float32)
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\n")
    with convoy.Trainer(
        device="cpu", batch=5, lr=1e-3, bn_momentum=1, mean=0.25, labels=tmp_path / "names.txt", **network
    ) as trainer:
        trainer.step(images, [0, 1, 2, 0, 1])
        trainer.save(tmp_path / "net.safetensors")
        expected = trainer.score(images)
    assert (
        command(
            "export", "--weights", tmp_path / "net.safetensors", "--out", tmp_path / "net.onnx"
        ).returncode
        == 0
    )
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    for count in (1, 5):
        (logits,) = session.run(None, {"images": images[:count]})
        np.testing.assert_allclose(logits, expected[:count], atol=1e-4 * np.abs(expected).max())
    notes = session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["convoy.class_names"]) == ["ant", "bee", "cat"] and notes["convoy.mean"] == "0.25"
    if size == 16:
        np.testing.assert_allclose(score(images, model=tmp_path / "net.onnx"), expected, rtol=1e-5)


def test_all_missing_ops_are_named_at_once_with_their_nodes(tmp_path):
    model = onnx.load(FILES / "older.onnx")
    for node in model.graph.node:
        node.op_type = {"Relu": "Elu", "HardSwish": "Mish"}.get(node.op_type, node.op_type)
    line = refusal(model, tmp_path)
    assert "Elu (node '/gate/gate.1/Relu')" in line and "Mish (node" in line and "export it again" in line


def test_an_attribute_that_convoy_lacks_is_refused_by_name(tmp_path):
    model = onnx.load(FILES / "older.onnx")
    next(node for node in model.graph.node if node.op_type == "MaxPool").attribute.append(
        helper.make_attribute("skew", 1)
    )
    assert "attribute skew" in refusal(model, tmp_path)


def test_external_data_is_read_only_from_the_models_own_folder(tmp_path):
    (tmp_path / "own").mkdir()
    path = tmp_path / "own" / "net.onnx"
    onnx.save(
        onnx.load(FILES / "older.onnx"), path, save_as_external_data=True, location="data", size_threshold=64
    )
    np.testing.assert_allclose(score(model=path), LOGITS, rtol=1e-5)
    (tmp_path / "own" / "data").rename(tmp_path / "data")
    assert "copy that file along" in command("plan", "--model", path).stderr
    (tmp_path / "own" / "data").symlink_to(tmp_path / "data")
    assert "outside its own folder" in command("plan", "--model", path).stderr


def test_a_cut_file_is_called_damaged(tmp_path):
    (tmp_path / "cut.onnx").write_bytes((FILES / "older.onnx").read_bytes()[:-999])
    assert "damaged" in command("plan", "--model", tmp_path / "cut.onnx").stderr
