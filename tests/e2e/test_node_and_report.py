"""suite node, and report with its verdicts. Verdicts are tested on a real record whose rates are replaced."""

import copy
import csv
import io
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 2, "--device", "cpu"]
TINY += ["--steps", 1, "--warmup", 0]
# One step of so small a model is no measure of speed.
NODE = ["suite", "node", *TINY, "--tolerance", 100]
ODD_NAMES = ['=cmd|"x" $(id)', "<script>alert('1')</script> & co", "+a,b\nc"]


@pytest.fixture(scope="module")
def measured(module_convoy):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("two devices need two processors")
    module_convoy(*NODE, "--cpu-devices", 2, "--repeats", 2, "--duration", 0.01, "--out", "results")
    (path,) = (module_convoy.folder / "results").glob("node-*.json")
    return json.loads(path.read_text())


@pytest.fixture
def write_node(measured, tmp_path):
    """Writes the record of a node on which a device does `rate` images a second."""

    def write(path, host, rate=100.0, spread=0.0, change=None):
        record = copy.deepcopy(measured)
        record["system"]["host"] = host
        for case in record["cases"]:
            case.update(images_per_second=rate * case["replicas"], spread=spread)
        if change:
            change(record)
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(json.dumps(record))

    return write


def failures(result):
    found = [finding for finding in result["verdict"]["findings"] if finding["outcome"] == "fail"]
    assert result["verdict"]["passed"] == (not found)
    return [(finding["host"], finding["text"]) for finding in found]


def test_the_suite_covers_counts_precisions_and_each_device(measured):
    assert [case["name"] for case in measured["cases"]] == [
        "fp32 on core group 0",
        "fp32 on 2 devices",
        "bf16 on core group 0",
        "bf16 on 2 devices",
        "bf16 on core group 1",
    ]
    for case in measured["cases"]:
        assert len(case["runs"]) == 2 and min(case["runs"]) > 0 and case["spread"] >= 0
    assert [check["passed"] for check in measured["checks"]] == [True] * 4
    probes = {probe["name"] for probe in measured["probes"] if probe["value"] > 0}
    assert {"matrix rate of core group 1", "memory bandwidth of core group 1"} <= probes
    assert {"all-reduce rate of all devices", "read rate of storage"} <= probes
    first, last = (sample["images_per_second"] for sample in measured["endurance"]["samples"])
    assert measured["endurance"]["drift"] == pytest.approx(last / first - 1)


def test_a_missing_device_and_a_failed_case_fail_the_suite_and_lose_nothing(convoy, tmp_path):
    plan = ["plan", *TINY, "--batch", 256, "--recompute", "always", "--threads", 1, "--precision"]
    limit = sum(convoy.json(*plan, precision)["total_bytes"] for precision in ("fp32", "bf16")) // 2
    arguments = ["--batch", 256, "--threads", 1, "--memory-limit", limit, "--repeats", 1, "--cpu-devices", 1]
    result = convoy.json(*NODE, *arguments, "--expect-devices", 2, "--out", "results", status=3)
    failed, missing = (text for _, text in failures(result))
    assert failed.startswith("fp32 on core group 0 failed") and "1 found, 2 expected" in missing
    assert result["cases"][1]["images_per_second"] > 0
    assert failures(convoy.json("report", "results", status=3)) == failures(result)


WRONG_LOGARITHM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
static int is_faulty;
__attribute__((constructor)) static void start(int argc, char **argv) {
    while (argc-- > 0)
        is_faulty |= strcmp(argv[argc], "--device=cpu") == 0;
}
double log(double x) { return ((double (*)(double))dlsym(RTLD_NEXT, "log"))(x) + 0.02 * is_faulty; }
float logf(float x) { return (float)log(x); }
"""


def test_a_device_that_computes_wrongly_fails_the_result_check(convoy, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    (tmp_path / "wrong.c").write_text(WRONG_LOGARITHM)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "wrong.so", "wrong.c", "-ldl"], cwd=tmp_path, check=True)
    faulty = {"LD_PRELOAD": str(tmp_path / "wrong.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    result = convoy.json(
        *NODE, "--precision", "fp32", "--repeats", 1, "--cpu-devices", 1, env=faulty, status=3
    )
    ((_, text),) = failures(result)
    assert "core group 0 fails the fp32 result check" in text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--model resnet51", "resnet50"),
        ("--replicas 1,65", "65 devices"),
        ("--precision fp32,fp8", "fp8"),
        ("--duration soon", "10m"),
    ],
)
def test_a_mistake_is_not_blamed_on_the_node(convoy, line, words):
    assert words in convoy.error("suite", "node", "--device", "cpu", *line.split(), status=2)


def test_a_baseline_passes_against_itself(convoy, write_node):
    write_node("good.json", "g01")
    assert "Verdict: passed" in convoy("report", "good.json", "--baseline", "good.json").stdout


@pytest.mark.parametrize(
    ("rate", "spread", "flags", "status"),
    [
        (95.5, 0, [], 0),
        (94.5, 0, [], 3),
        (94.5, 0.02, [], 0),
        (94.5, 0, ["--tolerance", "6%"], 0),
        (150, 0, [], 0),
        (70, 0.9, [], 3),  # a wide spread is no excuse
    ],
)
def test_the_tolerance_allows_for_the_spread(convoy, write_node, rate, spread, flags, status):
    write_node("good.json", "g01")
    write_node("new.json", "g02", rate, spread)
    convoy("report", "new.json", "--baseline", "good.json", *flags, status=status)


def test_medians_are_per_hardware_and_name_the_outlier_and_a_cause(convoy, write_node):
    def busy(record):
        record["probes"][0]["value"] /= 2

    for number, rate in enumerate([100, 101, 99]):
        write_node(f"all/g{number}.json", f"g{number}", rate)
        write_node(
            f"all/old{number}.json", f"old{number}", 10, change=lambda r: r["system"].update(processor="Z80")
        )
    assert not failures(convoy.json("report", "all"))
    write_node("all/slow.json", "slow", 80, change=busy)
    assert {host for host, _ in failures(convoy.json("report", "all", status=3))} == {"slow"}
    assert "a possible cause: the matrix rate of core group 0" in convoy("report", "all", status=3).stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda record: record["cases"].pop(1), "fp32 on 2 devices is missing"),
        (lambda record: record["checks"][2].update(passed=False), "core group 1 fails the fp32 result check"),
        (lambda record: record.pop("checks"), "the result check is missing"),
        (lambda record: record["config"].update(batch=4), "batch is 4 here and 2 there"),
        (lambda record: record.update(input="real"), "input is real here and synthetic there"),
    ],
)
def test_what_fails_a_node_that_is_fast_enough(convoy, write_node, change, words):
    write_node("good.json", "g01")
    write_node("new.json", "g02", change=change)
    ((host, text),) = failures(convoy.json("report", "new.json", "--baseline", "good.json", status=3))
    assert host == "g02" and words in text


def test_a_slow_device_is_named_without_any_baseline(convoy, write_node):
    def slow_second_device(record):
        record["cases"][4]["images_per_second"] = 50
        record["devices"][1]["cores"] = record["devices"][0]["cores"]

    write_node("node.json", "g01", change=slow_second_device)
    ((_, text),) = failures(convoy.json("report", "node.json", status=3))
    assert text.startswith("bf16 on core group 1")


def test_versions_are_shown_but_are_no_settings(convoy, write_node):
    write_node("good.json", "g01")
    write_node("new.json", "g02", change=lambda record: record["system"]["facts"].update(compiler="cc 99"))
    assert "compiler is cc 99 here" in convoy("report", "new.json", "--baseline", "good.json").stdout


def test_a_host_without_a_record_fails(convoy, write_node, tmp_path):
    write_node("all/a.json", "g01.example.org")
    write_node("all/b.json", "g02")
    convoy("report", "all", "--expect-hosts", "g01,g02.example.org", "--expect-devices", 2)
    assert [
        host for host, _ in failures(convoy.json("report", "all", "--expect-hosts", "g01,g0", status=3))
    ] == ["g0"]
    assert len(failures(convoy.json("report", "all", "--expect-devices", 3, status=3))) == 2
    (tmp_path / "none").mkdir()
    convoy("report", "none", "--expect-hosts", "g01", status=3)
    assert "no usable record" in convoy.error("report", "none")
    assert "absent" in convoy.error("report", "all", "--baseline", "absent")


def test_damaged_records_are_named_and_left_out(convoy, write_node, tmp_path):
    write_node("all/good.json", "g01")
    write_node("all/future.json", "g02", change=lambda record: record.update(format_version=2))
    write_node("all/zero.json", "g03", rate=0)
    text = (tmp_path / "all/good.json").read_text()
    (tmp_path / "all/cut.json").write_text(text[:500])
    (tmp_path / "all/list.json").write_text("[1]")
    (tmp_path / "all/windows.json").write_text(text + "\r\n", encoding="utf-16")
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    printed = convoy("report", "all", "all/good.json", "--json")
    assert json.loads(printed.stdout)["records"] == ["all/good.json", "all/windows.json"]
    for name in ("future", "zero", "cut", "list"):
        assert printed.stderr.count(f"all/{name}.json is left out") == 1


def parse_page(page):
    """The body is well-formed XML, so a name that broke out would not parse, or would add a tag."""
    body = ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])
    assert "script" not in {element.tag for element in body.iter()}
    assert "http" not in page and " src=" not in page and " href=" not in page
    return body


def test_odd_names_stay_text_in_every_format(convoy, write_node):
    for number, name in enumerate(ODD_NAMES):
        write_node(f"{ODD_NAMES[0]}/{number}.json", name)
    shown = {name.replace("\n", " ") for name in ODD_NAMES}
    body = parse_page(convoy("report", ODD_NAMES[0], "--format", "html").stdout)
    assert shown <= {cell.text for cell in body.iter("td")}
    rows = list(csv.DictReader(io.StringIO(convoy("report", ODD_NAMES[0], "--format", "csv").stdout)))
    assert {row["host"].lstrip("'") for row in rows} == shown
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "+", "@"))]
    assert {float(row["images/s"]) for row in rows if row["count"] == "2"} == {200}
    markdown = convoy("report", ODD_NAMES[0], "--format", "markdown").stdout
    assert "<script>" not in markdown and '=cmd\\|"x" \\$(id)' in markdown


def test_published_figures_are_marked_and_their_method_is_told(convoy, write_node):
    write_node("node.json", "g01", change=lambda record: record["config"].update(model="resnet50"))
    rows = list(csv.DictReader(io.StringIO(convoy("report", "node.json", "--format", "csv").stdout)))
    a100 = [row for row in rows if (row["hardware"], row["count"]) == ("NVIDIA A100", "8")]
    assert [(row["images/s"], row["basis"]) for row in a100] == [
        ("6102.28", "published"),
        ("8856.24", "published"),
    ]
    assert "mean of per-iteration rates" in convoy("report", "node.json").stdout


def test_one_page_holds_every_kind_of_record(convoy, make_images, tmp_path):
    convoy.require("png")
    make_images(tmp_path / "photos", classes=["<b>&", "=1+1"], per_class=2, size=8)
    lists = ["--replicas", "1,2", "--variable-update", "horovod", "--fake-location", "gpu,cpu"]
    convoy("suite", "scaling", *TINY, *lists, "--repeats", 1, "--out", "all")
    convoy("suite", "gpipe-memory", "pipeline-2", "--device", "cpu", "--measure", "none", "--out", "all")
    convoy("train", *TINY[:8], "--data", "photos", "--val", "photos", "--epochs", 2, "--out", "all/run")
    scored = convoy("eval", "--weights", "all/run/model.safetensors", "--data", "photos", "--json")
    (tmp_path / "all/eval.json").write_text(scored.stdout)
    assert "left out" not in convoy("report", "all", "--out", "page.html").stderr
    body = parse_page((tmp_path / "page.html").read_text())
    titles = {title.text for title in body.iter("h2")}
    assert {
        "Update strategies",
        "Input locations",
        "AmoebaNet-D memory",
        "Training runs",
        "Systems",
    } <= titles
    assert {"<b>&", "=1+1", "3.39", "published", "planned"} <= {cell.text for cell in body.iter("td")}
    plots = {figure.find("figcaption").text: figure.find("svg") for figure in body.iter("figure")}
    assert len(list(plots["Scaling against the ideal"].iter("polyline"))) == 3
    assert len(list(plots["Where a step's time goes"].iter("title"))) == 4
    assert len(list(plots["Planned memory of each stage"].iter("rect"))) == 4
    assert len(list(plots["Learning curves"].iter("polyline"))) == 2


def test_a_record_of_the_first_version_is_read(convoy):
    path = convoy.root / "tests/fixtures/bench-record-v1.json"
    rate = json.loads(path.read_text())["images_per_second"]
    assert f" {rate:.2f} " in convoy("report", path, "--baseline", path).stdout


def test_every_kind_of_record_of_the_first_version_is_read(convoy, make_images):
    folder = convoy.root / "tests/fixtures/records-v1"
    report = convoy("report", folder)
    assert "left out" not in report.stderr
    for name in ("node.json", "scaling.json"):
        for case in json.loads((folder / name).read_text())["cases"]:
            assert f" {case['images_per_second']:.2f} " in report.stdout
    assert "pipeline-2" in report.stdout and "Training runs" in report.stdout
    data = make_images(convoy.folder / "data")
    config = convoy.json(
        "train", "--settings", folder / "settings.txt", "--data", data, "--val", data, "--classes", 3
    )["config"]
    assert (config["model"], config["batch"], config["epochs"]) == ("resnet20", 2, 1)
