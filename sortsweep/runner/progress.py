"""A sweep's progress, at a cost for each look that does not grow with its trials or windows."""

from sortsweep.listener import Listener
from sortsweep.results import RunningTrial, TrialSummary
from sortsweep.search import ranking
from sortsweep.search.trial import Trial
from sortsweep.search.trial_queue import TrialQueue


class SweepProgress:
    def __init__(self, queue: TrialQueue, label: str, listener: Listener) -> None:
        self.queue, self.label, self.listener = queue, label, listener
        self.recount()

    def recount(self) -> None:
        """When a trial has ended."""
        queue, trials = self.queue, self.queue.trials()
        self.done = sum(trial.state != "running" for trial in trials)
        self.total = self.done + queue.left()
        firsts = (trial for trial in trials if trial.proposal.repeats is None)
        best = ranking.rank_trials(firsts, queue.study.objectives)[:5]
        self.leaders: list[TrialSummary] = [trial.summary() for trial in best]

    def show(self, steps: dict[int, int]) -> None:
        """`steps` are those that the running trials have done."""
        running = [trial for number in steps if (trial := self.queue.study.jobs[number]).state == "running"]
        begun = sum(steps[trial.number] / trial.planned_steps for trial in running)
        text = f"{self.label}: {self.done} of {self.total} {'trials' if self.queue.sweep.seeds == 1 else 'trainings'}"
        self.listener.running([_row(trial) for trial in running])
        self.listener.progress(text, min((self.done + begun) / max(self.total, 1), 1), self.leaders)


def _row(trial: Trial) -> RunningTrial:
    index = min(len(trial.windows), len(trial.plan) - 1)
    accuracy = trial.windows[-1].metrics["accuracy"] if trial.windows else None
    place = {"name": trial.name, "window": index + 1, "windows": len(trial.plan)}
    return {**place, "lambda": trial.plan[index].lam, "accuracy": accuracy}  # type: ignore[typeddict-item]
