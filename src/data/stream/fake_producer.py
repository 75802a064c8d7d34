"""The Python side of --fake-location python-queue and python-dataset. It is compiled into the library.

It writes one fixed batch to stdout again and again, pixels first and then int32 labels, until the reader
goes away. It needs only the standard library, so that any python3 will do.
"""

from __future__ import annotations

import array
import collections
import itertools
import os
import queue
import random
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def make_batch(rows: int, values: int, is_float: bool, classes: int, seed: int) -> bytes:
    draw = random.Random(seed)
    pixels = b"".join(draw.getrandbits(8 * values).to_bytes(values, "little") for _ in range(rows))
    if is_float:
        pixels = array.array("f", (value / 127.5 - 1 for value in pixels)).tobytes()
    return pixels + array.array("i", (draw.randrange(classes) for _ in range(rows))).tobytes()


def through_queue(batches: Iterable[bytes], depth: int) -> Iterator[bytes]:
    """A thread pushes batches into a bounded queue."""
    waiting: queue.Queue[bytes] = queue.Queue(depth)

    def push() -> None:
        for batch in batches:
            waiting.put(batch)

    threading.Thread(target=push, daemon=True).start()
    while True:
        yield waiting.get()


def through_dataset(batches: Iterable[bytes], depth: int) -> Iterator[bytes]:
    """Each batch that is taken makes a worker pull one more from the iterator."""
    fetch = iter(batches).__next__
    worker = ThreadPoolExecutor(1)
    ahead = collections.deque(worker.submit(fetch) for _ in range(depth))
    while True:
        ahead.append(worker.submit(fetch))
        yield ahead.popleft().result()


def main() -> None:
    path = through_queue if sys.argv[1] == "python-queue" else through_dataset
    rows, values, is_float, classes, seed, depth = map(int, sys.argv[2].split(","))
    try:
        for batch in path(itertools.repeat(make_batch(rows, values, bool(is_float), classes, seed)), depth):
            sys.stdout.buffer.write(batch)
            sys.stdout.buffer.flush()
    except ConnectionError:
        os._exit(0)


if __name__ == "__main__":
    main()
