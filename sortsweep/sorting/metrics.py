"""The paper's errors, accuracy and losses, which are its equations 1 to 6.

Predictions and targets have the shape (b, n, d): b sequences of n vectors of dimension d. A metric returns one value
for each sequence, with the shape (b,).
"""

import torch
from torch import Tensor


def sequence_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the root mean square error of each sequence (equation 1)."""
    return (predictions - targets).square().flatten(1).mean(1).sqrt()


def naive_error(targets: Tensor) -> Tensor:
    """Return the error of predicting each sequence's mean vector at every position."""
    return sequence_error(targets.mean(1, keepdim=True), targets)


def _divide_or_zero(numerator: Tensor | float, baseline: Tensor) -> Tensor:
    """Divide by a baseline error. A sequence of equal vectors has a baseline of 0 and no order to learn, so gives 0."""
    return torch.where(baseline > 0, numerator / baseline, 0)


def weighted_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return each sequence's error relative to the naive error (equation 2). 0 is perfect, and 1 is no learning."""
    return _divide_or_zero(sequence_error(predictions, targets), naive_error(targets))


def root_mean_square(errors: Tensor, dim: int = -1) -> Tensor:
    """Combine the errors of many sequences into one (equation 3)."""
    return errors.square().mean(dim).sqrt()


def accuracy(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the fraction of positions at which the target nearest to the prediction is the right one (equation 5)."""
    # By default `cdist` may use a matrix product, whose cancellation loses the digits that tell neighbours apart.
    distances = torch.cdist(predictions, targets, compute_mode="donot_use_mm_for_euclid_dist")  # (b, n, n)
    nearest_index = distances.argmin(2, keepdim=True)  # (b, n, 1)
    nearest_target = targets.gather(1, nearest_index.expand_as(targets))  # (b, n, d)
    # Comparing vectors instead of indices counts either of two equal targets as right.
    is_right = (nearest_target == targets).all(2)  # (b, n)
    return is_right.double().mean(1)


def loss_scales(loss: str, targets: Tensor, batch_size: int) -> Tensor:
    """Return the (b, 1, 1) factors with which the root of `squared_loss` over a batch equals the named loss.

    The `weighted` loss divides each sequence's error by its naive error. The `rmse` loss divides all errors by the
    standard deviation of their batch's targets. Both depend only on the targets, so `targets` may hold many
    consecutive batches, whose factors are then computed at once.
    """
    if loss == "weighted":
        baseline = naive_error(targets)
    else:
        batches = targets.reshape(len(targets) // batch_size, -1)
        baseline = batches.std(1).repeat_interleave(batch_size)
    values_per_batch = batch_size * targets.shape[1] * targets.shape[2]
    return _divide_or_zero(values_per_batch**-0.5, baseline).view(-1, 1, 1)


def squared_loss(predictions: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
    """Return the sum of the squared, scaled residuals. As it is a sum, a large batch can be computed in parts."""
    residuals = ((predictions - targets) * scales).flatten()
    return residuals.dot(residuals)
