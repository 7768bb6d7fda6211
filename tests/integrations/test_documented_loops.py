"""The examples of docs/using-a-schedule.md take the schedule's rates, and its dials or its batches."""

import re

import pytest
import torch
from support import ROOT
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
PACED = ADDITION | {
    "task": CODE | {"dials": {"share": {"easy": 0.25, "target": 1}}},
    "curriculum": {"dials": {"share": [0.25, 0.5, 1]}, "steps": [4, 4, 8]},
}


def documented(name):
    """Return the function of this name from the page's code."""
    page = (ROOT / "docs/using-a-schedule.md").read_text()
    [code] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if f"def {name}(" in block]
    namespace = {}
    exec(code, namespace)
    return namespace[name]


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


@pytest.mark.slow
def test_lightning(rates, tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)
    model = DigitReader()
    documented("train_with_lightning")(model, draw, ADDITION)
    assert model.shapes == [(5, digits) for digits in ADDITION_DIGITS]
    assert rates == [step.lr for step in Schedule.load(ADDITION)]


@pytest.mark.slow
def test_hugging_face_trainer(rates, tmp_path):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        vocab_size=40, n_positions=4, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    # An example's tokens are its index, so the model's inputs show which examples it got.
    dataset = [{"input_ids": [index] * 4, "labels": [index] * 4} for index in range(40)]
    difficulty = [-index for index in range(40)]
    batches = []
    model.transformer.wte.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0][:, 0].tolist()))

    documented("train_with_trainer")(model, dataset, difficulty, tmp_path, PACED)

    schedule = Schedule.load(PACED)
    assert rates == [step.lr for step in schedule]
    assert batches == torch.tensor(list(schedule.sampler(difficulty))).view(16, 5).tolist()
    assert {index for batch in batches[:4] for index in batch} == set(range(30, 40))
    assert {index for batch in batches[8:] for index in batch} == set(range(40))
