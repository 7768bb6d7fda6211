"""`task.data`."""

import numpy as np
import pytest
import torch
from support import TINY, tiny

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.tasks.build import build_task
from sortsweep.tasks.seeding import CPU, seeded_generator

RNG = np.random.default_rng(0)
SEQUENCES = (np.geomspace(1e-3, 5, 3000)[:, None, None] * RNG.normal(size=(3000, 4, 3))).astype("f4")
SCORES = SEQUENCES[..., 0]
WITH_NAN = np.where(np.arange(3000)[:, None] == 17, np.nan, SCORES)


def saved(path, **arrays):
    np.savez_compressed(path, **{"sequences": SEQUENCES, "scores": SCORES} | arrays)
    with np.load(path, allow_pickle=True) as file:
        np.savez(path, **{name: file[name] for name in file if arrays.get(name, 0) is not None})
    return {"task.data": path}


def rows(task, purpose, lam=1e-9):
    return {frozenset(map(tuple, s.tolist())) for s in task.draw(lam, 20_000, seeded_generator(CPU, 0), purpose).inputs}


def test_no_sequence_is_in_two_sets_even_as_a_shuffled_copy(tmp_path):
    twice = np.concatenate([SEQUENCES, SEQUENCES[:, ::-1]])
    task = build_task(tiny(saved(tmp_path / "d.npz", sequences=twice, scores=twice[..., 0])).task)
    sets = [rows(task, purpose) for purpose in ("training", "progress", "validation", "test")]
    assert len(set.union(*sets)) == sum(map(len, sets))
    assert [len(found) for found in sets] == pytest.approx([2250, 150, 300, 300], abs=50)


def test_a_window_is_the_sequences_at_least_that_easy(tmp_path):
    by_scores = build_task(tiny(saved(tmp_path / "a.npz")).task)
    by_order = saved(tmp_path / "b.npz", scores=None, order=SCORES.argsort(1), difficulty=SCORES.astype("f8").std(1))
    examples = by_scores.draw(0.5, 999, seeded_generator(CPU, 0), "training")
    assert (examples.targets[..., 0].diff() > 0).all()
    assert 0.5 <= examples.inputs[..., 0].std(1, correction=0).min() < 0.55
    assert torch.equal(
        build_task(tiny(by_order).task).draw(0.5, 999, seeded_generator(CPU, 0), "training").targets, examples.targets
    )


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
def test_wrong_data_is_named_before_anything_is_written(tmp_path, arrays, cause):
    with pytest.raises(BadInput, match=cause):
        sortsweep.train(TINY, saved(tmp_path / "d.npz", **arrays), runs=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_training_on_a_file_and_scoring_on_another(runs, tmp_path):
    shapeless = {key: value for key, value in TINY.items() if key != "task"}
    result = sortsweep.train(shapeless, saved(tmp_path / "d.npz") | {"curriculum.iterations": 20}, runs=runs)
    assert result["test"]["accuracy"] > 0.8
    assert sortsweep.evaluate(result["model"], data=tmp_path / "d.npz")["test"] == result["test"]
    saved(tmp_path / "reversed.npz", scores=None, order=(-SCORES).argsort(1))
    assert sortsweep.evaluate(result["model"], data=tmp_path / "reversed.npz")["test"]["accuracy"] < 0.1
    saved(tmp_path / "d.npz", scores=-SCORES)
    with pytest.raises(BadInput, match="has changed since the recipe was written"):
        sortsweep.train(runs / "trained/recipe/recipe.yaml", runs=runs)
