"""What was written against the release keeps working, and what it stored keeps opening. See record.py."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import record
from record import HERE, output

ROOT = HERE.parents[1]
PROGRAM = Path(os.environ.get("CONVOY_BIN", ROOT / "build" / "convoy")).resolve()
CONTRACT = json.loads((HERE / "contract.json").read_text())
HEADERS = re.sub(
    r"/\*.*?\*/",
    "",
    "".join(path.read_text() for path in sorted(HERE.glob("include/*/*.h"))),
    flags=re.DOTALL,
)


def run(line, folder, *more):
    result = subprocess.run(
        [PROGRAM, *line.split(), *more, "--json"], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def compile_and_run(source, headers, folder):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    (folder / "client.c").write_text(source)
    link = [f"-L{PROGRAM.parent}", f"-Wl,-rpath,{PROGRAM.parent}", "-lconvoy"]
    subprocess.run(["cc", "-Werror", f"-I{headers}", "client.c", *link], cwd=folder, check=True)
    return output(folder / "a.out", cwd=folder)


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(HERE / "stored", tmp_path, dirs_exist_ok=True)
    record.write_data(tmp_path)
    settings = tmp_path / "run" / "settings.txt"
    settings.write_text(re.sub(rf"= .*/{record.DATA}", f"= {tmp_path / record.DATA}", settings.read_text()))
    return tmp_path


@pytest.mark.parametrize("command", CONTRACT["flags"])
def test_flags_keep_their_values_and_defaults(command):
    today = record.list_flags(output(PROGRAM, *command.split(), "--help", "all"))
    for flag, (values, default) in CONTRACT["flags"][command].items():
        assert bool(today[flag][0]) == bool(values), flag
        assert "|" not in values or set(values.split("|")) <= set(today[flag][0].split("|")), flag
        assert default in (None, today[flag][1]), flag


@pytest.mark.parametrize("flags", CONTRACT["dialect_flags"], ids=["tensorflow", "tensorpack"])
def test_the_dialects_know_their_flags(flags):
    printed = output(PROGRAM, *flags.split(), "--not-a-flag", "--json", check=False)
    assert "has a flag --not-a-flag" in json.loads(printed)["error"]


def test_json_keeps_its_keys(tmp_path):
    record.write_data(tmp_path)
    features, lost = run("doctor", tmp_path)["features"], []
    for name, line in record.COMMAND_LINES.items():
        if name.partition(", ")[2] in ("", *features):
            today = record.list_keys(run(line, tmp_path))
            for key, kind in CONTRACT["keys"][name].items():
                if key not in today or not {kind, today[key]} <= {kind, "NoneType"} and kind != "NoneType":
                    lost.append(f"{name}: {key}")
    assert lost == []


def test_the_library_keeps_its_symbols():
    assert set(CONTRACT["symbols"]) <= set(record.list_symbols(PROGRAM.parent / "libconvoy.so"))


def test_the_headers_keep_their_signatures_layouts_and_constants(tmp_path):
    """The compiler refuses a released declaration that contradicts today's."""
    declarations = re.findall(r"^CONVOY_API [^;]*;|^typedef [^;{]*\([^;{]*;", HEADERS, re.MULTILINE)
    values = re.findall(
        r"\bCONVOY_[A-Z0-9_]+", " ".join(re.findall(r"enum \w* ?\{(.*?)\}", HEADERS, re.DOTALL))
    )
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", HEADERS, re.DOTALL):
        body = re.sub(r"\(\*(\w+)\)\([^)]*\)", r"\1", body)
        values.append(f"sizeof({name})")
        for field in re.findall(r"(\w+)(?:\[\w+\])*[,;]", body):
            values += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    assert len(declarations) > len(CONTRACT["symbols"]) and len(values) > 300
    prints = "".join(f'printf("{value} %ld\\n", (long)({value}));\n' for value in values)
    includes = "".join(f"#include <convoy/{path.name}>\n" for path in HERE.glob("include/*/*.h"))
    source = f"{includes}#include <stdio.h>\n{''.join(declarations)}\nint main(void) {{\n{prints}}}\n"
    assert compile_and_run(source, ROOT / "include", tmp_path) == compile_and_run(
        source, HERE / "include", tmp_path
    )


def test_a_program_compiled_against_the_released_headers_trains(tmp_path):
    printed = compile_and_run((HERE / "client.c").read_text(), HERE / "include", tmp_path)
    assert printed.splitlines()[-1].endswith("16 of 16 correct")


def test_the_python_package_takes_the_calls_that_it_took():
    def takes(today, released):
        if isinstance(released, dict):
            return all(name in today and takes(today[name], item) for name, item in released.items())
        is_required = (required and "VAR" not in kind for _, kind, required in today[len(released) :])
        return today[: len(released)] == released and not any(is_required)

    today = record.describe_package(ROOT)
    assert [name for name, item in CONTRACT["python"].items() if not takes(today[name], item)] == []


def test_stored_weights_score_as_they_did(stored):
    for name in ("model", "checkpoint"):
        line = record.COMMAND_LINES["eval"].replace("model.safetensors", f"{name}.safetensors")
        assert run(line, stored)["loss"] == pytest.approx(CONTRACT["eval_loss"], rel=1e-4)


@pytest.mark.parametrize("line", [f"{record.TRAIN} --resume", "train --out run --resume --steps 4"])
def test_a_stored_checkpoint_resumes_as_it_did(stored, line):
    result = run(line, stored)
    assert {key: result[key] for key in CONTRACT["resumed"]} == pytest.approx(CONTRACT["resumed"], rel=1e-3)


def test_stored_settings_repeat_the_run(stored):
    result = run("train --settings run/settings.txt --out again", stored)
    assert (result["steps"], result["config"]["model"], result["config"]["lr"]) == (
        3,
        "amoebanetd-3x8",
        0.001,
    )


def test_stored_records_are_reported_whole(stored):
    result = run("report node.json run", stored)
    assert (result["records"], result["left_out"]) == (["node.json", "run/metrics.jsonl"], [])
