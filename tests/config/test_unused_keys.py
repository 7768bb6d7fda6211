"""A key that is set has an effect, or the user is told."""

import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, TINY, tiny

from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.yaml_io import recipe_to_yaml

CODE = {"factory": "code.py:build", "source": "build = None"}
DIGITS = {"task": {**CODE, "dials": {"digits": {"easy": 1, "target": 6}}}, "model": CODE}
LRS = {"curriculum.lrs": [0.1, 0.2, 0.3]}
TWO_VALUES = {
    "training.lr": [0.01, 0.02],
    "training.lr_coupling": [0.1, 0.2],
    "training.lr_schedule": ["restart", "single"],
    "training.warmup": [0.1, 0.4],
    "training.decay": ["cosine", "linear"],
    "curriculum.start": [1, 0.5],
    "curriculum.end": [1e-4, 1e-5],
    "curriculum.curve": [0.5, 2],
    "curriculum.tilt": [0.5, 2],
    "curriculum.last_share": [0.3, 0.6],
    "curriculum.advance_at": [0.5, 0.9],
    "model.stem": ["mlp", "contrast"],
    "model.norm": ["pre", "post"],
    "model.width": [8, 16],
    "model.heads": [1, 2],
    "model.ff_width": [4, 8],
    "model.channels": [2, 3],
}
"""The keys whose effect shows in a training's identity only where they have one."""


def is_told(key, warnings):
    return any(f" {key}: has no effect, since " in warning for warning in warnings)


@settings(max_examples=12, derandomize=True)
@given(
    windows=st.integers(1, 3),
    last_share=st.sampled_from([None, 0.5]),
    lists_rates=st.booleans(),
    model=st.sampled_from([{}, {"body": "cnn", "stem": "contrast"}, CODE]),
)
def test_the_user_is_told_exactly_if_another_value_gives_the_same_training(windows, last_share, lists_rates, model):
    curriculum = {"windows": windows, "last_share": last_share, "total_iterations": 100}
    source = {"model": model, "curriculum": curriculum | {"lrs": [0.1] * windows if lists_rates else None}}
    for key, values in TWO_VALUES.items():
        (first, warnings), (second, _) = (load_recipe(source, {key: value}) for value in values)
        assert is_told(key, warnings) == (training_identity(first) == training_identity(second)), key


@pytest.mark.parametrize(
    ("source", "idle", "key", "value"),
    [
        (TINY, LRS, "training.lr", {"min": 0.1, "max": 0.2}),
        (tiny(), LRS, "training.lr", 1e-4),
        (DIGITS, {"curriculum.windows": {"values": [1, 2]}}, "curriculum.curve", {"digits": 2}),
        (DIGITS, {"curriculum.windows": 1}, "curriculum.replay", 0.2),
        (DIGITS, {"curriculum.windows": 1}, "training.keep_optimizer", False),
        (DIGITS | {"curriculum": {"advance_at": 0.5}}, {"curriculum": {}}, "curriculum.advance_on", "error"),
        (DIGITS | {"training": {"reuse_data": True}}, {"training.reuse_data": False}, "training.sequences", 640),
        (DIGITS, {"training.optimizer_args.eps": 0.1}, "training.eps", 0.01),
        ({"model": CODE}, {"model": {}}, "evaluation.batch_size", 5),
    ],
)  # fmt: skip
def test_another_key_takes_the_effect_away(source, idle, key, value):
    assert not is_told(key, load_space(source, {key: value}).warnings)
    assert is_told(key, load_space(source, idle | {key: value}).warnings)


def test_a_key_that_matters_at_some_points_draws_no_warning():
    space = load_space(TINY, {"model.body": {"values": ["cnn", "transformer"]}, "model.heads": {"values": [1, 2]}})
    assert space.warnings == []


def test_a_written_recipe_has_a_comment_in_place_of_the_warning(tmp_path):
    path = tmp_path / "best.yaml"
    path.write_text(recipe_to_yaml(tiny(LRS)))
    assert "  lr: 0.01 # This has no effect, since curriculum.lrs lists the rates.\n" in path.read_text()
    assert load_recipe(path) == (tiny(LRS), [])
    assert load_recipe(path, ["training.lr=1e-4"])[1] == [
        "--set: training.lr: has no effect, since curriculum.lrs lists the rates"
    ]
    path.write_text("training: {lr: 0.1}\ncurriculum: {lambdas: [1e-4], lrs: [0.2]}")
    assert load_recipe(path)[1] == [f"{path}:1: training.lr: has no effect, since curriculum.lrs lists the rates"]


def test_no_shipped_or_stored_file_has_such_a_key(tmp_path):
    files = [*ROOT.glob("recipes/*.yaml"), *ROOT.glob("search_spaces/*.yaml")]
    for archive in ROOT.glob("tests/released/*/runs.tar.xz"):
        with tarfile.open(archive) as tar:
            members = [member for member in tar if member.name.endswith(("best.yaml", "space.yaml", "recipe.yaml"))]
            tar.extractall(tmp_path / archive.parent.name, members, filter="data")
    stored = list(tmp_path.rglob("*.yaml"))
    assert stored
    warnings = [warning for file in files + stored for warning in load_space(file).warnings]
    assert [warning for warning in warnings if "no effect" in warning] == []
