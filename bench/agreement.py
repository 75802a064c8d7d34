"""Trains ResNet-50 for two steps in convoy and in PyTorch, from the same weights and pictures.

    $CONVOY_TORCH_ENV/bin/python bench/agreement.py [--size 224] [--photos FOLDER] [-- CONVOY FLAGS]

Compares how far each tensor moved with PyTorch in float64. PyTorch in float32 is the yardstick: one ReLU
that rounds to the other side of zero changes a whole gradient term, so no two float32 programs agree to the
last digits.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import agreement_case as case
import numpy as np
import torch
import torch_models
from peer import PROGRAM
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import normalize, to_tensor

Tensors = dict[str, Any]
GROUPS = {"weights": ("weight", "bias"), "running statistics": ("running_mean", "running_var")}
YARDSTICKS_ALLOWED, ALWAYS_ALLOWED = 4, {"weights": 1e-2, "running statistics": 1e-5}


def read_photos(folder: Path, size: int) -> list[Image.Image]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if len(paths) < case.BATCH * case.STEPS:
        sys.exit(f"{folder} holds {len(paths)} pictures; {case.BATCH * case.STEPS} are needed")
    return [
        ImageOps.fit(Image.open(path).convert("RGB"), (size, size))
        for path in paths[: case.BATCH * case.STEPS]
    ]


def train_in_torch(initial: Tensors, pictures: list[Image.Image], dtype: Any) -> tuple[Tensors, float]:
    model = torch_models.build("resnet50", case.CLASSES).to(dtype)
    model.load_state_dict(initial)
    optimizer = torch.optim.SGD(model.parameters(), case.RATE, case.MOMENTUM, weight_decay=case.DECAY)
    images = normalize(
        torch.stack([to_tensor(p) for p in pictures]), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    )
    labels = torch.tensor([case.label_of(index) for index in range(len(pictures))])
    for x, y in zip(images.split(case.BATCH), labels.split(case.BATCH)):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x.to(dtype)), y)
        loss.backward()
        optimizer.step()
    return model.state_dict(), loss.item()


def train_in_convoy(initial: Tensors, pictures: list[Image.Image], extra: list[str]) -> tuple[Tensors, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case.write_pictures(pictures, folder / "data")
        save_file(initial, folder / "initial.safetensors")
        command = [
            PROGRAM,
            "train",
            "--json",
            *case.train_flags(pictures[0].width),
            "--data",
            folder / "data",
        ]
        command += ["--weights", folder / "initial.safetensors", "--out", folder / "out", *extra]
        result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True)
        model = torch_models.build("resnet50", case.CLASSES)
        model.load_state_dict(load_file(folder / "out" / "model.safetensors"), strict=True)
    return model.state_dict(), json.loads(result.stdout)["loss"]


def errors(
    initial: Tensors, exact: Tensors, actual: Tensors, suffixes: tuple[str, ...]
) -> tuple[float, float]:
    """The error over the movement: of all these tensors together, and of the worst one."""
    names = [name for name in initial if name.endswith(suffixes)]
    wrong = np.array([(actual[name] - exact[name]).norm().item() for name in names])
    moved = np.array([(initial[name] - exact[name]).norm().item() for name in names])
    return float(np.linalg.norm(wrong) / np.linalg.norm(moved)), float(np.max(wrong / moved))


def write_fixture(path: Path, size: int, loss: float, initial: Tensors, exact: Tensors) -> None:
    lines = [f"# bench/agreement.py --size {size} --write-fixture, PyTorch {torch.__version__} in float64"]
    lines += ["# After the size and the last loss: name, shape, and agreement_case.summarize of the movement"]
    lines += [f"{size} {loss:.7g}"]
    for name, tensor in initial.items():
        if tensor.is_floating_point():
            length, probe = case.summarize(name, (exact[name] - tensor).numpy())
            lines.append(f"{name} {'x'.join(map(str, tensor.shape))} {length:.7g} {probe:.7g}")
    path.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=224)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--photos", type=Path, help="use the first pictures under this folder, not made-up ones"
    )
    source.add_argument("--write-fixture", type=Path, help="only save PyTorch's result, for the test suite")
    parser.add_argument("extra", nargs="*", help="further flags for `convoy train`")
    options = parser.parse_args()

    pictures = (
        read_photos(options.photos, options.size) if options.photos else case.made_up_pictures(options.size)
    )
    shapes = torch_models.build("resnet50", case.CLASSES).state_dict()
    initial = {name: torch.from_numpy(case.initial_tensor(name, t.shape)) for name, t in shapes.items()}
    exact, exact_loss = train_in_torch(initial, pictures, torch.float64)
    if options.write_fixture:
        write_fixture(options.write_fixture, options.size, exact_loss, initial, exact)
        return
    ours, our_loss = train_in_convoy(initial, pictures, options.extra)
    theirs, their_loss = train_in_torch(initial, pictures, torch.float32)

    print("torchvision loaded convoy's weights with strict=True")
    print(f"last loss: float64 {exact_loss:.6f}, PyTorch float32 {their_loss:.6f}, convoy {our_loss:.6f}")
    agrees = True
    for group, suffixes in GROUPS.items():
        (mine, my_worst), (peer, peer_worst) = (
            errors(initial, exact, run, suffixes) for run in (ours, theirs)
        )
        print(f"{group}, error / movement: convoy {mine:.1e} (worst tensor {my_worst:.1e}), ", end="")
        print(f"PyTorch float32 {peer:.1e} ({peer_worst:.1e})")
        agrees &= my_worst <= max(YARDSTICKS_ALLOWED * peer_worst, ALWAYS_ALLOWED[group])
    print("agrees" if agrees else "DIFFERS")
    sys.exit(0 if agrees else 3)


if __name__ == "__main__":
    main()
