"""report: its formats, its page, and the records that it reads."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest
from fleets import make_fabric, make_fleet, make_node, slow_down, slow_links, write_records

TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 2, "--device", "cpu"]
TINY += ["--steps", 1, "--warmup", 0]
ODD_NAMES = ['=cmd|"x" $(id)', "<script>alert('1')</script> & co", "+a,b\nc"]


@pytest.fixture
def write_node(tmp_path):
    """Writes the record of a node on which a device does `rate` images a second."""

    def write(path, host, rate=100.0, change=None):
        record = make_node(host, gpus=2)
        slow_down(record, rate / 1000)
        if change:
            change(record)
        write_records((tmp_path / path).parent, {(tmp_path / path).stem: record})

    return write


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
    assert len(list(body.iter("script"))) == len(body.findall(".//table[@id='nodes']"))
    unpictured = re.sub(r' src="data:image/jpeg;base64,[^"]*"', "", page)
    assert "http" not in unpictured and " src=" not in unpictured and " href=" not in unpictured
    return body


def test_odd_names_stay_text_in_every_format(convoy, write_node):
    for number, name in enumerate(ODD_NAMES):
        write_node(f"{ODD_NAMES[0]}/{number}.json", name)
    write_records(convoy.folder / ODD_NAMES[0], {"fabric": make_fabric(ODD_NAMES)})
    shown = {name.replace("\n", " ") for name in ODD_NAMES}
    body = parse_page(convoy("report", ODD_NAMES[0], "--format", "html").stdout)
    assert shown <= {cell.text for cell in body.iter("td")}
    rows = list(csv.DictReader(io.StringIO(convoy("report", ODD_NAMES[0], "--format", "csv").stdout)))
    assert {row["host"].lstrip("'") for row in rows if row["host"]} == shown
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "+", "@"))]
    assert {float(row["images/s"]) for row in rows if row["count"] == "2"} == {200}
    markdown = convoy("report", ODD_NAMES[0], "--format", "markdown").stdout
    assert "<script>" not in markdown and '=cmd\\|"x" \\$(id)' in markdown


def test_the_page_opens_with_the_answer(convoy):
    fleet = make_fleet(70, noise=0.005)
    slow_down(fleet["g9"], 0.8)
    slow_down(fleet["g30"], 0.5)
    slow_down(fleet["g2"], 1, spread=0.5)
    slow_links(fleet["fabric"], (60, 61))
    write_records(convoy.folder / "fleet", fleet)
    body = parse_page(convoy("report", "fleet", "--format", "html", status=3).stdout)
    assert (
        next(body.iter("h2")).text
        == "Verdict: FAILED. Of 70 nodes, 65 passed, 4 failed and 1 is inconclusive."
    )
    assert "g30 fails" in next(body.iter("dt")).text and "below the" in next(body.iter("dd")).text
    hosts = [row[0].text for row in body.find(".//table[@id='nodes']/tbody")]
    assert hosts[:2] == ["g30", "g9"] and hosts[4] == "g2" and len(hosts) == 70
    plots = {figure.find("figcaption").text.strip(): figure for figure in body.iter("figure")}
    assert {"g30", "g9"} <= {text.text for text in plots["Each node against the fleet"].iter("text")}
    assert not [text for text in plots["Each node against the fleet"].iter("text") if "link to" in text.text]
    assert len(list(plots["Burn-in"].iter("polyline"))) == 70
    red = [cell[0].text for cell in plots["Pairs of nodes"].iter("rect") if "179,38,30" in cell.get("style")]
    assert [title.split(":")[0] for title in red] == ["g60 and g61", "g61 and g60"]


def test_published_figures_stand_only_beside_the_same_work(convoy):
    def list_published(**settings):
        write_records(
            convoy.folder, {"node": (node := make_node("g1", gpus=8)) | {"config": node["config"] | settings}}
        )
        rows = csv.DictReader(io.StringIO(convoy("report", "node.json", "--format", "csv").stdout))
        return [row["images/s"] for row in rows if row["basis"] == "published"]

    for other_work in (
        {},
        {"data": "a", "batch": 32},
        {"data": "a", "image_size": 64},
        {"data": "a", "model": "x"},
    ):
        assert list_published(**other_work) == []
    assert list_published(data="imagenet.tar") == ["1251.82", "8856.24", "804.69"]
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
