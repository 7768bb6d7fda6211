"""Building the model that a recipe describes, and counting its parameters and FLOPs."""

import torch
from torch import Tensor, nn

from sortsweep.config import cost
from sortsweep.config.schema import Model, Recipe
from sortsweep.models import factory, fused
from sortsweep.models.cnn import build_cnn
from sortsweep.models.stems_and_heads import build_head, build_stem
from sortsweep.models.transformer import build_transformer
from sortsweep.tasks.seeding import derive_seed


class Network(nn.Module):
    """A built-in model, which maps sequences (b, n, d) to their predicted sorted form (b, n, d).

    The network is given only the task's length and dimension, so it cannot know the hidden direction.
    """

    def __init__(self, config: Model, length: int, dim: int) -> None:
        super().__init__()
        self.has_fused_forward = fused.supports(config)
        self.stem = build_stem(config, dim)
        self.body = build_transformer(config, length) if config.body == "transformer" else build_cnn(config)
        self.head = build_head(config, length, dim)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.has_fused_forward and inputs.is_cpu and torch.compiler.is_compiling():
            return fused.forward(self, inputs)
        x = inputs.transpose(0, 1).contiguous()  # (n, b, d)
        x = self.stem(x)  # (n, b, width)
        x = self.body(x)  # (n, b, width)
        return self.head(x, inputs)  # (b, n, d)


def build_model(recipe: Recipe) -> nn.Module:
    """Build the recipe's untrained model, which is either built in or comes from `model.factory`.

    The weights are drawn on the CPU from the recipe's seed, so that every device starts from the same weights. The
    caller's random state is left as it was.
    """
    task = recipe.task
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed("weights", recipe.seed))
        if recipe.model.factory:
            return factory.build_user_model(recipe)
        network = Network(recipe.model, task.length, task.dim)
        return network.to(getattr(torch, task.dtype))


def count_parameters(model: nn.Module) -> int:
    """Count the elements of all the model's parameters, including frozen ones."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_step_flops(recipe: Recipe) -> int:
    """Count the FLOPs of one training step.

    A built-in model's count follows from the recipe by arithmetic. A user's model has to be built and run once.
    """
    if not recipe.model.factory:
        return cost.step_flops(recipe)
    model = build_model(recipe)
    # The work of an optimiser that preconditions the weight matrices depends on their shapes.
    matrix_shapes = [tuple(weight.shape) for weight in model.parameters() if weight.requires_grad and weight.ndim > 1]
    return cost.step_flops(recipe, factory.forward_flops(model, recipe), matrix_shapes)
