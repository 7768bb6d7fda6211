"""Building, checking and measuring a user's model.

`model.factory` names a function `build(length, dim, **args)`, in a file or an installed module, that returns an
`nn.Module`.
"""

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


def build_user_model(recipe: Recipe) -> nn.Module:
    """Call the function that `model.factory` names, and return its model in the task's dtype."""
    config = recipe.model
    task = recipe.task
    with code_loader.load_function(user_code_at(config, "model.factory")) as build:
        model = build(task.length, task.dim, **config.args)
    if not isinstance(model, nn.Module):
        raise FactoryError(f"model.factory: {config.factory} returned {type(model).__name__}, not an nn.Module")
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.is_complex():
            raise FactoryError(
                f"model.factory: {config.factory} has the complex tensor {name}. "
                "Store it as real pairs, and call torch.view_as_complex in forward"
            )
    return model.to(getattr(torch, task.dtype))


def _example_batch(recipe: Recipe) -> Examples:
    """Draw a few of the task's examples on which to try a model."""
    task = recipe.task
    # The batch size differs from both other dimensions, so that an output with transposed dimensions is noticed.
    batch_size = min({2, 3, 4} - {task.length, task.dim})
    return build_task(task).draw(task.sigma_min, batch_size, seeded_generator(CPU, "example"), "training")


def check_fit(model: nn.Module, recipe: Recipe) -> None:
    """Raise FactoryError unless the model runs on the task in training and evaluation mode, and can learn from it.

    Running a model may change its buffers, so discard it afterwards.
    """
    task = build_task(recipe.task)
    batch = _example_batch(recipe)
    input_shape = tuple(batch.inputs.shape)
    target_shape = tuple(batch.targets.shape)
    subject = f"model.factory: the model from {recipe.model.factory}" if recipe.model.factory else "the built-in model"

    for training in (True, False):
        try:
            outputs = model.train(training)(batch.inputs)
        except Exception as error:
            raise FactoryError(f"{subject} fails on inputs of shape {input_shape}: {describe(error)}") from error

        # Only the paper's loss needs outputs of the targets' shape. A user's loss may take any tensor.
        if not isinstance(outputs, Tensor) or (task.loss_is_rms and outputs.shape != target_shape):
            returned = tuple(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            raise FactoryError(f"{subject} maps the shape {input_shape} to {returned}; it must give {target_shape}")

        scales = task.loss_scales(recipe.training.loss, batch.targets, len(batch))
        if training and not task.loss(outputs, batch.targets, scales).requires_grad:
            raise FactoryError(f"{subject} has no gradient from the loss to any parameter, so it cannot learn")


def forward_flops(model: nn.Module, recipe: Recipe) -> int:
    """Measure the FLOPs of the matrix products and convolutions in the forward pass of one sequence."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    task = recipe.task
    if task.factory:
        # A user's task may have inputs of any shape and dtype.
        inputs = _example_batch(recipe).inputs
    else:
        inputs = torch.ones(2, task.length, task.dim).cumsum(1).to(getattr(torch, task.dtype))

    # The counter cannot see inside the CPU's fused attention kernel, so attention has to use the plain backend.
    with (
        torch.random.fork_rng(devices=[]),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        model.train()(inputs)
    return counter.get_total_flops() // len(inputs)
