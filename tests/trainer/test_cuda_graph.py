"""Each test runs with a real CUDA graph where there is a GPU, and everywhere with a tape of the CPU's kernels."""

import gc
import weakref
from collections import defaultdict

import pytest
import torch
from support import ARCHITECTURES, ROOT, named, tiny, trained
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sortsweep.loop import Observer
from sortsweep.store.windows import MemoryStore
from sortsweep.trainer import cuda_graph, step
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import Runtime
from sortsweep.utils.process import without_garbage_collection


class Tape(TorchDispatchMode):
    """A stand-in for a CUDA graph. It repeats kernels on the same memory and arguments, and runs no other Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        result = function(*args, **kwargs or {})
        if not function.is_view:
            tensors = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))
            self.calls.append((function, *tensors))
        return result

    def replay(self):
        Tape.replays += 1
        for function, args, kwargs, result in self.calls:
            for fixed, fresh in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if fixed is not None and fixed.data_ptr() != fresh.data_ptr():
                    fixed.data.copy_(fresh)


def capture_on_tape(work):
    with Tape() as tape:
        outputs = work()
    return tape.replay, outputs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(cuda_graph, "capture", capture_on_tape)
    return torch.device(request.param)


def errors_and_notes(recipe, device, captured):
    """Train the recipe. Return the error after each window, and the notes for the user as one text."""
    notes = []
    observer = Observer()
    observer.note = notes.append
    results = CurriculumRun(recipe, Runtime(device, captured=captured), MemoryStore(), observer).run()
    return [result.metrics["error"] for result in results], "\n".join(notes)


def awkward(habit):
    # With `advance_at`, the model is also evaluated between its steps.
    adaptive = {"curriculum.advance_at": 1}
    return tiny(adaptive | {"model": {"factory": f"{ROOT / 'tests/awkward.py'}:build", "args": {"habit": habit}}})


OPTIMISERS = [
    {"training.optimizer": name, "training.weight_decay": 0.1, "training.keep_optimizer": True}
    for name in ("adam", "adamw", "soap", "muon", "torch.optim:RMSprop")
]


@pytest.mark.parametrize("change", [*ARCHITECTURES[::5], *OPTIMISERS], ids=named)
def test_replayed_training_equals_eager_training(device, change):
    replays_before = Tape.replays
    recipe = tiny(change)
    assert errors_and_notes(recipe, device, captured=True) == errors_and_notes(recipe, device, captured=False)
    if device.type == "cpu":
        assert Tape.replays - replays_before >= 24


@pytest.mark.parametrize("habit", ["dropout", "recurrent", "moving"])
def test_a_users_model_is_replayed(device, habit):
    recipe = awkward(habit)
    assert errors_and_notes(recipe, device, captured=True) == errors_and_notes(recipe, device, captured=False)


def test_a_model_that_reads_a_value_falls_back_to_eager_steps(device):
    errors, notes = errors_and_notes(awkward("branching"), device, captured=True)
    eager_errors, _ = errors_and_notes(awkward("branching"), device, captured=False)
    assert errors == eager_errors
    assert notes.count("runs eagerly") == 1
    assert "synchronizing" in notes


def test_a_model_that_a_graph_would_freeze_falls_back_to_eager_steps(device):
    _, notes = errors_and_notes(awkward("annealing"), device, captured=True)
    assert "a replay differs from an eager step" in notes


def test_an_eager_check_that_runs_out_of_memory_frees_the_graph_and_counts_once(device):
    total = torch.zeros(3, device=device)
    notes = []

    def add_noise(x):
        total.add_(x + torch.rand_like(x))
        # The check's eager call is the only one that gets the caller's own tensor while the graph is held.
        if x is ones and graphed.static_outputs:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [total.clone()]

    ones = torch.ones(3, device=device)
    graphed = cuda_graph.GraphedFunction(add_noise, state=lambda: [total], note=notes.append)
    torch.manual_seed(0)
    [result] = graphed(ones)
    torch.manual_seed(0)
    assert torch.equal(result, ones + torch.rand_like(ones))
    assert len(notes) == 1
    assert "more memory" in notes[0]


def test_a_functions_own_error_is_not_blamed_on_the_graph(device):
    notes = []
    graphed = cuda_graph.GraphedFunction(lambda x: [x.view(7)], state=lambda: [], note=notes.append)
    with pytest.raises(RuntimeError, match="invalid for input of size 3"):
        graphed(torch.ones(3, device=device))
    assert notes == []


def test_a_windows_graphs_and_optimiser_are_freed_without_the_collector(device, monkeypatch):
    built = []

    def remembering(build):
        def build_and_remember(*arguments, **options):
            result = build(*arguments, **options)
            built.append(weakref.ref(result))
            return result

        return build_and_remember

    # On its first use, torch imports modules whose reference cycles hold the frames of their callers.
    errors_and_notes(tiny(), device, captured=True)
    monkeypatch.setattr(step, "GraphedFunction", remembering(step.GraphedFunction))
    monkeypatch.setattr(step, "build_optimiser", remembering(step.build_optimiser))
    monkeypatch.setattr(gc, "collect", lambda: pytest.fail("a collection takes a fifth of a second"))
    with without_garbage_collection():
        errors_and_notes(tiny(), device, captured=True)
        assert [reference() for reference in built] == [None] * 9


def test_living_graphs_never_share_a_stream(monkeypatch):
    class Graph:
        pass

    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "Stream", object)
    monkeypatch.setattr(cuda_graph, "_idle_streams", defaultdict(list))
    graphs = [Graph(), Graph()]
    first_stream, second_stream = map(cuda_graph._stream_for, graphs)
    assert first_stream is not second_stream
    graphs[0] = Graph()
    assert cuda_graph._stream_for(graphs[0]) is first_stream
    assert cuda_graph._stream_for(Graph()) not in (first_stream, second_stream)


def test_weights_that_are_moved_keep_training(device):
    moved = trained(awkward("moving"), device=device.type).model
    plain = trained(awkward("plain"), device=device.type).model
    torch.testing.assert_close(moved.out.weight, plain.out.weight)


def test_an_rnn_keeps_training(device):
    def rnn_weight_after(iterations):
        curriculum = tiny({"curriculum.iterations": iterations}).curriculum
        recipe = awkward("recurrent").model_copy(update={"curriculum": curriculum})
        return trained(recipe, device=device.type).model.rnn.weight_hh_l0

    assert not torch.equal(rnn_weight_after([2, 2, 1]), rnn_weight_after([2, 2, 2]))
