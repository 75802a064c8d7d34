"""Fine-tunes timm's ResNet-18 on a small, lopsided set, in convoy and in PyTorch (see peer.py), in turns.

    curl -LO https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
    python bench/fine_tune.py model.safetensors

The images are those of Debian's dataset-fashion-mnist, as PNG files of 64 pixels, with shirts ten times
rarer than the rest. Both sides run the finetune recipe in fp32, with shifts, flips and balanced class
weights. Times cover the epochs with their decoding, and leave out start-up. The last weights are scored on
test images.
"""

import argparse
import gzip
import statistics
import tempfile
from pathlib import Path

from fashion_mnist import result_of
from peer import BENCH, PROGRAM, TCMALLOC, TORCH_PYTHON
from PIL import Image

CLASSES, RARE_CLASS, STORED_SIDE, SIDE = 10, 6, 28, 64


def write_split(source: Path, name: str, counts: list[int], out: Path) -> None:
    pixels = gzip.decompress((source / f"{name}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((source / f"{name}-labels-idx1-ubyte.gz").read_bytes())[8:]
    area = STORED_SIDE**2
    for label, count in enumerate(counts):
        (out / str(label)).mkdir(parents=True)
        for i in [i for i, own in enumerate(labels) if own == label][:count]:
            image = Image.frombytes("L", (STORED_SIDE, STORED_SIDE), pixels[i * area : (i + 1) * area])
            image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(out / str(label) / f"{i}.png")


def run_ours(data: Path, out: Path, flags: list[object]) -> dict[str, float]:
    shared = ["--device", "cpu", "--data", data, "--json"]
    recipe = ["--recipe", "finetune", "--augment", "small", "--class-weights", "balanced"]
    framing = ["--model", "resnet18", "--image-size", SIDE, "--crop-fraction", 1, "--precision", "fp32"]
    trained = result_of([PROGRAM, "train", *shared, *recipe, *framing, *flags, "--out", out])
    scored = result_of([PROGRAM, "eval", *shared, "--weights", out / "model.safetensors"])
    return {"seconds": trained["seconds"], "balanced_accuracy": scored["balanced_accuracy"]}


def run_theirs(data: Path, flags: list[object]) -> dict[str, float]:
    command = [TORCH_PYTHON, BENCH / "torch_fine_tune.py", data, *flags]
    return dict(result_of(command, LD_PRELOAD=str(TCMALLOC)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--images", type=int, default=2000, help="to train on")
    parser.add_argument("--test-images", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if not TCMALLOC.exists():
        parser.error(f"{TCMALLOC} is missing; set CONVOY_TORCH_ENV as bench/peer.py shows")
    counts = [round(options.images / (CLASSES - 0.9))] * CLASSES
    counts[RARE_CLASS] = max(1, counts[0] // 10)
    counts[0] += options.images - sum(counts)
    runs: dict[str, list[dict[str, float]]] = {"convoy": [], "PyTorch": []}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        write_split(options.folder, "train", counts, data / "train")
        write_split(options.folder, "t10k", [options.test_images // CLASSES] * CLASSES, data / "test")
        for seed in range(options.seeds):
            flags = ["--weights", options.weights, "--epochs", options.epochs, "--seed", seed]
            flags += ["--threads", options.threads]
            runs["convoy"].append(run_ours(data, Path(folder, f"run-{seed}"), flags))
            runs["PyTorch"].append(run_theirs(data, flags))
            for name, (*_, run) in runs.items():
                accuracy = f"balanced accuracy {run['balanced_accuracy']:.2%}"
                print(f"seed {seed}  {name:8}{run['seconds']:7.1f} s  {accuracy}", flush=True)
    ours, theirs = (
        {key: statistics.mean(run[key] for run in side) for key in ("seconds", "balanced_accuracy")}
        for side in runs.values()
    )
    print(
        f"mean: {ours['balanced_accuracy']:.2%} in {ours['seconds']:.1f} s, against PyTorch's "
        f"{theirs['balanced_accuracy']:.2%} in {theirs['seconds']:.1f} s; "
        f"{ours['seconds'] / theirs['seconds']:.2f}x its time"
    )


if __name__ == "__main__":
    main()
