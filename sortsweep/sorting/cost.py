"""The parameters, FLOPs and memory of the built-in models, found by arithmetic and without torch.

In the formulas, n is the length of a sequence and d the size of a vector. A multiply-add counts as two FLOPs.
"""

from sortsweep.sorting.schema import SortingRecipe
from sortsweep.trainer.optimiser_cost import Shape, optimizer_flops

MLP_WIDTH = 32
"""The hidden size of the `mlp` stem and the `vectors` head."""
KERNEL = 5
"""The size of the CNN's kernels."""
DILATIONS = (1, 2, 4, 8, 16)
"""The dilation of each block in one cycle of the CNN."""
MAP_SIDE = 40
"""The number of points along each side of a heatmap."""


def _linear_layers(recipe: SortingRecipe) -> list[tuple[int, int, bool]]:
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


def parameters(recipe: SortingRecipe) -> int:
    model = recipe.model
    linear = sum((inputs + has_bias) * outputs for inputs, outputs, has_bias in _linear_layers(recipe))
    if model.body == "transformer":
        layer_norms = 2 * 2 * model.width  # Two LayerNorms, each with a weight and a bias.
        return linear + model.layers * layer_norms
    channels = model.width // 2
    convolutions = len(DILATIONS) * (KERNEL * channels + 1) * channels
    layer_norms = (len(DILATIONS) - 1) * 2 * channels  # The first block of a cycle has none.
    return linear + model.layers * (convolutions + layer_norms)


def forward_flops(recipe: SortingRecipe) -> int:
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


def weight_shapes(recipe: SortingRecipe) -> list[Shape]:
    """Return the shapes of the parameters that have two dimensions or more."""
    model = recipe.model
    shapes: list[Shape] = [(outputs, inputs) for inputs, outputs, _ in _linear_layers(recipe)]
    if model.body == "cnn":
        channels = model.width // 2
        shapes += [(channels, channels, KERNEL)] * len(DILATIONS) * model.layers
    return shapes


def step_flops(recipe: SortingRecipe) -> int:
    """Return the FLOPs of one training step. The backward pass counts as two forward passes."""
    forward = recipe.training.batch_size * forward_flops(recipe)
    return 3 * forward + optimizer_flops(recipe.training, weight_shapes(recipe))


def item_bytes(recipe: SortingRecipe) -> int:
    """Return the size of one number in the recipe's dtype."""
    return 8 if recipe.task.dtype == "float64" else 4


def activation_bytes(recipe: SortingRecipe) -> int:
    """Return roughly what one sequence's forward pass keeps for the backward pass."""
    model = recipe.model
    n = recipe.task.length
    values = n * sum(inputs + outputs for inputs, outputs, _ in _linear_layers(recipe)) + 4 * n * n
    if model.body == "transformer":
        values += model.layers * n * (2 * model.width + 2 * model.heads * n)
    return values * item_bytes(recipe)


def memory_needs(recipe: SortingRecipe) -> dict[str, int]:
    """Return the rough bytes that a training needs, by the key that drives each part."""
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
