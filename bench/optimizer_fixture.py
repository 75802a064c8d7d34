"""Records 20 steps of each optimizer and schedule in PyTorch, for tests/train/test_optimizer_rules.c.

    $CONVOY_TORCH_ENV/bin/python bench/optimizer_fixture.py

The network is the one in tests/support/tiny_trainer.c. A step is two micro-batches of four images, and an
epoch is four steps. PyTorch has no LARS, so that case spells out the rule of MLPerf's reference.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch_models import named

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
]


def main() -> None:
    save_file(network().state_dict(), FIXTURES / "tiny_weights.safetensors")
    images, labels = torch.randn(BATCHES, BATCH, SIDE, SIDE, 3), torch.randint(CLASSES, (BATCHES, BATCH))
    tensors, metadata = {"images": images, "labels": labels}, {}
    for index, (settings, make_optimizer, make_schedule) in enumerate(CASES):
        values = dict(setting.split("=") for setting in settings.split())
        model = network().double()
        optimizer = make_optimizer(list(model.parameters()))
        schedule = make_schedule(optimizer)
        rates, losses = [], []
        for step in range(STEPS):
            optimizer.zero_grad()
            halves = images[step % BATCHES].permute(0, 3, 1, 2).double().chunk(2)
            loss = nn.functional.cross_entropy(
                torch.cat([model(half) for half in halves]),
                labels[step % BATCHES],
                label_smoothing=float(values.get("label-smoothing", 0)),
            )
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), float(values.get("clip-norm", "inf")))
            rates.append(optimizer.param_groups[0]["lr"])
            losses.append(loss.item())
            optimizer.step()
            schedule.step()
        metadata[str(index)] = settings
        tensors[f"{index}.rates"], tensors[f"{index}.losses"] = torch.tensor(rates), torch.tensor(losses)
        tensors[f"{index}.weights"] = torch.cat([p.detach().flatten() for p in model.parameters()]).float()
    save_file(tensors, FIXTURES / "optimizer_rules.safetensors", metadata)


if __name__ == "__main__":
    main()
