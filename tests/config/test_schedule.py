"""How a curriculum resolves to windows and learning rates."""

import pytest
from support import tiny

from sortsweep.config import schedule
from sortsweep.sorting.schema import SortingRecipe


def windows(**curriculum):
    return schedule.resolve(tiny({"curriculum": curriculum, "training.lr_coupling": 0.5}))


def iterations_of(window):
    return window.steps / tiny().step_unit


def test_generated_lambdas_run_from_the_start_to_the_target():
    assert [w.dials["lambda"] for w in windows(windows=5)] == [1, 0.1, 0.01, 1e-3, 1e-4]
    assert [w.dials["lambda"] for w in windows(windows=3, curve=2)] == [1, 0.1, 1e-4]
    assert [w.dials["lambda"] for w in windows(windows=3, start=0.01)] == [0.01, 1e-3, 1e-4]
    assert [w.dials["lambda"] for w in windows(windows=1)] == [1e-4]


def test_generated_lambdas_may_end_below_the_target():
    assert [w.dials["lambda"] for w in windows(windows=3, end=1e-6)] == [1, 1e-3, 1e-6]
    assert {w.dials["lambda"] for w in windows(windows=3, end=1e-6, control=True)} == {1e-4}


def test_last_share_sets_the_last_window_and_leaves_each_other_an_iteration():
    def shares(**plan):
        return [iterations_of(w) for w in windows(total_iterations=60, **plan)]

    assert shares(windows=4, last_share=0.5) == [10, 10, 10, 30]
    assert shares(windows=3, last_share=0.5, tilt=2) == [10, 20, 30]
    assert [shares(windows=3, last_share=share) for share in (0.999, 0.001)] == [[1, 1, 58], [30, 29, 1]]
    assert shares(windows=1, last_share=0.5) == [60]


def rates(iterations, **training):
    """Return the learning rate of every step, for a peak of 2. An iteration is four steps."""
    changes = {f"training.{key}": value for key, value in ({"lr": 2} | training).items()}
    recipe = tiny(changes | {"curriculum": {"windows": len(iterations), "iterations": iterations}})
    return [w.piece.rate(w.lr, step) for w in schedule.resolve(recipe) for step in range(w.steps)]


def test_warm_up_lasts_an_iteration_and_at_most_a_tenth():
    curve = rates([26])
    assert curve[:5] == [0.5, 1, 1.5, 2, 2]
    assert curve[54] == pytest.approx(1)
    assert 0 < curve[-1] < 1e-3
    assert rates([5])[:3] == [1, 2, 2]


def test_each_rate_schedule_warms_up_and_decays_in_its_own_windows():
    def linear(lr_schedule):
        return rates([1, 1, 1], lr_schedule=lr_schedule, warmup=0.5, decay="linear")

    assert linear("restart") == [1, 2, 2, 1] * 3
    assert linear("single") == pytest.approx([1, 2, *(k / 5 for k in range(10, 0, -1))])
    assert linear("hold") == [1, *[2] * 8, 1.5, 1, 0.5]
    assert rates([1, 1], warmup=0, decay="constant") == [2] * 8
    assert rates([1], warmup=1) == [0.5, 1, 1.5, 2]


def test_one_schedule_over_several_windows_equals_that_of_one_long_window():
    assert rates([10, 3, 13], lr_schedule="single") == rates([26])


def test_rates_are_scaled_in_either_spelling():
    for recipe in (tiny({"training.lr_coupling": 0.5}), tiny({"curriculum.lrs": [3, 2, 1]})):
        halved = schedule.resolve(schedule.with_scaled_rates(recipe, 0.5))
        assert [2 * w.lr for w in halved] == [w.lr for w in schedule.resolve(recipe)]


def test_tilt_is_the_last_share_over_the_first():
    assert [iterations_of(w) for w in windows(windows=3, total_iterations=70, tilt=4)] == [10, 20, 40]
    assert [iterations_of(w) for w in windows(windows=3, total_iterations=5, tilt=1e6)] == [1, 1, 3]


def test_rates_are_coupled_or_listed():
    assert [w.lr for w in windows(windows=3)] == pytest.approx([1e-2, 1e-3, 1e-4])
    assert [w.lr for w in windows(windows=2, lrs=[3, 4])] == [3, 4]


def test_the_control_keeps_budgets_and_rates():
    plan = {"windows": 3, "total_iterations": 70, "tilt": 4}
    control = windows(**plan, control=True)
    assert [(w.steps, w.lr) for w in control] == [(w.steps, w.lr) for w in windows(**plan)]
    assert {w.dials["lambda"] for w in control} == {1e-4}


def test_scale_rounds_to_the_exact_total():
    scaled = schedule.with_explicit_lists(tiny({"curriculum.iterations": [1, 2, 7]}), 1.5)
    assert scaled.curriculum.iterations == [2, 3, 10]
    assert schedule.with_explicit_lists(tiny(), 1e-3).curriculum.iterations == [1, 1, 1]


def test_an_iteration_rounds_up_to_whole_batches():
    assert tiny({"training.sequences": 17}).step_unit == 2


def test_the_papers_run_costs_what_is_known_of_it():
    assert schedule.total_steps(SortingRecipe()) == 765_000
    assert SortingRecipe().preset.training_flops() == pytest.approx(2.7e16, rel=0.05)
