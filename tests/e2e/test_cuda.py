"""The command with --device cuda: planning in any build, the real module without a GPU, and the stand-ins."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

GIB = 1 << 30
TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 4]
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


def test_training_on_files_gives_the_references_weights(standin, make_images, tmp_path):
    data = make_images(tmp_path / "data", size=8)
    job = ["train", *TINY, "--data", data, "--augment", "none", "--steps", 3, "--lr", 1e-3, "--clip-norm", 1]
    job += ["--replicas", 2, "--stages", 2, "--chunks", 1]
    weights = []
    for device in ("cuda", "reference"):
        standin(*job, "--device", device, "--out", device)
        weights.append(load_file(tmp_path / device / "model.safetensors"))
    for name, expected in weights[1].items():
        np.testing.assert_allclose(weights[0][name], expected, rtol=1e-5, atol=1e-6, err_msg=name)
