"""`curriculum.total_flops`: a training gets the most steps that the budget pays for, and never more."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sortsweep
from sortsweep.config import schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_recipe, load_space, with_overrides
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import with_counted_flops
from sortsweep.sorting import cost
from sortsweep.trainer.flops import steps_by_source, training_flops

BUILT_IN = {
    "model": {"width": 16, "layers": 1},
    "training": {"batch_size": 8, "sequences": 16},
    "curriculum": {"windows": 3, "total_flops": "1e9"},
}
ADDITION = Path(__file__).parents[2] / "search_spaces/addition.py"
OWN = {
    "task": {"factory": f"{ADDITION}:Addition", "dials": {"digits": {"easy": 2, "target": 4}}},
    "model": {"factory": f"{ADDITION}:Adder", "args": {"width": 8}},
    "training": {"batch_size": 4},
    "evaluation": {"validation": 8, "test": 8},
    "curriculum": {"windows": 3, "total_flops": 2e7},
}


@given(st.floats(2e7, 1e13), st.integers(1, 6), st.sampled_from([8, 16, 32]), st.sampled_from(["adam", "soap"]))
def test_a_built_in_model_gets_the_most_iterations_that_fit(flops, windows, width, optimizer):
    changes = {"curriculum.windows": windows, "model.width": width, "training.optimizer": optimizer}
    recipe, _ = load_recipe(BUILT_IN, changes | {"curriculum.total_flops": flops + 1e8})
    one_iteration = 2 * cost.step_flops(recipe)
    assert recipe.preset.training_flops() <= flops + 1e8 < recipe.preset.training_flops() + one_iteration


def test_a_fitted_recipe_is_the_one_with_its_total_written_out():
    recipe, _ = load_recipe(BUILT_IN)
    assert recipe == load_recipe(BUILT_IN, {"curriculum.total_iterations": recipe.curriculum.total_iterations})[0]
    assert recipe == with_overrides(recipe, {"curriculum.total_flops": 1e9})
    assert len(sortsweep.Schedule.load(BUILT_IN)) == sortsweep.check(BUILT_IN)["cost"]["steps"]


def test_a_space_keeps_its_budget_and_skips_the_points_that_it_cannot_pay_for():
    space = load_space(BUILT_IN, {"model.width": {"values": [8, 16, 4096]}})
    totals = {recipe.model.width: recipe.curriculum.total_iterations for recipe in space.sample(9)}
    assert totals.keys() == {8, 16}
    assert totals[8] > totals[16]
    assert load_space(space.to_dict()).to_dict() == space.to_dict()
    assert space.to_dict()["curriculum"]["total_flops"] == 1e9


@pytest.mark.parametrize(
    ("curriculum", "message"),
    [
        ({"total_flops": 1e3}, "1000 FLOPs do not pay for one iteration in each of 9 windows"),
        ({"total_flops": 1e9, "total_iterations": 20}, "cannot stand beside total_iterations"),
        ({"total_flops": 1e9, "iterations": 20}, "cannot stand beside total_flops"),
        ({"total_flops": 0}, "must be above 0"),
    ],
)
def test_a_bad_budget_is_refused(curriculum, message):
    with pytest.raises(BadInput, match=message):
        load_recipe(BUILT_IN | {"curriculum": curriculum})


@pytest.mark.parametrize("curriculum", [{}, {"last_share": 0.8}, {"replay": 0.3, "tilt": 0.2}, {"control": True}])
def test_windows_of_different_costs_fill_the_budget(curriculum):
    source = OWN | {"curriculum": OWN["curriculum"] | curriculum}
    recipe = with_counted_flops(load_space(source)).recipe_at({})
    total = recipe.curriculum.total_steps
    longer, _ = load_recipe(source, {"curriculum.total_steps": total + 1})
    assert training_flops(recipe) <= 2e7 < training_flops(longer)
    assert training_identity(recipe) == training_identity(load_recipe(source, {"curriculum.total_steps": total})[0])


def test_only_those_who_may_run_a_users_code_count_its_steps():
    checked = sortsweep.check(OWN)
    assert (checked["cost"], checked["windows"]) == ({"trials": 1, "steps": None, "flops": 2e7}, None)
    with pytest.raises(BadInput, match="run_code=True"):
        sortsweep.Schedule.load(OWN)
    fitted = with_counted_flops(load_space(OWN)).recipe_at({})
    assert len(sortsweep.Schedule.load(OWN, run_code=True)) == fitted.curriculum.total_steps


def test_a_users_model_that_is_too_large_or_cannot_be_built_is_no_point():
    heard = []
    space = with_counted_flops(load_space(OWN, {"model.args.width": {"values": [7, 8, 256]}}), heard.append)
    assert [recipe.model.args["width"] for recipe in space.sample(9)] == [8]
    assert len(heard) == 1
    with pytest.raises(BadInput, match="do not pay for one step in each of 3 windows"):
        with_counted_flops(load_space(OWN, {"curriculum.total_flops": 1e3}))


@given(st.sampled_from([0, 0.1, 0.25, 0.33, 0.9]), st.integers(1, 5), st.integers(0, 60))
def test_replayed_steps_are_counted_as_they_are_drawn(replay, position, steps):
    drawn = Counter(schedule.replayed_window(replay, position, step) for step in range(steps))
    assert dict(steps_by_source(replay, position, steps)) == dict(drawn)


def test_a_model_without_matrix_products_has_no_budget_of_flops():
    model = {"factory": "own.py:build", "source": "import torch\nbuild = lambda: torch.nn.Embedding(20, 20)"}
    source = """
import torch
class Task:
    def draw(self, count, digits):
        return torch.randint(20, (count, digits)), None
    def loss(self, p, t):
        return p.square()
"""
    task = OWN["task"] | {"factory": "own.py:Task", "source": source}
    with pytest.raises(BadInput, match=r"no FLOPs can be counted.*Write total_steps"):
        with_counted_flops(load_space(OWN | {"task": task, "model": model}))
