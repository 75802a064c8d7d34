"""Records 20 steps of each optimizer, schedule and loss in PyTorch, for tests/train/test_optimizer_rules.c.

    $CONVOY_TORCH_ENV/bin/python bench/optimizer_fixture.py    # after building test_mixing

The network is the one in tests/support/tiny_trainer.c. A step is two micro-batches of four images, and an
epoch is four steps. PyTorch has no LARS, so that case spells out the rule of MLPerf's reference.
For mixup and CutMix, torchvision is handed the shares and boxes that convoy draws.
"""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peer import PROGRAM
from safetensors.torch import save_file
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch_models import named
from torchvision.transforms import v2

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures"
STEPS, BATCH, BATCHES, SIDE, CLASSES = 20, 8, 3, 6, 3


def network() -> Any:
    torch.manual_seed(0)
    return named(
        conv1=nn.Conv2d(3, 4, 3, 1, 1, bias=False),
        bn1=nn.BatchNorm2d(4),
        relu=nn.ReLU(),
        conv2=nn.Conv2d(4, 5, 3, 2, 1, bias=False),
        bn2=nn.BatchNorm2d(5),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(5, CLASSES),
    )


def sparing(parameters: list[Any]) -> list[dict[str, Any]]:
    return [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0},
    ]


class Lars(optim.SGD):  # type: ignore[misc]
    def step(self) -> None:
        group = self.param_groups[0]
        for parameter in group["params"]:
            weight, gradient, trust = parameter.data, parameter.grad, 1.0
            decay = group["weight_decay"] if weight.ndim > 1 else 0
            if weight.ndim > 1:
                trust = 0.001 * weight.norm() / (gradient.norm() + decay * weight.norm())
            velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(weight))
            velocity.mul_(group["momentum"]).add_(group["lr"] * trust * (gradient + decay * weight))
            weight.sub_(velocity)


def warmed(optimizer: Any, then: Any) -> Any:
    """One epoch that rises from a tenth of the rate."""
    return schedules.SequentialLR(optimizer, [schedules.LinearLR(optimizer, 0.1, 1, 4), then], [4])


def constant(optimizer: Any) -> Any:
    return schedules.ConstantLR(optimizer, 1)


# Convoy's settings, and the same in PyTorch.
CASES: list[tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = [
    ("weight-decay=0.01", lambda p: optim.SGD(p, 0.1, 0.9, weight_decay=0.01), constant),
    (
        "nesterov=true weight-decay=0.05 no-decay-norm-bias=true lr-schedule=step lr-milestones=2,4",
        lambda p: optim.SGD(sparing(p), 0.1, 0.9, weight_decay=0.05, nesterov=True),
        lambda o: schedules.MultiStepLR(o, [8, 16]),
    ),
    (
        "momentum=0 lr=0.5 clip-norm=0.3 label-smoothing=0.1 lr-schedule=onecycle",
        lambda p: optim.SGD(p, 0.5),
        lambda o: schedules.OneCycleLR(o, 0.5, STEPS, cycle_momentum=False),
    ),
    ("optimizer=rmsprop", optim.RMSprop, constant),
    (
        "lr=0.02 head-lr-factor=5",
        lambda p: optim.SGD([{"params": p[:-2]}, {"params": p[-2:], "lr": 0.1}], 0.02, 0.9),
        constant,
    ),
    (
        "optimizer=rmsprop lr=0.003 momentum=0.8 weight-decay=0.01 lr-schedule=cosine lr-end=0.001",
        lambda p: optim.RMSprop(p, 0.003, momentum=0.8, weight_decay=0.01),
        lambda o: schedules.CosineAnnealingLR(o, STEPS, 0.001),
    ),
    (
        "optimizer=adamw lr=0.02 weight-decay=0.2 no-decay-norm-bias=true clip-norm=0.3 "
        "lr-schedule=cosine warmup-epochs=1 warmup-lr=0.002",
        lambda p: optim.AdamW(sparing(p), 0.02, weight_decay=0.2),
        lambda o: warmed(o, schedules.CosineAnnealingLR(o, STEPS - 4)),
    ),
    (
        "optimizer=lars lr=0.5 weight-decay=0.05 no-decay-norm-bias=true "
        "lr-schedule=poly warmup-epochs=1 warmup-lr=0.05",
        lambda p: Lars(p, 0.5, 0.9, weight_decay=0.05),
        lambda o: warmed(o, schedules.PolynomialLR(o, STEPS - 4, 2)),
    ),
    ("class-weights=0.2,1,3 label-smoothing=0.1", lambda p: optim.SGD(p, 0.1, 0.9), constant),
    ("mixup=0.4 optimizer=adamw lr=0.02 ema=0.8", lambda p: optim.AdamW(p, 0.02, weight_decay=0), constant),
    ("cutmix=1 label-smoothing=0.1", lambda p: optim.SGD(p, 0.1, 0.9), constant),
    (
        "mixup=1 cutmix=0.5 class-weights=2,0,0.5 label-smoothing=0.1 ema=0.9",
        lambda p: optim.SGD(p, 0.1, 0.9),
        constant,
    ),
]


def mix(images: Any, labels: Any, settings: dict[str, str], step: int) -> tuple[Any, Any]:
    arguments = [settings.get("mixup", 0), settings.get("cutmix", 0), SIDE, step, BATCH]
    draws = subprocess.check_output([PROGRAM.parent / "test_mixing", *map(str, arguments)], text=True)
    mixed = []
    for draw, pair, pair_labels in zip(draws.splitlines(), images.split(2), labels.split(2)):
        cuts, share, left, top, right, bottom = map(float, draw.split())
        parameters = {"labels": pair_labels, "batch_size": 2, "lam": 1 - share}
        parameters["box"] = tuple(map(int, (left, top, right, bottom)))
        parameters["lam_adjusted"] = 1 - (right - left) * (bottom - top) / SIDE**2
        mixer = (v2.CutMix if cuts else v2.MixUp)(num_classes=CLASSES)
        mixed.append((mixer.transform(pair, parameters), mixer.transform(pair_labels, parameters)))
    return torch.cat([x for x, _ in mixed]), torch.cat([y for _, y in mixed]).double()


def main() -> None:
    save_file(network().state_dict(), FIXTURES / "tiny_weights.safetensors")
    images, labels = torch.randn(BATCHES, BATCH, SIDE, SIDE, 3), torch.randint(CLASSES, (BATCHES, BATCH))
    tensors, metadata = {"images": images, "labels": labels}, {}
    for index, (settings, make_optimizer, make_schedule) in enumerate(CASES):
        values = dict(setting.split("=") for setting in settings.split())
        model = network().double()
        optimizer = make_optimizer(list(model.parameters()))
        schedule = make_schedule(optimizer)
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(float(values.get("ema", 0))))
        class_weights = [float(weight) for weight in values.get("class-weights", "1,1,1").split(",")]
        rates, losses = [], []
        for step in range(STEPS):
            optimizer.zero_grad()
            batch, targets = images[step % BATCHES].permute(0, 3, 1, 2).double(), labels[step % BATCHES]
            if "mixup" in values or "cutmix" in values:
                batch, targets = mix(batch, targets, values, step)
            loss = nn.functional.cross_entropy(
                torch.cat([model(half) for half in batch.chunk(2)]),
                targets,
                torch.tensor(class_weights).double(),
                label_smoothing=float(values.get("label-smoothing", 0)),
            )
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), float(values.get("clip-norm", "inf")))
            rates.append(optimizer.param_groups[0]["lr"])
            losses.append(loss.item())
            optimizer.step()
            schedule.step()
            average.update_parameters(model)
        metadata[str(index)] = settings
        tensors[f"{index}.rates"], tensors[f"{index}.losses"] = torch.tensor(rates), torch.tensor(losses)
        tensors[f"{index}.weights"] = torch.cat([p.detach().flatten() for p in average.parameters()]).float()
    save_file(tensors, FIXTURES / "optimizer_rules.safetensors", metadata)


if __name__ == "__main__":
    main()
