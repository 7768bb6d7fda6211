"""The comparison that `confirm` makes: a sweep's leaders and the winner's baselines, all on the same fresh seeds.

The validation set makes every choice, and the test set gives the scores that are reported. The names of the jobs are
stored in the confirmation's study, and a resumed confirmation finds its jobs by them, so they must not change.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sortsweep.config import schedule
from sortsweep.config.objective import Objective, format_score
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.results import Candidate, Confirmation, ControlTried
from sortsweep.runner.session import Session
from sortsweep.search import baselines, ranking
from sortsweep.search.intervals import paired_difference, verdict
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Trial

_CONTROL = "control"
_MAX_FURTHER_RATES = 4

_JobsByName = dict[str, list[Job]]
"""The jobs of some named recipes. Each list has one job for each fresh seed, in the order of the seeds."""


def confirm_leaders(session: Session, folder: SweepFolder, leaders: list[Trial], seeds: list[int]) -> Confirmation:
    """Choose the winner among `leaders` on the fresh `seeds`, and compare it with the others and with its baselines.

    `session` must have the confirmation's study open. Jobs that the study has already finished do not run again.
    """
    sweep = folder.space.sweep
    leaders = _rank_on_fresh_seeds(session, sweep, leaders, seeds)
    winner = leaders[0]
    rate_searches = _search_control_rates(session, sweep, winner.recipe_as_run)
    control_recipes = {kind: _best_recipe(jobs, sweep) for kind, jobs in rate_searches.items()}
    control_jobs, other_baselines = _train_baselines(session, sweep, control_recipes, winner.recipe_as_run, seeds)
    # The kind of control is chosen on all the fresh seeds, since a single seed would choose by luck.
    better_kind, worse_kind = sorted(control_jobs, key=lambda kind: _mean_loss(control_jobs[kind], sweep))

    # Readers of the result rely on this order: the winner, the other leaders, the control, the other baselines.
    jobs_by_candidate = {leader.name: leader.fresh for leader in leaders}
    jobs_by_candidate[_CONTROL] = control_jobs[better_kind]
    jobs_by_candidate |= other_baselines

    objective = sweep.reported_objective
    worst = baselines.worst_loss([job for jobs in jobs_by_candidate.values() for job in jobs], objective)
    candidates = _summarise_candidates(jobs_by_candidate, objective, worst)
    return {
        "sweep": folder.name,
        "objective": objective.name,
        "winner": winner.number,
        "trials": [leader.number for leader in leaders],
        "seeds": seeds,
        "candidates": candidates,
        "control_search": [_control_tried(job, objective) for jobs in rate_searches.values() for job in jobs],
        "verdicts": [
            _heading(winner.name, sweep),
            *_difference_verdicts(winner.name, candidates),
            _control_verdict(control_jobs, better_kind, worse_kind, objective, worst),
            *_rate_verdicts(better_kind, rate_searches[better_kind], sweep),
            *_divergence_verdicts(candidates),
        ],
    }


def _rank_on_fresh_seeds(session: Session, sweep: Sweep, leaders: Sequence[Trial], seeds: list[int]) -> list[Trial]:
    """Train each leader's schedule as it ran. Returns copies of the leaders with their `fresh` jobs, best first."""
    recipes = {leader.name: leader.recipe_as_run for leader in leaders}
    jobs = _train_on_seeds(session, sweep, recipes, seeds, progress_label="leaders")
    retrained = [replace(leader, fresh=jobs[leader.name]) for leader in leaders]
    return ranking.rank_trials(retrained, sweep.objectives)


def _search_control_rates(session: Session, sweep: Sweep, winner: Recipe) -> _JobsByName:
    """Try each kind of control at several learning rates, on the winner's seed. Returns the jobs of each kind.

    For a task with named dials, nothing is known about good rates. So while the best rate is the lowest or the highest
    that was tried, the search goes further that way.
    """
    proposals_by_kind = baselines.control_search(winner)
    jobs_by_kind: _JobsByName = {kind: [] for kind in proposals_by_kind}
    for _ in range(1 + (_MAX_FURTHER_RATES if winner.task.dials else 0)):
        all_proposals = [proposal for proposals in proposals_by_kind.values() for proposal in proposals]
        if not all_proposals:
            break
        jobs = session.run_list(all_proposals, sweep, "control search")
        for kind, tried in jobs_by_kind.items():
            tried += [job for job in jobs if job.proposal in proposals_by_kind[kind]]
            further = baselines.next_control(kind, tried, sweep.main_objective)
            proposals_by_kind[kind] = [] if further is None else [further]
    return jobs_by_kind


def _best_recipe(jobs: Sequence[Job], sweep: Sweep) -> Recipe:
    return min(jobs, key=lambda job: sweep.main_objective.loss(job.metrics)).recipe


def _train_baselines(
    session: Session, sweep: Sweep, control_recipes: Mapping[str, Recipe], winner: Recipe, seeds: list[int]
) -> tuple[_JobsByName, _JobsByName]:
    """Returns the jobs of each kind of control, and the jobs of each other baseline."""
    control_names = {kind: f"{_CONTROL}, {kind}" for kind in control_recipes}
    recipes = {name: control_recipes[kind] for kind, name in control_names.items()}
    other_recipes = baselines.plain_curricula(winner)
    jobs = _train_on_seeds(session, sweep, recipes | other_recipes, seeds, progress_label="baselines")
    control_jobs = {kind: jobs[name] for kind, name in control_names.items()}
    return control_jobs, {name: jobs[name] for name in other_recipes}


def _train_on_seeds(
    session: Session, sweep: Sweep, recipes: Mapping[str, Recipe], seeds: list[int], progress_label: str
) -> _JobsByName:
    """Train every recipe on every seed. The jobs run as one list, so that they can all run in parallel."""
    proposals = []
    for name, recipe in recipes.items():
        proposals += baselines.on_seeds(name, recipe, seeds)
    jobs = session.run_list(proposals, sweep, progress_label)

    jobs_by_name = {}
    for index, name in enumerate(recipes):
        start = index * len(seeds)
        jobs_by_name[name] = jobs[start : start + len(seeds)]
    return jobs_by_name


def _mean_loss(jobs: Sequence[Job], sweep: Sweep) -> float:
    """The jobs' mean in the sweep's objective on the validation set. Lower is better."""
    return statistics.fmean(sweep.main_objective.loss(job.metrics) for job in jobs)


def _summarise_candidates(jobs_by_candidate: _JobsByName, objective: Objective, worst: float) -> list[Candidate]:
    """Each candidate's test scores, and their difference from the winner's. The winner must come first."""
    candidates: list[Candidate] = []
    for name, jobs in jobs_by_candidate.items():
        summary = baselines.summarise(name, jobs, objective, worst)
        recipe = schedule.with_explicit_lists(jobs[0].recipe)
        difference = None
        if candidates:
            winner_scores = candidates[0]["scores"]
            low, high = objective.limits([*winner_scores, *summary["scores"]])
            difference = paired_difference(winner_scores, summary["scores"], largest=high - low)
        candidates.append({**summary, "difference": difference, "recipe": recipe.to_dict()})
    return candidates


def _control_tried(job: Job, objective: Objective) -> ControlTried:
    return {"name": job.name, "validation": None if job.diverged else objective.value(job.metrics)}


def _heading(winner_name: str, sweep: Sweep) -> str:
    objective = sweep.reported_objective
    better = "higher" if objective.maximize else "lower"
    return (
        f"The winner is {winner_name}, by mean validation {sweep.main_objective.metric}. "
        f"Paired differences in test {objective.metric}, where {better} is better:"
    )


def _difference_verdicts(winner_name: str, candidates: Sequence[Candidate]) -> list[str]:
    """A sentence on the difference between the winner's test score and each other candidate's."""
    return [
        verdict(f"{winner_name} minus {candidate['name']}", candidate["difference"])
        for candidate in candidates
        if candidate["difference"] is not None
    ]


def _control_verdict(
    control_jobs: _JobsByName, better_kind: str, worse_kind: str, objective: Objective, worst: float
) -> str:
    """Two sentences that say which kind of control was chosen, and how the other kind did."""
    better_score = baselines.mean_validation_score(control_jobs[better_kind], objective, worst)
    worse_score = baselines.mean_validation_score(control_jobs[worse_kind], objective, worst)
    return (
        f"The control has {better_kind}, with a validation {objective.metric} of {format_score(better_score)}. "
        f"With {worse_kind} it has {format_score(worse_score)}."
    )


def _rate_verdicts(kind: str, rate_search: Sequence[Job], sweep: Sweep) -> list[str]:
    """A warning if the control may be better at a learning rate outside those that were tried."""
    if baselines.next_control(kind, rate_search, sweep.main_objective) is None:
        return []
    return ["The control's best learning rate was the lowest or the highest tried, so a better control may exist."]


def _divergence_verdicts(candidates: Sequence[Candidate]) -> list[str]:
    return [
        f"{candidate['name']} diverged on {candidate['diverged']} of its seeds. "
        "Each counts as chance where that is known, and else as the worst score of any candidate."
        for candidate in candidates
        if candidate["diverged"]
    ]
