"""Weights as people have them: wrapped, with other heads, and in timm's and transformers' folders."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

SIZE = ["--image-size", 16, "--threads", 1]


@pytest.fixture(scope="module")
def photos(module_convoy, make_images):
    return make_images(module_convoy.folder / "photos", size=24, per_class=2)


def trained(convoy, photos, model):
    convoy(
        "train",
        "--model",
        model,
        *SIZE,
        "--batch",
        6,
        "--steps",
        2,
        "--lr",
        0.01,
        "--data",
        photos,
        "--out",
        model,
    )
    return load_file(convoy.folder / model / "model.safetensors")


def probabilities(convoy, photos, weights, *flags):
    result = convoy.json("predict", "--weights", weights, *flags, photos / "ant" / "000.png")
    return [
        guess["probability"] for guess in sorted(result["predictions"][0]["top"], key=lambda g: g["index"])
    ]


def saved(convoy, tensors):
    save_file(tensors, convoy.folder / "weights.safetensors")
    return "weights.safetensors"


@pytest.fixture(scope="module")
def tensors(module_convoy, photos):
    return trained(module_convoy, photos, "resnet20")


@pytest.fixture(scope="module")
def expected(module_convoy, photos, tensors):
    return probabilities(module_convoy, photos, "resnet20")


RENAMINGS = {
    "lightning": lambda name: f"state_dict.module.model.{name}",
    "compiled": lambda name: f"_orig_mod.{name}",
    "wrapped within": lambda name: name.replace("layer2.", "layer2.module."),
    "dropout in the head": lambda name: name.replace("fc.", "fc.1."),
    "head beside a backbone": lambda name: f"net.{name}".replace("net.fc", "classifier"),
}


@pytest.mark.parametrize("renaming", RENAMINGS)
def test_prefixes_and_a_renamed_head_change_nothing(convoy, photos, tensors, expected, renaming):
    weights = saved(convoy, {RENAMINGS[renaming](name): tensor for name, tensor in tensors.items()})
    assert probabilities(convoy, photos, weights, *SIZE) == expected


def test_of_two_copies_the_one_used_is_named(convoy, photos, tensors, expected):
    both = {f"model.{name}": tensor for name, tensor in tensors.items()}
    both |= {f"a_model_ema.module.{name}": np.asarray(tensor * 2) for name, tensor in tensors.items()}
    weights = saved(convoy, both)
    assert probabilities(convoy, photos, weights, *SIZE) == expected
    assert (
        "'model.*' is used, and 'a_model_ema.*' is not"
        in convoy("predict", "--weights", weights, photos).stderr
    )


def test_one_logit_is_the_probability_of_a_second_class(convoy, photos, tensors, expected):
    difference = {name: tensors[name][1:2] - tensors[name][:1] for name in ("fc.weight", "fc.bias")}
    pair = probabilities(convoy, photos, saved(convoy, tensors | difference), *SIZE)
    assert pair == pytest.approx(np.array(expected[:2]) / sum(expected[:2]), abs=1e-5)


HEADS = {
    "fc.1.weight [5, 64], fc.3.weight": {"fc.1.weight": (5, 64), "fc.1.bias": (5,), "fc.3.weight": (3, 5)},
    "but no classifier": {},
}


@pytest.mark.parametrize("message", HEADS)
def test_training_replaces_a_head_that_cannot_be_scored(convoy, photos, tensors, message):
    body = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
    weights = saved(
        convoy, body | {name: np.ones(shape, np.float32) for name, shape in HEADS[message].items()}
    )
    assert message in convoy.error("eval", "--weights", weights, "--data", photos)
    flags = ["--batch", 6, "--steps", 1, "--freeze", "--data", photos, "--out", "run"]
    assert "head is replaced" in convoy("train", "--weights", weights, *SIZE, *flags).stderr
    result = load_file(convoy.folder / "run" / "model.safetensors")
    assert result["fc.weight"].shape == (3, 64)
    assert np.array_equal(result["layer3.2.conv2.weight"], tensors["layer3.2.conv2.weight"])


def test_the_advice_for_weights_that_do_not_fit_works(convoy, photos, tensors):
    message = convoy.error("predict", "--model", "resnet18", "--weights", saved(convoy, tensors), photos)
    assert (
        "conv1.weight has shape [16, 3, 3, 3] for [64, 3, 7, 7], tensor bn1.weight has shape [16]" in message
    )
    assert message.endswith("--model resnet20")
    strange = saved(convoy, {"encoder.blocks.0.attention.weight": np.ones((4, 4), np.float32)})
    assert "--model FILE.onnx" in convoy.error("predict", "--weights", strange, photos)


@pytest.fixture(scope="module")
def resnet18(module_convoy, photos):
    return trained(module_convoy, photos, "resnet18")


def hub_folder(convoy, tensors, **files):
    folder = convoy.folder / "hub"
    folder.mkdir(exist_ok=True)
    if tensors:
        save_file(tensors, folder / "model.safetensors")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


PREPROCESSING = [
    "--interpolation",
    "bicubic",
    "--crop-fraction",
    0.95,
    "--mean",
    "0.4,0.5,0.6",
    "--std",
    0.25,
]


@pytest.fixture(scope="module")
def expected_of_hub(module_convoy, photos, resnet18):
    result = probabilities(module_convoy, photos, "resnet18", *PREPROCESSING)
    assert result != probabilities(module_convoy, photos, "resnet18", *PREPROCESSING[2:])
    return result


def test_a_timm_folder_brings_its_preprocessing(convoy, photos, resnet18, expected_of_hub):
    data = {"input_size": [3, 16, 16], "interpolation": "bicubic", "crop_pct": 0.95}
    data |= {"mean": [0.4, 0.5, 0.6], "std": [0.25] * 3}
    folder = hub_folder(convoy, resnet18, config={"architecture": "resnet18", "pretrained_cfg": data})
    assert probabilities(convoy, photos, folder) == expected_of_hub
    header = convoy("eval", "--weights", folder / "model.safetensors", "--data", photos).stderr
    assert "bicubic" in header
    assert "0.95" in header

    hub_folder(convoy, None, config={"architecture": "resnetblur18", "pretrained_cfg": data})
    assert "resnetblur18 that no built-in network computes" in convoy.error(
        "predict", "--weights", folder, photos
    )


def name_in_transformers(name):
    kinds = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    rules = {
        r"^fc": lambda m: "classifier.1",
        r"^(conv|bn)1": lambda m: f"resnet.embedder.embedder.{kinds[m[1]]}",
        r"^layer(\d)": lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers",
        r"\.(conv|bn)(\d)": lambda m: f".layer.{int(m[2]) - 1}.{kinds[m[1]]}",
        r"downsample\.(\d)": lambda m: f"shortcut.{kinds[m[1]]}",
    }
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def test_a_transformers_folder_brings_its_names(convoy, photos, resnet18, expected_of_hub):
    config = {"model_type": "resnet", "id2label": {"2": "a cat", "0": "an ant", "1": "a bee"}}
    processor = {"size": {"shortest_edge": 16}, "crop_pct": 0.95, "resample": 3}
    processor |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.25] * 3}
    renamed = {name_in_transformers(name): tensor for name, tensor in resnet18.items()}
    folder = hub_folder(convoy, renamed, config=config, preprocessor_config=processor)
    top = convoy.json("predict", "--weights", folder, photos / "ant" / "000.png")["predictions"][0]["top"]
    named = dict(zip(["an ant", "a bee", "a cat"], expected_of_hub))
    assert {guess["name"]: guess["probability"] for guess in top} == named
    # The names describe the classes, so folders that are named otherwise count in their own order.
    assert convoy.json("eval", "--weights", folder, "--data", photos)["images"] == 6

    hub_folder(convoy, None, config=config | {"downsample_in_bottleneck": True})
    assert "no built-in network computes" in convoy.error("predict", "--weights", folder, photos)
