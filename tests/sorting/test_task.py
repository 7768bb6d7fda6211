"""The paper's sequences have the distribution that the paper describes."""

import math

import pytest
import torch

from sortsweep.sorting.schema import SortingTaskSection
from sortsweep.sorting.task import SequenceSampler, hidden_direction
from sortsweep.trainer.seeding import CPU, seeded_generator

TASK = SortingTaskSection(dtype="float64")
DIRECTION = torch.tensor(hidden_direction(TASK), dtype=torch.float64)


def ks_statistic(values, cdf):
    """Return the Kolmogorov-Smirnov statistic times the root of the sample size.

    If the values follow `cdf`, the result exceeds 1.95 once in a thousand samples.
    """
    count = values.numel()
    empirical = torch.arange(1, count + 1) / count
    expected = cdf(values.flatten().sort().values)
    return (expected - empirical).abs().max().item() * math.sqrt(count)


def draw_at(mu, sigma, count=5000, task=TASK):
    """Draw sequences that all have the same mu and sigma."""
    mus = torch.full((count,), mu, dtype=torch.float64)
    sigmas = torch.full((count,), sigma, dtype=torch.float64)
    return SequenceSampler(task).draw_at(mus, sigmas, seeded_generator(CPU, 0))


def test_mu_is_uniform_and_sigma_log_uniform():
    task = SortingTaskSection(length=2000, dim=1, direction=[1], sigma_max=0.1, dtype="float64")
    scores = SequenceSampler(task).draw_window(1e-4, 2000, seeded_generator(CPU, 0)).inputs[..., 0]
    assert ks_statistic(scores.mean(1), lambda mu: (mu + 10) / 20) < 1.95
    assert ks_statistic(scores.std(1), lambda sigma: (sigma / 1e-4).log() / math.log(1e3)) < 1.95


def test_scores_are_normal():
    scores = draw_at(3, 0.5).inputs @ DIRECTION
    assert ks_statistic((scores - 3) / 0.5, torch.special.ndtr) < 1.95


@pytest.mark.parametrize(("mu", "sigma"), [(10, 1e-4), (0.01, 1e-3)])
def test_the_noise_scales_with_the_score_and_is_orthogonal_to_the_direction(mu, sigma):
    vectors = draw_at(mu, sigma).inputs.flatten(0, 1)
    noise = vectors / (vectors @ DIRECTION)[:, None] - DIRECTION
    torch.testing.assert_close(noise.T.cov(), torch.eye(10) - DIRECTION.outer(DIRECTION), atol=0.03, rtol=0)
    assert noise.mean(0).abs().max() < 0.02


def test_labels_follow_the_vectors_as_stored():
    sequences = draw_at(10, 1e-5, task=SortingTaskSection())
    assert sequences.inputs.dtype == torch.float32
    assert ((sequences.targets.double() @ DIRECTION).diff() >= 0).all()
    assert (sequences.order.sort().values == torch.arange(10)).all()


def test_the_direction_is_a_unit_vector_from_a_seed_or_as_given():
    assert DIRECTION.norm().item() == pytest.approx(1)
    assert hidden_direction(SortingTaskSection(direction=1)) != DIRECTION.tolist()
    assert hidden_direction(SortingTaskSection(dim=2, direction=[3, 4])) == [0.6, 0.8]
