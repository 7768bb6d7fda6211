"""A user's own model: `build(length, dim, **args)` from a file or an installed module."""

import importlib
import sys
from types import ModuleType

import torch
from torch import Tensor, nn

from sortsweep.config.factory import split
from sortsweep.config.schema import Model, Recipe
from sortsweep.errors import BadInput, describe
from sortsweep.files import digest


class FactoryError(BadInput):
    """The factory does not give a model that maps (b, n, d) to (b, n, d)."""


def _load(config: Model, place: str) -> ModuleType:
    if config.source is None:
        return importlib.import_module(place)
    name = f"sortsweep_factory_{digest(config.source)}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up while it runs
        try:
            with torch.random.fork_rng(devices=[]):  # the first build must draw what later ones draw
                exec(compile(config.source, place, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def build(recipe: Recipe) -> nn.Module:
    config, task = recipe.model, recipe.task
    place, function = split(config.factory or "")
    try:
        model = getattr(_load(config, place), function)(task.length, task.dim, **config.args)
    except Exception as error:
        raise FactoryError(f"model.factory: {config.factory} raised {describe(error)}") from error
    if not isinstance(model, nn.Module):
        raise FactoryError(f"model.factory: {config.factory} returned {type(model).__name__}, not an nn.Module")
    return model.to(getattr(torch, task.dtype))


def _example(recipe: Recipe) -> Tensor:
    task = recipe.task
    size = next(size for size in (2, 3, 4) if size not in (task.length, task.dim))  # so that a transpose shows
    return torch.randn(size, task.length, task.dim, generator=torch.Generator()).to(getattr(torch, task.dtype))


def check_shapes(model: nn.Module, recipe: Recipe) -> None:
    """Run the model in both modes; it should be discarded afterwards."""
    name, inputs = f"model.factory: the model from {recipe.model.factory}", _example(recipe)
    for training in (True, False):
        try:
            outputs = model.train(training)(inputs)
        except Exception as error:
            raise FactoryError(f"{name} fails on inputs of {tuple(inputs.shape)}: {describe(error)}") from error
        if not isinstance(outputs, Tensor) or outputs.shape != inputs.shape:
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            raise FactoryError(f"{name} maps the shape {tuple(inputs.shape)} to {found}; it must keep (b, n, d)")
        if training and not outputs.requires_grad:
            raise FactoryError(f"{name} has no gradient from its output to any parameter, so it cannot learn")


def forward_flops(model: nn.Module, recipe: Recipe) -> int:
    """Of the matrix products and convolutions for one sequence."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    inputs = _example(recipe)
    # The counter does not see inside the CPU's fused attention.
    with (
        torch.random.fork_rng(devices=[]),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        model.train()(inputs)
    return counter.get_total_flops() // len(inputs)
