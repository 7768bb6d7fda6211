"""Rules that hold for every combination of a sweep's settings and commands. Each seed is one made-up sweep."""

import random
from itertools import pairwise

import pytest
from stand_in import StandIn, pretend_to_train, storage_in_memory
from support import TINY

from sortsweep.config.loading import load_space
from sortsweep.config.objective import Objective
from sortsweep.config.samplers import SAMPLERS
from sortsweep.results import best_known_metrics, in_ranking_order
from sortsweep.runner.status import sweep_status
from sortsweep.search import ranking, study
from sortsweep.search.trial import all_jobs, mean_metrics

SWEEPS_PER_SAMPLER = 40
RATES = [0.003, 0.01, 0.03]
OBJECTIVES = [["accuracy"], ["accuracy"], ["error"], ["accuracy", "flops"], ["accuracy", "error"]]
CURRICULA = [
    {"windows": {"min": 2, "max": 3}, "total_iterations": {"values": [6, 12]}},
    {"windows": {"min": 3, "max": 4}, "total_iterations": 6, "last_share": {"values": [0.15, 0.2]}},
    # Many trials of this one share their first two windows.
    {"lambdas": [1, 0.3, {"values": [0.1, 0.03, 0.01, 0.003]}, 1e-4], "iterations": [2, 2, 1, 1]},
]


def random_space(rng, sampler):
    objectives = rng.choice(OBJECTIVES)
    pruning = rng.choice(["none", "asha", "median", "hopeless"]) if len(objectives) == 1 else "none"
    return TINY | {
        "model": TINY["model"] | {"layers": rng.choice([1, {"values": [1, 2]}])},
        "training": TINY["training"]
        | {"lr": {"values": RATES}, "lr_schedule": rng.choice(["restart", "single", "hold"])},
        "curriculum": rng.choice(CURRICULA) | rng.choice([{}, {"advance_at": 0.9}]),
        "sweep": {
            "sampler": sampler,
            "objective": objectives,
            "pruning": pruning,
            "seed": rng.randrange(1000),
            "seeds": rng.choice([1, 1, 2, 3]),
            # A pruning rule needs three finished trials before it stops any.
            "trials": rng.randint(3, 6) if pruning == "none" else rng.randint(8, 12),
        },
    }


@pytest.mark.parametrize("seed", range(SWEEPS_PER_SAMPLER))
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_rules_hold_after_every_command(sampler, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "_open_storage", storage_in_memory())
    rng = random.Random(f"{sampler} {seed}")
    file = random_space(rng, sampler)
    space = load_space(file)
    sweep = StandIn(tmp_path, rng, workers=rng.randint(1, 3))
    sweep.tune(space)
    status = check_rules(sweep.folder)

    if rng.random() < 0.4 and status["ranking"]:
        confirmation = sweep.confirm(top=rng.randint(1, 3), seeds=rng.randint(1, 4))
        status = check_rules(sweep.folder)
        assert status["best"] == confirmation["winner" if confirmation["uses_curriculum"] else "control_trial"]
        assert status["confirmed"]
        assert sweep.tune(space) == 0, "A confirmation must not open the search again."

    if rng.random() < 0.6:
        more_trials = space.trials + rng.choice([0, 3, 5])
        more_seeds = space.sweep.seeds + rng.choice([0, 2])
        sweep.tune(load_space(file, {"sweep.trials": more_trials, "sweep.seeds": more_seeds}))
        check_rules(sweep.folder)


def check_rules(folder):
    trials = folder.trials()
    status = sweep_status(folder, trials)
    check_pruning(trials)
    check_seeds(folder, trials, status)
    check_order(folder, trials, status)
    check_front(status)
    check_written_recipes(folder, trials, status)
    return status


def check_pruning(trials):
    """A trial is never pruned on a window that it inherited."""
    for trial in trials:
        if trial.state == "pruned":
            assert not trial.windows[-1].reused


def check_seeds(folder, trials, status):
    """Fresh seeds were used by no search, and a winner that is not confirmed has had all its seeds."""
    search_seeds = {job.recipe.seed for job in all_jobs(trials)}
    assert not any(job.recipe.seed in search_seeds for trial in trials for job in trial.fresh)
    if status["best"] is not None and not status["confirmed"]:
        assert len(trials[status["best"]].jobs) == folder.space.sweep.seeds


def loss_on_common_seeds(trial, other, objective):
    """`trial` and `other` are entries of a status."""
    count = min(len(trial["seeds"]), len(other["seeds"]))
    return objective.loss(mean_metrics([seed["metrics"] for seed in trial["seeds"][:count]]))


def check_order(folder, trials, status):
    """There is one order, and it compares trials on the same seeds."""
    objective = folder.space.sweep.main_objective
    order = status["ranking"]
    ranked = in_ranking_order(status)[: len(order)]
    assert sorted(order) == [trial.number for trial in trials if trial.state == "complete"]
    assert order[:1] == status["front"][:1] or len(status["objectives"]) > 1
    assert status["best"] == (order[0] if order else None)
    assert [trial.number for trial in ranking.rank_trials(reversed(trials), status["objectives"])] == order

    def is_no_worse(trial, other):
        return loss_on_common_seeds(trial, other, objective) <= loss_on_common_seeds(other, trial, objective)

    confirmation = folder.confirmation()
    unconfirmed = [trial for trial in ranked if not confirmation or trial["number"] not in confirmation["chosen_among"]]
    if confirmation is None:
        # The race ends only when the winner also shows the best mean.
        shown_losses = [objective.loss(trial["metrics"]) for trial in ranked]
        assert shown_losses[:1] == sorted(shown_losses)[:1]
        assert all(is_no_worse(trial, next_trial) for trial, next_trial in pairwise(ranked))
    else:
        retrained = {*confirmation["trials"], confirmation["control_trial"]}
        assert {trial["number"] for trial in ranked if trial["fresh"]} <= retrained
    if ranked and len(ranked[0]["seeds"]) == folder.space.sweep.seeds:
        # Only a trial that `confirm` has rejected may beat the winner on the search's seeds.
        rivals = [trial for trial in unconfirmed if not confirmation or len(trial["seeds"]) == len(ranked[0]["seeds"])]
        assert all(is_no_worse(ranked[0], rival) for rival in rivals)


def check_front(status):
    """No member of the front is dominated, and every other complete trial is, by the metrics that are shown."""
    if len(status["objectives"]) == 1:
        return
    losses = {}
    for number in status["ranking"]:
        metrics, _ = best_known_metrics(status["trials"][number])
        losses[number] = [Objective(objective).loss(metrics) for objective in status["objectives"]]
    for number, own in losses.items():
        as_good = [other for other in losses if all(a <= b for a, b in zip(losses[other], own, strict=True))]
        if number in status["front"]:
            assert all(losses[other] == own for other in as_good)
        else:
            assert set(as_good) & set(status["front"])


def final_metrics(recipe, seed):
    """What the recipe scores on a seed, or None if it diverges."""
    results = list(pretend_to_train(recipe.model_copy(update={"seed": seed})))
    if len(results) < recipe.curriculum.count:
        return None
    _, _, metrics = results[-1]
    return metrics


def check_written_recipes(folder, trials, status):
    """The scores and the cost that are shown are those of the recipe that `best` writes."""
    costs = []
    for number in status["ranking"]:
        trial = trials[number]
        written = trial.recipe_as_run
        for job in [*trial.jobs, *trial.fresh]:
            assert final_metrics(written, job.recipe.seed) == (None if job.diverged else job.metrics)
        costs.append(trial.first_job.metrics["flops"])
        assert best_known_metrics(status["trials"][number])[0]["flops"] == costs[-1]
    if not costs:
        return

    within_limit = ranking.best_trial(trials, status["objectives"], max_flops=min(costs))
    assert within_limit.number == status["ranking"][costs.index(min(costs))]
    answer = folder.answer(trials)
    winner = answer.winner
    for job in [winner.first_job, *winner.fresh]:
        assert final_metrics(winner.recipe_as_run, job.recipe.seed) == (None if job.diverged else job.metrics)
    assert folder.space.sweep.reported_objective.describe(winner.first_job.metrics) in folder.recipe_text(
        winner, answer
    )
