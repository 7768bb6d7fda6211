"""Any `torch.optim.Optimizer`, with its state as arrays and JSON rather than a pickle."""

import inspect
import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sortsweep.config.schema import Training
from sortsweep.config.user_code import user_code_at
from sortsweep.store.windows import Arrays
from sortsweep.tasks import code_loader
from sortsweep.training.optimisers.base import Differentiate, Optimiser

_TORCHS = {"adam": "torch.optim:Adam", "adamw": "torch.optim:AdamW"}


class Named(Optimiser):
    """The class gets `lr`, those of `betas`, `eps` and `weight_decay` that it has, and `optimizer_args`."""

    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        super().__init__(parameters, training)
        self.views: list[Tensor] = list(parameters)
        """The parameters as the library sees them."""
        self.inner = self._build()
        closure = inspect.signature(self.inner[0].step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty  # L-BFGS

    def _build(self) -> list[torch.optim.Optimizer]:
        named = user_code_at(self.training, "training.optimizer")
        with code_loader.load_function(replace(named, name=_TORCHS.get(named.name, named.name))) as kind:
            if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
                raise TypeError("it is not a subclass of torch.optim.Optimizer")
            return [self._create(kind, self.views, self.training.optimizer_args)]

    def _create(self, kind: Any, views: list[Tensor], arguments: dict[str, Any]) -> torch.optim.Optimizer:
        training, takes = self.training, inspect.signature(kind).parameters
        common: dict[str, Any] = {"lr": training.lr}
        if training.betas:
            common["betas"] = tuple(training.betas)
        if training.weight_decay or "weight_decay" in takes:
            common["weight_decay"] = training.weight_decay
        if "eps" in takes and isinstance(takes["eps"].default, float):
            common["eps"] = training.eps
        return kind(views, **common | arguments)

    def step(self, differentiate: Differentiate, lr: float, count: int) -> Tensor:
        losses = []

        def closure() -> Tensor:
            loss, gradient = differentiate()
            for view, piece in zip(self.views, gradient.split([view.numel() for view in self.views]), strict=True):
                view.grad = piece.view_as(view)
            losses.append(loss)
            return loss

        if not self.needs_closure:
            closure()
        for optimiser in self.inner:
            for group in optimiser.param_groups:
                group["lr"] = self.bounded(lr)
            optimiser.step(*[closure] * self.needs_closure)  # type: ignore[arg-type]
        return losses[0]

    def state(self) -> Arrays:
        arrays: Arrays = {}
        outline = json.dumps(_take_apart([optimiser.state_dict() for optimiser in self.inner], arrays))
        return arrays | {"outline": np.frombuffer(outline.encode(), np.uint8)}

    def restore(self, state: Arrays) -> None:
        for optimiser, saved in zip(
            self.inner, _put_together(json.loads(state["outline"].tobytes()), state), strict=True
        ):
            optimiser.load_state_dict(saved)


class Muon(Named):
    """torch's Muon for matrices and flattened kernels, scaled so that one rate also suits AdamW for the rest."""

    def _build(self) -> list[torch.optim.Optimizer]:
        self.views = [view.detach().flatten(1) if view.ndim > 1 else view for view in self.views]
        matrices, others = ([view for view in self.views if (view.ndim == 2) == wanted] for wanted in (True, False))
        arguments = {"weight_decay": self.training.weight_decay, "adjust_lr_fn": "match_rms_adamw"}
        muon = torch.optim.Muon(matrices, **arguments | self.training.optimizer_args)  # type: ignore[arg-type]
        return [muon, self._create(torch.optim.AdamW, others, {})] if others else [muon]


_CONTAINERS = {"list": list, "tuple": tuple}


def _take_apart(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON that keeps its types; its tensors go into `arrays`, as bytes since numpy lacks bfloat16."""
    if isinstance(value, Tensor):
        name = str(len(arrays))
        arrays[name] = value.detach().cpu().flatten().clone().view(torch.uint8).numpy()
        # Kernels round by layout, so a transposed state must come back transposed.
        strides = torch.empty_like(value, device="meta").stride()
        return ["tensor", [name, str(value.dtype).removeprefix("torch."), value.shape, strides]]
    if isinstance(value, dict):
        return ["dict", [[_take_apart(key, arrays), _take_apart(item, arrays)] for key, item in value.items()]]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", [_take_apart(item, arrays) for item in value]]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"its state holds a {type(value).__name__}, and only tensors and plain values can be stored")


def _put_together(outline: Any, arrays: Arrays) -> Any:
    match outline:
        case ["tensor", [name, dtype, shape, strides]]:
            tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype))
            return tensor.copy_(torch.tensor(arrays[name]).view(tensor.dtype).view(shape)) if tensor.numel() else tensor
        case ["dict", pairs]:
            return {_put_together(key, arrays): _put_together(item, arrays) for key, item in pairs}
        case [kind, items]:
            return _CONTAINERS[kind](_put_together(item, arrays) for item in items)
    return outline
