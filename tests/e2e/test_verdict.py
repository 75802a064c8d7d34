"""The verdict, on made-up fleets."""

import itertools
import json

import pytest
from fleets import make_fabric, make_fleet, make_node, slow_down, slow_links, troubles, write_records


def scale_probes(node, share, name=""):
    for probe in node["probes"]:
        probe["value"] *= share if name in probe["name"] else 1


def other_processor(node):
    node["system"]["processor"] = "Xeon 4110"
    slow_down(node, 0.3)


def other_gpus(node):
    node["system"]["facts"]["gpu"] = "NVIDIA A100"
    slow_down(node, 0.3)


def lose_a_gpu(node):
    host = node["system"]["host"]
    node.update(make_node(host, gpus=3))


def after(node, **readings):
    node["health"]["after"][2].update(readings)


def train_link_down(node):
    for when in ("before", "after"):
        node["health"][when][2]["pcie_generation"] = 3


def corrupt_under_load(node):
    for number, sample in enumerate(node["endurance"]["samples"]):
        sample["checksum"] = "bad" if number == 9 else "good"


# What is done to g3, and the words that must name it.
FAILURES = {
    "probes at a twentieth": (
        lambda n: scale_probes(n, 0.05),
        "memory bandwidth of GPU 3 is",
        "the memory of GPU 3",
    ),
    "half the memory": (
        lambda n: n["system"].update(total_memory_bytes=1 << 40),
        "is 1024 GiB",
        "has 2048 GiB",
        "a memory module",
    ),
    "45% slower by the end": (
        lambda n: n["endurance"].update(drift=-0.45),
        "burn-in is 55%",
        "100%",
        "cooling",
    ),
    "slower from early in the burn-in": (
        lambda n: n["endurance"].update(drift_from_case=-0.3),
        "burn-in is 70%",
    ),
    "another processor": (other_processor, "processor is Xeon 4110", "has Xeon 8558"),
    "other GPUs": (other_gpus, "is NVIDIA A100", "has NVIDIA H200", "below the"),
    "steadily 12% slow": (lambda n: slow_down(n, 0.88), "fp16 on 4 devices is", "below the"),
    "one slow GPU": (lambda n: n["cases"][1].update(images_per_second=800), "is 800 images/s", "part: GPU 1"),
    "slow only together": (lambda n: n["cases"][4].update(images_per_second=2000), "links between them"),
    "a slow disk": (lambda n: scale_probes(n, 0.2, "storage"), "write rate of storage", "the local disk"),
    "a slow slot": (lambda n: scale_probes(n, 0.5, "device bandwidth of GPU 1"), "the PCIe link of GPU 1"),
    "a slow peer": (lambda n: scale_probes(n, 0.1, "peer"), "path from GPU 0 to GPU 1"),
    "a busy neighbour": (lambda n: scale_probes(n, 0.5, "free"), "another program on the host"),
    "SMT off": (lambda n: n["system"].update(cores=48, online_cores=48), "cores is 48", "has 96", "SMT"),
    "one NUMA node": (lambda n: n["inventory"].update(numa_nodes=1), "NUMA nodes is 1", "has 2"),
    "a GPU missing": (lose_a_gpu, "devices is 3", "has 4", "fp16 on GPU 3 is missing"),
    "another driver": (lambda n: n["system"]["facts"].update(gpu_driver="535.1"), "is 535.1", "has 580.65"),
    "a port down": (lambda n: n["inventory"]["ports"].pop(), "ports is 1", "has 2", "cable"),
    "a port at half rate": (
        lambda n: n["inventory"]["ports"][1].update(gigabits_per_second=200),
        "200 Gb/s",
        "400 Gb/s",
        "mlx5_1/1",
    ),
    "another checksum": (
        lambda n: n["checks"][2].update(checksum="c0ffef"),
        "GPU 2 corrupts",
        "c0ffef",
        "c0ffee",
    ),
    "a checksum that changes": (lambda n: n["checks"][1].update(other_checksum="c1ffee"), "GPU 1 corrupts"),
    "corruption under load": (corrupt_under_load, "after 600 s of the burn-in"),
    "a wrong loss": (lambda n: n["checks"][0].update(passed=False, loss=9), "loss is 9, and should be 2.3"),
    "no result check": (lambda n: n.pop("checks"), "the result check is missing"),
    "a crashed case": (lambda n: n["cases"][3].update(error="signal 11"), "fp16 on GPU 3 failed: signal 11"),
    "an uncorrected error": (lambda n: after(n, ecc_uncorrected=1), "uncorrected ECC errors of GPU 2 is 1"),
    "a storm of corrected errors": (lambda n: after(n, ecc_corrected=900), "is 900", "at most 103"),
    "a newly remapped row": (lambda n: after(n, remapped_rows=2), "remapped rows of GPU 2 is 2"),
    "a pending remapping": (lambda n: after(n, remap_pending=1), "reset the GPU"),
    "a failed remapping": (lambda n: after(n, remap_failed=1), "replace the GPU"),
    "a narrow slot": (lambda n: after(n, pcie_width=8), "8 lanes", "at least 16", "riser of GPU 2"),
    "an old PCIe generation": (train_link_down, "generation of GPU 2 is 3", "at least 5"),
    "an NVLink down": (lambda n: after(n, nvlinks=17), "NVLinks of GPU 2 is 17", "at least 18"),
    "a hot GPU": (lambda n: after(n, throttling="thermal slowdown"), "cooling or power supply of GPU 2"),
    "a GPU off the bus": (lambda n: n["health"].update(error="it hung"), "health could not be read"),
}
DOUBTS = {
    "12% slow with a spread of 40%": (lambda n: slow_down(n, 0.88, 0.4), "too noisy", "spread by 40%"),
    "fast enough but noisy": (lambda n: slow_down(n, 1, 0.4), "too noisy"),
    "other settings": (lambda n: n["config"].update(batch=128), "batch is 128 here and 256 there"),
    "other input": (lambda n: n.update(input="real"), "input is real here and synthetic there"),
    "a probe left out": (lambda n: n["probes"].pop(), "write rate of storage is missing"),
    "more memory": (lambda n: n["system"].update(total_memory_bytes=4 << 40), "is 4096 GiB"),
}


@pytest.fixture
def judge(convoy):
    def run(records, *flags, status=3):
        write_records(convoy.folder / "fleet", records)
        return troubles(convoy.json("report", "fleet", *flags, status=status))

    return run


@pytest.mark.parametrize("against", [[], ["--baseline", "good"]], ids=["fleet", "baseline"])
@pytest.mark.parametrize("fault", [*FAILURES, *DOUBTS])
def test_a_faulty_node_is_caught_and_named(convoy, judge, fault, against):
    damage, *words = (FAILURES | DOUBTS)[fault]
    fleet = make_fleet(6, noise=0.005)
    write_records(convoy.folder / "good", {"node": make_node("g0")})
    damage(fleet["g3"])
    found = judge(fleet, *against)
    assert list(found) == ["g3"]
    outcome, text = found["g3"]
    assert outcome == ("fail" if fault in FAILURES else "inconclusive")
    assert [word for word in words if word not in text] == []
    assert outcome != "fail" or all("Likely part: " in line for line in text.splitlines())


@pytest.mark.parametrize(
    ("size", "pairs", "named"),
    [
        (4, [(1, 3)], {"g1": "link between g1 and g3", "g3": "link between g1 and g3"}),
        (3, [(2, 3)], {"g2": "link between g2 and g3", "g3": "link between g2 and g3"}),
        (4, [(2, 1), (2, 3), (2, 4)], {"g2": "its network port"}),
        (3, [(2, 1), (2, 3)], {"g2": "its network port"}),
        (4, [(1, 2), (1, 3), (1, 4), (2, 3), (2, 4)], {"g1": "its network port", "g2": "its network port"}),
        (
            12,
            [*((7, n) for n in range(1, 13) if n != 7), (1, 2)],
            {"g7": "its network port", "g1": "g1 and g2", "g2": "g1 and g2"},
        ),
    ],
)
def test_a_bad_node_is_told_from_a_bad_link(judge, size, pairs, named):
    fleet = make_fleet(size, noise=0.005)
    slow_links(fleet["fabric"], *pairs)
    found = judge(fleet)
    assert found.keys() == named.keys()
    assert [
        host for host, (outcome, text) in found.items() if outcome != "fail" or named[host] not in text
    ] == []


@pytest.mark.parametrize(
    ("pairs", "named"), [([(1, 3)], ["g1", "g3"]), ([(2, 1), (2, 3), (2, 4)], ["g2"])], ids=["link", "port"]
)
def test_a_floor_holds_for_every_link_and_fails_only_those_at_fault(judge, pairs, named):
    fleet = make_fleet(4)
    slow_links(fleet["fabric"], *pairs, share=0.8)
    found = judge(fleet, "--require", "link_bandwidth>=39")
    assert sorted(found) == named and all("is 32 GB/s" in text for _, text in found.values())


def test_a_network_that_is_slow_throughout_is_blamed_on_no_port_or_link(convoy, judge):
    fleet = make_fleet(4)
    write_records(convoy.folder / "good", fleet)
    slow_links(fleet["fabric"], *itertools.combinations(range(1, 5), 2))
    assert ["every link is slow" in text for _, text in judge(fleet, "--baseline", "good").values()] == [
        True
    ] * 4


def test_links_are_not_compared_with_a_baseline_of_other_messages(convoy, judge):
    write_records(convoy.folder / "good", {"fabric": make_fabric(["a", "b"]) | {"link_bytes": 1024}})
    outcome, text = judge({"fabric": make_fabric(["g1", "g2", "g3"])}, "--baseline", "good")["g1"]
    assert outcome == "inconclusive" and "16777216 here and 1024 there" in text


def test_one_link_needs_a_baseline_or_a_requirement(convoy, judge):
    assert {outcome for outcome, _ in judge(make_fleet(2)).values()} == {"inconclusive"}
    assert judge(make_fleet(2), "--require", "link_bandwidth>=39", status=0) == {}
    write_records(convoy.folder / "good", make_fleet(2))
    assert judge(make_fleet(2), "--baseline", "good", status=0) == {}
    fleet = make_fleet(2)
    slow_links(fleet["fabric"], (1, 2))
    assert "10 GB/s, 75.0% below the 40 GB/s" in judge(fleet, "--baseline", "good")["g1"][1]


def test_a_node_that_ends_the_network_test_fails_and_the_rest_are_judged(judge):
    fleet = make_fleet(4)
    fleet["fabric"]["interrupted"] = "rank 2 on g3 has been silent for 60 s"
    slow_down(fleet["g1"], 0.5)
    outcomes = {host: outcome for host, (outcome, _) in judge(fleet).items()}
    assert outcomes == {"g1": "fail", "g2": "inconclusive", "g3": "fail", "g4": "inconclusive"}


def test_a_thousand_sound_nodes_pass_and_the_faulty_among_them_do_not(judge):
    fleet = make_fleet(1000, noise=0.02)
    assert judge(fleet, "--expect-hosts", "g[1-1000]", status=0) == {}
    slow_down(fleet["g500"], 0.8)
    assert list(judge({"g500": fleet["g500"]})) == ["g500"]


def test_a_fleet_that_is_slow_throughout_is_not_excused_by_its_scatter(convoy, judge):
    write_records(convoy.folder / "good", {"node": make_node("g0")})
    fleet = make_fleet(40, noise=0.02)
    for node in list(fleet.values())[:-1]:
        slow_down(node, 0.88)
    assert [outcome for outcome, _ in judge(fleet, "--baseline", "good").values()] == ["fail"] * 40


def test_a_part_of_the_fleet_with_other_hardware_is_judged_by_itself(judge):
    fleet = make_fleet(8)
    for host in ("g1", "g2", "g3"):
        other_gpus(fleet[host])
    assert judge(fleet, status=0) == {}


@pytest.mark.parametrize(
    ("share", "spread", "flags", "outcome"),
    [
        (0.955, 0, [], "pass"),
        (0.945, 0, [], "fail"),
        (0.945, 0.02, [], "pass"),
        (0.92, 0.04, [], "inconclusive"),
        (0.945, 0, ["--tolerance", "6%"], "pass"),
        (1.5, 0, [], "pass"),
        (0.7, 0.9, [], "inconclusive"),
        (0.3, 0.9, [], "fail"),
    ],
)
def test_the_tolerance_allows_for_the_spread(convoy, judge, share, spread, flags, outcome):
    write_records(convoy.folder / "good", {"node": make_node("g0")})
    node = make_node("g1")
    slow_down(node, share, spread)
    found = judge({"g1": node}, "--baseline", "good", *flags, status=0 if outcome == "pass" else 3)
    assert found.get("g1", ["pass"])[0] == outcome


def test_a_lone_node_is_inconclusive_which_counts_only_where_a_comparison_was_asked_for(judge):
    node = {"g1": make_node("g1")}
    assert judge(node, status=0)["g1"][0] == "inconclusive"
    assert judge(node, "--expect-hosts", "g1")["g1"][0] == "inconclusive"
    node["g1"]["cases"][1]["images_per_second"] = 500
    assert "50.0% below the 1000 images/s of this node's other devices" in judge(node)["g1"][1]


def test_two_devices_that_disagree_need_a_third(judge):
    node = make_node("g1", gpus=2)
    node["checks"][1]["checksum"] = "c0ffef"
    assert "would tell which" in judge({"g1": node})["g1"][1]
    assert judge({"g2": make_node("g2", gpus=2)})["g1"][1].startswith("GPU 1 corrupts results")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda node: slow_down(node, 0.6, 0.3), "too noisy"),
        (lambda node: scale_probes(node, 0.5, "free"), "busy with other work"),
        (lambda node: node["endurance"].update(drift=-0.4), "burn-in"),
    ],
)
def test_an_unfit_record_is_refused_as_a_baseline(convoy, damage, words):
    unfit = make_node("g0")
    damage(unfit)
    write_records(convoy.folder / "base", {"unfit": unfit})
    write_records(convoy.folder, {"new": make_node("g1")})
    assert words in convoy.error("report", "new.json", "--baseline", "base")
    write_records(convoy.folder / "base", {"fit": make_node("g9")})
    assert "unfit.json is left out" in convoy("report", "new.json", "--baseline", "base").stderr


def test_a_burn_in_of_a_few_runs_is_too_short_to_show_drift(convoy):
    node = make_node("g1")
    node["endurance"].update(drift=-0.45, samples=node["endurance"]["samples"][:5])
    write_records(convoy.folder, {"short": node})
    assert "raise --duration" in convoy("report", "short.json").stdout


def test_versions_and_new_options_are_no_settings(convoy):
    node = make_node("g1")
    node["system"]["facts"]["compiler"] = "cc 99"
    node["config"].update(no_winograd=False, bn_momentum=0.1)
    write_records(convoy.folder, {"good": make_node("g0"), "new": node})
    printed = convoy("report", "new.json", "--baseline", "good.json").stdout
    assert printed.startswith("Verdict: passed") and "compiler is cc 99 here" in printed


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("memory>=1.9TiB", None),
        (" Memory >= 2100 GB ", None),
        ("images_per_second.fp16_on_4_devices>=4000", None),
        ("memory-bandwidth.GPU 1>2999", None),
        ("gpu==h200", None),
        ("ecc_uncorrected<=0", None),
        ("matrix_rate>=0.4e3 TFLOP/s", None),
        (
            "images_per_second>=1001",
            "fp16 on GPU 3 is 1000 images/s, and the requirement is images_per_second>=1001",
        ),
        ("port_rate>400", "the cable or switch port of mlx5_0/1"),
        ("devices==8", "devices is 4"),
        ("processor==EPYC", "processor is Xeon 8558"),
        ("bus_bandwidth>=31", "is 30 GB/s"),
        ("read_rate>=1", "no figure for the requirement"),
    ],
)
def test_requirements_set_floors(judge, line, words):
    found = judge(make_fleet(3), "--require", "cores>=96", "--require", line, status=3 if words else 0)
    assert [words in text for _, text in found.values()] == [True] * (3 if words else 0)


def test_a_failure_gives_its_figures_as_numbers(convoy):
    write_records(convoy.folder, {"node": make_node("g1")})
    (convoy.folder / "contract").write_text("# Annex B\r\n\r\ncores >= 128  # each\r\n", encoding="utf-16")
    (finding,) = convoy.json("report", "node.json", "--require-file", "contract", status=3)["verdict"][
        "findings"
    ]
    assert (finding["measured"], finding["expected"]) == (96, 128) and "processor" in finding["part"]


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--require", "speed>=1", "the figures are images_per_second, matrix_rate,"),
        ("--require", "matrix_rate.gpu_9>=1", "matrix_rate.gpu_0 matrix_rate.gpu_1"),
        ("--require", "cores", "put it in quotes"),
        ("--require", "memory>=1,5", "plain number"),
        ("--require", "port_rate>=50GB/s", "Gb/s"),
        ("--require", "gpu!=H200", "has <=, >, < or =="),
        ("--require", "// cores>=128", "has <=, >, < or =="),
        ("--require", 'gpu=="H200"', "no quotes"),
        ("--require", "sustained_rate>=0.95", "write 95% or 0.95%"),
        ("--require", "gpu>=H100", "gpu==TEXT"),
        ("--require-file", "/dev/null", "holds no requirement"),
        ("--expect-hosts", "g[3-1]", "g[001-128,130]"),
        ("--expect-hosts", "g[1-2", "goes wrong at '[1-2'"),
        ("--expect-hosts", "g[1-999999999]", "up to 100000 hosts"),
    ],
)
def test_mistakes_are_refused_with_the_remedy(convoy, flag, value, words):
    write_records(convoy.folder, {"node": make_node("g1")})
    assert words in convoy.error("report", "node.json", flag, value, status=2)


def test_hosts_without_a_record_fail(convoy, judge):
    records = {name: make_node(name) for name in ("r1n08.example.org", "r1n09", "r2n08")}
    assert judge(records, "--expect-hosts", "r1n[08-09] R2N08.example.org", status=0) == {}
    assert set(judge(records, "--expect-hosts", "r[1,2]n[08-10],r1n8")) == {"r1n10", "r1n8", "r2n09", "r2n10"}
    assert (
        "13 of the 16 expected nodes have no record" in judge(records, "--expect-nodes", 16)["(node 16)"][1]
    )
    assert set(judge(records, "--expect-hosts", "a", "--expect-hosts", "b")) == {"a", "b"}
    assert len(judge(records, "--expect-devices", 5)) == 3
    assert "suite fabric" in judge(records, "--expect-fabric")["r1n09"][1]
    fabric = {"fabric": make_fabric([*records, "r3"])}
    assert list(judge(fabric, "--expect-hosts", "r3")) == ["r3"]
    (convoy.folder / "none").mkdir()
    assert json.loads(convoy("report", "none", "--expect-hosts", "g1", "--json", status=3).stdout)["verdict"]
    assert "no usable record" in convoy.error("report", "none")
    assert "absent" in convoy.error("report", "fleet", "--baseline", "absent")
