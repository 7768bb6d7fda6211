"""Following one attempt by a user's loop: reading its events, and turning them into windows for the observer."""

import base64
import json
import math
import tempfile
import time
import uuid
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, cast

from sortsweep.config import schedule
from sortsweep.config.objective import COSTS
from sortsweep.loop import Diverged, Loop, Misused, Paused
from sortsweep.loops.schema import LoopRecipe
from sortsweep.results import Metrics, RuntimeIdentity, TestScores, Tree
from sortsweep.store.keys import window_keys
from sortsweep.store.picture import Picture
from sortsweep.store.windows import WindowRecord, WindowResult

_HEARTBEAT_SECONDS = 0.5


class OwnLoop(Loop):
    """A loop that the user's code runs. A subclass starts that code."""

    recipe: LoopRecipe

    @classmethod
    def runtime_of(cls, recipe: LoopRecipe, device: str | None, threads: int) -> RuntimeIdentity:
        if device != "cpu":
            from sortsweep.utils.devices import pick_device

            device = str(pick_device(device))
        return {"device": device, "threads": threads if device == "cpu" else None, "compiled": False, "torch": ""}

    def run(self) -> Tree:
        job = self.assignment
        job.folder.mkdir(parents=True, exist_ok=True)
        runtime = self.runtime_of(self.recipe, job.device, job.threads)
        # Each attempt has keys of its own, so the study and MLflow drop the scores of an earlier one.
        keys = window_keys(self.recipe, runtime, salt=uuid.uuid4().hex)
        self.observer.begin(keys)
        with tempfile.TemporaryDirectory() as scratch, Path(scratch, "events").open("x+b") as events:
            follower = Follower(self, keys, events)
            self.train(follower, runtime["device"], Path(events.name))
            follower.finish()
        return {"runtime": runtime, "model": None, "sorts": False, "needs_allow_factory": [], "folder": str(job.folder)}

    @abstractmethod
    def train(self, follower: "Follower", device: str, events: Path) -> None:
        """Run the user's code to its end, and call `follower.poll` whenever it may have added to `events`."""


class Follower:
    """A window is passed on once the loop has reported in it and gone on, and the last one when the loop has ended."""

    def __init__(self, loop: OwnLoop, keys: list[str], events: BinaryIO) -> None:
        self.read: set[str] = set()
        """What the loop has read of `dials`, `lr` and `args`."""
        self._loop = loop
        self._keys = keys
        self._events = events
        self._unfinished_line = b""
        self._windows = schedule.resolve(loop.recipe)
        self._ends = list(accumulate(window.steps for window in self._windows))
        self._furthest_step: int | None = None
        self._last_heartbeat = -math.inf
        self._passed_on = 0
        self._test: Tree | None = None
        # These two are keyed by the window's index.
        self._reports: dict[int, Tree] = {}
        self._start_times: dict[int, float] = {}

    def poll(self) -> None:
        """Take the new events. Raise Paused if the observer wants the training to stop."""
        *lines, self._unfinished_line = (self._unfinished_line + self._events.read()).split(b"\n")
        for line in lines:
            self._take(json.loads(line))
        if time.monotonic() - self._last_heartbeat >= _HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            if not self._loop.observer.heartbeat(self._furthest_step or 0):
                raise Paused

    def _take(self, event: Tree) -> None:
        if "read" in event:
            self.read.add(event["read"])
            return
        if "test" in event:
            self._test = event["test"]
            return

        last_step = self._ends[-1] - 1
        if event["step"] is not None:
            self._furthest_step = max(event["step"], self._furthest_step or 0)
        # A loop that takes no step from its schedule, and follows its windows instead, reports on the whole.
        known = (number for number in (event["step"], self._furthest_step) if number is not None)
        step = min(next(known, last_step), last_step)
        index = bisect_right(self._ends, step)
        self._start_times.setdefault(index, event["time"])
        self._pass_on(until=max((earlier + 1 for earlier in self._reports if earlier < index), default=0))
        if "scores" in event:
            earlier = self._reports.get(index)
            if earlier and earlier["step"] == step:
                event = earlier | event | {"scores": earlier["scores"] | event["scores"]}
            self._reports[index] = event | {"step": step}
            self._finite(event["scores"], index)

    def _finite(self, scores: dict[str, float], index: int) -> dict[str, float]:
        """Return the finite scores. Raise Diverged if one that ranks the trial is not, or if none is."""
        finite = {name: score for name, score in scores.items() if math.isfinite(score)}
        lost = scores.keys() - finite.keys()
        if lost & set(self._loop.assignment.needed_scores) or (lost and not finite):
            raise Diverged(f"diverged (NaN) in window {index + 1}")
        return finite

    def finish(self) -> None:
        """Check that the loop has done its part, and pass on the remaining windows."""
        with suppress(Paused):  # The training is over, and only has to be recorded.
            self.poll()
        total = self._ends[-1]
        last_report = self._reports.get(len(self._windows) - 1)
        example = f'run.report({{"{next(iter(self._loop.assignment.needed_scores), "loss")}": ...}})'
        if self._furthest_step is not None and self._furthest_step < total - 1:
            # Progress is sent only now and then, so the very step is not known.
            window = bisect_right(self._ends, self._furthest_step) + 1
            raise Misused(
                f"the loop stopped before its schedule of {total:,} steps ended, in window {window} of "
                f"{len(self._windows)} or just after it. Take every step of `run.schedule`, or lower "
                "curriculum.total_steps"
            )
        if not self._reports:
            raise Misused(f"the loop reported nothing. Call {example} after its last step")
        if last_report is None or last_report["step"] < total - 1:
            raise Misused(
                f"the loop did not report after its last step, so it has no final score. Call {example} there"
            )
        self._require_needed_scores(last_report["scores"], "last report")
        if self._test is not None and self._loop.assignment.test_dials:
            self._require_needed_scores(self._test, "test report", ignore=COSTS)
        self._pass_on(until=len(self._windows))

    def _require_needed_scores(self, scores: Mapping[str, float], source: str, ignore: Sequence[str] = ()) -> None:
        for name in self._loop.assignment.needed_scores:
            if name not in scores and name not in ignore:
                raise Misused(
                    f"sweep.objective: the loop's {source} has no {name!r}, only {', '.join(scores) or 'nothing'}. "
                    "Report it, or name one of those as min:NAME or max:NAME"
                )

    def _require_reads(self) -> None:
        if "dials" not in self.read:
            names = ", ".join(f'step.dials["{name}"]' for name in self._windows[0].dials)
            raise Misused(f"the loop never reads its dials, so every schedule is the same to it. Train with {names}")
        if self._windows[0].lr is not None and "lr" not in self.read:
            raise Misused(
                "training.lr: the loop never reads `run.lr` or `step.lr`, so the rate has no effect. "
                "Give one of them to your optimiser, or remove training.lr"
            )
        if self._loop.recipe.loop.args and "args" not in self.read:
            raise Misused("loop.args: the loop does not take all of them. Name each as an argument, or read `run.args`")

    def _pass_on(self, until: int) -> None:
        """Give the observer the windows before the index `until` that it does not have yet."""
        if until == len(self._windows):
            self._require_reads()
        while self._passed_on < until:
            index = self._passed_on
            self._passed_on += 1
            tests = []
            if self._passed_on == len(self._windows) and self._test is not None and self._loop.assignment.test_dials:
                tests = [{"dials": self._loop.recipe.task.targets, **self._finite(self._test, index)}]
            self._loop.observer.report(self._result(index), cast(list[TestScores], tests))

    def _result(self, index: int) -> WindowResult:
        window = self._windows[index]
        key = self._keys[index + 1]
        report = self._reports.get(index, {"scores": {}})
        scores = self._finite(report["scores"], index)
        costs = {name: round(scores.get(name, 0)) for name in COSTS}
        end_time = self._start_times.get(index + 1) or float(report.get("time", time.time()))
        seconds = max(end_time - self._start_times.get(index, end_time), 0)
        if "png" in report:
            picture = Picture({}, {}, png=base64.b64decode(report["png"]))
            WindowRecord({}, {}, costs["parameters"], 0, seconds, picture).write(self._loop.store, key)
        return WindowResult(
            number=index + 1,
            key=key,
            dials=window.dials,
            lr=window.lr,
            iterations=window.steps,
            steps=self._ends[index],
            metrics=cast(Metrics, scores | costs),
            window={},
            seconds=seconds,
            step_seconds=seconds,
            reused=False,
            has_picture="png" in report,
        )
