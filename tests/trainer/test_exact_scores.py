"""A score is that of the whole split, whatever the training settings."""

import math

import numpy as np
import pytest
import torch
from own_tasks import SHARE, own_recipe
from sklearn import metrics as reference
from support import trained

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import check_code
from sortsweep.store.windows import WindowRecord
from sortsweep.trainer import prediction
from sortsweep.trainer.model import build_model
from sortsweep.trainer.saved import save_model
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


def scored(recipe):
    """Return the untrained model's validation scores, and scikit-learn's for the same predictions."""
    model = build_model(recipe).eval()
    evaluator = Evaluator(recipe, model)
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


def test_outputs_that_are_too_large_to_join_keep_tensors_exact_and_refuse_plain_numbers(monkeypatch):
    monkeypatch.setattr(prediction, "MAX_JOINED_BYTES", 100)
    evaluation = {"validation": 300, "batch_size": 50}
    with pytest.raises(BadInput, match=r"over chunks: rmse, val/f1, auc\. Return a tensor"):
        scored(own_recipe(TAGGING, evaluation=evaluation))

    only_tensors = TAGGING.replace("        return {", '        return {"accuracy": (p > 0) == t}\n        {')
    # A mean over the labelled tokens is the one plain number whose weight is known.
    for source in (only_tensors, only_tensors.replace(', reduction="none"', "")):
        scores, expected = scored(own_recipe(source, evaluation=evaluation))
        assert scores == pytest.approx({name: expected[name] for name in ("loss", "accuracy")}, rel=1e-5)


LANGUAGE = """
class Task:
    def draw(self, count, generator, split, size):
        tokens = torch.randint(11, (count, 12))
        is_padding = torch.arange(12) >= torch.randint(2, 13, (count, 1))
        return {"input_ids": tokens, "labels": tokens.masked_fill(is_padding, -100)}, tokens
    def forward(self, model, inputs):
        return model(**inputs)
    def loss(self, p, t):
        return p["loss"]
class Net(nn.Embedding):
    def forward(self, input_ids, labels):
        logits = super().forward(input_ids)
        return {"logits": logits, "loss": LOSS}
build = lambda: Net(11, 11)
"""
OWN_LOSSES = {
    "by token": "F.cross_entropy(logits.mT, labels)",
    "by next token": "F.cross_entropy(logits[:, :-1].mT, labels[:, 1:])",
    "by example": "F.cross_entropy(logits.mT, labels, reduction='none').sum(1).mean()",
    "no mean": "F.cross_entropy(logits.mT, labels, reduction='sum')",
}


def assert_loss_is_that_of_one_call(recipe):
    model = build_model(recipe).eval()
    evaluator = Evaluator(recipe, model)
    inputs = evaluator.task.scoring_set(recipe, "validation", {"size": 4}).inputs
    assert evaluator.validation().averages["loss"] == pytest.approx(model(**inputs)["loss"].item(), rel=1e-6)


@pytest.mark.parametrize("room", [100, 2**30])
@pytest.mark.parametrize("loss", OWN_LOSSES)
def test_a_loss_that_the_model_computes_is_that_of_the_whole_split(monkeypatch, loss, room):
    monkeypatch.setattr(prediction, "MAX_JOINED_BYTES", room)
    source = LANGUAGE.replace("LOSS", OWN_LOSSES[loss])
    assert_loss_is_that_of_one_call(own_recipe(source, evaluation={"validation": 300}))


def test_a_loss_that_is_no_mean_is_refused_if_the_split_must_be_scored_in_chunks():
    recipe = own_recipe(LANGUAGE.replace("LOSS", OWN_LOSSES["no mean"]), evaluation={"batch_size": 7})
    with pytest.raises(BadInput, match=r"Remove evaluation\.batch_size"):
        check_code([recipe])


@pytest.mark.slow
def test_so_is_the_loss_of_a_hugging_face_model():
    source = f"""{LANGUAGE}
from transformers import LlamaConfig, LlamaForCausalLM
sizes = dict(vocab_size=11, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
build = lambda: LlamaForCausalLM(LlamaConfig(**sizes))
"""
    assert_loss_is_that_of_one_call(own_recipe(source, evaluation={"validation": 300, "batch_size": 7}))


@pytest.mark.parametrize(("chunk", "lowest"), [(None, 1), (50, 0.99)])
def test_a_model_that_mixes_rows_is_not_scored_on_chunks_of_one_class(chunk, lowest):
    source = """
    class Task:
        labels = (torch.arange(600) >= 300).float()[:, None]
        train = validation = test = torch.utils.data.TensorDataset(10 * labels + torch.rand(600, 1), labels)
        difficulty = range(600)
        def loss(self, p, t):
            return F.binary_cross_entropy_with_logits(p, t)
        def metrics(self, p, t):
            return {"accuracy": (p > 0) == t}
    build = lambda: nn.BatchNorm1d(1, track_running_stats=False)
    """
    recipe = own_recipe(source, SHARE, evaluation={"batch_size": chunk})
    assert Evaluator(recipe, build_model(recipe).eval()).validation().averages["accuracy"] >= lowest


OWN_GENERATOR = """
class Task:
    def __init__(self):
        self.rng = np.random.default_rng(0)
    def draw(self, count, generator, split, size):
        x = RNG.normal(size=(count, 1))
        return x, size * x
    def loss(self, p, t):
        return (p - t).square()
build = lambda: nn.Linear(1, 1)
"""


def test_a_task_whose_scoring_data_never_repeats_is_refused_and_the_remedy_works(tmp_path):
    with pytest.raises(BadInput, match=r"other validation examples each time.*default_rng\(generator.initial_seed"):
        check_code([own_recipe(OWN_GENERATOR.replace("RNG", "self.rng"))])

    recipe = own_recipe(OWN_GENERATOR.replace("RNG", "np.random.default_rng(generator.initial_seed())"))
    check_code([recipe])
    run = trained(recipe)
    save_model(tmp_path / "model", run.model, recipe)
    whole = sortsweep.evaluate(tmp_path / "model", allow_factory=True)
    chunked = sortsweep.evaluate(tmp_path / "model", {"evaluation.batch_size": 7}, allow_factory=True)
    assert whole["metrics"] == run.results[-1].metrics
    assert chunked["test"] == pytest.approx(whole["test"], rel=1e-6)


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
