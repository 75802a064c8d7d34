"""Shared by the tests of data sets: pictures, archives, and a look at what the loader gives."""

import io
import tarfile

import numpy as np
from PIL import Image

SHEET_COLUMNS, SHEET_GAP = 8, 2


def picture(width=48, height=32, seed=0):
    """Smooth colours under noise, different in every direction."""
    noise = np.random.default_rng(seed)
    coarse = Image.fromarray(noise.integers(0, 256, (5, 7, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    return Image.fromarray((smooth + noise.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_tree(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    return folder


def pack(files, tar_format=tarfile.GNU_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tar_format) as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def expected_pixels(image, size, side=None, resample=Image.BILINEAR):
    """torchvision's Resize(side) and CenterCrop(size), done with Pillow as torchvision does them."""
    image = (Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image).convert("RGB")
    side, shorter = side or size, min(image.size)
    width, height = (int(side * length / shorter) for length in image.size)
    left, top = (round((length - size) / 2) for length in (width, height))
    resized = image.resize((width, height), resample)
    return np.asarray(resized.crop((left, top, left + size, top + size))).astype(int)


def first_samples(convoy, data, size, *flags, crop_fraction=1, augment="none"):
    """The first 32 samples in order, repeated if there are fewer, cut out of the contact sheet."""
    convoy.require("png")
    sheet = convoy.folder / "sheet.png"
    settings = ["--image-size", size, "--crop-fraction", crop_fraction, "--augment", augment, "--no-shuffle"]
    convoy("data", "check", "--data", data, "--preview", sheet, *settings, *flags)
    pixels, pitch = np.asarray(Image.open(sheet)).astype(int), size + SHEET_GAP
    corners = [(index // SHEET_COLUMNS * pitch, index % SHEET_COLUMNS * pitch) for index in range(32)]
    return [pixels[top : top + size, left : left + size] for top, left in corners]


def census(convoy, data, *flags):
    """Usable images by class, from a set that must have no bad ones."""
    result = convoy.json("data", "check", "--data", data, *flags)
    assert result["skipped"] == []
    assert result["images"] == sum(result["counts"])
    return list(zip(result["classes"], result["counts"]))
