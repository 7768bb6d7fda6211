"""Saving a trained model, loading it again, and predicting with it.

A saved model is a safetensors file whose metadata holds the recipe and a checksum. Nothing is unpickled, and code that
the recipe contains runs only if the caller allows it.
"""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sortsweep import upgrade
from sortsweep.config import checks, file_refs
from sortsweep.config.embed_sources import MODEL_FILE
from sortsweep.config.schema import read_recipe
from sortsweep.errors import BadInput, describe
from sortsweep.trainer import batches
from sortsweep.trainer.build import build_task, task_definition
from sortsweep.trainer.model import all_weights, build_model, first_names, split_weights
from sortsweep.trainer.prediction import ChunkedModel, without_gradients
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import Examples
from sortsweep.usercode import installed
from sortsweep.utils import files
from sortsweep.utils.seeding import CPU

Weights = dict[str, Tensor]

_TASK_FORWARD = "task_forward"
"""A file has this entry in its metadata if the task's `forward` says how the model is called."""
_LOSS = "validation_loss"


class SavedModel(nn.Module):
    """A trained network in evaluation mode, with the recipe that it was trained from.

    Call it as you would call the network, or use `predict` for NumPy arrays.
    """

    def __init__(self, network: nn.Module, recipe: TrainerRecipe, uses_task_forward: bool = False) -> None:
        super().__init__()
        self.network = network
        self.recipe = recipe
        self.uses_task_forward = uses_task_forward
        self.task_weights: Weights = {}
        """The parameters that the task itself has learnt, such as a temperature."""
        self.stored_loss: float | None = None
        """The validation loss at the end of the training, if the file has it."""
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.recipe.model.factory and not torch.is_grad_enabled():
            # The network may need gradients within its forward pass.
            return without_gradients(lambda copies: self._call_network(*copies[0], **copies[1]), (args, kwargs))
        return self._call_network(*args, **kwargs)

    def _call_network(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    @cached_property
    def _task_forward(self) -> Callable[..., Any]:
        if not self.recipe.task.dials:
            return task_definition(self.recipe.task).forward
        task = self.recipe.task.build(CPU)
        task.load_weights(self.task_weights, next(self.parameters()).device)
        task.parts.eval()
        return task.forward

    def predict(self, inputs: Any, /) -> Any:
        """Run the network on a batch like those of its training, of any size, such as a dict of arrays.

        The outputs keep their structure, with arrays in place of tensors. If the task has a method `forward`, the task
        is built in order to call it.
        """
        weight = next(self.parameters())

        inputs = batches.as_tensors(inputs, weight.dtype)
        count = batches.row_count(inputs)
        # Only a user's task says how many examples a batch holds, so a batch whose tensors disagree is not sliced.
        examples = Examples(inputs, None, count, can_be_sliced=count > 1 and batches.has_rows(inputs, count))

        forward: Callable[[Any], Any] = self.network
        if self.uses_task_forward:
            forward = partial(self._task_forward, self.network)
        (predicted,) = ChunkedModel(self.recipe, forward, weight.device).pieces(examples, may_be_large=True)
        return batches.map_tensors(lambda tensor: tensor.cpu().numpy(), predicted.outputs)


def save_model(path: Path, model: nn.Module, recipe: TrainerRecipe, loss: float | None = None) -> None:
    """Write the model's weights, its recipe and its validation loss to a safetensors file."""
    # safetensors refuses tensors that share memory or are not contiguous.
    state = all_weights(model, build_task(recipe.task))
    names = dict.fromkeys(first_names(state).values())
    weights = {name: state[name].detach().cpu().contiguous().clone() for name in names}
    recipe_json = json.dumps(recipe.to_dict())
    metadata = {
        "sortsweep_format": str(files.FORMAT),
        "recipe": recipe_json,
        "sha256": _checksum(weights, recipe_json),
    }
    if recipe.task.factory and build_task(recipe.task).has_forward:
        metadata[_TASK_FORWARD] = "true"
    if loss is not None:
        metadata[_LOSS] = repr(loss)
    files.write(path, safetensors.torch.save(weights, metadata))


def read_model(path: Path, allow_factory: bool = False) -> SavedModel:
    """Load a saved model on the CPU, from its file or from the folder of its training.

    A model from `model.factory` is built by running code from the file, which needs `allow_factory`.
    """
    path = model_file(path)
    if not path.is_file():
        raise BadInput(f"there is no model at {path}. `sortsweep train` prints where it saves one")
    weights, recipe, uses_task_forward, loss = _read_file(path)
    conflicts = checks.conflicts(recipe)
    if conflicts:
        raise BadInput(f"{path} holds a recipe that cannot be built: {conflicts[0]}")
    require_trust(path, recipe.model.factory, allow_factory)
    if uses_task_forward:
        require_trust(path, recipe.task.factory, allow_factory)
    installed.forget_edited()
    try:
        network = build_model(recipe, materialise=False)
        weights, task_weights = split_weights(weights)
        load_weights(network, weights)
        model = recipe.preset.saved_model(network, uses_task_forward)
        model.task_weights = task_weights
        model.stored_loss = loss
        return model
    except ValueError as error:
        raise BadInput(f"the weights in {path} do not fit its recipe: {error}") from error


def initial_model(recipe: TrainerRecipe) -> nn.Module:
    """Build the model from which a training starts: an untrained one, or one with the weights of `model.init`.

    Only the weights are taken from the `model.init` file. Any code in its recipe is never run.
    """
    installed.forget_edited()
    network = build_model(recipe)
    init_file = file_refs.referenced_files(recipe).get("model.init")
    if init_file is None:
        return network
    weights, saved_recipe, *_ = _read_file(file_refs.locate(init_file, "model.init"))
    try:
        recipe.preset.check_initial_model(saved_recipe)
        weights, task_weights = split_weights(weights)
        if saved_recipe.task.factory == recipe.task.factory:
            build_task(recipe.task).load_weights(task_weights, CPU)
        load_weights(network, weights)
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


def _read_file(path: Path) -> tuple[Weights, TrainerRecipe, bool, float | None]:
    """Read and verify a model's file. Return its weights, recipe, whether its task has a `forward`, and its loss."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (the file is not a dict)
        files.require_format(int(metadata["sortsweep_format"]), path)
        if upgrade.has_checksum(metadata) and metadata.get("sha256") != _checksum(weights, metadata["recipe"]):
            raise ValueError("its checksum does not match")
        written = json.loads(metadata["recipe"])
        file_refs.follow_moved_files(written, near=path)
        recipe = cast(TrainerRecipe, read_recipe(written))
        loss = float(metadata[_LOSS]) if _LOSS in metadata else None
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise BadInput(
            f"{path} is damaged, or is not a sortsweep model ({describe(error)}). "
            "Restore it from a copy, or run its `sortsweep train` again"
        ) from error
    return weights, recipe, _TASK_FORWARD in metadata, loss


def load_weights(network: nn.Module, weights: Weights) -> None:
    """Load weights into a network, or raise a ValueError that names the first weight that does not fit."""
    tied = first_names(network.state_dict(keep_vars=True))
    weights = {name: weights[first] for name, first in tied.items() if first in weights} | weights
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
