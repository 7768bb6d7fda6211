"""A user's task without named dials, whose method is `draw(lam, count, generator)`.

Its one dial is λ, and its loss is reported as `error`. Where it has no `loss` or no `metrics`, the paper's are used.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sortsweep.config import schema
from sortsweep.config.dials import LAMBDA, DialValues, target_values
from sortsweep.tasks import batches
from sortsweep.tasks.base import Examples, Split
from sortsweep.tasks.code_loader import FactoryError
from sortsweep.tasks.seeding import CPU, seeded_generator
from sortsweep.tasks.sorting import metrics
from sortsweep.tasks.user_task import DialTask, accepts, errors_as_factory_error

_PAPER_METRICS_CHUNK = 128
"""The paper's accuracy takes n x n distances for each sequence, so it is computed for this many at a time."""


class LambdaTask(DialTask):
    reserved_metrics = (*DialTask.reserved_metrics, LAMBDA, "precision_limit", "precision_saturated")

    def __init__(self, config: schema.Task, definition: Any) -> None:
        super().__init__(config, definition)
        self.loss_is_rms = not hasattr(definition, "loss")
        self.rms_metrics = ("error",) if self.loss_is_rms else ()

    def _check_signature(self) -> None:
        if not accepts(self.definition.draw, "lam", "count", "generator"):
            raise FactoryError(
                f"task.factory: the `draw` from {self.config.factory} cannot be called as draw(lam, count, generator). "
                "To have it called with `split` and dials of your own, add task.dials"
            )

    @cached_property
    def draws_tensors(self) -> bool:
        examples = self.draw(target_values(self.config), 4, seeded_generator(CPU, "example"), "training")
        return isinstance(examples.inputs, Tensor) and isinstance(examples.targets, Tensor)

    def _call_draw(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        inputs, targets = self.definition.draw(dials[LAMBDA], count, generator)
        examples = self._examples((_list_as_tensor(inputs, count), _list_as_tensor(targets, count)), count)
        inputs = examples.inputs
        targets = examples.targets
        if isinstance(inputs, Tensor) and isinstance(targets, Tensor):
            if len(inputs) != count or len(targets) != count:
                raise ValueError(f"it gives {len(inputs)} inputs and {len(targets)} targets for a count of {count}")
            if not (inputs.isfinite().all() and targets.isfinite().all()):
                raise ValueError("it gives NaN or infinity")
        if self.loss_is_rms and not _holds_vector_sequences(targets):
            raise ValueError("its targets are not (count, n, d) vectors, so the task needs a method `loss`")
        return examples

    def loss(self, predictions: Any, targets: Any) -> Tensor:
        if self.loss_is_rms:
            return metrics.root_mean_square(metrics.weighted_error(predictions, targets))
        return super().loss(predictions, targets)

    def scores(self, predictions: Any, targets: Any, strict: bool = True) -> dict[str, Tensor]:
        """Return the paper's metrics where they apply, and the user's, which replace any of the same name."""
        if self.loss_is_rms:
            loss = metrics.weighted_error(predictions, targets)
        else:
            loss = self._unreduced_loss(predictions, targets)
        scores = {"error": loss} | self._metrics(predictions, targets, loss, strict)

        if "accuracy" not in scores:
            if not (_holds_vector_sequences(targets) and batches.shapes(predictions) == targets.shape):
                return {"loss": loss} | scores
            parts = zip(predictions.split(_PAPER_METRICS_CHUNK), targets.split(_PAPER_METRICS_CHUNK), strict=True)
            scores["accuracy"] = torch.cat([metrics.accuracy(*part) for part in parts])
        with errors_as_factory_error(self.config, "metrics"):
            if (scores["accuracy"] < 0).any() or (scores["accuracy"] > 1).any():
                raise ValueError("an `accuracy` must be from 0 to 1, such as the share within a tolerance")
        return {"accuracy": scores["accuracy"]} | scores


def _list_as_tensor(batch: Any, count: int) -> Any:
    """Return a list of `count` numbers, or of rows of equal length, as a tensor. Any other batch stays as it is."""
    if isinstance(batch, list | tuple) and len(batch) == count:
        with suppress(TypeError, ValueError, RuntimeError):
            return torch.as_tensor(batch)
    return batch


def _holds_vector_sequences(targets: Any) -> bool:
    """Return whether the targets are (count, n, d) floats, which the paper's loss and metrics need."""
    return isinstance(targets, Tensor) and targets.ndim == 3 and targets.is_floating_point()
