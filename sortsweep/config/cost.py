"""Parameters, FLOPs and memory of the built-in models, by arithmetic alone."""

import math
from collections.abc import Sequence

from sortsweep.config.schedule import total_steps
from sortsweep.config.schema import Recipe, Training

MLP_WIDTH = 32
KERNEL = 5
DILATIONS = (1, 2, 4, 8, 16)
MAP_SIDE = 40
SOAP_DEFAULTS = {"precondition_frequency": 10, "max_precondition_dim": 4096}

Shape = tuple[int, ...]


def _linear_layers(recipe: Recipe) -> list[tuple[int, int, bool]]:
    """(inputs, outputs, bias) of every layer that acts on each element alone."""
    model, n, d, width = recipe.model, recipe.task.length, recipe.task.dim, recipe.model.width
    stem = {
        "mlp": [(d, MLP_WIDTH, True), (MLP_WIDTH, width, True)],
        "contrast": [(d, model.channels, False), (model.channels, width, True)],
    }[model.stem]
    layer = {
        "transformer": [
            *[(width, width, False)] * 3,
            (width, model.ff_width, True),
            (model.ff_width, width, True),
        ],
        "cnn": [(width, width // 2, True), (width // 2, width, True)] * len(DILATIONS),
    }[model.body]
    head = {
        "vectors": [(width, MLP_WIDTH, True), (MLP_WIDTH, d, True)],
        "pointer": [(width, n, True)],
        "rank": [(width, 1, True)],
    }[model.head]
    return stem + layer * model.layers + head


def parameters(recipe: Recipe) -> int:
    model, half = recipe.model, recipe.model.width // 2
    count = sum((inputs + bias) * outputs for inputs, outputs, bias in _linear_layers(recipe))
    if model.body == "transformer":
        return count + model.layers * 4 * model.width  # two LayerNorms
    convolutions = len(DILATIONS) * (KERNEL * half + 1) * half
    return count + model.layers * (convolutions + (len(DILATIONS) - 1) * 2 * half)


def forward_flops(recipe: Recipe) -> int:
    """Of the matrix products for one sequence. Convolution taps that see padding are not counted."""
    model, n = recipe.model, recipe.task.length
    products = n * sum(inputs * outputs for inputs, outputs, _ in _linear_layers(recipe))
    if model.body == "transformer":
        products += model.layers * 2 * n * n * model.width
    else:
        offsets = [(tap - KERNEL // 2) * dilation for tap in range(KERNEL) for dilation in DILATIONS]
        products += model.layers * sum(max(n - abs(offset), 0) for offset in offsets) * (model.width // 2) ** 2
    if model.head != "vectors":
        products += n * n * recipe.task.dim
    return 2 * products


def weight_shapes(recipe: Recipe) -> list[Shape]:
    """Of the parameters with two dimensions or more."""
    model, half = recipe.model, recipe.model.width // 2
    convolutions = [(half, half, KERNEL)] * len(DILATIONS) * model.layers if model.body == "cnn" else []
    return [*((outputs, inputs) for inputs, outputs, _ in _linear_layers(recipe)), *convolutions]


def optimizer_flops(training: Training, shapes: Sequence[Shape]) -> int:
    """Of the matrix products in one update. Adam has none, and those of a named class are not known."""
    products = 0.0
    for shape in shapes:
        size = math.prod(shape)
        if training.optimizer == "soap":
            # For each side: three rotations and the covariance; now and then a product and a QR.
            settings = SOAP_DEFAULTS | training.optimizer_args
            sides = [side for side in shape if side <= settings["max_precondition_dim"]]
            products += sum(4 * size * side + 7 / 3 * side**3 / settings["precondition_frequency"] for side in sides)
        elif training.optimizer == "muon":
            short = min(shape[0], size // shape[0])
            products += training.optimizer_args.get("ns_steps", 5) * (2 * size * short + short**3)
    return round(2 * products)


def step_flops(recipe: Recipe, forward: int | None = None, shapes: Sequence[Shape] | None = None) -> int:
    """The backward pass counts as two forward passes. A factory's model brings its own `forward` and `shapes`."""
    passes = 3 * recipe.training.batch_size * (forward_flops(recipe) if forward is None else forward)
    return passes + optimizer_flops(recipe.training, weight_shapes(recipe) if shapes is None else shapes)


def schedule_flops(recipe: Recipe) -> int | None:
    """None for a factory's model, which has to be built to be counted."""
    return None if recipe.model.factory else total_steps(recipe) * step_flops(recipe)


def is_small(recipe: Recipe) -> bool:
    """Whether a step is too short for threads to help, or to fill a GPU. A factory's model counts as large."""
    return recipe.model.factory is None and step_flops(recipe) < 1e9


def item_bytes(recipe: Recipe) -> int:
    return 8 if recipe.task.dtype == "float64" else 4


def activation_bytes(recipe: Recipe) -> int:
    """Roughly what one sequence's forward pass keeps for the backward pass."""
    model, n = recipe.model, recipe.task.length
    values = n * sum(inputs + outputs for inputs, outputs, _ in _linear_layers(recipe)) + 4 * n * n
    if model.body == "transformer":
        values += model.layers * n * (2 * model.width + 2 * model.heads * n)
    return values * item_bytes(recipe)


def memory_needs(recipe: Recipe) -> dict[str, int]:
    """Rough bytes, by the key that drives each part."""
    training, evaluation = recipe.training, recipe.evaluation
    sequence = 2 * recipe.task.length * recipe.task.dim * item_bytes(recipe)  # with its target
    built_in = recipe.model.factory is None
    copies = 12 if training.optimizer == "soap" else 6  # of each weight, with its gradient and the optimiser's state
    return {
        "training.sequences": training.reuse_data * training.sequences * sequence,
        "training.batch_size": training.batch_size * (4 * sequence + built_in * activation_bytes(recipe)),
        "model.width": built_in * copies * parameters(recipe) * item_bytes(recipe),
        "evaluation.validation": 4 * evaluation.validation * sequence,
        "evaluation.test": 4 * evaluation.test * sequence,
        "evaluation.per_pixel": 4 * MAP_SIDE**2 * evaluation.per_pixel * sequence,
    }
