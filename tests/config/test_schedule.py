import pytest
from support import tiny

from sortsweep.config import cost, schedule
from sortsweep.config.schema import Recipe


def windows(**curriculum):
    return schedule.resolve(tiny({"curriculum": curriculum, "training.lr_coupling": 0.5}))


def test_generated_lambdas():
    assert [w.lam for w in windows(windows=5)] == [1, 0.1, 0.01, 1e-3, 1e-4]
    assert [w.lam for w in windows(windows=3, curve=2)] == [1, 0.1, 1e-4]
    assert [w.lam for w in windows(windows=3, start=0.01)] == [0.01, 1e-3, 1e-4]
    assert [w.lam for w in windows(windows=1)] == [1e-4]


def test_tilted_shares():
    assert [w.iterations for w in windows(windows=3, total_iterations=70, tilt=4)] == [10, 20, 40]
    assert [w.iterations for w in windows(windows=3, total_iterations=5, tilt=1e6)] == [1, 1, 3]


def test_rates_are_coupled_or_listed():
    assert [w.lr for w in windows(windows=3)] == pytest.approx([1e-2, 1e-3, 1e-4])
    assert [w.lr for w in windows(windows=2, lrs=[3, 4])] == [3, 4]


def test_the_control_keeps_budgets_and_rates():
    plan = {"windows": 3, "total_iterations": 70, "tilt": 4}
    control = windows(**plan, control=True)
    assert [(w.iterations, w.lr) for w in control] == [(w.iterations, w.lr) for w in windows(**plan)]
    assert {w.lam for w in control} == {1e-4}


def test_scale_rounds_to_the_exact_total():
    assert schedule.explicit(tiny({"curriculum.iterations": [1, 2, 7]}), 1.5).curriculum.iterations == [2, 3, 10]
    assert schedule.explicit(tiny(), 1e-3).curriculum.iterations == [1, 1, 1]


def test_an_iteration_rounds_up_to_whole_batches():
    assert schedule.steps_per_iteration(tiny({"training.sequences": 17})) == 2


def test_the_papers_run_costs_what_is_known_of_it():
    assert schedule.total_steps(Recipe()) == 765_000
    assert cost.schedule_flops(Recipe()) == pytest.approx(2.7e16, rel=0.05)
