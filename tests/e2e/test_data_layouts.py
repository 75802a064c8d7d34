"""Data sets as people have them: splits, label tables, shards, and what must never pass in silence."""

import json
import shutil
import signal
import tarfile
import time
import unicodedata
import zipfile

import numpy as np
import pytest
from data_support import census, encode, pack, write_tree
from PIL import Image
from safetensors.numpy import load_file, save_file

SMALL = ["--model", "resnet20", "--image-size", 8, "--threads", 1, "--device", "cpu", "--lr", 0.01]
TRAIN = ["train", *SMALL, "--batch", 2]
COUNTS = [("cat", 2), ("dog", 1)]


def dot(value, kind="BMP"):
    return encode(Image.new("RGB", (2, 2), (value,) * 3), kind)


def pets(prefix, first=0):
    names = ["cat/a.bmp", "cat/b.bmp", "dog/c.bmp"]
    return {prefix + name: dot(first + number) for number, name in enumerate(names)}


def flat(prefix, first=0):
    return {f"{prefix}{name}.bmp": dot(first + number) for number, name in enumerate("abc")}


@pytest.fixture(scope="module")
def weights(module_convoy):
    write_tree(module_convoy.folder / "pets", pets(""))
    module_convoy(*TRAIN, "--data", "pets", "--steps", 1, "--out", "run")
    return module_convoy.folder / "run" / "model.safetensors"


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("train", "test"),
        ("Train", "Val"),
        ("training", "testing"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/data/train", "archive/data/valid"),
    ],
)
def test_eval_scores_the_other_split_and_says_which(convoy, tmp_path, weights, train, other):
    write_tree(tmp_path / "set", pets(f"{train}/") | pets(f"{other}/", 10) | {f"{other}/dog/d.bmp": dot(20)})
    assert census(convoy, "set") == COUNTS
    result = convoy("eval", "--weights", weights, "--data", "set", "--json")
    assert json.loads(result.stdout)["images"] == 4
    assert f"the split '{other.split('/')[-1]}'" in result.stderr and "(cat, dog)" in result.stderr
    named = convoy.json("eval", "--weights", weights, "--data", "set", "--split", train.split("/")[-1])
    assert named["images"] == 3


def test_training_never_validates_on_the_test_split(convoy, tmp_path):
    write_tree(tmp_path / "set", pets("train/") | pets("test/", 10))
    assert "top1" not in convoy.json(*TRAIN, "--data", "set", "--steps", 1)


def test_folders_that_repeat_their_subfolders_are_no_classes_without_a_word(convoy, tmp_path):
    write_tree(tmp_path / "set", pets("monday/") | pets("tuesday/", 10))
    assert "splits or classes" in convoy.error("data", "check", "set")
    assert census(convoy, "set", "--split", "tuesday") == COUNTS
    assert census(convoy, "set", "--split", "none") == [("monday", 3), ("tuesday", 3)]


def test_a_lone_folder_is_entered(convoy, tmp_path):
    write_tree(tmp_path / "set", pets("images/"))
    assert census(convoy, "set") == COUNTS
    assert "below images" in convoy("data", "check", "set").stderr


def test_flat_splits_beside_a_table_give_the_command_that_reads_them(convoy, tmp_path):
    table = b"id,label\na,cat\nb,cat\nc,dog\n"
    write_tree(tmp_path / "set", flat("train/") | {"test/d.bmp": dot(9), "train.csv": table})
    assert "--data set/train.csv --images set/train" in convoy.error("data", "check", "set")
    assert census(convoy, "set/train.csv", "--images", "set/train") == COUNTS


@pytest.mark.parametrize(
    "table",
    [
        "file,label\na.bmp,cat\nb.bmp,cat\nc.bmp,dog\n",
        "a.bmp,cat\nb.bmp,cat\nc.bmp,dog\n",
        "image,cat,dog\na,1,0\nb,1.0,0\nc,0,1\n",
        "image,cat,dog\na,1.00E+00,0.00\nb,TRUE,\nc,0,1\n",
        "image,fold,target\na,0,cat\nb,1,cat\nc,0,dog\n",
        "Width,Height,ClassId,Path\n2,2,cat,a.bmp\n2,2,cat,b.bmp\n2,2,dog,c.bmp\n",
        ",name,kind\n0,a.bmp,cat\n1,b.bmp,cat\n2,c.bmp,dog\n",
        "Our pets\r\n\r\nFILE;Label\r\na.bmp;cat\r\n;\r\nb.bmp;cat\r\nc.bmp;dog\r\n",
        "a cat\nb cat\nc dog\n",
    ],
)
def test_a_table_gives_the_same_classes_however_it_is_laid_out(convoy, tmp_path, table):
    write_tree(tmp_path / "set", flat("") | {"labels.csv": table.encode()})
    assert census(convoy, "set/labels.csv") == COUNTS


def test_a_table_with_two_plausible_columns_lists_both(convoy, tmp_path):
    table = b"file,kind,colour\na.bmp,cat,red\nb.bmp,cat,grey\nc.bmp,dog,red\n"
    write_tree(tmp_path / "set", flat("") | {"labels.csv": table})
    line = convoy.error("data", "check", "set/labels.csv")
    assert all(word in line for word in ("'kind'", "'colour'", "--label-column"))
    assert census(convoy, "set/labels.csv", "--label-column", "KIND") == COUNTS
    assert census(convoy, "set/labels.csv", "--label-column", 3) == [("grey", 1), ("red", 2)]


@pytest.mark.parametrize("typed", ["Sea Lion", "sea lion.", "sea_lion"])
def test_classes_that_look_like_one_are_named(convoy, tmp_path, typed):
    table = f"file,label\na.bmp,sea lion\nb.bmp,{typed}\nc.bmp,dog\n"
    write_tree(tmp_path / "set", flat("") | {"labels.csv": table.encode()})
    said = convoy("data", "check", "set/labels.csv", "--quiet").stderr
    assert all(words in said for words in ("'sea lion'", f"'{typed}'", "taken as two classes"))


@pytest.mark.parametrize("typed", ["trian", "train (blurred)"])
def test_a_row_in_a_mistyped_split_is_named(convoy, tmp_path, typed):
    table = f"file,label,split\na.bmp,cat,train\nb.bmp,cat,{typed}\nc.bmp,dog,train\n"
    write_tree(tmp_path / "set", flat("") | {"labels.csv": table.encode()})
    assert f"'{typed}', such as line 3" in convoy("data", "check", "set/labels.csv", "--quiet").stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--label-column", "kind"], "--label-column has no effect"),
        (["--images", "set"], "--images has no effect"),
        (["--val-labels", "val.csv"], "val.csv is not read"),
        (["--val", "./set"], "--val is the training set"),
    ],
)
def test_options_that_do_not_give_the_score_asked_for_are_named(convoy, tmp_path, flags, words):
    write_tree(tmp_path / "set", pets(""))
    assert words in convoy(*TRAIN, "--data", "set", "--steps", 1, "--quiet", *flags).stderr


def test_rows_without_files_and_files_without_rows_are_counted_and_named(convoy, tmp_path):
    table = b"file,label\na.bmp,cat\nb.bmp,cat\nc.bmp,dog\ngone.bmp,dog\n"
    write_tree(tmp_path / "set", flat("") | {"stray.bmp": dot(9), "labels.csv": table})
    said = convoy("data", "check", "set/labels.csv").stderr
    assert "1 image without a row, such as stray.bmp" in said and "gone.bmp" in said


def test_tiny_imagenets_validation_table_is_named_and_read(convoy, tmp_path):
    boxes = "".join(f"{name}.bmp\t{kind}\t0\t1\t2\t2\n" for name, kind in zip("abc", ["n01", "n01", "n02"]))
    train = {f"train/n0{number}/images/x.bmp": dot(10 + number) for number in (1, 2)}
    write_tree(tmp_path / "set", train | flat("val/images/") | {"val/val_annotations.txt": boxes.encode()})
    assert "--val-labels set/val/val_annotations.txt" in convoy.error("data", "check", "set")
    result = convoy.json("data", "check", "set", "--val-labels", "set/val/val_annotations.txt")
    assert (result["classes"], result["val"]["counts"], result["val_images"]) == (["n01", "n02"], [2, 1], 3)


def shard(field, labels, first=0):
    files = {}
    for number, label in enumerate(labels):
        files |= {f"v1.0/{number}.bmp": dot(first + number), f"v1.0/{number}.{field}": label.encode()}
    return pack(files)


@pytest.mark.parametrize(
    ("field", "form"), [("json", '{{"label": "{}", "width": 2}}'), ("class", "{}"), ("cls", "{}\n")]
)
def test_shards_have_their_labels_beside_the_images_and_their_own_keys(convoy, tmp_path, field, form):
    labels = [form.format(name) for name in ("cat", "cat", "dog")]
    write_tree(tmp_path / "set", {"0.tar": shard(field, labels[:2]), "1.tar": shard(field, labels[2:], 5)})
    assert census(convoy, "set") == COUNTS


def test_shards_named_as_splits_are_splits(convoy, tmp_path):
    shards = {"set-train-000.tar": shard("cls", "001"), "set-val-000.tar": shard("cls", "01", 10)}
    result = convoy.json("data", "check", write_tree(tmp_path / "set", shards))
    assert (result["images"], result["val_images"]) == (3, 2)


def test_a_second_image_of_a_sample_is_no_sample(convoy, tmp_path):
    files = {"a.seg.bmp": dot(9), "a.bmp": dot(1), "a.cls": b"0", "b.bmp": dot(2), "b.cls": b"1"}
    assert census(convoy, write_tree(tmp_path / "set", {"0.tar": pack(files)})) == [("0", 1), ("1", 1)]


def test_compressed_archives_are_never_left_out(convoy, tmp_path):
    write_tree(tmp_path / "set", {"0.tar": shard("cls", "01")})
    with tarfile.open(tmp_path / "set/1.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "set/0.tar", "0.tar")
    assert "1.tar.gz" in convoy.error("data", "check", "set")
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as archive:
        archive.writestr("cat/a.bmp", dot(1))
    assert "unzip" in convoy.error("data", "check", "pets.zip")


def test_a_class_that_is_a_link_in_a_tar_is_not_lost(convoy, tmp_path):
    (write_tree(tmp_path / "set", pets("")) / "fox").symlink_to("/somewhere/else")
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(tmp_path / "set", "set")
    assert "fox" in convoy.error("data", "check", "set.tar")


def test_a_tar_is_read_as_gnu_tar_reads_it(convoy, tmp_path):
    archive = bytearray(pack({"cat/é.bmp": dot(1), "cat/b.bmp": dot(2), "dog/c.bmp": dot(3)}))
    archive[148:156] = b" " * 8
    archive[148:156] = b"%06o\0 " % np.frombuffer(bytes(archive[:512]), np.int8).sum(dtype=int)
    (tmp_path / "set.tar").write_bytes(archive + b"a signature")
    assert census(convoy, "set.tar") == COUNTS


def test_a_run_inside_its_data_is_no_class(convoy, tmp_path):
    command = [*TRAIN, "--data", write_tree(tmp_path / "set", pets("")), "--out", "set/run", "--resume"]
    convoy(*command, "--steps", 1)
    assert convoy.json(*command, "--steps", 2)["resumed_from_step"] == 1
    assert census(convoy, "set") == COUNTS


def test_an_accent_is_the_same_however_it_is_stored(convoy, tmp_path):
    names = [
        f"{split}/{unicodedata.normalize(form, 'café')}" for split, form in (("train", "NFC"), ("val", "NFD"))
    ]
    files = {f"{name}/a.bmp": dot(number) for number, name in enumerate([*names, "train/tea"])}
    assert convoy.json("data", "check", write_tree(tmp_path / "set", files))["val"]["counts"] == [1, 0]
    (tmp_path / "weights.csv").write_text(unicodedata.normalize("NFD", "café,3\ntea,1\n"))
    step = [*TRAIN, "--data", "set", "--steps", 1, "--class-weights"]
    assert convoy.json(*step, "weights.csv")["loss"] == convoy.json(*step, "3,1")["loss"]


def test_a_class_that_is_only_in_validation_is_counted_and_named(convoy, tmp_path):
    write_tree(tmp_path / "set", pets("train/") | pets("val/", 10) | flat("val/fox/", 20))
    assert "'fox' of set, with 3 images" in convoy.error(*TRAIN, "--data", "set")


def test_numbered_folders_are_indices_for_weights_without_names(convoy, tmp_path):
    write_tree(tmp_path / "set", {f"{number}/a.bmp": dot(number) for number in range(12)})
    convoy(*TRAIN, "--data", "set", "--steps", 1, "--out", "run")
    tensors = load_file(tmp_path / "run/model.safetensors")
    tensors["fc.bias"][2] = 1e6
    save_file(tensors, tmp_path / "plain.safetensors")
    command = ["eval", *SMALL[:-2], "--weights", "plain.safetensors", "--data", "few"]
    write_tree(tmp_path / "few", flat("2/") | {"10/a.bmp": dot(9)})
    result = convoy(*command, "--json")
    assert json.loads(result.stdout)["correct"] == 3 and "taken as its index" in result.stderr
    write_tree(tmp_path / "few", {"12/a.bmp": dot(8)})
    assert "--labels" in convoy.error(*command)


def test_identical_files_in_two_splits_or_classes_are_reported(convoy, tmp_path):
    twins = {"train/dog/d.bmp": dot(0), "val/cat/a.bmp": dot(1), "test/e.bmp": dot(2)}
    harmless = {"val/dog/f.bmp": dot(7), "val/dog/g.bmp": dot(7)}
    write_tree(tmp_path / "set", pets("train/") | twins | harmless)
    assert sorted(convoy.json("data", "check", "set")["duplicates"]) == [
        ["set/train/cat/a.bmp", "set/train/dog/d.bmp"],
        ["set/train/cat/b.bmp", "set/val/cat/a.bmp"],
        ["set/train/dog/c.bmp", "set/test/e.bmp"],
    ]
    assert "2 in two splits" in convoy("data", "check", "set").stdout


def test_one_class_is_refused(convoy, tmp_path):
    assert "one class, 'cat'" in convoy.error(*TRAIN, "--data", write_tree(tmp_path / "set", flat("cat/")))


def test_a_class_of_other_files_is_refused(convoy, tmp_path):
    write_tree(tmp_path / "set", pets("") | {"fox/a.npy": b"numbers"})
    assert "fox/a.npy" in convoy.error(*TRAIN, "--data", "set")


@pytest.mark.parametrize("ranks", [None, 2])
def test_what_a_class_loses_is_said_last_and_a_lost_class_stops_the_run(convoy, tmp_path, ranks):
    write_tree(tmp_path / "set", pets("") | {"dog/cut.bmp": dot(5)[:20]})
    command = [*TRAIN, "--data", "set", "--epochs", 2]
    assert "class 'dog' lost 1 of its 2" in "".join(convoy(*command, ranks=ranks).stderr.splitlines()[-3:])
    (tmp_path / "set/dog/c.bmp").write_bytes(dot(5)[:21])
    failed = convoy(*command, "--out", "run", ranks=ranks, status=1).stderr
    assert "none of the 2 training images of class 'dog'" in failed


def test_a_class_that_vanishes_during_a_run_saves_and_stops_it(convoy, tmp_path):
    write_tree(tmp_path / "set", pets("") | flat("fox/", 10))
    command = [
        *TRAIN,
        "--data",
        "set",
        "--out",
        "run",
        "--epochs",
        10**6,
        "--checkpoint-every",
        10**6,
        "--resume",
    ]
    run, metrics = convoy.start(*command), tmp_path / "run/metrics.jsonl"
    while run.poll() is None and not (metrics.exists() and metrics.stat().st_size):
        time.sleep(0.01)
    shutil.move(tmp_path / "set/fox", tmp_path / "fox")
    last = run.communicate(timeout=60)[1].splitlines()[-1]
    assert run.returncode == 1 and "class 'fox'" in last and "The run is saved" in last
    shutil.move(tmp_path / "fox", tmp_path / "set/fox")
    again = convoy.start(*command)
    assert any("resuming after step" in line for line in again.stderr)
    again.send_signal(signal.SIGKILL)
