"""A PyTorch module as a convoy network, by way of ONNX."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import Any

from convoy._trainer import Option, Trainer


def _export(module: Any, example: Any, path: Path) -> None:
    import torch

    modes = {part: part.training for part in module.modules()}
    try:
        for part in modes:
            part.training = isinstance(part, torch.nn.Dropout)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the mixed modes, and that this exporter is the older one
            torch.onnx.export(
                module,
                (example,),
                str(path),
                training=torch.onnx.TrainingMode.PRESERVE,
                do_constant_folding=False,
                opset_version=17,
                dynamo=False,
            )
    finally:
        for part, mode in modes.items():
            part.training = mode


class ModuleTrainer(Trainer):
    """A trainer that began with a module's network and weights. It does not change the module."""

    def __init__(self, module: Any, example: Any, **options: Option) -> None:
        self._module = module
        self._folder = tempfile.TemporaryDirectory(prefix="convoy-")
        path = Path(self._folder.name) / f"{type(module).__name__}.onnx"
        _export(module, example, path)
        super().__init__(model=path, **options)

    def close(self) -> None:
        super().close()
        self._folder.cleanup()

    def __enter__(self) -> ModuleTrainer:
        return self

    def state_dict(self) -> dict[str, Any]:
        """The present weights, for the module's `load_state_dict`."""
        from safetensors.torch import load

        path = Path(self._folder.name) / "weights.safetensors"
        self.save(path)
        trained, state = load(path.read_bytes()), dict(self._module.state_dict())
        if foreign := [name for name in trained if name not in state and "num_batches_tracked" not in name]:
            raise ValueError(
                f"{foreign[0]} was trained, but is no tensor of the module, which computes or shares it; "
                "use save() and convoy's own eval and predict"
            )
        return {name: trained.get(name, tensor).to(tensor.dtype) for name, tensor in state.items()}


def from_torch(module: Any, example: Any, **options: Option) -> ModuleTrainer:
    """A trainer for a `torch.nn.Module` that classifies images like `example`, a float batch of [N, 3, H, W].

    `nn.Dropout` is kept, and other random layers such as stochastic depth are left out. It needs the packages
    torch, onnx and safetensors.
    """
    return ModuleTrainer(module, example, **options)
