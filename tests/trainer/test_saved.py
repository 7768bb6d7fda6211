"""Saving and loading models, and refusing damaged files and unusable factories."""

import re

import pytest
import torch
from support import tiny

from sortsweep.code.loader import FactoryError
from sortsweep.errors import BadInput
from sortsweep.trainer.model import build_model, check_fit
from sortsweep.trainer.saved import read_model, save_model


def test_a_saved_model_predicts_the_same(tmp_path):
    recipe = tiny({"model.head": "vectors"})
    inputs = torch.randn(3, 4, 3)
    # The model has another seed than the recipe, so its weights can only come back from the file.
    model = build_model(tiny({"model.head": "vectors", "seed": 9})).eval()
    save_model(tmp_path / "m", model, recipe)
    saved = read_model(tmp_path / "m")
    assert saved.recipe == recipe
    assert torch.equal(saved(inputs), model(inputs))
    assert saved.predict(inputs[0].numpy()).shape == (4, 3)


def test_a_factory_runs_only_when_allowed(tmp_path):
    marker = tmp_path / "ran"
    source = f"""
import torch
def build(n, d):
    open({str(marker)!r}, 'w').close()
    return torch.nn.Linear(d, d)
"""
    recipe = tiny({"model": {"factory": "gone.py:build", "source": source}})
    save_model(tmp_path / "m", build_model(recipe), recipe)
    marker.unlink()
    with pytest.raises(BadInput, match="--allow-factory"):
        read_model(tmp_path / "m")
    assert not marker.exists()
    assert read_model(tmp_path / "m", allow_factory=True)(torch.zeros(4, 3)).shape == (4, 3)


@pytest.mark.parametrize("kept_bytes", [0, 5, 100, -1])
def test_a_truncated_file_is_reported_as_damaged(tmp_path, kept_bytes):
    path = tmp_path / "m"
    save_model(path, build_model(tiny()), tiny())
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(BadInput, match="damaged"):
        read_model(path)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("nn.Linear(d, 1)", r"maps the shape \(16, 4, 3\) to \(16, 4, 1\)"),
        ("nn.Linear(d + 1, d)", "fails on inputs"),
        ("nn.Identity()", "cannot learn"),
        ("nn.Linear(d, d, dtype=complex)", "the complex tensor weight"),
        ("3", "not an nn.Module"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_unusable_factory_is_refused_with_the_cause(returned, cause):
    source = f"from torch import nn\ndef build(n, d):\n    return {returned}\n"
    recipe = tiny({"model": {"factory": "nets.py:build", "source": source}})
    with pytest.raises(FactoryError, match=cause):
        check_fit(build_model(recipe), recipe)


def test_a_flipped_bit_anywhere_in_the_file_is_detected(tmp_path):
    path = tmp_path / "m"
    save_model(path, build_model(tiny()), tiny())
    original = path.read_bytes()
    for position in range(0, len(original), 7):
        damaged = bytearray(original)
        damaged[position] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(BadInput, match=re.escape(str(path))):
            read_model(path)
