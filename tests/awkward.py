"""Models that do what users' models do, and a CUDA graph or a flat vector of weights may not expect."""

from torch import nn


class Awkward(nn.Module):
    def __init__(self, length, dim, habit):
        super().__init__()
        self.habit, self.calls = habit, 0
        self.rnn, self.norm, self.out = nn.GRU(dim, dim, batch_first=True), nn.BatchNorm1d(length), nn.Linear(dim, dim)

    def forward(self, x):
        return self.out(getattr(self, self.habit)(x))

    def plain(self, x):
        return x

    def dropout(self, x):
        return nn.functional.dropout(self.norm(x), 0.2, self.training)

    def recurrent(self, x):
        self.rnn.flatten_parameters()
        return self.rnn(x)[0]

    def moving(self, x):
        """What `flatten_parameters` does on CUDA alone."""
        self.out.weight.data = self.out.weight.data.clone()
        return x

    def branching(self, x):
        return x if x.sum() > 0 else -x

    def annealing(self, x):
        self.calls += self.training
        return x / (1 + self.calls)


def build(length, dim, habit):
    return Awkward(length, dim, habit)
