"""suite node, suite gpus and suite fabric, really run."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from fleets import HEALTH, make_fabric, make_node, troubles

TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 2, "--steps", 1, "--warmup", 0]
# One step of so small a model is no measure of speed.
NODE = ["suite", "node", *TINY, "--tolerance", 100, "--device", "cpu"]
BRIEF = [*NODE, "--precision", "fp32", "--repeats", 1]
FABRIC = ["suite", "fabric", "--max-bytes", "20K", "--link-bytes", "64K", "--repeats", 1, "--tolerance", 100]

# Acts in the runs that have the argument FAULTY, and are confined to the processor FAULTY_CPU if that is set.
FAULT = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int is_faulty;
static int does(const char *fault) { return is_faulty && strcmp(getenv("FAULT"), fault) == 0; }
__attribute__((constructor)) static void start(int argc, char **argv) {
    while (argc-- > 0)
        is_faulty |= strcmp(argv[argc], getenv("FAULTY")) == 0;
    cpu_set_t own;
    sched_getaffinity(0, sizeof own, &own);
    if (getenv("FAULTY_CPU"))
        is_faulty &= CPU_ISSET(atoi(getenv("FAULTY_CPU")), &own) && CPU_COUNT(&own) < atoi(getenv("CPUS"));
    while (does("hang"))
        pause();
}
double log(double x) { return ((double (*)(double))dlsym(RTLD_NEXT, "log"))(x) + 0.02 * does("offset"); }
float expf(float x) { /* of the softmax, where this bit moves the loss by about 1e-5 */
    union { float value; int bits; } y = {((float (*)(float))dlsym(RTLD_NEXT, "expf"))(x)};
    y.bits ^= does("flip") << 8;
    return y.value;
}
float logf(float x) { return (float)log(x); }
"""


def build_library(folder, name, source):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    command = ["cc", "-shared", "-fPIC", "-o", name, "-xc", "-", "-ldl"]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    return str(folder / name)


def with_fault(convoy, fault, argument="--device=cpu", last_core_group=False):
    cpus = os.sched_getaffinity(0)
    place = {"FAULTY_CPU": str(max(cpus)), "CPUS": str(len(cpus))} if last_core_group else {}
    preload = {"LD_PRELOAD": build_library(convoy.folder, "fault.so", FAULT)}
    return {
        **preload,
        **place,
        "FAULT": fault,
        "FAULTY": argument,
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }


def keys_of(value, path=""):
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys_of(item, f"{path}.{name}")}
    return {key for item in value for key in keys_of(item, path)} if isinstance(value, list) else {path}


@pytest.fixture(scope="module")
def measured(module_convoy):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("two devices need two processors")
    module_convoy(*NODE, "--cpu-devices", 2, "--repeats", 2, "--duration", 0.01, "--out", "results")
    (path,) = (module_convoy.folder / "results").glob("node-*.json")
    return path


def test_the_suite_covers_counts_precisions_and_each_device(measured):
    record = json.loads(measured.read_text())
    assert [case["name"] for case in record["cases"]] == [
        "fp32 on core group 0",
        "fp32 on 2 devices",
        "bf16 on core group 0",
        "bf16 on 2 devices",
        "bf16 on core group 1",
    ]
    for case in record["cases"]:
        assert len(case["runs"]) == 2 and min(case["runs"]) > 0 and case["spread"] >= 0
    assert [check["passed"] and check["runs"] >= 3 for check in record["checks"]] == [True] * 4
    assert record["checks"][0]["checksum"] != record["checks"][1]["checksum"]
    probes = {probe["name"] for probe in record["probes"] if probe["value"] > 0 and probe["spread"] >= 0}
    assert {"matrix rate of core group 1", "memory bandwidth of core group 1"} <= probes
    assert {"all-reduce rate of all devices", "read rate of storage"} <= probes
    first, last = record["endurance"]["samples"]
    assert record["endurance"]["drift"] == pytest.approx(
        last["images_per_second"] / first["images_per_second"] - 1
    )
    assert first["checksum"] == last["checksum"]
    made_up = keys_of(make_node("g1")) - keys_of(record)
    assert [
        key for key in made_up if not key.startswith((".health", ".system.facts", ".inventory.ports"))
    ] == []


def test_a_flipped_bit_fails_that_device_alone(convoy, measured):
    flipping = with_fault(convoy, "flip", last_core_group=True)
    result = convoy.json(
        *NODE, "--cpu-devices", 2, "--repeats", 1, "--baseline", measured, env=flipping, status=3
    )
    ((outcome, text),) = troubles(result).values()
    assert outcome == "fail" and all(check["passed"] for check in result["checks"])
    assert {line.split(":")[0] for line in text.splitlines()} == {"core group 1 corrupts results"}


def test_a_device_that_computes_wrongly_fails_the_result_check(convoy):
    result = convoy.json(*BRIEF, "--cpu-devices", 1, env=with_fault(convoy, "offset"), status=3)
    ((_, text),) = troubles(result).values()
    assert "core group 0 fails the fp32 result check" in text


def test_a_device_that_hangs_fails_and_the_other_is_still_measured(convoy, measured):
    hanging = with_fault(convoy, "hang", last_core_group=True)
    result = convoy.json(*BRIEF, "--cpu-devices", 2, "--timeout", 2, env=hanging, status=3)
    ((_, text),) = troubles(result).values()
    assert "check of core group 1 did not run: it hung" in text and "core group 0" not in text
    assert result["cases"][0]["images_per_second"] > 0


def test_a_missing_device_and_a_failed_case_fail_the_suite_and_lose_nothing(convoy):
    large = ["--device", "cpu", "--batch", 256, "--threads", 1]
    plan = ["plan", *TINY, *large, "--recompute", "always", "--precision"]
    limit = sum(convoy.json(*plan, precision)["total_bytes"] for precision in ("fp32", "bf16")) // 2
    arguments = [*large, "--memory-limit", limit, "--repeats", 1, "--cpu-devices", 1]
    result = convoy.json(*NODE, *arguments, "--expect-devices", 2, "--out", "results", status=3)
    ((_, text),) = troubles(result).values()
    assert text.startswith("fp32 on core group 0 failed") and "1 found, 2 expected" in text
    assert result["cases"][1]["images_per_second"] > 0
    assert troubles(convoy.json("report", "results", "--tolerance", 100, status=3)) == troubles(result)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--model resnet51", "resnet50"),
        ("--replicas 1,65", "65 devices"),
        ("--precision fp32,fp8", "fp8"),
        ("--duration soon", "10m"),
        ("--require speed>=1", "images_per_second"),
    ],
)
def test_a_mistake_is_not_blamed_on_the_node(convoy, line, words):
    assert words in convoy.error("suite", "node", "--device", "cpu", *line.split(), status=2)


@pytest.fixture
def standin(convoy):
    """The command beside four emulated GPUs, whose driver has the stand-in for NVML."""
    convoy.program = convoy.program.parent / "standin" / "convoy"
    if not convoy.program.exists():
        pytest.skip("the stand-ins need the CUDA toolkit, cuDNN 9.8 or later, and NCCL")
    build_library(
        convoy.folder, "libnvidia-ml.so.1", (convoy.root / "tests/cuda/standin/nvml/nvml.c").read_text()
    )
    convoy.environment["LD_LIBRARY_PATH"] = f"{convoy.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    return convoy


def test_each_gpus_health_is_read_and_its_copies_are_timed(standin):
    faults = "3:width=8 3:generation=3 3:uncorrected=2 3:corrected=5 "
    faults += "3:rows=4 3:pending=1 3:links=17 3:throttle=0xc0"
    result = standin.json("suite", "gpus", "--gpu", "1,3", env={"NVML_FAULTS": faults})
    sound = HEALTH | {"device": "GPU 1", "ecc_corrected": 0, "remapped_rows": 0}
    faulty = {
        "device": "GPU 3",
        "pcie_width": 8,
        "pcie_generation": 3,
        "ecc_uncorrected": 2,
        "ecc_corrected": 5,
    }
    faulty |= {
        "remapped_rows": 4,
        "remap_pending": 1,
        "nvlinks": 17,
        "throttling": "thermal alarm, power brake",
    }
    assert result["gpus"] == [sound, sound | faulty]
    names = {probe["name"] for probe in result["probes"] if probe["value"] > 0}
    assert (
        len(names) == 5 and {"peer bandwidth of GPU 1 to GPU 3", "host-to-device bandwidth of GPU 3"} <= names
    )


def test_a_gpus_health_reaches_the_verdict(standin):
    arguments = ["--device", "cuda", "--gpu", 2, "--require", "host_to_device_bandwidth.gpu_2>0"]
    result = standin.json(*BRIEF, *arguments, env={"NVML_FAULTS": "2:width=8"}, status=3)
    ((_, text),) = troubles(result).values()
    assert text.startswith("the PCIe width of GPU 2 is 8 lanes") and "\n" not in text
    assert result["checks"][0]["passed"] and result["health"]["before"] == result["health"]["after"]


@pytest.mark.parametrize("ranks", [3, 4])
def test_every_pair_is_timed_in_the_fewest_rounds(convoy, ranks):
    result = convoy.json(*FABRIC, "--out", "results", ranks=ranks)
    assert result["rounds"] == 3 and result["verdict"]["outcome"] == "pass"
    assert [[rate > 0 for rate in row] for row in result["links"]] == [[True] * n for n in range(ranks)]
    assert [size["bytes"] for size in result["all_reduce"]] == [1024, 4096, 16384, 20480]
    for size in result["all_reduce"]:
        assert size["bus_bytes_per_second"] == pytest.approx(
            size["bytes"] / size["seconds"] * 2 * (ranks - 1) / ranks
        )
    assert keys_of(make_fabric(["a", "b"])) <= keys_of(result)
    assert (
        convoy.json("report", "results", "--tolerance", 100)["verdict"]["nodes"] == result["verdict"]["nodes"]
    )


def test_a_frozen_rank_leaves_a_record_that_names_it(convoy):
    process = convoy.start(
        *FABRIC, "--max-bytes", "1G", "--repeats", 20, "--timeout", 2, "--out", "results", ranks=3
    )
    ids = next(line for line in process.stderr if "process ids" in line).split()
    next(line for line in process.stderr if "all-reduce of" in line)
    os.kill(int(ids[-1]), signal.SIGSTOP)
    process.communicate(timeout=120)
    assert process.returncode != 0
    assert "rank 2 on" in json.loads((convoy.folder / "results/fabric.json").read_text())["interrupted"]
    convoy("report", "results", status=3)


def test_the_fabric_needs_a_launcher(convoy):
    assert "mpirun or srun" in convoy.error(*FABRIC, status=2)
