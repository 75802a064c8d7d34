"""`doctor --self-test` on the processor."""


def test_the_processor_agrees_with_the_reference_in_every_part(convoy):
    result = convoy.json(
        "doctor",
        "--self-test",
        "--device",
        "cpu",
        "--precision",
        "fp32",
        "--model",
        "resnet20",
        "--image-size",
        16,
        "--batch",
        8,
    )
    checks = result["self_test"]["checks"]
    assert {row["part"] for row in checks} == {"ops", "training", "shapes"}
    assert {row["outcome"] for row in checks} == {"passed"} and result["self_test"]["passed"] == len(checks)


def test_a_missing_gpu_is_a_skip_unless_it_was_asked_for(convoy):
    flags, hidden = ["doctor", "--self-test", "--parts", "nccl"], {"CUDA_VISIBLE_DEVICES": ""}
    result = convoy.json(*flags, env=hidden)["self_test"]
    assert (result["passed"], result["failed"], result["skipped"]) == (0, 0, 1)
    assert "--device cpu" in convoy(*flags, "--device", "cuda", env=hidden, status=1).stderr


def test_an_unknown_part_is_refused_with_the_known_ones(convoy):
    assert (
        "ops, training, nccl and shapes"
        in convoy("doctor", "--self-test", "--parts", "ops,speed", status=2).stderr
    )
