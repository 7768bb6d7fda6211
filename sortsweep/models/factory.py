"""A user's own model: `build(length, dim, **args)` from a file or an installed module."""

import torch
from torch import Tensor, nn

from sortsweep.config.schema import Recipe
from sortsweep.config.user_code import user_code_at
from sortsweep.errors import describe
from sortsweep.tasks import code_loader
from sortsweep.tasks.base import Examples
from sortsweep.tasks.build import build_task
from sortsweep.tasks.code_loader import FactoryError
from sortsweep.tasks.seeding import CPU, seeded_generator


def build(recipe: Recipe) -> nn.Module:
    config, task = recipe.model, recipe.task
    with code_loader.load_function(user_code_at(config, "model.factory")) as function:
        model = function(task.length, task.dim, **config.args)
    if not isinstance(model, nn.Module):
        raise FactoryError(f"model.factory: {config.factory} returned {type(model).__name__}, not an nn.Module")
    if found := [name for name, tensor in [*model.named_parameters(), *model.named_buffers()] if tensor.is_complex()]:
        fix = "Keep it as real pairs, and call torch.view_as_complex in forward"
        raise FactoryError(f"model.factory: {config.factory} has the complex tensor {found[0]}. {fix}")
    return model.to(getattr(torch, task.dtype))


def _example(recipe: Recipe) -> Examples:
    task = recipe.task
    size = next(size for size in (2, 3, 4) if size not in (task.length, task.dim))  # so that a transpose shows
    return build_task(task).draw(task.sigma_min, size, seeded_generator(CPU, "example"), "training")


def check_fit(model: nn.Module, recipe: Recipe) -> None:
    """Run the model on the task in both modes; it should be discarded afterwards."""
    task, example = build_task(recipe.task), _example(recipe)
    name = f"model.factory: the model from {recipe.model.factory}" if recipe.model.factory else "the built-in model"
    for training in (True, False):
        try:
            outputs = model.train(training)(example.inputs)
        except Exception as error:
            raise FactoryError(f"{name} fails on inputs of {tuple(example.inputs.shape)}: {describe(error)}") from error
        if not isinstance(outputs, Tensor) or (task.loss_is_rms and outputs.shape != example.targets.shape):
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            shapes = f"{tuple(example.inputs.shape)} to {found}; it must give {tuple(example.targets.shape)}"
            raise FactoryError(f"{name} maps the shape {shapes}")
        scales = task.loss_scales(recipe.training.loss, example.targets, len(example))
        if training and not task.loss(outputs, example.targets, scales).requires_grad:
            raise FactoryError(f"{name} has no gradient from the loss to any parameter, so it cannot learn")


def forward_flops(model: nn.Module, recipe: Recipe) -> int:
    """Of the matrix products and convolutions for one sequence."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    task = recipe.task
    inputs = (
        _example(recipe).inputs
        if task.factory
        else torch.ones(2, task.length, task.dim).cumsum(1).to(getattr(torch, task.dtype))
    )
    # The counter does not see inside the CPU's fused attention.
    with (
        torch.random.fork_rng(devices=[]),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        model.train()(inputs)
    return counter.get_total_flops() // len(inputs)
