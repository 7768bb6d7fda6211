"""Scoring a model on a task's fixed sets of examples.

The validation and test sets depend on `evaluation.seed` and not on the training seed, so all trials are scored on the
same examples.
"""

import itertools
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sortsweep.config.dials import DialValues
from sortsweep.errors import is_out_of_memory
from sortsweep.results import Scores, TargetScores, TestScores
from sortsweep.store.picture import Picture
from sortsweep.trainer.build import build_task
from sortsweep.trainer.datasets import BANDS, GRID_POINTS
from sortsweep.trainer.prediction import ChunkedModel, Predicted
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.set_scores import Averager, SetScores
from sortsweep.trainer.task import FEWEST_EXAMPLES, Purpose, ScoringSet, Task
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils.seeding import CPU, derive_seed, seeded_globals

_BOX_PLOT_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]

_CURVE_POINTS = BANDS
_SPARE_POINTS = 3
"""A whole-number dial shows all its values if that takes at most this many points more."""


class Evaluator:
    """Scores one model on the sets of a recipe's task, and computes what its picture shows.

    Args:
        recipe: The recipe, whose `task` and `evaluation` sections define the sets.
        model: The model, which must already be in evaluation mode, or any other function of the inputs.
        device: The device on which the model runs.
        task: A task to use in place of the one that the recipe describes.
        limit: The most examples in a window's own set, and in all points of a picture over the dials together.
    """

    def __init__(
        self,
        recipe: TrainerRecipe,
        model: Callable[..., Any],
        device: torch.device = CPU,
        task: Task | None = None,
        limit: int = sys.maxsize,
    ) -> None:
        self.limit = limit
        self.recipe = recipe
        self.device = device
        # The examples are drawn on the CPU, so that every device is scored on the same sets.
        self.task = task or build_task(recipe.task)
        self._loss_unit: int | None = None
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
        averages = self._score_set("window", dials, self.limit).averages
        # A loss that is not finite stays, since it shows that training has diverged.
        defined = {name: value for name, value in averages.items() if math.isfinite(value) or name in ("loss", "error")}
        return cast(Scores, defined)

    def target(self) -> tuple[TargetScores, Picture]:
        """Return the scores by which trials are ranked, and the model's picture."""
        scores = self.validation().averages
        picture = self.task.own_picture(self.recipe, self.score) or self._picture_over_dials()
        return cast(TargetScores, scores | self.task.picture_scores(picture)), picture

    def score(self, examples: ScoringSet, strict: bool = True) -> SetScores:
        """Run the model on the examples, and score its predictions. `strict` is as for `Task.scores`."""
        averager = Averager(self.task)
        with ExitStack() as stack:
            stack.enter_context(self._seeded())
            stack.enter_context(torch.no_grad())
            stack.callback(self.task.parts.train, self.task.parts.training)
            self.task.parts.eval()
            pieces = self.model.each_chunk(examples) if self.task.scores_each_example else self.model.pieces(examples)
            for piece in pieces:
                scores = self.task.scores(piece.outputs, piece.targets, strict)
                is_whole = piece.count == examples.count
                averager.add(
                    scores, piece.count, piece.count if is_whole else self._weight_of_numbers(piece, scores, examples)
                )
        return averager.result()

    def _weight_of_numbers(self, piece: Predicted, scores: dict[str, Tensor], examples: ScoringSet) -> int:
        """Return the weight of a chunk's plain numbers in the set's mean. Refuse any that may not be means."""
        plain = [name for name, value in scores.items() if value.ndim == 0]
        if not plain:
            return piece.count
        if plain == ["loss"] and self._loss_unit is None:
            probe = self.model.probe(examples)
            self._loss_unit = probe.unit_of(lambda each: [self.task.scores(each.outputs, each.targets, False)["loss"]])
        if plain != ["loss"] or self._loss_unit is None:
            names = ", ".join([name for name in plain if name != "loss"] or plain)
            raise FactoryError(
                f"task.factory: the model's outputs are too large or too uneven to be scored in one piece, and a plain "
                f"number cannot be averaged exactly over chunks: {names}. Return a tensor with a value for each "
                "example or token. Or have `forward` return less, such as the predicted classes in place of the logits"
            )
        return piece.units[self._loss_unit]

    def _seeded(self) -> AbstractContextManager[None]:
        """Seed the global generators for a user's code, which may draw random numbers in evaluation mode too."""
        if not (self.recipe.model.factory or self.recipe.task.factory):
            return nullcontext()
        return seeded_globals(derive_seed("scoring", self.recipe.evaluation.seed), self.device)

    def _score_set(self, purpose: Purpose, dials: DialValues | None, limit: int = sys.maxsize) -> SetScores:
        recipe = self.recipe
        if limit < recipe.evaluation.validation:
            # Every set that has a limit is at most as large as the validation set.
            smaller = recipe.evaluation.model_copy(update={"validation": max(limit, FEWEST_EXAMPLES)})
            recipe = recipe.model_copy(update={"evaluation": smaller})
        examples = self.task.scoring_set(recipe, purpose, dials or recipe.task.targets)
        return self.score(examples, strict=purpose in ("validation", "test"))

    def _picture_over_dials(self) -> Picture:
        """Score a grid of the first two dials, with any others at their targets."""
        dials = self.recipe.task.all_dials()[:2]
        point_count = _CURVE_POINTS if len(dials) == 1 else GRID_POINTS
        axes = {}
        for dial in dials:
            whole_values = int(abs(dial.target - dial.easy)) + 1
            if dial.whole and not dial.values and whole_values <= point_count + _SPARE_POINTS:
                lowest = int(min(dial.easy, dial.target))
                axes[dial.name] = [dial.typed(lowest + offset) for offset in range(whole_values)]
            else:
                axes[dial.name] = sorted(dial.points(point_count))

        targets = self.recipe.task.targets
        points = [targets | dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        return Picture.of(axes, [self._score_point(point, self.limit // len(points)) for point in points])

    def _score_point(self, dials: DialValues, limit: int) -> dict[str, float]:
        """Score one point of a picture. No window need visit it, so the task may well be unable to give it."""
        try:
            return self._score_set("picture", dials, limit).averages
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {}


def detailed_test(evaluator: Evaluator, dials: DialValues) -> TestScores:
    """Score a window's test set. Where single examples have an accuracy or an error, add quantiles for box plots."""
    scores = evaluator.test(dials)
    result: dict[str, Any] = {"dials": dict(dials), **scores.averages}
    for name in ("accuracy", "error"):
        if name in scores.values:
            quantiles = np.quantile(scores.values[name].numpy(), _BOX_PLOT_QUANTILES).tolist()
            result.setdefault(f"{name}_quantiles", quantiles)
    return cast(TestScores, result)


def loss_of(scores: Mapping[str, Any]) -> float:
    """Return the loss among some scores. The paper's task calls it the error."""
    return float(scores.get("loss", scores.get("error", 0)))


def quick_scores(recipe: TrainerRecipe, model: torch.nn.Module, device: torch.device) -> np.ndarray:
    """Return a model's scores on a few examples, by which to tell later whether its stored weights are all of it."""
    evaluator = Evaluator(recipe, model.eval(), device)
    examples = evaluator.task.scoring_set(recipe, "check", recipe.task.targets)
    return np.array(list(evaluator.score(examples, strict=False).averages.values()))


def gives_scores(recipe: TrainerRecipe, model: torch.nn.Module, device: torch.device, scores: np.ndarray) -> bool:
    """Return whether `quick_scores` are these, apart from rounding."""
    own = quick_scores(recipe, model, device)
    return own.shape == scores.shape and np.allclose(own, scores, rtol=1e-4, atol=1e-9, equal_nan=True)
