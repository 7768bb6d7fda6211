"""Properties that hold for any input, checked with Hypothesis."""

import json
import random

import pytest
from support import ROOT, tiny

from sortsweep.config import schedule
from sortsweep.config.key_rules import known_keys
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.problems import ConfigError
from sortsweep.config.yaml_io import to_yaml

hypothesis = pytest.importorskip("hypothesis")
st = pytest.importorskip("hypothesis.strategies")
given = hypothesis.given
settings = hypothesis.settings

SHIPPED = [path.read_bytes() for path in sorted((ROOT / "search_spaces").glob("*.yaml"))]
PIECES = [*"\t\n:,[]{}&*!|>#'\"-?%@\0é", "<<: ", "&a ", "*a", ".nan", "1e999", "---\n", "values", "\\ud800", "9" * 400]
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.integers(0, 9), st.floats(), st.text(max_size=5),
    st.sampled_from(["cnn", "auto", "grid", "1e-4", "0,3", "x.py:f", "os:f", "a.b:c", 1e300, 1e-300]),
)  # fmt: skip
NAMES = st.sampled_from(["min", "max", "step", "log", "values", "low", "distribution", "model.width", "a"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner), max_leaves=6)
RANGES = st.fixed_dictionaries({"min": SCALARS, "max": SCALARS}, optional={"step": SCALARS, "log": st.booleans()})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "space.yaml"


def reads_or_refuses(path, content, overrides=None):
    """Check that a file is either refused with its problems, or loads as a space that survives being written."""
    path.write_bytes(content)
    try:
        space = load_space(path, overrides)
    except ConfigError as error:
        assert error.problems
    else:
        path.write_text(to_yaml(space.to_dict()), encoding="utf-8")
        assert load_space(path).differences(space) == {}


@given(st.binary(max_size=60) | st.lists(st.sampled_from([*PIECES, " ", "seed", "1"])).map("".join).map(str.encode))
@settings(max_examples=300)
def test_any_bytes_are_read_or_refused(path, content):
    reads_or_refuses(path, content)


@given(st.sampled_from(SHIPPED), st.integers().map(random.Random))
@settings(max_examples=200)
def test_a_damaged_real_file_is_read_or_refused(path, content, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content))
        content = content[:at] + rng.choice(PIECES).encode() + content[at + rng.randint(0, 5) :]
    reads_or_refuses(path, content)


@given(st.dictionaries(st.sampled_from(sorted(known_keys())), VALUES | RANGES, min_size=1, max_size=2))
@settings(max_examples=1000)
def test_any_value_under_any_key_is_read_or_refused(path, values):
    reads_or_refuses(path, b"", [f"{key}={json.dumps(value)}" for key, value in values.items()])


@given(st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=20), st.integers(0, 10**6))
def test_shares_are_exact_positive_and_in_order(weights, spare):
    counts = schedule.apportion(len(weights) + spare, weights)
    assert sum(counts) == len(weights) + spare
    assert min(counts) >= 1
    pairs = list(zip(weights, counts, strict=True))
    for weight, count in pairs:
        assert all(count <= other_count for other_weight, other_count in pairs if weight < other_weight)


@given(st.integers(1, 30), st.floats(1e-3, 5), st.floats(0.1, 5), st.floats(0.1, 10), st.booleans())
def test_a_written_recipe_has_the_same_windows_to_the_bit(path, windows, start, curve, tilt, control):
    curriculum = dict(windows=windows, start=start, curve=curve, tilt=tilt, total_iterations=99, control=control)
    recipe = tiny({"curriculum": curriculum, "training.lr_coupling": 0.7, "task.direction": [start, curve, tilt]})
    path.write_text(to_yaml(schedule.with_explicit_lists(recipe).to_dict()))
    again, _ = load_recipe(path)
    assert schedule.resolve(again) == schedule.resolve(recipe)
    assert again.task == recipe.task
