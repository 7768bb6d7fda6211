"""Training a curriculum: sharing, resuming, damaged windows, compiling and advancing early."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ARCHITECTURES, ROOT, fresh_metrics, named, tiny, trained

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe
from sortsweep.loop import Diverged, Observer, Paused
from sortsweep.store.windows import MemoryStore
from sortsweep.trainer import curriculum, step

DROPOUT = (
    "from torch import nn\ndef build(n, d):\n    return nn.Sequential(nn.Linear(d, d), nn.Dropout(), nn.BatchNorm1d(n))"
)
KEPT = {"training.keep_optimizer": True, "training.lr_schedule": "hold", "model.body": "cnn"}
OPTIMISERS = [
    KEPT | {"training.optimizer": name}
    for name in ("adamw", "soap", "muon", "torch.optim:RMSprop", "pytorch_optimizer:SOAP")
] + [KEPT | {"training.optimizer": "torch.optim:LBFGS", "training.optimizer_args": {"max_iter": 2}}]


def assert_same(run, other):
    """Assert that two runs have identical scores and weights."""
    assert [result.metrics for result in run.results] == [result.metrics for result in other.results]
    torch.testing.assert_close(run.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


def reused(run):
    return [result.reused for result in run.results]


def test_the_curriculum_teaches_the_papers_task_and_its_control_does_not():
    recipe, _ = load_recipe(ROOT / "recipes/quick.yaml", {"curriculum.control": False})
    control, _ = load_recipe(ROOT / "recipes/quick.yaml", {"curriculum.control": True})
    assert fresh_metrics(recipe)["accuracy"] > 0.95
    assert fresh_metrics(control)["accuracy"] < 0.5


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=named)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_shared_prefix_gives_the_result_of_training_from_scratch(architecture, dtype):
    store = MemoryStore()
    base = architecture | {"task.dtype": dtype, "curriculum.lambdas": [1, 1e-4]}
    trained(tiny(base), store, owner="first")
    other = tiny(base | {"curriculum.iterations": [2, 3]})
    second = trained(other, store, owner="second")
    assert reused(second) == [True, False]
    assert_same(second, trained(other))


@pytest.mark.parametrize("optimiser", OPTIMISERS, ids=named)
def test_a_kept_optimiser_is_shared_with_its_window(optimiser):
    store = MemoryStore()
    other = tiny(optimiser | {"curriculum.iterations": [2, 2, 3]})
    trained(tiny(optimiser), store, owner="first")
    second = trained(other, store, owner="second")
    assert reused(second) == [True, True, False]
    assert_same(second, trained(other))
    restarted = trained(tiny(optimiser | {"curriculum.iterations": [2, 2, 3], "training.keep_optimizer": False}))
    pairs = zip(second.results, restarted.results, strict=True)
    assert [kept.metrics == fresh.metrics for kept, fresh in pairs] == [True, False, False]


def test_sharing_can_be_turned_off():
    store = MemoryStore()
    first = trained(tiny(), store, owner="first")
    assert reused(trained(tiny(), store, owner="second")) == [True] * 3
    alone = trained(tiny(), store, owner="third", salt="third")
    assert reused(alone) == [False] * 3
    assert_same(first, alone)


class StepRecorder(Observer):
    """Records heartbeats and notes. At the step `stop_at`, it raises `error`, or pauses the run if there is none."""

    def __init__(self, stop_at=None, error=None):
        self.stop_at = stop_at
        self.error = error
        self.seen = []
        self.notes = []

    def heartbeat(self, steps):
        self.seen.append(steps)
        if steps == self.stop_at and self.error:
            raise self.error
        return steps != self.stop_at

    def note(self, message):
        self.notes.append(message)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"training.reuse_data": True}, {"model": {"factory": "nets.py:build", "source": DROPOUT}}, *OPTIMISERS],
)
@pytest.mark.parametrize(("error", "first_step"), [(None, 14), (MemoryError, 13)])
def test_a_window_resumes_from_where_it_was_saved(monkeypatch, overrides, error, first_step):
    monkeypatch.setattr(Observer, "heartbeat_seconds", 0)
    monkeypatch.setattr(curriculum, "SAVE_SECONDS", 0 if error else 1e9)
    recipe = tiny(overrides)
    store = MemoryStore()
    resumed = StepRecorder()
    with pytest.raises(error or Paused):
        trained(recipe, store, observer=StepRecorder(13, error))
    assert_same(trained(recipe, store, observer=resumed), trained(recipe))
    assert resumed.seen[0] == first_step


@pytest.mark.parametrize("kind", ["record", "weights"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-9], lambda content: b"", lambda content: content[:-1] + bytes([content[-1] ^ 1])],
    ids=["truncated", "empty", "one bit flipped"],
)
def test_a_damaged_window_is_trained_again(kind, damage):
    store = MemoryStore()
    first = trained(tiny(), store, owner="first")
    store.entries[first.keys[-1], kind] = damage(store.entries[first.keys[-1], kind])
    second = trained(tiny(), store, owner="second")
    assert reused(second) == [True, True, False]
    assert_same(first, second)


def test_a_divergence_names_its_window():
    with pytest.raises(Diverged, match="window 2"):
        trained(tiny({"curriculum.lrs": [0.01, 1e38, 0.01]}))


def test_training_continues_where_nothing_compiles(monkeypatch):
    def without_a_compiler(graph, inputs):
        raise OSError("no C++ compiler")

    monkeypatch.setattr(step, "_compiled_forward", lambda _: torch.compile(step._forward, backend=without_a_compiler))
    observer = StepRecorder()
    assert_same(trained(tiny({"training.compile": "always"}), observer=observer), trained(tiny()))
    assert "torch.compile failed" in observer.notes[0]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("a device-side assert")])
def test_an_error_in_compiled_code_is_not_taken_for_the_compilers(monkeypatch, error):
    def failing(*inputs):
        raise error

    monkeypatch.setattr(step, "_compiled_forward", lambda _: torch.compile(step._forward, backend=lambda *_: failing))
    with pytest.raises(type(error), match=str(error)):
        trained(tiny({"training.compile": "always"}))


def test_every_thread_may_compile_many_shapes(monkeypatch):
    """Tune runs each trial in a new thread."""

    def limit():
        trained(tiny({"training.compile": "always"}))
        return torch._dynamo.config.recompile_limit

    monkeypatch.setattr(step, "_compiled_forward", lambda _: step._forward)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        assert [pool.submit(limit).result() for pool in (first, second)] == [10_000] * 2


@pytest.mark.parametrize("rates", ["restart", "single", "hold"])
def test_an_adaptive_curriculum_is_recorded_as_a_schedule_that_replays(rates):
    adaptive = {"curriculum.iterations": 20, "curriculum.advance_at": 0.6, "training.lr_schedule": rates}
    adaptive |= {"task.mu": [-1, 1], "training.lr": 0.03}
    recipe = tiny(adaptive | {"training.keep_optimizer": True})
    store = MemoryStore()
    run = trained(recipe, store)
    counts = [result.iterations for result in run.results]
    assert 1 < counts[0] < 20 == counts[-1]
    assert run.results[0].window["accuracy"] > 0.5
    as_run, _ = load_recipe(schedule.as_run(recipe, counts).to_dict())
    assert_same(trained(as_run), run)
    del store.entries[run.keys[-1], "record"]
    assert_same(trained(recipe, store), run)
