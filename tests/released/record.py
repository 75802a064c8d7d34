"""Records a release's interface and a small set of its files, for test_released.py to hold later versions to.

    python tests/released/record.py CHECKOUT FOLDER

CHECKOUT holds the release and its build/. The commands run in the empty FOLDER, whose name the files store.
What lies beside this script was recorded from version 0.1.0, commit 31e73eb.
"""

import json
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TINY = "--model resnet20 --image-size 8 --batch 2 --threads 1 --device cpu"
ONE_STEP = f"{TINY} --steps 1 --warmup 0"
DATA = "set-images-idx3-ubyte"
TRAIN = (
    f"train --model amoebanetd-3x8 --batch 8 --threads 1 --device cpu --isa portable --lr 0.001 --epochs 2 "
    f"--augment small --data {DATA} --val {DATA} --out run"
)
# In this order, in one folder. Those with a feature need it in the build.
COMMAND_LINES = {
    "doctor": "doctor",
    "plan": f"plan {TINY} --stages 2",
    "bench": f"bench {ONE_STEP} --profile",
    "train": f"{TRAIN} --steps 3",
    "eval": f"eval --weights run/model.safetensors --data {DATA} --threads 1 --device cpu",
    "data check": f"data check {DATA}",
    "data bench": f"data bench {DATA} --steps 1 --batch 2",
    "data synth, jpeg": "data synth --out photos --images 2 --classes 2",
    "predict, jpeg": "predict --weights run/model.safetensors --threads 1 --device cpu photos/val",
    "suite node": f"suite node {ONE_STEP} --precision fp32 --repeats 1 --cpu-devices 1 "
    "--duration 0.01 --out node",
    "suite scaling": f"suite scaling {ONE_STEP} --replicas 1 --variable-update horovod --repeats 1",
    "suite gpipe-memory": "suite gpipe-memory pipeline-1 --device cpu --measure none",
    "report": "report node",
    "job": "job slurm",
    "tf_cnn_benchmarks": "--num_gpus=1 --device=cpu --batch_size=2 --num_batches=1 --image-size 16",
}
DESCRIBE_PACKAGE = """
import convoy, inspect, json
def describe(item):
    if inspect.isclass(item):
        special = ("__init__", "__enter__", "__exit__")
        public = [name for name in vars(item) if name[0] != "_" or name in special]
        return {name: describe(getattr(item, name)) for name in public if callable(getattr(item, name))}
    return [[p.name, p.kind.name, p.default is p.empty] for p in inspect.signature(item).parameters.values()]
print(json.dumps({name: describe(getattr(convoy, name)) for name in convoy.__all__}))
"""


def output(*command, cwd=None, check=True):
    return subprocess.run(command, cwd=cwd, check=check, capture_output=True, text=True).stdout


def write_data(folder):
    """16 grey images of 32 pixels in two classes."""
    pixels = bytes((i * 7 + i // 32 * 13 + i // 1024 % 2 * (i % 32) * 5) % 251 for i in range(16 * 1024))
    (folder / DATA).write_bytes(struct.pack(">4i", 0x803, 16, 32, 32) + pixels)
    (folder / "set-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, 16) + bytes([0, 1] * 8))


def list_flags(help_text):
    """Each flag's values, as the help spells them, and its default."""
    entries = re.findall(r"^  (--[\w-]+)(?: (\S+))?(.*(?:\n {8}.*)*)", help_text, re.MULTILINE)
    defaults = (re.search(r"\[(\S+)\]$", text) for _, _, text in entries)
    return {flag: [values, found and found[1]] for (flag, values, _), found in zip(entries, defaults)}


def list_keys(value, path=""):
    """The paths in a JSON value, with the kind of what lies there. Facts differ between machines."""
    if isinstance(value, dict) and not path.endswith(".facts"):
        return {k: v for key, item in value.items() for k, v in list_keys(item, f"{path}.{key}").items()}
    if isinstance(value, list) and not path.endswith(("unusable_backends", "missing_features")):
        return {path: "list"} | {k: v for item in value for k, v in list_keys(item, f"{path}[]").items()}
    return {path: "number" if type(value) in (int, float) else type(value).__name__}


def list_symbols(library):
    return sorted(line.split()[-1] for line in output("nm", "-D", "--defined-only", library).splitlines())


def describe_package(checkout):
    return json.loads(output(sys.executable, "-B", "-c", DESCRIBE_PACKAGE, cwd=checkout / "python"))


def list_dialect_flags(source):
    """As arguments that give each flag its default."""
    table = re.search(r"families\[\] = \{(.*?)\{0\}", source.read_text(), re.DOTALL)[1]
    rows = re.findall(r'\{FLAG_\w+, (?:NULL|"[^"]*"),(.*?)\},', re.sub(r"/\*.*?\*/", "", table), re.DOTALL)
    words = " ".join("".join(re.findall(r'"([^"]*)"', row)) for row in rows).split()
    return " ".join(f"--{word}" if "=" in word else f"--{word}=0" for word in words)


def record(checkout, folder):
    program = checkout / "build" / "convoy"
    commands = re.findall(r"^  ([a-z][a-z-]*(?: [a-z-]+)?)  ", output(program, "--help"), re.MULTILINE)
    write_data(folder)
    results = {
        name: json.loads(output(program, *line.split(), "--json", cwd=folder))
        for name, line in COMMAND_LINES.items()
    }
    shutil.copytree(checkout / "include", HERE / "include", dirs_exist_ok=True)
    shutil.copy(checkout / "examples" / "custom_network.c", HERE / "client.c")
    stored = HERE / "stored"
    shutil.copytree(folder / "run", stored / "run", ignore=shutil.ignore_patterns("events.*", ".*", "best.*"))
    node = next((folder / "node").iterdir()).read_text()
    host, storage = results["doctor"]["host"], results["suite node"]["storage"]
    (stored / "node.json").write_text(node.replace(f'"{host}"', '"g01"').replace(f'"{storage}"', '"local"'))
    resumed = json.loads(output(program, *TRAIN.split(), "--resume", "--json", cwd=folder))
    return {
        "flags": {name: list_flags(output(program, *name.split(), "--help")) for name in commands},
        "dialect_flags": [
            list_dialect_flags(checkout / "src" / "cli" / f"dialect_{name}.c")
            for name in ("tensorflow", "tensorpack")
        ],
        "keys": {name: list_keys(result) for name, result in results.items()},
        "symbols": list_symbols(checkout / "build" / "libconvoy.so"),
        "python": describe_package(checkout),
        "eval_loss": results["eval"]["loss"],
        "resumed": {key: resumed[key] for key in ("steps", "resumed_from_step", "loss", "validation_loss")},
    }


if __name__ == "__main__":
    shutil.rmtree(HERE / "stored", ignore_errors=True)
    contract = record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in contract.items())
    (HERE / "contract.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
