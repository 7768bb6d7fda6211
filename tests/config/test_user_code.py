"""Users' code and values, as they really write them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from driving import project
from support import TINY, tiny, trained

from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import BadInput
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Proposal
from sortsweep.store.keys import window_keys
from sortsweep.trainer.model import build_model
from sortsweep.trainer.saved import initial_model


def key(recipe):
    return window_keys(recipe, {})[-1]


def test_modules_and_files_beside_a_factory_travel_with_it_and_count_in_the_key(tmp_path):
    before = tiny(project(tmp_path))
    after = tiny(project(tmp_path, width=6))
    replayed = load_recipe(before.to_dict())[0]
    assert [build_model(recipe)[0].out_features for recipe in (before, after, replayed)] == [5, 6, 5]
    assert build_model(before).found == [7, 8]
    assert key(replayed) == key(before) != key(after) == key(tiny(project(tmp_path / "copy", width=6)))
    np.save(tmp_path / "table.npy", 9)
    assert key(tiny({"model": {"factory": after.model.factory}})) != key(after)


def test_the_callers_own_module_of_that_name_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "blocks", np)
    assert build_model(tiny(project(tmp_path, width=3)))[0].out_features == 3
    assert sys.modules["blocks"] is np


def test_an_edit_beside_a_module_on_the_path_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    keys = [key(tiny(project(tmp_path, width) | {"model.factory": "nets:build"})) for width in (5, 66)]
    assert keys[0] != keys[1]


def test_a_file_that_the_code_writes_is_no_input_and_one_that_it_spells_out_late_can_be_listed(tmp_path):
    source = "import numpy, torch\ndef build(n, d):\n    open('log.txt', 'a')\n    numpy.load(f't{n}.npy')\n"
    (tmp_path / "nets.py").write_text(source + "    return torch.nn.Linear(d, d)\n")
    (tmp_path / "log.txt").touch()
    np.save(tmp_path / "t4.npy", 1)
    model = {"factory": f"{tmp_path / 'nets.py'}:build"}
    assert tiny({"model": model}).model.files == {}
    assert build_model(tiny({"model": model | {"files": ["t*.npy"]}})).in_features == 3


def test_an_optimiser_in_a_file_trains_as_the_installed_one(tmp_path):
    (tmp_path / "base.py").write_text("from torch.optim import SGD as Base")
    (tmp_path / "mine.py").write_text("from base import Base\nclass Mine(Base): pass")
    from_file = trained(tiny({"training.optimizer": f"{tmp_path}/mine.py:Mine"}))
    from_torch = trained(tiny({"training.optimizer": "torch.optim:SGD"}))
    assert from_file.results[-1].metrics == from_torch.results[-1].metrics


def with_args(text):
    return ["model.factory=a.py:f", "model.source=x", f"model.args={text}"]


def test_a_nested_range_is_searched():
    space = load_space(
        TINY, with_args("{encoder: {hidden: {values: [8, 32]}, cut: {min: 0, other: 1}}, sizes: [4, {min: 1, max: 3}]}")
    )
    assert list(space.ranges) == ["model.args.encoder.hidden", "model.args.sizes.1"]
    args = space.recipe_at({"model.args.encoder.hidden": 32, "model.args.sizes.1": 2}).model.args
    assert args == {"encoder": {"hidden": 32, "cut": {"min": 0, "other": 1}}, "sizes": [4, 2]}
    assert load_space(space.to_dict()).differences(space) == {}


@pytest.mark.parametrize(
    ("text", "translation"),
    [
        ("{hidden: {distribution: int_uniform, min: 8, max: 32}}", "{min: 8, max: 32}"),
        ("{a: {hidden: {low: 8, high: 32}}}", "{min: 8, max: 32}"),
        ("{hidden: 'choice(8, 32)'}", "{values: [8, 32]}"),
        ("{a: {rate: 'tune.loguniform(1e-3, 1)'}}", "{min: 1e-3, max: 1, log: true}"),
    ],
)
def test_another_tools_range_is_refused_with_its_translation(text, translation):
    with pytest.raises(BadInput) as refusal:
        load_space(TINY, with_args(text))
    assert str(refusal.value).endswith(f"Write {translation}")


def test_a_key_follows_another(tmp_path):
    tied = {"model.width": {"values": [8, 16]}, "model.ff_width": {"same_as": "model.width", "times": 4}}
    space = load_space(load_space(TINY, tied).to_dict())
    assert (list(space.ranges), space.recipe_at({"model.width": 16}).model.ff_width) == (["model.width"], 64)
    assert tiny(tied | {"model.width": 6}).model.ff_width == 24
    with pytest.raises(BadInput, match=r"Did you mean model\.width"):
        load_space(TINY, {"model.ff_width": {"same_as": "width"}})
    (tmp_path / "s.yaml").write_text("model:\n  width: &w {values: [8, 16]}\n  ff_width: *w\n")
    assert "write {same_as: model.width}" in load_space(tmp_path / "s.yaml").warnings[0]


def test_pythons_values_are_their_plain_forms(tmp_path):
    fancy = {
        "training.lr": {"values": np.logspace(-3, -2, 2)},
        "model.layers": {"values": range(1, 3)},
        "model.width": np.int64(8),
        "training.reuse_data": np.False_,
        "curriculum.lambdas": (np.float32(1), 1e-4),
        "model.args": {"where": Path("a"), "sizes": np.arange(2)},
    }
    plain = {
        "training.lr": {"values": [1e-3, 1e-2]},
        "model.layers": {"values": [1, 2]},
        "curriculum.lambdas": [1, 1e-4],
    }
    plain["model.args"] = {"where": "a", "sizes": [0, 1]}
    code = {"model.factory": "a.py:f", "model.source": "x"}
    assert to_yaml(load_space(TINY, code | fancy).to_dict()) == to_yaml(load_space(TINY, code | plain).to_dict())


def test_a_space_that_the_release_stored_keeps_its_constants(tmp_path):
    folder = SweepFolder(tmp_path)
    args = {"a": {"hidden": {"values": [8, 32]}}, "b": "range(1, 3)"}
    stored = {"model": {"factory": "a.py:f", "source": "x", "args": args}}
    folder.space_file.write_text(to_yaml(stored, "The search space as run, defaults filled in."))
    for _ in range(2):
        space = load_space(folder.space_file)
        assert folder.adopt(space) == []
        assert (space.ranges, space.recipe_at({}).model.args) == ({}, args)
    assert "model.args.a.hidden" in space.differences(load_space(stored, {"model.args.b": 1}))


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [({}, {"b.py": "1"}, "added"), ({"b.py": "1"}, {}, "removed"), ({"b.py": "1"}, {"b.py": "2"}, "edited")],
)
def test_a_sweep_with_trials_names_the_file_that_changed(tmp_path, before, after, change):
    def space_with(files):
        model = {"factory": "a.py:f", "source": "x", "files": {"same.py": "0"} | files}
        return load_space({"model": model})

    folder = SweepFolder(tmp_path)
    space = space_with(before)
    folder.adopt(space)
    with Study.create(tmp_path, "sweep", space.sweep.objectives) as study:
        study.add(Proposal(space.recipe_at({})), {})
    assert folder.adopt(space_with(after)) == [f"model.files.b.py: the file was {change}"]


def test_chained_reads_and_imports_from_the_projects_root_are_followed(tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("a.csv", "b.csv", "out.csv", "models/blocks.py"):
        (tmp_path / "models" / name.removeprefix("models/")).touch()
    source = "from models.blocks import *\nread('a.csv').to_numpy()\nopen('b.csv', newline='')\nx.to_csv('out.csv')\n"
    (tmp_path / "models/nets.py").write_text(source)
    (tmp_path / "s.yaml").write_text("model: {factory: 'models/nets.py:build'}")
    assert set(load_recipe(tmp_path / "s.yaml")[0].model.files) == {"a.csv", "b.csv", "models/blocks.py"}


def test_a_module_that_is_edited_meanwhile_is_imported_anew(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for width in (5, 66):
        (tmp_path / "edited.py").write_text(f"import torch\ndef build(n, d): return torch.nn.Linear(d, {width})")
        assert initial_model(tiny({"model.factory": "edited:build"})).out_features == width


def test_ties_keep_fractions_and_follow_nested_ranges_and_other_mappings_stay():
    args = "{n: 4, drop: {same_as: model.args.n, times: 0.05}, act: {lower: 0, upper: 1}, pool: {type: max, step: 2}, "
    args += "enc: {h: {values: [8, 32]}}, dec: {same_as: model.args.enc}}"
    resolved = load_space(TINY, with_args(args)).recipe_at({"model.args.enc.h": 32}).model.args
    assert resolved["drop"] == 0.2
    assert resolved["dec"] == {"h": 32}
    assert resolved["act"] == {"lower": 0, "upper": 1}
    assert resolved["pool"]["step"] == 2
