"""Ray Tune places and runs what the coordinator hands out.

Each launch gets a new Tuner: the study is the record, and Tune's own snapshots would lag behind it.
"""

import logging
import time
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sortsweep.errors import SortsweepError, describe
from sortsweep.sweep import job, mailbox
from sortsweep.sweep.cluster import environment
from sortsweep.sweep.coordinator import Coordinator
from sortsweep.sweep.placement import Node, Placement

_TICK_SECONDS = 0.5
_SAVE_SECONDS = 15
"""How long stopping waits for workers to save."""
_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the coordinator limits them
    "RAY_AIR_NEW_OUTPUT": "0",
}


def nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def check_versions() -> None:
    """Refuse a cluster with another sortsweep, or none, before any trial starts."""

    def ask() -> str:  # nested, so that it travels by value
        try:
            from sortsweep.sweep.job import version

            return version()
        except ImportError as error:
            return f"no working sortsweep ({error})"

    workers = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in workers]
    answers = ray.get([ray.remote(ask).options(num_cpus=0, scheduling_strategy=place).remote() for place in places])
    for node, answer in zip(workers, answers, strict=True):
        if answer != job.version():
            raise SortsweepError(job.version_refusal(node["NodeManagerHostname"], answer))


def trainable(config: dict[str, Any]) -> None:
    from sortsweep.sweep.worker import run_trial  # here, so that the driver never imports torch

    run_trial(config)


class StudySearcher(Searcher):
    """A Tune trial is a ticket, which its worker exchanges for a trial of the study."""

    def __init__(self, coordinator: Coordinator, mailbox_name: str) -> None:
        super().__init__()
        self.coordinator, self.mailbox_name = coordinator, mailbox_name

    def suggest(self, trial_id: str) -> Any:
        if self.coordinator.lease(trial_id):
            return {"mailbox": self.mailbox_name, "ticket": trial_id}
        return None if self.coordinator.leases else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if not error:  # the callback, which comes next, also learns why
            self.coordinator.end_lease(trial_id)

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher


class _Watch(tune.Callback):
    def __init__(self, coordinator: Coordinator, tick: Callable[[], None]) -> None:
        self.coordinator, self.tick, self.last = coordinator, tick, 0.0

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = trial.get_pickled_error()
        if isinstance(error, ray.exceptions.RayTaskError):
            error = error.cause
        killed = error is None or isinstance(error, ray.exceptions.RayActorError)
        self.coordinator.end_lease(
            trial.trial_id, "killed, out of memory, or its node lost" if killed else describe(error)
        )

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        coordinator = self.coordinator
        if time.monotonic() - self.last < _TICK_SECONDS:
            return
        self.last = time.monotonic()
        self.tick()
        for trial in trials:
            if (actor := trial.temporary_state.ray_actor) and coordinator.is_newly_hung(trial.trial_id):
                ray.kill(actor)
        coordinator.slots = coordinator.placement.slots(nodes())
        if not coordinator.slots:
            coordinator.stop(SortsweepError("the cluster has lost every node that could run a trial"))
        if coordinator.stopped_at and self.last - coordinator.stopped_at > _SAVE_SECONDS:
            raise TimeoutError

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run(coordinator: Coordinator, placement: Placement, scratch: Path, tick: Callable[[], None]) -> None:
    """Until the queue is empty or the coordinator stops. `tick` is called about twice a second."""
    coordinator.placement, coordinator.slots = placement, placement.slots(nodes())
    with mailbox.serving(coordinator.handle, coordinator.stop) as name, environment(_SETTINGS):
        warnings.filterwarnings("ignore", module=r"ray\.")
        logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the files that we turned off
        try:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": placement.cpus, "gpu": placement.gpus}),
                tune_config=tune.TuneConfig(
                    search_alg=StudySearcher(coordinator, name), num_samples=-1, reuse_actors=True
                ),
                run_config=tune.RunConfig(
                    name=uuid.uuid4().hex[:8],
                    storage_path=str(scratch / "tune"),
                    verbose=0,
                    callbacks=[_Watch(coordinator, tick)],
                ),
            ).fit()
        except Exception as error:
            if not coordinator.stopped_at:
                coordinator.stop(error)
        finally:
            for ticket in list(coordinator.leases):
                coordinator.end_lease(ticket)
