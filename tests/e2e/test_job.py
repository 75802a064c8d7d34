"""Batch scripts: checked by shellcheck, run with the schedulers' variables set by hand, and under Slurm."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tarfile
import time

import pytest
from conftest import MPI_ENVIRONMENT
from fleets import make_node, write_records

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
        ["--each-node", "--", "suite", "node", "--data", "a.tar", "--require", "cores>=2", "--out", AWKWARD],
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


def install_launcher(convoy, body):
    """An mpirun that is not Open MPI's, called as: mpirun -n N -hosts LIST -ppn N COMMAND. Gives the PATH."""
    launcher = convoy.folder / "bin" / "mpirun"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/bash\n[ "$1" = --version ] && exit\nhosts=$4\nshift 6\n{body}\n')
    launcher.chmod(0o755)
    return f"{launcher.parent}:{os.environ['PATH']}"


def test_a_signal_to_the_shell_alone_saves_though_the_launcher_passes_none_on(convoy, make_images):
    train = [
        "train",
        *SMALL,
        "--lr",
        0.01,
        "--data",
        make_images(convoy.folder / "images"),
        "--epochs",
        100000,
    ]
    script = write_script(convoy, "sge", "--devices", 2, "--", *train, "--out", "run")
    path = install_launcher(convoy, 'trap "" USR1 TERM; "$@"; exit')
    convoy.program = "bash"
    shell = convoy.start(script, env={"JOB_ID": "7", "PATH": path})
    next(line for line in shell.stderr if line.startswith("step "))
    shell.send_signal(signal.SIGTERM)
    shell.communicate(timeout=120)
    assert shell.returncode == 75 and (convoy.folder / "run/checkpoint.safetensors").exists()
    assert not list(convoy.folder.glob(".convoy-stop*"))


@pytest.mark.parametrize("pattern", ["shard-{0..1}.tar", "*.tar"])
def test_a_pattern_of_shards_is_read_in_place(convoy, make_images, pattern):
    for number in range(2):
        make_tar(convoy, make_images, f"shard-{number}.tar")
    script = write_script(convoy, "sge", "--", *BENCH, "--data", pattern)
    assert record_in(run_by_hand(convoy, script, "sge"))["config"]["data"].endswith(pattern)


SUITE = ["suite", "node", *SMALL, "--image-size", 8, "--steps", 1, "--repeats", 1, "--precision", "fp32"]


def test_each_node_counts_neither_a_dead_node_nor_its_earlier_record(convoy):
    write_records(convoy.folder / "results", {"node-dead": make_node("dead")})
    script = write_script(convoy, "pbs", "--nodes", 16, "--each-node", "--", *SUITE, "--out", "results")
    (convoy.folder / "two").write_text(f"{socket.gethostname()}\ndead\n")
    path = install_launcher(convoy, 'echo "cannot reach $hosts" >&2; exit 1')
    output = run_by_hand(convoy, script, "pbs", status=3, PBS_NODEFILE="two", PATH=path)
    assert (
        "Of 16 nodes, 0 passed, 15 failed" in output
        and "15 of the 16 expected nodes have no record" in output
    )
    assert re.search(r"FAIL +dead +it left no usable record", output)
    (folder,) = convoy.folder.glob("results/job-7.server-*")
    assert {path.suffix for path in folder.iterdir()} == {".json", ".log", ".html"}


def test_a_job_that_is_given_too_few_nodes_does_not_run(convoy):
    run_by_hand(convoy, write_script(convoy, "sge", "--nodes", 2, "--", *BENCH), "sge", status=1)


@pytest.mark.parametrize(
    ("line", "directives"),
    [
        (
            "slurm --nodelist g[09-10] --mem 1.5G --cores 4 --exclusive --directive --qos=high -- bench",
            ["--nodes=2", "--nodelist=g09,g10", "--mem=1536M", "--exclusive", "--qos=high"],
        ),
        (
            "pbs --nodelist a,b --devices 2 --cores 8 --mem 2GiB --exclusive --directive=#PBS-V -- bench",
            [
                "-l select="
                + "+".join(f"1:mpiprocs=2:ncpus=16:ompthreads=8:mem=2048mb:host={h}" for h in "ab"),
                "-l place=scatter:excl",
                "-V",
            ],
        ),
        (
            "sge --nodelist a,b --mem 1g --exclusive -- bench",
            ["-l hostname=a|b", "-l mem_free=1024M", "-l exclusive=true"],
        ),
        ("pbs --preset abci3 --nodes 4 --each-node", ["-q rt_HF", "-l select=4:mpiprocs=8"]),
        ("pbs --preset h200x1", ["-q rt_HG", "-l select=1:mpiprocs=1"]),
        ("slurm -- suite node --duration 2h", ["--time=02:42:00"]),
    ],
)
def test_flags_become_directives(convoy, line, directives):
    head = convoy("job", *line.split()).stdout.split("\n# Submit")[0].splitlines()
    assert set(directives) <= {line.split(" ", 1)[-1] for line in head}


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
        (["slurm", "--nodelist", "g[1-4]", "--nodes", "2"], "names 4 nodes"),
        (["slurm", "--nodelist", "a;b"], "letters"),
        (["slurm", "--mem", "lots"], "64M or 2GiB"),
        (["slurm", "--directive", "-x\nid"], "one line"),
        (["slurm", "--time", "01:00:00", "--", "suite", "node", "--duration", "2h"], "does not cover"),
        (["slurm", "--", "suite", "node", "--require", "speed>=1"], "no known figure"),
    ],
)
def test_mistakes_are_refused_before_the_queue(convoy, arguments, words):
    assert words in convoy.error("job", *arguments, status=2)


def test_a_faulty_contract_is_refused_before_the_queue(convoy):
    (convoy.folder / "contract").write_text("cores>=96\nspeed>=1\n")
    arguments = ["slurm", "--", "suite", "node", "--require-file", "contract"]
    assert "contract, line 2" in convoy.error("job", *arguments, status=2)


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
