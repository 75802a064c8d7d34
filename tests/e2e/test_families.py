"""The built-in families, against what bench/networks.py recorded from torchvision in float64."""

import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))
import agreement_case as case  # noqa: E402

LINES = (ROOT / "tests" / "fixtures" / "families.txt").read_text().splitlines()
RECORDED = {line.split()[0]: line.split()[1:] for line in LINES if not line.startswith("#")}
PUBLISHED_PARAMETERS = {
    "alexnet": 61_100_840,
    "vgg16": 138_357_544,
    "googlenet": 6_624_904,
    "inception_v3": 23_834_568,
    "resnext50_32x4d": 25_028_904,
    "wide_resnet50_2": 68_883_240,
    "densenet121": 7_978_856,
    "mobilenet_v2": 3_504_872,
    "mobilenet_v3_large": 5_483_032,
    "efficientnet_b0": 5_288_548,
    "efficientnet_v2_s": 21_458_488,
    "regnet_y_800mf": 6_432_512,
    "convnext_tiny": 28_589_128,
}


def test_the_list_has_torchvisions_parameter_counts(convoy):
    listed = {row["name"]: row for row in convoy.json("models")["models"]}
    assert {name: listed[name]["parameters"] for name in PUBLISHED_PARAMETERS} == PUBLISHED_PARAMETERS
    assert listed["inception_v3"]["image_size"] == 299
    assert listed["resnet50"]["flops"] == pytest.approx(2 * 4.089e9, rel=1e-3)


# VGG is AlexNet's code at twice the weights, and the wide ResNet is ResNeXt's; bench/networks.py runs them.
@pytest.mark.parametrize("name", sorted(set(case.FAMILIES) - {"vgg16", "wide_resnet50_2"}))
def test_two_steps_and_the_scores_are_pytorchs(convoy, tmp_path, name):
    _, loss, scored, first, *movement = RECORDED[name]
    size = case.size_for(name)
    case.write_pictures(case.made_up_pictures(size), tmp_path / "data")
    job = ["train", "--device", "cpu", *case.train_flags(size, name), "--data", "data"]
    convoy(*job, "--steps", 1, "--lr", 0, "--momentum", 0, "--out", "names")
    with safe_open(tmp_path / "names" / "model.safetensors", "np") as file:
        start = {key: case.initial_tensor(key, file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
    save_file(start, tmp_path / "start.safetensors")

    plain = ["--dropout", 0, "--drop-path", 0, "--bn-momentum", 1]
    result = convoy.json(*job, *plain, "--weights", "start.safetensors", "--out", "run")
    assert result["loss"] == pytest.approx(float(loss), rel=1e-4)
    moved = case.summarize(
        first, load_file(tmp_path / "run" / "model.safetensors")[first].astype(float) - start[first]
    )
    assert moved == pytest.approx(np.array(movement, float), abs=1e-2 * float(movement[0]))
    if name == "mobilenet_v2":  # its variances of two images are so near 0 that PyTorch in float32 is 10% off
        return
    scores = convoy.json("eval", "--device", "cpu", "--weights", "run/model.safetensors", "--data", "data")
    assert scores["loss"] == pytest.approx(float(scored), rel=1e-4)


def test_stages_replicas_and_recomputation_give_one_devices_weights_with_dropout(
    convoy, make_images, tmp_path
):
    data = make_images(tmp_path / "data")
    job = [
        "train",
        "--model",
        "efficientnet_b0",
        "--image-size",
        32,
        "--data",
        data,
        "--steps",
        1,
        "--threads",
        1,
    ]

    def weights(name, *flags):
        convoy(*job, *flags, "--out", name)
        tensors = load_file(tmp_path / name / "model.safetensors")
        return np.concatenate([tensors[key].ravel() for key in sorted(tensors) if key.endswith("weight")])

    alone = weights("alone", "--batch", 16, "--chunks", 2)
    without = np.linalg.norm(
        weights("plain", "--batch", 16, "--chunks", 2, "--dropout", 0, "--drop-path", 0) - alone
    )
    for layout in (
        ["--batch", 8, "--replicas", 2],
        ["--batch", 16, "--chunks", 2, "--stages", 3, "--recompute", "always"],
    ):
        assert np.linalg.norm(weights(layout[2][2:], *layout) - alone) < 1e-3 * without


def test_a_models_own_momentum_holds_unless_one_is_given(convoy):
    job = ["plan", "--model", "mobilenet_v3_small"]
    assert convoy.json(*job)["config"]["bn_momentum"] == 0.01
    assert convoy.json(*job, "--bn-momentum", 0.1)["config"]["bn_momentum"] == 0.1


def test_dropout_is_refused_where_the_model_has_none(convoy):
    assert "resnet18 has no dropout" in convoy.error(
        "plan", "--model", "resnet18", "--dropout", 0.2, status=2
    )


def test_a_misspelt_name_is_answered_with_its_kin(convoy):
    line = convoy.error("plan", "--model", "MobileNetV3", status=2)
    assert "mobilenet_v3_large" in line and "mobilenet_v2" not in line and "convoy models" in line
