"""The tasks that a user defines with `task.factory`.

That key names a function `build(length, dim, **args)`, which returns one of two things:

- A score rule, which is a function from vectors to numbers. The task is then to sort vectors by that rule.
- An object with a method `draw`, which defines a whole task. That task need not be about sorting.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sortsweep.config import schema
from sortsweep.config.user_code import user_code_at
from sortsweep.errors import describe, is_out_of_memory
from sortsweep.tasks import code_loader
from sortsweep.tasks.base import Examples, Task
from sortsweep.tasks.code_loader import FactoryError
from sortsweep.tasks.seeding import CPU, derive_seed
from sortsweep.tasks.sorting.task import PaperTask, Sequences, SequenceSampler

# A user's metrics share a dict with sortsweep's, and then with the other keys of a result in Ray Tune.
_BUILT_IN_METRICS = {"parameters", "flops", "precision_limit", "precision_saturated", "unweighted_error"}
_TUNE_RESULT_KEYS = {"window", "lambda", "lr", "steps", "record", "tests", "done", "config"}
_RESERVED_METRIC_NAMES = _BUILT_IN_METRICS | _TUNE_RESULT_KEYS


def build_user_task(config: schema.Task) -> Task:
    """Call the function that `task.factory` names, and wrap its result as a Task."""
    # `task.direction` seeds the call, so a rule with random weights is the same on every worker.
    with (
        _seed_global_generators(derive_seed("task", config.direction)),
        code_loader.load_function(user_code_at(config, "task.factory")) as build,
    ):
        definition = build(config.length, config.dim, **config.args)

    if hasattr(definition, "draw"):
        return UserTask(config, definition)
    if not callable(definition):
        raise FactoryError(
            f"task.factory: {config.factory} returned {type(definition).__name__}, "
            "which is neither a function of vectors nor has a method `draw`"
        )
    rule = definition.double().eval() if isinstance(definition, nn.Module) else definition
    return PaperTask(config, CPU, sampler=RuleSampler(config, rule))


class RuleSampler(SequenceSampler):
    """Draws sequences that are sorted by a user's score rule.

    A sequence's vectors are scattered with the standard deviation sigma around a random point at the distance mu from
    the origin. The scores of any smooth rule then spread in proportion to sigma, so λ still sets the difficulty.
    """

    def __init__(self, task: schema.Task, rule: Callable[[Tensor], Any]) -> None:
        super().__init__(task)
        self.rule = rule

    @torch.no_grad()
    def draw_at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Sequences:
        b = len(mu)
        n = self.task.length
        # The first vector of each sequence's noise gives the direction of its centre.
        noise = torch.randn(b, n + 1, self.task.dim, generator=generator).double()
        centres = mu[:, None, None] * nn.functional.normalize(noise[:, :1], dim=2)  # (b, 1, d)
        vectors = (centres + sigma[:, None, None] * noise[:, 1:]).to(self.dtype)  # (b, n, d)

        rows = vectors.flatten(0, 1)  # (b * n, d)
        with _errors_as_factory_error(self.task, "rule"):
            scores = torch.as_tensor(self._apply_rule(rows))
            has_nan = scores.isnan().any()
            if has_nan or scores.numel() != len(rows):
                returned = "NaN" if has_nan else tuple(scores.shape)
                raise ValueError(f"it must give one number for each row of {tuple(rows.shape)}, not {returned}")
        return Sequences(vectors, order=scores.view(b, n).argsort(dim=1, stable=True))

    def _apply_rule(self, rows: Tensor) -> Any:
        """Call the rule on a copy of the rows in float64, or in float32 if that fails."""
        try:
            return self.rule(rows.to(torch.float64, copy=True))
        except RuntimeError:
            # A rule that holds float32 tensors cannot multiply them with float64 rows.
            return self.rule(rows.to(torch.float32, copy=True))


class UserTask(Task):
    """Wraps a user's object as a Task, and checks everything that the object returns.

    The object has a method `draw(lam, count, generator)`. It may also have `loss(predictions, targets)` and
    `metrics(predictions, targets)`, and the paper's are used where it does not.
    """

    def __init__(self, config: schema.Task, definition: Any) -> None:
        super().__init__(config)
        self.definition = definition
        self.loss_is_rms = not hasattr(definition, "loss")

    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        with (
            _errors_as_factory_error(self.config, "draw"),
            _seed_global_generators(derive_seed(generator.initial_seed())),
            torch.no_grad(),
        ):
            drawn = self.definition.draw(lam, count, generator)
            inputs, targets = (torch.as_tensor(array) for array in drawn)
            if len(inputs) != count or len(targets) != count:
                raise ValueError(f"it gives {len(inputs)} inputs and {len(targets)} targets for a count of {count}")
            if not (inputs.isfinite().all() and targets.isfinite().all()):
                raise ValueError(f"it gives NaN or infinity at λ = {lam:g}")
            if self.loss_is_rms and not _holds_vector_sequences(targets):
                raise ValueError("its targets are not (count, n, d) vectors, so the task needs a method `loss`")
        return Examples(self._to_task_dtype(inputs), self._to_task_dtype(targets))

    def loss_scales(self, loss: str, targets: Tensor, batch_size: int) -> Tensor:
        if self.loss_is_rms:
            return super().loss_scales(loss, targets, batch_size)
        # A user's loss ignores the scales, but the trainer expects one for each example.
        return targets.new_zeros(len(targets))

    def loss(self, predictions: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
        if self.loss_is_rms:
            return super().loss(predictions, targets, scales)
        return self.definition.loss(predictions, targets).mean()

    def scores(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the paper's metrics where they apply, and the user's, which replace any of the same name."""
        scores = {}
        if predictions.shape == targets.shape and _holds_vector_sequences(targets):
            scores = super().scores(predictions, targets)

        with _errors_as_factory_error(self.config, "loss or metrics"):
            for name, value in self._user_metrics(predictions, targets).items():
                values = torch.as_tensor(value, device=predictions.device).double()
                scores[name] = _one_value_per_example(values, len(targets))
                # NaN predictions or a NaN loss mean that training diverged, which is not a fault in the user's code.
                if name != "error" and predictions.isfinite().all() and values.isnan().any():
                    raise ValueError(f"{name} is NaN for finite predictions. Give it a value there, as with nan_to_num")

            accuracy = scores.get("accuracy")
            if accuracy is None or (accuracy < 0).any() or (accuracy > 1).any():
                raise ValueError("`metrics` needs an `accuracy` from 0 to 1, such as the share within a tolerance")
        return scores

    def _user_metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Any]:
        """Return the result of the user's `metrics`. The user's loss is added as `error`, unless `metrics` has one."""
        metrics = self.definition.metrics(predictions, targets) if hasattr(self.definition, "metrics") else {}
        if not isinstance(metrics, Mapping):
            raise TypeError("`metrics` must return a dict")
        for name in metrics:
            if name in _RESERVED_METRIC_NAMES or not re.fullmatch(r"\w+", str(name), re.ASCII):
                raise ValueError(f"a metric cannot be named {name!r}. Use another name made of letters, digits and _")
        if self.loss_is_rms:
            return dict(metrics)
        return {"error": self.definition.loss(predictions, targets), **metrics}

    def _to_task_dtype(self, tensor: Tensor) -> Tensor:
        """Convert floats to `task.dtype`. Integers, such as token ids or class labels, are left as they are."""
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor


def _holds_vector_sequences(targets: Tensor) -> bool:
    """Return whether the targets are (count, n, d) floats, which the paper's loss and metrics need."""
    return targets.ndim == 3 and targets.is_floating_point()


def _one_value_per_example(values: Tensor, count: int) -> Tensor:
    """Average a metric's values within each example. A scalar for the whole batch is repeated for each example."""
    if values.ndim == 0:
        return values.expand(count)
    return values.reshape(count, -1).mean(1)


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python during the block, and restore their states afterwards.

    This makes a user's code reproducible even if it ignores the generator that it is given.
    """
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


@contextmanager
def _errors_as_factory_error(config: schema.Task, part: str) -> Iterator[None]:
    """Turn an exception in the block into a FactoryError that says which part of the user's code failed."""
    try:
        yield
    except Exception as error:
        # Running out of memory is not a mistake in the user's code, and callers handle it separately.
        if is_out_of_memory(error):
            raise
        raise FactoryError(f"task.factory: the {part} from {config.factory} fails: {describe(error)}") from error
