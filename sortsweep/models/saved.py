"""Saving a trained model, loading it again, and predicting with it.

A saved model is a safetensors file whose metadata holds the recipe and a checksum. Nothing is unpickled, and code that
the recipe contains runs only if the caller allows it.
"""

import hashlib
import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sortsweep.config import checks, file_refs
from sortsweep.config.embed_sources import MODEL_FILE
from sortsweep.config.schema import Model, Recipe
from sortsweep.errors import BadInput, describe
from sortsweep.models.network import build_model
from sortsweep.tasks import batches, installed_code
from sortsweep.tasks.base import Examples
from sortsweep.tasks.build import build_task
from sortsweep.tasks.prediction import ChunkedModel, without_gradients
from sortsweep.utils import files

Weights = dict[str, Tensor]

_MIN_LENGTH = 2
_MAX_LENGTH = 4096
_TASK_FORWARD = "task_forward"
"""A file has this entry in its metadata if the task's `forward` says how the model is called."""


class SavedModel(nn.Module):
    """A trained network in evaluation mode, with the recipe that it was trained from.

    Call it as you would call the network, or use `predict` for NumPy arrays. For the sorting task, both take a batch
    (b, n, d) or a single sequence (n, d).
    """

    def __init__(self, network: nn.Module, recipe: Recipe, uses_task_forward: bool = False) -> None:
        super().__init__()
        self.network = network
        self.recipe = recipe
        self.uses_task_forward = uses_task_forward
        # If both the model and the task are the user's, the inputs may have any shape and dtype.
        self.takes_vectors = not (recipe.model.factory and recipe.task.factory)
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.recipe.model.factory and not torch.is_grad_enabled():
            # The network may need gradients within its forward pass.
            return without_gradients(lambda copies: self._call_network(*copies[0], **copies[1]), (args, kwargs))
        return self._call_network(*args, **kwargs)

    def _call_network(self, *args: Any, **kwargs: Any) -> Any:
        if not self.takes_vectors:
            return self.network(*args, **kwargs)
        inputs = args[0] if args else kwargs["inputs"]
        if inputs.ndim == 2:
            return self.network(inputs[None])[0]  # (n, d)
        return self.network(inputs)  # (b, n, d)

    def for_length(self, length: int) -> "SavedModel":
        """Return a model with the same weights for sequences of another length.

        Raises BadInput if the shape of any weight depends on the length, as in the `pointer` head.
        """
        task = self.recipe.task
        weight = next(self.parameters())
        if length == task.length:
            return self
        resized_task = task.model_copy(update={"length": length})
        recipe = self.recipe.model_copy(update={"task": resized_task})
        try:
            if not _MIN_LENGTH <= length <= _MAX_LENGTH:
                raise ValueError(f"the length must be from {_MIN_LENGTH} to {_MAX_LENGTH}")
            network = build_model(recipe, materialise=False)
            _load_weights(network, self.network.state_dict())
            network = network.to(weight.device, weight.dtype).eval()
            if self.takes_vectors:
                # A user's model may assume a length in its forward pass, which only running it can show.
                without_gradients(network, weight.new_zeros(1, length, task.dim))
        except Exception as error:
            raise BadInput(
                f"this model was built for sequences of {task.length}, and cannot take {length} ({describe(error)})"
            ) from error
        return SavedModel(network, recipe, self.uses_task_forward)

    def for_array(self, array: np.ndarray, name: object) -> "SavedModel":
        """Check an array's dtype and shape, and return a model for its length. Error messages call it `name`."""
        n = self.recipe.task.length
        d = self.recipe.task.dim
        if array.dtype.kind not in "fiu":
            raise BadInput(f"{name} holds {array.dtype} values, not real numbers")
        sequence_ndims = (2, 3) if self.takes_vectors else (3,)
        if array.ndim in sequence_ndims and array.shape[-1] == d:
            return self.for_length(array.shape[-2])
        if self.takes_vectors or array.ndim == 0:
            raise BadInput(f"{name} has the shape {array.shape}, but this model sorts (b, {n}, {d}) or ({n}, {d})")
        return self

    def is_single(self, array: np.ndarray) -> bool:
        """Return whether the array is one sequence without a batch dimension."""
        task = self.recipe.task
        return array.ndim == 2 and (self.takes_vectors or array.shape == (task.length, task.dim))

    def predict(
        self, array: Any, name: object = "the array", first: int = 0, warn: Callable[[str], None] = warnings.warn
    ) -> Any:
        """Return the model's prediction for an array of shape (b, n, d) or (n, d).

        The model of a user's task takes a batch of inputs like those of its training, such as a dict of arrays. The
        outputs keep their structure too, with arrays in place of tensors. If the task has a method `forward`, the task
        is built in order to call it.

        Args:
            array: The sequences. Their length may differ from the training's if no weight depends on it.
            name: What to call the array in messages.
            first: The index that messages give to the first sequence, for an array that is part of a larger one.
            warn: The function that receives a warning if the values have to be rounded to the model's dtype.
        """
        is_structured = isinstance(array, Mapping | tuple) or is_dataclass(array)
        if self.recipe.task.dials or (is_structured and not self.takes_vectors):
            return self.predict_batch(array)
        array = np.asarray(array)
        model = self.for_array(array, name)
        is_single = self.is_single(array)
        sequences = array[None] if is_single else array

        inputs = self._to_input_dtype(sequences)
        _require_finite(inputs, name, first)
        if sequences.dtype.itemsize >= inputs.dtype.itemsize and (inputs != sequences).any():
            warn(
                f"{name} is {sequences.dtype} and the model {inputs.dtype}, so values are rounded to 7 digits, and "
                "vectors that differ by less cannot be told apart. For those, train with task.dtype: float64"
            )
        if len(inputs) == 0:
            return inputs

        outputs = model.predict_batch(inputs)
        return batches.map_leaves(_first_row, outputs) if is_single else outputs

    def predict_batch(self, inputs: Any) -> Any:
        """Run the network on a batch of any size and structure, and return its outputs with arrays for tensors."""
        weight = next(self.parameters())
        inputs = batches.as_tensors(inputs, weight.dtype)
        count = batches.row_count(inputs)
        # Only a user's task says how many examples a batch holds, so a batch whose tensors disagree is not sliced.
        examples = Examples(inputs, None, count, can_be_sliced=count > 1 and batches.has_rows(inputs, count))

        forward: Callable[[Any], Any] = self.network
        if self.uses_task_forward:
            forward = partial(build_task(self.recipe.task).forward, self.network)
        (predicted,) = ChunkedModel(self.recipe, forward, weight.device).pieces(examples, may_be_large=True)
        return batches.map_tensors(lambda tensor: tensor.cpu().numpy(), predicted.outputs)

    def _to_input_dtype(self, array: np.ndarray) -> np.ndarray:
        """Copy an array to the task's dtype. Integers stay integers if the inputs may be something like token ids."""
        dtype = self.recipe.task.dtype if self.takes_vectors or array.dtype.kind == "f" else np.int64
        # A value that overflows becomes infinite, which `_require_finite` reports with its position.
        with np.errstate(over="ignore"):
            return array.astype(dtype, order="C")


def _first_row(leaf: Any) -> Any:
    return leaf[0] if isinstance(leaf, np.ndarray) and leaf.ndim > 0 else leaf


def _require_finite(inputs: np.ndarray, name: object, first_index: int) -> None:
    """Raise BadInput with the position of the first value that is NaN or infinite."""
    is_finite = np.isfinite(inputs)
    if is_finite.all():
        return
    index = tuple(np.argwhere(~is_finite)[0])
    problem = "NaN" if np.isnan(inputs[index]) else f"a value too large for {inputs.dtype}"
    position = f"sequence {first_index + index[0]}"
    if len(index) == 3:
        position += f", vector {index[1]}, component {index[2]}"
    raise BadInput(f"{name} holds {problem} in {position}")


def save_model(path: Path, model: nn.Module, recipe: Recipe) -> None:
    """Write the model's weights and its recipe to a safetensors file."""
    # safetensors refuses tensors that share memory or are not contiguous.
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    recipe_json = json.dumps(recipe.to_dict())
    metadata = {
        "sortsweep_format": str(files.FORMAT),
        "recipe": recipe_json,
        "sha256": _checksum(weights, recipe_json),
    }
    if recipe.task.factory and build_task(recipe.task).has_forward:
        metadata[_TASK_FORWARD] = "true"
    files.write(path, safetensors.torch.save(weights, metadata))


def read_model(path: Path, allow_factory: bool = False) -> SavedModel:
    """Load a saved model on the CPU, from its file or from the folder of its training.

    A model from `model.factory` is built by running code from the file, which needs `allow_factory`.
    """
    path = model_file(path)
    if not path.is_file():
        raise BadInput(f"there is no model at {path}. `sortsweep train` prints where it saves one")
    weights, recipe, uses_task_forward = _read_file(path)
    conflicts = checks.conflicts(recipe)
    if conflicts:
        raise BadInput(f"{path} holds a recipe that cannot be built: {conflicts[0]}")
    require_trust(path, recipe.model.factory, allow_factory)
    if uses_task_forward:
        require_trust(path, recipe.task.factory, allow_factory)
    installed_code.forget_edited()
    try:
        network = build_model(recipe, materialise=False)
        _load_weights(network, weights)
        return SavedModel(network, recipe, uses_task_forward)
    except ValueError as error:
        raise BadInput(f"the weights in {path} do not fit its recipe: {error}") from error


def initial_model(recipe: Recipe) -> nn.Module:
    """Build the model from which a training starts: an untrained one, or one with the weights of `model.init`.

    Only the weights are taken from the `model.init` file. Any code in its recipe is never run.
    """
    installed_code.forget_edited()
    network = build_model(recipe)
    init_file = file_refs.referenced_files(recipe).get("model.init")
    if init_file is None:
        return network
    weights, saved_recipe, _ = _read_file(file_refs.locate(init_file, "model.init"))
    try:
        _require_same_transformer_settings(saved_recipe.model, recipe.model)
        _load_weights(network, weights)
    except ValueError as error:
        raise BadInput(
            f"model.init: {init_file.path} does not fit this model: {error}. "
            "Use the `model` keys that it was trained with"
        ) from None
    return network


def model_file(path: Path) -> Path:
    """Return the path of a model's file, given either that file or the folder of its training."""
    return path / MODEL_FILE if path.is_dir() else path


def require_trust(path: object, code: str | None, allow_factory: bool) -> None:
    """Raise BadInput if the saved model at `path` needs to run the factory `code`, and the user has not allowed it."""
    if code and not allow_factory:
        raise BadInput(
            f"{path} needs to run the Python code that it contains, {code}. "
            "If you trust it, pass --allow-factory (in Python, allow_factory=True)"
        )


def _checksum(weights: Weights, recipe_json: str) -> str:
    """Hash the recipe, and the name, dtype, shape and bytes of every weight."""
    checksum = hashlib.sha256(recipe_json.encode())
    for name, tensor in sorted(weights.items()):
        checksum.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel() > 0:
            checksum.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return checksum.hexdigest()


def _read_file(path: Path) -> tuple[Weights, Recipe, bool]:
    """Read and verify a model's file. Return its weights, its recipe, and whether its task has a `forward`."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (the file is not a dict)
        files.require_format(int(metadata.pop("sortsweep_format")), path)
        recipe_json = metadata.pop("recipe")
        # Version 0.1 wrote only those two entries. Any further entry means that there must be a checksum, so damage to
        # the name `sha256` cannot switch the check off.
        if metadata and metadata.get("sha256") != _checksum(weights, recipe_json):
            raise ValueError("its checksum does not match")
        recipe = Recipe.model_validate_json(recipe_json)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise BadInput(
            f"{path} is damaged, or is not a sortsweep model ({describe(error)}). "
            "Restore it from a copy, or run its `sortsweep train` again"
        ) from error
    return weights, recipe, _TASK_FORWARD in metadata


def _load_weights(network: nn.Module, weights: Weights) -> None:
    """Load weights into a network, or raise a ValueError that names the first weight that does not fit."""
    saved_shapes = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    # A lazy layer takes the shape of the weight that it is given.
    needed_shapes = {
        name: saved_shapes.get(name, "lazy") if is_lazy(tensor) else tuple(tensor.shape)
        for name, tensor in network.state_dict(keep_vars=True).items()
    }
    for name in needed_shapes | saved_shapes:
        saved = saved_shapes.get(name, "missing")
        needed = needed_shapes.get(name, "unused")
        if saved != needed:
            raise ValueError(f"the weight {name} is {saved}, and would be {needed}")
    network.load_state_dict(weights)


def _require_same_transformer_settings(saved: Model, wanted: Model) -> None:
    """Compare the number of heads and the place of the norms, since the shape of no weight shows them."""
    if wanted.factory or wanted.body == "cnn":
        return
    for key in ("heads", "norm"):
        saved_value = getattr(saved, key)
        if saved_value != getattr(wanted, key):
            raise ValueError(f"its model.{key} is {saved_value}")
