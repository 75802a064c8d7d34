"""Fixtures for tests that drive the real command, which CONVOY_BIN names (default: build/convoy)."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("CONVOY_BIN", ROOT / "build" / "convoy")).resolve()

# Lets Open MPI run as root, with more ranks than cores, and without leaving this machine.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


@functools.cache
def built_features():
    result = subprocess.run([PROGRAM, "doctor", "--json"], capture_output=True, text=True, check=True)
    return json.loads(result.stdout)["features"]


class Convoy:
    """Runs the command in a test's own folder. Arguments may be paths or numbers.

    Every method takes `ranks=N` (start it under mpirun), `env={...}` (added variables) and `prefix=[...]`
    (a wrapper such as taskset).
    """

    program = PROGRAM
    root = ROOT

    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            **os.environ,
            "XDG_CACHE_HOME": str(folder / ".cache"),
            "OMP_WAIT_POLICY": "passive",
        }
        self._started = []

    def require(self, *features):
        """Skips the test where the build lacks a feature that `doctor` lists."""
        for feature in features:
            if feature not in built_features():
                pytest.skip(f"this build has no {feature}")

    def start(self, *arguments, ranks=None, env=None, prefix=(), **popen_options):
        """Starts it in a process group of its own, which is killed when the test ends."""
        command = [*prefix, self.program, *arguments]
        environment = dict(self.environment)
        if ranks is not None:
            self.require("mpi")
            if not shutil.which("mpirun"):
                pytest.skip("mpirun is not installed")
            command = ["mpirun", "-np", ranks, *command]
            environment.update(MPI_ENVIRONMENT)
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options.update(cwd=self.folder, text=True, errors="replace", preexec_fn=os.setpgrp)
        options.update(popen_options)
        process = subprocess.Popen(list(map(str, command)), env={**environment, **(env or {})}, **options)
        self._started.append(process)
        return process

    def run(self, *arguments, status=0, timeout=600, **options):
        """Waits for it, and checks the exit status unless that is None. Returns a CompletedProcess."""
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        assert status in (None, process.returncode), f"{process.args} exited {process.returncode}:\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    __call__ = run

    def json(self, *arguments, **options):
        """Adds --json, and returns the one object that it prints."""
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, status=1, **options):
        """Expects a failure, and returns the last line of stderr."""
        return self.run(*arguments, status=status, **options).stderr.strip().splitlines()[-1]

    def stop_all(self):
        for process in self._started:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def convoy(tmp_path):
    runner = Convoy(tmp_path)
    yield runner
    runner.stop_all()


@pytest.fixture(scope="module")
def module_convoy(tmp_path_factory):
    """For fixtures that share one run among the tests of a file."""
    runner = Convoy(tmp_path_factory.mktemp("module"))
    yield runner
    runner.stop_all()


@pytest.fixture(scope="session")
def make_images():
    """make_images(folder, ...) writes class folders that a network can tell apart, and returns the folder.

    Each class has its own colour and stripes, under seeded noise. `size` is a side or (width, height).
    """

    def make(folder, classes=("ant", "bee", "cat"), per_class=8, size=32, suffix=".png", seed=0):
        width, height = (size, size) if isinstance(size, int) else size
        rows, columns = np.mgrid[:height, :width]
        noise = np.random.default_rng(seed)
        for index, name in enumerate(classes):
            (Path(folder) / name).mkdir(parents=True, exist_ok=True)
            colour = 128 + 60 * np.cos(2.4 * index + np.array([0, 2.1, 4.2]))
            stripes = 40 * np.sin(0.7 * (rows * np.cos(index) + columns * np.sin(index)))
            for number in range(per_class):
                pixels = colour + stripes[..., None] + noise.normal(0, 15, (height, width, 3))
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(Path(folder) / name / f"{number:03}{suffix}", quality=92)
        return Path(folder)

    return make
