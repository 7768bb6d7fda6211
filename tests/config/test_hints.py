"""Every spelling that a message suggests works as printed, and no file gives a traceback."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY

import sortsweep
from sortsweep.config.key_rules import is_searchable, known_keys
from sortsweep.config.markers import is_section
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import BadInput

KEYS = sorted(key for key, field in known_keys().items() if not is_section(field))
MISTAKES = [
    "8,16,32",
    "8,16",
    "0,5",
    "1,000",
    "1e-3,1e-2",
    "cnn,transformer",
    "[8, 16]",
    "[0.1, 0.2]",
    "[cnn, transformer]",
    "{low: 8, high: 16}",
    "{choices: [8, 16]}",
    "choice(8, 16)",
    "interval(8, 16)",
]


def refusal(*overrides):
    """Return the error message for these overrides, or the empty text if they are accepted."""
    try:
        sortsweep.check(TINY, overrides)
    except BadInput as error:
        return str(error)
    return ""


def suggestions(message):
    """Return the values that a message's first line suggests, apart from templates such as {min: a, max: b}."""
    match = re.search(r"(?:\. Write|these, write) (.*)$", message.partition("\n")[0])
    if not match:
        return []
    return [text for text in match[1].split(" or ") if re.match(r"[{\d]", text) and " a," not in text]


@pytest.mark.parametrize(
    "key", [key for key in KEYS if not re.search("args|files|source|factory|data$|init|sha256", key)]
)
def test_a_suggested_value_is_never_met_with_another_suggestion(key):
    """A suggested value may conflict with other keys or lie out of bounds, but it must be spelled correctly."""
    for mistake in MISTAKES:
        for suggestion in suggestions(refusal(f"{key}={mistake}")):
            message = refusal(f"{key}={suggestion}")
            assert not re.search(r"Write [{\d]|write \{|cannot be a range|whole number", message), mistake


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("model.width=8,16,32", "Write {values: [8, 16, 32]}"),
        ("model.width=8,16", "Write {values: [8, 16]}"),
        ("training.batch_size=1,000", "1_000"),
        ("model.body=cnn,transformer", "Write {values: [cnn, transformer]}"),
        ("seed={values: [0, 1]}", "write `seeds: 3` under `sweep:`"),
        ("seed=[0, 1]", "write `seeds: 3` under `sweep:`"),
        ("seed=1,2,3", "write `seeds: 3` under `sweep:`"),
        ("direction=maximize", "each objective has its own direction"),
        ("sweep.direction=maximize", "each objective has its own direction"),
        ("sweep.max_disk=lots", "such as 20GB"),
    ],
)
def test_another_tools_habit_gets_a_hint_that_works(override, hint):
    message = refusal(override)
    assert hint in message
    key = override.partition("=")[0]
    suggested = suggestions(message)
    if suggested and "1_" not in hint:
        assert refusal(f"{key}={suggested[-1]}") == ""


def test_a_pasted_wandb_file_is_shown_translated(tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(
        "method: bayes\nmetric: {name: accuracy, goal: maximize}\nparameters:\n"
        "  learning_rate: {distribution: log_uniform_values, min: 1e-4, max: 1e-2}\n"
        "  width: {values: [32, 64]}\n  epochs: {value: 3}\n  dropout: {values: [0, 0.1]}\n"
        "  optimizer: {values: [adam, sgd]}\n"
    )
    with pytest.raises(BadInput, match=r"(?s)Weights & Biases.*dropout: sortsweep has no such key") as refused:
        sortsweep.check(path)
    path.write_text(str(refused.value).partition("\n")[2])
    assert sortsweep.check(path)["ranges"] == {
        "model.width": {"values": [32, 64]},
        "training.lr": {"min": 1e-4, "max": 1e-2, "log": True},
    }


def test_limits_are_refused_before_anything_is_written(tmp_path):
    grid = {"sweep.sampler": "grid", "model.layers": {"min": 1, "max": 1000}, "model.channels": {"min": 1, "max": 1001}}
    with pytest.raises(BadInput, match="1,001,000 trials are above the limit"):
        sortsweep.tune(TINY, grid, runs=tmp_path)
    with pytest.raises(BadInput, match="hardly any point can be built"):
        sortsweep.tune({"model": {"heads": 64, "width": {"min": 64, "max": 1e6}}}, runs=tmp_path)
    assert list(tmp_path.iterdir()) == []


NUMBERS = st.sampled_from([0, 1, -1, 2, 3, 0.5, 0.999, 64, 1000, 4096, 1e6, 1e12, 2**63, 1e-30, 1e-300, 1e300, -4, 4])
SCALARS = NUMBERS | st.sampled_from([None, True, False, "cnn", "soap", "muon", "grid", "single", "float64", "hopeless"])
RANGES = st.fixed_dictionaries({"min": NUMBERS, "max": NUMBERS}, optional={"log": st.booleans(), "step": NUMBERS})
RANGES |= st.fixed_dictionaries({"values": st.lists(SCALARS, min_size=1, max_size=3)})
RANGES |= st.fixed_dictionaries({"same_as": st.sampled_from(KEYS)}, optional={"times": NUMBERS})


def setting(key):
    """Generate (key, value), preferring a value that is valid alone, so that the checks across keys are reached."""
    values = SCALARS | st.lists(NUMBERS, min_size=1, max_size=3) | (RANGES if is_searchable(key) else st.nothing())

    def first_valid(candidates):
        for value in candidates:
            if not refused({key: value}):
                return key, value
        return key, candidates[0]

    return st.lists(values, min_size=6, max_size=6).map(first_valid)


def refused(overrides):
    try:
        json.dumps(sortsweep.check({}, overrides), allow_nan=False)
    except BadInput:
        return True
    return False


@settings(max_examples=120)
@given(st.lists(st.sampled_from(KEYS).flatmap(setting), max_size=4).map(dict))
def test_any_file_is_accepted_or_refused(overrides):
    if not refused(overrides):
        config = sortsweep.check({}, overrides)["config"]
        assert sortsweep.check(yaml.safe_load(to_yaml(config)))["config"] == config


@given(st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(["on", "No", "y", "1e3", "1_0", "12:30"]))
def test_both_yaml_versions_read_what_is_written(value):
    assert yaml.safe_load(to_yaml({"a": {"on": value}})) == {"a": {"on": value}}
