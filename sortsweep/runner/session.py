"""Running the jobs of a study: Ray, the job queue and MLflow, started and stopped in the right order."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe, Resources, Sweep
from sortsweep.config.user_code import installed_code_hash
from sortsweep.engine import cluster
from sortsweep.engine.placement import NoRoom, Placement, place
from sortsweep.listener import Listener
from sortsweep.runner import disk_limit, publishing
from sortsweep.runner.progress import SweepProgress
from sortsweep.search import baselines
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import ListProposer, Proposer
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Proposal
from sortsweep.store.version import code_version
from sortsweep.store.windows import FolderStore
from sortsweep.tracking.database import resolve_tracking_uri
from sortsweep.tracking.recorder import Destination, Recorder, track
from sortsweep.tracking.view import PARENT, RunView, job_view
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import Interrupts, driver_settings

if TYPE_CHECKING:
    from sortsweep.engine.rounds import Rounds
    from sortsweep.engine.tune import Launch


@dataclass
class Session:
    """Runs the jobs of one command.

    A session has one study open at a time. Ray starts only when there is a job to run, and stays up for later studies.
    The calls of `run_list` on one study share their workers.

        with session, session.open_sweep(folder) as study:
            session.run(proposer, sweep, examples, label)
    """

    runs: RunsFolder
    listener: Listener
    address: str | None = None
    """The address of a Ray cluster to join, or None to start a private one."""
    tracking_uri: str | None = None
    retry_failed: bool = False
    timeout: float | None = None
    """The seconds after which running jobs save their state and stop."""
    reuse: bool = True
    """Whether a job may reuse windows that other jobs have trained."""
    callbacks: Sequence[Any] = ()
    """The user's Ray Tune callbacks."""
    attachments: Callable[[], dict[str, bytes]] = dict
    """Gives the parent run's artifacts by path. It is called when a study is closed."""
    views_after_job: Callable[[Job], list[RunView]] = lambda job: []
    """Gives the other runs that change when a job ends."""

    timed_out: bool = field(default=False, init=False)
    """Whether the timeout left jobs unfinished."""
    _exit_stack: ExitStack = field(default_factory=ExitStack, init=False, repr=False)
    _interrupts: Interrupts = field(default_factory=Interrupts, init=False, repr=False)
    _deadline: float = field(default=math.inf, init=False, repr=False)
    _ray_scratch: Path | None = field(default=None, init=False, repr=False)
    """Ray's scratch folder, once Ray is up."""
    _store_actor: Any = field(default=None, init=False, repr=False)
    """The store actor, while jobs are running."""
    _ray: ExitStack = field(default_factory=ExitStack, init=False, repr=False)
    """Closing this shuts a private cluster down, or leaves one that was joined."""
    _workers: ExitStack = field(default_factory=ExitStack, init=False, repr=False)
    """Closing this ends the Tuner, its workers and the store actor."""
    _rounds: "Rounds | None" = field(default=None, init=False, repr=False)
    _round_settings: tuple[object, ...] = field(default=(), init=False, repr=False)
    """What decided the placement and the store actor of `_rounds`."""

    # `open` sets these for each study.
    study: Study = field(init=False, repr=False)
    _log_file: Path = field(init=False, repr=False)
    _recorder: Recorder = field(init=False, repr=False)
    _home_restored: threading.Event = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.tracking_uri = resolve_tracking_uri(self.tracking_uri, self.runs)
        self.address = cluster.resolve_address(self.address, self.listener.warn)

    def __enter__(self) -> Self:
        self._deadline = time.monotonic() + (self.timeout or math.inf)
        self._exit_stack.enter_context(driver_settings())
        self._interrupts = self._exit_stack.enter_context(Interrupts())
        self._exit_stack.callback(self._leave_ray)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def open_sweep(self, folder: SweepFolder) -> AbstractContextManager[Study]:
        """Open a sweep's study. Its parent run in MLflow gets the sweep's summary and report."""
        self.attachments = lambda: publishing.attachments(folder, self.runs)
        self.views_after_job = lambda job: publishing.views_after_job(folder, self.runs, self.study, job)
        return self.open(
            folder.path,
            folder.name,
            folder.space.sweep.objectives,
            views=lambda state: publishing.sweep_views(folder, self.runs, state),
            is_last=True,
        )

    @contextmanager
    def open(
        self,
        folder: Path,
        name: str,
        objectives: Sequence[str] = ("accuracy",),
        views: Callable[[str], list[RunView]] | None = None,
        log_file: Path | None = None,
        is_last: bool = False,
    ) -> Iterator[Study]:
        """Open the study in `folder`, and log it to the MLflow experiment `name`. The caller holds the folder's lock.

        `views` takes the state of the parent run, and gives the views of all runs. By default the parent has only a
        name and a state. What the jobs print goes to `log_file`, by default `sweep.log` in `folder`.
        If the study `is_last` in the session, Ray shuts down while MLflow catches up and the report is drawn.
        """
        with Study.create(folder, name, objectives) as study:
            self.study = study
            self._log_file = log_file or folder / "sweep.log"
            self._home_restored = threading.Event()
            all_views = views or (lambda state: _plain_views(study, name, state))
            with track(
                Destination(self.runs, self.tracking_uri, experiment_name=name, group=study.uid, folder=folder),
                self.listener,
                first_views=all_views("running"),
                final_views=lambda outcome: all_views(outcome.state),
                final_tasks=[lambda experiment: experiment.attach(PARENT, self.attachments())],
                in_a_hurry=lambda outcome: self._interrupts.requested,
                home_restored=self._home_restored,
                meanwhile=self._leave_ray if is_last else lambda: None,
            ) as recorder:
                self._recorder = recorder
                with self._workers:
                    yield study
                recorder.work_remains = self.timed_out

    def run_list(self, proposals: Sequence[Proposal], sweep: Sweep, label: str) -> list[Job]:
        """Run the proposals that have no result yet, and return the job of each. `sweep` gives the resources."""
        plain_sweep = sweep.model_copy(update={"pruning": "none", "seeds": 1})
        recipes = [proposal.recipe for proposal in proposals]
        self.run(ListProposer(proposals, self.study), plain_sweep, recipes, label, keep_workers=True)
        jobs = [self._job_of(proposal) for proposal in proposals]
        baselines.require_results(jobs)
        return jobs

    def run(
        self,
        proposer: Proposer,
        sweep: Sweep,
        examples: Sequence[Recipe],
        label: str,
        finished: Callable[[], None] = lambda: None,
        keep_workers: bool = False,
    ) -> None:
        """Run the jobs of `proposer` until none is left, the time is up or the user interrupts.

        `examples` are typical of the recipes to come, and `label` heads the progress display. `finished` is called
        after each job ends. With `keep_workers`, the workers wait for another such call until the study is closed.
        """

        def on_change(job: Job) -> None:
            self._recorder.show(job_view(self.study.trial_of(job), job, objective=sweep.main_objective))
            if job.state != "running":
                progress.recount()
                finished()
                for view in self.views_after_job(job):
                    self._recorder.show(view)
            if job.recipe.preset.runs_user_code and not sweep.share_windows:
                # No other job can use these windows, and this one resumes only from its latest.
                finished_keys = job.keys[: len(job.windows)] if job.state == "running" else job.keys
                FolderStore(self.runs.windows).delete_weights(finished_keys)
            self._enforce_disk_limit(sweep)

        if self.retry_failed:
            self._requeue_failed_jobs(proposer)
        queue = JobQueue(self.study, proposer, sweep, self.listener, on_change)
        progress = SweepProgress(queue, label, self.listener)
        self._enforce_disk_limit(sweep)
        self._check_code_version(examples[0], more_to_run=queue.remaining() > 0)
        if not queue.remaining():
            return

        self._run_on_ray(queue, progress, examples, keep_workers)
        if self._interrupts.requested:
            raise KeyboardInterrupt
        if queue.error:
            raise queue.error
        progress.show({})
        self.timed_out = self._should_stop() and queue.remaining() > 0

    def _job_of(self, proposal: Proposal) -> Job:
        return next(job for job in self.study.jobs.values() if job.proposal == proposal)

    def _requeue_failed_jobs(self, proposer: Proposer) -> None:
        for job in list(self.study.jobs.values()):
            if job.state == "failed" and proposer.includes(job):
                self.study.add(job.proposal, proposer.ranges, retry_of=job)

    def _enforce_disk_limit(self, sweep: Sweep) -> None:
        if sweep.max_disk is None:
            return
        cap = disk_limit.disk_cap(self.study, sweep.max_disk)
        cap.make_room(FolderStore(self.runs.windows), 0)
        if self._store_actor is not None:
            self._store_actor.set_disk_cap.remote(cap)

    def _check_code_version(self, example: Recipe, more_to_run: bool) -> None:
        """Warn if the study was run with other training code, and record the version that is about to run."""
        version = code_version(example)
        user_code_hash = installed_code_hash(example)
        if user_code_hash:
            version += f"+{user_code_hash}"
        if self.study.code not in (None, version) and self.study.trials:
            self.listener.warn(
                f"The training code has changed since this last ran ({self.study.code} to {version}). Finished trials "
                "keep their scores, which may no longer compare or replay exactly; unfinished ones start again."
            )
        if self.study.code != version and more_to_run:
            self.study.set_code(version)

    def _should_stop(self) -> bool:
        return time.monotonic() > self._deadline or self._interrupts.requested

    def _run_on_ray(
        self, queue: JobQueue, progress: SweepProgress, examples: Sequence[Recipe], keep_workers: bool
    ) -> None:
        """Have Ray Tune take jobs from the queue, until the queue is empty or stopped."""
        scratch = self._connect_to_ray()
        # These modules import Ray, which must first be imported by `cluster.connect`, with its settings in place.
        from sortsweep.engine.rounds import Rounds
        from sortsweep.engine.tune import run_tuner

        small = all(recipe.preset.is_small for recipe in examples)
        if not keep_workers:
            with self._workers:
                run_tuner(self._new_launch(queue, progress, small), scratch, self.callbacks)
            return

        settings = (self.study, queue.sweep.resources, queue.sweep.stall_seconds, small)
        if self._rounds is None or self._rounds.has_ended or settings != self._round_settings:
            self._rounds = Rounds(self._new_launch(queue, progress, small), scratch, self.callbacks)
            self._round_settings = settings
            self._workers.callback(self._rounds.close)
        else:
            launch = self._rounds.launch
            launch.begin_round(queue, progress.show, self._choose_parallelism(queue, launch.placement))
        self._rounds.run()

    def _new_launch(self, queue: JobQueue, progress: SweepProgress, small: bool) -> "Launch":
        """End any earlier workers, and prepare a launch with a store actor that lasts until `_workers` is closed."""
        from sortsweep.engine.autoscaling import NodeRequest
        from sortsweep.engine.store_actor import start_store_actor
        from sortsweep.engine.tune import Launch

        self._workers.close()
        sweep = queue.sweep
        placement = self._choose_placement(sweep.resources, small).for_size(queue.has_small_steps())
        parallel = self._choose_parallelism(queue, placement)
        # The workers of a private cluster start with a temporary HOME, and are given the real one back.
        home = None if self.address else os.environ.get("HOME")
        # Only a cluster that was joined can have an autoscaler.
        node_request = NodeRequest() if self.address else None
        if node_request:
            self._workers.callback(node_request.withdraw)

        store = self._workers.enter_context(start_store_actor(self.runs.windows, sweep.stall_seconds, self._log_file))
        self._store_actor = store
        self._workers.callback(setattr, self, "_store_actor", None)
        launch = Launch(
            queue=queue,
            store=store,
            placement=placement,
            share=self.reuse,
            home=home,
            should_stop=self._should_stop,
            on_progress=progress.show,
            parallel=parallel,
            node_request=node_request,
        )
        launch.follow_cluster()
        return launch

    def _connect_to_ray(self) -> Path:
        """Start or join Ray, unless this session already has. Returns Ray's scratch folder."""
        if self._ray_scratch is None and not self._interrupts.requested:
            self.listener.say(f"Joining Ray at {self.address}..." if self.address else "Starting Ray...")
            self._ray_scratch = self._ray.enter_context(cluster.connect(self.address))
        # Starting Ray takes seconds, and the user may have pressed Ctrl-C before or during that.
        if self._ray_scratch is None or self._interrupts.requested:
            raise KeyboardInterrupt
        self._home_restored.set()
        return self._ray_scratch

    def _leave_ray(self) -> None:
        self._ray_scratch = None
        self._ray.close()

    def _choose_placement(self, resources: Resources, small: bool) -> Placement:
        """Decide which CPUs and GPUs a job gets. `small` says that every model to be trained is small."""
        try:
            placement = _place_on_cluster(resources, small)
        except NoRoom:
            if not self.address or not self._wait_for_autoscaler(resources):
                raise
            placement = _place_on_cluster(resources, small)
        for note in placement.notes:
            self.listener.warn(note)
        return placement

    def _wait_for_autoscaler(self, resources: Resources) -> bool:
        """Ask for a node that has room for one job, and return whether it came."""
        from sortsweep.engine.autoscaling import wait_for_room

        self.listener.say("No node has room for a trial. Waiting to see whether an autoscaler adds one...")
        gpus = 0 if resources.gpus == "auto" else resources.gpus
        return wait_for_room(resources.cpus, gpus, lambda: self._interrupts.requested)

    def _choose_parallelism(self, queue: JobQueue, placement: Placement) -> int:
        """Return the most jobs that may run at once, and tell the user how many will."""
        parallel = queue.sweep.parallel or queue.proposer.parallel
        room = min(placement.slots(cluster.nodes()), queue.remaining())
        if self._rounds is None:  # Later rounds on the same workers would repeat it.
            self.listener.say(f"Running {min(room, parallel)} at a time, {placement}.")
        if parallel < room and queue.sweep.parallel is None:
            self.listener.say(
                f"There is room for {room}, but the sampler learns only from finished trials. "
                f"To use it all, add --set sweep.parallel={room}"
            )
        return parallel


def _place_on_cluster(resources: Resources, small: bool) -> Placement:
    nodes, machines = cluster.survey(resources)
    return place(resources, nodes, machines, small)


def _plain_views(study: Study, name: str, state: str) -> list[RunView]:
    """The views of a study that is not a sweep, while none of its jobs is training. The parent's view comes first."""
    objective = Objective.main(study.objectives)
    jobs = [job_view(study.trial_of(job), job, objective=objective, interrupted=True) for job in study.jobs.values()]
    return [RunView(PARENT, name, state), *jobs]
