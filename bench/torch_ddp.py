"""One of two ranks of PyTorch's DistributedDataParallel over gloo, set up as torch_bench.py is.

data_parallel.py starts it as `torch_ddp.py RANK RENDEZVOUS_FILE FLAGS...`. Prints one JSON object.
"""

import argparse
import json
import time

import torch
import torch_models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank", type=int)
    parser.add_argument("rendezvous")
    parser.add_argument("--model", required=True)
    for name in ("batch", "image-size", "threads", "warmup", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    torch.distributed.init_process_group(
        "gloo", f"file://{options.rendezvous}", rank=options.rank, world_size=2
    )
    model = torch.nn.parallel.DistributedDataParallel(
        torch_models.build(options.model).to(memory_format=torch.channels_last),
        gradient_as_bucket_view=True,
        broadcast_buffers=False,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    images = torch.randn(options.batch, options.image_size, options.image_size, 3).permute(0, 3, 1, 2)
    labels = torch.randint(1000, (options.batch,))

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        torch.distributed.barrier()
        return time.perf_counter() - start

    run(options.warmup + 1)  # it rebuilds its buckets in the second step
    print(json.dumps({"images_per_second": 2 * options.steps * options.batch / run(options.steps)}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
