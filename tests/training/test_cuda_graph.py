"""Each test runs with a real CUDA graph where there is a GPU, and everywhere with a tape of the CPU's kernels."""

import pytest
import torch
from support import ARCHITECTURES, ROOT, Heard, named, tiny, trained
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sortsweep.store.windows import MemoryStore
from sortsweep.training import cuda_graph
from sortsweep.training.curriculum import CurriculumRun, Observer
from sortsweep.training.runtime import Runtime


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats kernels on the same memory with the same numbers, and runs none of our Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.calls.append((function, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    def replay(self):
        Tape.replays += 1
        for function, args, kwargs, result in self.calls:
            for fixed, fresh in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if fixed is not None and fixed.data_ptr() != fresh.data_ptr():
                    fixed.data.copy_(fresh)


def record(work):
    with Tape() as tape:
        outputs = work()
    return tape.replay, outputs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(cuda_graph, "record", record)
    return torch.device(request.param)


def errors(recipe, device, captured):
    """Of each window; and the notes."""
    heard, observer = Heard(), Observer()
    observer.note = heard.say
    results = CurriculumRun(recipe, Runtime(device, captured=captured), MemoryStore(), observer).run()
    return [result.metrics["error"] for result in results], heard.text


def awkward(habit):
    adaptive = {"curriculum.advance_at": 1}  # so that the model is also run between its steps
    return tiny(adaptive | {"model": {"factory": f"{ROOT / 'tests/awkward.py'}:build", "args": {"habit": habit}}})


OPTIMISERS = [
    {"training.optimizer": name, "training.weight_decay": 0.1, "training.keep_optimizer": True}
    for name in ("adam", "adamw", "soap", "muon", "torch.optim:RMSprop")
]


@pytest.mark.parametrize("change", [*ARCHITECTURES[::5], *OPTIMISERS], ids=named)
def test_replayed_training_equals_eager_training(device, change):
    before = Tape.replays
    assert errors(tiny(change), device, True) == errors(tiny(change), device, False)
    assert device.type == "cuda" or Tape.replays - before >= 24


@pytest.mark.parametrize("habit", ["dropout", "recurrent", "moving"])
def test_a_users_model_is_replayed(device, habit):
    assert errors(awkward(habit), device, True) == errors(awkward(habit), device, False)


def test_a_model_that_reads_a_value_goes_on_eagerly(device):
    found, notes = errors(awkward("branching"), device, True)
    assert found == errors(awkward("branching"), device, False)[0]
    assert notes.count("runs eagerly") == 1
    assert "synchronizing" in notes


def test_a_model_that_a_graph_would_freeze_goes_on_eagerly(device):
    assert "a replay differs from an eager step" in errors(awkward("annealing"), device, True)[1]


def test_weights_that_are_moved_keep_training(device):
    moved, plain = (trained(awkward(habit), device=device.type).model.out.weight for habit in ("moving", "plain"))
    torch.testing.assert_close(moved, plain)


def test_an_rnn_keeps_training(device):
    early, late = (
        trained(awkward("recurrent").model_copy(update={"curriculum": tiny(plan).curriculum}), device=device.type)
        for plan in ({"curriculum.iterations": [2, 2, 1]}, {})
    )
    assert not torch.equal(early.model.rnn.weight_hh_l0, late.model.rnn.weight_hh_l0)
