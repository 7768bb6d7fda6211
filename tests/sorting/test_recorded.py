"""Training and scoring on recorded sequences from `task.data`."""

import numpy as np
import pytest
import torch
from support import TINY, tiny

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.trainer.build import build_task
from sortsweep.trainer.seeding import CPU, seeded_generator

RNG = np.random.default_rng(0)
SEQUENCES = (np.geomspace(1e-3, 5, 3000)[:, None, None] * RNG.normal(size=(3000, 4, 3))).astype("f4")
SCORES = SEQUENCES[..., 0]
WITH_NAN = np.where(np.arange(3000)[:, None] == 17, np.nan, SCORES)


def write_data(path, **changes):
    """Write a data file and return the override that selects it. An array given as None is left out."""
    arrays = {"sequences": SEQUENCES, "scores": SCORES} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return {"task.data": path}


def distinct_sequences(task, purpose):
    """Return the sequences of one split, each as the set of its vectors, so that their order does not count."""
    examples = task.draw({"lambda": 1e-9}, 20_000, seeded_generator(CPU, 0), purpose)
    return {frozenset(tuple(vector) for vector in sequence) for sequence in examples.inputs.tolist()}


def test_no_sequence_is_in_two_sets_even_as_a_shuffled_copy(tmp_path):
    twice = np.concatenate([SEQUENCES, SEQUENCES[:, ::-1]])
    data = write_data(tmp_path / "d.npz", sequences=twice, scores=twice[..., 0])
    task = build_task(tiny(data).task)
    sets = [distinct_sequences(task, purpose) for purpose in ("training", "progress", "validation", "test")]
    assert len(set.union(*sets)) == sum(map(len, sets))
    assert [len(split) for split in sets] == pytest.approx([2250, 150, 300, 300], abs=50)


def test_a_window_holds_the_sequences_that_are_at_least_as_easy_as_its_lambda(tmp_path):
    def draw(data):
        return build_task(tiny(data).task).draw({"lambda": 0.5}, 999, seeded_generator(CPU, 0), "training")

    by_scores = write_data(tmp_path / "a.npz")
    by_order = write_data(
        tmp_path / "b.npz", scores=None, order=SCORES.argsort(1), difficulty=SCORES.astype("f8").std(1)
    )
    examples = draw(by_scores)
    assert (examples.targets[..., 0].diff() > 0).all()
    assert 0.5 <= examples.inputs[..., 0].std(1, correction=0).min() < 0.55
    assert torch.equal(draw(by_order).targets, examples.targets)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"scores": WITH_NAN}, "`scores` holds NaN or infinity in row 17"),
        ({"scores": SCORES[:, :3]}, r"`scores` has the shape \(3000, 3\), but needs \(3000, 4\)"),
        ({"sequences": SEQUENCES[0]}, r"has the shape \(4, 3\), but needs \(count, n, d\)"),
        ({"sequences": SEQUENCES[..., :2]}, r"but task\.dim is 3"),
        ({"sequences": None}, "has no array `sequences`, only scores"),
        ({"scores": None}, "neither `scores` nor `order`"),
        ({"scores": None, "order": SCORES.argsort(1)}, "needs `difficulty` or `scores`"),
        ({"order": SCORES.argsort(1) + 1}, "each index from 0 to 3 once"),
        ({"scores": SCORES.astype(object)}, "holds objects"),
        ({"scores": SCORES / 100}, "the window of λ = 1 has no training sequence"),
    ],
)
def test_wrong_data_is_refused_before_anything_is_written(tmp_path, arrays, cause):
    with pytest.raises(BadInput, match=cause):
        sortsweep.train(TINY, write_data(tmp_path / "d.npz", **arrays), runs=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_a_model_trained_on_one_file_can_be_scored_on_another(runs, tmp_path):
    # Without a `task` section, the length and the dimension come from the file.
    recipe = {key: value for key, value in TINY.items() if key != "task"}
    result = sortsweep.train(recipe, write_data(tmp_path / "d.npz") | {"curriculum.iterations": 20}, runs=runs)
    assert result["test"]["accuracy"] > 0.8
    assert sortsweep.evaluate(result["model"], data=tmp_path / "d.npz")["test"] == result["test"]

    write_data(tmp_path / "reversed.npz", scores=None, order=(-SCORES).argsort(1))
    assert sortsweep.evaluate(result["model"], data=tmp_path / "reversed.npz")["test"]["accuracy"] < 0.1

    write_data(tmp_path / "d.npz", scores=-SCORES)
    with pytest.raises(BadInput, match="has changed since the recipe was written"):
        sortsweep.train(runs / "trained/recipe/recipe.yaml", runs=runs)
