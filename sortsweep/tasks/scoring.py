"""Scoring a model on the fixed sets: validation, test and the map's."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sortsweep.config import cost
from sortsweep.config.schema import Recipe
from sortsweep.results import Scores, TargetScores, TestScores
from sortsweep.tasks.base import EmptyWindow, Examples, Task
from sortsweep.tasks.build import build_task
from sortsweep.tasks.seeding import CPU, seeded_generator
from sortsweep.tasks.sorting import metrics
from sortsweep.tasks.sorting.maps import Maps, axes

Predictor = Callable[[Tensor], Tensor]
PROGRESS_SEQUENCES = 500
CURVE_POINTS = 13


@dataclass(frozen=True)
class ExampleScores:
    """By metric, one value for each example, in float64 on the CPU."""

    values: dict[str, Tensor]
    loss_is_rms: bool

    def over(self, name: str, *shape: int) -> Tensor:
        """The mean over what `shape` leaves. The paper's errors are roots of mean squares."""
        values = self.values[name].view(*shape, -1)
        return (
            metrics.root_mean_square(values)
            if self.loss_is_rms and name in ("error", "unweighted_error")
            else values.mean(-1)
        )

    def summary(self) -> Scores:
        return cast(Scores, {name: self.over(name).item() for name in self.values if name != "unweighted_error"})


def batch_size(recipe: Recipe, device: torch.device) -> int:
    """Sequences to predict at once: within the cache on a CPU."""
    n = recipe.task.length
    values = (2**17 if device.type == "cpu" else 2**24) // (n * max(recipe.model.width, recipe.task.dim, n))
    return recipe.training.batch_size if recipe.model.factory else max(values, 1)


def detailed_test(evaluator: "Evaluator", lam: float) -> TestScores:
    """With the quantiles of single sequences, for box plots."""
    scores, box = evaluator.test(lam), [0.05, 0.25, 0.5, 0.75, 0.95]
    accuracy, error = (np.quantile(scores.values[name].numpy(), box).tolist() for name in ("accuracy", "error"))
    return {"lambda": lam, **scores.summary(), "accuracy_quantiles": accuracy, "error_quantiles": error}


@lru_cache(maxsize=4)
def _window_set(task: Task, purpose: str, seed: int, lam: float, count: int) -> Examples:
    return task.draw(lam, count, seeded_generator(CPU, purpose, seed), purpose)


@lru_cache(maxsize=1)
def _map_set(task: Task, seed: int, per_pixel: int) -> Examples | None:
    grids = torch.meshgrid(*map(torch.from_numpy, axes(task.config)), indexing="ij")
    mu, sigma = (grid.flatten().repeat_interleave(per_pixel) for grid in grids)
    return task.at(mu, sigma, seeded_generator(CPU, "map", seed))


class Evaluator:
    """The predictor sees inputs only, and must be in evaluation mode."""

    def __init__(
        self, recipe: Recipe, predictor: Predictor, device: torch.device = CPU, task: Task | None = None
    ) -> None:
        self.recipe, self.predictor, self.device = recipe, predictor, device
        self.task = task or build_task(recipe.task)  # on the CPU, so that every device is scored on the same sets

    def validation(self, lam: float | None = None) -> ExampleScores:
        """On the window down to `lam`; by default the target."""
        return self._on_window("validation", lam, self.recipe.evaluation.validation)

    def test(self, lam: float | None = None) -> ExampleScores:
        return self._on_window("test", lam, self.recipe.evaluation.test)

    def progress(self, lam: float) -> ExampleScores:
        """On a set that only decides when a window ends."""
        return self._on_window("progress", lam, min(self.recipe.evaluation.validation, PROGRESS_SEQUENCES))

    def maps(self) -> Maps:
        settings, side = self.recipe.evaluation, cost.MAP_SIDE
        if (examples := _map_set(self.task, settings.seed, settings.per_pixel)) is None:
            return self._curves()
        scores = self.score(examples)
        names = ("error", "unweighted_error", "accuracy")
        return Maps(*axes(self.recipe.task), *(scores.over(name, side, side).numpy() for name in names))

    def _curves(self) -> Maps:
        """For a task without operating points: its scores on the windows from the target to the easiest."""
        task, settings, found = self.recipe.task, self.recipe.evaluation, {}
        for lam in np.geomspace(task.sigma_min, task.sigma_max, CURVE_POINTS).tolist():
            with suppress(EmptyWindow):
                examples = self.task.draw(
                    lam, 64 * settings.per_pixel, seeded_generator(CPU, "map", settings.seed), "validation"
                )
                found[lam] = self.score(examples).summary()
        error, accuracy = [[s["error"] for s in found.values()]], [[s["accuracy"] for s in found.values()]]
        return Maps(np.zeros(0), np.array(list(found)), np.array(error), np.array(error), np.array(accuracy))

    def target(self) -> tuple[TargetScores, Maps]:
        """What trials are ranked by, and the maps behind the precision limit."""
        scores, maps = self.validation().summary(), self.maps()
        limit, saturated = maps.precision_limit()
        return {**scores, "precision_limit": limit, "precision_saturated": saturated}, maps

    def _on_window(self, purpose: str, lam: float | None, count: int) -> ExampleScores:
        lam = lam or self.recipe.task.sigma_min
        return self.score(_window_set(self.task, purpose, self.recipe.evaluation.seed, lam, count))

    @torch.no_grad()
    def score(self, examples: Examples) -> ExampleScores:
        size, parts = batch_size(self.recipe, self.device), []
        for start in range(0, len(examples), size):
            batch = examples[start : start + size].to(self.device)
            predictions = self.predictor(batch.inputs.clone())  # the sets are cached: a model may not edit them
            parts.append(self.task.scores(predictions, batch.targets))
        values = {name: torch.cat([part[name].double() for part in parts]).cpu() for name in parts[0]}
        return ExampleScores(values, self.task.loss_is_rms)
