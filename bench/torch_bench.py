"""PyTorch's counterpart of `convoy bench`, in its fastest CPU setup: eager, channels-last, fused SGD.

Takes the same flags and prints one JSON object. race.py starts it, with tcmalloc preloaded.
"""

import argparse
import json
import sys
import time
from typing import Any

import torch
import torch_models
from torch.utils.checkpoint import checkpoint


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--recompute", choices=["never", "always"], default="never", help="AmoebaNet-D only")
    defaults = {
        "batch": 32,
        "image-size": 224,
        "classes": 1000,
        "threads": 2,
        "chunks": 1,
        "warmup": 2,
        "steps": 3,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--on-demand", action="store_true", help="time a step for each line of input")
    options = parser.parse_args()
    if options.recompute == "always" and not options.model.startswith("amoebanetd"):
        parser.error("--recompute always needs an AmoebaNet-D, whose layers form a sequence")
    return options


def forward_with_checkpoints(model: Any, x: Any) -> Any:
    for layer in model:
        x = checkpoint(layer, x, use_reentrant=False)
    return x


def main() -> None:
    options = parse_arguments()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    model = torch_models.build(options.model, options.classes).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    images = torch.randn(options.batch, options.image_size, options.image_size, 3).permute(0, 3, 1, 2)
    labels = torch.randint(options.classes, (options.batch,))

    def step() -> None:
        optimizer.zero_grad()
        for x, y in zip(images.chunk(options.chunks), labels.chunk(options.chunks)):
            with torch.autocast("cpu", torch.bfloat16, enabled=options.precision == "bf16"):
                scores = forward_with_checkpoints(model, x) if options.recompute == "always" else model(x)
                loss = torch.nn.functional.cross_entropy(scores, y, reduction="sum") / options.batch
            loss.backward()
        optimizer.step()

    if options.on_demand:
        for _ in sys.stdin:
            start = time.perf_counter()
            step()
            print(options.batch / (time.perf_counter() - start), flush=True)
        return
    for _ in range(options.warmup):
        step()
    start = time.perf_counter()
    for _ in range(options.steps):
        step()
    seconds = time.perf_counter() - start
    count = options.steps * options.batch
    print(
        json.dumps(
            {
                "images_per_second": count / seconds,
                "images": count,
                "seconds": seconds,
                "version": torch.__version__,
            }
        )
    )


if __name__ == "__main__":
    main()
