"""What the optimisers do differently on a GPU, run on a CPU: padding the flat vector, and SOAP's batched QR."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tiny
from torch import nn

from sortsweep.sorting.data import WindowData
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.trainer.model import build_model
from sortsweep.trainer.optimisers import build_optimiser, layout
from sortsweep.trainer.optimisers.qr import batched_householder
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.seeding import CPU
from sortsweep.trainer.step import Stepper


@pytest.fixture
def pad(monkeypatch):
    """Return a function after whose call a CPU pads as a GPU does."""
    return lambda: monkeypatch.setitem(layout.ALIGNMENT_BYTES, "cpu", layout.ALIGNMENT_BYTES["cuda"])


def test_padding_aligns_every_parameter_of_the_papers_model_under_soap(pad):
    def unaligned_count():
        optimiser = build_optimiser(build_model(SortingRecipe()), tiny({"training.optimizer": "soap"}).training)
        return sum(parameter.data_ptr() % 16 != 0 for parameter in optimiser.parameters)

    assert unaligned_count() == 117
    pad()
    assert unaligned_count() == 0


@pytest.mark.parametrize("name", ["adamw", "soap", "muon", "torch.optim:RMSprop"])
def test_padding_changes_neither_the_updates_nor_the_stored_state(pad, name):
    training = tiny({"training.optimizer": name, "training.weight_decay": 0.1}).training

    def train(state=None):
        torch.manual_seed(0)
        # Two weights have the same shape and an odd size, so a stack of SOAP has gaps within it.
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Conv1d(3, 3, 3)).double()
        optimiser = build_optimiser(model, training)
        if state:
            optimiser.restore(state)
        for step in range(1 if state else 0, 12):
            gradient = optimiser.layout.flatten([torch.randn_like(parameter) for parameter in optimiser.parameters])
            optimiser.step(lambda gradient=gradient: (torch.zeros(()), gradient), lr=0.01, step=step)
        return optimiser

    packed = train()
    packed_resumed = train(packed.state())
    pad()
    for expected, padded in [(packed, train()), (packed_resumed, train(packed.state()))]:
        assert len(padded.weights) > len(expected.weights)
        assert padded.weights.count_nonzero() == len(expected.weights)
        torch.testing.assert_close(padded.parameters, expected.parameters)
        assert padded.state().keys() == expected.state().keys()
        for key, array in padded.state().items():
            torch.testing.assert_close(array.copy(), expected.state()[key].copy())


def test_padding_changes_no_step(pad):
    def losses():
        recipe = tiny({"task.dtype": "float64", "model.head": "vectors"})
        stepper = Stepper(build_model(recipe), recipe, Runtime(CPU))
        batches = itertools.islice(WindowData(recipe, 1, 1, CPU).batches(), 4)
        return [stepper(batch, 0.01, step) for step, batch in enumerate(batches)]

    packed_losses = losses()
    pad()
    torch.testing.assert_close(losses(), packed_losses)


@settings(max_examples=30)
@given(side=st.integers(1, 40), rank=st.integers(0, 40), exponent=st.integers(-12, 6), seed=st.integers(0, 99))
def test_the_batched_qr_equals_torchs(side, rank, exponent, seed):
    """A gradient's covariance can have any scale, and a low rank."""
    factors = torch.randn(3, side, rank, generator=torch.Generator().manual_seed(seed))
    matrices = factors @ factors.mT * 10.0**exponent
    with Runtime(CPU).active():
        torch.testing.assert_close(batched_householder(matrices), torch.linalg.qr(matrices).Q, atol=1e-5, rtol=0)


def test_the_batched_qr_lets_a_divergence_through():
    assert batched_householder(torch.full((2, 3, 3), torch.nan)).isnan().any()
