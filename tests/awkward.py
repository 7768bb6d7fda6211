"""A model with habits that users' models have, and that a CUDA graph or a flat vector of weights may not expect."""

from torch import nn


class Awkward(nn.Module):
    """`habit` names the method that the forward pass applies before its output layer."""

    def __init__(self, length, dim, habit):
        super().__init__()
        self.habit = habit
        self.calls = 0
        self.rnn = nn.GRU(dim, dim, batch_first=True)
        self.norm = nn.BatchNorm1d(length)
        self.out = nn.Linear(dim, dim)

    def forward(self, x):
        return self.out(getattr(self, self.habit)(x))

    def plain(self, x):
        return x

    def dropout(self, x):
        """Draw random numbers and update buffers."""
        return nn.functional.dropout(self.norm(x), 0.2, self.training)

    def recurrent(self, x):
        self.rnn.flatten_parameters()
        return self.rnn(x)[0]

    def moving(self, x):
        """Move a weight to new memory, as `flatten_parameters` does, though only on CUDA."""
        self.out.weight.data = self.out.weight.data.clone()
        return x

    def branching(self, x):
        """Branch on the data, which makes the host wait for the device."""
        return x if x.sum() > 0 else -x

    def annealing(self, x):
        """Depend on a Python counter, which the replay of a CUDA graph does not advance."""
        if self.training:
            self.calls += 1
        return x / (1 + self.calls)


def build(length, dim, habit):
    return Awkward(length, dim, habit)
