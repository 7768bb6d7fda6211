"""Averaging a task's metrics over a set of examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from sortsweep.results import Scores
from sortsweep.trainer.task import Task


@dataclass(frozen=True)
class SetScores:
    """A model's scores on one set of examples."""

    averages: dict[str, float]
    values: dict[str, Tensor]
    """The metrics that have a value for each example, as float64 tensors on the CPU."""

    def summary(self) -> Scores:
        """Return the score of the whole set in each metric."""
        return cast(Scores, dict(self.averages))


@dataclass(frozen=True)
class _Piece:
    """What is kept of one metric on one piece of a set."""

    means: Tensor
    """The mean of each example, or a single mean if the metric has no row for each example."""
    weight: int
    """The number of values that each of `means` stands for."""
    is_per_example: bool

    @classmethod
    def of(cls, value: Tensor, count: int, number_weight: int) -> "_Piece":
        value = value.double()
        if value.ndim == 0:
            return cls(value[None], weight=number_weight, is_per_example=False)
        if len(value) == count and value.numel() > 0:
            means = value.reshape(count, -1).mean(1)
            return cls(means, weight=value.numel() // count, is_per_example=True)
        return cls(value.mean()[None], weight=value.numel(), is_per_example=False)


class Averager:
    """Collects a task's scores on the pieces of a set. A tensor's mean comes out as if the set were in one piece."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.pieces: dict[str, list[_Piece]] = {}

    def add(self, scores: dict[str, Tensor], count: int, number_weight: int) -> None:
        """Add the scores of the next `count` examples. A plain number among them has the weight `number_weight`."""
        for name, value in scores.items():
            self.pieces.setdefault(name, []).append(_Piece.of(value, count, number_weight))

    def result(self) -> SetScores:
        averages = {}
        values = {}
        for name, pieces in self.pieces.items():
            means = torch.cat([piece.means for piece in pieces]).cpu()
            if all(piece.is_per_example for piece in pieces):
                values[name] = means
            if name in self.task.map_metrics:
                continue
            if name in self.task.rms_metrics:
                averages[name] = _mean(means.square(), pieces).sqrt().item()
            else:
                averages[name] = _mean(means, pieces).item()
        return SetScores(averages, values)


def _mean(means: Tensor, pieces: Sequence[_Piece]) -> Tensor:
    if len({piece.weight for piece in pieces}) == 1:
        return means.mean(-1)
    weights = torch.cat([means.new_full((len(piece.means),), piece.weight) for piece in pieces])
    # A piece without any value, such as one in which every token is masked, has the mean NaN.
    return torch.where(weights > 0, means * weights, 0).sum() / weights.sum()
