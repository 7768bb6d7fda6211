"""The paper's metrics and losses, the maps, and the fixed sets on which models are scored."""

import math

import numpy as np
import pytest
import torch
from support import tiny

from sortsweep.sorting import metrics
from sortsweep.sorting.maps import axes, precision_limit
from sortsweep.sorting.schema import SortingRecipe, SortingTaskSection
from sortsweep.sorting.task import hidden_direction, reorder
from sortsweep.store.picture import Picture
from sortsweep.trainer.scoring import Evaluator


def test_the_metrics_match_a_worked_example():
    targets = torch.tensor([[[0.0, 0], [1, 0], [2, 3]]])
    predictions = torch.tensor([[[0.0, 0], [2, 3], [1, 0]]])
    assert metrics.sequence_error(predictions, targets).item() == pytest.approx(math.sqrt(20 / 6))
    assert metrics.weighted_error(predictions, targets).item() == pytest.approx(math.sqrt(20 / 8))
    assert metrics.accuracy(predictions, targets).item() == pytest.approx(1 / 3)


def test_both_losses_equal_their_definitions():
    all_predictions, all_targets = torch.randn(2, 12, 5, 3, generator=torch.Generator().manual_seed(0))
    # The scales are computed for three batches at once, and the middle batch is checked.
    batch = slice(4, 8)
    predictions = all_predictions[batch]
    targets = all_targets[batch]
    expected = {
        "weighted": metrics.weighted_error(predictions, targets).square().mean().sqrt(),
        "rmse": (predictions - targets).square().mean().sqrt() / targets.std(),
    }
    for loss, value in expected.items():
        scales = metrics.loss_scales(loss, all_targets, batch_size=4)[batch]
        torch.testing.assert_close(metrics.squared_loss(predictions, targets, scales).sqrt(), value)


def test_accuracy_tells_close_neighbours_apart():
    targets = (10 + 3e-5 * torch.arange(40.0)).view(1, 40, 1)
    assert metrics.accuracy(targets, targets).item() == 1


def oracle(recipe, dtype):
    """Return an evaluator of a predictor that knows the hidden direction, and projects on it in `dtype`."""
    direction = torch.tensor(hidden_direction(recipe.task), dtype=dtype)
    return Evaluator(recipe, lambda inputs: reorder(inputs, (inputs.to(dtype) @ direction).argsort(stable=True)))


def test_an_oracle_scores_perfectly_and_the_mean_vector_scores_chance():
    scores, maps = oracle(SortingRecipe(), torch.float64).target()
    assert scores == {"accuracy": 1, "error": 0, "precision_limit": pytest.approx(5e-6), "precision_saturated": True}
    assert maps.scores["accuracy"].shape == (40, 40)
    assert 0.997 < oracle(SortingRecipe(), torch.float32).test().summary()["accuracy"] < 1

    scores, _ = Evaluator(SortingRecipe(), lambda inputs: inputs.mean(1, keepdim=True).expand_as(inputs)).target()
    assert scores["accuracy"] == pytest.approx(0.1)
    assert scores["error"] == pytest.approx(1)
    assert scores["precision_limit"] is None


def test_a_maps_rows_are_mu_and_its_columns_sigma():
    recipe = tiny({"task.dim": 1, "task.direction": [1], "task.mu": [0, 10], "evaluation.per_pixel": 8})

    def sorts_large_and_close(inputs):
        good = (inputs.mean(1, keepdim=True) > 5) & (inputs.std(1, keepdim=True) < 0.02)
        return torch.where(good, inputs.sort(1).values, inputs.sort(1, descending=True).values)

    _, maps = Evaluator(recipe, sorts_large_and_close).target()
    assert maps.scores["accuracy"][25:, :15].mean() > 0.99
    assert maps.scores["accuracy"][:15].mean() < 0.01
    assert maps.scores["accuracy"][:, 28:].mean() < 0.01
    assert [*maps.axes["mu"][[0, -1]], *maps.axes["sigma"][[0, -1]]] == [0, 10, 1e-4, 5]


def test_the_precision_limit_needs_every_larger_sigma():
    ones = np.ones((40, 40))
    mu, sigma = axes(SortingTaskSection())
    for column, expected in ((7, sigma[8] / 20), (39, None)):
        accuracy = np.where(np.arange(40) == column, 0.89, ones)
        assert precision_limit(Picture({"mu": mu, "sigma": sigma}, {"accuracy": accuracy})) == (expected, False)


def test_validation_and_test_sets_are_apart_and_ignore_the_training_seed():
    def errors(overrides, purpose):
        evaluator = Evaluator(tiny(overrides), lambda inputs: inputs)
        scores = evaluator.validation() if purpose == "validation" else evaluator.test()
        return scores.values["error"]

    assert torch.equal(errors({}, "validation"), errors({"seed": 5}, "validation"))
    assert not torch.equal(errors({}, "validation"), errors({}, "test"))
    assert not torch.equal(errors({}, "validation"), errors({"evaluation.seed": 5}, "validation"))
