"""A PyTorch module as a convoy network, by way of ONNX."""

from __future__ import annotations

import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from convoy._trainer import Option, Trainer


def _unwrap(module: Any) -> tuple[Any, str]:
    """What torch.compile and DataParallel hold, and the prefix that they give its tensors."""
    from torch import nn

    is_parallel = isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel))
    name = "_orig_mod" if hasattr(module, "_orig_mod") else "module" if is_parallel else None
    if not name:
        return module, ""
    inner, prefix = _unwrap(getattr(module, name))
    return inner, f"{name}.{prefix}"


def _check_layers(module: Any, freezes: bool) -> None:
    """For what ONNX does not record, and convoy would therefore train otherwise than PyTorch."""
    from torch import nn

    left_out = set()
    for name, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and not (
            part.affine and part.track_running_stats
        ):
            raise ValueError(f"the batch norm {name} needs affine=True and track_running_stats=True")
        rate = getattr(part, "p", None) or getattr(part, "drop_prob", None)
        if isinstance(rate, float) and not isinstance(part, nn.Dropout):
            left_out.add(type(part).__name__)
    if left_out:
        warnings.warn(
            f"training leaves out {', '.join(sorted(left_out))}; of random layers only Dropout is kept",
            stacklevel=4,
        )
    frozen = [name for name, tensor in module.named_parameters() if not tensor.requires_grad]
    if frozen and not freezes:
        warnings.warn(
            f"{frozen[0]} has requires_grad=False, but will be trained; freeze=True trains only the head",
            stacklevel=4,
        )


def _export(module: Any, example: Any, path: Path) -> None:
    import torch

    # Training mode would also bring auxiliary heads, and random ops that convoy lacks.
    class KeepDropout(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            forced = {"training": True} if function is torch.nn.functional.dropout else {}
            return function(*args, **{**(kwargs or {}), **forced})

    uses: Counter[int] = Counter()
    with ExitStack() as stack:
        for part in module.modules():
            stack.callback(setattr, part, "training", part.training)
            part.training = False
            if not isinstance(part, torch.jit.ScriptModule):
                stack.enter_context(
                    part.register_forward_pre_hook(lambda p, _: uses.update(map(id, p.parameters(False))))
                )
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # about the mixed modes, and that this exporter is the older one
        stack.enter_context(KeepDropout())
        torch.onnx.export(
            module,
            (example,),
            str(path),
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            opset_version=17,
            dynamo=False,
        )
    if shared := [name for name, tensor in module.named_parameters() if uses[id(tensor)] > 1]:
        raise ValueError(f"{shared[0]} is used twice, and convoy cannot tie weights; give each use a layer")


class ModuleTrainer(Trainer):
    """A trainer that began with a module's network and weights. It does not change the module."""

    def __init__(self, module: Any, example: Any, **options: Option) -> None:
        if missing := [name for name in ("onnx", "safetensors") if not find_spec(name)]:
            raise ImportError(f"from_torch needs {' and '.join(missing)}; install convoy[torch]")
        self._module = module
        inner, self._prefix = _unwrap(module)
        _check_layers(inner, bool(options.get("freeze")))
        self._folder = tempfile.TemporaryDirectory(prefix="convoy-")
        path = Path(self._folder.name) / f"{type(inner).__name__}.onnx"
        _export(inner, example, path)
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
        trained = {self._prefix + name: tensor for name, tensor in load(path.read_bytes()).items()}
        state: dict[str, Any] = self._module.state_dict()  # carries the versions that some modules ask for
        if foreign := [name for name in trained if name not in state and "num_batches_tracked" not in name]:
            raise ValueError(
                f"{foreign[0]} was trained, but is no tensor of the module, which computes or shares it; "
                "use save() and convoy's own eval and predict"
            )
        for name, own in state.items():
            tensor = trained.get(name, own)
            # A head of one logit was trained as two scores, whose difference it is.
            if (own.shape[:1], tensor.shape[:1]) == ((1,), (2,)):
                tensor = tensor[1:] - tensor[:1]
            state[name] = tensor.to(own.dtype)
        return state


def from_torch(module: Any, example: Any, **options: Option) -> ModuleTrainer:
    """A trainer for a `torch.nn.Module` that classifies images like `example`, floats of [N, 3 or 1, S, S].

    Dropout is kept, and other random layers such as stochastic depth are left out with a warning. It needs
    the packages of convoy[torch].
    """
    return ModuleTrainer(module, example, **options)
