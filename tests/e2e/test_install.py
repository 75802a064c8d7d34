"""The installed tree and the Debian package, used away from the checkout."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

SMALL_BENCH = ["bench", "--model", "resnet20", "--image-size", "8", "--batch", "2", "--steps", "1"]
PRINT_VERSION = """
#include <convoy/convoy.h>
#include <stdio.h>
int main(void) { convoy_trainer_destroy(NULL); return puts(convoy_version()) < 0; }
"""


def run(*command, cwd=None, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.check_output(list(map(str, command)), cwd=cwd, env=environment, text=True)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="module")
def prefix(module_convoy):
    """An installation that was moved after it was made."""
    first = module_convoy.folder / "first"
    run("cmake", "--install", module_convoy.program.parent, "--prefix", first)
    return first.rename(module_convoy.folder / "moved")


@pytest.fixture
def version(convoy):
    return convoy("--version").stdout.removeprefix("convoy ")


def test_the_moved_program_finds_its_mpi_module(convoy, prefix):
    convoy.program = prefix / "bin" / "convoy"
    assert convoy.json(*SMALL_BENCH)["images"] == 2
    assert convoy.json(*SMALL_BENCH, "--threads", 1, ranks=2)["images"] == 4


def test_pkg_config_builds_a_client(prefix, tmp_path, version):
    need("pkg-config")
    flags = run("pkg-config", "--cflags", "--libs", "convoy", PKG_CONFIG_PATH=prefix / "lib" / "pkgconfig")
    (tmp_path / "client.c").write_text(PRINT_VERSION)
    run("cc", "client.c", *shlex.split(flags), cwd=tmp_path)
    assert run(tmp_path / "a.out", LD_LIBRARY_PATH=prefix / "lib") == version


def test_cmake_builds_a_shared_and_a_static_client(prefix, tmp_path, version):
    (tmp_path / "client.c").write_text(PRINT_VERSION)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(client C)
        find_package(convoy REQUIRED)
        foreach(kind convoy static)
          add_executable(with_${kind} client.c)
          target_link_libraries(with_${kind} convoy::${kind})
        endforeach()
    """)
    run("cmake", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "out", cwd=tmp_path)
    assert run(tmp_path / "out" / "with_convoy") == run(tmp_path / "out" / "with_static") == version


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("pre", "predict"),
        ("data s", "serve synth"),
        ("train --nest", "--nesterov"),
        ("data serve --format ''", "msgpack zmq_ops"),
        ("bench --precision = b", "bf16"),
        ("train --data ''", ""),
    ],
)
def test_completion(prefix, words, offered):
    script = f"""source share/bash-completion/completions/convoy
        COMP_WORDS=(bin/convoy {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _convoy; echo "${{COMPREPLY[@]}}" """
    assert sorted(run("bash", "-c", script, cwd=prefix).split()) == offered.split()


def test_the_debian_package_holds_a_working_program_and_python_package(convoy, tmp_path, version):
    need("dpkg-shlibdeps")
    if "RUNPATH" in run("readelf", "-d", convoy.program):
        pytest.skip("this build uses libraries that are not the system's")
    run(convoy.root / "packaging" / "make-deb.sh", convoy.program.parent, tmp_path)
    [package] = tmp_path.glob("convoy_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libc6" in depends
    assert "mpi" not in depends
    run("dpkg-deb", "--extract", package, tmp_path)
    usr = tmp_path / "usr"
    assert "images per second" in run(usr / "bin" / "convoy", *SMALL_BENCH)
    script = "import convoy; print(convoy.library_version())"
    places = {
        "PYTHONPATH": usr / "lib/python3/dist-packages",
        "LD_LIBRARY_PATH": usr / "lib",
        "CONVOY_LIBRARY": "",
    }
    assert run(sys.executable, "-c", script, cwd=tmp_path, **places) == version
