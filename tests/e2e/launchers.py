"""Starts ranks under the launcher of either MPI, and looks for the processes that they leave."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
from conftest import MPI_ENVIRONMENT, PROGRAM

LIBRARIES = ["openmpi", "mpich"]


def find_launcher(library):
    """Skips the test where the module or its launcher is missing."""
    if not (PROGRAM.parent / f"libconvoy-{library}.so").exists():
        pytest.skip(f"this build has no {library} module")
    for name in (f"mpirun.{library}", "mpirun"):
        if shutil.which(name):
            version = subprocess.run([name, "--version"], capture_output=True, text=True).stdout
            if ("HYDRA" in version) == (library == "mpich"):
                return name
    pytest.skip(f"the launcher of {library} is not installed")


def under(library, ranks, **variables):
    """Options for the `convoy` fixture."""
    return {"prefix": [find_launcher(library), "-np", ranks], "env": {**MPI_ENVIRONMENT, **variables}}


def launch(convoy, library, *commands, **variables):
    """Runs one command for each rank. Returns the CompletedProcess, whatever its status."""
    words = [find_launcher(library)]
    for command in commands:
        words += ["-np", "1", *map(str, command), ":"]
    environment = {**convoy.environment, **MPI_ENVIRONMENT, **variables}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
    return subprocess.run(words[:-1], env=environment, cwd=convoy.folder, **options)


def built(name):
    """A test program in the build folder."""
    if not (PROGRAM.parent / name).exists():
        pytest.skip(f"{name} is not built; configure with -DCONVOY_TESTS=ON")
    return PROGRAM.parent / name


def processes_in(folder):
    """The living processes that work in the folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink() == folder.resolve():
                found.append(int(entry.name))
        except OSError:  # gone, or a zombie
            pass
    return found


def assert_nothing_is_left(convoy):
    deadline = time.monotonic() + 10
    while processes_in(convoy.folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes_in(convoy.folder) == []
