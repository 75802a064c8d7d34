"""Untidy data sets under train and eval."""

import shutil

import pytest
from data_support import pack, write_tree

SMALL = ["--model", "resnet20", "--image-size", 16, "--threads", 1, "--augment", "none"]


def test_validation_labels_follow_the_training_names(convoy, tmp_path, make_images):
    data = make_images(tmp_path / "set", classes="abc", per_class=4, size=16, suffix=".bmp")
    convoy("train", *SMALL, "--data", data, "--batch", 12, "--steps", 3, "--out", "run")
    score = ["eval", "--weights", "run/model.safetensors", "--threads", 1, "--data"]
    alone = {}
    for name in "abc":
        shutil.copytree(data / name, tmp_path / f"only-{name}" / name)
        alone[name] = convoy.json(*score, f"only-{name}")["loss"]
    assert convoy.json(*score, data)["loss"] == pytest.approx(sum(alone.values()) / 3, rel=1e-4)
    for image in (data / "b").iterdir():
        image.unlink()
    assert convoy.json(*score, data)["loss"] == pytest.approx((alone["a"] + alone["c"]) / 2, rel=1e-4)
    (data / "c").rename(data / "d")
    assert "class 'd'" in convoy.error(*score, data)


def test_ranks_keep_step_over_unequal_shards_and_a_bad_image(convoy, tmp_path, make_images):
    data = make_images(tmp_path / "set", per_class=6, size=16, suffix=".bmp")
    files = [(str(path.relative_to(data)), path.read_bytes()) for path in sorted(data.rglob("*.bmp"))]
    files[5] = (files[5][0], b"")
    write_tree(
        tmp_path / "shards",
        {f"{index}.tar": pack(dict(part)) for index, part in enumerate([files[:2], files[2:7], files[7:]])},
    )
    (tmp_path / "one.tar").write_bytes(pack(dict(files)))
    train = ["train", *SMALL, "--batch", 4, "--epochs", 2, "--val", "shards", "--data"]
    threads = convoy.json(*train, "one.tar", "--replicas", 2, "--out", "threads")
    ranks = convoy.json(*train, "shards", "--out", "ranks", ranks=2)
    assert (ranks["steps"], ranks["images"]) == (threads["steps"], threads["images"]) == (4, 32)
    assert ranks["loss"] == pytest.approx(threads["loss"], rel=1e-4)
    scored = convoy.json(
        "eval", "--weights", "ranks/model.safetensors", "--threads", 1, "--data", "one.tar", ranks=2
    )
    assert (scored["images"], scored["skipped"]) == (17, 1)
