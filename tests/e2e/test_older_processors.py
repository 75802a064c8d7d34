"""One program serves every x86-64 processor."""

import json
import platform
import shutil

import pytest

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs x86-64 and qemu-user"
)
JOB = "--device", "cpu", "--model", "resnet20", "--image-size", 8, "--batch", 2, "--threads", 1


@pytest.mark.parametrize(
    ("cpu", "isa"), [("Nehalem", "portable"), ("SandyBridge", "portable"), ("Haswell", "avx2")]
)
def test_kernels_are_chosen_at_run_time_and_named(convoy, make_images, tmp_path, cpu, isa):
    emulator = ["qemu-x86_64", "-cpu", cpu]
    assert convoy.json("doctor", prefix=emulator)["isa"] == isa

    data = make_images(tmp_path / "data", per_class=2, size=12, suffix=".jpg")
    job = "train", *JOB, "--data", data, "--steps", 1
    emulated = convoy.run(*job, "--out", "emulated", "--json", prefix=emulator)
    assert f"cpu ({isa}," in emulated.stderr + emulated.stdout
    assert ("lacks AVX2" in emulated.stderr) == (isa == "portable")
    native = convoy.json(*job, "--out", "native")
    assert json.loads(emulated.stdout)["loss"] == pytest.approx(native["loss"], rel=1e-3)


def test_a_variant_that_the_processor_lacks_is_refused(convoy):
    result = convoy.run(
        "bench", *JOB, "--isa", "avx512", prefix=["qemu-x86_64", "-cpu", "Haswell"], status=None
    )
    assert result.returncode in (1, 2)
    assert "cannot run --isa avx512; use one of: auto" in result.stderr
