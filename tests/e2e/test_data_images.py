"""Image formats and their oddities. Pillow's pixels are the truth."""

import io
import shutil
import struct
import zlib

import numpy as np
import pytest
from data_support import encode, expected_pixels, first_samples, picture, write_tree
from PIL import Image, ImageOps, PngImagePlugin


@pytest.fixture(autouse=True)
def needs_codecs(convoy):
    convoy.require("jpeg", "png")


def load(convoy, files, size, *flags, **options):
    shutil.rmtree(convoy.folder / "set", ignore_errors=True)
    folder = write_tree(
        convoy.folder / "set", {f"a/{i:02}-{name}": data for i, (name, data) in enumerate(files.items())}
    )
    return dict(zip(files, first_samples(convoy, folder, size, *flags, **options)))


def assert_like_pillow(convoy, files, size=32, side=32):
    for name, pixels in load(convoy, files, size, crop_fraction=size / side).items():
        assert np.array_equal(pixels, expected_pixels(files[name], size, side)), name


def skipped(convoy, files):
    write_tree(
        convoy.folder / "set",
        {"a/good.png": encode(picture(), "PNG"), **{f"a/{name}": data for name, data in files.items()}},
    )
    result = convoy.json("data", "check", "--data", "set")
    return {entry["file"].removeprefix("set/a/"): entry["reason"] for entry in result["skipped"]}


def png(width, height, depth, colour_type, rows, interlaced=False):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def bmp(width, height, bits, compression, table, pixels):
    header = struct.pack("<IiiHHIIiiII", 40, width, height, 1, bits, compression, len(pixels), 0, 0, 0, 0)
    offset = 54 + len(table)
    return b"BM" + struct.pack("<III", offset + len(pixels), 0, offset) + header + table + pixels


def test_evaluation_preprocessing_is_exact(convoy):
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (750, 500)))
    files = {"stripes.png": encode(stripes, "PNG")}
    shapes = [
        (500, 375),
        (333, 500),
        (256, 256),
        (257, 256),
        (259, 256),
        (90, 41),
        (1, 1),
        (3, 400),
        (1031, 777),
    ]
    for index, shape in enumerate(shapes):
        files[f"{index}.jpg"] = encode(picture(*shape, index), subsampling=index % 3, progressive=index % 2)
    assert_like_pillow(convoy, files, 224, 256)
    for name, pixels in load(convoy, files, 224, "--interpolation", "bicubic", crop_fraction=0.875).items():
        assert np.array_equal(pixels, expected_pixels(files[name], 224, 256, Image.BICUBIC)), name


def test_tiff_and_gif(convoy):
    convoy.require("tiff+gif")
    image = picture()
    clear = image.copy()
    clear.putalpha(picture(seed=1).convert("L"))
    files = {f"{mode}.tif": encode(image.convert(mode), "TIFF") for mode in ("RGB", "L", "P", "1", "LA")}
    for compression in "tiff_lzw", "tiff_adobe_deflate", "packbits":
        files[f"{compression}.tiff"] = encode(image, "TIFF", compression=compression)
    files["alpha.tif"] = encode(clear, "TIFF")
    files["plain.gif"] = encode(image, "GIF", interlace=False)
    files["interlaced.gif"] = encode(image, "GIF", transparency=3, comment="x")
    for kind in "TIFF", "GIF":
        files[f"frames.{kind}"] = encode(image, kind, save_all=True, append_images=[picture(seed=2)])
    assert_like_pillow(convoy, files)
    grey = np.asarray(image.convert("L"))
    deep = load(convoy, {"deep.tif": encode(Image.fromarray(grey.astype(np.uint16) * 257), "TIFF")}, 32)
    assert np.array_equal(deep["deep.tif"], expected_pixels(image.convert("L"), 32))
    cut = {f"cut-{name}": files[name][:-300] for name in ("RGB.tif", "plain.gif")}
    cut["float.tif"] = encode(image.convert("F"), "TIFF")
    assert skipped(convoy, cut).keys() == cut.keys()


@pytest.mark.parametrize("policy", ["randaugment", "trivial"])
def test_random_ops_follow_the_crop_and_depend_only_on_the_seed(convoy, policy):
    files = {f"{seed}.png": encode(picture(seed=seed), "PNG") for seed in range(32)}
    cropped = load(convoy, files, 24, augment="imagenet")
    one, three = (load(convoy, files, 24, "--workers", count, augment=policy) for count in (1, 3))
    assert all(np.array_equal(one[name], three[name]) for name in files)
    assert sum(not np.array_equal(one[name], cropped[name]) for name in files) > 20


def test_four_channel_jpegs_give_their_colours(convoy):
    patches = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
    rgb = Image.fromarray(patches.repeat(16, 0).repeat(16, 1))
    # YCCK holds the YCbCr of the inks' complement. Pillow inverts what it saves; we set the marker.
    planes = [ImageOps.invert(plane) for plane in ImageOps.invert(rgb).convert("YCbCr").split()]
    ycck = bytearray(encode(Image.merge("CMYK", [*planes, Image.new("L", rgb.size)]), quality=98))
    ycck[ycck.index(b"Adobe") + 11] = 2
    with_black = Image.merge("CMYK", [*picture(32, 32).split(), picture(32, 32, 1).convert("L")])
    files = {
        "cmyk.jpg": encode(rgb.convert("CMYK"), quality=98),
        "ycck.jpg": bytes(ycck),
        "black.jpg": encode(with_black),
    }
    loaded = load(convoy, files, 32)
    for name, data in files.items():
        assert np.array_equal(loaded[name], expected_pixels(data, 32)), name
    for name in "cmyk.jpg", "ycck.jpg":
        assert np.abs(loaded[name] - np.asarray(rgb)).max() <= 4


def test_the_first_bytes_decide_the_format(convoy):
    as_png, as_jpeg = encode(picture(), "PNG"), encode(picture(seed=1))
    assert_like_pillow(convoy, {"png.JPEG": as_png, "jpeg.png": as_jpeg, "bare": as_jpeg, "odd.dat": as_png})


def test_grey_palette_alpha_and_interlaced_images(convoy):
    colour, grey = picture(), picture().convert("L")
    files = {f"{mode}.png": encode(colour.convert(mode), "PNG") for mode in ("1", "L", "P")}
    files["grey.jpg"] = encode(grey)
    files["la.png"] = encode(Image.merge("LA", [grey, ImageOps.mirror(grey)]), "PNG")
    files["rgba.png"] = encode(Image.merge("RGBA", [*colour.split(), grey]), "PNG")
    files["keyed.png"] = encode(colour.quantize(4), "PNG", transparency=1)
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = [row.tobytes() for y, x, down, across in passes for row in np.asarray(colour)[y::down, x::across]]
    files["interlaced.png"] = png(48, 32, 8, 2, rows, interlaced=True)
    assert_like_pillow(convoy, files)


def test_sixteen_bit_png_is_scaled(convoy):
    ramp = np.linspace(0, 65535, 32 * 32).reshape(32, 32).astype(">u2")
    files = {
        "grey.png": png(32, 32, 16, 0, [row.tobytes() for row in ramp]),
        "rgb.png": png(32, 32, 16, 2, [row.repeat(3).tobytes() for row in ramp]),
    }
    for pixels in load(convoy, files, 32).values():
        assert np.abs(pixels - ramp[..., None] / 257).max() <= 1


def test_webp(convoy):
    convoy.require("webp")
    with_alpha = Image.merge("RGBA", [*picture().split(), picture(seed=1).convert("L")])
    assert_like_pillow(
        convoy,
        {"lossy.webp": encode(picture(), "WEBP"), "alpha.webp": encode(with_alpha, "WEBP", lossless=True)},
    )
    moving = encode(picture(), "WEBP", save_all=True, append_images=[picture(seed=1)])
    reasons = skipped(convoy, {"moving.webp": moving, "cut.webp": encode(picture(), "WEBP")[:-60]})
    assert "animated" in reasons["moving.webp"] and "truncated" in reasons["cut.webp"]


def test_bmp(convoy):
    files = {
        f"{mode}.bmp": encode(picture(35, 32).convert(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")
    }
    noise = np.random.default_rng(0)
    files["top-down.bmp"] = bmp(32, -32, 24, 0, b"", noise.bytes(32 * 96))
    files["555.bmp"] = bmp(32, 32, 16, 0, b"", noise.bytes(32 * 64))
    files["565.bmp"] = bmp(32, 32, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F), noise.bytes(32 * 64))
    files["four-bit.bmp"] = bmp(32, 32, 4, 0, noise.bytes(64), noise.bytes(32 * 16))
    runs = b"".join(bytes([27, row, 0, 5, 1, 2, 3, 4, 5, 0, 0, 0]) for row in range(32))
    files["runs8.bmp"] = bmp(32, 32, 8, 1, noise.bytes(1024), runs + b"\0\1")
    runs = b"".join(bytes([26, row, 0, 6, 0x12, 0x34, 0x56, 0, 0, 0]) for row in range(32))
    files["runs4.bmp"] = bmp(32, 32, 4, 2, noise.bytes(64), runs + b"\0\1")
    assert_like_pillow(convoy, files)


def test_exif_and_xmp_orientation_is_applied_only_on_request(convoy):
    files = {}
    for order, mark in ("<", b"II"), (">", b"MM"):
        for tag in range(1, 9):
            exif = b"Exif\0\0" + mark + struct.pack(f"{order}HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, tag, 0, 0)
            files[f"{mark.decode()}{tag}.jpg"] = encode(picture(7, 4), exif=exif)
    attribute, element = b'<x tiff:Orientation="6"/>', b"<tiff:Orientation>3</tiff:Orientation>"
    for name, xmp, first in ("attribute", attribute, b""), ("element", element, b""), ("both", element, exif):
        plain, packet = encode(picture(7, 4), exif=first), b"http://ns.adobe.com/xap/1.0/\0" + xmp
        files[f"{name}.jpg"] = plain[:2] + struct.pack(">HH", 0xFFE1, len(packet) + 2) + packet + plain[2:]
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", attribute.decode())
    files["xmp.png"] = encode(picture(7, 4), "PNG", pnginfo=text)
    files["turned.png"] = encode(picture(7, 4), "PNG", exif=exif)
    assert_like_pillow(convoy, files, 4, 4)
    for name, pixels in load(convoy, files, 4, "--exif-orient").items():
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(files[name])))
        assert np.array_equal(pixels, expected_pixels(upright, 4)), name


def test_damaged_files_are_named_once_and_counted(convoy):
    whole = encode(picture(200, 160))
    files = {f"a/{index}.jpg": whole for index in range(20)}
    bad = {"a/half.jpg": whole[: len(whole) // 2], "a/empty.jpg": b"", "a/page.jpg": b"<html>404</html>"}
    write_tree(
        convoy.folder / "set",
        {**files, **bad, "a/no-end.jpg": whole[:-2], "a/trailer.jpg": whole + b"x" * 99},
    )
    result = convoy.json("data", "check", "--data", "set")
    assert (result["images"], result["counts"]) == (22, [22])
    assert {entry["file"] for entry in result["skipped"]} == {f"set/{name}" for name in bad}
    run = convoy(
        "data", "bench", "--data", "set", "--batch", 5, "--steps", 20, "--image-size", 16, "--workers", 3
    )
    assert [run.stderr.count(name) for name in [*bad, "no-end", "trailer"]] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_cut_jpeg_is_never_used_whatever_the_crop(convoy, options):
    whole = encode(picture(200, 400), **options)
    cuts = [len(whole) // 2, len(whole) - 40, whole.rindex(b"\xff\xda"), 200]
    write_tree(convoy.folder / "set", {f"a/{cut}.jpg": whole[:cut] for cut in cuts})
    assert "none of the 4 images" in convoy.error("data", "check", "--data", "set")
    assert "none of the 4 images" in convoy.error(
        "data", "bench", "--data", "set", "--batch", 1, "--image-size", 16
    )


def test_a_jpeg_without_its_end_marker_has_all_its_pixels(convoy):
    files = {f"{seed}.jpg": encode(picture(32, 32, seed), progressive=seed % 2) for seed in range(16)}
    for name, pixels in load(convoy, {name: data[:-2] for name, data in files.items()}, 32).items():
        assert np.array_equal(pixels, expected_pixels(files[name], 32)), name


def test_other_formats_are_counted_with_a_way_to_convert_them(convoy):
    heic = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
    reasons = skipped(
        convoy,
        {
            "phone.HEIC": heic,
            "renamed.jpg": heic,
            "a.ppm": encode(picture(), "PPM"),
            "scan": encode(picture(), "PPM"),
        },
    )
    assert "HEIC" in reasons["phone.HEIC"] and "heif-convert" in reasons["renamed.jpg"]
    assert "PPM" in reasons["a.ppm"] and "magick" in reasons["scan"]


def test_huge_images_are_refused_before_allocation(convoy):
    jpeg = bytearray(encode(picture()))
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 65000, 65000)
    files = {
        "a.jpg": bytes(jpeg),
        "b.png": png(900000, 900000, 8, 2, []),
        "c.bmp": bmp(2**31 - 1, -(2**31), 8, 1, b"", b"\0\1"),
    }
    reasons = skipped(convoy, files)
    assert all("limit of 180 million pixels" in reasons[name] for name in files)
