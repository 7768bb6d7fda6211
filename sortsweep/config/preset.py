"""`Preset`: all that the core asks about a recipe beside its schedule. The core itself trains nothing.

Each kind of recipe in `schema.RECIPE_CLASSES` has a subclass, which `recipe.preset` returns. The defaults here suit a
training of which nothing is known but its dials.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from sortsweep.config import dial_checks
from sortsweep.config.dials import DialValues
from sortsweep.config.problems import Problem
from sortsweep.config.schedule import Window
from sortsweep.config.schema import Recipe, Section
from sortsweep.results import Tree

if TYPE_CHECKING:
    from sortsweep.loop import Loop
    from sortsweep.store.picture import Picture, Style

SMALL_STEP_FLOPS = 1e9
"""A step below this is too short for threads to help, or to fill a GPU."""
UnusedKeys = tuple[Collection[str], str]
"""Dotted keys that have no effect, and a clause that gives the reason."""


class Preset(ABC):
    is_own_loop = False
    """Whether the user's own code trains. Its FLOPs are then not counted, and its rate may follow any curve."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    # Training

    @abstractmethod
    def loop_class(self) -> "type[Loop]":
        """Return the kind of loop that trains the recipe. This may import torch."""

    @property
    def runs_user_code(self) -> bool:
        return True

    def tuned_arguments(self) -> dict[str, str]:
        """Return the values that the recipe's command is given on its command line, by name."""
        return {}

    def window_identity(self, window: Window) -> tuple[object, ...]:
        """Return what a window's key hashes."""
        return astuple(window)

    # Checking a file. These run none of the user's code.

    def conflicts(self) -> Iterator[Problem]:
        """Yield why the recipe cannot be trained, although each of its keys is valid."""
        yield from dial_checks.end_conflicts(self.recipe.task)

    def value_conflicts(self) -> Iterator[Problem]:
        """Yield the values in the curriculum that the dials do not take."""
        yield from dial_checks.value_conflicts(self.recipe)

    def objective_conflicts(self, objectives: Sequence[str]) -> Iterator[Problem]:
        if "precision_limit" in objectives:
            fix = "Write min:loss, or min:NAME or max:NAME for your own metric"
            yield Problem("sweep.objective", f"precision_limit is for the sorting task. {fix}")

    def memory_conflicts(self, limit: int, whose: str) -> Iterable[Problem]:
        """Return a problem if the training is known to need over `limit` bytes. `whose` names that limit."""
        return ()

    def warnings(self) -> Iterator[Problem]:
        """Yield what the recipe is allowed to do, but probably does not mean to."""
        yield from dial_checks.unreached_targets(self.recipe)

    def unused_keys(self) -> Iterable[UnusedKeys]:
        return ()

    def irrelevant_keys(self) -> list[str]:
        """Return the dotted keys that a written recipe leaves out, since they do not apply to it."""
        sections = [(name, section) for name, section in self.recipe if isinstance(section, Section)]
        return [f"{name}.{key}" for name, section in sections for key in sorted(section.ignored_names())]

    # Checking the user's code, by running it

    @abstractmethod
    def check_code(self, examples: Sequence[Any], objectives: Sequence[str]) -> None:
        """Raise BadInput if the user's code works in none of the examples, which are recipes like this one."""

    def build_problem(self) -> str | None:
        """Return why the user's code cannot build this recipe, or None if it can."""
        return None

    def input_hashes(self) -> dict[str, str]:
        """Return hashes of the inputs that the recipe does not hold, each by a phrase that names the input."""
        return {}

    # Costs
    @property
    def flops_are_known(self) -> bool:
        """Whether `training_flops` runs none of the user's code."""
        return False

    def training_flops(self) -> int:
        """Return the FLOPs of the whole training, or 0 if they cannot be counted."""
        return 0

    @property
    def is_small(self) -> bool:
        """Whether a step is known to be below `SMALL_STEP_FLOPS` without running it."""
        return False

    def threads(self, cores: float = 1) -> int:
        """Return the number of threads for a training that may use `cores` cores."""
        return 1 if self.is_small else max(int(cores), 1)

    # Judging and showing results

    @property
    def score_names(self) -> tuple[str, ...]:
        """The scores that every training of this kind has."""
        return ("loss",)

    def scores_of_divergence(self) -> Tree:
        """Return the scores of a training that diverged, as far as their worst values are known."""
        return {}

    @property
    def chance(self) -> float | None:
        """The accuracy of guessing, if it is known."""
        return None

    @property
    def published(self) -> float | None:
        """A published accuracy on this very task, if there is one."""
        return None

    def notes(self) -> list[str]:
        """Return sentences that help to read the scores."""
        return []

    @property
    def final_scale(self) -> int:
        """The `train --scale` to suggest for the final training."""
        return 1

    @property
    def plain_start(self) -> DialValues:
        """The dials with which an untuned curriculum starts."""
        return {dial.name: dial.easy for dial in self.recipe.task.all_dials()}

    def own_baselines(self) -> Mapping[str, Recipe]:
        """Return the baselines, by name, that `confirm` trains in place of an untuned curriculum of even steps."""
        return {}

    def picture_style(self, picture: "Picture") -> "Style | None":
        """Return how to draw a window's picture, or None to draw the objective over the dials."""
        return None
