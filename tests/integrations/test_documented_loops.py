"""The plain loop of docs/using-a-schedule.md takes the schedule's rates and its dials."""

import pytest
import torch
from integrations.scripts import documented
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sortsweep import Schedule

CODE = {"factory": "missing.py:build"}
ADDITION = {
    "task": CODE | {"dials": {"digits": {"easy": 1, "target": 4}}},
    "model": CODE,
    "training": {"lr": 0.02, "batch_size": 5, "warmup": 0.5},
    "curriculum": {"dials": {"digits": [1, 2, 4]}, "steps": [4, 4, 8], "replay": 0.25},
}
ADDITION_DIGITS = [1, 1, 1, 1, 2, 2, 2, 1, 4, 4, 4, 1, 4, 4, 4, 2]


@pytest.fixture
def rates():
    """The rate that any optimiser has at each of its steps."""
    used = []
    with register_optimizer_step_pre_hook(lambda optimizer, *_: used.append(optimizer.param_groups[0]["lr"])):
        yield used


class DigitReader(nn.Module):
    """A classifier that notes the shape of each batch that it is trained on."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.EmbeddingBag(10, 10)
        self.shapes = []

    def forward(self, digits):
        self.shapes.append(tuple(digits.shape))
        return self.embedding(digits)


def draw(count, digits):
    inputs = torch.randint(10, (count, digits))
    return inputs, inputs.sum(dim=1) % 10


def test_a_plain_loop(rates):
    model = DigitReader()
    documented("train_in_a_loop")(model, draw, ADDITION)
    assert model.shapes == [(5, digits) for digits in ADDITION_DIGITS]
    assert rates == [step.lr for step in Schedule.load(ADDITION)]
