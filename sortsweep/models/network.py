"""Building the model that a recipe describes."""

import torch
from torch import Tensor, nn

from sortsweep.config import cost
from sortsweep.config.schema import Model, Recipe
from sortsweep.models import factory, fused, stems_and_heads
from sortsweep.models.cnn import build_cnn
from sortsweep.models.transformer import build_transformer
from sortsweep.tasks.seeding import derive_seed


class Network(nn.Module):
    """(b, n, d) -> (b, n, d). It is told the task's shape and nothing else of it."""

    def __init__(self, config: Model, length: int, dim: int) -> None:
        super().__init__()
        width, self.fusable = config.width, fused.covers(config)
        self.stem = (
            stems_and_heads.mlp(dim, width)
            if config.stem == "mlp"
            else stems_and_heads.Contrast(dim, config.channels, width)
        )
        self.body = build_transformer(config, length) if config.body == "transformer" else build_cnn(config)
        if config.head == "vectors":
            self.head: nn.Module = stems_and_heads.Vectors(width, dim)
        else:
            self.head = (stems_and_heads.Pointer if config.head == "pointer" else stems_and_heads.Rank)(width, length)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.fusable and inputs.is_cpu and torch.compiler.is_compiling():
            return fused.forward(self, inputs)
        return self.head(self.body(self.stem(inputs.transpose(0, 1).contiguous())), inputs)


def build_model(recipe: Recipe) -> nn.Module:
    """Initialised on the CPU from the recipe's seed, so that every device starts from the same weights."""
    task = recipe.task
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed("weights", recipe.seed))
        if recipe.model.factory:
            return factory.build(recipe)
        return Network(recipe.model, task.length, task.dim).to(getattr(torch, task.dtype))


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_step_flops(recipe: Recipe) -> int:
    if not recipe.model.factory:
        return cost.step_flops(recipe)
    model = build_model(recipe)
    shapes = [tuple(weight.shape) for weight in model.parameters() if weight.requires_grad and weight.ndim > 1]
    return cost.step_flops(recipe, factory.forward_flops(model, recipe), shapes)
