"""A user's task for `benchmarks.step`: tell ten noisy clusters apart, from drawn examples or from a slow dataset."""

import time

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset


def examples(count: int, generator: torch.Generator, noise: float) -> tuple[Tensor, Tensor]:
    labels = torch.randint(10, (count,), generator=generator)
    return nn.functional.one_hot(labels, 64) + noise * torch.randn(count, 64, generator=generator), labels


class Clusters:
    loss = staticmethod(nn.functional.cross_entropy)

    def draw(self, count: int, generator: torch.Generator, split: str, noise: float) -> tuple[Tensor, Tensor]:
        return examples(count, generator, noise)


class SlowItems(TensorDataset):
    """Each item keeps a core busy for `seconds`, as decoding an image would."""

    def __init__(self, seconds: float) -> None:
        super().__init__(*examples(4096, torch.Generator(), noise=1))
        self.seconds = seconds

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        end = time.thread_time() + self.seconds
        while time.thread_time() < end:
            pass
        return super().__getitem__(index)


class SlowClusters:
    loss = staticmethod(nn.functional.cross_entropy)

    def __init__(self, seconds: float) -> None:
        self.train = self.validation = self.test = SlowItems(seconds)
        self.difficulty = torch.arange(len(self.train))


def mlp(width: int = 256) -> nn.Module:
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))


def wide_mlp() -> nn.Module:
    return mlp(1024)
