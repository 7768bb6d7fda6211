"""The paper's experiments as recipes, at either scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, vary
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.sweep.comparison import seeded
from sortsweep.sweep.trial import Proposal

BODIES = ("transformer", "cnn")
ABLATION_SEEDS = 3
PUBLISHED = {
    "transformer": (0.994, 0.994, 0.991, 0.984, 0.965, 0.955, 0.903, 0.850, 0.792, 0.728),
    "cnn": (0.957, 0.951, 0.935, 0.926, 0.898, 0.844, 0.776, 0.733, 0.662, 0.606),
}
"""The authors' accuracies without a curriculum (their figure 2), at ten log-spaced lambdas from 1 to 1e-4."""

# Beside the paper's curriculum of 1530 iterations, a point of figure 2 has 300 and the reference run 1600.
_ALONE_SHARE, _REFERENCE_SHARE = 300 / 1530, 1600 / 1530


@dataclass(frozen=True)
class Scale:
    recipe: dict[str, Any]
    """The Transformer with the curriculum; every other run is a variation of it."""
    points: int
    """The lambdas of figures 2 and 6."""


SCALES = {
    "paper": Scale({}, points=10),
    "cpu": Scale(
        {
            "task": {"length": 4, "dim": 2, "mu": [-2, 2], "sigma_min": 1e-2, "sigma_max": 2},
            "model": {"width": 32, "layers": 2, "heads": 2},
            "training": {"lr": 3e-3, "batch_size": 128, "sequences": 25_600},
            "curriculum": {"lambdas": [1, 0.3, 0.1, 0.03, 0.01], "iterations": 20},
        },
        points=5,
    ),
}


class Experiments:
    def __init__(self, scale: str, overrides: Overrides = None) -> None:
        if scale not in SCALES:
            raise BadInput(f"--scale needs {' or '.join(SCALES)}, but is {scale!r}")
        setting = SCALES[scale]
        self.base, _ = load_recipe(setting.recipe, overrides)
        self.models = {body: vary(self.base, {"model.body": body}) for body in BODIES}
        first, target = schedule.lambdas(self.base)[0], self.base.task.sigma_min
        self.lambdas = (
            *(float(f"{lam:.6g}") for lam in np.geomspace(first, target, setting.points)[:-1]),
            target,
        )
        self.published = PUBLISHED if scale == "paper" and self.base.task == Recipe().task else None

    def _one_window(self, recipe: Recipe, lam: float, share: float) -> Recipe:
        iterations = math.ceil(round(share * sum(schedule.iterations(recipe.curriculum)), 6))
        return vary(recipe, {"curriculum": {"lambdas": [lam], "iterations": iterations}, "training.loss": "rmse"})

    def alone(self, body: str) -> list[Proposal]:
        """Figure 2: a fresh model on each window, with the conventional loss."""
        recipes = {lam: self._one_window(self.models[body], lam, _ALONE_SHARE) for lam in self.lambdas}
        return [Proposal(r, label=f"{body}, λ {lam:.2g} alone", test_lambdas=(lam,)) for lam, r in recipes.items()]

    def reference(self) -> Proposal:
        """Figure 4."""
        target = self.base.task.sigma_min
        return Proposal(
            self._one_window(self.base, target, _REFERENCE_SHARE), label="reference", test_lambdas=(target,)
        )

    def curriculum(self, body: str) -> Proposal:
        """Figures 5 and 6."""
        return Proposal(self.models[body], label=f"{body}, curriculum", test_lambdas=self.lambdas)

    def ablation(self) -> dict[str, list[Proposal]]:
        """Without the curriculum, the steps, rates and restarts stay the same: that is the control."""
        seeds, arms = [self.base.seed + k for k in range(ABLATION_SEEDS)], {}
        for control in (False, True):
            for loss in ("weighted", "rmse"):
                name = f"{'no curriculum' if control else 'curriculum'}, {loss}"
                arms[name] = seeded(
                    name, vary(self.base, {"curriculum.control": control, "training.loss": loss}), seeds
                )
        return arms

    def all(self) -> list[Proposal]:
        """Long ones first, so that workers end together."""
        ablation = [proposal for arm in self.ablation().values() for proposal in arm]
        alone = [proposal for body in reversed(BODIES) for proposal in self.alone(body)]
        return [*map(self.curriculum, reversed(BODIES)), self.reference(), *ablation, *alone]
