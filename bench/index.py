"""Times the index of tars of tiny members with ImageNet's names: the first start, and the second."""

import argparse
import io
import json
import os
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from peer import PROGRAM
from PIL import Image

CLASSES = 1000


def write_tar(path: Path, members: int) -> None:
    """The members are out of order, so that the index has to be sorted."""
    picture = io.BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "BMP")
    template = tarfile.TarInfo("")
    template.size = picture.tell()
    header, contents = template.tobuf(tarfile.USTAR_FORMAT), picture.getvalue().ljust(512, b"\0")
    checksum = int(header[148:154], 8)
    with path.open("wb") as file:
        for number in range(members):
            wnid = f"n{number * 7 % CLASSES:08}"
            name = f"imagenet/train/{wnid}/{wnid}_{number // CLASSES}.JPEG".encode()
            file.write(
                name + header[len(name) : 148] + b"%06o" % (checksum + sum(name)) + header[154:] + contents
            )
        file.write(bytes(1024))


def start(tar: Path, cache: Path) -> str:
    """From launching the program to its exit after one batch."""
    command = [str(PROGRAM), "data", "bench", "--data", str(tar), "--steps", "1", "--warmup", "0", "--json"]
    began = time.perf_counter()
    output = subprocess.run(
        command, env={**os.environ, "CONVOY_CACHE_DIR": str(cache)}, capture_output=True, check=True
    )
    return (
        f"{time.perf_counter() - began:5.2f} s, {json.loads(output.stdout)['peak_rss_bytes'] / 1e6:4.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, nargs="+", default=[325_000, 650_000, 1_300_000])
    for members in parser.parse_args().members:
        with tempfile.TemporaryDirectory() as folder:
            tar, cache = Path(folder, "set.tar"), Path(folder, "cache")
            write_tar(tar, members)
            time.sleep(0.1)  # an archive that has only just changed is not cached
            print(f"{members:>9,} members: first start {start(tar, cache)}; second {start(tar, cache)}")


if __name__ == "__main__":
    main()
