"""Training, evaluation and prediction, and the files that pass between them."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SMALL = ["--model", "resnet20", "--image-size", 8, "--threads", 1]


@pytest.fixture(scope="module")
def photos(module_convoy, make_images):
    return make_images(module_convoy.folder / "photos", size=12, suffix=".jpg")


@pytest.fixture(scope="module")
def run(module_convoy, photos):
    """A finished run: its result, with its folder under "out"."""
    out = module_convoy.folder / "run"
    flags = ["--batch", 8, "--epochs", 14, "--lr", 0.03, "--lr-schedule", "cosine", "--augment", "none"]
    result = module_convoy.json("train", *SMALL, *flags, "--data", photos, "--val", photos, "--out", out)
    return {**result, "out": out}


@pytest.fixture(scope="module")
def weights(run):
    return run["out"] / "model.safetensors"


def read_metrics(folder, event):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def test_a_folder_is_learned_completely(convoy, run, weights, photos):
    assert (run["steps"], run["images"], run["resumed_from_step"], run["top1"]) == (42, 336, 0, 1)
    scored = convoy.json("eval", "--weights", weights, "--data", photos)
    assert (scored["images"], scored["correct"], scored["skipped"]) == (24, 24, 0)
    assert scored["loss"] == pytest.approx(run["validation_loss"], rel=1e-3)
    assert scored["confusion"] == (8 * np.eye(3)).tolist()


def test_the_model_file_has_pytorchs_tensors_and_its_own_preprocessing(weights):
    tensors = load_file(weights)
    assert tensors["conv1.weight"].shape == (16, 3, 3, 3)
    assert tensors["fc.weight"].shape == (3, 64)
    counter = tensors["layer2.0.downsample.1.num_batches_tracked"]
    assert (counter.shape, counter.dtype, counter) == ((), np.int64, 42)
    metadata = safe_open(weights, "np").metadata()
    assert json.loads(metadata["convoy.class_names"]) == ["ant", "bee", "cat"]
    assert (metadata["convoy.model"], metadata["convoy.image_size"]) == ("resnet20", "8")


def test_the_best_epoch_is_kept_beside_the_last(convoy, run, photos):
    validations = read_metrics(run["out"], "validation")
    best = max(validations, key=lambda line: line["top1"])
    assert [line["epoch"] for line in validations] == list(range(1, 15))
    assert run["best_epoch"] == best["epoch"] < 14
    scored = convoy.json("eval", "--weights", run["out"] / "best.safetensors", "--data", photos)
    assert scored["loss"] == pytest.approx(best["loss"], rel=1e-3)


def test_tensorboard_reads_the_events(run):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = reader.EventAccumulator(str(run["out"])).Reload()
    for event, name in [("train", "loss"), ("train", "lr"), ("validation", "top1")]:
        lines, scalars = read_metrics(run["out"], event), events.Scalars(f"{event}/{name}")
        assert [scalar.step for scalar in scalars] == [line["step"] for line in lines]
        assert [scalar.value for scalar in scalars] == pytest.approx([line[name] for line in lines])


def test_saved_settings_repeat_the_run_however_the_file_was_saved(convoy, photos):
    flags = ["--recipe", "goyal", "--batch", 4, "--replicas", 2, "--steps", 3, "--random-erasing", 0.5]
    convoy("train", *SMALL, *flags, "--data", os.path.relpath(photos, convoy.folder), "--out", "first")
    text = (convoy.folder / "first" / "settings.txt").read_text()
    assert "\nlr = 0.003125\n" in text
    assert f"\ndata = {photos}\n" in text
    (convoy.folder / "windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    convoy("train", "--settings", "windows.txt", "--out", "second")
    first, second = (convoy.folder / name / "model.safetensors" for name in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()


def test_a_target_ends_the_run_and_is_timed(convoy, run):
    settings = run["out"] / "settings.txt"
    result = convoy.json("train", "--settings", settings, "--target-top1", 1, "--out", "again")
    assert result["steps"] == 3 * run["best_epoch"]
    assert 0 < result["seconds_to_target"] <= result["seconds"]


def test_predictions_come_in_the_order_given(convoy, weights, photos):
    files = [photos / "cat" / "003.jpg", photos / "ant" / "000.jpg"]
    predictions = convoy.json("predict", "--weights", weights, *files, photos / "bee")["predictions"]
    assert [entry["file"] for entry in predictions[:2]] == list(map(str, files))
    assert [entry["top"][0]["name"] for entry in predictions] == ["cat", "ant"] + ["bee"] * 8
    for entry in predictions:  # the top five of three classes
        probabilities = [guess["probability"] for guess in entry["top"]]
        assert probabilities == sorted(probabilities, reverse=True)
        assert (len(probabilities), sum(probabilities)) == (3, pytest.approx(1))


def test_validation_labels_follow_the_training_names(convoy, weights, photos):
    for name in ("ant", "cat"):
        shutil.copytree(photos / name, convoy.folder / "val" / name)
    evaluate = ["eval", "--weights", weights, "--data", "val"]
    assert convoy.json(*evaluate)["correct"] == 16
    (convoy.folder / "val" / "bee").mkdir()
    assert convoy.json(*evaluate)["correct"] == 16
    shutil.copytree(photos / "bee", convoy.folder / "val" / "dog")
    assert "'dog'" in convoy.error(*evaluate)
    assert "'dog'" in convoy.error("train", *SMALL, "--batch", 8, "--data", photos, "--val", "val")


def test_a_class_without_training_images_is_named(convoy, photos):
    shutil.copytree(photos, convoy.folder / "data")
    command = ["train", *SMALL, "--batch", 8, "--steps", 1, "--data", "data"]
    assert "cannot be learned" not in convoy(*command).stderr
    (convoy.folder / "data" / "dog").mkdir()
    warning = "1 of the 4 classes cannot be learned, for lack of training images; the first is 'dog'"
    assert warning in convoy(*command).stderr


def test_training_leaves_out_the_remainder_and_evaluation_does_not(convoy, make_images):
    make_images(convoy.folder / "data", per_class=11, size=4)
    command = ["train", "--model", "resnet20", "--image-size", 4, "--data", "data", "--epochs", 1]
    trained = convoy(*command, "--batch", 16, "--lr", 0.01, "--out", "run", "--json")
    assert "leaves out a remainder of 1 of the 33 images" in trained.stderr
    assert json.loads(trained.stdout)["images"] == 32
    scored = convoy.json("eval", "--weights", "run/model.safetensors", "--data", "data", "--batch", 16)
    assert scored["images"] == 33
    assert np.isfinite(scored["loss"])
    assert "one value" in convoy.error(*command, "--batch", 1, status=2)
    assert "one value" in convoy.error(*command, "--batch", 3, "--chunks", 2, status=2)
    assert "--batch 16 or less" in convoy.error(*command, "--batch", 32, "--replicas", 2)


@pytest.mark.parametrize(("images", "ranks", "stages"), [(11, 2, 1), (11, 3, 1), (11, 4, 2), (2, 4, 1)])
def test_each_image_is_scored_once_on_any_number_of_ranks(convoy, weights, photos, images, ranks, stages):
    for index, path in enumerate(sorted(photos.glob("*/*"))[::2][:images]):
        folder = convoy.folder / "val" / ("bee" if index % 3 else "ant")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"{index}.jpg")
    (convoy.folder / "val" / "ant" / "empty.jpg").touch()
    command = ["eval", "--weights", weights, "--data", "val", "--batch", 2, "--threads", 1]
    alone, together = convoy.json(*command), convoy.json(*command, "--stages", stages, ranks=ranks)
    assert (together["images"], together["skipped"]) == (images, 1)
    assert 0 < together["correct"] == alone["correct"] < images
    assert together["confusion"] == alone["confusion"]
    assert together["loss"] == pytest.approx(alone["loss"], rel=1e-5)


def to_bfloat16(tensors, path):
    header, data = {}, b""
    for name, tensor in tensors.items():
        halves = (tensor.astype(np.float32).reshape(-1).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        offsets = [len(data), len(data) + len(halves)]
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        data += halves
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize("kind", ["fp32", "fp16", "bf16"])
def test_fine_tuning_replaces_the_head_and_can_freeze_the_body(convoy, weights, photos, kind):
    tensors = load_file(weights)
    tensors.update({"fc.weight": np.ones((1000, 64), np.float32), "fc.bias": np.ones(1000, np.float32)})
    published = convoy.folder / "published.safetensors"
    if kind == "bf16":
        to_bfloat16(tensors, published)
    else:
        dtype = np.float16 if kind == "fp16" else np.float32
        save_file({f"module.{name}": tensor.astype(dtype) for name, tensor in tensors.items()}, published)
    flags = [
        "--recipe",
        "finetune",
        "--image-size",
        8,
        "--batch",
        6,
        "--val-split",
        0.25,
        "--augment",
        "none",
    ]
    tuned = convoy(
        "train", "--weights", published, "--freeze", *flags, "--data", photos, "--out", "run", "--json"
    )
    assert "head is replaced" in tuned.stderr
    result = json.loads(tuned.stdout)
    assert (result["images"], result["top1"], result["top5"]) == (180, 1, 1)
    after = load_file(convoy.folder / "run" / "model.safetensors")
    assert after["fc.weight"].shape == (3, 64)
    rounding = {"fp32": 0, "fp16": 2**-11, "bf16": 2**-7}[kind]
    for name in set(tensors) - {"fc.weight", "fc.bias"}:
        np.testing.assert_allclose(after[name], tensors[name], rtol=rounding, atol=rounding * 2**-14)


def test_the_head_stays_only_under_the_same_class_names(convoy, weights, photos):
    command = ["train", "--weights", weights, "--data", "data", "--batch", 8, "--steps", 1]
    shutil.copytree(photos, convoy.folder / "data")
    assert "head is replaced" not in convoy(*command).stderr
    (convoy.folder / "data" / "cat").rename(convoy.folder / "data" / "dog")
    assert "head is replaced" in convoy(*command).stderr


CHANGES = {
    "lacks tensor bn1.bias": lambda tensors: tensors.pop("bn1.bias"),
    "conv1.weight has shape [3, 16]": lambda tensors: tensors.update({"conv1.weight": np.ones((3, 16))}),
    "holds tensor layer4.0.conv1.weight": lambda tensors: tensors.update(
        {"layer4.0.conv1.weight": np.ones(1)}
    ),
    "tensor fc.bias holds nan": lambda tensors: tensors["fc.bias"].fill(np.nan),
    "bn1.weight has a type": lambda tensors: tensors.update({"bn1.weight": np.ones(16, np.uint8)}),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_mismatched_tensor_is_named(convoy, weights, photos, message):
    tensors = load_file(weights)
    CHANGES[message](tensors)
    save_file(tensors, convoy.folder / "odd.safetensors")
    assert message in convoy.error("eval", *SMALL, "--weights", "odd.safetensors", "--data", photos)


def test_files_that_are_no_weights_are_explained(convoy, weights, photos):
    contents = {
        "cut short": weights.read_bytes()[:-100],
        "inside its header": weights.read_bytes()[:100],
        "it is empty": b"",
        "no valid header": b"some notes on a model",
        "torch.save did not write": b"\x80\x04}.",
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
        "web page": b"<!DOCTYPE html>",
    }
    for message, content in contents.items():
        (convoy.folder / "file").write_bytes(content)
        assert message in convoy.error("predict", "--weights", "file", photos)


def test_a_job_too_large_for_memory_is_refused_before_allocating(convoy, photos):
    job = ["--model", "resnet152", "--image-size", 16000, "--batch", 24, "--device", "cpu"]
    message = convoy.error("train", *job, "--data", photos, "--out", "run")
    assert "needs" in message
    assert "available" in message
    assert not (convoy.folder / "run").exists()


def test_ranks_that_disagree_name_the_difference(convoy, photos):
    shutil.copytree(photos, convoy.folder / "data0")
    shutil.copytree(photos, convoy.folder / "data1", ignore=shutil.ignore_patterns("007.jpg"))
    by_rank = ["sh", "-c", 'eval "exec $0 $*${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"']
    command = ["train", *SMALL, "--batch", 4, "--steps", 1]
    failed = convoy(*command, "--data", photos, "--seed", 1, ranks=2, prefix=by_rank, status=2)
    assert "disagree on seed: rank 0 has 10 and rank 1 has 11" in failed.stderr
    failed = convoy(*command, "--data", "data", ranks=2, prefix=by_rank, status=2)
    assert "disagree on the training data: rank 0 has 24 images" in failed.stderr


def test_a_trace_that_cannot_be_written_is_refused_before_the_run(convoy, photos):
    command = ["train", *SMALL, "--data", photos, "--batch", 8, "--out", "run", "--trace"]
    failed = convoy(*command, "missing/trace.json", status=1)
    assert "loss" not in failed.stdout + failed.stderr
    assert "missing/trace.json" in failed.stderr
    convoy(*command, "run/trace.json", "--steps", 1)
    assert json.loads((convoy.folder / "run" / "trace.json").read_text())
