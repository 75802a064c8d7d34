"""Each folder includes only the layers that docs/architecture.md allows it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# Prefixes of what a folder may include, beside its own headers and the public ones.
GRAPH = ("base/", "ir/")
OPS = (*GRAPH, "ops/")
PASSES = (*OPS, "backend/backend.h", "passes/")
PLAN = (*PASSES, "comm/fabric.h", "plan/")
EXEC = (*PLAN, "comm/", "exec/")
ALLOWED = {
    "include/convoy": (),
    "examples": (),
    "src/base": (),
    "src/io": ("base/",),
    "src/comm": ("base/",),
    "src/data": ("base/", "io/"),
    "src/ir": GRAPH,
    "src/ops": OPS,
    "src/models": OPS,
    "src/backend": (*OPS, "comm/fabric.h"),  # the CUDA module holds the NCCL fabric
    "src/passes": PASSES,
    "src/plan": PLAN,
    "src/exec": EXEC,
    "src/config": (*EXEC, "io/"),
    "src/weights": (*EXEC, "io/", "config/"),
    "src/selftest": (*EXEC, "backend/", "io/", "models/", "config/", "job/", "train/"),
    "src/job": (*EXEC, "data/", "io/", "models/", "config/", "weights/"),
    "src/train": (*EXEC, "data/", "io/", "models/", "config/", "weights/", "job/"),
    "app": ("base/", "io/"),
}


def project_includes(file):
    """The included headers that lie under src/, as paths from there, however they were spelled."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        for header in ((file.parent / name).resolve(), (ROOT / "src" / name).resolve()):
            if header.is_file() and header.is_relative_to(ROOT / "src"):
                yield header.relative_to(ROOT / "src").as_posix()
                break


def test_every_folder_has_a_rule():
    assert {f"src/{folder.name}" for folder in (ROOT / "src").glob("*/")} <= set(ALLOWED)


@pytest.mark.parametrize("folder", [folder for folder in ALLOWED if (ROOT / folder).is_dir()])
def test_a_layer_includes_only_what_lies_below_it(folder):
    allowed = (*ALLOWED[folder], f"{Path(folder).name}/")
    files = [
        file for file in (ROOT / folder).rglob("*") if file.suffix in (".c", ".h", ".cu", ".cuh", ".cpp")
    ]
    assert files
    strays = [
        f"{file.relative_to(ROOT)} includes {header}"
        for file in files
        for header in project_includes(file)
        if not header.startswith(allowed)
    ]
    assert not strays
