"""Commands, flags, file keys, functions and JSON fields of the release are all still there."""

import json
from pathlib import Path

import pytest
from released import record

import sortsweep

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_and_flags(command):
    def split(parameters):
        spellings = [spelling for found in parameters.values() for spelling in found]
        return [s for s in spellings if not s.startswith("-")], {s for s in spellings if s.startswith("-")}

    (arguments, flags), (old_arguments, old_flags) = (
        split(surface["commands"][command]) for surface in (record.surface(), RELEASED)
    )
    assert arguments[: len(old_arguments)] == old_arguments
    assert flags >= old_flags


def test_file_keys():
    assert set(record.surface()["keys"]) >= set(RELEASED["keys"])


@pytest.mark.parametrize("function", RELEASED["functions"])
def test_functions_and_their_arguments(function):
    now, old = record.surface()["functions"][function], RELEASED["functions"][function]
    positional = [parameter for parameter in old if parameter[1] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert all(parameter in now for parameter in old)
    assert all(parameter[2] != "required" for parameter in now if parameter not in old)


@pytest.mark.slow
def test_json_fields(ray_cluster, released_runs, tmp_path):
    found = record.training_results(released_runs) | record.results(released_runs, tmp_path)
    found["reproduce"] = sortsweep.reproduce("cpu", record.SHRUNK, runs=released_runs)
    found["clean"] = sortsweep.clean(runs=released_runs)
    missing = {name: set(old) - record.fields(found[name]) for name, old in RELEASED["fields"].items()}
    assert missing == {name: set() for name in found}
    assert json.loads(json.dumps(found)) == found
