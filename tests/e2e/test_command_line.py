"""What all commands share: help, flags, errors, exit statuses and the JSON object."""

import json
import os
import pty
import re
import shlex

import pytest

TINY = ["--model", "resnet20", "--image-size", 8, "--batch", 2, "--threads", 1, "--device", "cpu"]
COMMANDS = ["bench", "train", "eval", "predict", "plan", "doctor", "report", "suite node", "suite scaling"]


def listed_commands(convoy):
    section = convoy("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)?)  ", section, re.MULTILINE)


def test_every_command_has_help_with_an_example_of_its_own_flags(convoy):
    commands = listed_commands(convoy)
    assert set(COMMANDS) <= set(commands)
    for command in commands:
        text = convoy(*command.split(), "--help", "all").stdout
        example, flags = text.split("Example:\n")[1].split("\nFlags:\n")
        assert f"convoy {command}" in example
        for word in shlex.split(re.split(r"\s--\s", example)[0]):
            if word.startswith("--"):
                assert re.search(rf"^  {word}\b", flags, re.MULTILINE), f"{command}: {word}"


def test_help_fits_80_columns_and_shows_the_common_flags_first(convoy):
    pages = [convoy(*command.split(), "--help", "all").stdout for command in listed_commands(convoy)]
    lines = "".join([*pages, convoy("--help").stdout]).splitlines()
    assert [line for line in lines if len(line) > 80] == []
    short, whole = convoy("train", "--help").stdout, convoy("train", "--help=all").stdout
    assert whole.startswith(short) and len(short.splitlines()) < 70
    assert "  --lr " in short and "--nesterov" not in short and "  --nesterov " in whole


def test_other_ways_to_ask_for_help(convoy):
    assert convoy("help", "bench").stdout == convoy("bench", "--batch", "x", "-h").stdout
    assert "suite scaling" in convoy("suite", "--help").stdout
    assert "Commands:" in convoy(status=2).stderr
    assert re.fullmatch(r"convoy \d+\.\d+\.\d+\n", convoy("--version").stdout)


def test_spellings_of_a_flag_are_alike(convoy):
    spellings = (["--image-size", 16], ["--image-size=16"], ["--image_size", 16], ["--image_size=16"])
    plans = {convoy("plan", "--model", "resnet20", *spelling).stdout for spelling in spellings}
    assert len(plans) == 1
    assert "16 px" in plans.pop()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bench --bacth 2", "did you mean --batch?"),
        ("bench --batch-size=2", "did you mean --batch?"),
        ("bench -batch 2", "did you mean --batch?"),
        ("bench --jsno", "did you mean --json?"),
        ("predict --tpo 2", "did you mean --top?"),
        ("bench --zzzzzzz", "convoy bench --help"),
        ("doctor --lr 1", "no flag --lr"),
        ("bench --batch", "--batch needs a value"),
        ("bench --batch --steps 1", "--batch needs a value"),
        ("bench --batch=", "--batch needs a value"),
        ("bench --batch two", "two"),
        ("bench --batch -1", "-1"),
        ("bench --batch 99999999999999999999", "--batch"),
        ("bench --lr nan", "--lr"),
        ("bench --quiet=1", "takes no value"),
        ("bench --optimizer adam", "adamw"),
        ("bench --model resnet51", "resnet50"),
        ("bench resnet50", "unexpected argument 'resnet50'"),
        ("bnech", "did you mean 'bench'?"),
        ("bnech --help", "did you mean 'bench'?"),
        ("suite", "scaling, pipeline, gpipe-memory"),
        ("suite scalign", "did you mean scaling?"),
        ("report", "needs records"),
        ("report . --format pdf", "markdown"),
        ("report . --tolerance 0.05", "percentage"),
        ("train", "--data"),
        ("eval --data photos", "--weights"),
        ("predict --weights model.safetensors", "image files"),
        ("predict --weights model.safetensors --top 0 a.png", "--top"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(convoy, line, words):
    result = convoy(*line.split(), status=2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert words in result.stderr


def test_the_old_switches_work_after_a_command(convoy):
    result = convoy("plan", "--model", "resnet20", "--use-fp16", "--use_xla_compile", "--json")
    assert json.loads(result.stdout)["config"]["precision"] == "fp16"
    assert "on by default" in result.stderr


def test_an_option_of_another_command_is_named_as_having_no_effect(convoy):
    result = convoy("plan", "--model", "resnet20", "--resume")
    assert "--resume has no effect on plan" in result.stderr


@pytest.mark.parametrize(("line", "status"), [("bnech", 2), ("bench --bacth 2", 2), ("bench --data none", 1)])
def test_a_failure_is_one_json_object_too(convoy, line, status):
    result = convoy(*line.split(), "--json", status=status)
    assert json.loads(result.stdout)["error"] in result.stderr


def test_what_a_library_prints_stays_out_of_the_json(convoy):
    convoy.require("onednn")
    arguments = ["bench", *TINY, "--convolutions", "onednn", "--steps", 1, "--warmup", 0, "--json"]
    result = convoy(*arguments, env={"DNNL_VERBOSE": "1"})
    assert "_verbose" in result.stderr
    assert json.loads(result.stdout)["steps"] == 1


@pytest.mark.parametrize("extra", [[], ["--json"]])
def test_a_result_that_cannot_be_written_is_a_failure(convoy, extra):
    with open("/dev/full", "w") as full:
        assert "cannot write the result" in convoy.error("doctor", *extra, stdout=full)


def test_a_log_gets_plain_lines_and_quiet_gets_none(convoy):
    log = convoy("bench", *TINY, "--steps", 3, text=False, errors=None).stderr.decode()
    assert re.search(r"^step 3/3 +[\d.]+ images/s", log, re.MULTILINE)
    assert "\r" not in log and "\x1b" not in log
    for label in ("model:", "device:", "layout:", "input:", "settings:"):
        assert label in log
    assert "step" not in convoy("bench", *TINY, "--steps", 3, "--quiet").stderr


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(convoy):
    screen, terminal = pty.openpty()
    process = convoy.start("bench", *TINY, "--steps", 3, stderr=terminal, env={"TERM": "xterm"})
    assert process.wait(timeout=300) == 0
    os.set_blocking(screen, False)
    shown = os.read(screen, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    assert re.search(r"\[#+-+\] step 1/3 +[\d.]+ images/s .* left\r", shown)
    assert shown.endswith("\r\x1b[K")


def test_doctor_describes_the_machine_and_the_build(convoy):
    report = convoy.json("doctor")
    text = convoy("doctor").stdout
    assert 1 <= report["cores"] <= len(os.sched_getaffinity(0))
    assert report["isa"] and report["isa"] in text
    assert {"cpu", "reference"} <= set(report["backends"])
    missing = {feature["name"] for feature in report["missing_features"]}
    assert not missing & set(report["features"])
    assert {"cuda", "mpi", "zmq", "jpeg", "png"} <= missing | set(report["features"])
    for name in missing:
        assert re.search(rf"{name} +missing: .+ \(needs ", text)
