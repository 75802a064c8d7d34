"""Times torchvision's training input pipeline in this process, and prints the rate as JSON."""

import argparse
import itertools
import json
import time

import torch
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def make_dataset(folder: str, pipeline: str, augment: str) -> datasets.ImageFolder:
    family = v2 if pipeline == "uint8" else transforms
    steps = [family.RandomResizedCrop(224), family.RandomHorizontalFlip()]
    if augment == "trivial":
        steps.append(family.TrivialAugmentWide(interpolation=transforms.InterpolationMode.NEAREST))
    if pipeline == "uint8":
        return datasets.ImageFolder(
            folder, v2.Compose(steps), loader=lambda path: io.decode_image(path, mode="RGB")
        )
    steps += [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--pipeline", choices=["usual", "uint8"], default="usual")
    parser.add_argument("--augment", choices=["imagenet", "trivial"], default="imagenet")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--warmup", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    dataset = make_dataset(options.data, options.pipeline, options.augment)
    loader = torch.utils.data.DataLoader(dataset, options.batch, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(options.warmup):
        next(batches)
    start = time.perf_counter()
    for _ in range(options.steps):
        next(batches)
    print(json.dumps({"images_per_second": options.steps * options.batch / (time.perf_counter() - start)}))


if __name__ == "__main__":
    main()
