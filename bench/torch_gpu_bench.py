"""PyTorch's fastest GPU setup for a training step: channels-last, mixed precision, timed cuDNN, fused SGD.

Prints one JSON object, and with --profile a table of ops on stderr. gpu_race.py starts it.
"""

import argparse
import json
import sys
import time
from typing import Any

import torch
import torch_models

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model", required=True)
    parser.add_argument("--precision", choices=TYPES, required=True)
    for name in ("batch", "image-size", "warmup", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    device = options.device
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    model: Any = torch_models.build(options.model).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=options.precision == "fp16")
    side = options.image_size
    images = torch.randn(options.batch, side, side, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(1000, (options.batch,), device=device)
    if options.compile:
        model = torch.compile(model)

    def run(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, TYPES[options.precision]):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        if device == "cuda":
            torch.cuda.synchronize()

    run(options.warmup)
    start = time.perf_counter()
    run(options.steps)
    rate = options.steps * options.batch / (time.perf_counter() - start)
    if options.profile:
        with torch.profiler.profile() as profile:
            run(3)
        table = profile.key_averages().table(sort_by=f"self_{device}_time_total", row_limit=25)
        print(table, file=sys.stderr)
    print(json.dumps({"images_per_second": rate, "version": torch.__version__}))


if __name__ == "__main__":
    main()
