"""The commands, flags, file keys, functions, public names and JSON fields of each release are all still there."""

import importlib
import json

import pytest
from released import record

SURFACES = {release: record.read(release, "surface") for release in record.RELEASES}

ONLY_WITH_LAMBDA = {
    "lambda",
    "accuracy",
    "accuracies",
    "accuracy_quantiles",
    "error",
    "error_quantiles",
    "precision_limit",
    "precision_saturated",
    "window_accuracy",
    "window_error",
}
"""A task with named dials lacks these fields. `test_json_fields` shows that the released tasks still have them."""


def recorded(part):
    """Return (release, name) for each name in one part of the releases' surfaces."""
    return [(release, name) for release, surface in SURFACES.items() for name in surface.get(part, {})]


@pytest.fixture(scope="module")
def current_surface():
    return record.surface()


def arguments_and_flags(parameters):
    """Split a command's parameters into its positional arguments, in order, and the set of its flags."""
    spellings = [spelling for spellings in parameters.values() for spelling in spellings]
    arguments = [spelling for spelling in spellings if not spelling.startswith("-")]
    flags = {spelling for spelling in spellings if spelling.startswith("-")}
    return arguments, flags


def assert_accepts_old_calls(parameters, old_parameters):
    """Assert that every call of the old function still works and means the same. A row is [name, kind, default]."""
    old_positional = [row for row in old_parameters if row[1] != "KEYWORD_ONLY"]
    assert parameters[: len(old_positional)] == old_positional
    assert all(row in parameters for row in old_parameters)
    added = [row for row in parameters if row not in old_parameters]
    assert all(default != "required" for _, _, default in added)


@pytest.mark.parametrize(("release", "command"), recorded("commands"))
def test_commands_and_flags(current_surface, release, command):
    arguments, flags = arguments_and_flags(current_surface["commands"][command])
    old_arguments, old_flags = arguments_and_flags(SURFACES[release]["commands"][command])
    assert arguments[: len(old_arguments)] == old_arguments
    assert flags >= old_flags


@pytest.mark.parametrize("release", record.RELEASES)
def test_file_keys(current_surface, release):
    assert set(current_surface["keys"]) >= set(SURFACES[release]["keys"])


@pytest.mark.parametrize(("release", "function"), recorded("functions"))
def test_functions_and_their_arguments(current_surface, release, function):
    assert_accepts_old_calls(current_surface["functions"][function], SURFACES[release]["functions"][function])


@pytest.mark.parametrize(("release", "module_name"), recorded("modules"))
def test_public_names(release, module_name):
    module = importlib.import_module(module_name)
    for name, old in SURFACES[release]["modules"][module_name].items():
        current = record.outline(getattr(module, name))
        if "parameters" in old:
            assert_accepts_old_calls(current["parameters"], old["parameters"])
        for part in old.keys() & {"fields", "required", "bases"}:
            may_be_absent = ONLY_WITH_LAMBDA if part == "required" else set()
            assert set(current[part]) >= set(old[part]) - may_be_absent, name
        for method, old_parameters in old.get("methods", {}).items():
            assert_accepts_old_calls(current["methods"][method], old_parameters)
        for constant, value in old.get("constants", {}).items():
            assert current["constants"][constant] == value, name


@pytest.mark.slow
@pytest.mark.parametrize("release", record.RELEASES)
def test_json_fields(ray_cluster, release, tmp_path):
    runs = record.unpack_runs(release, tmp_path)
    results = record.training_results(runs)
    results |= record.reading_results(release, runs, tmp_path)
    results |= record.other_results(release, runs)
    missing = {name: set(old) - record.fields(results[name]) for name, old in SURFACES[release]["fields"].items()}
    assert missing == {name: set() for name in results}
    assert json.loads(json.dumps(results)) == results
