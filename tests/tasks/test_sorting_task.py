import math

import pytest
import torch

from sortsweep.config.schema import Task
from sortsweep.tasks.seeding import CPU, seeded_generator
from sortsweep.tasks.sorting.task import SequenceSampler, hidden_direction

TASK = Task(dtype="float64")
U = torch.tensor(hidden_direction(TASK), dtype=torch.float64)


def distance(values, cdf):
    """Kolmogorov and Smirnov's, times the root of the count: above 1.95 once in a thousand draws."""
    ranks = torch.arange(1, values.numel() + 1) / values.numel()
    return (cdf(values.flatten().sort().values) - ranks).abs().max().item() * math.sqrt(values.numel())


def at(mu, sigma, count=5000, task=TASK):
    mu, sigma = (torch.full((count,), value, dtype=torch.float64) for value in (mu, sigma))
    return SequenceSampler(task).at(mu, sigma, seeded_generator(CPU, 0))


def test_mu_is_uniform_and_sigma_log_uniform():
    task = Task(length=2000, dim=1, direction=[1], sigma_max=0.1, dtype="float64")
    scores = SequenceSampler(task).window(1e-4, 2000, seeded_generator(CPU, 0)).inputs[..., 0]
    assert distance(scores.mean(1), lambda mu: (mu + 10) / 20) < 1.95
    assert distance(scores.std(1), lambda sigma: (sigma / 1e-4).log() / math.log(1e3)) < 1.95


def test_scores_are_normal():
    assert distance((at(3, 0.5).inputs @ U - 3) / 0.5, torch.special.ndtr) < 1.95


@pytest.mark.parametrize(("mu", "sigma"), [(10, 1e-4), (0.01, 1e-3)])
def test_the_noise_scales_with_the_score_and_is_orthogonal_to_the_direction(mu, sigma):
    vectors = at(mu, sigma).inputs.flatten(0, 1)
    z = vectors / (vectors @ U)[:, None] - U
    torch.testing.assert_close(z.T.cov(), torch.eye(10) - U.outer(U), atol=0.03, rtol=0)
    assert z.mean(0).abs().max() < 0.02


def test_labels_follow_the_vectors_as_stored():
    sequences = at(10, 1e-5, task=Task())
    assert sequences.inputs.dtype == torch.float32
    assert ((sequences.targets.double() @ U).diff() >= 0).all()
    assert (sequences.order.sort().values == torch.arange(10)).all()


def test_the_direction_is_a_unit_vector_from_a_seed_or_as_given():
    assert U.norm().item() == pytest.approx(1)
    assert hidden_direction(Task(direction=1)) != U.tolist()
    assert hidden_direction(Task(dim=2, direction=[3, 4])) == [0.6, 0.8]
