"""Races scoring in convoy, ONNX Runtime and PyTorch on the same weights, in turns.

    $CONVOY_TORCH_ENV/bin/python bench/inference.py resnet50 mobilenet_v3_large

It needs onnxruntime beside PyTorch, which runs channels-last, on tcmalloc, with its batch norms folded by
freezing. Speeds are medians of the rounds, and ratios are medians of the ratios within each round.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from peer import BENCH, PROGRAM, TCMALLOC, median_ratio

os.environ.setdefault("CONVOY_LIBRARY", str(PROGRAM.parent / "libconvoy.so"))
sys.path.insert(0, str(BENCH.parent / "python"))

import convoy
import numpy as np
import onnxruntime
import torch
import torchvision
from safetensors.torch import save_file

SIZE = 224
PAUSE_SECONDS = 0.1  # for the last runner's threads to stop spinning


def rate(run: Callable[[], object], batch: int, seconds: float) -> float:
    time.sleep(PAUSE_SECONDS)
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        run()
        calls += 1
    return calls * batch / (time.perf_counter() - start)


def race(name: str, batch: int, folder: Path, options: argparse.Namespace) -> None:
    module = torchvision.models.get_model(name).eval()
    weights, exported = folder / "model.safetensors", folder / "model.onnx"
    save_file(module.state_dict(), weights)
    export = [PROGRAM, "export", "--model", name, "--weights", weights, "--out", exported]
    subprocess.run([str(word) for word in export], check=True, capture_output=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(exported, settings)
    pixels = np.random.default_rng(0).standard_normal((batch, SIZE, SIZE, 3), np.float32)
    planes = {session.get_inputs()[0].name: np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))}
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    frozen = torch.jit.freeze(torch.jit.trace(module.to(memory_format=torch.channels_last), images[:1]))
    with convoy.Trainer(
        model=name, weights=weights, device="cpu", batch=batch, threads=options.threads
    ) as ours:
        runs: list[Callable[[], object]] = [
            lambda: ours.score(pixels),
            lambda: session.run(None, planes)[0],
            lambda: frozen(images).numpy(),
        ]
        first = [np.asarray(run()) for run in runs]
        np.testing.assert_allclose(first[0], first[2], atol=1e-4 * abs(first[2]).max())
        rounds = [[rate(run, batch, options.seconds) for run in runs] for _ in range(options.rounds)]
    rates = list(zip(*rounds))
    cells = [f"{statistics.median(one):.4g}" for one in rates]
    cells += [f"{median_ratio(rates[0], other):.2f}x" for other in rates[1:]]
    print(f"| {name} | {batch} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v3_large"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each turn, at least")
    options = parser.parse_args()
    if not TCMALLOC.exists():
        sys.exit(f"{TCMALLOC} is missing; make the environment as bench/peer.py shows")
    if os.environ.get("LD_PRELOAD") != str(TCMALLOC):
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "LD_PRELOAD": str(TCMALLOC)})
    torch.set_num_threads(options.threads)
    print("| Model | Batch | convoy, images/s | ONNX Runtime | PyTorch | Of ONNX Runtime | Of PyTorch |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in options.models:
            for batch in options.batches:
                race(name, batch, Path(folder), options)


if __name__ == "__main__":
    main()
