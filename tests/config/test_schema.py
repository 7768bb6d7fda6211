"""The markers on the schema's fields, and what happens when a key is added."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from typing import Annotated, get_args

import pytest
from support import ROOT

from sortsweep.config import schedule, schema
from sortsweep.config.identity import result_settings, training_identity
from sortsweep.config.key_rules import holds_file_content, known_keys, marked_keys
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.markers import AddedLater, Marker, NamesCode, NamesFile, is_section
from sortsweep.config.schema import StepCurriculum
from sortsweep.sorting.schema import SortingCurriculum, SortingRecipe
from sortsweep.store.keys import window_keys
from sortsweep.trainer.schema import TrainerRecipe

SECTIONS = ["task", "model", "training", "curriculum", "evaluation"]


class UnmarkedCurriculum(SortingCurriculum):
    extra: float | None = 0.25


class UnmarkedRecipe(SortingRecipe):
    curriculum: UnmarkedCurriculum = UnmarkedCurriculum()


def with_later_key(section_name, **values):
    """Return the default recipe of a schema in which one section has gained the key `extra`, whose default is 3."""

    class Section(SortingRecipe.model_fields[section_name].annotation):
        extra: Annotated[int, AddedLater()] = 3

    return SortingRecipe().model_copy(update={section_name: Section(**values)})


def test_every_field_has_a_docstring():
    """A subclass that only changes a field's default needs none."""
    documented = set()
    for package in ("config", "trainer", "sorting"):
        module = ast.parse((ROOT / "sortsweep" / package / "schema.py").read_text())
        for section in (node for node in module.body if isinstance(node, ast.ClassDef)):
            for statement, following in pairwise(section.body):
                if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                    documented.add((section.name, statement.target.id))

    for kind in (SortingRecipe, TrainerRecipe, schema.Sweep):
        sections = [field.annotation for field in kind.model_fields.values() if is_section(field)]
        for section in [kind, *sections]:
            for name, field in section.model_fields.items():
                places = {(base.__name__, name) for base in section.__mro__}
                assert is_section(field) or places & documented, f"{section.__name__}.{name}"


def test_no_marker_is_nested_in_a_type_where_it_would_not_be_found():
    def holds_marker(annotation):
        return isinstance(annotation, Marker) or any(holds_marker(part) for part in get_args(annotation))

    assert [key for key, field in known_keys().items() if holds_marker(field.annotation)] == []


def test_markers_refer_to_keys_of_their_own_section():
    attributes = {
        NamesCode: ["source", "files", "args"],
        NamesFile: ["sha256"],
    }
    for kind, names in attributes.items():
        for key, marker in marked_keys(kind).items():
            section = key.partition(".")[0]
            for companion in (getattr(marker, name) for name in names):
                assert companion is None or f"{section}.{companion}" in known_keys(), key


def test_each_part_of_the_schedule_has_both_spellings():
    assert SortingCurriculum.spellings() == {
        "difficulty": (["lambdas"], ["windows", "start", "end", "curve"]),
        "length": (["iterations"], ["total_flops", "tilt", "last_share", "total_iterations"]),
    }
    assert StepCurriculum.spellings() == {
        "difficulty": (["dials"], ["windows", "start", "end", "curve"]),
        "length": (["steps"], ["total_flops", "tilt", "last_share", "total_steps"]),
    }


def test_the_schedule_keys_are_those_that_lay_out_the_windows():
    other_keys = {"control", "advance_at", "advance_on", "replay", "order"}
    assert SortingCurriculum.schedule_keys() == set(SortingCurriculum.model_fields) - other_keys
    assert UnmarkedCurriculum.schedule_keys() == SortingCurriculum.schedule_keys()


@pytest.mark.parametrize("extra", [0.5, 0.25, None])
def test_an_unmarked_curriculum_key_survives_rewriting_the_schedule(extra):
    recipe = UnmarkedRecipe(curriculum={"windows": 3, "total_iterations": 9, "extra": extra})
    explicit = schedule.with_explicit_lists(recipe, scale=2)
    for rewritten in (recipe, explicit, schedule.as_run(recipe, [1, 2, 3])):
        assert rewritten.curriculum.extra == extra
        assert rewritten.to_dict()["curriculum"]["extra"] == extra
    assert explicit.curriculum.iterations == [6, 6, 6]


def test_an_unmarked_curriculum_key_counts_in_every_window_key_and_in_the_identity():
    first = UnmarkedRecipe(curriculum={"extra": 0.5})
    second = UnmarkedRecipe(curriculum={"extra": 0.75})
    assert set(window_keys(first, {})).isdisjoint(window_keys(second, {}))
    assert training_identity(first) != training_identity(second)


@pytest.mark.parametrize("section", SECTIONS)
def test_a_later_key_at_its_default_changes_nothing(section):
    recipe = with_later_key(section)
    assert recipe.to_dict() == SortingRecipe().to_dict()
    assert result_settings(recipe) == result_settings(SortingRecipe())
    assert window_keys(recipe, {}) == window_keys(SortingRecipe(), {})
    assert training_identity(recipe) == training_identity(SortingRecipe())


@pytest.mark.parametrize("section", SECTIONS)
def test_a_later_key_is_written_and_counts_once_it_is_set(section):
    recipe = with_later_key(section, extra=0)
    assert recipe.to_dict()[section]["extra"] == 0
    assert set(window_keys(recipe, {})).isdisjoint(window_keys(SortingRecipe(), {}))
    assert training_identity(recipe) != training_identity(SortingRecipe())


LOAD_WITH_LATER_KEYS = """
import json, sys
from sortsweep.config.loading import load_space
from sortsweep.store.keys import window_keys

space = load_space(sys.argv[1])
searched = load_space(sys.argv[1], ["curriculum.extra.1={values: [2, 5]}", "sweep.extra=[7, 2]"])
print(json.dumps({
    "space": space.to_dict(),
    "keys": window_keys(space.recipe_at({}), {}),
    "searched": searched.to_dict(),
    "differences": sorted(searched.differences(space)),
}))
"""


def test_adding_a_later_key_takes_one_line_and_leaves_stored_spaces_as_they_are(tmp_path):
    """A copy of the package gains the key in every section, and then loads a real file."""
    shutil.copytree(ROOT / "sortsweep", tmp_path / "sortsweep", ignore=shutil.ignore_patterns("__pycache__"))
    field = "    extra: Annotated[list[Count], AddedLater()] = [1, 2]\n"
    for package, count in (("config", 8), ("trainer", 2)):
        schema_file = tmp_path / "sortsweep" / package / "schema.py"
        source, added = re.subn(r"class \w+\(Section\):\n", rf"\g<0>{field}", schema_file.read_text())
        assert added == count
        schema_file.write_text(source)

    path = ROOT / "search_spaces/lambda.yaml"
    output = subprocess.check_output(
        [sys.executable, "-c", LOAD_WITH_LATER_KEYS, path], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    loaded = json.loads(output)

    space = load_space(path)
    assert loaded["space"] == space.to_dict()
    assert loaded["keys"] == window_keys(space.recipe_at({}), {})
    assert loaded["searched"]["curriculum"]["extra"] == [1, {"values": [2, 5]}]
    assert loaded["differences"] == ["curriculum.extra", "sweep.extra"]


def test_the_keys_that_hold_file_content_are_sources_files_and_hashes():
    assert {key for key in known_keys() if holds_file_content(key)} == {
        "loop.source",
        "loop.files",
        "task.source",
        "task.files",
        "task.data_sha256",
        "model.source",
        "model.files",
        "model.init_sha256",
        "training.optimizer_source",
        "training.optimizer_files",
    }
    assert holds_file_content("model.files.blocks.py")
    assert holds_file_content("task.files.table.npy.sha256")
    assert not holds_file_content("model.args.source")
    assert not holds_file_content("sweep.resources.cpus")


def test_a_moved_file_is_no_difference_but_an_edited_one_is():
    def space(folder, content_hash):
        table = {"path": f"{folder}/table.npy", "sha256": content_hash}
        model = {"factory": "a.py:f", "source": "x", "files": {"table.npy": table}}
        return load_space({"model": model, "task": {"data": f"{folder}/data.npz", "data_sha256": content_hash}})

    original = space("here", "a" * 64)
    assert original.differences(space("there", "a" * 64)) == {}
    assert set(original.differences(space("here", "b" * 64))) == {"task.data_sha256", "model.files.table.npy.sha256"}


@pytest.mark.parametrize(
    ("override", "planned"),
    [("curriculum.iterations=1", None), ("curriculum.total_iterations=4", None), ("curriculum.windows=2", [3, 3])],
)
def test_overriding_the_iterations_in_either_spelling_drops_the_planned_ones(override, planned):
    written = {"curriculum": {"lambdas": [1, 1e-4], "iterations": [2, 2], "planned": [3, 3]}}
    recipe, _ = load_recipe(written, [override])
    assert recipe.curriculum.planned == planned
