"""A sweep's progress, at a cost for each look that does not grow with its trials or windows."""

from sortsweep.listener import Listener
from sortsweep.results import RunningTrial, TrialSummary
from sortsweep.search import ranking
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.trial import Job


class SweepProgress:
    def __init__(self, queue: JobQueue, label: str, listener: Listener) -> None:
        self.queue, self.label, self.listener = queue, label, listener
        self.recount()

    def recount(self) -> None:
        """When a trial has ended."""
        queue, jobs = self.queue, self.queue.jobs()
        self.done = sum(job.state != "running" for job in jobs)
        self.total = self.done + queue.remaining()
        firsts = (queue.study.trial_of(job) for job in jobs if not job.is_extra_seed)
        best = ranking.rank_trials(firsts, queue.study.objectives)[:5]
        self.leaders: list[TrialSummary] = [trial.summary() for trial in best]

    def show(self, steps: dict[int, int]) -> None:
        """`steps` are those that the running trials have done."""
        running = [trial for number in steps if (trial := self.queue.study.jobs[number]).state == "running"]
        begun = sum(steps[trial.number] / trial.planned_steps for trial in running)
        text = f"{self.label}: {self.done} of {self.total} {'trials' if self.queue.sweep.seeds == 1 else 'trainings'}"
        self.listener.running([_row(trial) for trial in running])
        self.listener.progress(text, min((self.done + begun) / max(self.total, 1), 1), self.leaders)


def _row(trial: Job) -> RunningTrial:
    index = min(len(trial.windows), len(trial.plan) - 1)
    accuracy = trial.windows[-1].metrics["accuracy"] if trial.windows else None
    place = {"name": trial.name, "window": index + 1, "windows": len(trial.plan)}
    return {**place, "lambda": trial.plan[index].lam, "accuracy": accuracy}  # type: ignore[typeddict-item]
