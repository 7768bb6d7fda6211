import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import tiny

from sortsweep.config.schema import Recipe, Task
from sortsweep.tasks.scoring import Evaluator
from sortsweep.tasks.sorting import metrics
from sortsweep.tasks.sorting.maps import Maps, axes
from sortsweep.tasks.sorting.task import hidden_direction, reorder


def test_the_worked_example():
    targets, predictions = torch.tensor([[[0.0, 0], [1, 0], [2, 3]]]), torch.tensor([[[0.0, 0], [2, 3], [1, 0]]])
    assert metrics.sequence_error(predictions, targets).item() == pytest.approx(math.sqrt(20 / 6))
    assert metrics.weighted_error(predictions, targets).item() == pytest.approx(math.sqrt(20 / 8))
    assert metrics.accuracy(predictions, targets).item() == pytest.approx(1 / 3)


def test_both_losses_are_their_definitions():
    predictions, targets = torch.randn(2, 12, 5, 3, generator=torch.Generator().manual_seed(0))
    p, t = predictions[4:8], targets[4:8]
    expected = {
        "weighted": metrics.weighted_error(p, t).square().mean().sqrt(),
        "rmse": (p - t).square().mean().sqrt() / t.std(),
    }
    for loss, value in expected.items():
        scales = metrics.loss_scales(loss, targets, batch_size=4)[4:8]
        torch.testing.assert_close(metrics.squared_loss(p, t, scales).sqrt(), value)


def test_accuracy_tells_close_neighbours_apart():
    targets = (10 + 3e-5 * torch.arange(40.0)).view(1, 40, 1)
    assert metrics.accuracy(targets, targets).item() == 1


def oracle(recipe, dtype):
    u = torch.tensor(hidden_direction(recipe.task), dtype=dtype)
    return Evaluator(recipe, lambda inputs: reorder(inputs, (inputs.to(dtype) @ u).argsort(stable=True)))


def test_the_ceiling_and_the_floor():
    found, maps = oracle(Recipe(), torch.float64).target()
    assert found == {"accuracy": 1, "error": 0, "precision_limit": pytest.approx(5e-6), "precision_saturated": True}
    assert maps.accuracy.shape == (40, 40)
    assert 0.997 < oracle(Recipe(), torch.float32).test().summary()["accuracy"] < 1
    found, _ = Evaluator(Recipe(), lambda inputs: inputs.mean(1, keepdim=True).expand_as(inputs)).target()
    assert found["accuracy"] == pytest.approx(0.1)
    assert found["error"] == pytest.approx(1)
    assert found["precision_limit"] is None


def test_a_maps_rows_are_mu_and_its_columns_sigma():
    recipe = tiny({"task.dim": 1, "task.direction": [1], "task.mu": [0, 10], "evaluation.per_pixel": 8})

    def sorts_large_and_close(inputs):
        good = (inputs.mean(1, keepdim=True) > 5) & (inputs.std(1, keepdim=True) < 0.02)
        return torch.where(good, inputs.sort(1).values, inputs.sort(1, descending=True).values)

    maps = Evaluator(recipe, sorts_large_and_close).maps()
    assert maps.accuracy[25:, :15].mean() > 0.99
    assert maps.accuracy[:15].mean() < 0.01
    assert maps.accuracy[:, 28:].mean() < 0.01
    assert [maps.mu[0], maps.mu[-1], maps.sigma[0], maps.sigma[-1]] == [0, 10, 1e-4, 5]


def test_the_precision_limit_needs_every_larger_sigma():
    good = np.ones((40, 40))
    maps = Maps(*axes(Task()), good, good, good)
    for column, expected in ((7, maps.sigma[8] / 20), (39, None)):
        accuracy = np.where(np.arange(40) == column, 0.89, good)
        assert replace(maps, accuracy=accuracy).precision_limit() == (expected, False)


def test_validation_and_test_sets_are_apart_and_ignore_the_training_seed():
    def errors(overrides, which):
        return getattr(Evaluator(tiny(overrides), lambda inputs: inputs), which)().values["error"]

    assert torch.equal(errors({}, "validation"), errors({"seed": 5}, "validation"))
    assert not torch.equal(errors({}, "validation"), errors({}, "test"))
    assert not torch.equal(errors({}, "validation"), errors({"evaluation.seed": 5}, "validation"))
