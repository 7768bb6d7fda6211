"""Two scorers to set beside the shipped recipes. Each orders the inputs by its scores when it is evaluated."""

from torch import Tensor, nn

from sortsweep.sorting.networks.stems_and_heads import Rank, standardise
from sortsweep.sorting.task import reorder


class Linear(Rank):
    """The task's own form: one linear score, with the rank head."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.transpose(0, 1), inputs)


def linear(length: int, dim: int) -> nn.Module:
    model = Linear(dim, length)
    model.score.bias = None  # standardising removes it, and adding it first would round the scores
    return model


class DiffSort(nn.Module):
    """An MLP scorer, trained through a differentiable sorting network (Petersen et al. 2021, 2022)."""

    def __init__(self, length: int, dim: int, hidden: int, steepness: float) -> None:
        from diffsort import DiffSortNet

        super().__init__()
        self.score = nn.Sequential(nn.Linear(dim, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        self.sorter = DiffSortNet("odd_even", length, steepness=steepness, distribution="cauchy")

    def forward(self, inputs: Tensor) -> Tensor:
        # Standardised as in the rank head: no one steepness suits raw scores over five decades of sigma.
        scores = standardise(self.score(inputs).squeeze(2).t()).t()
        if not self.training:
            return reorder(inputs, scores.argsort(dim=1, stable=True))
        return self.sorter(scores)[1].mT @ inputs
