"""Batch scripts: checked by shellcheck, run with the schedulers' variables set by hand, and under Slurm."""

import json
import os
import shutil
import socket
import subprocess
import tarfile
import time

import pytest
from conftest import MPI_ENVIRONMENT

SMALL = ["--model", "resnet20", "--batch", "4", "--threads", "1"]
BENCH = ["bench", *SMALL, "--steps", "2", "--warmup", "1", "--json"]
AWKWARD = 'it\'s $(touch PWNED) `touch PWNED` <b> "q" \\'
TWO_LINES = f"{AWKWARD}\n#$ -l x=1"


def write_script(convoy, *arguments):
    path = convoy.folder / "job.sh"
    path.write_text(convoy("job", *arguments).stdout)
    return path


def run_by_hand(convoy, script, scheduler, status=0, **variables):
    (convoy.folder / "hosts").write_text(f"{socket.gethostname()} 2 all.q\n" * 2)
    names = {
        "sge": {"JOB_ID": "7", "PE_HOSTFILE": "hosts", "SGE_LOCALDIR": "local disk"},
        "pbs": {"PBS_JOBID": "7.server", "PBS_NODEFILE": "hosts", "PBS_LOCALDIR": "local disk"},
    }
    environment = {**convoy.environment, **MPI_ENVIRONMENT, **names[scheduler], **variables}
    result = subprocess.run(
        ["bash", script], cwd=convoy.folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def record_in(output):
    return json.JSONDecoder().raw_decode(output[output.index("{") :])[0]


def make_tar(convoy, make_images, name):
    with tarfile.open(convoy.folder / name, "w") as archive:
        archive.add(make_images(convoy.folder / "images"), "images")
    return name


@pytest.mark.parametrize("scheduler", ["sge", "pbs", "slurm"])
def test_scripts_pass_shellcheck(convoy, scheduler):
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    for arguments in (
        [
            "--preset",
            "a100x8",
            "--nodes",
            4,
            "--each-node",
            "--sif",
            TWO_LINES,
            "--bind",
            "/a,/b",
            "--module",
            "x/1",
        ],
        ["--nodes", 2, "--devices", 4, "--local-dir", "$(x)", "--", "train", "--data", f"{AWKWARD}.tar"],
        ["--", "python3", "own.py"],
    ):
        script = write_script(convoy, scheduler, *arguments)
        result = subprocess.run(["shellcheck", script], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("scheduler", ["sge", "pbs"])
def test_two_ranks_read_a_staged_tar_whose_name_stays_text(convoy, make_images, scheduler):
    convoy.require("mpi")
    tar = make_tar(convoy, make_images, f"{AWKWARD}.tar")
    script = write_script(convoy, scheduler, "--devices", 2, "--", "convoy", *BENCH, f"--data={tar}")
    output = run_by_hand(convoy, script, scheduler)
    record = record_in(output)
    assert record["images"] == 2 * 2 * 4
    assert record["config"]["data"].startswith("local disk/convoy-7")
    assert output.count("Time for stage-in: ") == 1
    assert not list((convoy.folder / "local disk").iterdir())
    assert not (convoy.folder / "PWNED").exists()


def test_a_line_break_in_an_argument_starts_no_directive(convoy):
    script = write_script(convoy, "sge", "--", "printf", "[%s]", TWO_LINES, "")
    assert "\n#$ -l x=1" not in script.read_text()
    assert run_by_hand(convoy, script, "sge").endswith(f"[{TWO_LINES}][]")


def test_training_saves_before_the_time_limit_and_goes_on(convoy, make_images):
    tar = make_tar(convoy, make_images, "set.tar")
    train = ["train", *SMALL, "--lr", "0.01", "--data", tar, "--epochs", 100000, "--out", "run", "--json"]
    script = write_script(convoy, "sge", "--time", "00:00:03", "--", *train)
    first = record_in(run_by_hand(convoy, script, "sge", status=75))
    second = record_in(run_by_hand(convoy, script, "sge", status=75, JOB_ID="8"))
    assert second["resumed_from_step"] == first["steps"] > 0


def test_each_node_ends_with_a_verdict_that_names_a_silent_node(convoy):
    suite = ["suite", "node", *SMALL, "--steps", 1, "--warmup", 1, "--repeats", 1, "--precision", "fp32"]
    script = write_script(convoy, "pbs", "--nodes", 2, "--each-node", "--", *suite)
    # Stands in for a launcher that reaches only this host.
    launcher = convoy.folder / "bin" / "mpirun"
    launcher.parent.mkdir()
    launcher.write_text('#!/bin/sh\n[ "$1" = --version ] && exit\nshift 6\nexec "$@"\n')
    launcher.chmod(0o755)
    (convoy.folder / "two").write_text(f"{socket.gethostname()}\nsilent-node\n")
    path = f"{launcher.parent}:{os.environ['PATH']}"
    output = run_by_hand(convoy, script, "pbs", status=3, PBS_NODEFILE="two", PATH=path)
    assert "silent-node" in output.split("\n", 1)[1]
    assert list((convoy.folder / "convoy-7.server").glob("*.json"))


def test_presets_ask_for_abci_resources_and_never_fall_back(convoy):
    for preset, resource in {
        "a100x1": "rt_AG.small",
        "a100x4": "rt_AF",
        "v100x1": "rt_G.small",
        "v100x4": "rt_F",
    }.items():
        script = convoy("job", "sge", "--preset", preset, "--sif", "c.sif").stdout
        assert f"\n#$ -l {resource}=1\n" in script
        assert f"--device cuda --expect-devices {preset[-1]}" in script
        assert "exec --nv" in script
    script = convoy("job", "slurm", "--devices", 8, "--", "bench", "--device=cuda").stdout
    assert "#SBATCH --gres=gpu:8\n" in script


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["lsf"], "sge, pbs or slurm"),
        (["sge", "--preset", "v100x8"], "v100x1 to v100x4"),
        (["pbs", "--time", "90"], "01:30:00"),
        (["slurm", "--account", "a\n#SBATCH --nodes=99"], "letters"),
        (["slurm", "--", "bench", "--bacth", "8"], "--batch"),
        (["slurm", "--preset", "a100x1", "--", "bench", "--device", "cpu"], "asks for GPUs"),
        (["slurm", "--nodes", "2"], "--each-node"),
    ],
)
def test_mistakes_are_refused_before_the_queue(convoy, arguments, words):
    assert words in convoy.error("job", *arguments, status=2)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def slurm(tmp_path_factory):
    """A private Slurm of one node on loopback; gives the variables that its clients need."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])):
        pytest.skip("needs root, slurm-wlm and munge")
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().split(".")[0]
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    (folder / "slurm.conf").write_text(f"""ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/control.pid
SlurmdPidFile={folder}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes={host} Default=YES State=UP
""")
    environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
    munge = [
        f"--{name}={folder}/{file}"
        for name, file in {
            "socket": "munge",
            "key-file": "key",
            "pid-file": "munge.pid",
            "seed-file": "seed",
        }.items()
    ]
    with (folder / "log").open("w") as log:
        daemons = []
        for command in (["munged", "-F", "-f", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemons.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            time.sleep(0.5)
    yield {"SLURM_CONF": environment["SLURM_CONF"]}
    for daemon in reversed(daemons):
        daemon.terminate()
        daemon.wait(60)


def test_two_ranks_under_a_real_slurm(convoy, make_images, slurm):
    convoy.require("mpi")
    tar = make_tar(convoy, make_images, "set.tar")
    script = write_script(convoy, "slurm", "--devices", 2, "--queue", "test", "--", *BENCH, "--data", tar)
    environment = {**convoy.environment, **MPI_ENVIRONMENT, **slurm}
    status = subprocess.run(
        ["sbatch", "-W", "-o", "log", script], cwd=convoy.folder, env=environment, timeout=120
    )
    output = (convoy.folder / "log").read_text()
    assert status.returncode == 0, output
    record = record_in(output)
    assert record["images"] == 2 * 2 * 4
    assert record["layout"]["ranks"] == 2
