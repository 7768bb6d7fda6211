"""The jobs that `reproduce` trains: the paper's experiments, an ablation and a comparison of schedules.

The study stores each job's proposal, label included, and a resumed reproduction recognises its jobs by comparing
proposals. So the labels here, and the names that they are made of, must not change.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import numpy as np

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, with_overrides
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput
from sortsweep.results import Tree
from sortsweep.search.baselines import ACCURACY, on_seeds
from sortsweep.search.rate_search import RateSearch
from sortsweep.search.trial import Proposal
from sortsweep.sorting.published import PUBLISHED_ACCURACIES, is_papers_task
from sortsweep.sorting.schema import LAMBDA, SortingRecipe

BODIES = ("transformer", "cnn")

# The three schedules that are compared.
RESTARTS = "the paper's restarts"
"""The paper's curriculum, in which each window restarts the optimiser and the learning rate."""
SINGLE = "one schedule"
"""A curriculum with one optimiser and one learning rate curve over all its windows."""
CONTROL = "no curriculum"
"""The same as `SINGLE`, but every batch comes from the target. That amounts to one long window."""

ONE_SCHEDULE = {"training.lr_schedule": "single", "training.keep_optimizer": True}
"""The overrides for one optimiser and one learning rate curve over all windows."""

_RATE_FACTOR = 1.5
"""The ratio between neighbouring learning rates in an arm's search."""

# The paper's curriculum has 1530 iterations. A point of its figure 2 has 300, and its reference run has 1600.
_ALONE_SHARE = 300 / 1530
_REFERENCE_SHARE = 1600 / 1530

Arm = tuple[float, str]
"""One side of the comparison of schedules: a budget, as a share of the base recipe's, and a schedule's name."""


@dataclass(frozen=True)
class Scale:
    """How large the experiments are."""

    recipe: Tree
    """The Transformer with the paper's curriculum. Every other recipe is a variation of it."""
    lambda_count: int
    """The number of λ values in figures 2 and 6."""
    seeds: int
    """The number of seeds for each row of the ablation and for each arm."""
    cnn_overrides: Tree = field(default_factory=dict)
    single_overrides: Tree = field(default_factory=dict)
    """The overrides that give the windows of the schedule `SINGLE`."""
    budgets: dict[float, float] = field(default_factory=dict)
    """The budgets at which the schedules are compared, each with a factor for the middle rate of the rate search."""


SCALES = {
    "paper": Scale(recipe={}, lambda_count=10, seeds=3),
    "cpu": Scale(
        recipe={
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
        lambda_count=5,
        seeds=5,
        cnn_overrides={"model.layers": 2, "training.compile": "never"},
        single_overrides={"curriculum.windows": 3, "curriculum.start": 3, "curriculum.last_share": 0.8},
        budgets={0.25: 1.2, 1: 1},
    ),
}


class Experiments:
    """Builds the proposals of every experiment at one scale. The user's `overrides` apply to all of them.

    `figures` and `rate_searches` run first. `schedules` and `ablation` then take `tuned`, which maps each arm to its
    recipe with the best learning rate.
    """

    def __init__(self, scale: str, overrides: Overrides = None) -> None:
        if scale not in SCALES:
            raise BadInput(f"--scale must be {' or '.join(SCALES)}, but is {scale!r}")
        self.name = scale
        self.scale = SCALES[scale]

        self.base = cast(SortingRecipe, load_recipe(self.scale.recipe, overrides)[0])
        cnn_base = with_overrides(self.base, self.scale.cnn_overrides | as_mapping(overrides))
        self.recipes_by_body = {
            "transformer": with_overrides(self.base, {"model.body": "transformer"}),
            "cnn": with_overrides(cnn_base, {"model.body": "cnn"}),
        }

        self.lambdas = _figure_lambdas(self.base, self.scale.lambda_count)
        self.published = _published_accuracies(self.lambdas) if is_papers_task(self.base.task) else None
        """The paper's accuracy without a curriculum at each of `lambdas`, by body. It is None for another task."""

    def alone(self, body: str) -> list[Proposal]:
        """Figure 2: for each λ, a new model that trains on that window alone."""
        proposals = []
        for lam in dict.fromkeys(self.lambdas):  # All λ are equal if the curriculum starts at the target.
            recipe = _single_window(self.recipes_by_body[body], lam, _ALONE_SHARE)
            proposals.append(Proposal(recipe, label=f"{body}, λ {lam:.2g} alone", test_dials=[{LAMBDA: lam}]))
        return proposals

    def reference(self) -> Proposal:
        """Figure 4: a long training on the target, without a curriculum."""
        target = self.base.task.sigma_min
        recipe = _single_window(self.base, target, _REFERENCE_SHARE)
        return Proposal(recipe, label="reference", test_dials=[recipe.task.targets])

    def curriculum(self, body: str) -> Proposal:
        """Figures 5 and 6: one model that trains with the paper's curriculum, and is then tested at every λ."""
        return Proposal(
            self.recipes_by_body[body], label=f"{body}, curriculum", test_dials=[{LAMBDA: lam} for lam in self.lambdas]
        )

    def figures(self) -> list[Proposal]:
        """The proposals of all four figures. The long ones come first, so that the workers finish together."""
        proposals = [self.curriculum(body) for body in reversed(BODIES)]
        proposals.append(self.reference())
        for body in reversed(BODIES):
            proposals.extend(self.alone(body))
        return proposals

    def arms(self) -> dict[Arm, SortingRecipe]:
        """The recipe of each schedule at each budget, before its learning rate is tuned."""
        if not self.scale.budgets:
            return {}
        single = self._single_schedule()
        control = with_overrides(single, {"curriculum.control": True})
        recipes = {RESTARTS: self.base, SINGLE: single, CONTROL: control}

        arms = {}
        for budget, rate_factor in sorted(self.scale.budgets.items(), reverse=True):
            for name, recipe in recipes.items():
                at_budget = schedule.with_explicit_lists(recipe, budget)
                arms[budget, name] = schedule.with_scaled_rates(at_budget, rate_factor)
        return arms

    def rate_searches(self) -> dict[Arm, RateSearch]:
        """A new search over learning rates for every arm, on the recipe's own seed and direction."""
        return {
            arm: RateSearch(recipe, ACCURACY, _RATE_FACTOR, label=partial(_rate_search_label, arm))
            for arm, recipe in self.arms().items()
        }

    def schedules(self, tuned: dict[Arm, SortingRecipe]) -> dict[Arm, list[Proposal]]:
        """Each arm on several seeds, at its tuned learning rate."""
        return {arm: self._on_several_seeds(arm_name(arm, recipe), recipe) for arm, recipe in tuned.items()}

    def ablation(self, tuned: dict[Arm, SortingRecipe] | None = None) -> dict[str, list[Proposal]]:
        """The paper's schedule at the smallest budget, with and without its curriculum and its weighted loss.

        Without the curriculum, the steps, learning rates and restarts stay the same.
        """
        base = tuned[min(self.scale.budgets), RESTARTS] if tuned else self.base
        proposals = {}
        for curriculum_name, is_control in (("curriculum", False), ("no curriculum", True)):
            for loss in ("weighted", "rmse"):
                name = f"{curriculum_name}, {loss}"
                recipe = with_overrides(base, {"curriculum.control": is_control, "training.loss": loss})
                proposals[name] = self._on_several_seeds(name, recipe)
        return proposals

    def _single_schedule(self) -> SortingRecipe:
        """The recipe of the schedule `SINGLE`, with the base recipe's number of iterations."""
        overrides: Tree = self.scale.single_overrides | ONE_SCHEDULE
        # A user's overrides may leave fewer iterations than windows, or a task whose easiest λ is below the start.
        overrides["curriculum.total_iterations"] = max(_total_iterations(self.base), overrides["curriculum.windows"])
        overrides["curriculum.start"] = min(overrides["curriculum.start"], self.base.task.sigma_max)
        return with_overrides(self.base, overrides)

    def _on_several_seeds(self, name: str, recipe: SortingRecipe) -> list[Proposal]:
        if self.scale.budgets:
            # The recipe's own seed and direction chose the learning rate, so scores on them would be too good.
            return _on_fresh_tasks(name, recipe, self.scale.seeds)
        return on_seeds(name, recipe, [recipe.seed + offset for offset in range(self.scale.seeds)])


def tuned_arms(searches: Mapping[Arm, RateSearch]) -> dict[Arm, SortingRecipe]:
    """Each arm's recipe at the learning rate that had the best validation accuracy."""
    return {arm: cast(SortingRecipe, search.ranked_jobs()[0].recipe) for arm, search in searches.items()}


def arm_name(arm: Arm, recipe: SortingRecipe) -> str:
    _, schedule_name = arm
    return f"{schedule_name}, {schedule.total_steps(recipe):,} steps"


def _rate_search_label(arm: Arm, multiple: float, recipe: SortingRecipe) -> str:
    return f"{arm_name(arm, recipe)}, rate × {multiple:.2g}"


def _total_iterations(recipe: SortingRecipe) -> int:
    return sum(schedule.lengths(recipe.curriculum))


def _single_window(recipe: SortingRecipe, lam: float, share: float) -> SortingRecipe:
    """A recipe that spends `share` of the iterations on one window, with the conventional RMSE loss."""
    # Rounding first keeps a floating-point error from adding an iteration.
    iterations = math.ceil(round(share * _total_iterations(recipe), 6))
    return with_overrides(recipe, {"curriculum": {"lambdas": [lam], "iterations": iterations}, "training.loss": "rmse"})


def _figure_lambdas(recipe: SortingRecipe, count: int) -> tuple[float, ...]:
    """`count` values of λ, evenly spaced on a log axis from the recipe's first window to exactly its target."""
    target = recipe.task.sigma_min
    spaced = np.geomspace(schedule.dial_values(recipe)[0][LAMBDA], target, count)
    rounded = [float(f"{lam:.6g}") for lam in spaced[:-1]]
    return (*rounded, target)


def _published_accuracies(lambdas: tuple[float, ...]) -> dict[str, list[float]]:
    """The paper reports ten values of λ, from 1 to 1e-4. This interpolates between them, linearly in log λ."""
    decades = -np.log10(lambdas)
    published_decades = np.linspace(0, 4, 10)
    return {
        body: np.interp(decades, published_decades, PUBLISHED_ACCURACIES[body]).round(3).tolist() for body in BODIES
    }


def _on_fresh_tasks(name: str, recipe: SortingRecipe, count: int) -> list[Proposal]:
    """Like `on_seeds`, but each proposal also has a hidden direction of its own. Both count up from the recipe's."""
    first_direction = recipe.task.direction if isinstance(recipe.task.direction, int) else 0
    proposals = []
    for offset in range(1, count + 1):
        new_task = with_overrides(recipe, {"task.direction": (first_direction + offset) % 2**63})
        proposals += on_seeds(name, new_task, [(recipe.seed + offset) % 2**63])
    return proposals
