"""Schedules, scopes and chunks as users meet them: refusals, defaults, traces, the suite and its report."""

import csv
import json
import re
from pathlib import Path

import pytest

GIB = 1 << 30
TINY = ["--device", "cpu", "--model", "resnet20", "--image-size", 8, "--threads", 1]
SHORT = [*TINY, "--batch", 8, "--warmup", 0, "--steps", 2]
SCHEDULES = ["gpipe", "1f1b", "zero-bubble", "interleaved", "zbv"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("--schedule interleaved --stages 3 --chunks 4", ["multiple of 3", "--chunks 6"]),
        ("--schedule interleaved --stages 2 --chunks 6 --batch 9", ["multiple of 2", "makes 5", "12"]),
        ("--schedule interleaved --stages 4 --virtual-stages 3", ["needs 12 layers", "has 11"]),
        ("--schedule interleaved --stages 4 --batch 3", ["multiple of 4", "makes 3"]),
        ("--schedule zbv --stages 6", ["needs 12 layers", "has 11"]),
        ("--schedule zbv --stages 2 --virtual-stages 3", ["--virtual-stages 2"]),
        ("--schedule zbv --stages 2 --balance 5,6", ["give 4 counts"]),
        ("--stages 2 --virtual-stages 2", ["--schedule interleaved"]),
        ("--stages 2 --balance timed", ["measured"]),
        ("--recompute-scope block", ["layer", "stage", "nested"]),
    ],
)
def test_a_schedule_that_cannot_run_is_refused_with_what_it_needs(convoy, mistake, words):
    message = convoy.error("bench", *SHORT, *mistake.split(), status=2)
    assert all(word in message for word in words), message


def test_a_printed_balance_gives_the_same_plan(convoy):
    chosen = convoy.json("plan", *SHORT, "--stages", 2, "--schedule", "auto")
    balance, schedule = ",".join(map(str, chosen["balance"])), chosen["config"]["schedule"]
    assert schedule in SCHEDULES[2:]
    again = convoy.json("plan", *SHORT, "--schedule", schedule, "--balance", balance)
    assert again["stages"] == chosen["stages"]


def test_the_largest_batch_grows_with_the_scope(convoy):
    work = [
        "plan",
        "--device",
        "cpu",
        "--model",
        "resnet20",
        "--stages",
        2,
        "--chunks",
        16,
        "--schedule",
        "gpipe",
    ]
    work += ["--memory-limit", "64MiB", "--largest", "batch"]
    layer, nested = (convoy.json(*work, "--recompute-scope", scope) for scope in ("layer", "nested"))
    free = convoy.json(*work)
    assert free["batch"] >= nested["batch"] > 2 * layer["batch"]
    assert free["config"]["recompute_scope"] == "nested"


def test_train_keeps_eight_images_in_a_chunk_or_warns(convoy, make_images, tmp_path):
    data = make_images(tmp_path / "data", per_class=12, size=8)

    def train(name, *flags):
        result = convoy("train", *TINY, "--data", data, "--steps", 1, "--out", name, "--json", *flags)
        warnings = [line for line in result.stderr.splitlines() if "batch norm" in line]
        return json.loads(result.stdout)["layout"]["chunks"], "".join(warnings)

    assert train("a", "--stages", 2, "--batch", 24) == (3, "")
    assert train("b", "--stages", 2, "--batch", 8, "--freeze") == (8, "")
    assert train("c", "--stages", 2, "--batch", 8, "--replicas", 2, "--sync-bn") == (2, "")
    chunks, warning = train("d", "--stages", 2, "--batch", 8, "--chunks", 4, "--replicas", 2)
    assert chunks == 4 and "2 images" in warning
    assert all(remedy in warning for remedy in ("--batch to 32", "--chunks", "--sync-bn", "--freeze"))
    assert "--batch to 27" in train("e", "--batch", 25, "--chunks", 3)[1]
    assert train("f", "--stages", 4, "--batch", 16, "--schedule", "auto") == (2, "")
    assert "another --schedule" in train("g", "--stages", 2, "--batch", 8, "--schedule", "interleaved")[1]


def test_a_trace_names_each_turn_and_joins_them_with_arrows(convoy, tmp_path):
    convoy("bench", *SHORT, "--stages", 2, "--chunks", 4, "--schedule", "zbv", "--trace", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event.get("cat") == "compute" and "args" in event]
    assert {span["args"]["direction"] for span in spans} == {"forward", "backward", "weight gradients"}
    assert "forward 3, stage 2" in {span["name"] for span in spans}

    def turn_at(end):
        (span,) = (s for s in spans if s["tid"] == end["tid"] and s["ts"] < end["ts"] < s["ts"] + s["dur"])
        return span["args"]

    tails, heads = ({event["id"]: event for event in events if event["ph"] == end} for end in "sf")
    assert tails.keys() == heads.keys() and len(tails) == 2 * 4 * 4  # steps, chunks, crossings both ways
    for key, tail in tails.items():
        sender = turn_at(tail)
        onwards = 1 if sender["direction"] == "forward" else -1
        assert turn_at(heads[key]) == {**sender, "stage": sender["stage"] + onwards}
        assert tail["ts"] <= heads[key]["ts"] and tail["tid"] != heads[key]["tid"]


def test_the_suite_sweeps_and_the_report_keeps_its_settings_apart(convoy):
    sweep = ["suite", "pipeline", *SHORT, "--chunks", "1,4", "--repeats", 1, "--out", "results"]
    cases = convoy.json(*sweep)["pipelines"]
    assert [(case["config"]["chunks"], case["config"]["schedule"]) for case in cases] == [
        (chunks, schedule) for chunks in (1, 4) for schedule in SCHEDULES
    ]
    assert "multiple of 2" in cases.pop(3)["error"]
    for case in cases:
        assert case["images_per_second"] > 0 and case["peak_rss_bytes"] > case["layout"]["total_bytes"]
        assert 0 < case["exposed_communication_share"] < 1 and 0 < case["layout"]["idle_share"] < 1
    for scope in ("stage", "nested"):
        convoy(
            "bench",
            *SHORT,
            "--stages",
            2,
            "--recompute",
            "always",
            "--recompute-scope",
            scope,
            "--out",
            "results",
        )

    rows = list(csv.DictReader(convoy("report", "results", "--format", "csv").stdout.splitlines()))
    piped = [row for row in rows if row["table"] == "Pipelines"]
    assert len({(row["chunks"], row["schedule"], row["recompute"]) for row in piped}) == len(piped) == 11
    assert len({row["pipeline"] for row in rows if row["table"].startswith("Images per second")}) == 2
    page = convoy("report", "results", "--format", "html").stdout
    assert page.count("Timeline of a step") == 11 and "weight gradients, stage 1, chunk 3" in page
    assert len(set(re.findall(r"<figcaption>([^<]*: planned)", page))) == 11


def test_the_suite_crosses_scopes_only_with_recomputation(convoy):
    lists = ["--schedule", "gpipe", "--recompute", "never,always", "--recompute-scope", "layer,stage"]
    cases = convoy.json("suite", "pipeline", *SHORT, *lists, "--measure", "none")["pipelines"]
    assert [case["config"]["recompute"] for case in cases] == ["never", "always", "always"]


@pytest.mark.parametrize(("preset", "rates"), [("amoebanet", [41.133]), ("resnet101", [81.796])])
def test_presets_are_torchgpipes_rows(convoy, preset, rates):
    flags = ["--device", "cuda", "--stages", "1,2", "--chunks", "2,4", "--measure", "none"]
    cases = convoy.json("suite", "pipeline", "--preset", f"torchgpipe-{preset}", *flags)["pipelines"]
    assert [case["published_images_per_second"] for case in cases] == rates
    assert all(stage["total_bytes"] < 22 * GIB for stage in cases[0]["layout"]["stages"])


def test_the_migration_pages_pipelines_fit_a_p40(convoy):
    page = (Path(__file__).resolve().parents[2] / "docs/migrating.md").read_text()
    commands = re.findall(r"`convoy bench ([^`]*--stages[^`]*)`", page)
    assert len(commands) >= 2
    for flags in commands:
        convoy("plan", *flags.split(), "--device", "cuda", "--memory-limit", "22GiB")
