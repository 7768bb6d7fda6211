"""Running a study to its end: the cluster, the queue and MLflow, started and stopped in order."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sortsweep.config import cost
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
from sortsweep.tracking.recorder import Recorder
from sortsweep.tracking.view import PARENT, RunView
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import Interrupts

_PATIENCE_SECONDS = 20
"""How long an interrupted run waits for MLflow."""


@dataclass
class Session:
    """It has one study open at a time. Ray starts only when there is work for it, and then serves them all."""

    runs: RunsFolder
    listener: Listener
    address: str | None = None
    tracking_uri: str | None = None
    retry_failed: bool = False
    timeout: float | None = None
    share: bool = True
    callbacks: Sequence[Any] = ()
    attachments: Callable[[], dict[str, bytes]] = dict
    """The parent run's artifacts, asked for when a study is closed."""

    def __post_init__(self) -> None:
        self.tracking_uri, self.timed_out = resolve_tracking_uri(self.tracking_uri, self.runs), False
        self._stack, self._spared = ExitStack(), list[str]()
        self._scratch: Path | None = None
        self.address = cluster.resolve_address(self.address, self.listener.warn)

    def __enter__(self) -> Self:
        self._deadline = time.monotonic() + (self.timeout or math.inf)
        self._interrupts = self._stack.enter_context(Interrupts())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def open_sweep(self, folder: SweepFolder) -> AbstractContextManager[Study]:
        self.attachments = lambda: publishing.attachments(folder, self.runs)
        winner = folder.winner(folder.trials()) if folder.confirmation() else None
        self._spared = winner.first_job.keys[-1:] if winner and winner.fresh else []
        objectives = folder.space.sweep.objectives
        return self.open(folder.path, folder.name, objectives, lambda state: publishing.views(folder, self.runs, state))

    @contextmanager
    def open(
        self,
        folder: Path,
        name: str,
        objectives: Sequence[str] = ("accuracy",),
        views: Callable[[str], list[RunView]] | None = None,
    ) -> Iterator[Study]:
        """The study in `folder`, whose lock the caller holds. `name` is also its experiment's.

        `views` gives all its runs, for a state of the parent's.
        """

        def show_all(state: str) -> None:
            jobs = self.study.jobs.values()
            for view in (
                views(state)
                if views
                else [RunView(PARENT, name, state), *(RunView.of(self.study.trial_of(j), j, True) for j in jobs)]
            ):
                self._recorder.show(view)

        with Study.create(folder, name, objectives) as self.study:
            self._recorder = Recorder(self.runs, self.tracking_uri, name, self.study.uid, folder, self.listener)
            show_all("running")
            if self.tracking_uri is None:  # a server's credentials may lie in HOME, which changes while Ray starts
                self._recorder.start()
            state = "failed"
            try:
                yield self.study
                state = "interrupted" if self.timed_out else "complete"
            except KeyboardInterrupt:
                state = "interrupted"
                raise
            finally:
                show_all(state)
                hurried = self._interrupts.requested
                attach = [] if hurried else [lambda experiment: experiment.attach(PARENT, self.attachments())]
                self._recorder.close(*attach, patience=_PATIENCE_SECONDS if hurried else None)

    def run_list(self, proposals: Sequence[Proposal], sweep: Sweep, label: str) -> list[Job]:
        """The trial of each proposal, run if need be. `sweep` gives the resources."""
        unpruned = sweep.model_copy(update={"pruning": "none", "seeds": 1})
        self.run(ListProposer(proposals, self.study), unpruned, [proposal.recipe for proposal in proposals], label)
        trials = [next(t for t in self.study.jobs.values() if t.proposal == proposal) for proposal in proposals]
        baselines.require_results(trials)
        return trials

    def run(
        self,
        proposer: Proposer,
        sweep: Sweep,
        examples: Sequence[Recipe],
        label: str,
        finished: Callable[[], None] = lambda: None,
    ) -> None:
        """`examples` are typical of the trials to come. `finished` is called as each ends."""

        def changed(trial: Job) -> None:
            self._recorder.show(RunView.of(self.study.trial_of(trial), trial, objective=sweep.score))
            if trial.state != "running":
                progress.recount()
                finished()
            if sweep.max_disk is not None:
                disk_limit.free_weights(self.study, FolderStore(self.runs.windows), sweep.max_disk, self._spared)

        def should_stop() -> bool:
            return time.monotonic() > self._deadline or self._interrupts.requested

        for trial in list(self.study.jobs.values()):
            if self.retry_failed and trial.state == "failed" and proposer.includes(trial):
                self.study.add(trial.proposal, proposer.ranges, retry_of=trial)
        queue = JobQueue(self.study, proposer, sweep, self.listener, changed)
        progress = SweepProgress(queue, label, self.listener)
        if sweep.max_disk is not None:
            disk_limit.free_weights(self.study, FolderStore(self.runs.windows), sweep.max_disk, self._spared)
        self._note_code_change(examples[0], more_to_run=queue.remaining() > 0)
        if not queue.remaining():
            return
        scratch = self._connect()
        self._recorder.start()
        from sortsweep.engine import (
            store_actor,
            tune,  # Ray, which `_connect` imports with its settings
        )
        from sortsweep.engine.autoscaling import NodeRequest
        from sortsweep.engine.tune import Launch

        placement = self._place(sweep.resources, all(map(cost.is_small, examples)))
        parallel = self._parallel(sweep, proposer, placement, queue.remaining())
        home = None if self.address else os.environ.get("HOME")
        demand = NodeRequest(placement.cpus, placement.gpus) if self.address else None
        with store_actor.start_store_actor(self.runs.windows, sweep.stall_seconds) as actor:
            launch = Launch(queue, actor, placement, self.share, home, should_stop, progress.show, parallel, demand)
            launch.follow_cluster()
            tune.run_tuner(launch, scratch, self.callbacks)
        if demand:
            demand.ask_for(0)
        if self._interrupts.requested:
            raise KeyboardInterrupt
        if queue.error:
            raise queue.error
        progress.show({})
        self.timed_out = should_stop() and queue.remaining() > 0

    def _place(self, resources: Resources, small: bool) -> Placement:
        from sortsweep.engine.autoscaling import NodeRequest

        try:
            placement = place(resources, *cluster.survey(resources), small)
        except NoRoom:
            if not self.address:
                raise
            self.listener.say("No node has room for a trial. Waiting to see whether an autoscaler adds one...")
            gpus = 0 if resources.gpus == "auto" else resources.gpus
            if not NodeRequest(resources.cpus, gpus).wait_for_one(lambda: self._interrupts.requested):
                raise
            placement = place(resources, *cluster.survey(resources), small)
        for note in placement.notes:
            self.listener.warn(note)
        return placement

    def _parallel(self, sweep: Sweep, proposer: Proposer, placement: Placement, left: int) -> int:
        parallel, room = sweep.parallel or proposer.parallel, min(placement.slots(cluster.nodes()), left)
        self.listener.say(f"Running {min(room, parallel)} at a time, {placement}.")
        if parallel < room and sweep.parallel is None:
            self.listener.say(
                f"There is room for {room}, but the sampler learns only from finished trials. "
                f"To use it all, add --set sweep.parallel={room}"
            )
        return parallel

    def _connect(self) -> Path:
        if self._scratch is None and not self._interrupts.requested:
            self.listener.say(f"Joining Ray at {self.address}..." if self.address else "Starting Ray...")
            self._scratch = self._stack.enter_context(cluster.connect(self.address))
        if self._scratch is None or self._interrupts.requested:
            raise KeyboardInterrupt
        return self._scratch

    def _note_code_change(self, example: Recipe, more_to_run: bool) -> None:
        study, code = self.study, "+".join(filter(None, [code_version(), installed_code_hash(example)]))
        if study.code not in (None, code) and study.trials:
            self.listener.warn(
                f"The training code has changed since this last ran ({study.code} to {code}). Finished trials keep "
                "their scores, which may no longer compare or replay exactly; unfinished ones start again."
            )
        if study.code != code and more_to_run:
            study.set_code(code)
