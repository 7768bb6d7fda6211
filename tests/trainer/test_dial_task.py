"""A user's task with named dials: what `draw` is given, the pictures, replay, advancing, and the errors."""

import itertools
import subprocess
import sys

import pytest
import torch
from own_tasks import SHARE, own_recipe
from support import ROOT, tiny, trained

from sortsweep.config import schedule
from sortsweep.config.schema import Sweep
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import check_code
from sortsweep.store.keys import window_keys
from sortsweep.trainer.build import build_task
from sortsweep.trainer.model import build_model
from sortsweep.trainer.preflight import build_problem
from sortsweep.trainer.runtime import should_compile
from sortsweep.trainer.scoring import Evaluator
from sortsweep.trainer.time_estimate import estimate_time
from sortsweep.utils.seeding import CPU

SUMS = """
class Task:
    calls = []
    def draw(self, count, generator, split, size):
        self.calls.append(locals().get("split"))
        x = np.random.normal(size=(count, size, 2))
        return x, x.sum(2, keepdims=True)
    def loss(self, p, t):
        return (p - t).square()
def build(width=4):
    return nn.Sequential(nn.Linear(2, width), nn.Linear(width, 1))
"""


def first_batches(recipe, position, count, start=0):
    dials = schedule.resolve(recipe)[position - 1].dials
    return list(itertools.islice(build_task(recipe.task).training_batches(recipe, dials, position, CPU, start), count))


def test_each_set_is_drawn_apart_and_progress_is_made_of_training_examples():
    recipe = own_recipe(SUMS + "# Another source makes a new task.")
    task = build_task(recipe.task)
    sets = [task.scoring_set(recipe, purpose, {"size": 4}) for purpose in ("validation", "test", "progress")]
    assert task.definition.calls == ["validation", "test", "train"]
    assert len({examples.inputs[0, 0, 0].item() for examples in sets}) == 3


@pytest.mark.parametrize(("reuse", "distinct"), [(False, 12), (True, 4)])
def test_reused_data_is_a_fixed_number_of_batches(reuse, distinct):
    batches = first_batches(own_recipe(SUMS, training={"reuse_data": reuse}), position=1, count=12)
    assert len({batch.inputs[0, 0, 0].item() for batch in batches}) == distinct


@pytest.mark.parametrize("reuse", [False, True])
def test_replay_draws_at_earlier_dials_and_any_step_can_be_reached(reuse):
    recipe = own_recipe(SUMS, curriculum={"replay": 0.25}, training={"reuse_data": reuse})
    batches = first_batches(recipe, position=2, count=8)
    assert [batch.inputs.shape[1] for batch in batches] == [4, 4, 4, 1, 4, 4, 4, 1]
    for start, batch in enumerate(batches):
        assert torch.equal(first_batches(recipe, 2, 1, start)[0].inputs, batch.inputs)


def test_the_sorting_task_replays_too():
    replayed = first_batches(tiny({"curriculum.replay": 0.5}), position=2, count=4)
    plain = first_batches(tiny(), position=2, count=2)
    torch.testing.assert_close(replayed[::2], plain, rtol=0, atol=0)
    assert not torch.equal(replayed[1].inputs, plain[1].inputs)
    assert trained(tiny({"curriculum.replay": 0.5})).results[-1].metrics != trained(tiny()).results[-1].metrics


@pytest.mark.parametrize(("replay", "second"), [(0, 4 * 4), (0.25, 3 * 4 + 1)])
def test_flops_follow_each_windows_shapes(replay, second):
    step_at_size_1 = 3 * 8 * 2 * (2 * 4 + 4 * 1)
    run = trained(own_recipe(SUMS, curriculum={"replay": replay}))
    assert [result.metrics["flops"] / step_at_size_1 for result in run.results] == [4, 4 + second]


def test_the_estimate_counts_each_windows_own_flops():
    recipe = own_recipe(SUMS, curriculum={"replay": 0.25})
    estimate = estimate_time([recipe], trials=3, sweep=Sweep(resources={"gpus": 0}))
    assert estimate["flops"] == 3 * trained(recipe).results[-1].metrics["flops"]
    assert 0 < estimate["training_hours"] < 0.01


def test_a_window_advances_on_the_named_metric_and_replays():
    curriculum = {"total_steps": 400, "advance_at": 0.05, "advance_on": "min:loss"}
    recipe = own_recipe(SUMS, curriculum=curriculum, training={"lr": 0.03})
    run = trained(recipe)
    steps = [result.iterations for result in run.results]
    assert steps[0] in range(10, 200, 10)
    assert run.results[0].window["loss"] < 0.1
    assert trained(schedule.as_run(recipe, steps)).results[-1].metrics == run.results[-1].metrics


@pytest.mark.parametrize(
    ("dials", "axes"),
    [
        ({"size": {"easy": 10, "target": 1}}, {"size": list(range(1, 11))}),
        ({"size": {"easy": 1, "target": 17}}, {"size": list(range(1, 18, 2))}),
        (
            {"size": {"easy": 1, "target": 2}, "b": {"easy": 0.0, "target": 5.0}, "c": {"easy": 1, "target": 2}},
            {"size": [1, 2], "b": [0, 1, 2, 3, 4, 5]},
        ),
    ],
)
def test_a_picture_spans_the_first_two_dials(dials, axes):
    recipe = own_recipe(SUMS.replace("split, size", "split, size, **others"), dials)
    _, picture = Evaluator(recipe, build_model(recipe)).target()
    assert {name: values.tolist() for name, values in picture.axes.items()} == axes
    assert picture.scores["loss"].shape == tuple(map(len, axes.values()))


def test_only_recipes_with_a_users_code_depend_on_its_version(monkeypatch):
    recipes = [tiny(), own_recipe(SUMS)]
    before = [window_keys(recipe, {}) for recipe in recipes]
    monkeypatch.setattr("sortsweep.store.version.USER_CODE_VERSION", 99)
    assert [window_keys(recipe, {}) == keys for recipe, keys in zip(recipes, before, strict=True)] == [True, False]


def test_named_dials_are_not_compiled_by_default():
    assert not should_compile(own_recipe(SUMS, curriculum={"total_steps": 10**6}), torch.device("cuda"))


def with_metrics(returned):
    return SUMS.replace("    def loss", f"    def metrics(self, p, t): return {returned}\n    def loss")


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        (own_recipe(SUMS.replace("self, count", "self, n")), r"has draw\(n, generator, .*as draw\(count, generator, "),
        (own_recipe(SUMS, {"digits": {"easy": 1, "target": 2}}), "Add `digits` to one of draw, loss"),
        (own_recipe(SUMS, SHARE), "has no train, validation, test, difficulty.*another name"),
        (own_recipe(SUMS.replace("count, generator, split", "lam, count")), r"has draw\(lam, count, size\)"),
        (own_recipe(SUMS.replace("build(", "build(length, dim, ")), "missing 2 required.*'length' and 'dim'"),
        (own_recipe(SUMS.replace("(p - t).square()", "p @ t[:, :0]")), "loss fails"),
        (own_recipe(with_metrics("{'flops': 1}")), "cannot be named 'flops'"),
        (own_recipe(SUMS.replace("def loss", "def other")), "needs a method loss"),
        (own_recipe(SUMS.replace("return x, x", "return {'x': x}, x")), r"return model\(\*\*inputs\)"),
        (own_recipe(SUMS.replace("return x, x", "return x + x")), r"a pair \(inputs, targets\)"),
        (own_recipe(SUMS.replace("(count, size", "(99, size")), "gives the shapes .* for a count of"),
        (own_recipe(SUMS.replace("return x, x", "return x * np.nan, x")), "hold NaN"),
        (own_recipe(with_metrics("{'dials': 1}")), "cannot be named 'dials'"),
        (own_recipe(with_metrics("{'a': 'good'}")), "a must be a number"),
        (own_recipe(with_metrics("{'a': np.nan}")), "a is NaN"),
        (own_recipe(SUMS, curriculum={"advance_at": 0.9}), "advance_on.*'accuracy', but the task has only loss"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_task_is_refused_with_its_cause(recipe, cause):
    with pytest.raises(BadInput, match=cause):
        check_code([recipe], ["min:loss"])


def test_an_objective_must_be_one_of_the_tasks_metrics():
    recipe = own_recipe(with_metrics("{'gap': 1}"))
    check_code([recipe], ["min:loss", "max:gap", "flops"])
    check_code([tiny()], ["accuracy", "precision_limit"])
    with pytest.raises(BadInput, match="no metric 'accuracy', only loss, gap"):
        check_code([recipe], ["accuracy"])


@pytest.mark.parametrize("reuse", [False, True])
def test_a_task_that_ignores_its_generator_still_replays(reuse):
    recipe = own_recipe(SUMS, training={"reuse_data": reuse})
    assert trained(recipe).results[-1].metrics == trained(recipe).results[-1].metrics


def test_a_users_loss_is_what_is_minimised():
    source = SUMS.replace("(p - t).square()", "(p - 3).square().mean() - 50")
    recipe = own_recipe(source, curriculum={"total_steps": 200}, training={"lr": 0.05})
    assert trained(recipe).results[-1].metrics["loss"] == pytest.approx(-50, abs=0.1)


def test_a_task_that_is_meant_for_dials_is_told_to_name_them():
    recipe = tiny({"task.factory": "own.py:Task", "task.source": SUMS.partition("def build")[0]})
    with pytest.raises(BadInput, match=r"takes no length and dim.*Add task\.dials"):
        check_code([recipe])


def test_a_point_that_cannot_be_built_is_known_beforehand():
    assert build_problem(own_recipe(SUMS)) is None
    assert "negative dimension" in build_problem(own_recipe(SUMS, model={"args": {"width": -1}}))
    assert "fails on inputs" in build_problem(own_recipe(SUMS.replace("Linear(2", "Linear(3")))


@pytest.mark.slow
def test_a_built_in_model_needs_no_torch_to_be_checked():
    code = """
import sys
from sortsweep.sorting.schema import SortingRecipe
assert SortingRecipe().preset.build_problem() is None and "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
