"""A user's own module trains as it does in PyTorch, or is told why it would not."""

import copy
import os
from pathlib import Path

import convoy
import pytest

torch = pytest.importorskip("torch", reason="from_torch needs PyTorch, from convoy[torch]")
nn, functional = torch.nn, torch.nn.functional

if "CONVOY_BIN" in os.environ:
    os.environ["CONVOY_LIBRARY"] = str(Path(os.environ["CONVOY_BIN"]).resolve().parent / "libconvoy.so")

IMAGES = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 1, 0])
OPTIONS = {"device": "cpu", "threads": 1, "lr": 0.1, "momentum": 0, "weight_decay": 0}


class Net(nn.Module):
    def __init__(self, *middle, channels=3, classes=4, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(channels, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), *middle)
        self.head, self.unused, self.rate = nn.Linear(72, classes), nn.Linear(2, 2), dropout

    def forward(self, x):
        x = functional.avg_pool2d(self.body(x), 2).view(-1, 72)
        return self.head(functional.dropout(x, self.rate, self.training) if self.rate else x)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("wrap", "channels"), [(lambda net: net, 3), (nn.DataParallel, 1)])
def test_a_step_gives_pytorchs_state_and_leaves_the_module_alone(wrap, channels):
    module, images = wrap(Net(channels=channels)), IMAGES[:, :channels]
    start = copy.deepcopy(module.state_dict())
    with convoy.from_torch(module, images[:1], **OPTIONS) as trainer:
        step, trained = trainer.step(images, LABELS), trainer.state_dict()
    torch.testing.assert_close(module.state_dict(), start, rtol=0, atol=0)
    assert all(part.training for part in module.modules())
    loss = functional.cross_entropy(module(images), LABELS)
    loss.backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert step.loss == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(trained, module.state_dict())
    assert trained._metadata == start._metadata


def test_one_logit_comes_back_as_one():
    module = Net(classes=1).eval()
    with convoy.from_torch(module, IMAGES, **OPTIONS) as trainer:
        trainer.step(IMAGES, LABELS)
        scores = torch.from_numpy(trainer.score(IMAGES))
        module.load_state_dict(trainer.state_dict())
    torch.testing.assert_close(module(IMAGES), scores[:, 1:] - scores[:, :1])


@pytest.mark.parametrize("module", [Net(nn.Dropout(0.5)), Net(dropout=0.5)], ids=["layer", "function"])
def test_dropout_is_kept(module):
    def loss(**options):
        with convoy.from_torch(module, IMAGES, **OPTIONS, **options) as trainer:
            return trainer.step(IMAGES, LABELS).loss

    assert loss() == loss(dropout=0.5) != loss(dropout=0)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Dropout2d(), "leaves out Dropout2d"),
        (nn.Conv2d(8, 8, 1).requires_grad_(False), "3.weight has req"),
    ],
)
def test_what_will_train_otherwise_gets_a_warning(layer, message):
    with pytest.warns(UserWarning, match=message):
        convoy.from_torch(Net(layer), IMAGES).close()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Conv2d(8, 8, 1)] * 2, "3.weight is used twice"),
        ([nn.BatchNorm2d(8, affine=False)], "affine=True"),
    ],
)
def test_what_could_not_load_back_is_refused_before_training(layers, message):
    with pytest.raises(ValueError, match=message):
        convoy.from_torch(Net(*layers), IMAGES)
