"""The saving: how much less compute a schedule needs to reach its control's score.

The schedule is trained again at shorter lengths, each with a whole rate curve. A score from the middle of a longer
training would not do, since its rate has not decayed (Kaddour et al., "No Train No Gain", 2023).
"""

import statistics
from collections.abc import Callable, Sequence

from sortsweep.config import schedule
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.results import Saving, ScoreAtCost
from sortsweep.search.baselines import summarise
from sortsweep.search.trial import Job

_SHORTER_LENGTHS = (0.5, 0.25)


def measure_saving(
    jobs: Sequence[Job],
    control_jobs: Sequence[Job],
    train: Callable[[Recipe], Sequence[Job]],
    objective: Objective,
    worst: float,
) -> Saving | None:
    """Return None unless the schedule's mean score beats the control's. `train` trains a recipe on the same seeds."""

    def score_at_cost(trainings: Sequence[Job]) -> ScoreAtCost:
        summary = summarise("", trainings, objective, worst)
        # The median leaves out the one seed that had to wait for a compiler.
        seconds = statistics.median(sum(window.step_seconds for window in job.windows) for job in trainings)
        return {
            "score": summary["mean"],
            "steps": trainings[0].planned_steps,
            "flops": summary["flops"],
            "seconds": seconds,
        }

    def lead(point: ScoreAtCost) -> float:
        return objective.signed(control["score"]) - objective.signed(point["score"])

    control = score_at_cost(control_jobs)
    points = [score_at_cost(jobs)]
    if lead(points[0]) <= 0:
        return None
    for share in _SHORTER_LENGTHS:
        shorter = schedule.with_explicit_lists(jobs[0].recipe, share)
        if lead(points[-1]) >= 0 and schedule.total_steps(shorter) < points[-1]["steps"]:
            points.append(score_at_cost(train(shorter)))

    # The score is taken to be linear in the logarithm of the cost, between the two lengths around the control's.
    is_bound = lead(points[-1]) >= 0
    short = points[-1]
    long = short if is_bound else points[-2]
    weight = 0 if is_bound else lead(long) / (lead(long) - lead(short))

    def factor(of_control: float, of_long: float, of_short: float) -> float | None:
        needed = of_long ** (1 - weight) * of_short**weight
        return of_control / needed if of_control and needed else None

    return {
        "steps": factor(control["steps"], long["steps"], short["steps"]),
        "flops": factor(control["flops"], long["flops"], short["flops"]),
        "seconds": factor(control["seconds"], long["seconds"], short["seconds"]),
        "is_bound": is_bound,
        "curriculum": points,
        "control": control,
    }
