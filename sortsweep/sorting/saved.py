"""A saved model of the sorting task, which takes sequences of any length that its weights allow."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from sortsweep.errors import BadInput, describe
from sortsweep.sorting.recorded import RecordedTask
from sortsweep.sorting.schema import SortingRecipe, SortingTaskSection
from sortsweep.trainer import batches
from sortsweep.trainer.model import build_model
from sortsweep.trainer.prediction import without_gradients
from sortsweep.trainer.saved import SavedModel, load_weights

_MIN_LENGTH = 2
_MAX_LENGTH = 4096


class SortingModel(SavedModel):
    """Both a call and `predict` take a batch (b, n, d) or a single sequence (n, d)."""

    recipe: SortingRecipe

    @property
    def takes_vectors(self) -> bool:
        """If both the model and the task are the user's, the inputs may have any shape and dtype."""
        return not (self.recipe.model.factory and self.recipe.task.factory)

    def _call_network(self, *args: Any, **kwargs: Any) -> Any:
        if not self.takes_vectors:
            return self.network(*args, **kwargs)
        inputs = args[0] if args else kwargs["inputs"]
        if inputs.ndim == 2:
            return self.network(inputs[None])[0]  # (n, d)
        return self.network(inputs)  # (b, n, d)

    def for_length(self, length: int) -> "SortingModel":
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
            load_weights(network, self.network.state_dict())
            network = network.to(weight.device, weight.dtype).eval()
            if self.takes_vectors:
                # A user's model may assume a length in its forward pass, which only running it can show.
                without_gradients(network, weight.new_zeros(1, length, task.dim))
        except Exception as error:
            raise BadInput(
                f"this model was built for sequences of {task.length}, and cannot take {length} ({describe(error)})"
            ) from error
        return SortingModel(network, recipe, self.uses_task_forward)

    def for_task(self, task: SortingTaskSection) -> tuple["SortingModel", RecordedTask | None]:
        """Return the model for another task, and a task that scores a whole data file if it was not trained on that."""
        trained_on = self.recipe.task
        if task.dim != trained_on.dim:
            raise BadInput(f"task.dim: the model was built for {trained_on.dim}, and cannot take {task.dim}")
        is_unseen = task.data is not None and task.data_sha256 != trained_on.data_sha256
        return self.for_length(task.length), RecordedTask(task, whole=True) if is_unseen else None

    def for_array(self, array: np.ndarray, name: object) -> "SortingModel":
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

        Args:
            array: The sequences. Their length may differ from the training's if no weight depends on it.
            name: What to call the array in messages.
            first: The index that messages give to the first sequence, for an array that is part of a larger one.
            warn: The function that receives a warning if the values have to be rounded to the model's dtype.
        """
        is_structured = isinstance(array, Mapping | tuple) or is_dataclass(array)
        if is_structured and not self.takes_vectors:
            return super().predict(array)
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

        outputs = SavedModel.predict(model, inputs)
        return batches.map_leaves(_first_row, outputs) if is_single else outputs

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
