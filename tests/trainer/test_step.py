"""A training step, its data and its runtime."""

import itertools
import math

import pytest
import torch
from support import ARCHITECTURES, named, tiny
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.textbook import weighted_loss
from sortsweep.sorting.data import WindowData
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.trainer.model import build_model
from sortsweep.trainer.runtime import Runtime, choose_runtime, should_compile
from sortsweep.trainer.seeding import CPU
from sortsweep.trainer.step import Stepper


@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize("micro_batch", [16, 5])
def test_steps_equal_torchs_adam_and_clipping(clip, micro_batch):
    recipe = tiny({"task.dtype": "float64", "model.head": "vectors", "training.clip": clip})
    stepper = Stepper(build_model(recipe), recipe, Runtime(CPU))
    stepper.micro_batch_size = micro_batch
    model = build_model(recipe)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, eps=1e-8)
    for step, batch in enumerate(itertools.islice(WindowData(recipe, 1, 1, CPU).batches(), 5)):
        optimiser.zero_grad()
        loss = weighted_loss(model(batch.inputs), batch.targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip or math.inf)
        optimiser.step()
        torch.testing.assert_close(stepper(batch, 0.01, step), loss.detach(), rtol=1e-5, atol=0)
    torch.testing.assert_close([*stepper.model.parameters()], [*model.parameters()], atol=1e-5, rtol=0)


class DeviceRecorder(TorchDispatchMode):
    """Records the device of every tensor, other than a scalar, that an operation takes or returns."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen |= {x.device.type for x in tree_leaves([args, result]) if isinstance(x, torch.Tensor) and x.ndim}
        return result


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=named)
@pytest.mark.parametrize(("reuse", "loss", "optimizer"), [(False, "weighted", "soap"), (True, "rmse", "adam")])
def test_no_step_touches_the_cpu_or_waits_for_the_device(architecture, reuse, loss, optimizer):
    """A tensor on the meta device has no values, so reading one, which is a sync, raises."""
    training = {"training.reuse_data": reuse, "training.loss": loss, "training.optimizer": optimizer}
    recipe = tiny(architecture | training)
    meta = torch.device("meta")
    stepper = Stepper(build_model(recipe).to(meta), recipe, Runtime(meta))
    data = WindowData(recipe, 1, 1, meta)
    data.chunk_steps = 1
    data.chunk_size = data.batch_size
    with DeviceRecorder() as devices:
        for step, batch in enumerate(itertools.islice(data.batches(), 2)):
            stepper(batch, 0.01, step)
    assert devices.seen == {"meta"}


@pytest.mark.parametrize("reuse", [False, True])
def test_any_step_of_the_data_can_be_reached_directly(reuse):
    recipe = tiny({"training.reuse_data": reuse, "training.batch_size": 3000, "training.sequences": 13_000})
    data = WindowData(recipe, 1, 1, CPU)
    for start, batch in enumerate(itertools.islice(data.batches(), 12)):
        torch.testing.assert_close(next(data.batches(start)), batch, rtol=0, atol=0)


@pytest.mark.parametrize(("reuse", "distinct"), [(False, 192), (True, 64)])
def test_reused_data_is_one_fixed_set(reuse, distinct):
    batches = itertools.islice(WindowData(tiny({"training.reuse_data": reuse}), 1, 1, CPU).batches(), 12)
    assert len(torch.cat([batch.inputs for batch in batches]).unique(dim=0)) == distinct


def test_training_runs_at_full_precision_and_gives_settings_back(request):
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    with torch.autocast("cpu"), Runtime(CPU).active():
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert torch.backends.cudnn.rnn.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_auto_compiles_only_long_runs_on_a_gpu():
    assert choose_runtime(tiny(), "cpu") == Runtime(CPU, threads=1, compiled=False)
    assert not choose_runtime(SortingRecipe(), "cpu").compiled
    assert should_compile(SortingRecipe(), torch.device("cuda"))
    assert not should_compile(tiny(), torch.device("cuda"))
    assert choose_runtime(tiny({"training.compile": True}), "cpu").compiled


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, {"model.stem": "mlp", "model.head": "vectors", "model.norm": "post"}])
def test_a_compiled_step_agrees_with_an_eager_one(model):
    recipe = tiny({"task.dtype": "float64"} | model)
    eager = Stepper(build_model(recipe), recipe, Runtime(CPU))
    compiled = Stepper(build_model(recipe), recipe, Runtime(CPU, compiled=True))
    for step, batch in enumerate(itertools.islice(WindowData(recipe, 1, 1, CPU).batches(), 3)):
        torch.testing.assert_close(eager(batch, 0.01, step), compiled(batch, 0.01, step))
