"""plan: its figures, its searches and its refusals."""

import re
import resource

import pytest

GIB = 1 << 30
SIZES = ["parameters", "model_bytes", "activation_bytes", "total_bytes"]
SMALL = ["--device", "cpu", "--model", "amoebanetd-3x16", "--batch", 8]


def test_resnet50_has_torchvisions_size(convoy):
    plan = convoy.json("plan", "--device", "cpu")
    assert plan["parameters"] == 25_557_032
    assert plan["model_bytes"] == pytest.approx(12 * plan["parameters"], rel=1e-3)
    assert plan["total_bytes"] == plan["model_bytes"] + plan["activation_bytes"]
    assert plan["flops"] == pytest.approx(32 * 24.3e9, rel=0.02)


def test_stages_add_up_and_the_table_shows_them(convoy):
    arguments = ["plan", *SMALL, "--stages", 3, "--balance", "2,3,4", "--chunks", 4]
    plan = convoy.json(*arguments)
    assert plan["balance"] == [stage["layers"] for stage in plan["stages"]] == [2, 3, 4]
    for key in [*SIZES, "flops"]:
        assert plan[key] == sum(stage[key] for stage in plan["stages"]) > 0
    assert 0 < convoy.json(*arguments, "--chunks", 8)["idle_share"] < plan["idle_share"] < 1
    text = convoy(*arguments).stdout
    assert re.search(r"balance: +2,3,4", text) and "idle share" in text
    assert all(f"{stage['parameters']:,}" in text for stage in plan["stages"])


def test_the_largest_model_is_planned_without_allocating_it(convoy):
    def limit_data():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))

    arguments = ["--model", "amoebanetd-72x512", "--stages", 8, "--batch", 128, "--chunks", 128]
    plan = convoy.json("plan", "--device", "cpu", *arguments, preexec_fn=limit_data)
    assert plan["parameters"] == 1_844_858_344 and plan["total_bytes"] > 20 * GIB


def test_a_plan_is_the_layout_that_bench_runs(convoy):
    arguments = ["--device", "cpu", "--model", "resnet20", "--batch", 4, "--stages", 2, "--threads", 1]
    plan = convoy.json("plan", *arguments, "--steps", 1, "--warmup", 0)
    layout = convoy.json("bench", *arguments, "--steps", 1, "--warmup", 0)["layout"]
    assert layout == {key: plan[key] for key in layout}


def test_ranks_form_pipelines_and_replicas(convoy):
    plan = convoy.json("plan", *SMALL, "--stages", 2, "--ranks", 8)
    assert (plan["ranks"], plan["replicas"], plan["global_batch"]) == (8, 4, 32)
    message = convoy.error("plan", *SMALL, "--stages", 2, "--ranks", 3, status=2)
    assert "3" in message and "2" in message


def test_the_largest_batch_fits_and_the_next_does_not(convoy):
    arguments = ["plan", "--device", "cpu", "--model", "resnet20", "--memory-limit", "64MiB"]
    batch = convoy.json(*arguments, "--largest", "batch")["batch"]
    assert convoy.json(*arguments, "--batch", batch)["total_bytes"] <= 64 << 20
    convoy(*arguments, "--batch", batch + 1, status=1)


def test_the_largest_model_fits_and_a_wider_one_does_not(convoy):
    arguments = ["plan", "--device", "cpu", "--stages", 2, "--batch", 8, "--memory-limit", "1GiB"]
    plan = convoy.json(*arguments, "--largest", "model")
    assert all(stage["total_bytes"] <= GIB for stage in plan["stages"])
    layers, width = re.fullmatch(r"amoebanetd-(\d+)x(\d+)", plan["model"]).groups()
    convoy(*arguments, "--model", f"amoebanetd-{layers}x{int(width) + 8}", status=1)
    assert "--memory-limit" in convoy.error("plan", "--largest", "model", status=2)


def test_what_does_not_fit_is_refused_with_options_that_would(convoy):
    arguments = ["plan", "--device", "cpu", "--batch", 64, "--recompute", "never", "--memory-limit", "2GiB"]
    message = convoy.error(*arguments)
    assert "2.00 GiB" in message
    remedies = re.findall(r"(--(?:recompute|chunks|stages|batch)) (\w+)", message.split(";", 1)[1])
    assert remedies
    for remedy in remedies:
        convoy(*arguments, *remedy)


@pytest.mark.parametrize("command", ["plan", "bench"])
@pytest.mark.parametrize(
    ("mistake", "valid"),
    [
        ("--stages 2 --balance 4,4", r"\b9\b"),
        ("--stages 3 --balance 4,5", r"\b2\b"),
        ("--stages 10", r"\b9\b"),
        ("--chunks 9", r"\b8\b"),
        ("--model amoebanetd-4x16", r"\b3\b"),
        ("--model amoebanetd-3x20", r"\b8\b|\b16\b"),
        ("--image-size 100", r"\b(96|128|32)\b"),
    ],
)
def test_an_impossible_layout_is_refused_with_valid_numbers(convoy, command, mistake, valid):
    message = convoy.error(command, *SMALL, *mistake.split(), status=2)
    assert re.search(valid, message), message


def test_dump_prints_each_stage_after_a_pass(convoy):
    plan = ("plan", "--model", "resnet20", "--device", "cpu", "--stages", 2, "--dump")
    before, after = convoy(*plan, "partition").stdout, convoy(*plan, "layout").stdout
    assert before.count("  batch_norm ") == 21 and "backward" not in before
    assert "  batch_norm " not in after and "+moments" in after and "# stage 1\n" in after
    assert "use one of partition, mode" in convoy(*plan, "fusion", status=2).stderr
