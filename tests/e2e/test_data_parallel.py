"""Every way of spreading a job gives the weights of one device that works through the same slices."""

import functools
import itertools
import json
import tarfile

import numpy as np
import pytest
from launchers import under
from safetensors.numpy import load_file

STRATEGIES = ["replicated", "parameter_server", "horovod", "sharded"]
SLICE = 4
SETTINGS = [
    "--model",
    "resnet20",
    "--image-size",
    12,
    "--crop-fraction",
    1,
    "--augment",
    "none",
    "--threads",
    1,
]
OPTIMIZER = ["--lr", 0.002, "--weight-decay", 0.01, "--bucket-size", "100KiB"]


@pytest.fixture(scope="module")
def images(module_convoy, make_images):
    return make_images(module_convoy.folder / "images", per_class=12, size=12)


@pytest.fixture(scope="module")
def train(module_convoy, images):
    runs = itertools.count()

    def run(*arguments, steps=2, **options):
        out = module_convoy.folder / f"run{next(runs)}"
        module_convoy(
            "train",
            "--data",
            images,
            "--out",
            out,
            "--steps",
            steps,
            *SETTINGS,
            *OPTIMIZER,
            *arguments,
            **options,
        )
        return load_file(out / "model.safetensors")

    return run


@pytest.fixture(scope="module")
def distance(train):
    """distance(weights, slices): how far they are from one device's, relative to how far those moved."""
    start = train("--batch", SLICE, "--lr", 0, steps=1)

    @functools.cache
    def one_device(slices):
        return train("--batch", SLICE * slices, "--chunks", slices)

    def flatten(weights, suffixes):
        return np.concatenate([weights[name].ravel() for name in sorted(start) if name.endswith(suffixes)])

    def measure(weights, slices):
        # Running variances differ by design: chunks pool them, and replicas average them.
        expected = one_device(slices)
        return max(
            np.linalg.norm(flatten(weights, kind) - flatten(expected, kind))
            / np.linalg.norm(flatten(expected, kind) - flatten(start, kind))
            for kind in [("weight", "bias"), ("running_mean",)]
        )

    return measure


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "replicas, launcher",
    [(1, None), (2, None), (3, None), (1, "openmpi"), (2, "openmpi"), (3, "openmpi"), (3, "mpich")],
)
def test_strategy_equals_accumulation(train, distance, strategy, replicas, launcher):
    arguments = ["--batch", SLICE, "--variable-update", strategy, "--replicas", 1 if launcher else replicas]
    options = under(launcher, replicas) if launcher else {}
    weights = train(*arguments, **options)
    assert distance(weights, replicas) < 1e-3
    if replicas == 3 and launcher != "mpich":  # two addends give the same sum in any order
        assert_same_bits(weights, train(*arguments, **options))


def test_comparison_notices_other_slices(train, distance):
    assert distance(train("--batch", 2 * SLICE), 2) > 0.05


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_threads_and_ranks_combine(train, distance, strategy):
    options = under("openmpi", 2, CONVOY_MPI_MESSAGE_BYTES="20000")
    assert (
        distance(train("--batch", SLICE, "--variable-update", strategy, "--replicas", 2, **options), 4) < 1e-3
    )


@pytest.mark.parametrize("ranks", [None, 2])
def test_parameter_server_on_the_host(train, distance, ranks):
    arguments = ["--variable-update", "parameter_server", "--local-parameter-device", "cpu"]
    assert (
        distance(train("--batch", SLICE, "--replicas", 1 if ranks else 2, *arguments, ranks=ranks), 2) < 1e-3
    )


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("compression", ["fp16", "bf16"])
def test_compression_rounds_the_gradient(train, compression, ranks):
    arguments = ["--batch", SLICE, "--variable-update", "horovod"]
    start = train(*arguments, "--lr", 0, steps=1)["conv1.weight"]
    exact = train(*arguments, "--replicas", 2, steps=1)["conv1.weight"]
    rounded = train(
        *arguments, "--replicas", 1 if ranks else 2, "--compression", compression, steps=1, ranks=ranks
    )
    error = np.linalg.norm(rounded["conv1.weight"] - exact) / np.linalg.norm(exact - start)
    assert 1e-5 < error < {"fp16": 2**-10, "bf16": 2**-7}[compression]


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b"])
@pytest.mark.parametrize("recompute", ["never", "except_last", "always"])
def test_pipeline_across_ranks_equals_one_device(train, distance, schedule, recompute):
    arguments = ["--stages", 3, "--chunks", 4, "--schedule", schedule, "--recompute", recompute]
    assert distance(train("--batch", 4 * SLICE, *arguments, ranks=3), 4) < 1e-3


@pytest.mark.parametrize(
    "layout",
    [
        "--schedule zero-bubble --balance measured",
        "--schedule interleaved --virtual-stages 3 --recompute always --recompute-scope stage",
        "--schedule zbv --recompute except_last --recompute-scope nested",
    ],
)
def test_split_and_interleaved_schedules_across_ranks_equal_one_device(train, distance, layout):
    assert (
        distance(train("--batch", 4 * SLICE, "--stages", 2, "--chunks", 4, *layout.split(), ranks=2), 4)
        < 1e-3
    )


@pytest.mark.parametrize("ranks", [None, 2])
def test_sync_bn_equals_one_device_with_the_whole_batch(train, ranks):
    start, whole = (train("--batch", 2 * SLICE, "--lr", rate, steps=1) for rate in (0, 0.002))
    synced = train("--batch", SLICE, "--replicas", 1 if ranks else 2, "--sync-bn", steps=1, ranks=ranks)
    for name, expected in whole.items():
        np.testing.assert_allclose(synced[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)
    assert np.abs(whole["conv1.weight"] - start["conv1.weight"]).max() > 1e-4


@pytest.mark.parametrize(
    "library, ranks, layout",
    [
        ("mpich", 2, ["--stages", 4, "--stages-per-rank", 2, "--batch", 4 * SLICE, "--chunks", 4]),
        ("openmpi", 4, ["--stages", 2, "--batch", 2 * SLICE, "--chunks", 2, "--variable-update", "sharded"]),
        ("openmpi", 2, ["--stages", 2, "--replicas", 2, "--batch", 2 * SLICE, "--chunks", 2]),
    ],
    ids=["two-stages-a-rank", "two-pipelines", "two-replicas-a-rank"],
)
def test_pipelines_and_replicas_combine(train, distance, library, ranks, layout):
    assert distance(train(*layout, **under(library, ranks, CONVOY_MPI_MESSAGE_BYTES="5000")), 4) < 1e-3


def test_ranks_that_do_not_fill_their_pipelines_are_refused(module_convoy):
    result = module_convoy("bench", *SETTINGS, "--stages", 2, ranks=3, status=2)
    assert "--stages" in result.stderr and "3" in result.stderr


def test_ranks_divide_each_epochs_own_order(train):
    """One device's order is checked where the loader is; ranks must take slices of that very order."""
    arguments = ["--lr", 1e-9, "--bn-momentum", 1, "--weight-decay", 0]
    seen = []  # the first layer's mean of the last batch tells which images it held
    for steps in (3, 6, 9):
        alone = train(*arguments, "--batch", 12, steps=steps)["bn1.running_mean"]
        divided = train(*arguments, "--batch", 6, steps=steps, ranks=2)["bn1.running_mean"]
        np.testing.assert_allclose(divided, alone, atol=1e-5)
        assert all(np.abs(alone - earlier).max() > 1e-3 for earlier in seen)
        seen.append(alone)


@pytest.mark.parametrize("count, ranks", [(11, [2, 3, 4]), (2, [4])])
def test_evaluation_does_not_depend_on_the_ranks(convoy, images, make_images, count, ranks):
    convoy("train", "--data", images, "--out", "run", "--steps", 6, "--batch", 6, *SETTINGS)
    held_out = make_images(convoy.folder / "held-out", per_class=4, size=12, seed=1)
    for path in sorted(held_out.glob("*/*"), key=lambda path: path.name)[count:]:
        path.unlink()
    command = ["eval", "--weights", "run/model.safetensors", "--data", held_out, "--batch", 2, "--threads", 1]
    alone = convoy.json(*command)
    assert alone["images"] == count
    for spread in [convoy.json(*command, "--replicas", 3), *(convoy.json(*command, ranks=n) for n in ranks)]:
        assert (spread["images"], spread["correct"], spread["skipped"]) == (count, alone["correct"], 0)
        assert spread["loss"] == pytest.approx(alone["loss"], rel=1e-5)


@pytest.mark.parametrize("source", ["folder", "tar"])
def test_ranks_take_equal_steps_through_uneven_data(convoy, make_images, source):
    data = make_images(convoy.folder / "data", classes=["a", "b"], per_class=7, size=12)
    make_images(data, classes=["c"], per_class=3, size=12)
    (data / "a" / "005.png").write_bytes(b"\x89PNG\r\n\x1a\n cut short")
    if source == "tar":
        with tarfile.open(convoy.folder / "data.tar", "w") as archive:
            archive.add(data, "data")
        data = convoy.folder / "data.tar"
    arguments = ["--data", data, "--val", data, "--epochs", 2, "--batch", 4, "--no-shuffle", "--timeout", 120]
    result = convoy("train", *SETTINGS, *arguments, "--out", "run", "--json", ranks=2)
    record = json.loads(result.stdout)
    assert (record["steps"], record["images"]) == (4, 32)
    assert "005.png" in result.stderr and record["skipped_images"] > 0
