"""One launch's trials in Tune's terms: a searcher hands them out, a scheduler prunes, a callback watches."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.actor import ActorProxy
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sortsweep.engine.cluster import nodes
from sortsweep.engine.growth import Demand
from sortsweep.engine.job import Job
from sortsweep.engine.placement import Placement
from sortsweep.engine.store import Progress, WindowStore
from sortsweep.errors import SortsweepError
from sortsweep.search.ledger import Ledger
from sortsweep.search.trial import Trial

_TICK_SECONDS = 0.5
_SAVE_SECONDS = 15
"""How long stopping waits for workers to save."""


@dataclass
class Launch:
    ledger: Ledger
    store: ActorProxy[WindowStore]
    placement: Placement
    share: bool
    home: str | None
    should_stop: Callable[[], bool]
    tick: Callable[[dict[int, int]], None]
    """Is told the steps that running trials have done, about twice a second."""
    parallel: int
    """The most trials at once."""
    demand: Demand | None
    """For more nodes, on a cluster that was joined."""
    slots: int = 1
    had_room: float = field(default_factory=time.monotonic)
    running: dict[str, Trial] = field(default_factory=dict)
    """By Tune's id."""
    crowded_out: set[int] = field(default_factory=set)
    """Ran out of memory on a shared GPU, and get a whole one."""

    def __getstate__(self) -> None:
        """Tune pickles its searcher, scheduler and callbacks. The study is the record, so there is nothing to keep."""

    def job(self, trial: Trial) -> Job:
        placed, owner = self.placement, f"{self.ledger.study.uid}/{trial.number}"
        gpus = 1 if trial.number in self.crowded_out else placed.gpus
        where = (placed.cpus, gpus, placed.device, placed.versions)
        return Job(trial.number, trial.recipe, owner, self.share, *where, trial.proposal.test_lambdas, self.home)

    def follow_cluster(self) -> None:
        """Nodes come and go. With none left, one trial waits for an autoscaler to replace them."""
        room = self.placement.slots(nodes())
        self.slots = max(min(room, self.parallel), 1)
        if self.demand:
            self.demand.ask_for(0 if self.ledger.stopped_at else min(self.parallel, self.ledger.left()) - max(room, 1))
        if room:
            self.had_room = time.monotonic()
        elif time.monotonic() - self.had_room > self.ledger.sweep.stall_seconds:
            raise SortsweepError("the cluster has lost every node that could run a trial")

    def look(self) -> dict[int, Progress]:
        found = ray.get(self.store.watch.remote(self.ledger.stopped_at is not None))
        for number, progress in found.items():
            self.ledger.heard(self.ledger.study.jobs[number], progress.keys, progress.notes)
        return found

    @contextmanager
    def recording(self) -> Iterator[None]:
        """An error here, such as a full disk, is the driver's own. Tune would blame the trial."""
        try:
            yield
        except Exception as error:
            self.ledger.stop(error)


class StudySearcher(Searcher):
    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch

    def suggest(self, trial_id: str) -> Any:
        launch = self.launch
        with launch.recording():
            # No sooner than a worker is free, since a trial that is proposed early learns nothing from those before it.
            if len(launch.running) < launch.slots and (trial := launch.ledger.next_trial()) is not None:
                launch.running[trial_id] = trial
                return trial.proposal.params | {"seed": trial.recipe.seed, "job": launch.job(trial)}
        return None if launch.running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`Watcher` records the end, since it also learns the cause."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class Pruner(FIFOScheduler):
    """Tune shows a result to its scheduler first, so this also records it."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        ours = self.launch.running[trial.trial_id]
        with self.launch.recording():
            if result["window"] == 1:
                self.launch.look()  # for its keys
            self.launch.ledger.window_done(ours, result["record"], result.get("tests", []))
        return self.STOP if ours.state == "pruned" or self.launch.ledger.stopped_at else self.CONTINUE


class Watcher(tune.Callback):
    def __init__(self, launch: Launch) -> None:
        self.launch, self.last = launch, 0.0

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        with self.launch.recording():
            self._end(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        launch, ledger = self.launch, self.launch.ledger
        with launch.recording():
            ours, progress = self._end(trial.trial_id)
            if ours.state != "running":
                return
            if (failure := progress.failure) is None:
                ledger.worker_lost(ours, progress.hung, progress.saved)
            elif failure.kind == "sweep":
                raise SortsweepError(failure.reason)
            elif failure.kind == "out of memory" and 0 < launch.job(ours).gpus < 1:
                launch.crowded_out.add(ours.number)
                ledger.postpone(ours, "ran out of memory on a shared GPU, and will run again alone")
            else:
                ledger.finish(ours, "failed", reason=failure.reason, diverged=failure.kind == "diverged")

    def _end(self, trial_id: str) -> tuple[Trial, Progress]:
        trial = self.launch.running.pop(trial_id)
        progress = ray.get(self.launch.store.end.remote(trial.number))
        self.launch.ledger.heard(trial, progress.keys, progress.notes)
        return trial, progress

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        launch, ledger = self.launch, self.launch.ledger
        if not ledger.stopped_at and launch.should_stop():
            ledger.stop()
        elif time.monotonic() - self.last < _TICK_SECONDS:
            return
        self.last = time.monotonic()
        with launch.recording():
            started = any(trial.status == "RUNNING" for trial in trials)  # until then, the store may not be up either
            launch.tick({number: progress.steps for number, progress in launch.look().items()} if started else {})
            launch.follow_cluster()
        if ledger.stopped_at and self.last - ledger.stopped_at > _SAVE_SECONDS:
            raise TimeoutError
