"""The paper's equations 1 to 6. Predictions and targets are (b, n, d); results are (b,)."""

import torch
from torch import Tensor


def sequence_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """Equation 1."""
    return (predictions - targets).square().flatten(1).mean(1).sqrt()


def naive_error(targets: Tensor) -> Tensor:
    """The error of predicting each sequence's mean vector."""
    return sequence_error(targets.mean(1, keepdim=True), targets)


def _ratio(error: Tensor | float, baseline: Tensor) -> Tensor:
    """A sequence of equal vectors has no order to learn, and counts as 0."""
    return torch.where(baseline > 0, error / baseline, 0)


def weighted_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """Equation 2: 0 is perfect, 1 is no learning."""
    return _ratio(sequence_error(predictions, targets), naive_error(targets))


def root_mean_square(errors: Tensor, dim: int = -1) -> Tensor:
    """Equation 3."""
    return errors.square().mean(dim).sqrt()


def accuracy(predictions: Tensor, targets: Tensor) -> Tensor:
    """Equation 5: the share of positions whose nearest target vector is their own."""
    # From differences: the matrix-product shortcut cancels away the digits that tell neighbours apart.
    distances = torch.cdist(predictions, targets, compute_mode="donot_use_mm_for_euclid_dist")
    nearest = targets.gather(1, distances.argmin(2, keepdim=True).expand_as(targets))
    return (nearest == targets).all(2).double().mean(1)


def loss_scales(loss: str, targets: Tensor, batch_size: int) -> Tensor:
    """(b, 1, 1) factors c such that either loss is the root of `squared_loss` over a batch.

    They depend on the targets alone, so they are computed for many batches at once.
    """
    if loss == "weighted":
        baseline = naive_error(targets)
    else:
        baseline = targets.reshape(len(targets) // batch_size, -1).std(1).repeat_interleave(batch_size)
    values = batch_size * targets.shape[1] * targets.shape[2]
    return _ratio(values**-0.5, baseline).view(-1, 1, 1)


def squared_loss(predictions: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
    """A sum over sequences, so that a batch may be taken in parts."""
    residuals = ((predictions - targets) * scales).flatten()
    return residuals.dot(residuals)
