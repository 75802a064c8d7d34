"""Class weights, the moving average, early stopping and the stored split, through the command.

tests/train/test_optimizer_rules.c holds their arithmetic to PyTorch's.
"""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

SMALL = ["--model", "resnet20", "--image-size", 8, "--threads", 1, "--device", "cpu", "--lr", 0.01]


@pytest.fixture(scope="module")
def photos(module_convoy, make_images):
    """Eight ants, eight bees and four cats."""
    module_convoy.require("png")
    folder = make_images(module_convoy.folder / "photos", size=8)
    for number in range(4):
        (folder / "cat" / f"{number:03}.png").unlink()
    return folder


@pytest.fixture
def train(photos):
    return ["train", *SMALL, "--batch", 4, "--data", photos]


@pytest.mark.parametrize(
    "text",
    [
        "ant,5\nbee,5\ncat,10\n",
        "\ufeffMy weights\r\n\r\nClass;Weight\r\ncat;1,0\r\nant;0,5\r\nbee;0,5\r\n",
        ",name,weight\n0,bee,1\n1,cat,2\n2,ant,1\n",
        "weight,class,images\n2,cat,4\n1,ant,8\n1,bee,8\n",
        "ant 1\nbee 1\ncat 2\n",
        "1\n1\n2\n",
    ],
)
def test_balanced_weights_are_inverse_to_the_class_sizes(convoy, train, text):
    (convoy.folder / "weights.csv").write_text(text)
    step = [*train, "--steps", 1, "--batch", 20]
    balanced = convoy.json(*step, "--class-weights", "balanced")["loss"]
    assert convoy.json(*step, "--class-weights", "weights.csv")["loss"] == pytest.approx(balanced, rel=1e-6)
    assert convoy.json(*step)["loss"] != pytest.approx(balanced, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ant,1\nbee,1\n", "no weight for class 'cat'"),
        ("ant,1\nbee,1\ncat,1\ndog,1\n", "line 4: there is no class 'dog'"),
        ("ant,1\nbee,-1\ncat,1\n", "line 2: '-1' is no weight"),
        ("ant,N/A\nbee,1\ncat,1\n", "line 1: 'N/A' is no weight"),
        ("ant,1\nant,2\n", "has a weight already"),
        ("1,2,3,4", "more weights than the 3 classes"),
        ("0,0,0", "are 0"),
    ],
)
def test_bad_class_weights_are_named(convoy, train, text, words):
    (convoy.folder / "weights.csv").write_text(text)
    assert words in convoy.error(*train, "--class-weights", "weights.csv")


def test_bare_class_weights_say_their_order_and_survive_a_resume(convoy, train):
    said = convoy(*train, "--class-weights", "1,2,3", "--steps", 1, "--out", "run").stderr
    assert "in their order: ant, bee, cat" in said
    assert "warning" not in convoy("train", "--out", "run", "--resume", "--steps", 2).stderr


def test_a_resume_keeps_balanced_weights_and_notices_others(convoy, train):
    (convoy.folder / "balanced").mkdir()
    convoy(*train, "--class-weights", "balanced", "--steps", 1, "--out", "run")
    assert "--class-weights" not in convoy("train", "--out", "run", "--resume", "--steps", 2).stderr
    assert "--class-weights gives other" in convoy(*train, "--out", "run", "--resume", "--steps", 3).stderr


@pytest.mark.parametrize("flags", [[], ["--mixup", 1, "--cutmix", 1]])
def test_ranks_train_as_one_process_does(convoy, train, flags):
    job = [*train, *flags, "--class-weights", "balanced", "--ema", 0.5, "--steps", 3, "--val-split", 0.25]
    job += ["--stages", 2, "--chunks", 1, "--variable-update", "sharded"]
    one, four = convoy.json(*job, "--replicas", 2), convoy.json(*job, ranks=4)
    for key in ("loss", "validation_loss"):
        assert four[key] == pytest.approx(one[key], rel=1e-5)


def test_the_average_is_what_is_validated_and_saved(convoy, train, photos):
    job = [*train, "--ema", 0.75, "--val", photos, "--out", "run", "--resume"]
    average = None
    for steps in (1, 2, 3):
        result = convoy.json(*job, "--steps", steps)
        now, saved = (
            load_file(convoy.folder / f"run/{name}.safetensors") for name in ("checkpoint", "model")
        )
        average = {name: 0.75 * (average or now)[name] + 0.25 * now[name] for name in saved}
    for name in (name for name in saved if "num_batches" not in name):
        np.testing.assert_allclose(saved[name], average[name], rtol=1e-5, atol=1e-7, err_msg=name)
    scored = convoy.json("eval", "--weights", "run/model.safetensors", "--data", photos)
    assert scored["loss"] == pytest.approx(result["validation_loss"], rel=1e-4)
    assert convoy.json(*train, "--steps", 3)["loss"] == result["loss"]
    assert "lower --ema" in convoy(*train, "--steps", 1, "--ema", 0.999).stderr


def test_patience_ends_a_run_at_the_same_epoch_across_a_resume(convoy, train):
    job = [*train, "--val-split", 0.25, "--epochs", 30, "--patience", 2, "--resume"]
    whole = convoy.json(*job, "--out", "whole")
    lines = map(json.loads, (convoy.folder / "whole/metrics.jsonl").read_text().splitlines())
    scores = [line["top1"] for line in lines if line["event"] == "validation"]
    assert whole["stopped_early"] and len(scores) == np.argmax(scores) + 3 == whole["epochs"]
    assert not convoy.json(
        *job, "--out", "parts", "--steps", whole["steps"] * (len(scores) - 1) // len(scores)
    )["stopped_early"]
    for _ in range(2):
        resumed = convoy.json(*job, "--out", "parts")
        assert (resumed["steps"], resumed["loss"], resumed["stopped_early"]) == (
            whole["steps"],
            whole["loss"],
            True,
        )


def test_a_missed_target_is_said(convoy, train):
    job = [*train, "--val-split", 0.25, "--steps", 1, "--lr", 0, "--target-top1", 1]
    assert "missed; top-1 never reached 100.00%" in convoy(*job).stdout
    assert convoy.json(*job)["reached_target"] is False


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--recipe", "finetune"], "give --weights FILE"),
        (["--patience", 2], "--patience needs validation"),
        (["--target-top1", 0.5], "--target-top1 needs validation"),
        (["--mixup", 1, "--batch", 1], "--batch 2"),
    ],
)
def test_what_cannot_work_is_refused(convoy, train, flags, words):
    assert words in convoy.error(*train, *flags, status=2)


def test_the_v2_recipe_has_torchvisions_settings(convoy, train):
    config = convoy.json(*train, "--recipe", "torchvision-v2", "--epochs", 1)["config"]
    keys = ["augment", "mixup", "cutmix", "label_smoothing", "random_erasing"]
    assert [config[key] for key in keys] == ["trivial", 0.2, 1, 0.1, 0.1]
    # torchvision moves its average every 32 steps, by (1 - 0.99998) * 32 * global batch / epochs.
    assert 1 - config["ema"] ** 32 == pytest.approx(2e-5 * 32 * 1024 / 600, rel=0.01)


def test_eval_scores_the_images_that_training_held_out(convoy, train, photos):
    trained = convoy.json(*train, "--val-split", 0.25, "--seed", 7, "--steps", 2, "--out", "run")
    command = ["eval", "--weights", "run/model.safetensors", "--data", photos]
    for seed in ([], ["--seed", 8]):
        scored = convoy.json(*command, "--val-split", 0.25, *seed)
        assert scored["loss"] == pytest.approx(trained["validation_loss"], rel=1e-4)
    rows = [f"{path.relative_to(photos.parent)},{path.parent.name}\n" for path in photos.glob("*/*")]
    (convoy.folder / "labels.csv").write_text("".join(rows))
    listed = convoy.json(*command[:-1], "labels.csv", "--images", photos.parent, "--val-split", 0.25)
    assert listed["loss"] == pytest.approx(trained["validation_loss"], rel=1e-4)
    assert "give --val-split 0.25" in convoy.error(*command, "--val-split", 0.5, status=2)
    assert "add --val-split 0.25" in convoy(*command).stderr
    again = [*train, "--weights", "run/model.safetensors", "--steps", 1]
    assert convoy.json(*again, "--val-split", 0.25)["config"]["split_seed"] == 7
    convoy(*train, "--steps", 1, "--out", "all")
    warned = convoy("eval", "--weights", "all/model.safetensors", "--data", photos, "--val-split", 0.25)
    assert "trained without --val-split" in warned.stderr
