"""Telling the listener how far a launch has come."""

from collections.abc import Mapping
from typing import Any

from sortsweep.config.objective import Objective
from sortsweep.listener import Listener
from sortsweep.results import RunningTrial, TrialSummary
from sortsweep.search import ranking
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.trial import Job

_LEADERS_SHOWN = 5


class SweepProgress:
    """The progress of a queue's jobs.

    The engine calls `show` twice a second, so its cost must not grow with the number of jobs or windows. Whatever
    needs all the jobs is worked out in `recount`.
    """

    def __init__(self, queue: JobQueue, label: str, listener: Listener) -> None:
        self.queue = queue
        self.label = label
        self.listener = listener
        self._objective = queue.sweep.reported_objective
        self._finished_jobs = 0
        self._total_jobs = 0
        self._leaders: list[TrialSummary] = []
        self.recount()

    def recount(self) -> None:
        """Count the jobs and rank the trials again. Call this whenever a job ends."""
        study = self.queue.study
        jobs = self.queue.jobs()
        self._finished_jobs = sum(job.state != "running" for job in jobs)
        self._total_jobs = self._finished_jobs + self.queue.remaining()
        trials = [study.trial_of(job) for job in jobs if not job.is_extra_seed]
        ranked = ranking.rank_trials(trials, self.queue.sweep.objectives)
        self._leaders = [trial.summary(objective=self._objective) for trial in ranked[:_LEADERS_SHOWN]]

    def show(self, steps: dict[int, int], activity: str = "") -> None:
        """Update the display.

        `steps` maps the number of each job on a worker to the steps that it has done. `activity` is what holds the
        training up, if anything does.
        """
        self.listener.activity(activity)
        jobs = [self.queue.study.jobs[number] for number in steps]
        running = [job for job in jobs if job.state == "running"]
        self.listener.running([_running_row(job, self._objective) for job in running])

        partly_done = sum(steps[job.number] / job.planned_steps for job in running)
        fraction = (self._finished_jobs + partly_done) / max(self._total_jobs, 1)
        unit = "trials" if self.queue.sweep.seeds == 1 else "trainings"
        text = f"{self.label}: {self._finished_jobs} of {self._total_jobs} {unit}"
        self.listener.progress(text, min(fraction, 1), self._leaders)


def _running_row(job: Job, objective: Objective) -> RunningTrial:
    current = min(len(job.windows), len(job.plan) - 1)
    metrics: Mapping[str, Any] = job.windows[-1].metrics if job.windows else {}
    return {
        "name": job.name,
        "window": current + 1,
        "windows": len(job.plan),
        "dials": dict(job.plan[current].dials),
        "accuracy": metrics.get("accuracy"),
        "metric": objective.metric,
        "score": objective.read(metrics),
    }
