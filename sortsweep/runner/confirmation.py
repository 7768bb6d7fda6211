"""The comparison that `confirm` makes: a sweep's leaders and the winner's baselines, on the same fresh seeds.

The validation set makes every choice, and the test set gives the scores that are reported. The names of the jobs are
stored in the confirmation's study, and a resumed confirmation finds its jobs by them, so they must not change.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sortsweep.config import schedule
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.results import Candidate, Confirmation, ControlTried
from sortsweep.runner.session import Session
from sortsweep.search import baselines, ranking, sequential
from sortsweep.search.intervals import ERROR_RATE, paired_difference, verdict
from sortsweep.search.rate_search import RateSearch, finish_searches, open_sides_warning
from sortsweep.search.sequential import Look, Outcome
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.utils.formatting import format_count, format_score

_CONTROL = "control"
_TIE_SHARE = 0.05
"""Two rates of the control tie if their scores differ by less than this share of their distance from the winner's."""


@dataclass
class _Trainings:
    """The trainings of one confirmation. It holds recipes by name, and trains each on the first few fresh seeds."""

    session: Session
    sweep: Sweep
    seeds: list[int]
    recipes: dict[str, Recipe] = field(default_factory=dict)
    jobs: dict[str, list[Job]] = field(default_factory=dict)
    """Each recipe's finished jobs, in the order of the seeds."""

    def train(self, seed_counts: Mapping[str, int], progress_label: str) -> None:
        """Give each named recipe its number of seeds. The jobs run as one list, so that they can run in parallel."""
        names = []
        proposals = []
        for name, count in seed_counts.items():
            missing_seeds = self.seeds[len(self.jobs.setdefault(name, [])) : count]
            names += [name] * len(missing_seeds)
            proposals += baselines.on_seeds(name, self.recipes[name], missing_seeds)
        if proposals:
            jobs = self.session.run_list(proposals, self.sweep, progress_label)
            for name, job in zip(names, jobs, strict=True):
                self.jobs[name].append(job)

    def outcomes(self, seed_counts: Mapping[str, int]) -> dict[str, list[Outcome]]:
        """This is the `Train` of a sequential comparison."""
        self.train(seed_counts, f"baselines, {format_count(max(seed_counts.values()), 'seed')}")
        return {name: [self._outcome(job) for job in self.jobs[name][:count]] for name, count in seed_counts.items()}

    def search_rates(self, proposals: list[Proposal]) -> list[Job]:
        return self.session.run_list(proposals, self.sweep, "control search")

    def loss(self, job: Job) -> float:
        """The job's validation score in the sweep's objective. Lower is better."""
        return self.sweep.main_objective.loss(job.metrics)

    def _outcome(self, job: Job) -> Outcome:
        return Outcome(self.loss(job), math.inf if job.diverged else self.sweep.reported_objective.loss(job.tests[-1]))


@dataclass(frozen=True)
class _Finalist:
    """A recipe that did well in the search for the control."""

    kind: str
    job: Job
    """Its training in that search."""

    @property
    def description(self) -> str:
        return f"{self.kind} and a learning rate of {self.job.plan[0].lr:.2g}"

    @property
    def name(self) -> str:
        return f"control candidate, {self.kind}, lr {self.job.plan[0].lr:.2g}"


def confirm_leaders(
    session: Session,
    folder: SweepFolder,
    leaders: list[Trial],
    seeds: list[int],
    *,
    sweep: Sweep | None = None,
    all_seeds: bool = False,
    cost_of: baselines.CostOf = schedule.total_steps,
) -> Confirmation:
    """Choose the winner among `leaders` on fresh seeds, and compare it with the others and with its baselines.

    `session` must have the confirmation's study open. Jobs that the study has already finished do not run again.
    Each candidate gets as many of `seeds` as its verdict needs, or with `all_seeds` every one. `sweep` replaces the
    folder's, to give the jobs other resources. The baselines get the winner's budget, as `cost_of` measures it.
    """
    trainings = _Trainings(session, sweep or folder.space.sweep, seeds)
    leader_seeds = sequential.seeds_for_leaders(len(seeds), all_seeds)
    leaders = _rank_on_fresh_seeds(trainings, leaders, leader_seeds)
    winner = leaders[0]

    searches = _search_control_rates(trainings, winner, cost_of)
    finalists = _finalists(trainings, searches)
    plain_curricula = baselines.plain_curricula(winner.recipe_as_run, cost_of)
    trainings.recipes |= {name: finalist.job.recipe for name, finalist in finalists.items()} | plain_curricula
    search_jobs = [job for search in searches.values() for job in search.jobs]
    best_jobs = [search.ranked_jobs()[0] for search in searches.values()]
    control_name, last_looks = sequential.Comparison(
        train=trainings.outcomes,
        looks=sequential.plan_looks(len(seeds), all_seeds),
        winner=winner.name,
        leader_losses=[trainings.loss(job) for leader in leaders for job in leader.fresh],
        search_losses=[trainings.loss(job) for job in search_jobs],
        finalists={name: trainings.loss(finalist.job) for name, finalist in finalists.items()},
        best_of_kinds=[name for name, finalist in finalists.items() if finalist.job in best_jobs],
        baselines=list(plain_curricula),
    ).run()

    # The winner is the best of the leaders on these very seeds, so all pairs of leaders share the error rate.
    leaders_look = Look(leader_seeds, ERROR_RATE / max(math.comb(len(leaders), 2), 1))
    # Readers of the result rely on this order: the winner, the other leaders, the control, the other baselines.
    others = {leader.name: (leader.fresh, leaders_look) for leader in leaders[1:]}
    others[_CONTROL] = (trainings.jobs[control_name], last_looks[control_name])
    others |= {name: (trainings.jobs[name], last_looks[name]) for name in plain_curricula}

    objective = trainings.sweep.reported_objective
    winner_jobs = trainings.jobs[winner.name]
    fresh_jobs = [job for jobs in trainings.jobs.values() for job in jobs]
    worst = baselines.worst_loss(fresh_jobs, objective)
    candidates = _summarise_candidates(winner.name, winner_jobs, others, objective, worst)
    open_sides = searches[finalists[control_name].kind].open_sides()
    training_count = len(search_jobs) + len(fresh_jobs)
    return {
        "sweep": folder.name,
        "objective": objective.name,
        "winner": winner.number,
        "trials": [leader.number for leader in leaders],
        "seeds": seeds[: len(winner_jobs)],
        "trainings": training_count,
        "candidates": candidates,
        "control_search": [_control_tried(job, objective) for job in search_jobs],
        "control_is_tuned": not open_sides,
        "verdicts": [
            _heading(leaders, trainings.sweep),
            *_difference_verdicts(winner.name, candidates),
            *_control_verdicts(trainings, finalists, control_name, worst),
            *([open_sides_warning(_CONTROL, open_sides)] if open_sides else []),
            *_budget_verdicts(winner_jobs, {name: others[name][0] for name in [_CONTROL, *plain_curricula]}),
            *_divergence_verdicts(candidates),
            f"This took {training_count} trainings, of which {len(search_jobs)} searched for the control's rate.",
        ],
    }


def _rank_on_fresh_seeds(trainings: _Trainings, leaders: Sequence[Trial], seed_count: int) -> list[Trial]:
    """Train each leader's schedule as it ran. Returns copies of the leaders with their `fresh` jobs, best first."""
    trainings.recipes |= {leader.name: leader.recipe_as_run for leader in leaders}
    if len(leaders) == 1:
        return list(leaders)
    trainings.train({leader.name: seed_count for leader in leaders}, "leaders")
    retrained = [replace(leader, fresh=list(trainings.jobs[leader.name])) for leader in leaders]
    return ranking.rank_trials(retrained, trainings.sweep.objectives)


def _search_control_rates(trainings: _Trainings, winner: Trial, cost_of: baselines.CostOf) -> dict[str, RateSearch]:
    """Search the learning rate of each kind of control, on the winner's seed. Returns the searches, the best first."""
    searches = baselines.control_searches(winner.recipe_as_run, trainings.sweep.main_objective, cost_of)
    finish_searches(list(searches.values()), trainings.search_rates)

    def best_loss(kind: str) -> float:
        return trainings.loss(searches[kind].ranked_jobs()[0])

    # If a control stalls at every rate, noise alone makes one rate look best. The leading kind must rule that out.
    leading_kind = min(searches, key=best_loss)
    if not searches[leading_kind].ranked_jobs()[0].diverged:
        distance = abs(best_loss(leading_kind) - trainings.loss(winner.first_job))
        searches[leading_kind].tolerance = _TIE_SHARE * distance
        finish_searches([searches[leading_kind]], trainings.search_rates)
    return {kind: searches[kind] for kind in sorted(searches, key=best_loss)}


def _finalists(trainings: _Trainings, searches: Mapping[str, RateSearch]) -> dict[str, _Finalist]:
    """The best rate of each kind of control, and the second rate of the best kind. They are by name, best first."""
    finalists = [_Finalist(kind, search.ranked_jobs()[0]) for kind, search in searches.items()]
    best_kind = finalists[0].kind
    finalists.append(_Finalist(best_kind, searches[best_kind].ranked_jobs()[1]))
    finalists.sort(key=lambda finalist: trainings.loss(finalist.job))
    return {finalist.name: finalist for finalist in finalists}


def _summarise_candidates(
    winner_name: str,
    winner_jobs: Sequence[Job],
    others: Mapping[str, tuple[Sequence[Job], Look]],
    objective: Objective,
    worst: float,
) -> list[Candidate]:
    """Each candidate's test scores. Its difference from the winner is that of its last look."""

    def summarise(name: str, jobs: Sequence[Job]) -> Candidate:
        recipe = schedule.with_explicit_lists(jobs[0].recipe)
        return {**baselines.summarise(name, jobs, objective, worst), "difference": None, "recipe": recipe.to_dict()}

    candidates = [summarise(winner_name, winner_jobs)]
    for name, (jobs, look) in others.items():
        candidate = summarise(name, jobs)
        winner_scores = candidates[0]["scores"][: look.seeds]
        low, high = objective.limits([*winner_scores, *candidate["scores"]])
        candidate["difference"] = paired_difference(winner_scores, candidate["scores"], high - low, look.error_rate)
        candidates.append(candidate)
    return candidates


def _control_tried(job: Job, objective: Objective) -> ControlTried:
    return {"name": job.name, "validation": None if job.diverged else objective.value(job.metrics)}


def _heading(leaders: Sequence[Trial], sweep: Sweep) -> str:
    winner = leaders[0]
    objective = sweep.reported_objective
    better = "higher" if objective.maximize else "lower"
    shared_seeds = ""
    if len(leaders) > 1:
        # The winner's mean over all its seeds may be worse than another leader's, so say which seeds chose it.
        shared_seeds = f" on the {format_count(len(winner.fresh), 'seed')} that the trials share"
    return (
        f"The winner is {winner.name}, by mean validation {sweep.main_objective.metric}{shared_seeds}. "
        f"Paired differences in test {objective.metric}, where {better} is better:"
    )


def _difference_verdicts(winner_name: str, candidates: Sequence[Candidate]) -> list[str]:
    """A sentence on the difference between the winner's test score and each other candidate's."""
    sentences = []
    for candidate in candidates:
        if candidate["difference"] is not None:
            seeds = format_count(len(candidate["scores"]), "seed")
            sentences.append(verdict(f"{winner_name} minus {candidate['name']}, on {seeds}", candidate["difference"]))
    return sentences


def _control_verdicts(
    trainings: _Trainings, finalists: Mapping[str, _Finalist], control_name: str, worst: float
) -> list[str]:
    """Sentences that say which finalist became the control, and how the others did if they got fresh seeds."""
    objective = trainings.sweep.reported_objective
    sentences = [f"The control has {finalists[control_name].description}."]
    for name, finalist in finalists.items():
        if name != control_name and name in trainings.jobs:
            jobs = trainings.jobs[name]
            score = baselines.mean_validation_score(jobs, objective, worst)
            control_score = baselines.mean_validation_score(trainings.jobs[control_name][: len(jobs)], objective, worst)
            sentences.append(
                f"On {format_count(len(jobs), 'seed')}, the control's validation {objective.metric} is "
                f"{format_score(control_score)}. With {finalist.description}, it is {format_score(score)}."
            )
    return sentences


def _budget_verdicts(winner_jobs: Sequence[Job], jobs_by_baseline: Mapping[str, Sequence[Job]]) -> list[str]:
    """A sentence on each baseline whose number of steps is not the winner's."""
    winner_steps = winner_jobs[0].planned_steps
    winner_flops = baselines.most_flops(winner_jobs)
    return [
        f"Budgets are matched in FLOPs: {name} has {jobs[0].planned_steps:,} steps for "
        f"{baselines.most_flops(jobs):.3g} FLOPs, and the winner {winner_steps:,} for {winner_flops:.3g}."
        for name, jobs in jobs_by_baseline.items()
        if jobs[0].planned_steps != winner_steps
    ]


def _divergence_verdicts(candidates: Sequence[Candidate]) -> list[str]:
    return [
        f"{candidate['name']} diverged on {candidate['diverged']} of its seeds. "
        "Each counts as chance where that is known, and else as the worst score of any candidate."
        for candidate in candidates
        if candidate["diverged"]
    ]
