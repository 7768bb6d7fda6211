"""`Run`: what a user's own training loop is given, and through which it reports.

This module imports no torch, Ray, Optuna or MLflow. A run appends each event as a line of JSON to a file, which
`loops/follower.py` reads. So it works alike in a function, in a command, and in the processes that those start.
"""

import base64
import copy
import io
import json
import operator
import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

from sortsweep.config import dotted_keys
from sortsweep.config.loading import Source, load_recipe_alone
from sortsweep.config.problems import short_repr
from sortsweep.config.schedule import resolve
from sortsweep.config.schema import Recipe, read_recipe
from sortsweep.errors import BadInput
from sortsweep.results import Tree
from sortsweep.schedule import Schedule, Step, Window

RUN_VARIABLE = "SORTSWEEP_RUN"
"""The environment variable in which a command finds the path of the file that describes its run."""

_PROGRESS_SECONDS = 0.5


class Run:
    """One training by your own loop.

    def train(run):
        torch.manual_seed(run.seed)
        for step in run.schedule:
            train_step(**step.dials)
            if step.ends_window:
                run.report({"loss": validate()})
    """

    def __init__(
        self, recipe: Recipe, folder: Path, device: str | None, wants_test: bool, events: Path | None = None
    ) -> None:
        """sortsweep makes the run. A function is given it, and a command calls `current_run`."""
        self.seed = recipe.seed
        self.folder = folder
        """A folder of this training's own. A training that was killed gets the same one again."""
        self.wants_test = wants_test
        """Whether to call `report_test` at the end. A search never does, so that it cannot fit the test set."""
        self.schedule: Schedule = _WatchedSchedule(recipe, self)
        self.on_event: Callable[[], None] | None = None
        """Is called after each event, if the process that reads them is this one."""

        self._recipe = recipe
        self._device = device
        self._events = events
        self._process = os.getpid()
        self._read: set[str] = set()
        self._position: int | None = None
        self._next_progress = 0.0

    def __getstate__(self) -> Tree:
        return vars(self) | {"on_event": None}

    @property
    def args(self) -> Tree:
        """The values of `loop.args` in this training."""
        self.note_read("args")
        return (
            copy.deepcopy(dotted_keys.get(self._recipe.model_dump(), "loop.args"))
            if self._recipe.preset.is_own_loop
            else {}
        )

    @property
    def lr(self) -> float | None:
        """The peak learning rate, to which your loop applies its own curve. None if the file gives no rate."""
        self.note_read("lr")
        return resolve(self._recipe)[0].lr

    @property
    def device(self) -> str:
        """`cpu`, `cuda` or `cuda:N`. A trial sees only the GPUs that are its own."""
        if self._device is None:
            from sortsweep.utils.devices import pick_device

            self._device = str(pick_device())
        return self._device

    def report(self, scores: Mapping[str, Any], figure: Any = None, *, step: int | None = None) -> None:
        """Report the validation scores on the target. Call this at least once, after the last step.

        The last report in a window gives that window's scores. Only the process of rank 0 is heard.

        Args:
            scores: Numbers by name. `flops` and `parameters` are taken as the cost so far and the model's size.
            figure: A matplotlib figure, which becomes the window's picture. It may also be one of the scores' values.
            step: The number of the step that was trained last. The default is the step that was last taken from
                `schedule`, which a prefetching loader may be ahead of.
        """
        numbers, figures = _split_scores(scores)
        event: Tree = {"scores": numbers, "step": self._position if step is None else operator.index(step)}
        for picture in figures if figure is None else [figure]:
            png = io.BytesIO()
            picture.savefig(png, format="png", dpi=100)
            event["png"] = base64.b64encode(png.getvalue()).decode()
        self._send(event)

    def report_test(self, scores: Mapping[str, Any]) -> None:
        """Report the final model's scores on the test set, if `wants_test`."""
        self._send({"test": _split_scores(scores)[0]})

    def note_read(self, what: str) -> None:
        """Record that the loop has read its `dials`, its `lr` or its `args`."""
        if what not in self._read:
            self._read.add(what)
            self._send({"read": what})

    def note_step(self, step: Step) -> None:
        """Record that the loop has come to a step."""
        self._position = step.number
        if step.ends_window or time.monotonic() >= self._next_progress:
            # The first step of the next window is sent at once, since it closes this one.
            self._next_progress = 0 if step.ends_window else time.monotonic() + _PROGRESS_SECONDS
            self._send({"step": step.number})

    def _send(self, event: Tree) -> None:
        if self._events is None or not _is_rank_zero():
            return
        with self._events.open("ab", buffering=0) as file:
            file.write(json.dumps(event | {"time": time.time()}).encode() + b"\n")
        if self.on_event and os.getpid() == self._process:
            self.on_event()


def current_run(default: Source | None = None) -> Run:
    """Return the run of a script that sortsweep has started, as `loop.command`.

    Args:
        default: The recipe to follow when the script is run by hand, such as `best.yaml`. Reports then go nowhere,
            and `run.folder` is the working directory.

    Raises:
        BadInput: The script was run by hand, and there is no `default`.
    """
    if RUN_VARIABLE in os.environ:
        return _described_run(os.environ[RUN_VARIABLE])
    if default is None:
        raise BadInput('sortsweep did not start this script. To run it by hand, call current_run(default="best.yaml")')
    recipe = load_recipe_alone(default)
    tuned = recipe.preset.tuned_arguments()
    missing = [f"{name} {value}" for name, value in tuned.items() if not any(value in word for word in sys.argv[1:])]
    if missing:
        warnings.warn(f"the recipe was tuned with {', '.join(missing)}. Pass that on the command line", stacklevel=2)
    return Run(recipe, Path(), device=None, wants_test=True)


@cache
def _described_run(path: str) -> Run:
    described = json.loads(Path(path).read_bytes())
    recipe = read_recipe(described["recipe"])
    return Run(
        recipe, Path(described["folder"]), described["device"], described["wants_test"], Path(described["events"])
    )


def _is_rank_zero() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) in ("0", "-1")


def _split_scores(scores: Mapping[str, Any]) -> tuple[dict[str, float], list[Any]]:
    """Return a report's numbers by name, and the figures among its values."""
    if not isinstance(scores, Mapping):
        raise BadInput(f'a report needs scores by name, as in {{"loss": 0.5}}, but is {short_repr(scores)}')
    numbers = {}
    figures = []
    for name, value in scores.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable()) or name == "dials":
            raise BadInput(f"a score cannot be named {name!r}. Use other printable text")
        if hasattr(value, "savefig"):
            figures.append(value)
            continue
        try:
            numbers[name] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise BadInput(f"the score {name!r} needs one number, but is {short_repr(value)}") from None
    return numbers, figures


class _WatchedStep(Step):
    """A step that tells its run which of its fields are read. It compares, prints and is copied as a plain `Step`."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("dials", "lr"):
            vars(self)["_run"].note_read(name)
        return Step if name == "__class__" else super().__getattribute__(name)

    def __reduce__(self) -> tuple[type[Step], tuple[Any, ...]]:
        return Step, astuple(self)


class _WatchedSchedule(Schedule):
    """A schedule that tells its run how far the loop has come, and what it has read."""

    def __init__(self, recipe: Recipe, run: Run) -> None:
        super().__init__(recipe)
        self._run = run

    def _step(self, number: int) -> Step:
        step = _WatchedStep(**vars(super()._step(number)))
        vars(step)["_run"] = self._run
        self._run.note_step(step)
        return step

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and index.start and index.indices(len(self))[0] > 0:
            # A loop that resumes has already trained, and so read, the steps before these.
            self._run.note_read("dials")
            self._step(index.indices(len(self))[0] - 1)
        return super().__getitem__(index)

    @property
    def windows(self) -> list[Window]:
        self._run.note_read("dials")
        return super().windows

    def lr_scheduler(self, optimizer: Any) -> Any:
        self._run.note_read("lr")
        return Schedule(self._recipe).lr_scheduler(optimizer)

    def sampler(self, *arguments: Any, **options: Any) -> Any:
        self._run.note_read("dials")
        return Schedule(self._recipe).sampler(*arguments, **options)
