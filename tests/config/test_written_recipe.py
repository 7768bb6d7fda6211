"""`recipe_to_yaml` writes only the keys that apply, and each file once."""

import numpy as np
import pytest
import yaml
from support import ARCHITECTURES, named, tiny

from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_recipe
from sortsweep.config.yaml_io import recipe_to_yaml


def written(recipe, folder):
    """Return the recipe's text, having checked that it loads as the same training."""
    path = folder / "best.yaml"
    path.write_text(recipe_to_yaml(recipe, "The best trial."), encoding="utf-8")
    assert training_identity(load_recipe(path)[0]) == training_identity(recipe)
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=named)
def test_a_built_in_model_has_only_its_own_keys(architecture, tmp_path):
    text = written(tiny(architecture), tmp_path)
    model = yaml.safe_load(text)["model"]
    assert text.startswith("# The best trial.\n")
    assert ("heads" in model) == (model["body"] == "transformer")
    assert ("channels" in model) == (model["stem"] == "contrast")


def test_mu_is_left_out_only_where_it_is_certain_to_be_unused(tmp_path):
    np.savez(tmp_path / "data.npz", sequences=np.zeros((9, 4, 3), "float32"))
    recorded = {"task.data": tmp_path / "data.npz"}
    assert "mu:" not in written(tiny(recorded), tmp_path)
    assert "mu:" in written(tiny(recorded | {"task.mu": [0, 1]}), tmp_path)
    assert "mu:" in written(tiny({"task.factory": "a.py:rule", "task.source": "pass"}), tmp_path)


@pytest.mark.parametrize("source", ["import helper\nMARK = 'é'\n", "\nimport helper\nif 1:\n\tMARK = 1"])
def test_code_and_files_that_several_keys_share_are_written_once(source, tmp_path):
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    (tmp_path / "helper.py").write_text("HELP = open('table.csv')\n")
    (tmp_path / "table.csv").write_text("1")
    (tmp_path / "recipe.yaml").write_text(
        "task: {factory: 'mine.py:Task', dials: {digits: {easy: 1, target: 6}}}\n"
        "model: {factory: 'mine.py:build'}\n"
        "training: {optimizer: 'helper.py:Lion', sequences: 5}\n"
    )
    recipe, _ = load_recipe(tmp_path / "recipe.yaml")
    text = written(recipe, tmp_path)
    assert [text.count(word) for word in ("MARK", "HELP", "sha256")] == [1, 1, 1]
    assert [word for word in ("sigma", "lambda", "width", "mu:", "loss", "sequences") if word in text] == []
    expected = recipe.to_dict()
    del expected["training"]["sequences"]  # It has no effect unless data is reused.
    assert yaml.safe_load(text) == expected
