"""Running a study to its end: the cluster, the coordinator and MLflow, started and stopped in order."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from sortsweep.config import cost
from sortsweep.config.factory import installed_version
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.folders import RunsFolder
from sortsweep.interrupts import Interrupts
from sortsweep.listener import Listener
from sortsweep.sweep import cluster, selection
from sortsweep.sweep.claims import Claims
from sortsweep.sweep.placement import place
from sortsweep.sweep.proposers import ListProposer, Proposer
from sortsweep.sweep.queue import TrialQueue
from sortsweep.sweep.study import Study
from sortsweep.sweep.trial import Proposal, Trial
from sortsweep.tracking.recorder import Recorder
from sortsweep.tracking.view import PARENT, RunView
from sortsweep.training.keys import code_version
from sortsweep.training.store import FolderStore

_PATIENCE_SECONDS = 20
"""How long an interrupted run waits for MLflow."""


@dataclass
class Ledger:
    """An open study, with its copy in MLflow."""

    study: Study
    recorder: Recorder
    attachments: Callable[[], dict[str, bytes]] = dict
    """The parent run's artifacts, asked for at the end."""


@dataclass
class Session:
    """Ray starts only when there is work for it, and then serves every study of the session."""

    runs: RunsFolder
    listener: Listener
    address: str | None = None
    tracking_uri: str | None = None
    timeout: float | None = None
    share: bool = True
    retry_failed: bool = False
    timed_out: bool = False
    _stack: ExitStack = field(default_factory=ExitStack)
    _scratch: Path | None = None

    def __enter__(self) -> Self:
        self._deadline = time.monotonic() + (self.timeout or math.inf)
        self._interrupts = self._stack.enter_context(Interrupts())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def open(self, folder: Path, name: str, objectives: Sequence[str] = ("accuracy",)) -> Iterator[Ledger]:
        """The study in `folder`, whose lock the caller holds. `name` is also its experiment's."""
        with Study.create(folder, name, objectives) as study:
            recorder = Recorder(self.runs, self.tracking_uri, name, study.uid, folder, self.listener)
            recorder.show(RunView(PARENT, name, "running"))
            for trial in study.trials.values():
                recorder.show(trial.view(interrupted=True))
            if self.tracking_uri is None:  # a server's credentials may lie in HOME, which changes while Ray starts
                recorder.start()
            ledger, state = Ledger(study, recorder), "failed"
            try:
                yield ledger
                state = "interrupted" if self.timed_out else "complete"
            except KeyboardInterrupt:
                state = "interrupted"
                raise
            finally:
                self._close(ledger, name, state)

    def _close(self, ledger: Ledger, name: str, state: str) -> None:
        for trial in ledger.study.trials.values():
            if trial.state == "running":
                ledger.recorder.show(trial.view(interrupted=True))
        ledger.recorder.show(RunView(PARENT, name, state))
        ledger.recorder.close(
            lambda experiment: experiment.attach(PARENT, ledger.attachments()),
            patience=_PATIENCE_SECONDS if self._interrupts.requested else None,
        )

    def run_list(self, ledger: Ledger, proposals: Sequence[Proposal], sweep: Sweep, label: str) -> list[Trial]:
        """The trial of each proposal, run if need be. `sweep` gives the resources."""
        recipes = [proposal.recipe for proposal in proposals]
        self.run(
            ledger,
            ListProposer(proposals, ledger.study),
            sweep.model_copy(update={"pruning": "none"}),
            recipes,
            label,
        )
        trials = ledger.study.trials.values()
        return [next(trial for trial in trials if trial.proposal == proposal) for proposal in proposals]

    def run(
        self,
        ledger: Ledger,
        proposer: Proposer,
        sweep: Sweep,
        examples: Sequence[Recipe],
        label: str,
        finished: Callable[[Trial], None] = lambda trial: None,
    ) -> None:
        """`examples` are typical of the trials to come. `finished` is called as each ends."""
        study = ledger.study
        if self.retry_failed:
            for trial in [t for t in study.trials.values() if t.state == "failed" and proposer.wants(t)]:
                study.add(trial.proposal, proposer.ranges, retry_of=trial)
        queue = TrialQueue(study, proposer, Claims(self.runs.windows))
        self._note_code_change(study, examples[0], more_to_run=bool(queue))
        if not queue:
            return
        scratch = self._connect()
        ledger.recorder.start()
        from sortsweep.sweep import tuner
        from sortsweep.sweep.coordinator import Coordinator, Settings

        def changed(trial: Trial) -> None:
            ledger.recorder.show(trial.view())
            if trial.state != "running":
                finished(trial)

        settings = Settings(
            self.share, sweep.pruning, sweep.stall_seconds, None if self.address else os.environ.get("HOME")
        )
        coordinator = Coordinator(queue, FolderStore(self.runs.windows), settings, self.listener, changed)

        def tick() -> None:
            self.timed_out = time.monotonic() > self._deadline
            if self.timed_out or self._interrupts.requested:
                coordinator.stop()
            with coordinator.lock:
                mine = [trial for trial in study.trials.values() if proposer.wants(trial)]
                done, total = (
                    sum(trial.state != "running" for trial in mine),
                    len(mine) + proposer.remaining(),
                )
                share = (done + coordinator.running_share()) / max(total, 1)
                leaders = [trial.summary() for trial in selection.ranked(mine, study.objectives)[:5]]
            self.listener.progress(f"{label}: {done} of {total} trials", share, leaders)

        placement = place(sweep.resources, tuner.nodes(), small=all(map(cost.is_small, examples)))
        device = f"{placement.gpus:g} GPU each" if placement.gpus else "on the CPU"
        self.listener.say(f"Running {min(placement.slots(tuner.nodes()), len(queue))} at a time, {device}.")
        tuner.run(coordinator, placement, scratch, tick)
        if coordinator.crowded_out and not coordinator.stopped_at:
            while coordinator.crowded_out:
                queue.put_back(coordinator.crowded_out.pop(0))
            tuner.run(coordinator, replace(placement, gpus=1), scratch, tick)
        if self._interrupts.requested:
            raise KeyboardInterrupt
        if coordinator.error:
            raise coordinator.error
        tick()
        self.timed_out = self.timed_out and bool(queue or coordinator.crowded_out)

    def _connect(self) -> Path:
        if self._scratch is None and not self._interrupts.requested:
            self.listener.say(f"Joining Ray at {self.address}..." if self.address else "Starting Ray...")
            self._scratch = self._stack.enter_context(cluster.connect(self.address))
            if self.address:
                from sortsweep.sweep import tuner

                tuner.check_versions()
        if self._scratch is None or self._interrupts.requested:
            raise KeyboardInterrupt
        return self._scratch

    def _note_code_change(self, study: Study, example: Recipe, more_to_run: bool) -> None:
        code = "+".join(filter(None, [code_version(), installed_version(example)]))
        if study.code not in (None, code) and study.trials:
            self.listener.warn(
                f"The training code has changed since this last ran ({study.code} to {code}). Finished trials keep "
                "their scores, which may no longer compare or replay exactly; unfinished ones start again."
            )
        if study.code != code and more_to_run:
            study.set_code(code)
