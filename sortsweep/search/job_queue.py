"""The queue between the search and the engine. It hands out jobs, and records their results in the study."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from sortsweep.config.preset import SMALL_STEP_FLOPS
from sortsweep.config.schema import Sweep
from sortsweep.errors import SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import TestScores
from sortsweep.search import pruning
from sortsweep.search.proposers import Proposer
from sortsweep.search.study import Study
from sortsweep.search.trial import Job, State
from sortsweep.store.windows import WindowResult
from sortsweep.utils.formatting import format_params, format_score

MAX_DEATHS = 3
"""A job fails once this many of its workers have died in a row without saving any progress."""
MAX_FIRST_ERRORS = 3
"""A sweep in which nothing has worked yet stops after this many errors."""
MAX_FIRST_FAILURES = 6
"""A sweep in which nothing has worked yet also stops after this many errors and divergences together."""


class JobQueue:
    """The jobs of one launch.

    `on_change` is called whenever a job starts, finishes a window or ends. `Session.run` in `runner/session.py` passes
    one that sends the job to MLflow.
    """

    def __init__(
        self, study: Study, proposer: Proposer, sweep: Sweep, listener: Listener, on_change: Callable[[Job], None]
    ) -> None:
        self.study = study
        self.proposer = proposer
        self.sweep = sweep
        self.listener = listener
        self.on_change = on_change
        self.stopped_at: float | None = None
        """The `time.monotonic()` at which `stop` was first called."""
        self.error: Exception | None = None
        """The error that stopped the queue, if one did."""
        self._unfinished = deque(job for job in self.jobs() if job.state == "running")
        self._postponed: deque[Job] = deque()
        self._deaths: Counter[int] = Counter()
        self._failures: list[Job] = []
        self._warnings_shown: set[str] = set()

    def jobs(self) -> list[Job]:
        """The study's jobs that belong to this launch, finished ones included."""
        return [job for job in self.study.jobs.values() if self.proposer.includes(job)]

    def remaining(self) -> int:
        """The most jobs that have yet to finish."""
        return sum(job.state == "running" for job in self.jobs()) + self.proposer.remaining()

    def has_small_steps(self) -> bool:
        """Whether the FLOPs that the jobs have measured show a user's model to be small. One job must be complete."""
        jobs = [job for job in self.study.jobs.values() if job.windows]
        if any(job.recipe.preset.is_own_loop or job.recipe.preset.flops_are_known for job in jobs):
            return False
        are_small = all(job.windows[-1].metrics["flops"] < SMALL_STEP_FLOPS * job.windows[-1].steps for job in jobs)
        return are_small and any(job.state == "complete" for job in jobs)

    def stop(self, error: Exception | None = None) -> None:
        """Hand out no more jobs. The engine then has the running jobs save their state."""
        self.error = self.error or error
        self.stopped_at = self.stopped_at or time.monotonic()

    def next_job(self) -> Job | None:
        """Interrupted jobs come first, then new ones, and postponed ones last."""
        if self.stopped_at:
            return None
        if not self._unfinished:
            proposal = self.proposer.propose()
            if proposal is not None:
                self._unfinished.append(self.study.add(proposal, self.proposer.ranges))
        waiting = self._unfinished or self._postponed
        if not waiting:
            return None
        self.on_change(waiting[0])
        return waiting.popleft()

    def worker_reported(self, job: Job, keys: list[str], warnings: list[str]) -> None:
        """Record the window keys that a worker computed, if it sent any, and show each of its warnings once."""
        if keys:
            self.study.set_keys(job, keys)
        for warning in warnings:
            if warning not in self._warnings_shown:
                self._warnings_shown.add(warning)
                self.listener.warn(warning)

    def window_done(self, job: Job, window: WindowResult, tests: list[TestScores]) -> None:
        """Record a window's result, and finish the job if that was its last window or it is pruned."""
        # A resumed job reports its earlier windows again.
        if window.number > len(job.windows):
            self.study.add_window(job, window)
            self.on_change(job)
        if window.number == job.recipe.curriculum.count:
            self.finish(job, "complete", tests=tests)
        elif window.number == len(job.windows) and pruning.should_prune(job, self.study.trials, self.sweep):
            self.finish(job, "pruned", reason=f"pruned by `{self.sweep.pruning}` after window {window.number}")

    def postpone(self, job: Job, why: str) -> None:
        """Run `job` again after all the others. `why` completes a sentence that starts with the job's name."""
        self._postponed.append(job)
        self.listener.warn(f"{job.name} {why}")

    def worker_lost(self, job: Job, hung: bool, saved: bool) -> None:
        """Retry a job whose worker died or hung. `saved` says whether that worker stored any progress."""
        if self.stopped_at:
            return
        if saved:
            self._deaths[job.number] = 0
        self._deaths[job.number] += 1
        if hung:
            cause = f"was silent for {self.sweep.stall_seconds:g} s"
        else:
            cause = "died (killed, out of memory, or its node lost)"
        if self._deaths[job.number] >= MAX_DEATHS:
            self.finish(job, "failed", reason=f"its worker {cause}, {MAX_DEATHS} times in a row")
        else:
            self.listener.warn(f"{job.name}: its worker {cause}. It resumes from what it saved")
            self._unfinished.append(job)

    def finish(
        self,
        job: Job,
        state: State,
        *,
        reason: str | None = None,
        diverged: bool = False,
        tests: Sequence[TestScores] = (),
    ) -> None:
        """Record the end of a job, and tell the proposer and the user."""
        self.study.finish(job, state, reason=reason, diverged=diverged, tests=tests)
        self.proposer.tell(job)
        self.on_change(job)
        if job.is_extra_seed:  # The first job shows the trial's mean, which has just changed.
            self.on_change(self.study.trial_of(job).first_job)
        self.listener.say(self._result_line(job))
        if state == "failed":
            self._failures.append(job)
            self._stop_if_nothing_works()

    def _result_line(self, job: Job) -> str:
        objective = self.sweep.reported_objective
        result = objective.describe(job.metrics) if job.state == "complete" else job.reason
        if job.is_extra_seed:
            trial = self.study.trial_of(job)
            details = f"(mean {format_score(objective.read(trial.metrics))} of {len(trial.seed_metrics)} seeds)"
        elif job.proposal.held_at is not None:
            # A control's params do not say where it holds its dials.
            details = f"{job.short_schedule}  {format_params(job.proposal.shown_params)}"
        else:
            details = format_params(job.proposal.shown_params)
        return f"{job.name}: {result}  {details}".rstrip()

    def _stop_if_nothing_works(self) -> None:
        errors = sum(not job.diverged for job in self._failures)
        if errors < MAX_FIRST_ERRORS and len(self._failures) < MAX_FIRST_FAILURES:
            return
        for trial in self.study.trials.values():
            if trial.state == "complete" or (trial.state == "running" and trial.windows):
                return
        [(reason, _)] = Counter(job.reason for job in self._failures).most_common(1)
        message = f"the first {len(self._failures)} trials all failed: {reason}. Fix the cause, then add --retry-failed"
        self.stop(SortsweepError(message))
