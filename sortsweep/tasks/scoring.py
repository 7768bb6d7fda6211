"""Scoring a model on a task's fixed sets of examples.

The validation and test sets depend on `evaluation.seed` and not on the training seed, so all trials are scored on the
same examples.
"""

import itertools
import math
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from sortsweep.config.dials import LAMBDA, DialValues, dial_fields, dials_of, target_values
from sortsweep.config.schema import Recipe
from sortsweep.errors import is_out_of_memory
from sortsweep.results import Scores, TargetScores, TestScores
from sortsweep.tasks.base import EmptyWindow, Purpose, ScoringSet, Task
from sortsweep.tasks.build import build_task
from sortsweep.tasks.datasets import BANDS
from sortsweep.tasks.dial_scores import DialScores
from sortsweep.tasks.prediction import ChunkedModel
from sortsweep.tasks.seeding import CPU, derive_seed, seeded_globals
from sortsweep.tasks.set_scores import Averager, SetScores
from sortsweep.tasks.sorting.maps import Maps
from sortsweep.tasks.sorting.task import PaperTask

_BOX_PLOT_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]

# The points along an axis of a picture.
_LAMBDA_POINTS = 13
_CURVE_POINTS = BANDS
_GRID_POINTS = 6
_SPARE_POINTS = 3
"""A whole-number dial shows all its values if that takes at most this many points more."""


class Evaluator:
    """Scores one model on the sets of a recipe's task, and computes what its picture shows.

    Args:
        recipe: The recipe, whose `task` and `evaluation` sections define the sets.
        model: The model, which must already be in evaluation mode, or any other function of the inputs.
        device: The device on which the model runs.
        task: A task to use in place of the one that the recipe describes.
        note: Called with messages that the user should see. The same message may come many times.
    """

    def __init__(
        self,
        recipe: Recipe,
        model: Callable[..., Any],
        device: torch.device = CPU,
        task: Task | None = None,
        note: Callable[[str], None] = warnings.warn,
    ) -> None:
        self.recipe = recipe
        self.device = device
        self.note = note
        # The examples are drawn on the CPU, so that every device is scored on the same sets.
        self.task = task or build_task(recipe.task)
        self.model = ChunkedModel(recipe, partial(self.task.forward, model), device)

    def validation(self, dials: DialValues | None = None) -> SetScores:
        """Score the validation set at these dials, or at the targets. A dataset's is the same at any `share`."""
        return self._score_set("validation", dials)

    def test(self, dials: DialValues | None = None) -> SetScores:
        """Score the test set at these dials, or at the targets. A dataset's is the same at any `share`."""
        return self._score_set("test", dials)

    def progress(self, dials: DialValues) -> SetScores:
        """Score a small separate set, whose only use is to decide when `curriculum.advance_at` ends a window."""
        return self._score_set("progress", dials)

    def window(self, dials: DialValues) -> Scores:
        """Return a window's own scores. A metric that has no value there, as an AUC on one class, is left out."""
        averages = self._score_set("window", dials).averages
        # A loss that is not finite stays, since it shows that training has diverged.
        defined = {name: value for name, value in averages.items() if math.isfinite(value) or name in ("loss", "error")}
        return cast(Scores, defined)

    def target(self) -> tuple[TargetScores, Maps | DialScores]:
        """Return the scores by which trials are ranked, and the maps, from which any precision limit is read."""
        scores = self.validation().summary()
        maps = self.maps()
        if self.recipe.task.dials:
            return {**scores}, maps
        limit, saturated = maps.precision_limit() if isinstance(maps, Maps) else (None, False)
        return {**scores, "precision_limit": limit, "precision_saturated": saturated}, maps

    def maps(self) -> Maps | DialScores:
        """Score the model on the sorting task's grid of mu and sigma, or else over the values of the dials."""
        if isinstance(self.task, PaperTask):
            return self.task.maps(self.recipe.evaluation, self.score)
        return self._dial_scores() if self.recipe.task.dials else self._lambda_scores()

    def score(self, examples: ScoringSet, strict: bool = True) -> SetScores:
        """Run the model on the examples, and score its predictions. `strict` is as for `Task.scores`."""
        averager = Averager(self.task)
        with self._seeded(), torch.no_grad():
            pieces = self.model.each_chunk(examples) if self.task.scores_each_example else self.model.pieces(examples)
            for piece in pieces:
                averager.add(self.task.scores(piece.outputs, piece.targets, strict), piece.count)

        approximate = averager.approximate_metrics()
        if approximate:
            self.note(
                f"The model's outputs are too large or too uneven to be joined, so these scores are means over chunks, "
                f"and may be approximate: {', '.join(approximate)}. For an exact mean, return a tensor with a value "
                "for each example or token"
            )
        return averager.result()

    def _seeded(self) -> AbstractContextManager[None]:
        """Seed the global generators for a user's code, which may draw random numbers in evaluation mode too."""
        if not (self.recipe.model.factory or self.recipe.task.factory):
            return nullcontext()
        return seeded_globals(derive_seed("scoring", self.recipe.evaluation.seed), self.device)

    def _score_set(self, purpose: Purpose, dials: DialValues | None) -> SetScores:
        examples = self.task.scoring_set(self.recipe, purpose, dials or target_values(self.recipe.task))
        return self.score(examples, strict=purpose in ("validation", "test"))

    def _lambda_scores(self) -> DialScores:
        """Score windows from the target's λ to the easiest one."""
        config = self.recipe.task
        scores_by_lambda = {}
        for lam in np.geomspace(config.sigma_min, config.sigma_max, _LAMBDA_POINTS).tolist():
            try:
                scores_by_lambda[lam] = self._score_set("picture", {LAMBDA: lam}).averages
            except EmptyWindow:
                continue  # Recorded data may have no sequence for the easiest windows.
        return _as_dial_scores({LAMBDA: list(scores_by_lambda)}, list(scores_by_lambda.values()))

    def _dial_scores(self) -> DialScores:
        """Score a grid of the first two dials, with any others at their targets."""
        dials = dials_of(self.recipe.task)[:2]
        point_count = _CURVE_POINTS if len(dials) == 1 else _GRID_POINTS
        axes = {}
        for dial in dials:
            whole_values = int(abs(dial.target - dial.easy)) + 1
            if dial.whole and whole_values <= point_count + _SPARE_POINTS:
                lowest = int(min(dial.easy, dial.target))
                axes[dial.name] = [dial.typed(lowest + offset) for offset in range(whole_values)]
            else:
                axes[dial.name] = sorted(dial.points(point_count))

        targets = target_values(self.recipe.task)
        points = [targets | dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        return _as_dial_scores(axes, [self._score_point(point) for point in points])

    def _score_point(self, dials: DialValues) -> dict[str, float]:
        """Score one point of a picture. No window need visit it, so the task may well be unable to give it."""
        try:
            return self._score_set("picture", dials).averages
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {}


def _as_dial_scores(axes: dict[str, list[float]], points: list[dict[str, float]]) -> DialScores:
    """Arrange the scores of the points, which come row by row. A score that a point lacks is NaN."""
    shape = [len(values) for values in axes.values()]
    names = dict.fromkeys(name for point in points for name in point)
    scores = {name: np.array([point.get(name, math.nan) for point in points]).reshape(shape) for name in names}
    return DialScores({name: np.array(values) for name, values in axes.items()}, scores)


def detailed_test(evaluator: Evaluator, dials: DialValues) -> TestScores:
    """Score a window's test set. Where single examples have an accuracy or an error, add quantiles for box plots."""
    scores = evaluator.test(dials)
    result: dict[str, Any] = {**dial_fields(dials), **scores.averages}
    for name in ("accuracy", "error"):
        if name in scores.values:
            quantiles = np.quantile(scores.values[name].numpy(), _BOX_PLOT_QUANTILES).tolist()
            result.setdefault(f"{name}_quantiles", quantiles)
    return cast(TestScores, result)
