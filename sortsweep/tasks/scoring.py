"""Scoring a model on a task's fixed sets of examples.

The sets depend on `evaluation.seed` and not on the training seed, so all trials are scored on the same examples.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sortsweep.config.cost import MAP_SIDE
from sortsweep.config.schema import Recipe
from sortsweep.results import Scores, TargetScores, TestScores
from sortsweep.tasks.base import EmptyWindow, Examples, Task
from sortsweep.tasks.build import build_task
from sortsweep.tasks.seeding import CPU, seeded_generator
from sortsweep.tasks.sorting import metrics
from sortsweep.tasks.sorting.maps import Maps, axes

Predictor = Callable[[Tensor], Tensor]
"""A model, or any other function from a batch of inputs to a batch of predictions."""

_MAX_PROGRESS_EXAMPLES = 500
_BOX_PLOT_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]

# A task without mu and sigma is scored on this many windows in place of a map. Each window gets as many examples as
# this many pixels of a map would.
_CURVE_POINTS = 13
_PIXELS_PER_CURVE_POINT = 64

# The number of values in the largest activation of a batch. On a CPU, they should fit into the cache.
_CPU_BATCH_VALUES = 2**17
_GPU_BATCH_VALUES = 2**24


@dataclass(frozen=True)
class ExampleScores:
    """The scores of every single example in a set."""

    values: dict[str, Tensor]
    """For each metric, a float64 tensor on the CPU with one value for each example."""
    loss_is_rms: bool
    """Whether errors are combined by their root mean square, as in the paper, instead of by their mean."""

    def average(self, name: str, shape: tuple[int, ...] = ()) -> Tensor:
        """Average a metric over all examples, or over equal groups of consecutive ones to give a tensor of `shape`."""
        groups = self.values[name].view(*shape, -1)
        if self.loss_is_rms and name in ("error", "unweighted_error"):
            return metrics.root_mean_square(groups)
        return groups.mean(-1)

    def summary(self) -> Scores:
        """Return the average of each metric apart from the unweighted error, which only the maps show."""
        averages = {name: self.average(name).item() for name in self.values if name != "unweighted_error"}
        return cast(Scores, averages)


class Evaluator:
    """Scores one model on the validation, test and progress sets of a recipe's task, and computes its maps.

    Args:
        recipe: The recipe, whose `task` and `evaluation` sections define the sets.
        predictor: The model, which must already be in evaluation mode. It never sees the targets.
        device: The device on which the model runs.
        task: A task to use in place of the one that the recipe describes.
    """

    def __init__(
        self, recipe: Recipe, predictor: Predictor, device: torch.device = CPU, task: Task | None = None
    ) -> None:
        self.recipe = recipe
        self.predictor = predictor
        self.device = device
        # The examples are drawn on the CPU, so that every device is scored on the same sets.
        self.task = task or build_task(recipe.task)

    def validation(self, lam: float | None = None) -> ExampleScores:
        """Score the validation set of the window with this λ, which is the target by default."""
        return self._score_window("validation", lam, self.recipe.evaluation.validation)

    def test(self, lam: float | None = None) -> ExampleScores:
        """Score the test set of the window with this λ, which is the target by default."""
        return self._score_window("test", lam, self.recipe.evaluation.test)

    def progress(self, lam: float) -> ExampleScores:
        """Score a small separate set, whose only use is to decide when `curriculum.advance_at` ends a window."""
        count = min(self.recipe.evaluation.validation, _MAX_PROGRESS_EXAMPLES)
        return self._score_window("progress", lam, count)

    def target(self) -> tuple[TargetScores, Maps]:
        """Return the scores by which trials are ranked, and the maps from which the precision limit was read."""
        scores = self.validation().summary()
        maps = self.maps()
        limit, saturated = maps.precision_limit()
        return {**scores, "precision_limit": limit, "precision_saturated": saturated}, maps

    def maps(self) -> Maps:
        """Score the model on the grid of mu and sigma, or on a range of windows if the task has no such grid."""
        settings = self.recipe.evaluation
        examples = _map_examples(self.task, settings.seed, settings.per_pixel)
        if examples is None:
            return self._curves_over_lambda()
        scores = self.score(examples)
        mu, sigma = axes(self.recipe.task)
        grid = (MAP_SIDE, MAP_SIDE)
        return Maps(
            mu=mu,
            sigma=sigma,
            error=scores.average("error", grid).numpy(),
            unweighted_error=scores.average("unweighted_error", grid).numpy(),
            accuracy=scores.average("accuracy", grid).numpy(),
        )

    @torch.no_grad()
    def score(self, examples: Examples) -> ExampleScores:
        """Run the model on the examples in batches, and score each prediction."""
        batch_size = prediction_batch_size(self.recipe, self.device)
        batch_scores = []
        for start in range(0, len(examples), batch_size):
            batch = examples[start : start + batch_size].to(self.device)
            # The sets are cached, so a model that changes its input in place must get a copy.
            predictions = self.predictor(batch.inputs.clone())
            batch_scores.append(self.task.scores(predictions, batch.targets))

        values = {}
        for name in batch_scores[0]:
            values[name] = torch.cat([scores[name].double() for scores in batch_scores]).cpu()
        return ExampleScores(values, self.task.loss_is_rms)

    def _score_window(self, purpose: str, lam: float | None, count: int) -> ExampleScores:
        lam = lam or self.recipe.task.sigma_min
        examples = _window_examples(self.task, purpose, self.recipe.evaluation.seed, lam, count)
        return self.score(examples)

    def _curves_over_lambda(self) -> Maps:
        """Score windows from the target to the easiest one, and return the results as maps with a single row."""
        config = self.recipe.task
        settings = self.recipe.evaluation
        count = _PIXELS_PER_CURVE_POINT * settings.per_pixel
        scores_by_lambda: dict[float, Scores] = {}
        for lam in np.geomspace(config.sigma_min, config.sigma_max, _CURVE_POINTS).tolist():
            # Recorded data may have no sequence for the easiest windows.
            with suppress(EmptyWindow):
                generator = seeded_generator(CPU, "map", settings.seed)
                examples = self.task.draw(lam, count, generator, "validation")
                scores_by_lambda[lam] = self.score(examples).summary()

        errors = [scores["error"] for scores in scores_by_lambda.values()]
        accuracies = [scores["accuracy"] for scores in scores_by_lambda.values()]
        return Maps(
            mu=np.zeros(0),
            sigma=np.array(list(scores_by_lambda)),
            error=np.array([errors]),
            unweighted_error=np.array([errors]),
            accuracy=np.array([accuracies]),
        )


def detailed_test(evaluator: Evaluator, lam: float) -> TestScores:
    """Score a window's test set, and add the quantiles of the single examples' scores for box plots."""
    scores = evaluator.test(lam)
    return {
        "lambda": lam,
        **scores.summary(),
        "accuracy_quantiles": np.quantile(scores.values["accuracy"].numpy(), _BOX_PLOT_QUANTILES).tolist(),
        "error_quantiles": np.quantile(scores.values["error"].numpy(), _BOX_PLOT_QUANTILES).tolist(),
    }


def prediction_batch_size(recipe: Recipe, device: torch.device) -> int:
    """Return the number of sequences to predict at once."""
    if recipe.model.factory:
        # The size of a user's model is unknown, but a training batch is known to fit.
        return recipe.training.batch_size
    n = recipe.task.length
    values_per_sequence = n * max(recipe.model.width, recipe.task.dim, n)
    values_per_batch = _CPU_BATCH_VALUES if device.type == "cpu" else _GPU_BATCH_VALUES
    return max(values_per_batch // values_per_sequence, 1)


@lru_cache(maxsize=4)
def _window_examples(task: Task, purpose: str, seed: int, lam: float, count: int) -> Examples:
    """Draw a window's fixed set for one purpose. It is cached because a training scores it again after each window."""
    return task.draw(lam, count, seeded_generator(CPU, purpose, seed), purpose)


@lru_cache(maxsize=1)
def _map_examples(task: Task, seed: int, per_pixel: int) -> Examples | None:
    """Draw `per_pixel` consecutive examples for each pixel of the map, row by row. A task without a map gives None."""
    mu_axis, sigma_axis = axes(task.config)
    mu_grid, sigma_grid = torch.meshgrid(torch.from_numpy(mu_axis), torch.from_numpy(sigma_axis), indexing="ij")
    mu = mu_grid.flatten().repeat_interleave(per_pixel)
    sigma = sigma_grid.flatten().repeat_interleave(per_pixel)
    return task.draw_at(mu, sigma, seeded_generator(CPU, "map", seed))
