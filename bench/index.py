"""Times the index of tars of tiny members with ImageNet's names: the first start, and the second.

Then the same with the labels in a table, which has a row for each member.
"""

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


def member_of(number: int) -> tuple[str, str]:
    """Its path and its class."""
    wnid = f"n{number * 7 % CLASSES:08}"
    return f"imagenet/train/{wnid}/{wnid}_{number // CLASSES}.JPEG", wnid


def write_table(path: Path, members: int) -> None:
    with path.open("w") as file:
        file.write("file,label\n")
        file.writelines(",".join(member_of(number)) + "\n" for number in range(members))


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
            name = member_of(number)[0].encode()
            file.write(
                name + header[len(name) : 148] + b"%06o" % (checksum + sum(name)) + header[154:] + contents
            )
        file.write(bytes(1024))


def start(flags: list[object], cache: Path) -> str:
    """From launching the program to its exit after one batch."""
    command = [str(PROGRAM), "data", "bench", *map(str, flags), "--steps", "1", "--warmup", "0", "--json"]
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
            tar, table = Path(folder, "set.tar"), Path(folder, "labels.csv")
            write_tar(tar, members)
            write_table(table, members)
            time.sleep(0.1)  # an archive that has only just changed is not cached
            sources: dict[str, list[object]] = {
                "members": ["--data", tar],
                "rows": ["--data", table, "--images", tar],
            }
            for unit, flags in sources.items():
                first, second = (start(flags, Path(folder, f"cache-{unit}")) for _ in range(2))
                print(f"{members:>9,} {unit + ':':8} first start {first}; second {second}", flush=True)


if __name__ == "__main__":
    main()
