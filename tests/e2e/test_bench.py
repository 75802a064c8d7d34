"""bench: its record, its clock, its profile and its trace."""

import json
import os
import shutil
import signal
import time

import pytest

TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 2, "--threads", 1, "--device", "cpu"]


def test_the_record_holds_one_honest_total(convoy):
    start = time.monotonic()
    record = convoy.json("bench", *TINY, "--steps", 4, "--replicas", 2, "--seed", 7)
    outside_seconds = time.monotonic() - start
    assert (record["format_version"], record["kind"], record["input"]) == (1, "bench", "synthetic")
    assert (record["steps"], record["images"]) == (4, 16)
    assert record["images_per_second"] == pytest.approx(16 / record["seconds"])
    assert 0 < record["seconds"] + record["warmup_seconds"] < outside_seconds
    parts = [record[f"{part}_seconds"] for part in ("compute", "exposed_communication", "input_wait")]
    assert parts[0] > 0 and min(parts) >= 0 and sum(parts) <= record["seconds"]
    assert record["peak_rss_bytes"] > 2 * record["layout"]["model_bytes"]
    config = record["config"]
    assert (config["model"], config["batch"], config["seed"], config["lr"]) == ("resnet20", 2, 7, 0.1)
    assert config["mean"] == [0.485, 0.456, 0.406] and config["nesterov"] is False
    assert record["system"]["isa"] and record["system"]["ranks"] == 1


def test_the_record_keeps_the_keys_of_its_first_version(convoy):
    def keys(value, prefix=""):
        if isinstance(value, list):
            return keys(value[0], prefix + "[]") if value else set()
        if not isinstance(value, dict):
            return {prefix}
        return set().union(*(keys(item, f"{prefix}.{key}") for key, item in value.items()))

    first = json.loads((convoy.root / "tests/fixtures/bench-record-v1.json").read_text())
    assert keys(first) <= keys(convoy.json("bench", *TINY, "--steps", 1))


def test_warm_up_steps_are_extra(convoy):
    record = convoy.json("bench", *TINY, "--steps", 1, "--warmup", 5)
    assert (record["steps"], record["warmup_steps"], record["images"]) == (1, 5, 2)
    assert record["images_per_second"] > 0
    assert "--steps" in convoy.error("bench", *TINY, "--steps", 0, status=2)


def test_without_steps_it_times_ten(convoy):
    assert convoy.json("bench", *TINY, timeout=120)["steps"] == 10


def test_a_stall_counts_in_full(convoy):
    reader, writer = os.pipe()
    arguments = ["bench", *TINY, "--steps", 300, "--warmup", 0, "--json"]
    process = convoy.start(*arguments, stderr=writer)
    os.close(writer)
    with os.fdopen(reader) as log:
        next(line for line in log if line.startswith("step 1/"))
        process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        record = json.loads(process.communicate(timeout=300)[0])
    assert record["slowest_step_seconds"] > 0.9
    assert record["images_per_second"] <= record["images"] / record["slowest_step_seconds"]


def test_real_input_is_labelled(convoy, make_images, tmp_path):
    convoy.require("png")
    make_images(tmp_path / "photos")
    arguments = ["bench", *TINY, "--data", "photos", "--steps", 2]
    record = convoy.json(*arguments)
    assert (record["input"], record["layout"]["classes"]) == ("real", 3)
    first_line = convoy(*arguments).stdout.splitlines()[0]
    assert "images per second" in first_line and "real input" in first_line


def test_threads_follow_the_affinity_mask(convoy):
    if not shutil.which("taskset"):
        pytest.skip("taskset is not installed")
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0))]
    record = convoy.json("bench", *TINY[:6], "--device", "cpu", "--steps", 1, prefix=pinned)
    assert (record["layout"]["threads"], record["system"]["cores"]) == (1, 1)


def test_the_profile_accounts_for_the_work_of_each_op(convoy):
    arguments = ["bench", *TINY, "--steps", 2, "--profile", "--recompute", "never"]
    record = convoy.json(*arguments)
    profile = record["profile"]
    assert sum(op["flops"] for op in profile["ops"]) == pytest.approx(2 * record["layout"]["flops"], rel=0.05)
    assert 0 < sum(op["seconds"] for op in profile["ops"]) <= record["seconds"]
    assert sum(op["calls"] for op in profile["ops"]) == sum(node["calls"] for node in profile["nodes"])
    assert profile["share_of_peak"] == pytest.approx(
        profile["gflops_per_second"] / profile["peak_gflops_per_second"]
    )
    text = convoy(*arguments).stdout
    assert "GFLOP/s" in text and "of the measured peak" in text
    assert all(op["op"] in text for op in profile["ops"])


def test_the_trace_has_a_track_for_each_stage(convoy, tmp_path):
    convoy("bench", *TINY, "--batch", 4, "--stages", 2, "--chunks", 2, "--steps", 2, "--trace", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert len({(span["pid"], span["tid"]) for span in spans}) >= 2
    assert all(span["dur"] >= 0 and span["name"] for span in spans)


def test_records_never_replace_each_other(convoy, tmp_path):
    printed = [convoy.json("bench", *TINY, "--steps", steps, "--out", "a/b") for steps in (1, 2)]
    saved = [json.loads((tmp_path / "a/b" / name).read_text()) for name in ("bench.json", "bench-2.json")]
    assert saved == printed


@pytest.mark.parametrize("flag", ["--out", "--trace"])
def test_an_output_that_cannot_be_written_is_refused_before_the_run(convoy, tmp_path, flag):
    (tmp_path / "file").write_text("kept")
    result = convoy("bench", *TINY, flag, "file/below", status=1)
    assert "file" in result.stderr.splitlines()[-1] and "images/s" not in result.stderr


def test_a_job_too_large_for_memory_is_refused_before_allocating(convoy):
    result = convoy("bench", "--device", "cpu", "--model", "resnet152", "--batch", 500000, status=1)
    assert len(result.stderr.splitlines()) == 1
    assert result.stderr.count("iB") >= 2


def test_ranks_print_one_record_that_names_the_slowest(convoy):
    record = convoy.json("bench", *TINY, "--steps", 3, ranks=2)
    assert record["images"] == 12
    assert record["seconds"] == max(rank["seconds"] for rank in record["ranks"])
    busy = [rank["compute_seconds"] + rank["input_wait_seconds"] for rank in record["ranks"]]
    assert len(busy) == 2 and busy[record["slowest_rank"]] == max(busy)
    text = convoy("bench", *TINY, "--steps", 1, ranks=2).stdout
    assert text.count("images per second") == text.count("slowest rank") == 1
