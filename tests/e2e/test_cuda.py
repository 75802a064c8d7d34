"""The command with --device cuda: planning in any build, the real module without a GPU, and the stand-ins."""

import json
import re
import shutil
import subprocess
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

GIB = 1 << 30
TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 4]
LAUNCH_HANGS, GRAPH_HANGS, GRAPH_IS_SKIPPED = ({"CONVOY_STANDIN_FAULT": number} for number in "123")
SELF_TEST = ["doctor", "--self-test", "--device", "cuda"]
BENCH = ["bench", *TINY, "--warmup", 2, "--steps", 1]


@pytest.fixture
def standin(convoy):
    """The same command, beside the module that emulates four GPUs."""
    program = convoy.program.parent / "standin" / "convoy"
    if not program.exists():
        pytest.skip("the stand-ins need the CUDA toolkit, cuDNN 9.8 or later, and NCCL")
    convoy.program = program
    return convoy


@pytest.fixture
def without_module(convoy, tmp_path):
    convoy.program = shutil.copy(convoy.program, tmp_path / "convoy-alone")
    return convoy


@pytest.mark.parametrize(
    ("model", "stages", "limit"),
    [("18x416", 1, 0.45), ("18x544", 2, 1.69), ("36x544", 4, 3.45), ("72x512", 8, 5.41)],
)
def test_plans_meet_the_pipeline_memory_targets_without_a_module(without_module, model, stages, limit):
    work = ["--batch", 128, "--chunks", 128, "--optimizer", "rmsprop", "--recompute", "always"]
    plan = without_module.json(
        "plan", "--device", "cuda", "--model", f"amoebanetd-{model}", "--stages", stages, *work
    )
    assert plan["total_bytes"] - 12 * plan["parameters"] <= limit * GIB


def test_a_plan_estimates_a_step_on_a_named_card(without_module):
    plan = ("plan", "--device", "cuda", "--model", "resnet18", "--batch", 64, "--card")
    slow, fast = (without_module.json(*plan, card) for card in ("v100", "H100"))
    halved = without_module.json(*plan, "h100", "--precision", "bf16")
    assert (slow["card"], fast["card"]) == ("v100", "h100")
    assert slow["estimated_step_seconds"] > fast["estimated_step_seconds"] > halved["estimated_step_seconds"]
    assert 1 < fast["estimated_step_seconds"] / (fast["flops"] / 67e12) < 4  # the card's fp32 peak
    assert "not measured" in without_module.run(*plan, "h100").stdout
    assert "a100, h100" in without_module.error(*plan, "t4", status=2)
    assert "--device cuda" in without_module.error(*plan, "h100", "--device", "cpu", status=2)
    assert "fused engines" in without_module.run(*plan, "h100", "--precision", "bf16").stdout
    unfused = without_module.json(*plan, "h100", "--precision", "bf16", "--no-fused-engines")
    assert unfused["traffic_bytes"] > halved["traffic_bytes"] and unfused["launches"] == halved["launches"]
    assert "has no bf16" in without_module.error(*plan, "v100", "--precision", "bf16", status=2)


def test_a_build_without_the_module_says_so(without_module):
    assert "built without CUDA" in without_module.error(*BENCH, "--device", "cuda")


def test_the_real_module_loads_and_names_what_is_missing(convoy):
    convoy.require("cuda")
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    line = convoy.error(*BENCH, "--device", "cuda", env=hidden)
    assert "NVIDIA driver" in line and "--device cpu" in line
    assert "NVIDIA driver" in convoy("doctor", env=hidden).stdout


def test_the_module_exports_one_symbol_and_needs_no_driver(convoy):
    convoy.require("cuda")
    module = convoy.program.parent / "libconvoy-cuda.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", module], text=True)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["convoy_cuda_module_v1"]
    assert "libcuda.so" not in subprocess.check_output(["readelf", "-d", module], text=True)


def test_auto_takes_the_gpu_and_records_it(standin):
    result = standin(*BENCH, "--precision", "fp16", "--json")
    assert "stand-in sm_90" in result.stderr and "stand-in sm_90" in result.stdout


def test_too_few_gpus_are_refused(standin):
    assert "--gpu" in standin.error(*BENCH, "--device", "cuda", "--replicas", 5, status=None)


def test_a_job_beyond_the_gpus_memory_is_refused(standin):
    line = standin.error("bench", "--device", "cuda", "--batch", 4096, "--recompute", "never")
    assert "GiB" in line and "--" in line


def test_ranks_divide_a_gpus_memory_only_where_they_share_it(standin, tmp_path):
    built = standin.program.parent
    for module in [*built.glob("libconvoy-cuda.so"), *built.parent.glob("libconvoy-*mpi*.so")]:
        shutil.copy(module, tmp_path)
    standin.program = shutil.copy(standin.program, tmp_path / "convoy-with-mpi")

    def limit(gpu, ranks):
        """The refusal of a job that is too large names what a worker may take."""
        with_gpu = ["sh", "-c", f'exec "$0" "$@" --gpu {gpu}']
        too_large = ["bench", "--device", "cuda", "--batch", 4096, "--recompute", "never"]
        errors = standin(*too_large, ranks=ranks, prefix=with_gpu, status=1).stderr
        return float(re.search(r"but ([0-9.]+) GiB is available", errors)[1])

    whole = limit(0, ranks=None)
    assert limit("$OMPI_COMM_WORLD_RANK", ranks=2) == whole
    assert limit(0, ranks=2) == pytest.approx(whole / 2, rel=0.01)


@pytest.mark.parametrize(
    "flags", [[], ["--mixup", 1, "--cutmix", 1, "--ema", 0.5, "--class-weights", "1,2,3"]]
)
def test_training_on_files_gives_the_references_weights(standin, make_images, tmp_path, flags):
    data = make_images(tmp_path / "data", size=8)
    job = ["train", *TINY, "--data", data, "--augment", "none", "--steps", 3, "--lr", 1e-3, "--clip-norm", 1]
    job += ["--replicas", 2, "--stages", 2, "--chunks", 1, *flags]
    weights = []
    for device in ("cuda", "reference"):
        standin(*job, "--device", device, "--out", device)
        weights.append(load_file(tmp_path / device / "model.safetensors"))
    for name, expected in weights[1].items():
        np.testing.assert_allclose(weights[0][name], expected, rtol=1e-5, atol=1e-6, err_msg=name)


def checks_of(result):
    return {(row["part"], row["name"]): row for row in result["self_test"]["checks"]}


def test_the_self_test_passes_and_skips_what_one_gpu_cannot_show(standin):
    shapes = ["--model", "resnet20", "--image-size", 8, "--batch", 6]
    result = standin.json(
        *SELF_TEST, "--parts", "training,nccl,shapes", *shapes, env={"CONVOY_STANDIN_GPUS": "1"}
    )
    checks = checks_of(result)
    assert result["self_test"]["failed"] == 0
    assert {name for (_, name), row in checks.items() if row["outcome"] == "skipped"} == {
        name for _, name in checks if "NCCL between GPUs" in name
    }
    assert checks["training", "2 stages, NCCL between GPUs"]["detail"] == "it needs two GPUs"
    assert {("nccl", "one rank, in a graph"), ("shapes", "resnet20, batch 6, bf16")} <= set(checks)


def test_the_self_test_finds_a_graph_that_does_nothing_and_the_switch_cures_it(standin):
    flags = [*SELF_TEST, "--parts", "training,nccl"]
    failed = standin(*flags, env=GRAPH_IS_SKIPPED, status=1)
    verdicts = [line.split()[0] for line in failed.stdout.splitlines() if " cuda:0 " in line]
    assert verdicts.count("passed") == 1 and verdicts.count("FAILED") == len(verdicts) - 1
    assert "first in cuda:0 training, fp32: the loss in step 2" in failed.stderr
    cured = checks_of(standin.json(*flags, "--no-graph", env=GRAPH_IS_SKIPPED))
    assert cured["training", "2 stages, NCCL between GPUs"]["outcome"] == "passed"
    assert cured["nccl", "one rank, in a graph"]["outcome"] == "skipped"


@pytest.mark.parametrize(
    ("fault", "replicas"), [(LAUNCH_HANGS, 1), (GRAPH_HANGS, 1), (LAUNCH_HANGS, 2), (GRAPH_HANGS, 2)]
)
def test_a_hang_in_a_graph_ends_at_the_timeout(standin, fault, replicas):
    start = time.monotonic()
    line = standin.error(
        *BENCH, "--batch", 2, "--replicas", replicas, "--timeout", 3, "--no-engine-timing", env=fault
    )
    assert "3 s" in line and "--timeout" in line and time.monotonic() - start > 3


def test_each_switch_changes_what_runs(standin):
    def kernels(*flags):
        result = standin.json(
            *BENCH, "--warmup", 0, "--no-engine-timing", "--profile", "--precision", "bf16", *flags
        )
        return {row["kernel"] for row in result["profile"]["nodes"]}

    assert {"map-tuned", "bn_grad_apply-tuned"} <= kernels()
    assert {name for name in kernels("--plain-kernels", "maps") if "tuned" in name} == {"image_sums-tuned"}
    assert not [name for name in kernels("--plain-kernels", "all") if "tuned" in name]
    two = [*BENCH, "--warmup", 0, "--replicas", 2, "--no-engine-timing"]
    assert [standin.json(*two, *flags)["transport"] for flags in ([], ["--no-nccl"])] == ["nccl", "threads"]


def test_a_profile_has_a_row_for_each_launch_beside_both_peaks(standin):
    result = standin(*BENCH, "--warmup", 0, "--no-engine-timing", "--profile", "--json")
    profile = json.loads(result.stdout)["profile"]
    convolution = [row for row in profile["nodes"] if row["description"].startswith("conv 3x3/1 4x8x8x3>16")]
    assert sorted(row["kernel"] for row in convolution) == ["cudnn", "map", "totals"]
    assert [row["kernel"] for row in convolution if row["flops"]] == ["cudnn"]
    # The stand-in's clock gives each of our launches a millisecond.
    moments = next(row for row in convolution if row["kernel"] == "map")
    assert moments["seconds"] == pytest.approx(1e-3) and moments["traffic_bytes"] >= 4 * 8 * 8 * 16 * 4
    assert moments["share_of_bandwidth"] == pytest.approx(
        moments["traffic_bytes"] / 1e-3 / profile["peak_bytes_per_second"]
    )
    assert profile["peak_gflops_per_second"] > 0
    assert "--precision tf32 or --precision bf16" in result.stderr


def test_the_memory_suite_measures_by_the_drivers_count(standin):
    flags = ["suite", "gpipe-memory", "baseline", "--image-size", 64, "--device", "cuda", "--measure", "best"]
    row = standin.json(*flags, env={"CONVOY_STANDIN_PLANS_ONLY": "1"})["experiments"][0]["rows"][-1]
    assert row["activation_bytes"]["basis"] == "measured"
    assert row["measurement"]["gpu_bytes"] == pytest.approx(row["planned_total_bytes"], rel=1e-3)


def test_stages_that_share_a_gpu_count_its_memory_once(standin):
    job = [*TINY, "--device", "cuda", "--stages", 2, "--chunks", 2, "--no-engine-timing"]
    planned = standin.json("plan", *job)["total_bytes"]
    # Without NCCL, each stage holds 8 MiB more to take sums in.
    for gpus, staging in (("0,0", 16 << 20), ("0,1", 0)):
        taken = standin.json("bench", *job, "--gpu", gpus, "--warmup", 0, "--steps", 1)["gpu_bytes"]
        assert taken == pytest.approx(planned + staging, rel=0.02)
