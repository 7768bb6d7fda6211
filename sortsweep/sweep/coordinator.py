"""The driver's side of every running trial: it answers workers and records what they report."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sortsweep.config import schedule
from sortsweep.config.words import show_params
from sortsweep.errors import SortsweepError
from sortsweep.listener import Listener
from sortsweep.sweep import job, pruning
from sortsweep.sweep.claims import Claims
from sortsweep.sweep.mailbox import Dismissed
from sortsweep.sweep.placement import Placement
from sortsweep.sweep.queue import TrialQueue
from sortsweep.sweep.trial import State, Trial
from sortsweep.training.results import WindowResult
from sortsweep.training.store import FolderStore, Kind

MAX_DEATHS = 3
"""Of one trial's workers, with no progress in between."""
FIRST_ERRORS, FIRST_FAILURES = 3, 6
"""A sweep without a success gives up after this many errors, or failures of any kind."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    share: bool = True
    pruning: str = "none"
    stall_seconds: float = 900.0
    home: str | None = None


@dataclass
class Lease:
    """A trial in a worker's hands."""

    trial: Trial
    heard: float = math.inf
    """When the worker last called. Waiting for a worker to start is no hang."""
    steps: int = 0
    waits_for: str | None = None
    hung: bool = False


class Coordinator:
    """Tune's loop and the mailbox's thread both come here, under `lock`."""

    def __init__(
        self,
        queue: TrialQueue,
        store: FolderStore,
        settings: Settings,
        listener: Listener,
        changed: Callable[[Trial], None],
    ) -> None:
        self.queue, self.study, self.store, self.settings = queue, queue.study, store, settings
        self.claims: Claims = queue.claims
        self.listener, self.changed = listener, changed
        self.lock = threading.RLock()
        self.placement, self.slots = Placement(1, 0), 1
        self.leases: dict[str, Lease] = {}
        self.crowded_out: list[Trial] = []
        """Ran out of memory on a shared GPU, and wait for a whole one."""
        self.stopped_at: float | None = None
        self.error: Exception | None = None
        self._deaths: Counter[int] = Counter()
        self._failures: list[Trial] = []
        self._notes: set[str] = set()

    def stop(self, error: Exception | None = None) -> None:
        """Start nothing more, and have running trials save their state."""
        self.error = self.error or error
        self.stopped_at = self.stopped_at or time.monotonic()

    def lease(self, ticket: str) -> bool:
        """Set a trial aside for the worker that will show `ticket`, if one should start now."""
        with self.lock:
            if self.stopped_at or len(self.leases) >= self.slots or (trial := self.queue.take(self.slots)) is None:
                return False
            self.leases[ticket] = Lease(trial)
            self.changed(trial)
            return True

    def end_lease(self, ticket: str, died: str | None = None) -> None:
        """Tune is done with a worker. An unfinished trial goes on later, from what it saved."""
        with self.lock:
            self.claims.release(ticket)
            lease = self.leases.pop(ticket, None)
            if lease is None or lease.trial.state != "running" or lease.trial in self.crowded_out:
                return
            trial = lease.trial
            if died is not None and not self.stopped_at:
                self._deaths[trial.number] += 1
                cause = f"was silent for {self.settings.stall_seconds:g} s" if lease.hung else f"died ({died})"
                if self._deaths[trial.number] >= MAX_DEATHS:
                    self._finish(trial, "failed", reason=f"its worker {cause}, {MAX_DEATHS} times in a row")
                    return
                self.listener.warn(f"{trial.name}: its worker {cause}; going on from what it saved")
            self.queue.put_back(trial, lease.waits_for)

    def is_newly_hung(self, ticket: str) -> bool:
        """True once for a worker that should be killed. It is not listened to again."""
        with self.lock:
            lease = self.leases.get(ticket)
            if lease is None or lease.hung or time.monotonic() - lease.heard <= self.settings.stall_seconds:
                return False
            lease.hung = True
            return True

    def running_share(self) -> float:
        """The trials' worth of work that running trials have done."""
        leases = [lease for lease in self.leases.values() if lease.trial.state == "running"]
        return sum(lease.steps / schedule.total_steps(lease.trial.recipe) for lease in leases)

    def handle(self, ticket: str, method: str, *arguments: Any) -> Any:
        """Answer a worker with one of the `_on_` methods."""
        with self.lock:
            lease = self.leases.get(ticket)
            if lease is None or lease.hung or self.error:
                return Dismissed()
            try:
                return getattr(self, f"_on_{method}")(ticket, lease, *arguments)
            except Exception as error:  # the driver's own, such as a full disk: no fault of the trial's
                self.stop(error)
                return Dismissed()
            finally:
                lease.heard = time.monotonic()

    def _on_hello(self, ticket: str, lease: Lease, version: str, host: str) -> job.Job | Dismissed:
        if version != job.version():
            raise SortsweepError(job.version_refusal(host, version))
        if self.stopped_at:
            return Dismissed()
        trial, placement = lease.trial, self.placement
        logger.info("%s runs on %s", trial.name, host)
        return job.Job(
            recipe=trial.recipe,
            owner=f"{self.study.uid}/{trial.number}",
            share=self.settings.share,
            cpus=placement.cpus,
            gpus=placement.gpus,
            test_lambdas=trial.proposal.test_lambdas,
            home=self.settings.home,
        )

    def _on_begin(self, ticket: str, lease: Lease, keys: list[str]) -> None:
        self.study.set_keys(lease.trial, keys)

    def _on_get(self, ticket: str, lease: Lease, key: str, kind: Kind) -> bytes | None:
        return self.store.get(key, kind)

    def _on_put(self, ticket: str, lease: Lease, key: str, kind: Kind, content: bytes) -> None:
        self.store.put(key, kind, content)
        if key != lease.trial.keys[0]:
            self._deaths.pop(lease.trial.number, None)
        if kind == "record":
            self.claims.release(ticket)

    def _on_claim(self, ticket: str, lease: Lease, key: str) -> bool | Dismissed:
        """Rather than wait for a window that another trial is training, a worker takes other work."""
        if self.stopped_at:
            return Dismissed()
        # Scoring the untrained model is too quick to wait for.
        if key == lease.trial.keys[0] or self.claims.take(ticket, key):
            return True
        if self.queue.has_other_work(self.slots):
            lease.waits_for = key
            return Dismissed()
        return False

    def _on_beat(self, ticket: str, lease: Lease, steps: int) -> bool:
        lease.steps = steps
        return self.stopped_at is None

    def _on_window_done(self, ticket: str, lease: Lease, window: WindowResult) -> bool:
        """Whether the trial goes on."""
        trial, lease.steps = lease.trial, window.steps
        self.claims.release(ticket)
        if window.number > len(trial.windows):
            self.study.add_window(trial, window)
            self.changed(trial)
        if window.number == len(trial.windows) and pruning.should_prune(
            self.settings.pruning, trial, self.study.trials.values()
        ):
            self._finish(trial, "pruned", reason=f"pruned by `{self.settings.pruning}` after window {window.number}")
        return trial.state == "running"

    def _on_note(self, ticket: str, lease: Lease, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            self.listener.warn(message)

    def _on_finish(self, ticket: str, lease: Lease, ending: str, detail: Any, trace: str) -> None:
        trial = lease.trial
        if trace:
            logger.warning("%s failed:\n%s", trial.name, trace)
        if ending == "complete":
            self._finish(trial, "complete", tests=detail)
        elif ending == "out of memory" and 0 < self.placement.gpus < 1:
            self.crowded_out.append(trial)
            self.listener.warn(f"{trial.name} ran out of memory on a shared GPU, and will run again alone")
        else:
            self._finish(trial, "failed", reason=detail, diverged=ending == "diverged")

    def _finish(self, trial: Trial, state: State, **outcome: Any) -> None:
        self.study.finish(trial, state, **outcome)
        self.queue.proposer.tell(trial)
        self.changed(trial)
        result = f"accuracy {trial.metrics['accuracy']:.4f}" if state == "complete" else trial.reason
        self.listener.say(f"{trial.name}: {result}  {show_params(trial.proposal.params)}".rstrip())
        if state == "failed":
            self._failures.append(trial)
            self._give_up_if_nothing_works()

    def _give_up_if_nothing_works(self) -> None:
        errors = sum(not trial.diverged for trial in self._failures)
        if errors < FIRST_ERRORS and len(self._failures) < FIRST_FAILURES:
            return
        healthy = (t.state == "complete" or (t.state == "running" and t.windows) for t in self.study.trials.values())
        if not any(healthy):
            [(reason, _)] = Counter(trial.reason for trial in self._failures).most_common(1)
            advice = "Mend the cause, then add --retry-failed"
            self.stop(SortsweepError(f"the first {len(self._failures)} trials all failed: {reason}. {advice}"))
