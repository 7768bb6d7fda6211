"""`sortsweep.Schedule`, and the torch scheduler and sampler that it gives."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, TINY, tiny
from torch.utils.data import DataLoader

from sortsweep import Run, Schedule
from sortsweep.config import schedule as resolving
from sortsweep.config.loading import load_recipe, load_recipe_alone
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import BadInput
from sortsweep.utils import pacing

CODE = {"factory": "mine.py:build", "source": "raise SystemExit('the code was run')"}
TWO_DIALS = {"digits": {"easy": 1, "target": 6}, "noise": {"easy": 1.0, "target": 0.01, "log": True}}
SHARE = {"share": {"easy": 0.1, "target": 1}}


def with_dials(dials=TWO_DIALS, **curriculum):
    return {"task": CODE | {"dials": dials}, "model": CODE, "curriculum": {"total_steps": 30} | curriculum}


@st.composite
def recipes(draw):
    overrides = {
        "curriculum.windows": draw(st.integers(1, 4)),
        "curriculum.tilt": draw(st.sampled_from([0.3, 1, 4])),
        "curriculum.control": draw(st.booleans()),
        "curriculum.replay": draw(st.sampled_from([0, 0.2, 0.7])),
        "training.lr_schedule": draw(st.sampled_from(["restart", "single", "hold"])),
        "training.decay": draw(st.sampled_from(["cosine", "linear", "constant"])),
        "training.warmup": draw(st.sampled_from([None, 0, 0.3, 1])),
    }
    if draw(st.booleans()):
        recipe = load_recipe(with_dials(total_steps=draw(st.integers(4, 60))), overrides)[0]
    else:
        lengths = {"curriculum.total_iterations": draw(st.integers(4, 20)), "training.lr_coupling": 0.5}
        recipe = tiny(overrides | lengths)
    if draw(st.booleans()):
        ended_early = [(count + 1) // 2 for count in resolving.lengths(recipe.curriculum)]
        return resolving.as_run(recipe, ended_early)
    return recipe


@given(recipes())
@settings(max_examples=60)
def test_the_steps_are_those_of_the_resolved_windows(recipe):
    windows = resolving.resolve(recipe)
    expected = []
    for position, window in enumerate(windows, start=1):
        for step in range(window.steps // recipe.step_unit * recipe.step_unit):
            drawn_from = windows[resolving.replayed_window(recipe.curriculum.replay, position, step) - 1]
            expected.append((len(expected), position, window.piece.rate(window.lr, step), drawn_from.dials))

    schedule = Schedule.load(recipe)
    steps = list(schedule)
    assert [(step.number, step.window, step.lr, step.dials) for step in steps] == expected
    assert len(schedule) == resolving.total_steps(recipe)
    assert [schedule[index] for index in range(-len(steps), len(steps))] == steps + steps
    assert schedule[-3:1:-2] == steps[-3:1:-2]
    for window, resolved in zip(schedule.windows, windows, strict=True):
        numbers = [step.number for step in steps if step.window == window.number]
        assert numbers == list(range(window.first_step, window.first_step + window.steps))
        assert (window.dials, window.lr) == (resolved.dials, resolved.lr)


@given(recipes(), st.integers(4, 200), st.integers(1, 3))
@settings(max_examples=60)
def test_a_scaled_schedule_has_the_exact_length_and_agrees_with_a_scaled_training(recipe, steps, factor):
    schedule = Schedule.load(recipe)
    scaled = schedule.scaled(steps)
    assert len(scaled) == steps
    assert [(window.dials, window.lr) for window in scaled.windows] == [(w.dials, w.lr) for w in schedule.windows]
    assert all(0 <= step.lr <= scaled.windows[step.window - 1].lr * (1 + 1e-12) for step in scaled)
    longer = Schedule.load(resolving.with_explicit_lists(recipe, factor))
    assert list(schedule.scaled(factor * len(schedule))) == list(longer)


@pytest.mark.parametrize(("steps", "cause"), [(3, "too few for 4 windows"), (7.5, "whole number"), (0, "at least 1")])
def test_a_bad_length_is_refused(steps, cause):
    with pytest.raises(BadInput, match=cause):
        Schedule.load(with_dials()).scaled(steps)


def test_a_huge_schedule_is_indexed_at_once():
    schedule = Schedule.load(with_dials(total_steps=10**12))
    assert (schedule[-1].number, schedule[-1].dials) == (10**12 - 1, {"digits": 6, "noise": 0.01})
    assert (len(schedule[5:]), schedule[5:][0].number) == (10**12 - 5, 5)
    assert next(iter(schedule)).dials == {"digits": 1, "noise": 1.0}
    with pytest.raises(IndexError, match="no step 1000000000000"):
        schedule[10**12]


def test_changing_a_steps_dials_leaves_the_schedule_as_it_is():
    schedule = Schedule.load(TINY)
    schedule[0].dials.clear()
    schedule.windows[0].dials.clear()
    assert schedule[0].dials == {"lambda": 1.0}


def test_a_search_space_is_refused():
    with pytest.raises(BadInput, match=r"training\.lr: is a range.*search space: run `tune`"):
        Schedule.load(ROOT / "search_spaces/lambda.yaml")


def test_the_recipes_code_packages_and_files_need_not_exist():
    missing = {
        "task": {"data": "missing.npz"},
        "model": {"factory": "no_such_package.nets:build", "init": "missing/"},
        "training": {"optimizer": "missing.py:Lion", "optimizer_files": ["*.csv"], "sequences": 1000},
    }
    assert len(Schedule.load(missing)) == 9 * 170


def test_loading_imports_no_heavy_library_and_runs_no_code(tmp_path):
    (tmp_path / "best.yaml").write_text(to_yaml(with_dials()))
    script = """
import sys, sortsweep
schedule = sortsweep.Schedule.load("best.yaml").scaled(50)
print(len(schedule.to_csv().splitlines()), sorted({"torch", "ray", "optuna", "mlflow"} & set(sys.modules)))
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment) == b"51 []\n"


def test_the_csv_has_every_step_to_the_bit_and_no_column_twice():
    schedule = Schedule.load(with_dials(TWO_DIALS | {"window": {"easy": 8, "target": 64}}, replay=0.5))
    header, *rows = csv.reader(io.StringIO(schedule.to_csv()))
    assert header == ["step", "window", "lr", "digits", "noise", "dials.window"]
    expected = [[step.number, step.window, step.lr, *step.dials.values()] for step in schedule]
    assert [[float(cell) for cell in row] for row in rows] == expected
    assert rows[0][3] == "1"


def two_groups(first_lr=0.5, second_lr=0.125):
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in (first_lr, second_lr)]
    return torch.optim.SGD(groups)


def rates_of(scheduler, steps):
    rates = []
    for _ in range(steps):
        rates.append([float(group["lr"]) for group in scheduler.optimizer.param_groups])
        scheduler.optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize("rate_type", [float, lambda lr: torch.tensor(lr, dtype=torch.float64)])
def test_the_scheduler_sets_absolute_rates_keeps_ratios_and_resumes(rate_type, tmp_path):
    schedule = Schedule.load(with_dials(total_steps=80))
    expected = [[step.lr, step.lr / 4] for step in schedule]
    scheduler = schedule.lr_scheduler(two_groups(rate_type(0.5), rate_type(0.125)))
    assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
    assert rates_of(scheduler, 11) == expected[:11]

    torch.save(scheduler.state_dict(), tmp_path / "state.pt")
    resumed = schedule.lr_scheduler(two_groups(rate_type(0.5), rate_type(0.125)))
    resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert resumed.last_epoch == 11
    assert rates_of(resumed, 71) == expected[11:] + expected[-1:] * 2


def test_an_optimiser_whose_rates_are_zero():
    schedule = Schedule.load(with_dials())
    assert schedule.lr_scheduler(two_groups(0, 0)).get_last_lr() == [schedule[0].lr] * 2
    with pytest.raises(BadInput, match="first parameter group has the rate 0"):
        schedule.lr_scheduler(two_groups(0, 1))


@pytest.mark.parametrize("order", ["easy_first", "hard_first", "random"])
def test_a_loader_under_the_sampler_takes_each_steps_batch(order):
    schedule = Schedule.load(with_dials(SHARE, order=order, replay=0.3) | {"seed": 3})
    difficulty = torch.arange(50) % 7
    loader = torch.utils.data.DataLoader(range(50), batch_size=8, sampler=schedule.sampler(difficulty, batch_size=8))
    assert len(loader) == len(schedule)

    opened = pacing.opening_order(difficulty.numpy(), order, seed=3)
    for step, batch in zip(schedule, loader, strict=True):
        step_in_window = step.number - schedule.windows[step.window - 1].first_step
        expected = pacing.batch_indices(opened, step.dials["share"], 8, 3, step.window, step_in_window)
        assert batch.tolist() == expected.tolist()
    assert len(schedule.sampler(difficulty)) == 30 * 64


@pytest.mark.parametrize(
    ("dials", "difficulty", "cause"),
    [
        (TWO_DIALS, [1], "needs the dial `share`, but this schedule has digits, noise"),
        (SHARE, [], r"has the shape \(0,\)"),
        (SHARE, [[1, 2]], r"has the shape \(1, 2\)"),
        (SHARE, ["hard"], "one number for each example"),
        (SHARE, [1, float("nan")], "NaN for example 1"),
    ],
)
def test_a_sampler_that_cannot_pace_is_refused(dials, difficulty, cause):
    with pytest.raises(BadInput, match=cause):
        Schedule.load(with_dials(dials)).sampler(difficulty)


def test_each_process_takes_its_own_part_of_a_steps_examples_from_any_start():
    schedule = Schedule.load(with_dials(SHARE, replay=0.3))
    difficulty = np.arange(50) % 7
    whole = np.reshape(list(schedule.sampler(difficulty, 24)), (30, 2, 3, 4))  # step, batch, rank, example
    for rank in range(3):
        sampler = schedule.sampler(difficulty, 4, accumulation=2, start=11, place=(rank, 3))
        assert list(sampler) == whole[11:, :, rank].ravel().tolist()
        assert len(sampler) == 19 * 2 * 4


def test_a_loader_applies_each_steps_dials_in_persistent_workers_and_reads_whole_passes():
    schedule = Schedule.load(with_dials(replay=0.5))
    own = DataLoader(range(40), 4, collate_fn=list, num_workers=2, persistent_workers=True, prefetch_factor=5)
    loader = schedule.loader(own, transform=lambda index, **dials: (index, dials))
    assert (loader.num_workers, loader.persistent_workers, loader.prefetch_factor) == (2, True, 5)
    batches = list(loader)
    assert [[dials for _, dials in batch] for batch in batches] == [[step.dials] * 4 for step in schedule]
    passes = np.reshape([index for batch in batches for index, _ in batch], (3, 40))
    assert (np.sort(passes) == np.arange(40)).all()
    assert list(loader) == batches


def test_a_runs_loader_tells_it_of_no_step(tmp_path):
    run = Run(load_recipe_alone(with_dials(SHARE)), tmp_path, "cpu", False, tmp_path / "events")
    assert len(list(run.schedule.loader(DataLoader(range(9), 2), difficulty=range(9), start=4))) == 26
    assert len(list(run.schedule.sampler(range(9), 2))) == 60
    assert [json.loads(line).get("read") for line in (tmp_path / "events").read_text().splitlines()] == ["dials"]


@pytest.mark.parametrize(
    ("dials", "own", "options", "cause"),
    [
        (TWO_DIALS, {}, {}, "nothing applies digits, noise"),
        (TWO_DIALS, {}, {"transform": print, "difficulty": range(9)}, "need each other. The dials are digits, noise"),
        (SHARE, {}, {}, "`difficulty` and the dial `share` need each other"),
        (SHARE, {}, {"difficulty": range(8)}, "needs 9 numbers, one an example, but has 8"),
        (SHARE, {"sampler": [3, 1]}, {"difficulty": range(9)}, "no sampler or grouping"),
        (SHARE, {"batch_size": None}, {"difficulty": range(9)}, "a batch size"),
        (SHARE, {}, {"difficulty": range(9), "start": 31}, "start: must be from 0 to the schedule's 30"),
        (SHARE, {}, {"difficulty": range(9), "place": (2, 2)}, "place: needs a rank"),
        (SHARE, {}, {"difficulty": range(9), "accumulation": 0}, "accumulation: must be at least 1"),
    ],
)
def test_a_loader_that_would_give_another_curriculum_is_refused(dials, own, options, cause):
    with pytest.raises(BadInput, match=cause):
        Schedule.load(with_dials(dials)).loader(DataLoader(range(9), **own), **options)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(1, 100), st.integers(1, 50))
@settings(max_examples=60)
def test_batches_are_whole_passes_over_the_open_examples(difficulty, percent, batch_size):
    opened = pacing.opening_order(difficulty, "easy_first", seed=1)
    assert sorted(opened) == list(range(len(difficulty)))
    assert [difficulty[index] for index in opened] == sorted(difficulty)
    hard_first = pacing.opening_order(difficulty, "hard_first", seed=1)
    assert [difficulty[index] for index in hard_first] == sorted(difficulty, reverse=True)

    count = -(-percent * len(difficulty) // 100)
    batches = [pacing.batch_indices(opened, percent / 100, batch_size, 1, 2, step) for step in range(count)]
    for one_pass in np.concatenate(batches).reshape(batch_size, count):
        assert sorted(one_pass) == sorted(opened[:count])


def test_the_seed_breaks_ties_and_each_pass_is_shuffled_anew():
    opened = pacing.opening_order(np.zeros(100), "easy_first", seed=0)
    assert opened.tolist() != pacing.opening_order(np.zeros(100), "easy_first", seed=1).tolist()
    places = [(0, 1, 0), (0, 1, 1), (0, 2, 0), (1, 1, 0)]
    assert len({tuple(pacing.batch_indices(opened, 1.0, 100, *place)) for place in places}) == 4
    assert len(set(pacing.batch_indices(opened, 0.07, 100, 0, 1, 0))) == 7
