"""Building the model that a recipe describes, and counting its parameters."""

import torch
from torch import Tensor, nn

from sortsweep.config.schema import Model, Recipe
from sortsweep.models import factory, fused
from sortsweep.models.cnn import build_cnn
from sortsweep.models.stems_and_heads import build_head, build_stem
from sortsweep.models.transformer import build_transformer
from sortsweep.tasks.seeding import derive_seed, seeded_globals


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


def build_model(recipe: Recipe, materialise: bool = True) -> nn.Module:
    """Build the recipe's untrained model, which is either built in or comes from `model.factory`.

    The weights are drawn on the CPU from the recipe's seed, so that every device starts from the same weights. The
    caller's random state is left as it was.

    Lazy layers get their shapes from a batch of the task. A caller that is about to load weights into them passes
    `materialise=False`, and the task is then not run.
    """
    task = recipe.task
    with seeded_globals(derive_seed("weights", recipe.seed)):
        if not recipe.model.factory:
            return Network(recipe.model, task.length, task.dim).to(getattr(torch, task.dtype))
        model = factory.build_user_model(recipe)
        if materialise:
            factory.materialise(model, recipe)
        return model


def count_parameters(model: nn.Module) -> int:
    """Count the elements of all the model's parameters, including frozen ones."""
    return sum(parameter.numel() for parameter in model.parameters())
