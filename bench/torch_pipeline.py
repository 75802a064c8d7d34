"""ResNet-50 under a torch.distributed.pipelining schedule: two one-thread ranks, over gloo on loopback.

Set up as torch_bench.py is. schedules.py starts it; it prints one JSON object.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from typing import Any

import torch
import torch_models
from torch.distributed import pipelining

RANKS = 2


def split(balance: list[int]) -> list[Any]:
    """Counts layers as convoy does: the stem, each block, and the head."""
    net = torch_models.build("resnet50").to(memory_format=torch.channels_last)
    stem = torch.nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    head = torch.nn.Sequential(net.avgpool, torch.nn.Flatten(), net.fc)
    layers = [stem, *net.layer1, *net.layer2, *net.layer3, *net.layer4, head]
    cuts = [0, *itertools.accumulate(balance)]
    return [torch.nn.Sequential(*layers[first:end]) for first, end in itertools.pairwise(cuts)]


class Part(torch.nn.Module):  # type: ignore[misc]
    """Gloo sends only contiguous tensors, so channels-last maps travel as their NHWC views, with no copy."""

    def __init__(self, layers: Any) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Any) -> Any:
        y = self.layers(x.permute(0, 3, 1, 2))
        if y.dim() != 4:
            return y
        y = y.permute(0, 2, 3, 1)
        # A split backward detaches its output in place, which autograd refuses for what it knows as a view.
        return torch.ops.aten._unsafe_view(y, y.shape)


def run_rank(rank: int, rendezvous: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=RANKS)
    parts = [Part(layers) for layers in split([int(count) for count in options.balance.split(",")])]
    last = len(parts) - 1
    own = [rank, last - rank] if options.folds else list(range(rank, len(parts), RANKS))
    stages = [pipelining.PipelineStage(parts[i], i, len(parts), torch.device("cpu")) for i in own]
    schedule = getattr(pipelining, f"Schedule{options.schedule}")(
        stages if len(stages) > 1 else stages[0], options.chunks, loss_fn=torch.nn.functional.cross_entropy
    )
    weights = [weight for i in own for weight in parts[i].parameters()]
    optimizer = torch.optim.SGD(weights, lr=0.01, momentum=0.9, fused=True)
    images = [torch.randn(options.batch, options.image_size, options.image_size, 3)] if rank == 0 else []
    labels = torch.randint(1000, (options.batch,)) if last in own else None

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            schedule.step(*images, target=labels)
            optimizer.step()
        torch.distributed.barrier()
        return time.perf_counter() - start

    run(options.warmup)
    seconds = run(options.steps)
    if rank == 0:
        print(json.dumps({"images_per_second": options.steps * options.batch / seconds}), flush=True)
    torch.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedule", required=True, help="such as 1F1B for pipelining.Schedule1F1B")
    parser.add_argument("--balance", required=True)
    parser.add_argument("--folds", action="store_true", help="the stages lie on the ranks as a V")
    for name in ("batch", "chunks", "image-size", "warmup", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            run_rank, (f"{folder}/meet", options), RANKS, start_method="fork"
        )


if __name__ == "__main__":
    main()
