"""Hands out a study's trials, and records what becomes of them."""

import time
from collections import Counter, deque
from collections.abc import Callable

from sortsweep.config.schema import Sweep
from sortsweep.errors import SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import TestScores
from sortsweep.search import pruning
from sortsweep.search.samplers.base import Proposer
from sortsweep.search.study import Study
from sortsweep.search.trial import State, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.utils.formatting import format_params

MAX_DEATHS = 3
"""Of one trial's workers, with no progress in between."""
FIRST_ERRORS, FIRST_FAILURES = 3, 6
"""A sweep without a success gives up after this many errors, or failures of any kind."""


class TrialQueue:
    def __init__(
        self, study: Study, proposer: Proposer, sweep: Sweep, listener: Listener, changed: Callable[[Trial], None]
    ) -> None:
        self.study, self.proposer, self.sweep, self.listener, self.changed = study, proposer, sweep, listener, changed
        self.stopped_at: float | None = None
        self.error: Exception | None = None
        self._unfinished = deque(trial for trial in self.trials() if trial.state == "running")
        self._postponed: deque[Trial] = deque()
        self._deaths: Counter[int] = Counter()
        self._failures: list[Trial] = []
        self._notes: set[str] = set()

    def trials(self) -> list[Trial]:
        return [trial for trial in self.study.jobs.values() if self.proposer.wants(trial)]

    def left(self) -> int:
        return sum(trial.state == "running" for trial in self.trials()) + self.proposer.remaining()

    def stop(self, error: Exception | None = None) -> None:
        """Start nothing more, and have running trials save their state."""
        self.error = self.error or error
        self.stopped_at = self.stopped_at or time.monotonic()

    def next_trial(self) -> Trial | None:
        """Unfinished ones first, then new ones, then those that were postponed."""
        if self.stopped_at:
            return None
        if not self._unfinished and (proposal := self.proposer.propose()) is not None:
            self._unfinished.append(self.study.add(proposal, self.proposer.ranges))
        if not (waiting := self._unfinished or self._postponed):
            return None
        self.changed(waiting[0])
        return waiting.popleft()

    def heard(self, trial: Trial, keys: list[str], notes: list[str]) -> None:
        self.study.set_keys(trial, keys or trial.keys)
        for note in set(notes) - self._notes:
            self._notes.add(note)
            self.listener.warn(note)

    def window_done(self, trial: Trial, window: WindowResult, tests: list[TestScores]) -> None:
        """A resumed trial tells its earlier windows again."""
        if window.number > len(trial.windows):
            self.study.add_window(trial, window)
            self.changed(trial)
        rule = self.sweep.pruning if trial.proposal.repeats is None else "none"
        if window.number == trial.recipe.curriculum.count:
            self.finish(trial, "complete", tests=tests)
        elif window.number == len(trial.windows) and pruning.should_prune(rule, trial, self.study.trials.values()):
            self.finish(trial, "pruned", reason=f"pruned by `{rule}` after window {window.number}")

    def postpone(self, trial: Trial, why: str) -> None:
        self._postponed.append(trial)
        self.listener.warn(f"{trial.name} {why}")

    def worker_lost(self, trial: Trial, hung: bool, saved: bool) -> None:
        if self.stopped_at:
            return
        self._deaths[trial.number] = 1 if saved else self._deaths[trial.number] + 1
        died = "died (killed, out of memory, or its node lost)"
        cause = f"was silent for {self.sweep.stall_seconds:g} s" if hung else died
        if self._deaths[trial.number] >= MAX_DEATHS:
            self.finish(trial, "failed", reason=f"its worker {cause}, {MAX_DEATHS} times in a row")
        else:
            self.listener.warn(f"{trial.name}: its worker {cause}; going on from what it saved")
            self._unfinished.append(trial)

    def finish(self, trial: Trial, state: State, **outcome: object) -> None:
        self.study.finish(trial, state, **outcome)
        self.proposer.tell(trial)
        self.changed(trial)
        result = f"accuracy {trial.metrics['accuracy']:.4f}" if state == "complete" else trial.reason
        more = format_params(trial.proposal.params)
        if trial.proposal.repeats is not None:
            self.changed(first := self.study.trials[trial.proposal.repeats])
            more = f"(mean {first.metrics['accuracy']:.4f} of {len(first.outcomes)} seeds)"
        self.listener.say(f"{trial.name}: {result}  {more}".rstrip())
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
