"""Optimisers that wrap a `torch.optim.Optimizer`: any class that a recipe names, and torch's Muon.

Their state is stored as arrays and JSON, so that nothing has to be unpickled.
"""

import inspect
import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sortsweep.config.user_code import user_code_at
from sortsweep.store.windows import Arrays
from sortsweep.trainer.optimisers.base import LossAndGradient, Optimiser
from sortsweep.trainer.schema import TrainingSection
from sortsweep.usercode import loader

TORCH_EQUIVALENTS = {"adam": "torch.optim:Adam", "adamw": "torch.optim:AdamW"}
"""The classes that stand in for built-in optimisers, for a user's model or with `optimizer_args`."""


class LibraryOptimiser(Optimiser):
    """The class that `training.optimizer` names as `package.module:Class` or `file.py:Class`."""

    def __init__(self, parameters: list[nn.Parameter], training: TrainingSection) -> None:
        super().__init__(parameters, training)
        self.wrapped_parameters: list[Tensor] = list(parameters)
        """The parameters as the wrapped optimisers see them. A subclass may replace them with reshaped views."""
        self.wrapped = self._build_wrapped()
        self.rate_ratios = [
            [float(group["lr"] or 0) / training.lr for group in each.param_groups] for each in self.wrapped
        ]
        """For each wrapped optimiser, the multiple of the schedule's rate that each of its groups gets."""
        self.set_mode(training=True)
        # L-BFGS evaluates the loss several times in a step, and so requires a closure.
        closure = inspect.signature(self.wrapped[0].step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty

    def _build_wrapped(self) -> list[torch.optim.Optimizer]:
        code = user_code_at(self.training, "training.optimizer")
        code = replace(code, name=TORCH_EQUIVALENTS.get(code.name, code.name))
        with loader.load_function(code) as optimiser_class:
            if not (isinstance(optimiser_class, type) and issubclass(optimiser_class, torch.optim.Optimizer)):
                raise TypeError("it is not a subclass of torch.optim.Optimizer")
            # Fused kernels differ only in rounding, and update a small model or a very large one much faster.
            defaults = {"fused": True} if self.training.optimizer in TORCH_EQUIVALENTS else {}
            arguments = self.training.optimizer_args or defaults
            return [self._instantiate(optimiser_class, self.wrapped_parameters, arguments)]

    def _instantiate(
        self,
        optimiser_class: Any,
        parameters: list[Tensor],
        extra_arguments: dict[str, Any],
    ) -> torch.optim.Optimizer:
        """Call the class with the recipe's `lr`, `betas`, `weight_decay` and `eps`, as far as they apply to it.

        Betas or a weight decay that the recipe sets are always passed, so that a class without them raises.
        """
        training = self.training
        accepted = inspect.signature(optimiser_class).parameters
        arguments: dict[str, Any] = {"lr": training.lr}
        if training.betas:
            arguments["betas"] = tuple(training.betas)
        # A weight decay of 0 is passed too, because the class's own default may be larger.
        if training.weight_decay or "weight_decay" in accepted:
            arguments["weight_decay"] = training.weight_decay
        # Some classes mean something else by `eps`. Adafactor's is a pair.
        if "eps" in accepted and isinstance(accepted["eps"].default, float):
            arguments["eps"] = training.eps
        return optimiser_class(parameters, **(arguments | extra_arguments))

    def set_mode(self, training: bool) -> None:
        for optimiser in self.wrapped:
            getattr(optimiser, "train" if training else "eval", lambda: None)()

    def step(self, loss_and_gradient: LossAndGradient, lr: float, step: int) -> Tensor:
        losses = []

        def closure() -> Any:
            loss, gradient = loss_and_gradient()
            if gradient is not None:
                self._set_gradients(gradient)
            losses.append(loss)
            return loss

        if not self.needs_closure:
            closure()
        for optimiser, ratios in zip(self.wrapped, self.rate_ratios, strict=True):
            for group, ratio in zip(optimiser.param_groups, ratios, strict=True):
                group["lr"] = self.infinite_if_huge(lr * ratio)
            if self.needs_closure:
                optimiser.step(closure)
            else:
                optimiser.step()
        # Only the first evaluation is of the weights before the update.
        return losses[0]

    def _set_gradients(self, gradient: Tensor) -> None:
        pieces = self.layout.split(gradient)
        for parameter, piece in zip(self.wrapped_parameters, pieces, strict=True):
            parameter.grad = piece.view_as(parameter)
        for index in self.unused:
            self.wrapped_parameters[index].grad = None

    def state(self) -> Arrays:
        """Return the tensors of the wrapped `state_dict`s, and under `outline` everything else in them as JSON."""
        arrays: Arrays = {}
        outline = _encode([optimiser.state_dict() for optimiser in self.wrapped], arrays)
        arrays["outline"] = np.frombuffer(json.dumps(outline).encode(), np.uint8)
        return arrays

    def restore(self, state: Arrays) -> None:
        state_dicts = _decode(json.loads(state["outline"].tobytes()), state)
        for optimiser, state_dict in zip(self.wrapped, state_dicts, strict=True):
            optimiser.load_state_dict(state_dict)


class Muon(LibraryOptimiser):
    """torch's Muon for the matrices, and AdamW for the other parameters.

    Muon's updates are scaled to the size of AdamW's, so that one learning rate suits both.
    """

    def _build_wrapped(self) -> list[torch.optim.Optimizer]:
        # Muon takes only matrices, so a convolution's kernel is viewed as one.
        self.wrapped_parameters = [
            parameter.detach().flatten(1) if parameter.ndim > 1 else parameter for parameter in self.wrapped_parameters
        ]
        matrices = [parameter for parameter in self.wrapped_parameters if parameter.ndim == 2]
        others = [parameter for parameter in self.wrapped_parameters if parameter.ndim != 2]

        arguments: dict[str, Any] = {
            "lr": self.training.lr,
            "weight_decay": self.training.weight_decay,
            "adjust_lr_fn": "match_rms_adamw",
        }
        muon = torch.optim.Muon(matrices, **(arguments | self.training.optimizer_args))
        if not others:
            return [muon]
        return [muon, self._instantiate(torch.optim.AdamW, others, extra_arguments={})]


# Storing a `state_dict`

_SEQUENCE_TYPES = {"list": list, "tuple": tuple}


def _encode(value: Any, arrays: Arrays) -> Any:
    """Return `value` as JSON in which every container is a pair [type, content], and add its tensors to `arrays`.

    Plain JSON would turn tuples into lists, and integer keys into strings.
    """
    if isinstance(value, Tensor):
        name = str(len(arrays))
        # The tensor is stored as bytes, because numpy has no bfloat16.
        arrays[name] = value.detach().cpu().flatten().clone().view(torch.uint8).numpy()
        # How a kernel rounds depends on the memory layout, so a transposed tensor must come back transposed.
        strides = torch.empty_like(value, device="meta").stride()
        dtype = str(value.dtype).removeprefix("torch.")
        return ["tensor", [name, dtype, value.shape, strides]]
    if isinstance(value, dict):
        return ["dict", [[_encode(key, arrays), _encode(item, arrays)] for key, item in value.items()]]
    if isinstance(value, list):
        return ["list", [_encode(item, arrays) for item in value]]
    if isinstance(value, tuple):
        return ["tuple", [_encode(item, arrays) for item in value]]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"its state holds a {type(value).__name__}, and only tensors and plain values can be stored")


def _decode(outline: Any, arrays: Arrays) -> Any:
    """Rebuild the value for which `_encode` returned `outline`."""
    match outline:
        case ["tensor", [name, dtype, shape, strides]]:
            tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype))
            if tensor.numel():
                tensor.copy_(torch.tensor(arrays[name]).view(tensor.dtype).view(shape))
            return tensor
        case ["dict", pairs]:
            return {_decode(key, arrays): _decode(item, arrays) for key, item in pairs}
        case [type_name, items]:
            return _SEQUENCE_TYPES[type_name](_decode(item, arrays) for item in items)
    return outline
