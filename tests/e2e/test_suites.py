"""suite scaling and suite gpipe-memory."""

import json
import statistics

import pytest

GIB = 1 << 30
TINY = ["--model", "resnet20", "--image-size", 8, "--device", "cpu", "--steps", 1, "--warmup", 0]
STRATEGIES = ["replicated", "parameter_server", "horovod", "sharded"]


def scaling(convoy, *arguments, **options):
    return convoy.json("suite", "scaling", *TINY, *arguments, **options)


def test_scaling_covers_replicas_by_strategy_and_keeps_every_run(convoy, tmp_path):
    summary = scaling(convoy, "--batch", 2, "--replicas", "2,1", "--out", "results")
    cases = summary["cases"]
    expected = [(strategy, replicas) for strategy in STRATEGIES for replicas in (1, 2)]
    assert [(case["variable_update"], case["replicas"]) for case in cases] == expected
    records = [json.loads(path.read_text()) for path in (tmp_path / "results").glob("*x*.json")]
    assert {record["layout"]["threads"] for record in records} == {summary["threads"]}
    for number, case in enumerate(cases):
        rates = [
            record["images_per_second"]
            for record in records
            if (record["config"]["variable_update"], record["layout"]["replicas"]) == expected[number]
        ]
        assert len(rates) == 3 and sorted(rates) == sorted(case["runs"])
        median, alone = statistics.median(rates), cases[number - number % 2]["images_per_second"]
        assert case["images_per_second"] == median
        assert case["spread"] == pytest.approx((max(rates) - min(rates)) / median)
        assert case["efficiency"] == pytest.approx(median / case["replicas"] / alone)
    assert json.loads((tmp_path / "results/scaling.json").read_text()) == summary


def test_scaling_gives_each_note_once(convoy):
    flags = ["--batch", 2, "--replicas", 1, "--precision", "fp16", "--variable-update", "replicated"]
    assert convoy("suite", "scaling", *TINY, *flags).stderr.count("compute in fp32") == 1


def test_scaling_crosses_precisions_batches_and_locations(convoy, tmp_path):
    lists = ["--precision", "fp32,bf16", "--batch", "2,3", "--fake-location", "gpu,cpu", "--replicas", 1]
    arguments = [*lists, "--variable-update", "horovod", "--repeats", 1, "--out", "results"]
    text = convoy("suite", "scaling", *TINY, *arguments).stdout
    configs = [json.loads(path.read_text())["config"] for path in (tmp_path / "results").glob("horovod*")]
    ran = {(config["precision"], config["batch"], config["fake_location"]) for config in configs}
    assert ran == {(p, b, f) for p in ("fp32", "bf16") for b in (2, 3) for f in ("gpu", "cpu")}
    assert text.count("\nhorovod ") == 8 and "efficiency" in text


def test_scaling_under_a_launcher_covers_the_ranks(convoy):
    cases = scaling(convoy, "--batch", 2, "--variable-update", "sharded", "--repeats", 1, ranks=3)["cases"]
    assert [(case["ranks"], case["replicas"]) for case in cases] == [(1, 1), (2, 2), (3, 3)]
    for case in cases[1:]:
        assert case["all_reduce_bytes_per_second"] > 0 and "mpi" in case["transport"].lower()


def test_a_case_that_fails_is_marked_and_the_rest_run(convoy):
    arguments = ["--batch", "2,100000", "--memory-limit", "64MiB", "--replicas", 1, "--repeats", 1]
    small, large = scaling(convoy, *arguments, "--variable-update", "replicated", status=1)["cases"]
    assert small["images_per_second"] > 0
    assert large["images_per_second"] is None and "MiB" in large["error"]


def test_presets_hold_the_published_rows(convoy):
    """A limit that nothing fits lists the cases without running them."""

    def cases(*arguments):
        command = ["suite", "scaling", "--device", "cpu", "--memory-limit", "1MiB", "--preset", *arguments]
        return convoy.json(*command, status=1)["cases"]

    rows = cases("tensorpack-2019")
    assert [row["published_images_per_second"] for row in rows] == [2874, 2844, 5224, 5891, 9225]
    assert [(row["precision"], row["batch"], row["no_fuse"], row["replicas"]) for row in rows[2:]] == [
        ("fp16", 64, True, 8),
        ("fp16", 128, True, 8),
        ("fp16", 128, False, 8),
    ]
    rows = cases("tensorpack-2017", "--fake-location", "cpu", "--variable-update", "parameter_server")
    assert [row["published_images_per_second"] for row in rows] == [227, 418, 802, 1556]


def test_other_work_is_not_set_beside_published_figures(convoy):
    cases = scaling(convoy, "--preset", "tensorpack-2019", "--replicas", 1, "--batch", 2, "--repeats", 1)[
        "cases"
    ]
    assert len(cases) == 4
    assert all(case["runs"] and "published_images_per_second" not in case for case in cases)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("scaling --preset 2017", "tensorpack-2017"),
        ("scaling --replicas 1,,2", "--replicas"),
        ("scaling --variable-update replicated,ring", "ring"),
        ("scaling --fake-location zmq-serve", "zmq-serve"),
        ("scaling --ranks 1,2", "mpirun -np 2"),
        ("scaling --repeats 0", "--repeats"),
        ("scaling --model resnet51", "resnet50"),
        ("gpipe-memory pipeline-3", "pipeline-4"),
        ("gpipe-memory --measure some", "all, published, best or none"),
    ],
)
def test_wrong_usage_of_a_suite(convoy, line, words):
    assert words in convoy.error("suite", *line.split(), status=2)


def test_the_gpipe_table_marks_every_cell_and_halves_torchgpipes_activations(convoy):
    table = convoy.json("suite", "gpipe-memory", "--device", "cpu", "--measure", "none")["experiments"]
    targets = {"baseline": 21, "pipeline-1": 0.45, "pipeline-2": 1.69, "pipeline-4": 3.45, "pipeline-8": 5.41}
    assert [experiment["name"] for experiment in table] == list(targets)
    for experiment in table:
        _, torchgpipe, same_schedule, best = rows = experiment["rows"]
        for row, basis in zip(rows, ["published", "published", "planned", "planned"], strict=True):
            assert {row[key]["basis"] for key in ("parameters", "model_bytes", "activation_bytes")} == {basis}
        assert best["parameters"]["value"] == torchgpipe["parameters"]["value"]
        assert best["model_bytes"]["value"] == pytest.approx(
            torchgpipe["model_bytes"]["value"], abs=0.01 * GIB
        )
        assert best["activation_bytes"]["value"] <= targets[experiment["name"]] * GIB
        assert (same_schedule["schedule"], best["device"], best["out_of_memory"]) == ("gpipe", "cpu", False)
    for experiment in table[1:]:
        _, torchgpipe, same, _ = experiment["rows"]
        assert (same["recompute"], same["recompute_scope"], same["chunks"]) == ("except_last", "stage", 128)
        assert same["activation_bytes"]["value"] <= 0.6 * torchgpipe["activation_bytes"]["value"]
    assert table[0]["rows"][1]["out_of_memory"]
    assert table[3]["rows"][2]["balance"] == "16,12,7,7"


def test_the_gpipe_table_measures_a_real_step(convoy, tmp_path):
    if convoy.json("doctor")["available_memory_bytes"] < 5 * GIB:
        pytest.skip("pipeline-1 needs 5 GiB of free memory")
    arguments = [
        "pipeline-1",
        "--device",
        "cpu",
        "--image-size",
        64,
        "--measure-chunks",
        2,
        "--out",
        "results",
    ]
    text = convoy("suite", "gpipe-memory", *arguments).stdout
    assert "with 2 of the 128 chunks" in text and "not comparable" in text
    summary = json.loads((tmp_path / "results/gpipe-memory.json").read_text())
    same_schedule, best = summary["experiments"][0]["rows"][2:]
    assert same_schedule["activation_bytes"]["basis"] == "planned"  # two chunks hold less than 128
    shortened = same_schedule["measurement"]
    assert shortened["chunks"] == 2
    assert shortened["peak_rss_bytes"] == pytest.approx(shortened["planned_total_bytes"], rel=0.05)
    peak = json.loads((tmp_path / "results/pipeline-1-best.json").read_text())["peak_rss_bytes"]
    assert best["activation_bytes"] == {"value": peak - best["model_bytes"]["value"], "basis": "measured"}
    assert peak == pytest.approx(best["measurement"]["planned_total_bytes"], rel=0.05)
