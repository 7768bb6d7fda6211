"""`sort` and `evaluate`, on an untrained model that was saved."""

import tracemalloc

import numpy as np
import pytest
import torch
from support import Heard, tiny

import sortsweep
from sortsweep.api import sort as sorting
from sortsweep.errors import BadInput
from sortsweep.trainer.model import build_model
from sortsweep.trainer.saved import save_model

ARRAY = np.random.default_rng(0).integers(-99, 99, size=(9, 4, 3)).astype("float32")


@pytest.fixture
def model(tmp_path):
    save_model(tmp_path / "model.safetensors", build_model(tiny()), tiny())
    return tmp_path / "model.safetensors"


def sort(model, array):
    """Pass `array` through `sortsweep.sort`, by way of files beside the model."""
    np.save(model.parent / "in.npy", array)
    sortsweep.sort(model, model.parent / "in.npy", model.parent / "out.npy")
    return np.load(model.parent / "out.npy")


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(np.asfortranarray, id="Fortran order"),
        pytest.param(lambda array: array.astype(">f8"), id="big-endian"),
        pytest.param(lambda array: array.astype("i2"), id="integers"),
        pytest.param(lambda array: array[0], id="one sequence"),
        pytest.param(lambda array: array[:0], id="empty"),
    ],
)
def test_sort_takes_any_layout_of_real_numbers(model, change):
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
def test_a_bad_array_is_refused_with_its_cause_and_the_old_output_is_kept(model, monkeypatch, array, cause):
    monkeypatch.setattr(sorting, "_CHUNK_VALUES", 24)
    before = sort(model, ARRAY)
    with pytest.raises(BadInput, match=cause):
        sort(model, array)
    np.testing.assert_array_equal(np.load(model.parent / "out.npy"), before)


def test_a_large_array_is_streamed(model, monkeypatch):
    monkeypatch.setattr(sorting, "_CHUNK_VALUES", 2**14)
    large = np.tile(ARRAY, (20_000, 1, 1))
    path = model.parent / "large.npy"
    np.save(path, large)
    expected = np.tile(sort(model, ARRAY), (20_000, 1, 1))
    tracemalloc.start()
    sortsweep.sort(model, path, path.with_name("sorted.npy"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < large.nbytes / 4
    np.testing.assert_array_equal(np.load(path.with_name("sorted.npy")), expected)


def test_evaluate_scores_a_changed_task_but_refuses_a_changed_model(model):
    plain = sortsweep.evaluate(model)
    easy = sortsweep.evaluate(model, {"task.sigma_min": 2})
    assert plain["metrics"] != easy["metrics"]
    assert [np.load(result["maps"])["sigma"][0] for result in (plain, easy)] == [1e-4, 2]
    for key in ("task.dim", "model.width"):
        with pytest.raises(BadInput, match=key):
            sortsweep.evaluate(model, {key: 16})
    assert sortsweep.evaluate(model, {"task.sigma_max": 0.5})["test"] != plain["test"]


@pytest.mark.parametrize("head", ["rank", "vectors", "pointer"])
def test_a_model_takes_other_lengths_only_if_no_weight_depends_on_the_length(tmp_path, head):
    recipe = tiny({"model.head": head})
    path = tmp_path / "m"
    longer = np.concatenate([ARRAY, ARRAY + 1], axis=1)
    save_model(path, build_model(recipe), recipe)
    if head == "pointer":
        refusal = "built for sequences of 4, and cannot take 8"
        with pytest.raises(BadInput, match=refusal):
            sort(path, longer)
        with pytest.raises(BadInput, match=refusal):
            sortsweep.evaluate(path, {"task.length": 8})
        return
    longer_model = build_model(tiny({"model.head": head, "task.length": 8})).eval()
    expected = longer_model(torch.from_numpy(longer))
    np.testing.assert_allclose(sort(path, longer), expected.detach(), atol=1e-5)
    assert sortsweep.evaluate(path, {"task.length": 8})["test"]["accuracy"] == pytest.approx(1 / 8, abs=0.05)


@pytest.mark.parametrize(("array", "warnings"), [(ARRAY.astype("f8"), 0), (ARRAY.astype("f8") + 1e-9, 1)])
def test_sort_warns_once_if_it_rounds_the_input(model, monkeypatch, array, warnings):
    monkeypatch.setattr(sorting, "_CHUNK_VALUES", 24)
    np.save(model.parent / "in.npy", array)
    listener = Heard()
    sortsweep.sort(model, model.parent / "in.npy", model.parent / "out.npy", listener=listener)
    assert listener.text.count("is float64 and the model float32") == warnings
