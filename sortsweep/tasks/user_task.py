"""`task.factory`: a score rule, or an object that draws its own examples."""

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

_TAKEN = {"parameters", "flops", "precision_limit", "precision_saturated", "unweighted_error"}
_TAKEN |= {"window", "lambda", "lr", "steps", "record", "tests", "done", "config"}  # in Tune's results


def build_user_task(config: schema.Task) -> Task:
    with (
        _seeded(derive_seed("task", config.direction)),
        code_loader.load_function(user_code_at(config, "task.factory")) as function,
    ):
        built = function(config.length, config.dim, **config.args)
    if hasattr(built, "draw"):
        return UserTask(config, built)
    if not callable(built):
        cause = f"returned {type(built).__name__}, which is neither a function of vectors nor has a method `draw`"
        raise FactoryError(f"task.factory: {config.factory} {cause}")
    return PaperTask(config, CPU, RuleSampler(config, built.double().eval() if isinstance(built, nn.Module) else built))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """For code that ignores the generator that it is given."""
    numpys, pythons = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpys)
            random.setstate(pythons)


@contextmanager
def _blaming(config: schema.Task, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise FactoryError(f"task.factory: the {part} from {config.factory} fails: {describe(error)}") from error


class RuleSampler(SequenceSampler):
    """Vectors scattered by sigma around a point at the distance mu from the origin, so that any smooth rule's
    scores spread in proportion to sigma.
    """

    def __init__(self, task: schema.Task, rule: Callable[[Tensor], Any]) -> None:
        super().__init__(task)
        self.rule = rule

    @torch.no_grad()
    def at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Sequences:
        noise = torch.randn(len(mu), self.task.length + 1, self.task.dim, generator=generator).double()
        centres = mu[:, None, None] * nn.functional.normalize(noise[:, :1], dim=2)
        vectors = (centres + sigma[:, None, None] * noise[:, 1:]).to(self.dtype)
        with _blaming(self.task, "rule"):
            scores = torch.as_tensor(self._scores(vectors.flatten(0, 1)))
            if scores.numel() != vectors[..., 0].numel() or scores.isnan().any():
                found = "NaN" if scores.isnan().any() else tuple(scores.shape)
                raise ValueError(
                    f"it must give one number for each row of {tuple(vectors.flatten(0, 1).shape)}, not {found}"
                )
        return Sequences(vectors, scores.view(vectors.shape[:2]).argsort(dim=1, stable=True))

    def _scores(self, rows: Tensor) -> Any:
        """In float64, unless the rule holds float32 tensors of its own."""
        try:
            return self.rule(rows.to(torch.float64, copy=True))
        except RuntimeError:
            return self.rule(rows.to(torch.float32, copy=True))


class UserTask(Task):
    """`own` has `draw(lam, count, generator)`, and may have `loss` and `metrics` of (predictions, targets)."""

    def __init__(self, config: schema.Task, own: Any) -> None:
        super().__init__(config)
        self.own, self.loss_is_rms = own, not hasattr(own, "loss")

    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        with _blaming(self.config, "draw"), _seeded(derive_seed(generator.initial_seed())), torch.no_grad():
            inputs, targets = (torch.as_tensor(part) for part in self.own.draw(lam, count, generator))
            if (len(inputs), len(targets)) != (count, count):
                raise ValueError(f"it gives {len(inputs)} inputs and {len(targets)} targets for a count of {count}")
            if not (inputs.isfinite().all() and targets.isfinite().all()):
                raise ValueError(f"it gives NaN or infinity at λ = {lam:g}")
            if self.loss_is_rms and not (targets.ndim == 3 and targets.is_floating_point()):
                raise ValueError("its targets are not (count, n, d) vectors, so the task needs a method `loss`")
        return Examples(*(part.to(self.dtype) if part.is_floating_point() else part for part in (inputs, targets)))

    def loss_scales(self, loss: str, targets: Tensor, batch_size: int) -> Tensor:
        return super().loss_scales(loss, targets, batch_size) if self.loss_is_rms else targets.new_zeros(len(targets))

    def loss(self, predictions: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
        return (
            super().loss(predictions, targets, scales)
            if self.loss_is_rms
            else self.own.loss(predictions, targets).mean()
        )

    def scores(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        vectors = predictions.shape == targets.shape and targets.ndim == 3 and targets.is_floating_point()
        found = super().scores(predictions, targets) if vectors else {}
        with _blaming(self.config, "loss or metrics"):
            own = self.own.metrics(predictions, targets) if hasattr(self.own, "metrics") else {}
            if not isinstance(own, Mapping):
                raise TypeError("`metrics` must return a dict")
            for name in own:
                if name in _TAKEN or not re.fullmatch(r"\w+", str(name), re.ASCII):
                    raise ValueError(f"a metric cannot be named {name!r}. Use another word of letters, digits and _")
            own = dict(own) if self.loss_is_rms else {"error": self.own.loss(predictions, targets), **own}
            for name, value in own.items():
                value = torch.as_tensor(value, device=predictions.device).double()
                found[name] = value.reshape(len(targets), -1).mean(1) if value.ndim else value.expand(len(targets))
                if name != "error" and predictions.isfinite().all() and value.isnan().any():
                    raise ValueError(f"{name} is NaN for finite predictions. Give it a value there, as with nan_to_num")
            if "accuracy" not in found or ((found["accuracy"] < 0) | (found["accuracy"] > 1)).any():
                raise ValueError("`metrics` needs an `accuracy` from 0 to 1, such as the share within a tolerance")
        return found
