"""Saved models: safetensors with the recipe in their metadata. Nothing is unpickled."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sortsweep import files
from sortsweep.config.loading import load_recipe
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput, describe
from sortsweep.models.network import build_model
from sortsweep.sorting.evaluation import batch_size

FILE_NAME = "model.safetensors"


class SavedModel(nn.Module):
    """A trained network in evaluation mode, with its `recipe`."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs[None])[0] if inputs.ndim == 2 else self.network(inputs)

    def check_layout(self, array: np.ndarray, name: object) -> None:
        n, d = self.recipe.task.length, self.recipe.task.dim
        if array.dtype.kind not in "fiu":
            raise BadInput(f"{name} holds {array.dtype} values, not real numbers")
        if array.ndim not in (2, 3) or array.shape[-2:] != (n, d):
            raise BadInput(f"{name} has the shape {array.shape}, but this model sorts (b, {n}, {d}) or ({n}, {d})")

    @torch.no_grad()
    def predict(self, array: np.ndarray, name: object = "the array", first: int = 0) -> np.ndarray:
        """For a (b, n, d) or (n, d) array. An error calls it `name`, and counts its sequences from `first`."""
        array = np.asarray(array)
        self.check_layout(array, name)
        with np.errstate(over="ignore"):
            sequences = array.astype(self.recipe.task.dtype, order="C").reshape(-1, *array.shape[-2:])
        if not (finite := np.isfinite(sequences)).all():
            k, i, j = np.argwhere(~finite)[0]
            found = "NaN" if np.isnan(sequences[k, i, j]) else f"a value too large for {sequences.dtype}"
            raise BadInput(f"{name} holds {found} in sequence {first + k}, vector {i}, component {j}")
        device = next(self.parameters()).device
        if len(sequences):
            for batch in torch.from_numpy(sequences).split(batch_size(self.recipe, device)):
                batch.copy_(self.network(batch.to(device)).clone())
        return sequences.reshape(array.shape)


def save_model(path: Path, model: nn.Module, recipe: Recipe) -> None:
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    metadata = {"sortsweep_format": str(files.FORMAT), "recipe": json.dumps(recipe.to_dict())}
    files.write(path, safetensors.torch.save(weights, metadata))


def read_model(path: Path, allow_factory: bool = False) -> SavedModel:
    """`path` is a model's file or the folder of its training."""
    if path.is_dir():
        path = path / FILE_NAME
    if not path.is_file():
        raise BadInput(f"there is no model at {path}. `sortsweep train` prints where it saves one")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        files.require_format(int(metadata["sortsweep_format"]), path)
        data = json.loads(metadata["recipe"])
        factory = data["model"].get("factory")
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"{path} is damaged, or is not a sortsweep model ({describe(error)})") from error
    if factory and not allow_factory:
        raise BadInput(
            f"{path} is built by Python code, {factory}. "
            "If you trust it, pass --allow-factory (in Python, allow_factory=True)"
        )
    recipe, _ = load_recipe(data)
    network = build_model(recipe)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise BadInput(f"the weights in {path} do not fit its recipe: {error}") from error
    return SavedModel(network, recipe)
