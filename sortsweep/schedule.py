"""`Schedule`: a recipe's dials and learning rates, step by step, for a training loop of your own.

This module imports no torch, Ray, Optuna or MLflow. Only the methods that need torch import it.
"""

import csv
import io
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast, overload

from sortsweep.config import budget
from sortsweep.config import schedule as resolving
from sortsweep.config.dials import SHARE, DialValues
from sortsweep.config.dotted_keys import to_plain_data
from sortsweep.config.fields import to_integer
from sortsweep.config.loading import Source, load_recipe_alone, load_single_point
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput

if TYPE_CHECKING:
    import torch

_CSV_COLUMNS = ("step", "window", "lr")


@dataclass(frozen=True)
class Step:
    """One optimiser step."""

    number: int
    """The step's place in the whole schedule, counted from 0."""
    window: int
    """The number of the step's window, counted from 1."""
    lr: float | None
    """None if the recipe is that of your own loop, and has no `training.lr`."""
    dials: DialValues
    """The dials to draw the step's batch with. Under `replay`, some steps have those of an earlier window."""
    ends_window: bool = field(default=False, compare=False)
    """Whether this is the last step of its window."""


@dataclass(frozen=True)
class Window:
    """One stage of a schedule."""

    number: int
    """The window's place, counted from 1."""
    first_step: int
    """The number of the window's first step."""
    steps: int
    lr: float | None
    """The peak learning rate."""
    dials: DialValues


class Steps(Sequence[Step]):
    """Some of a schedule's steps, as a slice gives them. Each is computed when it is asked for."""

    def __init__(self, step_at: Callable[[int], Step], numbers: range) -> None:
        self._step_at = step_at
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Step: ...

    @overload
    def __getitem__(self, index: slice) -> "Steps": ...

    def __getitem__(self, index: int | slice) -> "Step | Steps":
        if isinstance(index, slice):
            return Steps(self._step_at, self._numbers[index])
        try:
            return self._step_at(self._numbers[operator.index(index)])
        except IndexError:
            raise IndexError(f"there is no step {index} in a schedule of {len(self):,} steps") from None

    def __iter__(self) -> Iterator[Step]:
        return map(self._step_at, self._numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))


class Schedule(Steps):
    """The steps of a recipe, with the very dials and learning rates that `sortsweep train` gives them.

        schedule = sortsweep.Schedule.load("best.yaml")
        for step in schedule:
            step.dials["digits"], step.lr, step.window

    A step is computed when it is asked for, so a schedule of any length takes little memory. A recipe with
    `advance_at` gives the full lengths of its windows.
    """

    def __init__(self, recipe: Recipe, steps: int | None = None) -> None:
        """Lay out a recipe's schedule, over `steps` steps if that is given. Call `load` and `scaled` instead."""
        self._recipe = recipe
        lengths, planned_lengths = _window_lengths(recipe, steps)
        self._pieces = resolving.rate_pieces_over(recipe, planned_lengths)
        self._resolved = resolving.resolve(recipe)
        self._bounds = [0, *accumulate(lengths)]
        super().__init__(self._step, range(self._bounds[-1]))

    @classmethod
    def load(cls, recipe: Source, *, run_code: bool = False) -> "Schedule":
        """Return the schedule of a recipe, given as a path, a mapping or a `Recipe`.

        None of the code, packages and data that the recipe names need to exist, and none of its code is run.

        Args:
            recipe: The recipe.
            run_code: Whether to run the recipe's task and model after all, to count the steps that
                `curriculum.total_flops` pays for. The built-in task and models do not need this.

        Raises:
            BadInput: The recipe has a mistake, or is a search space.
        """
        loaded = load_recipe_alone(recipe)
        if budget.is_fitted(loaded):
            return cls(loaded)
        if not run_code:
            raise BadInput(
                "curriculum.total_flops: the steps that it pays for are known only once your model has been run. "
                "Pass run_code=True, or load the recipe that `best` or `train` writes"
            )
        from sortsweep.runner.preflight import with_counted_flops

        return cls(with_counted_flops(load_single_point(recipe)).recipe_at({}))

    @property
    def windows(self) -> list[Window]:
        windows = []
        for index, resolved in enumerate(self._resolved):
            start, end = self._bounds[index : index + 2]
            windows.append(Window(index + 1, start, steps=end - start, lr=resolved.lr, dials=dict(resolved.dials)))
        return windows

    @property
    def batch_size(self) -> int:
        """The recipe's batch size, which its learning rates were found for."""
        if self._recipe.preset.is_own_loop:
            raise BadInput(
                "the recipe of your own loop has no batch size. Write the one that your loop uses in its place"
            )
        return attrgetter("training.batch_size")(self._recipe)

    def __repr__(self) -> str:
        dial_names = ", ".join(self._resolved[0].dials)
        return f"<Schedule of {dial_names}: {self._bounds[-1]:,} steps in {len(self._resolved)} windows>"

    def _step(self, number: int) -> Step:
        position = bisect_right(self._bounds, number)
        step_in_window = number - self._bounds[position - 1]
        peak = self._resolved[position - 1].lr
        lr = None if peak is None else self._pieces[position - 1].rate(peak, step_in_window)
        drawn_from = resolving.replayed_window(self._recipe.curriculum.replay, position, step_in_window)
        dials = dict(self._resolved[drawn_from - 1].dials)
        return Step(number, position, lr, dials, ends_window=number + 1 == self._bounds[position])

    def scaled(self, steps: int, *, scale_lr: bool = False) -> "Schedule":
        """Return this schedule with exactly `steps` steps. The windows keep their shares.

        They keep their peak rates too, unless `scale_lr` changes those as `train --scale-lr` does.
        """
        steps = _whole_number("steps", steps)
        if steps < len(self._resolved):
            raise BadInput(f"{steps} steps are too few for {len(self._resolved)} windows. Each needs at least 1")
        factor = (steps / len(self)) ** resolving.RATE_POWER if scale_lr else 1
        return Schedule(resolving.with_scaled_rates(self._recipe, factor), steps)

    def to_csv(self) -> str:
        """Return a table with a row for each step, and the columns `step`, `window`, `lr` and each dial.

        A dial that has the name of one of the other columns gets the column `dials.NAME`.
        """
        dial_columns = [f"dials.{name}" if name in _CSV_COLUMNS else name for name in self._resolved[0].dials]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*_CSV_COLUMNS, *dial_columns])
        writer.writerows([step.number, step.window, step.lr, *step.dials.values()] for step in self)
        return text.getvalue()

    def lr_scheduler(self, optimizer: "torch.optim.Optimizer") -> "torch.optim.lr_scheduler.LRScheduler":
        """Return a torch scheduler that sets each step's learning rate. Call its `step` after each optimiser step.

        The optimiser's first parameter group gets the schedule's rate, whatever rate it had. The other groups keep
        their ratios to the first. After the last step, the rate stays as it is.
        """
        from sortsweep.integrations.pytorch import ScheduledLR

        if not resolving.has_rate(self._recipe):
            raise BadInput("this schedule has no learning rate. Keep your own scheduler, or give `training.lr`")
        return ScheduledLR(optimizer, self)

    def sampler(
        self,
        difficulty: Any,
        batch_size: int | None = None,
        *,
        accumulation: int = 1,
        start: int = 0,
        place: tuple[int, int] | None = None,
    ) -> "torch.utils.data.Sampler[int]":
        """Return a sampler for `DataLoader(dataset, batch_size=batch_size, sampler=...)`, for the dial `share`.

        One pass over that loader is the whole schedule. Each process gets its own part of a step's examples.

        Args:
            difficulty: One number for each example of the dataset. Larger is harder.
            batch_size: The loader's batch size. The default is the recipe's, which gives the batches of `train`.
            accumulation: The number of batches that a process takes for each step.
            start: The number of steps that are already trained.
            place: This process's rank and the number of processes. The default is what `torch.distributed` has.
        """
        from sortsweep.integrations.pytorch import PacedSampler

        if SHARE not in self._recipe.task.dials:
            dial_names = ", ".join(self._resolved[0].dials)
            fix = "Draw each batch with its step's `dials` instead"
            raise BadInput(f"a sampler needs the dial `{SHARE}`, but this schedule has {dial_names}. {fix}")
        batch_size = self.batch_size if batch_size is None else _whole_number("batch_size", batch_size)
        return self._sampler(PacedSampler, difficulty, batch_size, accumulation, start, place)

    def loader(
        self,
        loader: "torch.utils.data.DataLoader[Any]",
        *,
        difficulty: Any = None,
        transform: Callable[..., Any] | None = None,
        batch_transform: Callable[..., Any] | None = None,
        accumulation: int = 1,
        start: int = 0,
        place: tuple[int, int] | None = None,
    ) -> "torch.utils.data.DataLoader[Any]":
        """Return a loader like yours, over which one pass is the whole schedule.

        It has your dataset, batch size, collate function and workers. It takes the examples in seeded, shuffled
        passes. The arguments that are not named below are those of `sampler`.

        Args:
            loader: Your loader, which is left as it is.
            transform: Is called as `transform(example, **dials)` with each dial but `share`, and returns the example.
            batch_transform: The same for a whole batch, after the collate function.
        """
        from sortsweep.integrations.pytorch import DialSampler, batch_size_of, loader_like

        batch_size = batch_size_of(loader)
        dial_names = self.windows[0].dials
        other_dials = ", ".join(name for name in dial_names if name != SHARE)
        if other_dials and not (transform or batch_transform):
            raise BadInput(f"nothing applies {other_dials}. Pass a `transform` or `batch_transform` that takes it")
        if (difficulty is None) == (SHARE in dial_names):
            raise BadInput(
                f"`difficulty` and the dial `{SHARE}` need each other. The dials are {', '.join(dial_names)}"
            )
        ranking = range(len(cast(Sized, loader.dataset))) if difficulty is None else difficulty
        sampler = self._sampler(DialSampler, ranking, batch_size, accumulation, start, place)
        return loader_like(loader, sampler, transform, batch_transform)

    def _sampler(
        self, kind: type, difficulty: Any, batch_size: int, accumulation: int, start: int, place: tuple[int, int] | None
    ) -> Any:
        # A run's schedule takes each step that is read as progress. A sampler reads ahead, so it gets a plain copy.
        plain = self.scaled(len(self))
        accumulation = _whole_number("accumulation", accumulation)
        order = self._recipe.curriculum.order
        return kind(plain, difficulty, order, self._recipe.seed, batch_size, accumulation, start, place)


def _window_lengths(recipe: Recipe, steps: int | None) -> tuple[list[int], list[int]]:
    """Return the steps of each window, and the steps that its piece of the rate curve is laid out for."""
    iteration_steps = recipe.step_unit
    counts = resolving.lengths(recipe.curriculum)
    planned = recipe.curriculum.planned or counts
    if steps is None:
        return [count * iteration_steps for count in counts], [count * iteration_steps for count in planned]

    # Whole iterations are kept where they add up to `steps`, so that the result is that of `train --scale`.
    fits_iterations = steps % iteration_steps == 0 and steps // iteration_steps >= len(counts)
    unit = iteration_steps if fits_iterations else 1
    scale = steps // unit / sum(counts)
    scaled = resolving.apportion(steps // unit, counts)
    scaled_planned = scaled
    if recipe.curriculum.planned:
        scaled_planned = [max(round(old * scale), count) for old, count in zip(planned, scaled, strict=True)]
    return [count * unit for count in scaled], [count * unit for count in scaled_planned]


def _whole_number(name: str, value: Any) -> int:
    """Return an argument as a positive int. Raise BadInput if it is none."""
    try:
        number = to_integer(to_plain_data(value))
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None
    if number < 1:
        raise BadInput(f"{name}: must be at least 1, but is {number}")
    return number
