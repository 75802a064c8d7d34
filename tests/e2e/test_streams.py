"""ZeroMQ against pyzmq and msgpack-numpy, `data serve`, and the fake locations."""

import os
import pickle
import signal
import struct
import subprocess
import time
from pathlib import Path

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq
from PIL import Image

SMALL = ("--model", "resnet20", "--image-size", 8, "--batch", 4, "--classes", 3, "--threads", 1)
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype=np.uint8)
LABELS = np.array([0, 0, 1, 2], np.int32)
TF_TYPES = {"float32": 1, "int32": 3, "uint8": 4, "int64": 9}


def as_msgpack(*arrays):
    return msgpack.packb(list(arrays), default=msgpack_numpy.encode)


def as_zmq_ops(*arrays):
    return struct.pack("<i", len(arrays)) + b"".join(
        struct.pack(f"<ii{a.ndim}iq", TF_TYPES[a.dtype.name], a.ndim, *a.shape, a.nbytes) + a.tobytes()
        for a in arrays
    )


@pytest.fixture
def open_socket(convoy):
    """Gives a pyzmq socket on the file `pipe` in the command's folder."""
    convoy.require("zmq")
    context, sockets = zmq.Context(), []

    def make(kind, bind=False):
        sockets.append(socket := context.socket(kind))
        socket.rcvtimeo = socket.sndtimeo = 120_000
        socket.reconnect_ivl = 10
        (socket.bind if bind else socket.connect)(f"ipc://{convoy.folder}/pipe")
        return socket

    yield make
    context.destroy(linger=0)


@pytest.fixture
def photos(convoy):
    convoy.require("png")
    for number, (pixels, label) in enumerate(zip(IMAGES, LABELS)):
        (convoy.folder / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(convoy.folder / f"photos/{label}/{number}.png")
    return ("--data", "photos", "--augment", "none", "--crop-fraction", 1, "--no-shuffle")


NORMALIZED = ((IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


@pytest.mark.parametrize(
    ("message", "flags"),
    [
        (as_zmq_ops(IMAGES, LABELS), ()),
        (as_msgpack(IMAGES, LABELS.astype(np.int64)), ()),
        (as_zmq_ops(IMAGES[..., ::-1], LABELS), ("--bgr",)),
        (as_msgpack(NORMALIZED, LABELS), ()),
    ],
    ids=["zmq_ops", "msgpack", "bgr", "float32"],
)
def test_a_stream_trains_as_the_same_files_do(convoy, open_socket, photos, message, flags):
    training = ("train", *SMALL, "--steps", 2, "--lr", 0.001)
    expected = convoy.json(*training, *photos, "--out", "files")["loss"]
    producer = open_socket(zmq.PUSH)
    for _ in range(2):
        producer.send(message)
    result = convoy.json(*training, "--data", "zmq:ipc://pipe", *flags, "--out", "stream")
    assert result["loss"] == pytest.approx(expected, rel=1e-3)
    assert not (convoy.folder / "pipe").exists()


def test_it_connects_to_a_producer_that_binds(convoy, open_socket):
    producer = open_socket(zmq.PUSH, bind=True)
    process = convoy.start(
        "bench", *SMALL, "--data", "zmq:ipc://pipe", "--zmq-connect", "--steps", 2, "--warmup", 0
    )
    for _ in range(3):
        producer.send(as_msgpack(IMAGES, LABELS))
    assert "images per second" in process.communicate(timeout=120)[0]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (pickle.dumps([IMAGES, LABELS]), "TENSORPACK_SERIALIZE=msgpack"),
        (as_zmq_ops(IMAGES, LABELS)[:-3], "cut short"),
        (as_msgpack(IMAGES.transpose(0, 3, 1, 2), LABELS), "NCHW"),
        (as_msgpack(IMAGES[:, :4], LABELS), "[4, 4, 8, 3]"),
        (as_msgpack(IMAGES[:3], LABELS[:3]), "3 images"),
        (as_msgpack(IMAGES.astype(np.float64), LABELS), "float64"),
        (as_msgpack(IMAGES, LABELS.astype(np.float32)), "labels are float32"),
        (as_msgpack(IMAGES, LABELS.astype(np.int64) + 2**32), "label 4294967296"),
        (as_msgpack(IMAGES, LABELS.astype(object)), "objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_named(convoy, open_socket, message, words):
    producer = open_socket(zmq.PUSH)
    producer.send(as_zmq_ops(IMAGES, LABELS))
    producer.send(message)
    error = convoy.error("bench", *SMALL, "--data", "zmq:ipc://pipe", "--steps", 3)
    assert "message 2" in error
    assert words in error


def test_a_silent_producer_times_out(convoy):
    convoy.require("zmq")
    assert "timed out" in convoy.error("bench", *SMALL, "--data", "zmq:ipc://pipe", "--timeout", 0.2)


def test_binding_spares_a_file_and_a_live_socket(convoy, open_socket):
    (convoy.folder / "notes").write_text("mine")
    assert "exists" in convoy.error("bench", *SMALL, "--data", "zmq:ipc://notes")
    assert (convoy.folder / "notes").read_text() == "mine"
    open_socket(zmq.PULL, bind=True)
    assert "another process" in convoy.error("bench", *SMALL, "--data", "zmq:ipc://pipe")


@pytest.mark.parametrize(("name", "encode"), [("zmq_ops", as_zmq_ops), ("msgpack", as_msgpack)])
def test_serve_sends_the_data_set(convoy, open_socket, photos, name, encode):
    consumer = open_socket(zmq.PULL, bind=True)
    result = convoy.json(
        "data",
        "serve",
        "ipc://pipe",
        *photos,
        "--image-size",
        8,
        "--batch",
        4,
        "--format",
        name,
        "--steps",
        2,
    )
    assert result["images"] == 8
    assert [consumer.recv(), consumer.recv()] == [encode(IMAGES, LABELS)] * 2


def test_zmq_serve_feeds_another_convoy_until_a_signal(convoy):
    convoy.require("zmq")
    server = convoy.start("bench", *SMALL, "--fake-location", "zmq-serve")
    assert convoy.json("bench", *SMALL, "--data", "zmq:ipc://testpipe", "--steps", 5)["images"] == 20
    server.send_signal(signal.SIGTERM)
    assert server.wait(timeout=60) == 0


def live_members(group):
    """The names of the processes of a process group, zombies aside."""
    names = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
        except OSError:
            continue
        if rest.split()[2] == str(group) and rest.split()[0] != "Z":
            names.append(name)
    return names


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("location", ["gpu", "cpu", "python-queue", "python-dataset", "zmq-consume"])
def test_each_fake_location_is_one_command(convoy, location):
    if "zmq" in location:
        convoy.require("zmq")
    result = convoy.json("bench", *SMALL, "--replicas", 2, "--fake-location", location, "--steps", 3)
    assert result["images"] == 24
    assert [path.name for path in convoy.folder.iterdir() if path.name != ".cache"] == []


@pytest.mark.parametrize(("location", "producer"), [("python-queue", "python"), ("zmq-consume", "convoy")])
def test_the_producer_is_a_process_that_ends_with_a_killed_convoy(convoy, location, producer):
    if "zmq" in location:
        convoy.require("zmq")
    process = convoy.start(
        "bench", *SMALL, "--fake-location", location, "--steps", 10**6, stderr=subprocess.DEVNULL
    )
    wait_until(
        lambda: (
            sum(name.startswith(producer) for name in live_members(process.pid)) == 1 + (producer == "convoy")
        )
    )
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not live_members(process.pid))


def test_a_missing_or_broken_python_is_named(convoy):
    command = ("bench", *SMALL, "--fake-location", "python-dataset")
    assert "python3" in convoy.error(*command, env={"PATH": str(convoy.folder)})
    (convoy.folder / "python3").symlink_to("/bin/false")
    assert "ended early" in convoy.error(*command, env={"PATH": str(convoy.folder)})
