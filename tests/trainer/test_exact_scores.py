"""A score is that of the whole split, whatever the training settings."""

import math

import numpy as np
import pytest
import torch
from own_tasks import own_recipe
from sklearn import metrics as reference
from support import trained

from sortsweep.store.windows import WindowRecord
from sortsweep.trainer import prediction
from sortsweep.trainer.model import build_model
from sortsweep.trainer.scoring import Evaluator, detailed_test

TAGGING = """
class Task:
    def draw(self, count, generator, split, size):
        x = torch.randn(count, 5, 2)
        is_masked = torch.arange(5) > torch.randint(5, (count, 1))
        return x, (x.sum(2) + torch.randn(count, 5) > 1).long().masked_fill(is_masked, -100)
    def loss(self, p, t):
        return F.binary_cross_entropy_with_logits(p[t >= 0], t[t >= 0].float(), reduction="none")
    def metrics(self, p, t):
        p, t = p[t >= 0], t[t >= 0]
        hits = ((p > 0) & (t == 1)).sum().item()
        return {
            "accuracy": (p > 0) == t,
            "rmse": (p - t).square().mean().sqrt(),
            "val/f1": 2 * hits / ((p > 0).sum() + t.sum()).item(),
            "auc": np.mean(p[t == 1].numpy()[:, None] > p[t == 0].numpy()),
        }
def build():
    return nn.Sequential(nn.Linear(2, 1), nn.Flatten())
"""


def scored(recipe, **options):
    """Return the untrained model's validation scores, and scikit-learn's for the same predictions."""
    model = build_model(recipe).eval()
    evaluator = Evaluator(recipe, model, **options)
    examples = evaluator.task.scoring_set(recipe, "validation", {"size": 4})
    is_real = examples.targets >= 0
    logits = model(examples.inputs).detach()[is_real]
    labels = examples.targets[is_real]
    expected = {
        "loss": reference.log_loss(labels, logits.sigmoid()),
        "accuracy": reference.accuracy_score(labels, logits > 0),
        "rmse": reference.root_mean_squared_error(labels, logits),
        "val/f1": reference.f1_score(labels, logits > 0),
        "auc": reference.roc_auc_score(labels, logits),
    }
    return evaluator.validation().summary(), expected


@pytest.mark.parametrize(("batch_size", "chunk"), [(2, None), (16, None), (256, None), (16, 7)])
def test_scores_equal_scikit_learns(batch_size, chunk):
    evaluation = {"validation": 301, "batch_size": chunk}
    scores, expected = scored(own_recipe(TAGGING, training={"batch_size": batch_size}, evaluation=evaluation))
    assert scores == pytest.approx(expected, rel=1e-5)


def test_outputs_that_are_too_large_to_join_keep_tensors_exact_and_warn_of_plain_numbers(monkeypatch):
    monkeypatch.setattr(prediction, "MAX_JOINED_BYTES", 100)
    notes = []
    scores, expected = scored(own_recipe(TAGGING, evaluation={"validation": 300, "batch_size": 50}), note=notes.append)
    for name in ("loss", "accuracy"):
        assert scores[name] == pytest.approx(expected[name], rel=1e-5)
    assert scores["auc"] == pytest.approx(expected["auc"], rel=0.05)
    assert "approximate: rmse, val/f1, auc." in notes[0]


@pytest.mark.parametrize(
    ("width", "chunk", "sizes"), [(1, None, [2, 127, 2]), (1, 50, [50, 50, 31]), (64, None, [2, 64, 63, 2])]
)
def test_a_chunks_size_follows_the_evaluation_settings_and_the_outputs(monkeypatch, width, chunk, sizes):
    monkeypatch.setattr(prediction, "_MAX_CHUNK_BYTES", 64 * 64 * 4)
    recipe = own_recipe(TAGGING, evaluation={"validation": 131, "batch_size": chunk})
    examples = Evaluator(recipe, None).task.scoring_set(recipe, "validation", {"size": 4})
    model = prediction.ChunkedModel(recipe, lambda inputs: torch.ones(len(inputs), width), torch.device("cpu"))
    assert [piece.count for piece in model.each_chunk(examples)] == sizes


def test_a_metric_without_a_value_at_an_easy_window_is_no_failure():
    source = """
    class Task:
        def draw(self, count, generator, split, size):
            return torch.randn(count, 1), torch.full((count, 1), float(size))
        def loss(self, p, t):
            return (p - t).abs()
        def metrics(self, p, t):
            return {"state": 1 / (int(t[0]) - 2), "auc": float("nan") if t[0] == 1 else 0.5}
    build = lambda: nn.Linear(1, 1)
    """
    run = trained(own_recipe(source))
    assert list(run.results[0].window) == ["loss", "state"]
    assert list(run.results[1].metrics) == ["loss", "state", "auc", "parameters", "flops"]
    scores = WindowRecord.read(run.store, run.keys[1]).picture.scores
    np.testing.assert_equal(scores["auc"], [math.nan, math.nan, 0.5, 0.5])
    np.testing.assert_equal(scores["state"], [-1, math.nan, 1, 0.5])


def test_a_task_with_only_a_loss_has_no_accuracy():
    recipe = own_recipe(TAGGING.replace("def metrics", "def unused"))
    run = trained(recipe)
    tested = detailed_test(Evaluator(recipe, run.model.eval()), run.results[-1].dials)
    assert set(tested) == {"dials", "loss"}
    assert "accuracy" not in run.results[-1].metrics
