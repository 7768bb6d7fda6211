"""Loading and checking a task with named dials."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sortsweep.config import checks, schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.key_rules import keys_of, marked_keys
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.markers import Instead
from sortsweep.config.problems import ConfigError
from sortsweep.config.yaml_io import parse_yaml, recipe_to_yaml, to_yaml
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.trainer.schema import TrainerRecipe

CODE = {"factory": "mine.py:build", "source": "pass\n"}
ONE_DIAL = {"task": CODE | {"dials": {"digits": {"easy": 1, "target": 6}}}, "model": CODE}
NOISE = "task.dials.noise={easy: 1.0, target: 0.01, log: true}"
SHARE = "task.dials={share: {easy: 0.1, target: 1}}"


def read(text):
    return parse_yaml(text, "text").data


def values_of(name, *overrides, source=ONE_DIAL):
    return [window.dials[name] for window in schedule.resolve(load_recipe(source, overrides)[0])]


def refusal(source, overrides):
    with pytest.raises(ConfigError) as error:
        load_space(source, overrides)
    return str(error.value)


def test_each_spelling_gives_its_windows():
    assert values_of("digits") == [1, 3, 4, 6]
    assert values_of("digits", "task.dials.digits.target=8") == [1, 3, 6, 8]
    assert values_of("digits", "curriculum.start=3") == [3, 4, 5, 6]
    assert values_of("digits", NOISE, "curriculum.start={digits: 3}") == [3, 4, 5, 6]
    assert values_of("noise", NOISE, "curriculum={windows: 3, curve: {digits: 2}}") == [1, 0.1, 0.01]
    assert values_of("noise", NOISE, "curriculum.dials={digits: [1, 6]}") == [0.01, 0.01]
    assert values_of("type", "task.dials={type: {easy: 9, target: 0}}", "curriculum.start.type=3") == [3, 2, 1, 0]
    assert values_of("low", "task.dials={low: {easy: 0, target: 3}}") == [0, 1, 2, 3]


def test_overriding_one_dial_drops_the_other_spelling_and_keeps_the_other_dials():
    formula = ONE_DIAL | {"curriculum": {"windows": 3, "curve": 2}}
    listed = ONE_DIAL | {"curriculum": {"dials": {"digits": [1, 2, 6]}}}
    assert values_of("digits", "curriculum.dials.digits=[2, 6]", source=formula) == [2, 6]
    assert values_of("digits", "curriculum.start.digits=3", source=listed) == [3, 4, 5, 6]
    assert values_of("digits", "curriculum.dials.digits.1=5", source=listed) == [1, 5, 6]
    recipe, _ = load_recipe(formula, [NOISE, "curriculum.curve.noise=3"])
    assert recipe.curriculum.curve == {"digits": 2, "noise": 3}


@pytest.mark.parametrize(
    ("overrides", "key", "kind"),
    [
        (["curriculum.dials.digits={values: [[1, 6], [1, 3, 6]]}"], "curriculum.dials.digits", list),
        (["curriculum.dials.digits=[1, {min: 2, max: 5}, 6]"], "curriculum.dials.digits.1", int),
        (["curriculum.dials.digits=[{values: [1.0, 2]}, 6]"], "curriculum.dials.digits.0", int),
        ([SHARE, "curriculum.dials.share=[{min: 1, max: 1}, 1]"], "curriculum.dials.share.0", float),
        (["task.dials.digits.easy=1.0", "curriculum.start={min: 1, max: 3}"], "curriculum.start", float),
        (["curriculum.start={min: 1, max: 3}"], "curriculum.start", int),
        ([NOISE, "curriculum.start={digits: {min: 1, max: 3, log: true}}"], "curriculum.start.digits", int),
        ([NOISE, "curriculum.start.noise={min: 0.1, max: 1}"], "curriculum.start.noise", float),
        (["curriculum.curve.digits={min: 1, max: 3}"], "curriculum.curve.digits", float),
        (["curriculum.steps=[5, {min: 1, max: 9}, 5, 5]"], "curriculum.steps.1", int),
        ([SHARE, "curriculum.order={values: [easy_first, random]}"], "curriculum.order", str),
        (["curriculum.replay={min: 0, max: 0.5}"], "curriculum.replay", float),
    ],
)
def test_a_range_has_its_dials_type_and_survives_being_written(overrides, key, kind):
    space = load_space(ONE_DIAL, overrides)
    point = space.draw(random.Random(0))
    assert {name: type(value) for name, value in point.items()} == {key: kind}

    space = load_space(space.to_dict(), {"sweep.start_from": [point]})
    again = load_space(read(to_yaml(space.to_dict())))
    assert (again.ranges, again.differences(space)) == (space.ranges, {})
    assert type(again.sweep.start_from[0][key]) is kind
    recipe = again.recipe_at(point)
    assert checks.conflicts(recipe) == []
    assert load_recipe(read(recipe_to_yaml(recipe)))[0] == recipe


MISTAKES = [
    (["task.factory=null"], "task.dials: need a task of your own"),
    (["model.factory=null"], "model.factory: is needed"),
    (["task.dials.digits={min: 1, max: 6}"], "Write {easy: 1, target: 6}"),
    (["task.dials.digits=[1, 6]"], "task.dials.digits: needs named ends. Write {easy: 1, target: 6}"),
    (["task.dials.digits=6", "curriculum.steps=5"], "needs the dial's ends"),
    (["task.dials=[digits]", "curriculum.steps=5"], "task.dials: needs indented"),
    (["task.dials.digits={easy: 1}"], "has no `target`"),
    (["task.dials.digits.taget=3"], "Did you mean `target`?"),
    (["task.dials.digits.target={values: [4, 6]}"], "cannot be a range"),
    (["task.dials.count={easy: 1, target: 2}"], "task.dials.count: count cannot name a dial"),
    (["task.dials.digits.target=1", "curriculum.start=0"], "easy and target are both 1"),
    (["task.dials.digits={easy: 0, target: 6, log: true}"], "digits.easy: must be above 0, since digits has `log"),
    ([NOISE, "curriculum.start.noise=0"], "curriculum.start.noise: must be above 0"),
    (["curriculum.dials.digit=[1, 6]"], "curriculum.dials.digit: is no dial of the task. Did you mean `digits`?"),
    (["curriculum.start.x={min: 1, max: 2}"], "The task's dials are digits"),
    (["curriculum.curve={values: [{digit: 2}]}"], "Did you mean `digits`?"),
    (["curriculum.digits=[1, 6]"], "`dials: {digits: [...]}`"),
    (["curriculum.dials={}"], "is empty"),
    (["curriculum.dials=[1, 6]"], "needs indented"),
    (["curriculum.dials.digits={min: 1, max: 6}"], "needs a list"),
    (["curriculum.dials.digits=[0, 6]"], "digits.0: digits = 0 is easier than the dial's easy end, 1"),
    (["curriculum.dials.digits={values: [[1, 6], [0, 6]]}"], "digits = 0 is easier"),
    (["curriculum.start={min: 0, max: 3}"], "digits = 0 is easier"),
    ([NOISE, "curriculum.start.noise={min: 0.5, max: 2}"], "noise = 2 is easier"),
    (["curriculum.dials.digits=[1.5, 6]"], "needs a whole number, since both ends of digits are whole"),
    (["curriculum.start={min: 1, max: 2.5}"], "For fractions, write `easy: 1.0`"),
    (["curriculum.start={min: 1, max: 1e300}"], "must lie between -1e12 and 1e12"),
    (["curriculum.start=[1, 2]"], "write {values: [1, 2]}"),
    ([NOISE, "curriculum.dials={digits: [1, 6], noise: [1, 0.1, 0.01]}"], "has 2 values, but noise has 3"),
    (["curriculum.steps=[1, 2]"], "curriculum.steps: has 2 values for 4 windows"),
    ([NOISE, "curriculum.start=1"], "several dials. Name each, as in {digits: 1, noise: 1.0}"),
    (["curriculum.total_steps=3"], "curriculum.total_steps: 3 is too few for 4 windows"),
    (["curriculum={steps: 5, planned: [5, 5, 5, 4]}"], "is below a window's steps"),
    (["curriculum={dials: {digits: [6]}, windows: 1}"], "Keep one spelling"),
    ([SHARE, "task.dials.share.easy=0"], "must be above 0 and at most 1, but is 0"),
    ([SHARE, "curriculum.dials.share=[0.5, 1.5]"], "must be above 0 and at most 1, but is 1.5"),
    (["curriculum.order=random"], "needs a task whose dial is `share`"),
    (["curriculum.advance_at=2"], "as in `advance_on: min:loss`"),
    (["curriculum.epochs=3"], "Did you mean `steps`?"),
    (["curriculum.zzz=3"], "control, dials, steps, total_steps"),
    (["sweep.objective=precision_limit"], "is for the sorting task"),
    (["sweep.objective=loss"], "Write min:loss or max:loss"),
    (["sweep.objective=flops"], "Write [min:loss, flops]"),
    (["sweep.metric=loss"], "objective: min:loss"),
]


@pytest.mark.parametrize(("overrides", "hint"), MISTAKES)
def test_a_mistake_gets_one_message_in_the_tasks_own_terms(overrides, hint):
    [message] = refusal(ONE_DIAL, overrides).splitlines()
    assert hint in message
    assert not re.search("λ|lambda|iteration|accuracy|sigma", message)


@pytest.mark.parametrize("value", [2, {"values": [2, 3]}])
def test_a_key_of_the_other_kind_of_task_is_refused_with_its_markers_advice(value):
    advice = {key: marker.fix for key, marker in marked_keys(Instead).items()}
    for_sorting = keys_of(SortingRecipe).keys() - keys_of(TrainerRecipe).keys()
    for_dials = keys_of(TrainerRecipe).keys() - keys_of(SortingRecipe).keys()
    assert advice.keys() == (for_sorting | for_dials) - {"task.data_sha256"}
    for key in for_sorting & advice.keys():
        assert refusal(ONE_DIAL, {key: value}) == f"--set: {key}: cannot stand beside task.dials. {advice[key]}"
    for key in for_dials:
        assert refusal({}, {key: value}) == f"--set: {key}: needs a task with task.dials. {advice[key]}"


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("curriculum.start=0", "must be above 0, but is 0"),
        ("curriculum.start=1e-40", "must be at least 1e-30"),
        ("curriculum.start={min: -1, max: 1}", "must be above 0, but is -1"),
        ("curriculum.start={digits: 1}", "a range has no `digits`"),
        ("curriculum.curve={values: [1, {digits: 1}]}", "only for a task with task.dials"),
        ("curriculum.advance_at=95", "must be at most 1, but is 95"),
        ("curriculum.advance_at={min: 0.5, max: 2}", "must be at most 1, but is 2"),
        ("curriculum.advance_on=flops", "needs a score of a window's own examples"),
    ],
)
def test_the_bounds_of_a_lambda_task(override, cause):
    assert cause in refusal({}, [override])


def test_a_loss_may_advance_at_more_than_one():
    assert load_recipe(ONE_DIAL, ["curriculum={advance_at: 2, advance_on: min:loss}"])[0].curriculum.advance_at == 2


def test_a_dial_that_never_reaches_its_target_gets_a_warning():
    lists = "curriculum.dials={digits: [1, 7], noise: [1, 0.1]}"
    [warning] = load_recipe(ONE_DIAL, [NOISE, lists])[1]
    assert warning.endswith("noise: the schedule stops at noise = 0.1 and never reaches the target, 0.01")
    assert load_recipe(ONE_DIAL, [NOISE, lists, "curriculum.control=true"])[1] == []


def test_no_memory_is_counted_for_sorting_sequences():
    recipe, _ = load_recipe(ONE_DIAL, {"evaluation.test": 10**10, "training.reuse_data": True})
    assert list(recipe.preset.memory_conflicts(1, "this machine's")) == []


def test_a_tie_follows_the_default_of_a_task_with_dials():
    recipe, _ = load_recipe(ONE_DIAL, ["curriculum.steps={same_as: training.batch_size}"])
    assert recipe.curriculum.steps == recipe.training.batch_size == 64


NUMBERS = st.sampled_from([-1, 0, 0.01, 0.5, 1, 2, 2.5, 6, 9, 1e300])
KEYS = st.sampled_from(
    [f"task.dials.{name}.{end}" for name in ("digits", "noise") for end in ("easy", "target", "log")]
    + [f"curriculum.{key}{part}" for key in ("dials", "start", "curve") for part in ("", ".digits", ".noise")]
    + [f"curriculum.{key}" for key in ("windows", "steps", "total_steps", "replay", "planned", "dials.digits.0")]
    + ["training.sequences", "training.reuse_data"]
)


def containers(inner):
    return st.one_of(
        st.lists(inner, min_size=1, max_size=2),
        st.dictionaries(st.sampled_from(["digits", "noise", "values"]), inner, min_size=1, max_size=2),
        st.fixed_dictionaries({"min": NUMBERS, "max": NUMBERS}),
        st.fixed_dictionaries({"same_as": KEYS}),
    )


@given(st.dictionaries(KEYS, NUMBERS | st.recursive(NUMBERS, containers, max_leaves=3), max_size=2))
@settings(max_examples=300)
def test_any_curriculum_is_refused_or_resolves_and_survives_being_written(values):
    try:
        space = load_space(ONE_DIAL, [NOISE, *(f"{key}={json.dumps(value)}" for key, value in values.items())])
    except ConfigError as error:
        assert error.problems
        return
    assert load_space(space.to_dict()).differences(space) == {}
    for recipe in space.sample(2):
        assert training_identity(load_recipe(recipe.to_dict())[0]) == training_identity(recipe)


def test_a_dial_may_have_any_name_that_python_takes():
    assert values_of("größe", "task.dials={größe: {easy: 1, target: 2}}", "curriculum.windows=2") == [1, 2]


def test_the_number_of_dials_has_a_stated_limit():
    def dials(count):
        return {"task.dials": {f"dial_{number}": {"easy": 1, "target": 2} for number in range(count)}}

    assert len(load_recipe(ONE_DIAL, dials(32))[0].task.dials) == 32
    assert re.search(r"task\.dials: .*at most 32", refusal(ONE_DIAL, dials(1000)))
