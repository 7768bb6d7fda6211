"""The parameters, FLOPs and memory of the built-in models, found by arithmetic and without torch.

In the formulas, n is the length of a sequence and d the size of a vector. A multiply-add counts as two FLOPs.
"""

import math
from collections.abc import Sequence

from sortsweep.config.schedule import total_steps
from sortsweep.config.schema import Recipe, Training

MLP_WIDTH = 32
"""The hidden size of the `mlp` stem and the `vectors` head."""
KERNEL = 5
"""The size of the CNN's kernels."""
DILATIONS = (1, 2, 4, 8, 16)
"""The dilation of each block in one cycle of the CNN."""
MAP_SIDE = 40
"""The number of points along each side of a heatmap."""
SOAP_DEFAULTS = {"precondition_frequency": 10, "max_precondition_dim": 4096}

Shape = tuple[int, ...]


def _linear_layers(recipe: Recipe) -> list[tuple[int, int, bool]]:
    """Return (inputs, outputs, has a bias) for every layer that acts on each element of a sequence alone."""
    model = recipe.model
    width = model.width
    n = recipe.task.length
    d = recipe.task.dim

    stems = {
        "mlp": [(d, MLP_WIDTH, True), (MLP_WIDTH, width, True)],
        "contrast": [(d, model.channels, False), (model.channels, width, True)],
    }
    query_key_value = [(width, width, False)] * 3
    feed_forward = [(width, model.ff_width, True), (model.ff_width, width, True)]
    cnn_block = [(width, width // 2, True), (width // 2, width, True)]
    body_layers = {
        "transformer": query_key_value + feed_forward,
        "cnn": cnn_block * len(DILATIONS),
    }
    heads = {
        "vectors": [(width, MLP_WIDTH, True), (MLP_WIDTH, d, True)],
        "pointer": [(width, n, True)],
        "rank": [(width, 1, True)],
    }
    return stems[model.stem] + body_layers[model.body] * model.layers + heads[model.head]


def parameters(recipe: Recipe) -> int:
    model = recipe.model
    linear = sum((inputs + has_bias) * outputs for inputs, outputs, has_bias in _linear_layers(recipe))
    if model.body == "transformer":
        layer_norms = 2 * 2 * model.width  # Two LayerNorms, each with a weight and a bias.
        return linear + model.layers * layer_norms
    channels = model.width // 2
    convolutions = len(DILATIONS) * (KERNEL * channels + 1) * channels
    layer_norms = (len(DILATIONS) - 1) * 2 * channels  # The first block of a cycle has none.
    return linear + model.layers * (convolutions + layer_norms)


def forward_flops(recipe: Recipe) -> int:
    """Return the FLOPs of the matrix products for one sequence. Convolution taps that see padding are not counted."""
    model = recipe.model
    n = recipe.task.length
    multiply_adds = n * sum(inputs * outputs for inputs, outputs, _ in _linear_layers(recipe))
    if model.body == "transformer":
        # Attention has two products: queries with keys, and weights with values.
        multiply_adds += model.layers * 2 * n * n * model.width
    else:
        offsets = [(tap - KERNEL // 2) * dilation for tap in range(KERNEL) for dilation in DILATIONS]
        taps_within_sequence = sum(max(n - abs(offset), 0) for offset in offsets)
        multiply_adds += model.layers * taps_within_sequence * (model.width // 2) ** 2
    if model.head != "vectors":
        # These heads mix the input vectors.
        multiply_adds += n * n * recipe.task.dim
    return 2 * multiply_adds


def weight_shapes(recipe: Recipe) -> list[Shape]:
    """Return the shapes of the parameters that have two dimensions or more."""
    model = recipe.model
    shapes: list[Shape] = [(outputs, inputs) for inputs, outputs, _ in _linear_layers(recipe)]
    if model.body == "cnn":
        channels = model.width // 2
        shapes += [(channels, channels, KERNEL)] * len(DILATIONS) * model.layers
    return shapes


def optimizer_flops(training: Training, shapes: Sequence[Shape]) -> int:
    """Return the FLOPs of the matrix products in one update. Adam has none, and those of a user's class are unknown."""
    multiply_adds = 0.0
    for shape in shapes:
        size = math.prod(shape)
        if training.optimizer == "soap":
            settings = SOAP_DEFAULTS | training.optimizer_args
            frequency = settings["precondition_frequency"]
            sides = [side for side in shape if side <= settings["max_precondition_dim"]]
            # Each side takes three rotations and the covariance, and every `frequency` steps a product and a QR.
            multiply_adds += sum(4 * size * side + 7 / 3 * side**3 / frequency for side in sides)
        elif training.optimizer == "muon":
            short_side = min(shape[0], size // shape[0])
            newton_schulz_steps = training.optimizer_args.get("ns_steps", 5)
            multiply_adds += newton_schulz_steps * (2 * size * short_side + short_side**3)
    return round(2 * multiply_adds)


def step_flops(recipe: Recipe, forward: int | None = None, shapes: Sequence[Shape] | None = None) -> int:
    """Return the FLOPs of one training step. The backward pass counts as two forward passes.

    For a factory's model, pass the measured FLOPs of one sequence as `forward`, and its weights' `shapes`.
    """
    if forward is None:
        forward = forward_flops(recipe)
    if shapes is None:
        shapes = weight_shapes(recipe)
    return 3 * recipe.training.batch_size * forward + optimizer_flops(recipe.training, shapes)


def schedule_flops(recipe: Recipe) -> int | None:
    """Return the FLOPs of a whole training, or None for a factory's model, which has to be built to be counted."""
    return None if recipe.model.factory else built_in_flops(recipe)


def built_in_flops(recipe: Recipe) -> int:
    """Return the FLOPs of a whole training of a built-in model."""
    return total_steps(recipe) * step_flops(recipe)


def is_small(recipe: Recipe) -> bool:
    """Return whether a step is too short for threads to help, or to fill a GPU. A factory's model counts as large."""
    return recipe.model.factory is None and step_flops(recipe) < 1e9


def item_bytes(recipe: Recipe) -> int:
    """Return the size of one number in the recipe's dtype."""
    return 8 if recipe.task.dtype == "float64" else 4


def activation_bytes(recipe: Recipe) -> int:
    """Return roughly what one sequence's forward pass keeps for the backward pass."""
    model = recipe.model
    n = recipe.task.length
    values = n * sum(inputs + outputs for inputs, outputs, _ in _linear_layers(recipe)) + 4 * n * n
    if model.body == "transformer":
        values += model.layers * n * (2 * model.width + 2 * model.heads * n)
    return values * item_bytes(recipe)


def memory_needs(recipe: Recipe) -> dict[str, int]:
    """Return the rough bytes that a training needs, by the key that drives each part."""
    if recipe.task.dials:
        return {}  # The sizes of such a task's examples and of its model are known only to the user's code.
    training = recipe.training
    evaluation = recipe.evaluation
    sequence_bytes = 2 * recipe.task.length * recipe.task.dim * item_bytes(recipe)  # A sequence and its target.

    # The size of a factory's model is not known.
    activations = 0
    weights = 0
    if recipe.model.factory is None:
        activations = activation_bytes(recipe)
        copies = 12 if training.optimizer == "soap" else 6  # Each weight has a gradient and the optimiser's state.
        weights = copies * parameters(recipe) * item_bytes(recipe)

    return {
        "training.sequences": training.sequences * sequence_bytes if training.reuse_data else 0,
        "training.batch_size": training.batch_size * (4 * sequence_bytes + activations),
        "model.width": weights,
        "evaluation.validation": 4 * evaluation.validation * sequence_bytes,
        "evaluation.test": 4 * evaluation.test * sequence_bytes,
        "evaluation.per_pixel": 4 * MAP_SIDE**2 * evaluation.per_pixel * sequence_bytes,
    }
