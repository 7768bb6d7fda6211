import tracemalloc

import numpy as np
import pytest
import torch
from support import Heard, tiny

import sortsweep
from sortsweep.api import sort as sorting
from sortsweep.errors import BadInput
from sortsweep.models.network import build_model
from sortsweep.models.saved import save_model

ARRAY = np.random.default_rng(0).integers(-99, 99, size=(9, 4, 3)).astype("float32")


@pytest.fixture
def model(tmp_path):
    save_model(tmp_path / "model.safetensors", build_model(tiny()), tiny())
    return tmp_path / "model.safetensors"


def sort(model, array):
    np.save(model.parent / "in.npy", array)
    sortsweep.sort(model, model.parent / "in.npy", model.parent / "out.npy")
    return np.load(model.parent / "out.npy")


@pytest.mark.parametrize(
    "change", [np.asfortranarray, lambda a: a.astype(">f8"), lambda a: a.astype("i2"), lambda a: a[0], lambda a: a[:0]]
)
def test_any_layout_of_real_numbers(model, change):
    np.testing.assert_array_equal(sort(model, change(ARRAY)), change(sort(model, ARRAY)))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (ARRAY.transpose(0, 2, 1), r"shape \(9, 3, 4\), but this model sorts \(b, 4, 3\)"),
        (np.where(np.arange(9)[:, None, None] == 7, np.nan, ARRAY), "NaN in sequence 7"),
        (ARRAY.astype("f8") * 1e300, "too large for float32"),
        (ARRAY.astype(object), "never unpickled"),
        (ARRAY.astype(complex), "not real numbers"),
    ],
)
def test_a_wrong_array_is_named_and_the_output_is_kept(model, monkeypatch, array, cause):
    monkeypatch.setattr(sorting, "_CHUNK_VALUES", 24)
    before = sort(model, ARRAY)
    with pytest.raises(BadInput, match=cause):
        sort(model, array)
    np.testing.assert_array_equal(np.load(model.parent / "out.npy"), before)


def test_a_large_array_is_streamed(model, monkeypatch):
    monkeypatch.setattr(sorting, "_CHUNK_VALUES", 2**14)
    large, path = np.tile(ARRAY, (20_000, 1, 1)), model.parent / "large.npy"
    np.save(path, large)
    expected = np.tile(sort(model, ARRAY), (20_000, 1, 1))
    tracemalloc.start()
    sortsweep.sort(model, path, path.with_name("sorted.npy"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 4
    np.testing.assert_array_equal(np.load(path.with_name("sorted.npy")), expected)


def test_evaluate_on_a_changed_task(model):
    plain, easy = sortsweep.evaluate(model), sortsweep.evaluate(model, {"task.sigma_min": 2})
    assert plain["metrics"] != easy["metrics"]
    assert [np.load(result["maps"])["sigma"][0] for result in (plain, easy)] == [1e-4, 2]
    for key in ("task.dim", "model.width"):
        with pytest.raises(BadInput, match=key):
            sortsweep.evaluate(model, {key: 16})
    assert sortsweep.evaluate(model, {"task.sigma_max": 0.5})["test"] != plain["test"]


@pytest.mark.parametrize("head", ["rank", "vectors", "pointer"])
def test_other_lengths_where_no_weight_depends_on_the_length(tmp_path, head):
    recipe, path, longer = tiny({"model.head": head}), tmp_path / "m", np.concatenate([ARRAY, ARRAY + 1], axis=1)
    save_model(path, build_model(recipe), recipe)
    if head == "pointer":
        for use in (lambda: sort(path, longer), lambda: sortsweep.evaluate(path, {"task.length": 8})):
            with pytest.raises(BadInput, match="built for sequences of 4, and cannot take 8"):
                use()
        return
    expected = build_model(tiny({"model.head": head, "task.length": 8})).eval()(torch.from_numpy(longer))
    np.testing.assert_allclose(sort(path, longer), expected.detach(), atol=1e-5)
    assert sortsweep.evaluate(path, {"task.length": 8})["test"]["accuracy"] == pytest.approx(1 / 8, abs=0.05)


@pytest.mark.parametrize(("array", "told"), [(ARRAY.astype("f8"), 0), (ARRAY.astype("f8") + 1e-9, 1)])
def test_rounding_to_the_models_dtype_is_told(model, monkeypatch, array, told):
    monkeypatch.setattr(sorting, "_CHUNK_VALUES", 24)
    np.save(model.parent / "in.npy", array)
    sortsweep.sort(model, model.parent / "in.npy", model.parent / "out.npy", listener=(heard := Heard()))
    assert heard.text.count("is float64 and the model float32") == told
