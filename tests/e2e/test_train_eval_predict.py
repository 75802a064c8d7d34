"""A user's way from a folder of pictures to predictions, and what can go wrong on it."""

import base64
import csv
import io
import json
import os
import re
import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

SMALL = ["--model", "resnet20", "--image-size", 16, "--batch", 8, "--threads", 1, "--device", "cpu"]
CLASSES = ["ant", "bee", "cat"]


@pytest.fixture(scope="module")
def trained(module_convoy, make_images):
    module_convoy.require("png")
    folder = module_convoy.folder
    make_images(folder / "photos")
    make_images(folder / "others", per_class=2, seed=1)
    arguments = ["--data", "photos", "--val", "others", "--augment", "none", "--epochs", 12]
    arguments += ["--lr", 0.02, "--lr-schedule", "cosine"]
    result = module_convoy.json("train", *SMALL, *arguments, "--out", "run")
    return {"result": result, "photos": folder / "photos", "weights": folder / "run/model.safetensors"}


def test_train_reports_its_run(trained):
    result = trained["result"]
    assert (result["steps"], result["images"], result["resumed_from_step"]) == (36, 288, 0)
    assert result["seconds"] > 0 and 0 <= result["loss"] < 0.5
    assert result["top1"] == 1 and result["stopped"] is False


def test_eval_needs_only_the_weights_and_the_data(convoy, trained):
    arguments = ["eval", "--weights", trained["weights"], "--data", trained["photos"]]
    result = convoy.json(*arguments)
    assert (result["images"], result["correct"], result["top1"], result["skipped"]) == (24, 24, 1, 0)
    assert [entry["name"] for entry in result["classes"]] == CLASSES
    assert result["confusion"] == (8 * np.eye(3)).tolist()
    assert "top-1 100.00% (24 of 24 images)" in convoy(*arguments).stdout


def test_eval_shows_mistakes_and_counts_bad_files(convoy, trained, tmp_path):
    photos = shutil.copytree(trained["photos"], tmp_path / "photos")
    shutil.copy(photos / "cat/000.png", photos / "bee/cat.png")
    (photos / "ant/bad.png").write_text("<html>")
    arguments = ["eval", "--weights", trained["weights"], "--data", photos]
    result = convoy.json(*arguments)
    assert (result["images"], result["correct"], result["skipped"]) == (25, 24, 1)
    assert result["top1"] == pytest.approx(24 / 25)
    printed = convoy(*arguments)
    assert "bee (1 taken for cat)" in printed.stdout.splitlines()[4]
    assert printed.stderr.count("bad.png") == 1


@pytest.fixture
def mislabelled(trained, tmp_path):
    """No class `ant`; two ants and a cat lie among the bees."""
    photos = shutil.copytree(trained["photos"], tmp_path / "photos")
    for source, name in [("ant/000.png", "<b>.png"), ("ant/001.png", "ant.png"), ("cat/000.png", "cat.png")]:
        shutil.move(photos / source, photos / "bee" / name)
    shutil.rmtree(photos / "ant")
    return ["eval", "--weights", trained["weights"], "--data", photos]


def test_eval_scores_classes_as_scikit_learn_does(convoy, mislabelled):
    result = convoy.json(*mislabelled)
    assert result["confusion"] == [[0, 0, 0], [2, 8, 1], [0, 0, 7]]
    scores = [[entry[key] for key in ("precision", "recall", "f1")] for entry in result["classes"]]
    np.testing.assert_allclose(scores, [[0, 0, 0], [1, 8 / 11, 16 / 19], [7 / 8, 1, 14 / 15]])
    assert result["balanced_accuracy"] == pytest.approx((8 / 11 + 1) / 2)
    assert result["macro_f1"] == pytest.approx((16 / 19 + 14 / 15) / 3)
    losses = [-np.log(mistake["label_probability"]) for mistake in result["mistakes"]]
    assert len(losses) == 3 and losses == sorted(losses, reverse=True)
    assert "balanced accuracy 86.36%, macro F1 0.5918" in convoy(*mislabelled).stdout
    spread = convoy.json(*mislabelled, "--mistakes", 2, "--batch", 2, "--threads", 1, ranks=2)
    assert [one["file"] for one in spread["mistakes"]] == [one["file"] for one in result["mistakes"][:2]]
    assert spread["classes"] == result["classes"]


def test_the_page_shows_the_confusion_and_the_mistaken_images(convoy, mislabelled, tmp_path):
    convoy.require("jpeg")
    result = convoy.json(*mislabelled)
    (tmp_path / "eval.json").write_text(json.dumps(result))
    page = convoy("report", "eval.json", "--format", "html").stdout
    bees = re.search(r'<th scope="row">bee</th>(.*?)</tr>', page)[1]
    assert re.findall(r">(\d*)</td>", bees) == ["2", "8", "1"]
    assert "&#60;b&#62;.png" in page and "<b>.png" not in page
    pictures = re.findall(r'src="data:image/jpeg;base64,([^"]*)"', page)
    assert len(pictures) == 3
    for picture, mistake in zip(pictures, result["mistakes"]):
        shown = Image.open(io.BytesIO(base64.b64decode(picture, validate=True)))
        assert np.mean(shown, (0, 1)) == pytest.approx(np.mean(Image.open(mistake["file"]), (0, 1)), abs=5)


def test_predict_writes_a_table(convoy, trained, tmp_path):
    names = ['a, "b".png', "=SUM(1).png", "bad.png"]
    for name, source in zip(names, ["cat", "ant"]):
        shutil.copy(trained["photos"] / source / "000.png", tmp_path / name)
    (tmp_path / "bad.png").write_bytes(b"")
    command = ["predict", "--weights", trained["weights"], *names]
    rows = list(csv.DictReader(io.StringIO(convoy(*command, "--format", "csv").stdout)))
    assert [(row["file"], row["class"], bool(row["error"])) for row in rows] == [
        (names[0], "cat", False),
        ("'" + names[1], "ant", False),
        (names[2], "", True),
    ]
    assert {len(row) for row in rows} == {11}
    last = convoy.json(*command)["predictions"][0]["top"][2]
    assert float(rows[0]["probability_3"]) == pytest.approx(last["probability"], rel=1e-5)
    assert "one of them" in convoy.error(*command, "--format", "csv", "--json", status=2)


def test_weights_of_1000_classes_say_how_to_get_the_names(convoy, trained, tmp_path):
    tensors = load_file(trained["weights"])
    tensors.update({"fc.weight": np.zeros((1000, 64), np.float32), "fc.bias": np.zeros(1000, np.float32)})
    save_file(tensors, tmp_path / "published.safetensors")
    command = ["predict", *SMALL, "--weights", "published.safetensors", trained["photos"] / "ant/000.png"]
    assert re.search("--labels FILE.*imagenet_classes.txt", convoy(*command).stderr)
    (tmp_path / "names.txt").write_text("".join(f"name {i}\n" for i in range(1000)))
    assert "--labels" not in convoy(*command, "--labels", "names.txt").stderr


def test_predictions_give_the_loss_of_eval(convoy, trained):
    predictions = convoy.json("predict", "--weights", trained["weights"], trained["photos"])["predictions"]
    assert [entry["file"] for entry in predictions] == sorted(map(str, trained["photos"].glob("*/*")))
    for number, entry in enumerate(predictions):
        probabilities = [guess["probability"] for guess in entry["top"]]
        assert len(probabilities) == 3 and probabilities == sorted(probabilities, reverse=True)
        assert sum(probabilities) == pytest.approx(1)
        assert (entry["top"][0]["index"], entry["top"][0]["name"]) == (number // 8, CLASSES[number // 8])
    loss = -np.mean([np.log(entry["top"][0]["probability"]) for entry in predictions])
    evaluated = convoy.json("eval", "--weights", trained["weights"], "--data", trained["photos"])
    assert evaluated["loss"] == pytest.approx(loss, abs=1e-5)


def test_predict_keeps_the_order_and_any_file_name(convoy, trained, tmp_path):
    names = ['z "quoted"\n.png', os.fsdecode(b"caf\xe9.png"), "--json", "bad.png"]
    for name, source in zip(names, ["cat", "ant", "bee"], strict=False):
        shutil.copy(trained["photos"] / source / "000.png", tmp_path / name)
    (tmp_path / "bad.png").write_bytes(b"")
    printed = convoy("predict", "--weights", trained["weights"], "--top", 1, "--json", "--", *names)
    result = json.loads(printed.stdout)
    assert [entry["file"] for entry in result["predictions"]] == names
    guesses = [[guess["name"] for guess in entry["top"]] for entry in result["predictions"]]
    assert guesses == [["cat"], ["ant"], ["bee"], []]
    assert result["skipped"] == 1 and "bad.png" in printed.stderr
    assert "bad.png" in convoy.error("predict", "--weights", trained["weights"], "bad.png")
    assert "absent.png" in convoy.error("predict", "--weights", trained["weights"], "absent.png")


def cut_short(source, target):
    target.write_bytes(source.read_bytes()[:-100])


def not_safetensors(source, target):
    target.write_text("<html>Not found</html>")


def without_a_tensor(source, target):
    tensors = load_file(source)
    del tensors["layer2.0.conv1.weight"]
    save_file(tensors, target)


def with_a_wrong_shape(source, target):
    tensors = load_file(source)
    tensors["layer2.0.conv1.weight"] = tensors["layer2.0.conv1.weight"][:5]
    save_file(tensors, target)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut_short, "bad.safetensors"),
        (not_safetensors, "bad.safetensors"),
        (without_a_tensor, "layer2.0.conv1.weight"),
        (with_a_wrong_shape, "layer2.0.conv1.weight"),
    ],
)
def test_bad_weights_are_a_one_line_error(convoy, trained, tmp_path, damage, words):
    damage(trained["weights"], tmp_path / "bad.safetensors")
    result = convoy("eval", *SMALL, "--weights", "bad.safetensors", "--data", trained["photos"], status=1)
    [error] = [line for line in result.stderr.splitlines() if "24 images in 3 classes" not in line]
    assert words in error


@pytest.mark.parametrize("command", ["train", "bench"])
def test_a_missing_folder_is_a_one_line_error_that_leaves_nothing(convoy, tmp_path, command):
    out = ["--out", "run"] if command == "train" else []
    result = convoy(command, *SMALL, "--data", "absent", *out, status=1)
    assert len(result.stderr.splitlines()) == 1 and "absent" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("mistake", [["--weights", "absent"], ["--memory-limit", "1MiB"], ["--lr", "1e30"]])
def test_a_failed_run_leaves_an_earlier_output_as_it_was(convoy, trained, tmp_path, mistake):
    run = shutil.copytree(trained["weights"].parent, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    arguments = ["train", *SMALL, "--data", trained["photos"], "--steps", 60, "--out", run, *mistake]
    assert convoy(*arguments, status=None).returncode in (1, 2)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_exits_75(convoy, trained, number):
    arguments = ["train", *SMALL, "--data", trained["photos"], "--out", "run", "--resume"]
    process = convoy.start(*arguments, "--steps", 100000, "--json")
    next(line for line in process.stderr if line.startswith("step 1/"))
    process.send_signal(number)
    stopped = json.loads(process.communicate(timeout=300)[0])
    assert process.returncode == 75 and stopped["stopped"] is True
    resumed = convoy.json(*arguments, "--steps", stopped["steps"] + 1)
    assert (resumed["resumed_from_step"], resumed["steps"]) == (stopped["steps"], stopped["steps"] + 1)
