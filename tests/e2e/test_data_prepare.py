"""prepare-imagenet on a small imitation of the ILSVRC archives, and synth."""

import gzip
import io
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from data_support import encode, pack, picture, write_tree
from PIL import Image

META = (Path(__file__).parents[1] / "fixtures/meta.mat").read_bytes()
WNID_OF_ID = {1: "n03000000", 2: "n01000000", 3: "n02000000"}
VAL_IDS = [1, 1, 3, 2, 1]
TRAIN, VAL, DEVKIT = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar", "ILSVRC2012_devkit_t12.tar.gz"
PREPARE = ["data", "prepare-imagenet", "--train", f"in/{TRAIN}", "--val", f"in/{VAL}", "--val-labels"]


def val_name(number):
    return f"ILSVRC2012_val_{number:08}"


@pytest.fixture
def expected(convoy, tmp_path):
    """Writes the archives into in/, and gives the tree that they stand for."""
    convoy.require("jpeg", "zlib", "matio", "csv", "encodings")
    tree, inner, val = {}, {}, {}
    for seed, wnid in WNID_OF_ID.items():
        images = {f"{wnid}_{n}.JPEG": encode(picture(30 * n, 20 * n, seed)) for n in (3, 1, 2)}
        inner[f"{wnid}.tar"] = pack(images)
        tree |= {f"train/{wnid}/{name}": data for name, data in images.items()}
    for number, class_id in enumerate(VAL_IDS, 1):
        name = f"{val_name(number)}.JPEG"
        val[name] = tree[f"val/{WNID_OF_ID[class_id]}/{name}"] = encode(picture(seed=10 + number))
    truth = "".join(f"{class_id}\n" for class_id in VAL_IDS).encode()
    devkit = {
        "ILSVRC2012_devkit_t12/data/meta.mat": META,
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": truth,
    }
    write_tree(
        tmp_path / "in",
        {TRAIN: pack(inner), VAL: pack(dict(reversed(val.items()))), DEVKIT: gzip.compress(pack(devkit))},
    )
    write_tree(tmp_path / "unpacked", devkit)
    return tree


def read_tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kaggle_csv(separator=",", newline="\n"):
    rows = [
        f"{val_name(number)}{separator}{WNID_OF_ID[class_id]} 1 2 30 40 "
        for number, class_id in enumerate(VAL_IDS, 1)
    ]
    return newline.join([f"ImageId{separator}PredictionString", *reversed(rows), ""])


def test_every_kind_of_labels_gives_the_same_tree(convoy, tmp_path, expected):
    lists = {
        "kaggle.csv": kaggle_csv().encode(),
        "excel.csv": kaggle_csv(";", "\r\n").encode("utf-8-sig"),
        "unicode.txt": kaggle_csv("\t", "\r\n").encode("utf-16"),
        "quoted.csv": "".join(
            f'"{val_name(n)}.JPEG","{WNID_OF_ID[i]}"\r\n' for n, i in enumerate(VAL_IDS, 1)
        ).encode(),
        "spaces.txt": "".join(
            f"{val_name(n)}.JPEG {WNID_OF_ID[i]}\n" for n, i in enumerate(VAL_IDS, 1)
        ).encode(),
        "indices.csv": "".join(
            ["file,index\n", *(f"{val_name(n)},{(i + 1) % 3}\n" for n, i in enumerate(VAL_IDS, 1))]
        ).encode(),
        "swapped.csv": "\n".join(",".join(row.split(",")[::-1]) for row in kaggle_csv().split("\n")).encode(),
        "swapped-bare.csv": "".join(
            f"{WNID_OF_ID[i]},{val_name(n)}.JPEG\n" for n, i in enumerate(VAL_IDS, 1)
        ).encode(),
        "pandas.csv": "".join(
            [
                ",ImageId,label\n",
                *(f"{n - 1},{val_name(n)},{WNID_OF_ID[i]}\n" for n, i in enumerate(VAL_IDS, 1)),
            ]
        ).encode(),
        "margin.csv": "\n".join(f",{row}" for row in kaggle_csv().split("\n")).encode(),
        "pasted.csv": kaggle_csv().replace(" ", "\xa0").encode("cp1252"),
        "in-order.txt": "".join(f"{WNID_OF_ID[class_id]}\n" for class_id in VAL_IDS).encode(),
    }
    write_tree(tmp_path, lists)
    for index, labels in enumerate(
        [f"in/{DEVKIT}", "unpacked", "unpacked/ILSVRC2012_devkit_t12/data/meta.mat", *lists]
    ):
        convoy(*PREPARE, labels, "--out", f"out{index}")
        assert read_tree(tmp_path / f"out{index}") == expected, labels
    assert sorted(path.name for path in (tmp_path / "out0").iterdir()) == ["train", "val"]


@pytest.mark.parametrize("name", ["path", "label"])
def test_a_class_named_like_a_heading_is_a_class(convoy, tmp_path, make_images, name):
    photo = next(make_images(tmp_path / "source", suffix=".jpg").rglob("*.jpg")).read_bytes()
    write_tree(
        tmp_path,
        {"val/a.jpg": photo, "val/b.jpg": photo, "labels.csv": f"a.jpg,{name}\nb.jpg,road\n".encode()},
    )
    result = convoy.json("data", "check", "--data", "val", "--val-labels", "labels.csv")
    assert (result["classes"], result["counts"]) == ([name, "road"], [1, 1])


def test_a_damaged_devkit_is_named(convoy, tmp_path, expected):
    for damaged in b"", b"no MATLAB file" * 20, META[:200]:
        (tmp_path / "unpacked/ILSVRC2012_devkit_t12/data/meta.mat").write_bytes(damaged)
        assert "fetch the 2012 devkit again" in convoy.error(*PREPARE, "unpacked", "--out", "out")


def test_straight_to_one_tar(convoy, tmp_path, expected):
    result = convoy.json("data", "prepare-imagenet", "--data", "in", "--out", "out/imagenet.tar")
    assert (result["train_images"], result["val_images"]) == (9, 5)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["imagenet.tar"]
    assert (
        subprocess.run(
            ["tar", "-xf", "out/imagenet.tar"], cwd=tmp_path, capture_output=True, check=True
        ).stderr
        == b""
    )
    assert read_tree(tmp_path / "imagenet") == expected


def test_the_archives_are_also_read_in_place(convoy, expected):
    result = convoy.json("data", "check", "in", "--val-labels", f"in/{DEVKIT}")
    assert result["classes"] == sorted(WNID_OF_ID.values())
    assert (result["counts"], result["val"]["counts"]) == ([3, 3, 3], [1, 1, 3])
    assert "--val-labels" in convoy.error("data", "check", f"in/{VAL}")


def test_the_splits_can_come_from_two_runs_and_nothing_is_overwritten(convoy, tmp_path, expected):
    convoy("data", "prepare-imagenet", "--train", f"in/{TRAIN}", "--out", "out")
    convoy("data", "prepare-imagenet", "--val", f"in/{VAL}", "--val-labels", "unpacked", "--out", "out")
    assert "already complete" in convoy(*PREPARE, "unpacked", "--out", "out").stderr
    assert "already holds other data" in convoy.error("data", "synth", "--out", "out")
    assert read_tree(tmp_path / "out") == expected


def test_a_kill_between_the_two_last_renames_is_resumed(convoy, tmp_path, expected):
    convoy(*PREPARE, "unpacked", "--out", "out")
    (tmp_path / "out/.partial").mkdir()
    (tmp_path / "out/train").rename(tmp_path / "out/.partial/train")
    convoy(*PREPARE, "unpacked", "--out", "out")
    assert read_tree(tmp_path / "out") == expected


def test_shrinking(convoy, tmp_path, expected):
    convoy(*PREPARE, "unpacked", "--out", "out", "--shrink", 32, "--quality", 98)
    written = read_tree(tmp_path / "out")
    assert written.keys() == expected.keys()
    for name, data in written.items():
        original = Image.open(io.BytesIO(expected[name]))
        if original.height <= 32:
            assert data == expected[name]
        else:
            wanted = np.asarray(original.resize((48, 32), Image.BILINEAR)).astype(int)
            assert np.abs(np.asarray(Image.open(io.BytesIO(data))) - wanted).mean() < 2


def test_numbers_in_a_labels_file_are_indices_or_refused(convoy, tmp_path, expected):
    indices = "".join(
        f"{val_name(number)}.JPEG {index}\n" for number, index in enumerate([10, 2, 2, 0, 9], 1)
    )
    write_tree(tmp_path, {"indices.txt": indices.encode(), "bare.txt": b"1\n1\n3\n2\n1\n"})
    check = ["data", "check", f"in/{VAL}", "--val-labels"]
    assert convoy.json(*check, "indices.txt")["counts"] == [1, 0, 2, 0, 0, 0, 0, 0, 0, 1, 1]
    assert "bare numbers" in convoy.error(*check, "bare.txt")


def test_counts_are_checked(convoy, tmp_path, expected):
    write_tree(
        tmp_path,
        {
            "more.csv": (kaggle_csv() + f"{val_name(6)},n01000000\n").encode(),
            "fewer.csv": kaggle_csv().replace(val_name(2), "other").encode(),
            "foreign.csv": kaggle_csv().replace("n02000000", "n09999999").encode(),
        },
    )
    assert "lacks 1 of the images" in convoy.error(*PREPARE, "more.csv", "--out", "out")
    assert f"no label for {val_name(2)}" in convoy.error(*PREPARE, "fewer.csv", "--out", "out")
    assert "'n09999999'" in convoy.error(*PREPARE, "foreign.csv", "--out", "out")
    assert not (tmp_path / "out").exists()


def test_nothing_is_written_outside_the_output(convoy, tmp_path, expected):
    image = encode(picture())
    write_tree(
        tmp_path,
        {
            "odd.tar": pack(
                {
                    "../../a.tar": pack({"../../../up.JPEG": image, f"{tmp_path}/absolute.JPEG": image}),
                    "b.tar": pack({"b.JPEG": image}),
                }
            ),
            "odd.csv": kaggle_csv().replace("n02000000", "../../up").encode(),
        },
    )
    (tmp_path / "linked/.partial").mkdir(parents=True)
    (tmp_path / "linked/.partial/train").symlink_to(tmp_path / "unpacked")
    before = set(tmp_path.rglob("*"))
    convoy("data", "prepare-imagenet", "--train", "odd.tar", "--out", "out")
    assert "cannot be a folder's name" in convoy.error(
        "data", "prepare-imagenet", "--val", f"in/{VAL}", "--val-labels", "odd.csv", "--out", "out"
    )
    assert "cannot write" in convoy.error(*PREPARE, "unpacked", "--out", "linked")
    assert {path.relative_to(tmp_path).parts[0] for path in set(tmp_path.rglob("*")) - before} <= {
        "out",
        "linked",
    }


@pytest.mark.parametrize("out", ["set", "set.tar"])
def test_resumes_after_a_stop_and_a_kill(convoy, tmp_path, out):
    convoy.require("jpeg")
    image = encode(picture(600, 600))
    (tmp_path / "in.tar").write_bytes(
        pack({f"{name}.tar": pack({f"{n}.JPEG": image for n in range(100)}) for name in "ab"})
    )
    command = ["data", "prepare-imagenet", "--train", "in.tar", "--shrink", 200, "--workers", 1, "--out"]
    work = tmp_path / (".set.tar.partial" if out.endswith(".tar") else "set/.partial")

    def written_bytes():
        return sum(path.stat().st_size for path in work.rglob("*") if not path.name.startswith("."))

    for stop, status in (signal.SIGTERM, 75), (signal.SIGKILL, -signal.SIGKILL):
        goal = written_bytes() + 50_000
        process = convoy.start(*command, out)
        while written_bytes() < goal and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(stop)
        assert process.wait() == status
    assert "other sources or settings" in convoy.error(*command, out, "--quality", 50)
    assert 0 < convoy.json(*command, out)["resumed_from"] < 200
    convoy(*command, f"unbroken-{out}")
    read = Path.read_bytes if out.endswith(".tar") else read_tree
    assert read(tmp_path / out) == read(tmp_path / f"unbroken-{out}")
    assert not work.exists()


def test_synth_is_sized_like_imagenet_and_depends_only_on_the_seed(convoy, tmp_path):
    convoy.require("jpeg")
    convoy("data", "synth", "--out", "a", "--images", 60, "--classes", 4, "--workers", 1)
    convoy("data", "synth", "--out", "b.tar", "--images", 60, "--classes", 4, "--workers", 3)
    files = read_tree(tmp_path / "a")
    with tarfile.open(tmp_path / "b.tar") as archive:
        assert files == {
            member.name.removeprefix("imagenet/"): archive.extractfile(member).read()
            for member in archive
            if member.isfile()
        }
    assert 70_000 < np.mean([len(data) for data in files.values()]) < 160_000
    assert np.median([max(Image.open(io.BytesIO(data)).size) for data in files.values()]) == 500
    result = convoy.json("data", "check", "b.tar")
    assert (result["counts"], result["val"]["counts"]) == ([15] * 4, [1] * 4)
