"""Command lines of tf_cnn_benchmarks and resnet-multigpu.py, with only a smaller picture added."""

import json
import re

import pytest

SMALL = ["--image-size=32", "--threads=1"]
TRIVIAL = ["--image-size=8", "--threads=1", "--device=cpu", "--batch_size=2", "--num_warmup_batches=1"]
RULE = "-" * 64


def total_rate(text):
    (rate,) = re.findall(rf"^{RULE}\ntotal images/sec: (\d+\.\d\d)\n{RULE}$", text, re.M)
    return float(rate)


def has_gpu(convoy):
    return "cuda" in convoy.json("doctor")["backends"]


def test_tf_command_line_prints_the_tools_lines(convoy):
    if has_gpu(convoy):
        pytest.skip("checks what happens without a GPU")
    result = convoy(
        "--num_gpus=2", "--batch_size", 2, "--model=resnet50", "--variable_update=replicated",
        "--num_warmup_batches=1", "--display_every=2", "--local_parameter_device=cpu", "--nodistortions",
        "--xla=True", "--all_reduce_spec=nccl", "--job_name=", "--data_format=NHWC", "--num_batches=4",
        *SMALL,
    )  # fmt: skip
    header, steps = result.stdout.split("==========\n")
    assert "tf_cnn_benchmarks" in header.splitlines()[0]
    for line in [
        "Model:       resnet50",
        "Batch size:  4 global",
        " " * 13 + "2 per device",
        "Num batches: 4",
    ]:
        assert line in header.splitlines()
    assert steps.startswith("Running warm up\nDone warm up\nStep\tImg/sec\ttotal_loss\n")
    lines = re.findall(
        r"^(\d+)\timages/sec: (\d+\.\d) \+/- \d+\.\d \(jitter = \d+\.\d\)\t\d+\.\d{3}$", steps, re.M
    )
    assert [step for step, _ in lines] == ["1", "2", "4"]
    assert total_rate(steps) == pytest.approx(float(lines[-1][1]), rel=0.2, abs=0.1)
    assert "no NVIDIA GPU: running 2 CPU replicas" in result.stderr
    assert "--xla does nothing" in result.stderr and "--all_reduce_spec does nothing" in result.stderr
    assert "25,559,081 parameters" in result.stderr


def test_tf_defaults(convoy):
    record = convoy.json("--device=cpu", "--image-size=16", "--threads=1")
    config = record["config"]
    assert (record["dialect"], record["steps"], record["warmup_steps"]) == ("tf_cnn_benchmarks", 100, 10)
    assert (record["layout"]["model"], config["batch"], record["layout"]["classes"]) == (
        "tf-trivial",
        32,
        1001,
    )
    assert (config["variable_update"], config["momentum"], config["weight_decay"]) == (
        "parameter_server",
        0,
        4e-5,
    )
    assert (config["seed"], config["no_decay_norm_bias"]) == (1234, True)


@pytest.mark.parametrize(
    "flags, expected",
    [
        (["--optimizer=momentum"], {"momentum": 0.9, "nesterov": True}),
        (["--optimizer=rmsprop", "--rmsprop_decay=0.8"], {"optimizer": "rmsprop", "alpha": 0.8, "eps": 1}),
        (["--optimizer=adam", "--init_learning_rate=1e-4"], {"optimizer": "adamw", "lr": 1e-4}),
        (["--use_fp16"], {"precision": "fp16", "loss_scale": 128, "static_loss_scale": True}),
        (
            ["--use_fp16=1", "--fp16_enable_auto_loss_scale"],
            {"static_loss_scale": False, "loss_scale_interval": 1000},
        ),
        (["--use_fp16", "--nouse_fp16", "-tf_random_seed", "7"], {"precision": "fp32", "seed": 7}),
        (["--variable_update=collective_all_reduce"], {"variable_update": "replicated"}),
    ],
)
def test_tf_flags_become_options(convoy, flags, expected):
    config = convoy.json(*TRIVIAL, "--num_batches=1", *flags)["config"]
    assert {key: config[key] for key in expected} == expected


def test_tf_lengths(convoy):
    record = convoy.json(*TRIVIAL[:-1], "--num_epochs=0.00001", "--autotune_threshold=2")
    assert (record["steps"], record["warmup_steps"]) == (7, 20)


@pytest.mark.parametrize("model, parameters", [("resnet50_v1.5", 25_559_081), ("resnet50_v2", 25_551_529)])
def test_tf_networks(convoy, model, parameters):
    record = convoy.json(
        f"--model={model}",
        "--device=cpu",
        *SMALL,
        "--batch_size=2",
        "--num_batches=1",
        "--num_warmup_batches=0",
    )
    assert record["layout"]["parameters"] == parameters and record["loss"] > 0


def test_tf_under_horovod_prints_one_total_for_the_job(convoy):
    result = convoy(*TRIVIAL, "--variable_update=horovod", "--num_batches=3", ranks=2)
    assert "Batch size:  4 global" in result.stdout and total_rate(result.stdout) > 0


def test_tf_forward_only(convoy):
    result = convoy(*TRIVIAL, "--forward_only", "--num_batches=3")
    assert "Mode:        forward-only" in result.stdout and total_rate(result.stdout) > 0


def test_tf_evaluates_what_it_trained(convoy, make_images):
    flags = [*TRIVIAL, f"--data_dir={make_images(convoy.folder / 'data', size=8)}", "--train_dir=run"]
    trained = convoy(*flags, "--num_epochs=1", "--print_training_accuracy", "--display_perf_ewma=0.9")
    assert "Num batches: 12" in trained.stdout
    assert re.search(r"^10\timages/sec: [\d.]+\t[\d.]+\t[01]\.\d{3}$", trained.stdout, re.M)
    assert re.search(
        r"Accuracy @ 1 = \d\.\d{4} Accuracy @ 5 = \d\.\d{4} \[24 examples\]", convoy(*flags, "--eval").stdout
    )


def test_tfrecords_are_refused(convoy):
    (convoy.folder / "train-00000-of-01024").write_bytes(b"")
    assert "TFRecords" in convoy.error("--data_dir=.")


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("--num_gpus=1 --job_name=ps", "--job_name of tf_cnn_benchmarks is not supported"),
        ("--num_gpus=1 --nocross_replica_sync", "--cross_replica_sync"),
        ("--num_gpus=1 --model=nasnet", "--model=nasnet is not supported"),
        ("--num_gpus=2 --device=cpu --variable_update=independent", "independent is not supported"),
        ("--num_gpus=1 --use_fp16 False", "unexpected argument 'False'"),
        ("--num_gpus=1 --use_fp16=maybe", "True or False"),
        ("--num_gpus=1 --num_batchs=3", "did you mean --num_batches?"),
        ("--num_gpus=none", "--num_gpus"),
        ("--num_batches=1 --num_epochs=1", "not both"),
        ("--batch_size", "needs a value"),
        ("--batch 4", "needs --variable-update"),
        ("--model resnet50", "convoy bench"),
        ("--variable-update byteps", "byteps is not supported"),
        ("--variable-update replicated --job ps:0", "--job of resnet-multigpu.py is not supported"),
    ],
)
def test_the_rest_is_refused_by_name(convoy, arguments, words):
    assert words in convoy.error(*arguments.split(), status=2)


def test_multigpu_command_line_prints_the_tools_lines(convoy):
    if has_gpu(convoy):
        pytest.skip("checks what happens without a GPU")
    result = convoy(
        "--gpu", "0,1", "--batch", 2, "--variable-update", "parameter_server", "--fake-location", "python",
        "--data_format", "NHWC", "--use-xla-compile", "--steps", 2, *SMALL,
    )  # fmt: skip
    prefix = r"^\[\d{4} \d\d:\d\d:\d\d @\w+\.py:\d+\] "
    seconds = re.search(prefix + r"Epoch 1 \(global_step 2\) finished, time:([\d.]+)", result.stdout, re.M)[1]
    rate = re.search(prefix + r"Throughput \(samples/sec\): ([\d.]+)$", result.stdout, re.M)[1]
    assert float(rate) == pytest.approx(8 / float(seconds), rel=0.05)
    assert "resnet-multigpu.py" in result.stdout.splitlines()[0]
    assert "resnet50-v1, 25,557,032 parameters" in result.stderr and "running 2 CPU replicas" in result.stderr


def test_multigpu_tfbench_network_and_settings(convoy):
    result = convoy(
        "--model=tfbench", "--variable-update=horovod", "--batch=2", "--steps=1", "--json", *SMALL
    )
    record = json.loads(result.stdout)
    config = record["config"]
    assert (record["layout"]["model"], record["layout"]["parameters"]) == ("tf-resnet50", 25_557_032)
    assert [config[key] for key in ("lr", "momentum", "weight_decay", "bn_momentum")] == [0.1, 0, 1e-4, 0.003]
    assert record["warmup_steps"] == 0
