"""Builds the program and the library with CMake, and puts them inside the Python package.

CMAKE_ARGS holds more flags for CMake. An editable installation uses the checkout's build/ instead.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

BUILD = Path("build-wheel")


class BuildWithCMake(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        folder, prefix = BUILD / "cmake", Path(self.build_lib, "convoy", "prefix").resolve()
        flags = shlex.split(os.environ.get("CMAKE_ARGS", ""))
        # The cache would name the previous run's CMake, which pip has deleted since.
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.check_call(["cmake", "-S", ".", "-B", folder, *flags])
        subprocess.check_call(["cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0)))])
        for component in "runtime", "Unspecified":  # the second holds the MPI and CUDA modules
            subprocess.check_call(
                ["cmake", "--install", folder, "--prefix", prefix, "--component", component]
            )
        # A wheel cannot hold links, and would store the library twice.
        link = prefix / "lib" / "libconvoy.so.0"
        link.resolve().replace(link)


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """ctypes ties the wheel to a platform, but to no version of Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_py": BuildWithCMake, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": str(BUILD)}},
)
