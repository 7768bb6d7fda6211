"""The paper's experiments as recipes, at either scale."""

import math
from dataclasses import dataclass, field

import numpy as np

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, with_overrides
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.results import Tree
from sortsweep.search.baselines import ONE_SCHEDULE, on_fresh_tasks, on_seeds
from sortsweep.search.trial import Proposal
from sortsweep.tasks.sorting.published import PUBLISHED, is_papers_task

BODIES = ("transformer", "cnn")
RESTARTS, SINGLE, CONTROL = "the paper's restarts", "one schedule", "no curriculum"
RATE_FACTORS = (1 / 1.5, 1, 1.5)

# Beside the paper's curriculum of 1530 iterations, a point of figure 2 has 300 and the reference run 1600.
_ALONE_SHARE, _REFERENCE_SHARE = 300 / 1530, 1600 / 1530

Arm = tuple[float, str]
"""A budget and a schedule's name."""


@dataclass(frozen=True)
class Scale:
    recipe: Tree
    """The Transformer with the paper's curriculum; every other run is a variation of it."""
    points: int
    """The lambdas of figures 2 and 6."""
    seeds: int
    cnn: Tree = field(default_factory=dict)
    """What changes for the CNN."""
    single: Tree = field(default_factory=dict)
    """What changes for our schedule."""
    budgets: dict[float, float] = field(default_factory=dict)
    """Shares of the recipe's at which the schedules are compared, each with a factor for the middle rate."""


SCALES = {
    "paper": Scale({}, points=10, seeds=3),
    "cpu": Scale(
        {
            "model": {"width": 32, "layers": 4, "heads": 8},
            "training": {
                "optimizer": "soap",
                "betas": [0.9, 0.9],
                "lr": 5e-3,
                "batch_size": 128,
                "sequences": 6400,
                "reuse_data": False,
                "clip": 1,
                "compile": "always",
            },
            "curriculum": {"total_iterations": 360},
        },
        points=5,
        seeds=5,
        cnn={"model.layers": 2, "training.compile": "never"},
        single={"curriculum.windows": 3, "curriculum.start": 3, "curriculum.last_share": 0.8},
        budgets={0.25: 1.2, 1: 1},
    ),
}


class Experiments:
    def __init__(self, scale: str, overrides: Overrides = None) -> None:
        if scale not in SCALES:
            raise BadInput(f"--scale needs {' or '.join(SCALES)}, but is {scale!r}")
        self.name = scale
        self.scale = setting = SCALES[scale]
        self.base, _ = load_recipe(setting.recipe, overrides)
        cnn, _ = load_recipe(setting.recipe, setting.cnn | as_mapping(overrides))
        self.models = {
            body: with_overrides(r, {"model.body": body}) for body, r in zip(BODIES, (self.base, cnn), strict=True)
        }
        first, target = schedule.lambdas(self.base)[0], self.base.task.sigma_min
        self.lambdas = (*(float(f"{lam:.6g}") for lam in np.geomspace(first, target, setting.points)[:-1]), target)
        self.published = None
        if is_papers_task(self.base.task):  # between their ten lambdas, on a straight line
            places, theirs = -np.log10(self.lambdas), np.linspace(0, 4, 10)
            self.published = {body: np.interp(places, theirs, PUBLISHED[body]).round(3).tolist() for body in BODIES}

    def _one_window(self, recipe: Recipe, lam: float, share: float) -> Recipe:
        iterations = math.ceil(round(share * sum(schedule.iterations(recipe.curriculum)), 6))
        return with_overrides(
            recipe, {"curriculum": {"lambdas": [lam], "iterations": iterations}, "training.loss": "rmse"}
        )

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

    def figures(self) -> list[Proposal]:
        """Long ones first, so that workers end together."""
        alone = [proposal for body in reversed(BODIES) for proposal in self.alone(body)]
        return [*map(self.curriculum, reversed(BODIES)), self.reference(), *alone]

    def arms(self) -> dict[Arm, Recipe]:
        """Each schedule at each budget, before its rate is tuned. The control is one long window."""
        if not self.scale.budgets:
            return {}
        changes: Tree = self.scale.single | ONE_SCHEDULE
        total = max(sum(schedule.iterations(self.base.curriculum)), changes["curriculum.windows"])
        start = min(changes["curriculum.start"], self.base.task.sigma_max)
        single = with_overrides(self.base, changes | {"curriculum.total_iterations": total, "curriculum.start": start})
        recipes = {RESTARTS: self.base, SINGLE: single, CONTROL: with_overrides(single, {"curriculum.control": True})}
        return {
            (budget, name): schedule.with_scaled_rates(schedule.with_explicit_lists(recipe, budget), factor)
            for budget, factor in sorted(self.scale.budgets.items(), reverse=True)
            for name, recipe in recipes.items()
        }

    def rate_search(self) -> dict[Arm, list[Proposal]]:
        """Every arm gets the same search, on the recipe's own seed and direction."""
        return {
            arm: [
                Proposal(
                    schedule.with_scaled_rates(recipe, factor), label=f"{arm_name(arm, recipe)}, rate × {factor:.2g}"
                )
                for factor in RATE_FACTORS
            ]
            for arm, recipe in self.arms().items()
        }

    def schedules(self, tuned: dict[Arm, Recipe]) -> dict[Arm, list[Proposal]]:
        return {arm: self._replicas(arm_name(arm, recipe), recipe) for arm, recipe in tuned.items()}

    def ablation(self, tuned: dict[Arm, Recipe] | None = None) -> dict[str, list[Proposal]]:
        """At the smallest budget. Without the curriculum, the steps, rates and restarts stay the same."""
        recipe, arms = tuned[min(self.scale.budgets), RESTARTS] if tuned else self.base, {}
        for control in (False, True):
            for loss in ("weighted", "rmse"):
                name = f"{'no curriculum' if control else 'curriculum'}, {loss}"
                arms[name] = self._replicas(
                    name, with_overrides(recipe, {"curriculum.control": control, "training.loss": loss})
                )
        return arms

    def _replicas(self, name: str, recipe: Recipe) -> list[Proposal]:
        if self.scale.budgets:  # the recipe's own seed and direction chose the rates
            return on_fresh_tasks(name, recipe, self.scale.seeds)
        return on_seeds(name, recipe, [recipe.seed + k for k in range(self.scale.seeds)])


def arm_name(arm: Arm, recipe: Recipe) -> str:
    return f"{arm[1]}, {schedule.total_steps(recipe):,} steps"
