"""The driver's side of a job: run the jobs of a `JobQueue` on Ray Tune.

`runner/session.py` builds a `Launch` and calls `run_tuner`. From then on Tune's loop calls the searcher, the scheduler
and the callback below, all in one thread of the driver. A job takes this way:

1. Tune calls `QueueSearcher.suggest`. If a slot is free, that takes a job from `queue.next_job`, and Tune starts a Tune
   trial for it.
2. In a worker, Tune calls `worker_entry.train_job`, which calls `trainable.run_job`. That reports after each window.
3. Tune passes each result to `RecordingScheduler.on_trial_result`, which passes it to `queue.window_done`. The queue
   records the window, and decides whether the job is complete or pruned.
4. When the Tune trial ends, Tune calls `MonitorCallback`. After a failure, that asks the store actor for the cause, and
   has the queue retry, postpone or fail the job. A job that runs again starts at step 1 as a new Tune trial.

Meanwhile `MonitorCallback.on_step_end` polls the store actor for the workers' progress. Once the queue has stopped,
the same poll has the workers save their state and return. Their jobs stay unfinished, and the next launch resumes them.

Tune ends all idle workers but one. So if further rounds may follow (see `rounds.py`), the Tune trial of a complete job
is *parked*: it stays open, and thereby keeps its worker, until there is another job for that worker.

In this file, `job` is the search's `Job`. `trial` and `trial_id` are Tune's names for one attempt at a job.
"""

import logging
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.actor import ActorProxy
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sortsweep.config.objective import Objective
from sortsweep.engine import cluster
from sortsweep.engine.autoscaling import NodeRequest
from sortsweep.engine.job import JobConfig
from sortsweep.engine.placement import Placement
from sortsweep.engine.store_actor import StoreActor, WorkerProgress
from sortsweep.engine.window_report import TrialTable
from sortsweep.engine.worker_entry import job_resources, train_job
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.trial import Job
from sortsweep.store.keys import salt_for
from sortsweep.utils.process import temporary_environment

_TICK_SECONDS = 0.5
"""How often the driver polls the workers and the cluster."""
_STARTING = "starting the workers"

_TUNE_ENVIRONMENT = {
    # Tune's handler would count an interrupted Tune trial as finished, and would stay installed after `fit`.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Tune would write CSV, JSON and TensorBoard files for every Tune trial.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune would abort the whole sweep over a missing metric, as when a stopped job returns without a report.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # Tune's snapshots are never restored, so there is no point in writing them periodically.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # The searcher limits how many Tune trials are pending.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    # Tune's newer output ignores `progress_reporter`, and prints a banner even with `verbose=0`.
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass
class Launch:
    """One run of a Tuner over a queue: its settings, and the state that the searcher, scheduler and callback share."""

    queue: JobQueue
    store: ActorProxy[StoreActor]
    placement: Placement
    share: bool
    """Whether a job may reuse windows that other jobs trained."""
    home: str | None
    """The user's real HOME, if the cluster was started under a private one."""
    should_stop: Callable[[], bool]
    """Returns True once the user has interrupted the command or its time is up."""
    on_progress: Callable[[dict[int, int], str], None]
    """Is called about twice a second with the steps that each running job has done, by job number, and with what the
    workers are busy with instead of training, if anything."""
    parallel: int
    """The most jobs that may run at once."""
    node_request: NodeRequest | None
    """The request for more nodes. It is None on a private cluster, which cannot grow."""
    slots: int = 1
    """How many jobs to run at once on the cluster as it is."""
    had_room: float = field(default_factory=time.monotonic)
    """The latest `time.monotonic()` at which some node could hold a job."""
    running: dict[str, Job] = field(default_factory=dict)
    """The jobs that Tune is running, by the ids of their Tune trials."""
    needs_whole_gpu: set[int] = field(default_factory=set)
    """The numbers of the jobs that ran out of memory on a shared GPU. Each gets a whole GPU when it runs again."""
    save_seconds: float = 15
    """How long a launch that is stopping waits for its workers to save."""
    wait_for_round: Callable[[], bool] | None = None
    """If further rounds may follow, this waits until `queue` has been replaced, or returns False if none does."""
    parked: list[Callable[[], None]] = field(default_factory=list)
    """For each parked Tune trial, the function that ends it."""
    has_idle_worker: bool = False
    """Whether Tune keeps a worker whose Tune trial has ended."""
    may_take_worker: bool = True
    """Tune holds only one idle worker, so at most one parked worker is passed on in each turn of its loop."""

    def __getstate__(self) -> None:
        """Pickle nothing. Tune's snapshots include the searcher, scheduler and callbacks, but are never restored."""

    def begin_round(self, queue: JobQueue, on_progress: Callable[[dict[int, int], str], None], parallel: int) -> None:
        """Take the jobs from another queue of the same study."""
        self.queue = queue
        self.on_progress = on_progress
        self.parallel = parallel
        self.follow_cluster()

    def job_config(self, job: Job) -> JobConfig:
        study = self.queue.study
        owner = f"{study.uid}/{job.number}"
        return JobConfig(
            number=job.number,
            name=job.name,
            recipe=job.recipe,
            owner=owner,
            salt=salt_for(
                job.recipe, owner, reuse=self.share, group=study.uid if self.queue.sweep.share_windows else None
            ),
            cpus=self.placement.cpus,
            gpus=1 if job.number in self.needs_whole_gpu else self.placement.gpus,
            device=self.placement.device,
            versions=self.placement.versions,
            test_dials=job.proposal.test_dials,
            home=self.home,
            folder=study.folder / "jobs" / f"{job.number}_{study.uid}",
            needed_scores=[Objective(name).metric for name in study.objectives],
            working_directory=Path.cwd(),
        )

    def follow_model_size(self) -> None:
        """Have later jobs share a GPU if the steps so far were small, and get a whole one if not."""
        if self.placement.gpus_by_size:
            self.placement = self.placement.for_size(self.queue.has_small_steps())

    def follow_cluster(self) -> None:
        """Adjust `slots` to the nodes that are alive, and ask an autoscaler for the room that is missing."""
        room = self.placement.slots(cluster.nodes())
        # With no node left, one job is still handed out. It waits for an autoscaler to replace the nodes.
        self.slots = max(min(room, self.parallel), 1)
        if self.node_request:
            if self.queue.stopped_at:
                self.node_request.withdraw()
            else:
                wanted = min(self.parallel, self.queue.remaining())
                self.node_request.ask_for(wanted - max(room, 1), self.placement.cpus, self.placement.gpus)
        if room:
            self.had_room = time.monotonic()
        elif time.monotonic() - self.had_room > self.queue.sweep.stall_seconds:
            raise SortsweepError("the cluster has lost every node that could run a trial")

    def poll_workers(self) -> dict[int, WorkerProgress]:
        """Pass the workers' window keys and warnings to the queue, and return each running job's progress by number.

        The same call tells the store actor whether the workers should stop.
        """
        stopping = self.queue.stopped_at is not None
        progress_by_job = ray.get(self.store.poll.remote(stopping))
        for job_number, progress in progress_by_job.items():
            job = self.queue.study.jobs[job_number]
            self.queue.worker_reported(job, progress.keys, progress.warnings)
        return progress_by_job

    def end_attempt(self, trial_id: str) -> tuple[Job, WorkerProgress]:
        """Free the slot of a Tune trial that has ended, and return its job and its final progress."""
        job = self.running.pop(trial_id)
        progress = ray.get(self.store.end.remote(job.number))
        self.queue.worker_reported(job, progress.keys, progress.warnings)
        self.follow_model_size()
        return job, progress

    def free_a_worker(self) -> None:
        """Have a worker ready for the job that is about to start, if there is one to spare."""
        if self.parked and not self.has_idle_worker:
            self.parked.pop()()
        self.has_idle_worker = False
        self.may_take_worker = False

    @contextmanager
    def stop_on_error(self) -> Iterator[None]:
        """Stop the queue on an error of the driver's, such as a full disk. Tune would blame a Tune trial for it."""
        try:
            yield
        except Exception as error:
            self.queue.stop(error)


def run_tuner(launch: Launch, scratch: Path, callbacks: Sequence[tune.Callback]) -> None:
    """Run jobs until none is left or the queue stops. An error that ends the launch is left in `launch.queue.error`.

    Every launch has a new Tuner, and the study is the only record. `Tuner.restore` cannot add jobs, and after kill -9
    Tune's snapshot lags behind the study.
    """
    with temporary_environment(_TUNE_ENVIRONMENT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        # This logger would warn that the CSV and JSON files, which are turned off, are missing.
        logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)
        try:
            _build_tuner(launch, scratch, callbacks).fit()
        except Exception as error:
            # A stopped queue already has its reason, and `MonitorCallback` may have raised only to leave `fit`.
            if not launch.queue.stopped_at:
                launch.queue.stop(error)


def _build_tuner(launch: Launch, scratch: Path, callbacks: Sequence[tune.Callback]) -> tune.Tuner:
    trainable = tune.with_resources(tune.with_parameters(train_job, store=launch.store), job_resources)
    tune_config = tune.TuneConfig(
        search_alg=QueueSearcher(launch),
        scheduler=RecordingScheduler(launch),
        num_samples=-1,  # The searcher says when the jobs have run out.
        reuse_actors=True,  # A new worker would spend seconds on importing torch.
        trial_name_creator=lambda trial: f"trial_{trial.config['job'].number}",
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    # Tune leaves out the column of a metric that the task does not have.
    metrics = dict.fromkeys([launch.queue.sweep.reported_objective.metric, "accuracy", "error"])
    table = TrialTable(list(launch.queue.proposer.ranges), list(metrics))
    show_table = logging.getLogger(__name__).isEnabledFor(logging.INFO)
    run_config = tune.RunConfig(
        name=uuid.uuid4().hex[:8],
        storage_path=str(scratch / "tune"),
        verbose=1 if show_table else 0,
        progress_reporter=table,
        callbacks=[MonitorCallback(launch), *callbacks],
    )
    return tune.Tuner(trainable, tune_config=tune_config, run_config=run_config)


class QueueSearcher(Searcher):
    """A Tune searcher that hands out the queue's jobs.

    Tune's `OptunaSearch` will not do. It repeats its first points when a study is reopened, never ends a finite space,
    and tells Optuna that a stopped trial is complete.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch

    def suggest(self, trial_id: str) -> Any:
        """Return the config of a new Tune trial, None if Tune should ask again later, or `FINISHED`."""
        launch = self.launch
        if launch.parked and not launch.may_take_worker:
            return None
        with launch.stop_on_error():
            # Wait for a free slot, so that the sampler has seen as many results as possible when it proposes.
            if len(launch.running) < launch.slots:
                job = launch.queue.next_job()
                if job is not None:
                    launch.running[trial_id] = job
                    launch.free_a_worker()
                    return job.proposal.params | {"seed": job.recipe.seed, "job": launch.job_config(job)}
        # A running job may yet lead to more jobs: a retry or a further seed.
        if launch.running:
            return None
        if launch.wait_for_round and not launch.queue.stopped_at and launch.wait_for_round():
            return self.suggest(trial_id)
        while launch.parked:
            launch.parked.pop()()
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing. `MonitorCallback` handles the end of a Tune trial, since it also learns the cause."""

    def save(self, checkpoint_path: str) -> None:
        """Write an empty file, since Tune expects one at each snapshot."""
        Path(checkpoint_path).touch()


class RecordingScheduler(FIFOScheduler):
    """A Tune scheduler that records each window's result in the queue, and stops the jobs that the queue prunes.

    Recording belongs here because Tune shows a result to its scheduler before its callbacks. The pruning rules are in
    `search/pruning.py`, because Tune's own schedulers forget their history when a sweep is resumed.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        launch = self.launch
        job = launch.running[trial.trial_id]
        with launch.stop_on_error():
            if result["window"] == 1:
                launch.poll_workers()  # The study must have the job's window keys before its first window.
            launch.queue.window_done(job, result["record"], result.get("tests", []))
        if job.state == "pruned" or launch.queue.stopped_at:
            return self.STOP
        if job.state == "complete" and launch.wait_for_round:
            with launch.stop_on_error():
                launch.end_attempt(trial.trial_id)
            launch.parked.append(partial(tune_controller.stop_trial, trial))
            return self.NOOP
        return self.CONTINUE


class MonitorCallback(tune.Callback):
    """A Tune callback that handles the end of each Tune trial, and polls the workers and the cluster in between."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._last_tick_at = 0.0
        self._has_begun = False

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        """Free the slot. The scheduler has already finished the job, unless it diverged or was interrupted."""
        launch = self.launch
        self._has_begun = True
        launch.has_idle_worker = True
        if trial.trial_id not in launch.running:  # This Tune trial was parked.
            return
        with launch.stop_on_error():
            job, progress = launch.end_attempt(trial.trial_id)
            if progress.failure and job.state == "running":
                launch.queue.finish(job, "failed", reason=progress.failure.reason, diverged=True)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        """Retry, postpone or fail the job. Tune's `max_failures` is not used, as it also retries a job's own errors."""
        launch = self.launch
        with launch.stop_on_error():
            job, progress = launch.end_attempt(trial.trial_id)
            if job.state != "running":  # The job was already complete or pruned.
                return
            failure = progress.failure
            if failure is None:
                launch.queue.worker_lost(job, hung=progress.hung, saved=progress.saved)
            elif failure.kind == "sweep":
                raise SortsweepError(failure.reason)
            elif failure.kind == "misuse":
                launch.queue.finish(job, "failed", reason=failure.reason)
                raise BadInput(failure.reason)
            elif failure.kind == "out of memory" and 0 < trial.config["job"].gpus < 1:
                launch.needs_whole_gpu.add(job.number)
                launch.queue.postpone(job, "ran out of memory on a shared GPU, and will run again alone")
            else:
                launch.queue.finish(job, "failed", reason=failure.reason, diverged=failure.kind == "diverged")

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        """Poll every `_TICK_SECONDS`, and at once on a request to stop. Tune calls this at each turn of its loop."""
        launch = self.launch
        launch.may_take_worker = True
        queue = launch.queue
        if not queue.stopped_at and launch.should_stop():
            queue.stop()
        elif time.monotonic() - self._last_tick_at < _TICK_SECONDS:
            return
        self._last_tick_at = time.monotonic()

        with launch.stop_on_error():
            progress_by_job = {}
            # Until a Tune trial runs, the store actor may not be up either, and polling it would block.
            if any(trial.status == "RUNNING" for trial in trials):
                progress_by_job = launch.poll_workers()
            self._tend_workers(trials, progress_by_job)
            self._show_progress(progress_by_job)
            launch.follow_cluster()

        if queue.stopped_at and self._last_tick_at - queue.stopped_at > launch.save_seconds:
            raise TimeoutError  # This leaves `fit` without the workers that have not saved in time.

    def _tend_workers(self, trials: list[Any], progress_by_job: dict[int, WorkerProgress]) -> None:
        """Kill the workers that the watchdog finds hung, and give a parked worker up if a job is waiting for room."""
        launch = self.launch
        hung_jobs = {number for number, progress in progress_by_job.items() if progress.hung}
        is_waiting = False
        for trial in trials:
            job = launch.running.get(trial.trial_id)
            if job is None:
                continue
            worker = trial.temporary_state.ray_actor
            if worker is None:
                is_waiting = True
            elif job.number in hung_jobs:
                ray.kill(worker)
        if is_waiting and launch.parked:
            launch.parked.pop()()
            launch.has_idle_worker = False

    def _show_progress(self, progress_by_job: dict[int, WorkerProgress]) -> None:
        all_progress = progress_by_job.values()
        self._has_begun |= any(progress.has_begun for progress in all_progress)
        activities = sorted({progress.activity for progress in all_progress if progress.activity})
        activity = " and ".join(activities) if self._has_begun else _STARTING
        self.launch.on_progress({number: progress.steps for number, progress in progress_by_job.items()}, activity)
