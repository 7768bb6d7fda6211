"""The comparison that `confirm` makes, between a sweep's best schedule and its best control.

Both sides are chosen and tuned first, on seeds that the verdict does not use. Then both are trained on the same fresh
seeds, for one paired test. Validation scores make every choice. A job's label says what it trains, and a stored
confirmation finds its jobs by their labels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from sortsweep.config import schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.results import Candidate, Confirmation, RateTried
from sortsweep.search import baselines, ranking, verdicts
from sortsweep.search.intervals import paired_difference
from sortsweep.search.rate_search import RateSearch, finish_searches, open_sides_warning
from sortsweep.search.saving import measure_saving
from sortsweep.search.trial import Job, Proposal, Trial

Run = Callable[[list[Proposal], str], list[Job]]
"""Trains proposals, which may run in parallel, and gives the job of each. The text heads the progress display."""

_SEED_BLOCK = 1000
"""The most seeds of one kind. A race counts up from the recipe's seed, and the verdict's and the choice's follow."""
_RATE_FACTOR = 2.0
_TIE_SHARE = 0.05
"""Two rates tie if their scores differ by less than this share of the distance between the two sides."""


@dataclass(frozen=True)
class _Side:
    """A recipe whose rate has been searched, and the trial that it comes from."""

    origin: Trial
    search: RateSearch
    place: int = 0
    """Which of the search's rates the side has, counted from the best."""

    @property
    def job(self) -> Job:
        """The training at that rate, on the sweep's seed."""
        return self.search.ranked_jobs()[self.place]


class Comparison:
    """One confirmation of a sweep's `trials`. The winner and the control get `seeds` fresh seeds.

    The other candidates get a fifth as many, or with `all_seeds` every one. `scale` multiplies the sides' lengths.
    """

    def __init__(
        self, space: Space, trials: Sequence[Trial], run: Run, seeds: int, all_seeds: bool = False, scale: float = 1
    ) -> None:
        self._space = space
        self._ranked = ranking.rank_trials(trials, space.sweep.objectives)
        self._run = run
        self._all_seeds = all_seeds
        self._scale = scale
        self._objective = space.sweep.reported_objective
        self._known = {training_identity(trial.recipe_as_run): trial for trial in self._ranked}
        self._jobs: list[Job] = []

        first = self._ranked[0].recipe.seed + _SEED_BLOCK
        self._seeds = [(first + offset) % 2**63 for offset in range(seeds)]
        self._choosing_seeds = [(first + _SEED_BLOCK + offset) % 2**63 for offset in range(math.ceil(seeds / 5))]

    def confirm(self, sweep_name: str, top: int) -> Confirmation:
        leaders = [trial for trial in self._ranked if trial.uses_curriculum][:top] or self._ranked[:top]
        leaders = self._rank_again(leaders)
        curriculum, controls = self._tune_sides(leaders[0])
        control = self._choose_control(controls, top)
        jobs = self._train_candidates(leaders, curriculum, control)
        schedule_jobs = jobs[leaders[0].name]
        control_jobs = jobs[verdicts.CONTROL]

        worst = baselines.worst_loss([job for group in jobs.values() for job in group], self._objective)
        candidates = self._candidates(jobs, leaders[0], worst)
        schedule_loss, control_loss = (
            self._objective.signed(candidates[name]["validation"]) for name in (leaders[0].name, verdicts.CONTROL)
        )
        uses_curriculum = schedule_loss < control_loss and curriculum.job.uses_curriculum

        def train_shorter(recipe: Recipe) -> list[Job]:
            return self._train(baselines.on_seeds(self._label(leaders[0], recipe), recipe, self._seeds), "the saving")

        saving = None
        if uses_curriculum:
            saving = measure_saving(schedule_jobs, control_jobs, train_shorter, self._objective, worst)
        has_tests = all(job.tests or job.diverged for job in [*schedule_jobs, *control_jobs])
        confirmation: Confirmation = {
            "sweep": sweep_name,
            "objective": self._objective.name,
            "split": "test" if has_tests else "validation",
            "scale": self._scale,
            "uses_curriculum": uses_curriculum,
            "winner": leaders[0].number,
            "control_trial": self._known.get(training_identity(control.job.recipe), control.origin).number,
            "trials": [leader.number for leader in leaders],
            "chosen_among": sorted(trial.number for trial in self._ranked),
            "seeds": self._seeds,
            "trainings": len(self._jobs),
            "candidates": list(candidates.values()),
            "saving": saving,
            "curriculum_search": self._rates_tried(curriculum),
            "control_search": self._rates_tried(control),
            "control_is_tuned": not control.search.open_sides(),
            "verdicts": [],
        }
        confirmation["verdicts"] = [
            verdicts.advice(confirmation),
            *self._describe("schedule", curriculum),
            *self._describe("control", control),
            *self._beside_the_target(control, at_target=controls[-1]),
            verdicts.confirmed(confirmation),
            *verdicts.other_comparisons(confirmation),
            f"This took {len(self._jobs)} trainings.",
        ]
        return confirmation

    def _train_candidates(self, leaders: list[Trial], curriculum: _Side, control: _Side) -> dict[str, list[Job]]:
        """Return each candidate's jobs on fresh seeds.

        Readers of the result rely on this order: the best schedule, the other leaders, the control, the baselines.
        """
        best, *others = leaders
        few_seeds = self._seeds if self._all_seeds else self._seeds[: len(self._choosing_seeds)]
        runner_up_seeds = self._seeds if self._all_seeds else self._choosing_seeds
        plain_curricula = baselines.plain_curricula(curriculum.job.recipe, self._space.cost_of)

        plan = {best.name: baselines.on_seeds(curriculum.job.name, curriculum.job.recipe, self._seeds)}
        plan |= {other.name: baselines.on_seeds(other.name, other.recipe_as_run, runner_up_seeds) for other in others}
        plan[verdicts.CONTROL] = baselines.on_seeds(control.job.name, control.job.recipe, self._seeds)
        plan |= {name: baselines.on_seeds(name, recipe, few_seeds) for name, recipe in plain_curricula.items()}
        # The sides take turns, so that a busy machine slows both alike.
        self._train(sorted(chain(*plan.values()), key=lambda proposal: proposal.recipe.seed), "fresh seeds")
        return {name: self._train(proposals, "fresh seeds") for name, proposals in plan.items()}

    def _rank_again(self, leaders: list[Trial]) -> list[Trial]:
        """Order the leaders by their means over the search's seeds and the choosing seeds."""
        if len(leaders) == 1:
            return leaders
        plans = [baselines.on_seeds(leader.name, leader.recipe_as_run, self._choosing_seeds) for leader in leaders]
        self._train([*chain(*plans)], "leaders")
        with_more_seeds = {
            Trial([leader.first_job, *self._train(proposals, "leaders"), *leader.jobs[1:]]): leader
            for leader, proposals in zip(leaders, plans, strict=True)
        }
        return [with_more_seeds[trial] for trial in ranking.rank_trials(with_more_seeds, self._space.sweep.objectives)]

    def _tune_sides(self, best: Trial) -> tuple[_Side, list[_Side]]:
        """Give the best schedule and the best controls the same search for a rate."""
        curriculum = self._side(best, best.recipe_as_run)
        controls = [self._side(origin, recipe) for origin, recipe in self._best_controls(best)]
        search_rates = partial(self._train, label="learning rates")
        finish_searches([side.search for side in [curriculum, *controls]], search_rates)
        control = min(controls, key=lambda side: self._loss(side.job))

        # The side that trails may have stalled at every rate, so that noise alone made one look best.
        leader, trailer = sorted([curriculum, control], key=lambda side: self._loss(side.job))
        if not trailer.job.diverged:
            trailer.search.tolerance = _TIE_SHARE * (self._loss(trailer.job) - self._loss(leader.job))
            finish_searches([trailer.search], search_rates)
        return curriculum, controls

    def _choose_control(self, controls: Sequence[_Side], top: int) -> _Side:
        """Give the best control trainings the choosing seeds, as the best schedules got them. One seed may be lucky."""
        options = [replace(side, place=place) for side in controls for place in range(len(side.search.jobs))]
        finalists = sorted(options, key=lambda side: self._loss(side.job))[:top]
        if len(finalists) == 1:
            return finalists[0]
        plans = [baselines.on_seeds(side.job.name, side.job.recipe, self._choosing_seeds) for side in finalists]
        self._train([*chain(*plans)], "controls")
        losses = [
            sum(map(self._loss, [side.job, *self._train(proposals, "controls")]))
            for side, proposals in zip(finalists, plans, strict=True)
        ]
        return finalists[losses.index(min(losses))]

    def _best_controls(self, best: Trial) -> list[tuple[Trial, Recipe]]:
        """Return the best control, and then the best at the target if that is another, each with its origin.

        The contenders are the sweep's best control, and the best schedule with its dials held: at the target, where
        that control holds them, and at each constant that the sweep has not tried.
        """
        recipe = best.recipe_as_run
        cost_of = self._space.cost_of
        controls = [trial for trial in self._ranked if not trial.uses_curriculum]
        tried = [trial.proposal.held_at for trial in controls]
        constants = [held_at for held_at in baselines.CONSTANTS if held_at in (1, *tried[:1]) or held_at not in tried]

        options = [(trial, baselines.with_budget_of(recipe, trial.recipe_as_run, cost_of)) for trial in controls[:1]]
        options += [(best, baselines.control_of(recipe, held_at, cost_of)) for held_at in constants]
        options.append((best, baselines.without_restarts(baselines.control_of(recipe, 1, cost_of))))
        jobs = self._train(
            [Proposal(option, label=self._label(origin, option)) for origin, option in options], "controls"
        )
        order = sorted(range(len(jobs)), key=lambda index: self._loss(jobs[index]))
        at_target = next(index for index in order if jobs[index].plan[0].dials == recipe.task.targets)
        return [options[index] for index in dict.fromkeys([order[0], at_target])]

    def _side(self, origin: Trial, recipe: Recipe) -> _Side:
        scaled = schedule.with_explicit_lists(recipe, self._scale)
        scaled = schedule.with_scaled_rates(scaled, self._scale**schedule.RATE_POWER)
        objective = self._space.sweep.main_objective
        return _Side(origin, RateSearch(scaled, objective, _RATE_FACTOR, lambda _, tried: self._label(origin, tried)))

    def _label(self, origin: Trial, recipe: Recipe) -> str:
        """The name of the trial that is this very training, or else a description with a hash that makes it unique."""
        identity = training_identity(recipe)
        if identity in self._known:
            return self._known[identity].name
        job = Job(0, Proposal(recipe))
        rate = f", lr {job.plan[0].lr:.3g}" if job.plan[0].lr else ""
        return f"{job.short_schedule}{rate} ({origin.name}, variant {identity[:6]})"

    def _train(self, proposals: list[Proposal], label: str) -> list[Job]:
        """Return each proposal's job. What the sweep or this comparison has trained is not trained again."""
        finished = {trial.name: trial.first_job for trial in self._ranked} | {job.name: job for job in self._jobs}
        missing = {proposal.label: proposal for proposal in proposals if proposal.label not in finished}
        if missing:
            self._jobs += self._run(list(missing.values()), label)
            finished |= {job.name: job for job in self._jobs}
        return [replace(finished[str(proposal.label)], proposal=proposal) for proposal in proposals]

    def _loss(self, job: Job) -> float:
        return math.inf if job.diverged else self._space.sweep.main_objective.loss(job.metrics)

    def _candidates(self, jobs: Mapping[str, list[Job]], best: Trial, worst: float) -> dict[str, Candidate]:
        """Each candidate's scores, and their difference from the best schedule's on the same seeds."""
        objective = self._objective
        schedule_jobs = jobs[best.name]
        both_sides = [*schedule_jobs, *jobs[verdicts.CONTROL]]
        # A loop that ignores `run.seed` repeats one training, which says nothing about the luck of a seed.
        ignores_seed = best.recipe.preset.is_own_loop and all(
            job.metrics == side[0].metrics for side in (schedule_jobs, jobs[verdicts.CONTROL]) for job in side
        )
        candidates: dict[str, Candidate] = {}
        for name, group in jobs.items():
            seeds = [job.recipe.seed for job in group]
            candidate: Candidate = {
                **baselines.summarise(name, group, objective, worst),
                "label": group[0].name.removesuffix(baselines.seed_label("", seeds[0])),
                "seeds": seeds,
                "stalled": sum(_has_stalled(job, both_sides, objective) for job in group),
                "difference": None,
                "recipe": schedule.with_explicit_lists(group[0].recipe).to_dict(),
            }
            candidates[name] = candidate
            if name == best.name:
                continue
            rivals = schedule_jobs[: len(group)]
            if seeds == self._choosing_seeds:
                rivals = self._train(baselines.on_seeds(best.name, best.recipe_as_run, seeds), "leaders")
            rival_scores = baselines.summarise("", rivals, objective, worst)["scores"]
            low, high = objective.limits([*rival_scores, *candidate["scores"]])
            difference = paired_difference(rival_scores, candidate["scores"], high - low)
            if ignores_seed:
                difference.update({"interval": None, "within_noise": True})
            candidate["difference"] = difference
        return candidates

    def _rates_tried(self, side: _Side) -> list[RateTried]:
        return [
            {"name": job.name, "validation": None if job.diverged else self._objective.value(job.metrics)}
            for job in side.search.jobs
        ]

    def _beside_the_target(self, control: _Side, at_target: _Side) -> list[str]:
        """A sentence on plain training at the target, if another constant beat it."""
        if control.search is at_target.search:
            return []
        ours, theirs = (self._objective.describe(side.job.metrics) for side in (control, at_target))
        return [f"On the sweep's seed, that control has validation {ours}. Training on the target alone has {theirs}."]

    def _describe(self, subject: str, side: _Side) -> list[str]:
        open_sides = side.search.open_sides()
        description = f"The best {subject}: {verdicts.schedule_in_words(side.job)}"
        return [description, open_sides_warning(subject, open_sides)] if open_sides else [description]


def _has_stalled(job: Job, rivals: Sequence[Job], objective: Objective) -> bool:
    """Whether a training diverged, or got less than half as far as the best of `rivals` and ended well behind it.

    The way starts at the worst score that any of them had before its last window.
    """
    if job.diverged:
        return True
    best = min(objective.loss(rival.metrics) for rival in rivals)
    early = [window.metrics for rival in rivals for window in rival.windows[:-1] if objective.metric in window.metrics]
    way = max(map(objective.loss, early), default=math.inf) - best
    return objective.loss(job.metrics) - best > max(way / 2, abs(best) / 10)
