"""Holds whole networks to PyTorch in float64: their logits, two training steps, and their ONNX exports.

    $CONVOY_TORCH_ENV/bin/python bench/networks.py builtin [NAME...]
    $CONVOY_TORCH_ENV/bin/python bench/networks.py imported [NAME...] [--dynamo]
    $CONVOY_TORCH_ENV/bin/python bench/networks.py counts
    $CONVOY_TORCH_ENV/bin/python bench/networks.py fixture    # for tests/e2e/test_families.py

It needs timm, onnx, onnxscript and onnxruntime beside PyTorch. An error is relative to the logits' size, or
to how far the weights moved. PyTorch in float32 is the yardstick, since ReLUs that round across zero part any
two float32 programs. Random layers are off on both sides.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import agreement_case as case
import numpy as np
import onnx
import onnxruntime
import timm
import torch
import torch_models
import torchvision
from peer import BENCH, PROGRAM
from safetensors.torch import load_file, save_file
from torch import nn

sys.path.insert(0, str(BENCH.parent / "python"))
import convoy

Tensors = dict[str, Any]
MORE_OF_TORCHVISION = ["squeezenet1_1", "mnasnet1_0", "shufflenet_v2_x1_0"]
TIMM = [
    "resnet50d",
    "seresnext26d_32x4d",
    "mobilenetv4_conv_small",
    "repvgg_a0",
    "xception41",
    "convnext_atto",
    "ghostnet_100",
    "res2net50_26w_4s",
    "tf_efficientnet_b0",
]
SETTINGS: dict[str, Any] = {"lr": case.RATE, "momentum": case.MOMENTUM, "weight_decay": case.DECAY}
YARDSTICKS_ALLOWED, ALWAYS_ALLOWED, NEVER_ALLOWED, EXPORT_ALLOWED = 4, 1e-3, 3e-2, 1e-4


def build(name: str) -> Any:
    torch.manual_seed(0)
    model = (
        timm.create_model(name, num_classes=case.CLASSES, drop_rate=0)
        if name in TIMM
        else torch_models.build(name, case.CLASSES)
    )
    for part in model.modules():
        if isinstance(part, (nn.Dropout, torchvision.ops.StochasticDepth)):
            part.p = 0
    return model


def fit_head(model: Any, images: Any) -> None:
    """The older exporter cannot write the adaptive pool that enlarges AlexNet's and VGG's small maps."""
    if isinstance(model, (torchvision.models.AlexNet, torchvision.models.VGG)):
        shape = model.features(images[:1]).shape
        model.avgpool = nn.AdaptiveAvgPool2d(shape[2:])
        first = next(i for i, part in enumerate(model.classifier) if isinstance(part, nn.Linear))
        model.classifier[first] = nn.Linear(shape.numel(), model.classifier[first].out_features)


def enliven(model: Any, images: Any) -> None:
    """Fresh networks have scales of 0 or 1e-6 and statistics of 1, which would hide whole branches.
    Batch norms shift their channels far above and below zero in turn, so that rounding seldom
    decides a ReLU."""
    for name, tensor in model.named_parameters():
        if tensor.squeeze().dim() < 2:
            tensor.data.uniform_(*((-0.2, 0.2) if name.endswith("bias") else (0.3, 0.7)))
    norms = {part: part.momentum for part in model.modules() if isinstance(part, nn.BatchNorm2d)}
    for norm in norms:
        norm.momentum = 1
        norm.bias.data += (
            norm.weight.data * torch.tensor([3.5, -3.5]).repeat(norm.num_features)[: norm.num_features]
        )
    with torch.no_grad():
        model.train()(images)
    for norm, momentum in norms.items():
        norm.momentum = momentum


def run_torch(model: Any, images: Any, labels: Any, dtype: Any) -> tuple[Any, Any, float]:
    model, images = copy.deepcopy(model).to(dtype), images.to(dtype)
    with torch.no_grad():
        logits = model.eval()(images[: case.BATCH])
    optimizer = torch.optim.SGD(model.train().parameters(), **SETTINGS)
    for x, y in zip(images.split(case.BATCH), labels.split(case.BATCH)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return logits.numpy(), model, loss.item()


def relative(actual: Any, exact: Any) -> float:
    return float(np.abs(actual - exact).max() / np.abs(exact).max())


def movement_error(start: Tensors, exact: Tensors, actual: Tensors, statistics: bool) -> float:
    names = [n for n, t in start.items() if t.is_floating_point() and ("running_" in n) == statistics]
    wrong, moved = (sum((side[n] - exact[n]).square().sum() for n in names) for side in (actual, start))
    return float((wrong / moved) ** 0.5) if names else 0.0


def start_convoy(name: str, model: Any, images: Any, mode: str, folder: Path) -> convoy.Trainer:
    options = {"device": "cpu", "batch": case.BATCH, **SETTINGS}
    if mode == "imported":
        return convoy.from_torch(model, images[:1], **options)
    if mode == "dynamo":
        torch.onnx.export(model.eval(), (images[:2],), folder / "in.onnx", optimize=False, verbose=False)
        return convoy.Trainer(model=folder / "in.onnx", **options)
    save_file(model.state_dict(), folder / "start.safetensors")
    return convoy.Trainer(model=name, weights=folder / "start.safetensors", dropout=0, drop_path=0, **options)


def export_error(folder: Path, images: Any, logits: Any) -> float:
    command = [
        PROGRAM,
        "export",
        "--quiet",
        "--weights",
        folder / "end.safetensors",
        "--out",
        folder / "out.onnx",
    ]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    return relative(
        onnxruntime.InferenceSession(folder / "out.onnx").run(None, {"images": images})[0], logits
    )


def compare(name: str, mode: str, folder: Path) -> bool:
    model, size = build(name), case.size_for(name)
    images = torch.randn(case.BATCH * case.STEPS, 3, size, size)
    labels = torch.arange(len(images)) % case.CLASSES
    if mode != "builtin":
        fit_head(model, images)
    enliven(model, images)
    start, pixels = copy.deepcopy(model.state_dict()), images.permute(0, 2, 3, 1).numpy()
    exact_logits, exact, _ = run_torch(model, images, labels, torch.float64)
    peer_logits, peer, _ = run_torch(model, images, labels, torch.float32)
    with start_convoy(name, model, images, mode, folder) as trainer:
        logits = trainer.score(pixels[: case.BATCH])
        trainer.save(folder / "end.safetensors")
        exported = export_error(folder, images[:3].numpy(), logits[:3])
        for step in range(case.STEPS):
            trainer.step(*(array[step * case.BATCH :][: case.BATCH] for array in (pixels, labels.numpy())))
        trainer.save(folder / "end.safetensors")
        trained = (
            trainer.state_dict()
            if isinstance(trainer, convoy.ModuleTrainer)
            else load_file(folder / "end.safetensors")
        )
    model.load_state_dict(trained, strict=True)
    pairs = [(relative(logits, exact_logits), relative(peer_logits, exact_logits))]
    for statistics in (False, True):
        ours, theirs = (
            movement_error(start, exact.state_dict(), m.state_dict(), statistics) for m in (model, peer)
        )
        pairs.append((ours, theirs))
    agrees = exported <= EXPORT_ALLOWED and all(
        a <= np.clip(YARDSTICKS_ALLOWED * b, ALWAYS_ALLOWED, NEVER_ALLOWED) for a, b in pairs
    )
    cells = [f"{ours:.0e} ({theirs:.0e})" for ours, theirs in pairs]
    print(
        f"| {name} | {' | '.join(cells)} | {exported:.0e} | {'agrees' if agrees else 'DIFFERS'} |", flush=True
    )
    return agrees


def counts_agree() -> bool:
    listed = json.loads(subprocess.check_output([PROGRAM, "models", "--json"]))["models"]
    known = [row for row in listed if row["name"] in torchvision.models.list_models()]
    wrong = []
    for row in known:
        with torch.device(
            "cpu" if row["name"].startswith("regnet") else "meta"
        ):  # RegNet computes its widths
            model = torch_models.build(row["name"], 1000)
        if sum(tensor.numel() for tensor in model.parameters()) != row["parameters"]:
            wrong.append(row["name"])
    print(f"{len(known) - len(wrong)} of {len(known)} networks have torchvision's parameter count", *wrong)
    return not wrong


def write_fixture() -> None:
    lines = [
        f"# bench/networks.py fixture, PyTorch {torch.__version__} in float64: the network, its parameters,"
    ]
    lines += ["# the second step's loss, the loss in evaluation, and its first tensor, with how that moved"]
    for name in case.FAMILIES:
        model = build(name)
        start = {n: torch.from_numpy(case.initial_tensor(n, t.shape)) for n, t in model.state_dict().items()}
        model.load_state_dict(start)
        for norm in model.modules():
            norm.momentum = 1
        pixels = np.stack([np.asarray(picture) for picture in case.made_up_pictures(case.size_for(name))])
        images = torch.from_numpy((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).permute(
            0, 3, 1, 2
        )
        labels = torch.tensor([case.label_of(index) for index in range(len(images))])
        _, trained, loss = run_torch(model, images, labels, torch.float64)
        scored = nn.functional.cross_entropy(trained.eval()(images), labels).item()
        first = next(iter(start))
        length, probe = case.summarize(first, (trained.state_dict()[first] - start[first]).numpy())
        count = sum(tensor.numel() for tensor in model.parameters())
        lines.append(f"{name} {count} {loss:.7g} {scored:.7g} {first} {length:.7g} {probe:.7g}")
    (BENCH.parent / "tests" / "fixtures" / "families.txt").write_text("\n".join(lines) + "\n")


def main() -> None:
    os.environ.setdefault("CONVOY_LIBRARY", str(PROGRAM.parent / "libconvoy.so"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["builtin", "imported", "counts", "fixture"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dynamo", action="store_true", help="import from PyTorch's newer exporter")
    options = parser.parse_args()
    torch.set_num_threads(1)  # float64 convolutions go group by group, where threads only wait for each other
    if options.mode == "fixture":
        write_fixture()
        return
    if options.mode == "counts":
        sys.exit(0 if counts_agree() else 3)
    names = options.names or [
        *case.FAMILIES,
        *(MORE_OF_TORCHVISION + TIMM if options.mode == "imported" else []),
    ]
    print("| Network | Logits (PyTorch's) | Weights | Statistics | Export | |\n" + "|---" * 6 + "|")
    results = []
    for name in names:
        try:
            with tempfile.TemporaryDirectory() as folder:
                results.append(compare(name, "dynamo" if options.dynamo else options.mode, Path(folder)))
        except (convoy.ConvoyError, ValueError, RuntimeError) as error:
            print(f"| {name} | | | | | FAILS: {error} |", flush=True)
            results.append(False)
    sys.exit(0 if all(results) else 3)


if __name__ == "__main__":
    main()
