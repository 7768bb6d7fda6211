"""One launch's trials in Tune's terms: a searcher hands them out, a scheduler prunes, a callback watches."""

import logging
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.actor import ActorProxy
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sortsweep.engine.autoscaling import NodeRequest
from sortsweep.engine.cluster import nodes
from sortsweep.engine.job import JobConfig
from sortsweep.engine.placement import Placement
from sortsweep.engine.store_actor import StoreActor, WorkerProgress
from sortsweep.errors import SortsweepError
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.trial import Job
from sortsweep.utils.process import temporary_environment

_TICK_SECONDS = 0.5
_SAVE_SECONDS = 15
"""How long stopping waits for workers to save."""


@dataclass
class Launch:
    queue: JobQueue
    store: ActorProxy[StoreActor]
    placement: Placement
    share: bool
    home: str | None
    should_stop: Callable[[], bool]
    tick: Callable[[dict[int, int]], None]
    """Is told the steps that running trials have done, about twice a second."""
    parallel: int
    """The most trials at once."""
    demand: NodeRequest | None
    """For more nodes, on a cluster that was joined."""
    slots: int = 1
    had_room: float = field(default_factory=time.monotonic)
    running: dict[str, Job] = field(default_factory=dict)
    """By Tune's id."""
    crowded_out: set[int] = field(default_factory=set)
    """Ran out of memory on a shared GPU, and get a whole one."""

    def __getstate__(self) -> None:
        """Tune pickles its searcher, scheduler and callbacks. The study is the record, so there is nothing to keep."""

    def job(self, trial: Job) -> JobConfig:
        placed, owner = self.placement, f"{self.queue.study.uid}/{trial.number}"
        gpus = 1 if trial.number in self.crowded_out else placed.gpus
        where = (placed.cpus, gpus, placed.device, placed.versions)
        return JobConfig(trial.number, trial.recipe, owner, self.share, *where, trial.proposal.test_lambdas, self.home)

    def follow_cluster(self) -> None:
        """Nodes come and go. With none left, one trial waits for an autoscaler to replace them."""
        room = self.placement.slots(nodes())
        self.slots = max(min(room, self.parallel), 1)
        if self.demand:
            self.demand.ask_for(
                0 if self.queue.stopped_at else min(self.parallel, self.queue.remaining()) - max(room, 1)
            )
        if room:
            self.had_room = time.monotonic()
        elif time.monotonic() - self.had_room > self.queue.sweep.stall_seconds:
            raise SortsweepError("the cluster has lost every node that could run a trial")

    def look(self) -> dict[int, WorkerProgress]:
        found = ray.get(self.store.watch.remote(self.queue.stopped_at is not None))
        for number, progress in found.items():
            self.queue.worker_reported(self.queue.study.jobs[number], progress.keys, progress.notes)
        return found

    @contextmanager
    def recording(self) -> Iterator[None]:
        """An error here, such as a full disk, is the driver's own. Tune would blame the trial."""
        try:
            yield
        except Exception as error:
            self.queue.stop(error)


class StudySearcher(Searcher):
    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch

    def suggest(self, trial_id: str) -> Any:
        launch = self.launch
        with launch.recording():
            # No sooner than a worker is free, since a trial that is proposed early learns nothing from those before it.
            if len(launch.running) < launch.slots and (trial := launch.queue.next_job()) is not None:
                launch.running[trial_id] = trial
                return trial.proposal.params | {"seed": trial.recipe.seed, "job": launch.job(trial)}
        return None if launch.running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`Watcher` records the end, since it also learns the cause."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class RecordingScheduler(FIFOScheduler):
    """Tune shows a result to its scheduler first, so this also records it."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        ours = self.launch.running[trial.trial_id]
        with self.launch.recording():
            if result["window"] == 1:
                self.launch.look()  # for its keys
            self.launch.queue.window_done(ours, result["record"], result.get("tests", []))
        return self.STOP if ours.state == "pruned" or self.launch.queue.stopped_at else self.CONTINUE


class ProgressCallback(tune.Callback):
    def __init__(self, launch: Launch) -> None:
        self.launch, self.last = launch, 0.0

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        with self.launch.recording():
            self._end(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        launch, queue = self.launch, self.launch.queue
        with launch.recording():
            ours, progress = self._end(trial.trial_id)
            if ours.state != "running":
                return
            if (failure := progress.failure) is None:
                queue.worker_lost(ours, progress.hung, progress.saved)
            elif failure.kind == "sweep":
                raise SortsweepError(failure.reason)
            elif failure.kind == "out of memory" and 0 < launch.job(ours).gpus < 1:
                launch.crowded_out.add(ours.number)
                queue.postpone(ours, "ran out of memory on a shared GPU, and will run again alone")
            else:
                queue.finish(ours, "failed", reason=failure.reason, diverged=failure.kind == "diverged")

    def _end(self, trial_id: str) -> tuple[Job, WorkerProgress]:
        trial = self.launch.running.pop(trial_id)
        progress = ray.get(self.launch.store.end.remote(trial.number))
        self.launch.queue.worker_reported(trial, progress.keys, progress.notes)
        return trial, progress

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        launch, queue = self.launch, self.launch.queue
        if not queue.stopped_at and launch.should_stop():
            queue.stop()
        elif time.monotonic() - self.last < _TICK_SECONDS:
            return
        self.last = time.monotonic()
        with launch.recording():
            started = any(trial.status == "RUNNING" for trial in trials)  # until then, the store may not be up either
            launch.tick({number: progress.steps for number, progress in launch.look().items()} if started else {})
            launch.follow_cluster()
        if queue.stopped_at and self.last - queue.stopped_at > _SAVE_SECONDS:
            raise TimeoutError


# A new Tuner for each launch: the study is the record, and Tune's own snapshots would lag behind it.

_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the searcher limits them
    "RAY_AIR_NEW_OUTPUT": "0",
}


def curriculum(config: dict[str, Any], store: Any) -> None:
    from sortsweep.engine.trainable import run_trial  # here, so that the driver never imports torch

    run_trial(config["job"], store)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["job"].cpus, "GPU": config["job"].gpus}])


def run_tuner(launch: Launch, scratch: Path, callbacks: Sequence[tune.Callback]) -> None:
    """Until no trial is left, or the queue stops. Tune prints its table where sortsweep's log is on."""
    table = tune.CLIReporter(
        metric_columns=["window", "lambda", "accuracy", "error"],
        parameter_columns=list(launch.queue.proposer.ranges) or ["job"],
        max_report_frequency=60,
    )
    with temporary_environment(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the files that we turned off
        try:
            tune.Tuner(
                tune.with_resources(tune.with_parameters(curriculum, store=launch.store), _resources),
                tune_config=tune.TuneConfig(
                    search_alg=StudySearcher(launch),
                    scheduler=RecordingScheduler(launch),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=lambda trial: f"trial_{trial.config['job'].number}",
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=uuid.uuid4().hex[:8],
                    storage_path=str(scratch / "tune"),
                    verbose=1 if logging.getLogger(__name__).isEnabledFor(logging.INFO) else 0,
                    progress_reporter=table,
                    callbacks=[ProgressCallback(launch), *callbacks],
                ),
            ).fit()
        except Exception as error:
            if not launch.queue.stopped_at:
                launch.queue.stop(error)
