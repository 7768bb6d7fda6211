"""Saved models: safetensors with the recipe in their metadata. Nothing is unpickled."""

import hashlib
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sortsweep.config import checks, file_refs
from sortsweep.config.embed_sources import MODEL_FILE
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput, describe
from sortsweep.models.network import build_model
from sortsweep.tasks.scoring import batch_size
from sortsweep.utils import files

Weights = dict[str, Tensor]


class SavedModel(nn.Module):
    """A trained network in evaluation mode, with its `recipe`."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.takes_vectors = not (recipe.model.factory and recipe.task.factory)
        """Otherwise its inputs may be anything."""
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs[None])[0] if inputs.ndim == 2 and self.takes_vectors else self.network(inputs)

    def for_length(self, length: int) -> "SavedModel":
        """The same weights for sequences of another length, if none of them depends on it."""
        task, weight = self.recipe.task, next(self.parameters())
        if length == task.length:
            return self
        recipe = self.recipe.model_copy(update={"task": task.model_copy(update={"length": length})})
        try:
            if not 2 <= length <= 4096:
                raise ValueError("lengths run from 2 to 4096")
            network = _fitted(build_model(recipe), self.network.state_dict()).to(weight.device, weight.dtype).eval()
            if self.takes_vectors:
                network(weight.new_zeros(1, length, task.dim))
        except Exception as error:
            cause = f"this model was built for sequences of {task.length}, and cannot take {length}"
            raise BadInput(f"{cause} ({describe(error)})") from error
        return SavedModel(network, recipe)

    def for_array(self, array: np.ndarray, name: object) -> "SavedModel":
        n, d = self.recipe.task.length, self.recipe.task.dim
        if array.dtype.kind not in "fiu":
            raise BadInput(f"{name} holds {array.dtype} values, not real numbers")
        if array.ndim in (2, 3) and array.shape[-1] == d and (self.takes_vectors or array.ndim == 3):
            return self.for_length(array.shape[-2])
        if self.takes_vectors or not array.ndim:
            raise BadInput(f"{name} has the shape {array.shape}, but this model sorts (b, {n}, {d}) or ({n}, {d})")
        return self

    def is_single(self, array: np.ndarray) -> bool:
        task = self.recipe.task
        return array.ndim == 2 and (self.takes_vectors or array.shape == (task.length, task.dim))

    @torch.no_grad()
    def predict(
        self, array: np.ndarray, name: object = "the array", first: int = 0, warn: Callable[[str], None] = warnings.warn
    ) -> np.ndarray:
        """For a (b, n, d) or (n, d) array. A message calls it `name`, and counts its sequences from `first`."""
        array = np.asarray(array)
        model, given = self.for_array(array, name), array[None] if self.is_single(array) else array
        with np.errstate(over="ignore"):
            dtype = self.recipe.task.dtype if self.takes_vectors or array.dtype.kind == "f" else np.int64
            inputs = given.astype(dtype, order="C")
        if not (finite := np.isfinite(inputs)).all():
            k, *inner = place = np.argwhere(~finite)[0]
            found = "NaN" if np.isnan(inputs[tuple(place)]) else f"a value too large for {inputs.dtype}"
            within = ", vector {}, component {}".format(*inner) if len(inner) == 2 else ""
            raise BadInput(f"{name} holds {found} in sequence {first + k}{within}")
        if given.dtype.itemsize >= inputs.dtype.itemsize and (inputs != given).any():
            warn(
                f"{name} is {given.dtype} and the model {inputs.dtype}, so values are rounded to 7 digits, and vectors "
                "that differ by less cannot be told apart. For those, train with task.dtype: float64"
            )
        if not len(inputs):
            return inputs
        device = next(self.parameters()).device
        batches = torch.from_numpy(inputs).split(batch_size(model.recipe, device))
        outputs = torch.cat([model.network(batch.to(device)).cpu() for batch in batches]).numpy()
        return outputs[0] if self.is_single(array) else outputs


def _checksum(weights: Weights, recipe: str) -> str:
    found = hashlib.sha256(recipe.encode())
    for name, tensor in sorted(weights.items()):
        found.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        found.update(tensor.flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b"")
    return found.hexdigest()


def save_model(path: Path, model: nn.Module, recipe: Recipe) -> None:
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    text = json.dumps(recipe.to_dict())
    metadata = {"sortsweep_format": str(files.FORMAT), "recipe": text, "sha256": _checksum(weights, text)}
    files.write(path, safetensors.torch.save(weights, metadata))


def _read(path: Path) -> tuple[Weights, Recipe]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        files.require_format(int(metadata.pop("sortsweep_format")), path)
        text = metadata.pop("recipe")
        if metadata and metadata.get("sha256") != _checksum(weights, text):  # 0.1 wrote none
            raise ValueError("its checksum fails")
        recipe = Recipe.model_validate_json(text)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        way_on = "Restore it from a copy, or run its `sortsweep train` again"
        raise BadInput(f"{path} is damaged, or is not a sortsweep model ({describe(error)}). {way_on}") from error
    return weights, recipe


def _fitted(network: nn.Module, weights: Weights) -> nn.Module:
    ours, theirs = ({name: tuple(w.shape) for name, w in side.items()} for side in (network.state_dict(), weights))
    if name := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None):
        raise ValueError(f"the weight {name} is {theirs.get(name, 'missing')}, and would be {ours.get(name, 'unused')}")
    network.load_state_dict(weights)
    return network


def initial_model(recipe: Recipe) -> nn.Module:
    """Untrained, or with the weights of `model.init`, whose own code is never run."""
    network, file = build_model(recipe), file_refs.referenced_files(recipe).get("model.init")
    if file is None:
        return network
    weights, earlier = _read(file_refs.locate(file, "model.init"))
    try:
        # The number of heads and the place of the norms show in no weight's shape.
        for key in () if recipe.model.factory or recipe.model.body == "cnn" else ("heads", "norm"):
            if (theirs := getattr(earlier.model, key)) != getattr(recipe.model, key):
                raise ValueError(f"its model.{key} is {theirs}")
        return _fitted(network, weights)
    except ValueError as error:
        raise BadInput(f"model.init: {file.path} does not fit this model: {error}. Give the same model keys") from None


def require_trust(path: object, code: str | None, allow_factory: bool) -> None:
    if code and not allow_factory:
        raise BadInput(
            f"{path} needs the Python code in it, {code}. "
            "If you trust it, pass --allow-factory (in Python, allow_factory=True)"
        )


def model_file(path: Path) -> Path:
    """`path` is a model's file or the folder of its training."""
    return path / MODEL_FILE if path.is_dir() else path


def read_model(path: Path, allow_factory: bool = False) -> SavedModel:
    if not (path := model_file(path)).is_file():
        raise BadInput(f"there is no model at {path}. `sortsweep train` prints where it saves one")
    weights, recipe = _read(path)
    if problems := checks.conflicts(recipe):
        raise BadInput(f"{path} holds a recipe that cannot be built: {problems[0]}")
    require_trust(path, recipe.model.factory, allow_factory)
    try:
        return SavedModel(_fitted(build_model(recipe), weights), recipe)
    except ValueError as error:
        raise BadInput(f"the weights in {path} do not fit its recipe: {error}") from error
