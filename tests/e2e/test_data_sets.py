"""Folders, tars, WebDataset shards and IDX files as data sets, and the cached index."""

import gzip
import os
import struct
import subprocess
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from data_support import census, encode, first_samples, pack, picture, write_tree
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")


def dot(value):
    """An image that says which one it is. BMP needs no library."""
    return encode(Image.new("RGB", (2, 2), (value,) * 3), "BMP")


def order(convoy, data, count, *flags):
    return [int(pixels[0, 0, 0]) for pixels in first_samples(convoy, data, 2, *flags)[:count]]


def write(path, contents):
    path.write_bytes(contents)
    return path


def idx(values):
    return (
        struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        + values.astype(np.uint8).tobytes()
    )


PETS = {"cat/1.bmp": dot(1), "cat/2.bmp": dot(2), "dog/deep/er/3.bmp": dot(3)}
PET_COUNTS = [("cat", 2), ("dog", 1)]


def test_side_files_and_hidden_folders_change_nothing(convoy, tmp_path):
    clutter = {
        "cat/._1.bmp": bytes(4096),
        "cat/.DS_Store": b"x",
        "__MACOSX/cat/1.bmp": dot(9),
        "cat/desktop.ini": b"[x]",
        "notes.txt": b"BMW and other cars",
        "dog/backup.tar": pack(PETS),
        ".ipynb_checkpoints/1.bmp": dot(9),
    }
    in_top_folder = {f"pets/{name}": data for name, data in PETS.items()} | {
        "__MACOSX/pets/._cat": b"x",
        "README": b"x",
    }
    for data in (
        write_tree(tmp_path / "set", PETS | clutter),
        write(tmp_path / "a.tar", pack(clutter | PETS)),
        write(tmp_path / "b.tar", pack(in_top_folder)),
    ):
        assert census(convoy, data) == PET_COUNTS
        assert order(convoy, data, 4) == [1, 2, 3, 1]


def test_names_are_in_byte_order_however_they_were_created(convoy, tmp_path):
    names = ["B/x.bmp", "a-b/x.bmp", "a/10.bmp", "a/9.bmp", "a/Z.bmp", "a/z.bmp", "é/x.bmp"]
    files = [(name, dot(index)) for index, name in enumerate(names)]
    for locale, items in ("C", files), ("en_US.UTF-8", files[::-1]):
        convoy.environment["LC_ALL"] = locale
        folder = write_tree(tmp_path / locale, dict(items))
        assert census(convoy, folder) == [("B", 1), ("a", 4), ("a-b", 1), ("é", 1)]
        assert order(convoy, folder, 7) == list(range(7))


def test_symbolic_links_are_followed_but_not_in_circles(convoy, tmp_path):
    write_tree(tmp_path / "real", PETS)
    (tmp_path / "set/dog").mkdir(parents=True)
    (tmp_path / "set/cat").symlink_to("../real/cat")
    (tmp_path / "set/dog/3.bmp").symlink_to("../../real/dog/deep/er/3.bmp")
    (tmp_path / "set/dog/loop").symlink_to("..")
    os.mkfifo(tmp_path / "set/dog/pipe.jpg")
    assert census(convoy, "set") == PET_COUNTS
    (tmp_path / "set/dog/gone.bmp").symlink_to("nowhere")
    assert [entry["file"] for entry in convoy.json("data", "check", "set")["skipped"]] == ["set/dog/gone.bmp"]


@pytest.mark.parametrize("tar_format", ["ustar", "gnu", "pax"])
def test_long_and_foreign_names_in_every_tar_format(convoy, tmp_path, tar_format):
    long_class = "l" * 80
    write_tree(tmp_path / "tree", {f"{long_class}/{'n' * 65}.bmp": dot(1), "猫/ü.bmp": dot(2)})
    subprocess.run(
        ["tar", f"--format={tar_format}", "-cf", "../a.tar", "."], cwd=tmp_path / "tree", check=True
    )
    assert census(convoy, "a.tar") == [(long_class, 1), ("猫", 1)]
    assert order(convoy, "a.tar", 2) == [1, 2]


def test_links_and_appended_members_read_as_they_would_unpack(convoy, tmp_path):
    tree = write_tree(tmp_path / "tree", PETS)
    os.link(tree / "cat/1.bmp", tree / "dog/hard.bmp")
    (tree / "dog/soft.bmp").symlink_to("../cat/1.bmp")
    subprocess.run(["tar", "-cf", "a.tar", "tree"], cwd=tmp_path, check=True)
    (tree / "cat/2.bmp").write_bytes(dot(7))
    subprocess.run(["tar", "-rf", "a.tar", "tree/cat/2.bmp"], cwd=tmp_path, check=True)
    assert order(convoy, "a.tar", 6) == [1, 7, 3, 1, 1, 1]
    assert census(convoy, "a.tar") == [("cat", 2), ("dog", 3)]


def test_a_cut_or_damaged_tar_is_named_with_the_offset(convoy, tmp_path):
    whole = pack(PETS)
    message = convoy.error("data", "check", write(tmp_path / "cut.tar", whole[:1550]))
    assert all(part in message for part in ("cut.tar", "truncated", "1550", "cat/2.bmp"))
    message = convoy.error("data", "check", write(tmp_path / "hurt.tar", whole[:1030] + b"?" + whole[1031:]))
    assert "hurt.tar is damaged at offset 1024" in message
    assert "unfinished download" in convoy.error(
        "data", "check", write(tmp_path / "hole.tar", whole[:1024] + bytes(17 << 20))
    )
    assert "may be truncated" in convoy("data", "check", write(tmp_path / "open.tar", whole[:2048])).stderr


def test_a_compressed_tar_is_told_how_to_convert_it(convoy, tmp_path):
    write_tree(tmp_path / "shards", {"a.tar.gz": gzip.compress(pack(PETS))})
    for path in "shards/a.tar.gz", "shards":
        assert "gzip -dc 'shards/a.tar.gz' > " in convoy.error("data", "check", path)


def test_shards_and_tars_of_tars(convoy, tmp_path):
    items = list(PETS.items())
    write_tree(
        tmp_path / "shards",
        {"s-08.tar": pack(dict(items[1:])), "s-09.tar": pack({}), "s-10.tar": pack(dict(items[:1]))},
    )
    by_class = {"dog.tar": pack({"3.bmp": dot(3)}), "cat.tar": pack({"2.bmp": dot(2), "1.bmp": dot(1)})}
    write_tree(tmp_path / "classes", by_class)
    write(tmp_path / "nested.tar", pack(by_class))
    write(tmp_path / "joined.tar", pack(dict(items[:1])) + pack(dict(items[1:])))
    for data in "shards", "shards/*.tar", "shards/s-{08..10}.tar", "classes", "nested.tar", "joined.tar":
        assert census(convoy, data) == PET_COUNTS, data
        assert order(convoy, data, 3) == [1, 2, 3]
    assert "s-11.tar" in convoy.error("data", "check", "shards/s-{08..11}.tar")


def test_more_shards_than_open_files(convoy, tmp_path):
    write_tree(
        tmp_path / "shards", {f"{index}.tar": pack({f"a/{index}.bmp": dot(1)}) for index in range(300)}
    )
    assert convoy.json("data", "check", "shards", prefix=["prlimit", "--nofile=200"])["images"] == 300


def test_webdataset(convoy, tmp_path):
    first = pack({"x.cls": b"2\n", "x.bmp": dot(1), "x.json": b"{}", "y.bmp": dot(2), "y.cls": b"0"})
    write_tree(
        tmp_path / "shards",
        {"0.tar": first, "1.tar": pack({"a/x.bmp": dot(3), "a/x.cls": "2\r\n".encode("utf-16")})},
    )
    assert census(convoy, "shards") == [("0", 1), ("1", 0), ("2", 2)]
    assert order(convoy, "shards", 3) == [1, 2, 3]
    assert census(convoy, "shards", "--labels", write(tmp_path / "names", b"p\nq\nr\n")) == [
        ("p", 1),
        ("q", 0),
        ("r", 2),
    ]
    write(tmp_path / "shards/2.tar", pack({"u.bmp": dot(4), "v.bmp": dot(5), "v.cls": b"1"}))
    [unlabelled] = convoy.json("data", "check", "shards")["skipped"]
    assert unlabelled["file"] == "shards/2.tar:u.bmp" and ".cls" in unlabelled["reason"]
    assert "u.cls must hold one class" in convoy.error(
        "data", "check", write(tmp_path / "bad.tar", pack({"u.bmp": dot(4), "u.cls": b"1\n2"}))
    )


def test_train_and_val_serve_as_both_sets(convoy, tmp_path):
    files = {f"train/{name}/1.bmp": dot(1) for name in "abc"} | {"val/a/1.bmp": dot(2), "val/c/1.bmp": dot(3)}
    write_tree(tmp_path / "set", files)
    write(tmp_path / "set.tar", pack({f"data/set/{name}": data for name, data in files.items()}))
    write_tree(
        tmp_path / "two",
        {
            f"{split}.tar": pack({name: data for name, data in files.items() if name.startswith(split)})
            for split in ("train", "val")
        },
    )
    for data in "set", "set.tar", "two":
        result = convoy.json("data", "check", data)
        assert (result["classes"], result["counts"], result["val"]["counts"]) == (
            ["a", "b", "c"],
            [1, 1, 1],
            [1, 0, 1],
        )
    (tmp_path / "set/val/b").mkdir()
    assert convoy.json("data", "check", "set")["val"]["counts"] == [1, 0, 1]
    write_tree(tmp_path / "set", {"val/d/1.bmp": dot(4)})
    assert "class 'd'" in convoy.error("data", "check", "set")


def test_a_class_may_be_called_train(convoy, tmp_path):
    assert census(convoy, write_tree(tmp_path / "set", {"bus/1.bmp": dot(1), "train/1.bmp": dot(2)})) == [
        ("bus", 1),
        ("train", 1),
    ]
    assert census(convoy, write(tmp_path / "one.tar", pack({"train/1.bmp": dot(2)}))) == [("train", 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_label_list_gives_the_order_however_it_was_saved(convoy, tmp_path, encoding):
    if not encoding.startswith("utf-8"):
        convoy.require("encodings")
    write_tree(tmp_path / "set", PETS)
    labels = write(tmp_path / "labels.txt", "dog\r\nému\r\ncat \r\n\r\n".encode(encoding))
    assert census(convoy, "set", "--labels", labels) == [("dog", 1), ("ému", 0), ("cat", 2)]


def test_what_is_no_data_set_is_explained(convoy, tmp_path):
    write_tree(tmp_path, {"flat/1.bmp": dot(1), "empty/a/note.txt": b"x", "twice.txt": b"cat\ndog\ncat\n"})
    write_tree(tmp_path / "set", PETS)
    assert "cannot open missing" in convoy.error("data", "check", "missing")
    assert "no class folders" in convoy.error("data", "check", "flat")
    assert "holds no images" in convoy.error("data", "check", "empty")
    assert "a single image" in convoy.error("data", "check", "flat/1.bmp")
    assert "'cat' is listed twice" in convoy.error("data", "check", "set", "--labels", "twice.txt")
    assert "--data" in convoy.error("data", "bench", status=2)


def test_idx_files_plain_and_gzipped(convoy, tmp_path):
    convoy.require("zlib")
    images = np.stack([np.asarray(picture(6, 6, seed).convert("L")) for seed in range(3)])
    plain = write(tmp_path / "x-images-idx3-ubyte", idx(images))
    assert "x-labels-idx1-ubyte is missing" in convoy.error("data", "check", plain)
    labels = write(tmp_path / "x-labels-idx1-ubyte.gz", gzip.compress(idx(np.array([2, 0, 2]))))
    for data in plain, write(tmp_path / "x-images-idx3-ubyte.gz", gzip.compress(idx(images))):
        assert census(convoy, data) == [("0", 1), ("1", 0), ("2", 2)]
        assert np.array_equal(
            first_samples(convoy, data, 6, crop_fraction=0.5)[:3], images[..., None].repeat(3, 3)
        )
    assert convoy.json("data", "bench", plain, "--steps", 1)["config"]["image_size"] == 6
    assert "give the images file" in convoy.error("data", "check", labels)
    write(labels, idx(np.array([1, 1])))
    assert "2 labels" in convoy.error("data", "check", plain)
    assert "truncated" in convoy.error("data", "check", write(plain, idx(images)[:-1]))


def test_fashion_mnist(convoy):
    convoy.require("zlib")
    if not FASHION.exists():
        pytest.skip("dataset-fashion-mnist is not installed")
    result = convoy.json("data", "check", FASHION)
    assert (result["counts"], result["val"]["counts"]) == ([6000] * 10, [1000] * 10)


def test_the_index_is_cached_and_noticed_when_stale_or_damaged(convoy, tmp_path):
    image = dot(1)
    files = {f"{'ab'[index % 2]}/{index}.bmp": image for index in range(2000)}
    write_tree(tmp_path / "set", files)
    write(tmp_path / "set.tar", pack(files, tarfile.USTAR_FORMAT))
    time.sleep(
        2.1 if (tmp_path / "set.tar").stat().st_ctime_ns % 10**9 == 0 else 0.05
    )  # a tick of the file system's clock
    for data in "set", "set.tar":
        cache = tmp_path / f"cache-{data}"
        convoy.environment["CONVOY_CACHE_DIR"] = str(cache)
        assert census(convoy, data) == [("a", 1000), ("b", 1000)]
        [index] = cache.iterdir()
        written = index.stat().st_ino
        assert census(convoy, data) == [("a", 1000), ("b", 1000)]
        assert index.stat().st_ino == written
        write(index, index.read_bytes().replace(b"a/10.bmp", b"b/10.bmp"))
        assert census(convoy, data) == [("a", 1000), ("b", 1000)]
    write(
        tmp_path / "set.tar",
        pack({name.replace("b/", "c/"): data for name, data in files.items()}, tarfile.USTAR_FORMAT),
    )
    assert census(convoy, "set.tar") == [("a", 1000), ("c", 1000)]
    convoy.environment["CONVOY_CACHE_DIR"] = str(tmp_path / "cache-set")
    write(tmp_path / "set/a/new.bmp", image)
    assert census(convoy, "set") == [("a", 1001), ("b", 1000)]
    convoy.environment["CONVOY_CACHE_DIR"] = str(tmp_path / "set.tar/cache")
    assert census(convoy, "set") == [("a", 1001), ("b", 1000)]


def test_bench_counts_whole_batches(convoy, tmp_path):
    result = convoy.json(
        "data", "bench", "--data", write_tree(tmp_path / "set", PETS), "--batch", 8, "--steps", 5
    )
    assert result["images"] == 40
    assert result["images_per_second"] == pytest.approx(40 / result["seconds"])
    assert {"peak_rss_bytes", "config", "system", "format_version"} <= result.keys()
