"""Scoring a model on the fixed sets: validation, test and the map's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from sortsweep.config import cost
from sortsweep.config.schema import Recipe, Task
from sortsweep.results import Scores, TargetScores, TestScores
from sortsweep.sorting import metrics
from sortsweep.sorting.maps import Maps, axes
from sortsweep.sorting.task import CPU, Sampler, Sequences, seeded

Predictor = Callable[[Tensor], Tensor]
PROGRESS_SEQUENCES = 500


@dataclass(frozen=True)
class EachScore:
    """One value for each sequence, in float64 on the CPU."""

    accuracy: Tensor
    error: Tensor
    unweighted_error: Tensor

    def summary(self) -> Scores:
        return {"accuracy": self.accuracy.mean().item(), "error": metrics.root_mean_square(self.error).item()}


def batch_size(recipe: Recipe, device: torch.device) -> int:
    """Sequences to predict at once: within the cache on a CPU."""
    n = recipe.task.length
    values = (2**17 if device.type == "cpu" else 2**24) // (n * max(recipe.model.width, recipe.task.dim, n))
    return recipe.training.batch_size if recipe.model.factory else max(values, 1)


def detailed_test(evaluator: "Evaluator", lam: float) -> TestScores:
    """With the quantiles of single sequences, for box plots."""
    scores, box = evaluator.test(lam), torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95], dtype=torch.float64)
    accuracy, error = scores.accuracy.quantile(box).tolist(), scores.error.quantile(box).tolist()
    return {"lambda": lam, **scores.summary(), "accuracy_quantiles": accuracy, "error_quantiles": error}


# The fixed sets are drawn on the CPU, so that every device is scored on the same sequences.
@lru_cache(maxsize=4)
def _window_set(task_json: str, purpose: str, seed: int, lam: float, count: int) -> Sequences:
    return Sampler(Task.model_validate_json(task_json)).window(lam, count, seeded(CPU, purpose, seed))


@lru_cache(maxsize=1)
def _map_set(task_json: str, seed: int, per_pixel: int) -> Sequences:
    task = Task.model_validate_json(task_json)
    grids = torch.meshgrid(*map(torch.from_numpy, axes(task)), indexing="ij")
    mu, sigma = (grid.flatten().repeat_interleave(per_pixel) for grid in grids)
    return Sampler(task).at(mu, sigma, seeded(CPU, "map", seed))


class Evaluator:
    """The predictor sees inputs only, and must be in evaluation mode."""

    def __init__(self, recipe: Recipe, predictor: Predictor, device: torch.device = CPU) -> None:
        self.recipe, self.predictor, self.device = recipe, predictor, device
        self._task = recipe.task.model_dump_json()

    def validation(self, lam: float | None = None) -> EachScore:
        """On the window down to `lam`; by default the target."""
        return self._on_window("validation", lam, self.recipe.evaluation.validation)

    def test(self, lam: float | None = None) -> EachScore:
        return self._on_window("test", lam, self.recipe.evaluation.test)

    def progress(self, lam: float) -> EachScore:
        """On a set that only decides when a window ends."""
        return self._on_window("progress", lam, min(self.recipe.evaluation.validation, PROGRESS_SEQUENCES))

    def maps(self) -> Maps:
        settings = self.recipe.evaluation
        scores = self.score(_map_set(self._task, settings.seed, settings.per_pixel))
        shape = (cost.MAP_SIDE, cost.MAP_SIDE, settings.per_pixel)
        return Maps(
            *axes(self.recipe.task),
            error=metrics.root_mean_square(scores.error.view(shape)).numpy(),
            unweighted_error=metrics.root_mean_square(scores.unweighted_error.view(shape)).numpy(),
            accuracy=scores.accuracy.view(shape).mean(2).numpy(),
        )

    def target(self) -> tuple[TargetScores, Maps]:
        """What trials are ranked by, and the maps behind the precision limit."""
        maps = self.maps()
        limit, saturated = maps.precision_limit()
        return {**self.validation().summary(), "precision_limit": limit, "precision_saturated": saturated}, maps

    def _on_window(self, purpose: str, lam: float | None, count: int) -> EachScore:
        lam = lam or self.recipe.task.sigma_min
        return self.score(_window_set(self._task, purpose, self.recipe.evaluation.seed, lam, count))

    @torch.no_grad()
    def score(self, sequences: Sequences) -> EachScore:
        size, parts = batch_size(self.recipe, self.device), []
        for start in range(0, len(sequences), size):
            batch = sequences[start : start + size].to(self.device)
            targets = batch.targets
            predictions = self.predictor(batch.inputs.clone())  # the sets are cached: a model may not edit them
            measures = (metrics.accuracy, metrics.weighted_error, metrics.sequence_error)
            parts.append(torch.stack([measure(predictions, targets).double() for measure in measures]))
        return EachScore(*torch.cat(parts, dim=1).cpu())
