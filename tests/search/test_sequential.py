"""The error rate and the cost of the rule that spends `confirm`'s seeds, by seeded simulation."""

import random
import statistics
from collections import defaultdict

import pytest

from sortsweep.search.intervals import paired_difference
from sortsweep.search.sequential import Comparison, Outcome, plan_looks, seeds_for_leaders

LEADERS = ["trial 0", "trial 1", "trial 2"]
KINDS = ["the same windows", "one long window"]


def normal(mean, deviation=0.01):
    return lambda generator: generator.gauss(mean, deviation)


def stalling(share):
    return lambda generator: generator.gauss(0.51 if generator.random() < share else 0.70, 0.01)


def simulate(generator, leader, control, baseline, most_seeds=5):
    """One confirmation. Returns whether its verdicts on the control and the baseline are beyond noise, and its cost.

    The winner is the best of three leaders, and the control the best of two kinds at three rates.
    """
    draws = dict.fromkeys(LEADERS, leader) | {"baseline": baseline}
    outcomes = defaultdict(list)

    def train(seed_counts):
        for name, count in seed_counts.items():
            while len(outcomes[name]) < count:
                # Equal validation and test scores carry all the luck of a choice into the verdict.
                loss = -draws.get(name, control)(generator)
                outcomes[name].append(Outcome(loss, loss))
        return {name: outcomes[name][:count] for name, count in seed_counts.items()}

    leaders = train(dict.fromkeys(LEADERS, seeds_for_leaders(most_seeds)))
    winner = min(LEADERS, key=lambda name: sum(outcome.validation for outcome in leaders[name]))
    searches = sorted(sorted(-control(generator) for _ in range(3)) for _ in KINDS)
    finalists = {KINDS[0]: searches[0][0], KINDS[1]: searches[1][0], "second rate": searches[0][1]}
    chosen, last_looks = Comparison(
        train=train,
        looks=plan_looks(most_seeds),
        winner=winner,
        leader_losses=[outcome.validation for name in LEADERS for outcome in leaders[name]],
        search_losses=searches[0] + searches[1],
        finalists=finalists,
        best_of_kinds=KINDS,
        baselines=["baseline"],
    ).run()

    verdicts = []
    for name in (chosen, "baseline"):
        look = last_looks[name]
        scores = [[outcome.test for outcome in outcomes[side][: look.seeds]] for side in (winner, name)]
        verdicts.append(not paired_difference(*scores, error_rate=look.error_rate)["within_noise"])
    return *verdicts, 6 + sum(len(trained) for trained in outcomes.values())


def simulate_many(count, *arguments):
    generator = random.Random(0)
    return list(zip(*(simulate(generator, *arguments) for _ in range(count)), strict=True))


@pytest.mark.parametrize("most_seeds", [3, 5, 12])
@pytest.mark.parametrize("scores", [normal(0.7), stalling(0.5), stalling(0.2)], ids=["normal", "stalls", "rare stalls"])
def test_equal_recipes_get_a_false_verdict_about_once_in_twenty(scores, most_seeds):
    on_control, on_baseline, _ = simulate_many(600, scores, scores, scores, most_seeds)
    # The limit is 5% and two standard errors of this simulation.
    assert statistics.fmean(on_control) < 0.068
    assert statistics.fmean(on_baseline) < 0.068


def test_stalls_seldom_fake_a_difference_from_a_steady_winner_with_the_same_mean():
    # Five seeds that all stall, or all do not, fool any test. That happens once in 16 times.
    on_control, on_baseline, _ = simulate_many(600, normal(0.605), stalling(0.5), stalling(0.5))
    assert statistics.fmean(on_control) < 0.11
    assert statistics.fmean(on_baseline) < 0.14


def test_a_clear_case_takes_at_most_22_trainings():
    on_control, on_baseline, trainings = simulate_many(200, normal(0.8, 0.005), normal(0.6), normal(0.705))
    assert all(on_control)
    assert all(on_baseline)
    assert statistics.median(trainings) == 19
    assert statistics.fmean(count <= 22 for count in trainings) > 0.97


def test_a_lead_over_a_control_that_stalls_is_still_found():
    on_control, _, trainings = simulate_many(200, normal(0.8, 0.005), stalling(0.6), normal(0.705))
    assert statistics.fmean(on_control) > 0.8
    assert max(trainings) < 36


@pytest.mark.parametrize("most_seeds", [1, 2, 3, 4, 5, 6, 20, 1000])
def test_the_looks_share_five_percent_and_end_at_the_most_seeds(most_seeds):
    looks = plan_looks(most_seeds)
    counts = [look.seeds for look in looks]
    assert sum(look.error_rate for look in looks) == pytest.approx(0.05)
    assert counts == sorted(set(counts))
    assert (counts[0], counts[-1]) == (min(3, most_seeds), most_seeds)
