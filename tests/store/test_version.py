"""The training code gives the numbers that are recorded for its `TRAINING_VERSION` and `USER_CODE_VERSION`.

The cases, and the command that records them, are in `record_version.py`.
"""

import typing
from dataclasses import replace

import pytest
from store.record_version import CASES, COMMAND, change_report, differences, measure, read_versions, record

from sortsweep.config.schema import Recipe
from sortsweep.store import version
from sortsweep.trainer.optimisers import OPTIMISERS

RECORDED = read_versions()


def with_change(case, change):
    return replace(case, overrides=case.overrides | change)


@pytest.mark.parametrize("name", CASES)
def test_training_gives_the_numbers_of_its_version(name):
    case = CASES[name]
    recorded = RECORDED.get(case.version(), {})
    if name not in recorded:
        pytest.fail(f"The case {name!r} is not recorded for version {case.version()}. Run\n  {COMMAND}", pytrace=False)
    lines = differences(measure(case), recorded[name], case.tolerance)
    if lines:
        pytest.fail(change_report(name, case, lines), pytrace=False)


def test_the_cases_cover_every_choice_in_a_recipe():
    recipes = [case.recipe() for case in CASES.values()]
    for section_name in ("task", "model", "training", "curriculum"):
        sections = [getattr(recipe, section_name) for recipe in recipes]
        for key, field in type(getattr(Recipe(), section_name)).model_fields.items():
            if field.annotation is bool:
                choices = {False, True}
            elif typing.get_origin(field.annotation) is typing.Literal and key != "compile":
                choices = set(typing.get_args(field.annotation))
            else:
                continue
            unused = choices - {getattr(section, key) for section in sections}
            assert not unused, f"Add a case with {section_name}.{key} in {unused} to record_version.py"
    unused = set(OPTIMISERS) - {recipe.training.optimizer for recipe in recipes}
    assert not unused, f"Add a case with training.optimizer in {unused} to record_version.py"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("the control", {"training.lr": 0.01001}),
        ("SOAP, kept", {"training.betas": [0.95, 0.96]}),
        ("the paper's Transformer in float32", {"training.lr": 0.0102}),
    ],
)
def test_a_small_change_exceeds_the_tolerance(name, change):
    case = CASES[name]
    assert differences(measure(with_change(case, change)), measure(case), case.tolerance)


def test_recording_adds_cases_and_versions_but_replaces_nothing(tmp_path, monkeypatch):
    path = tmp_path / "versions.json"
    case = CASES["the control"]
    changed = with_change(case, {"seed": 1})
    monkeypatch.setattr(version, "TRAINING_VERSION", 7)
    assert record({"a": case}, path) == ["a"]
    assert record({"a": case, "b": case}, path) == ["b"]
    before = read_versions(path)

    with pytest.raises(SystemExit, match="raise TRAINING_VERSION to 8"):
        record({"c": case, "a": changed}, path)
    assert read_versions(path) == before

    monkeypatch.setattr(version, "TRAINING_VERSION", 8)
    assert record({"a": changed}, path) == ["a"]
    assert read_versions(path) == before | {"8": {"a": measure(changed)}}
