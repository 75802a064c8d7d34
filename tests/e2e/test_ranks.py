"""Ranks that die, freeze, disagree or start wrongly, and how ranks share a host."""

import json
import os
import re
import signal
import time

import pytest
from launchers import LIBRARIES, assert_nothing_is_left, built, find_launcher, launch, under

TINY = ["bench", "--model", "resnet20", "--image-size", 8, "--batch", 2, "--classes", 3, "--warmup", 1]
each_library = pytest.mark.parametrize("library", LIBRARIES)


@each_library
@pytest.mark.parametrize("program", ["test_threads_fabric", "test_replicas"])
def test_library_tests_pass_on_three_ranks_with_split_messages(convoy, library, program):
    result = launch(convoy, library, *[[built(program)]] * 3, CONVOY_MPI_MESSAGE_BYTES="50000")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count("PASSED") == 3


def test_message_above_2_gib_arrives(convoy):
    if convoy.json("doctor")["available_memory_bytes"] < 4 << 30:
        pytest.skip("needs 4 GiB of free memory")
    result = launch(convoy, "openmpi", *[[built("rank_probe"), "huge"]] * 2, OMPI_MCA_mpi_yield_when_idle="0")
    assert result.returncode == 0, result.stderr


def start_long_job(convoy, library):
    """Returns the launcher and the process ids of its three ranks, once they are stepping."""
    job = convoy.start(*TINY, "--steps", 10**9, "--threads", 1, "--timeout", 4, **under(library, 3))
    ranks = []
    for line in job.stderr:
        if listed := re.search(r"process ids ([\d ]+)", line):
            ranks = list(map(int, listed[1].split()))
        if "images/s" in line:
            return job, ranks
    raise AssertionError("the job ended before its first step")


@each_library
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_lost_rank_ends_the_job_and_is_named(convoy, library, fate):
    job, ranks = start_long_job(convoy, library)
    os.kill(ranks[1], fate)
    stdout, stderr = job.communicate(timeout=60)
    assert job.returncode != 0
    if fate == signal.SIGSTOP:
        assert re.search(r"rank 1 on \S+ has been silent for 4 s", stderr)
    elif library == "mpich":
        assert re.findall(r"rank (\d) on \S+ was killed", stderr) == ["1"]
    else:
        assert re.search(r"rank 1\b", stdout + stderr)
    assert_nothing_is_left(convoy)


@each_library
def test_rank_that_never_starts_is_named(convoy, library):
    command = [convoy.program, *TINY, "--timeout", 2]
    result = launch(convoy, library, command, ["sleep", 600], command)
    assert result.returncode != 0
    assert set(re.findall(r"rank (\d) on \S+ has not started within 2 s", result.stderr)) == {"1"}
    assert_nothing_is_left(convoy)


@pytest.mark.parametrize(
    "role, words",
    [
        ("hang", "has kept the others waiting"),
        ("fail", "failed: the disk is on fire"),
        ("leave", "left the job"),
    ],
)
def test_living_rank_that_takes_no_part_is_named(convoy, role, words):
    result = launch(convoy, "openmpi", *[[built("rank_probe"), role]] * 3)
    assert result.returncode != 0
    assert re.search(rf"rank 1 (on \S+ )?{words}", result.stderr)
    assert_nothing_is_left(convoy)


def test_barrier_outlasts_the_timeout(convoy):
    assert launch(convoy, "openmpi", *[[built("rank_probe"), "dawdle"]] * 2).returncode == 0


@pytest.mark.parametrize("launcher, module", [LIBRARIES, LIBRARIES[::-1]])
def test_wrong_launcher_is_refused(convoy, launcher, module):
    find_launcher(module)
    result = convoy.run(*TINY, status=None, **under(launcher, 2, CONVOY_MPI=module))
    assert result.returncode != 0 and "wrong launcher" in result.stderr
    assert "images per second" not in result.stdout


def test_launcher_without_its_module_is_refused(convoy):
    alone = convoy.folder / "convoy"
    alone.write_bytes(convoy.program.read_bytes())
    alone.chmod(0o755)
    result = launch(convoy, "openmpi", *[[alone, *TINY]] * 2)
    assert result.returncode == 1 and "no openmpi module" in result.stderr


def test_srun_without_pmi_is_refused_unless_mpi_is_turned_off(convoy):
    tasks = {"SLURM_STEP_NUM_TASKS": "2"}
    assert "--mpi=pmix" in convoy.error(*TINY, env=tasks)
    assert convoy.json(*TINY, "--steps", 1, env={**tasks, "CONVOY_MPI": "none"})["images"] == 2


@pytest.mark.parametrize("difference", [["--lr", "0.5"], ["--model", "resnet18"]], ids=["lr", "model"])
def test_ranks_that_disagree_name_the_difference(convoy, difference):
    command = [convoy.program, *TINY]
    result = launch(convoy, "openmpi", command, command + difference)
    assert result.returncode != 0
    assert re.search(rf"disagree on {difference[0][2:]}: .* rank 1 has {difference[1]}", result.stderr)


def test_local_ranks_share_the_cores(convoy):
    cores = convoy.json("doctor")["cores"]
    assert convoy.json(*TINY, "--steps", 1, ranks=2)["layout"]["threads"] == max(cores // 2, 1)


def test_default_binding_gives_one_thread_and_a_warning(convoy):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    options = under("openmpi", 2)
    options["prefix"] += ["--bind-to", "hwthread"]
    result = convoy.run(*TINY, "--steps", 1, "--json", **options)
    assert json.loads(result.stdout)["layout"]["threads"] == 1
    assert result.stderr.count("--bind-to none") == 1


def test_rate_counts_the_slowest_rank_and_names_it(convoy):
    job = convoy.start(*TINY, "--steps", 40, "--threads", 1, "--json", ranks=2)
    lines = iter(job.stderr)
    slow = next(int(line.split()[-1]) for line in lines if "process ids" in line)
    next(line for line in lines if line.startswith("step"))
    started = time.monotonic()
    os.kill(slow, signal.SIGSTOP)
    time.sleep(1)
    os.kill(slow, signal.SIGCONT)
    stdout, _ = job.communicate(timeout=300)
    outside = time.monotonic() - started
    record = json.loads(stdout)
    assert record["images"] == 40 * 2 * 2
    assert record["images_per_second"] == pytest.approx(record["images"] / record["seconds"])
    assert 1 < record["seconds"] < outside + 1


@pytest.mark.parametrize("rate", ["unlimited", "200mbit"])
def test_job_across_two_network_namespaces(convoy, rate):
    find_launcher("openmpi")
    arguments = [*TINY, "--steps", 2, "--threads", 1, "--variable-update", "horovod", "--json"]
    result = convoy.run(*arguments, prefix=[convoy.root / "bench" / "two_hosts.sh", rate], status=None)
    if result.returncode == 77:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    record = json.loads(result.stdout)
    assert record["system"]["nodes"] == 2 and "between hosts" in record["system"]["mpi_transport"]
    assert record["loss"] == convoy.json(*arguments[:-1], "--replicas", 2)["loss"]


@pytest.mark.parametrize("variable", ["MV2_COMM_WORLD_SIZE", "PALS_RANKID", "PMI_ID"])
def test_ranks_of_an_unknown_launcher_do_not_run_as_separate_jobs(convoy, variable):
    bench = ["bench", "--model", "resnet20", "--image-size", 8, "--batch", 2, "--steps", 1]
    assert "CONVOY_MPI=none" in convoy.error(*bench, env={variable: "2"})
    convoy(*bench, env={variable: "2", "CONVOY_MPI": "none"})


def test_mpich_ranks_that_find_their_launcher_by_its_port_are_one_job(convoy):
    options = under("mpich", 2)
    options["prefix"].insert(1, "-pmi-port")
    bench = ["bench", "--model", "resnet20", "--image-size", 8, "--batch", 2, "--steps", 1, "--threads", 1]
    assert convoy.json(*bench, **options)["images"] == 4


@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}])
def test_openmp_binding_leaves_all_cores_to_the_job(convoy, binding):
    bench = ["bench", "--model", "resnet20", "--image-size", 8, "--batch", 2, "--steps", 1, "--json"]
    result = convoy(*bench, env=binding)
    assert json.loads(result.stdout)["layout"]["threads"] == convoy.json("doctor")["cores"]
    assert "is bound to" not in result.stderr
