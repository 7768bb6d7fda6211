import re

import pytest
import torch
from support import tiny

from sortsweep.errors import BadInput
from sortsweep.models import factory
from sortsweep.models.network import build_model
from sortsweep.models.saved import read_model, save_model


def test_a_saved_model_predicts_the_same(tmp_path):
    recipe, inputs = tiny({"model.head": "vectors"}), torch.randn(3, 4, 3)
    model = build_model(tiny({"model.head": "vectors", "seed": 9})).eval()
    save_model(tmp_path / "m", model, recipe)
    saved = read_model(tmp_path / "m")
    assert saved.recipe == recipe
    assert torch.equal(saved(inputs), model(inputs))
    assert saved.predict(inputs[0].numpy()).shape == (4, 3)


def test_a_factory_runs_only_when_allowed(tmp_path):
    mark = tmp_path / "ran"
    source = f"import torch\ndef build(n, d):\n    open({str(mark)!r}, 'w').close()\n    return torch.nn.Linear(d, d)\n"
    recipe = tiny({"model": {"factory": "gone.py:build", "source": source}})
    save_model(tmp_path / "m", build_model(recipe), recipe)
    mark.unlink()
    with pytest.raises(BadInput, match="--allow-factory"):
        read_model(tmp_path / "m")
    assert not mark.exists()
    assert read_model(tmp_path / "m", allow_factory=True)(torch.zeros(4, 3)).shape == (4, 3)


@pytest.mark.parametrize("keep", [0, 5, 100, -1])
def test_a_cut_file_is_named(tmp_path, keep):
    path = tmp_path / "m"
    save_model(path, build_model(tiny()), tiny())
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(BadInput, match="damaged"):
        read_model(path)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("nn.Linear(d, 1)", r"maps the shape \(2, 4, 3\) to \(2, 4, 1\)"),
        ("nn.Linear(d + 1, d)", "fails on inputs"),
        ("nn.Identity()", "cannot learn"),
        ("nn.Linear(d, d, dtype=complex)", "the complex tensor weight"),
        ("3", "not an nn.Module"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_wrong_factory_is_named(returned, cause):
    source = f"from torch import nn\ndef build(n, d):\n    return {returned}\n"
    recipe = tiny({"model": {"factory": "nets.py:build", "source": source}})
    with pytest.raises(factory.FactoryError, match=cause):
        factory.check_fit(build_model(recipe), recipe)


def test_no_changed_byte_gives_another_model(tmp_path):
    path = tmp_path / "m"
    save_model(path, build_model(tiny()), tiny())
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(BadInput, match=re.escape(str(path))):
            read_model(path)
