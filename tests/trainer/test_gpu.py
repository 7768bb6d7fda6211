"""Training on a real GPU. These tests run only with `pytest -m gpu`."""

import itertools

import pytest
import torch
from support import ARCHITECTURES, ROOT, TINY, Heard, named, tiny, trained

from sortsweep.config.loading import load_recipe
from sortsweep.sorting.data import WindowData
from sortsweep.store.windows import MemoryStore
from sortsweep.trainer.model import build_model
from sortsweep.trainer.runtime import Runtime, choose_runtime
from sortsweep.trainer.seeding import CPU
from sortsweep.trainer.step import Stepper
from sortsweep.trainer.task import Batch

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


def test_cuda_is_the_default():
    assert choose_runtime(tiny()).device.type == "cuda"


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=named)
def test_a_step_agrees_with_the_cpu(architecture):
    recipe = tiny(architecture)
    batch = next(WindowData(recipe, 1, 1, CPU).batches())
    losses = []
    for runtime in (Runtime(CPU), Runtime(CUDA)):
        with runtime.active():
            stepper = Stepper(build_model(recipe).to(runtime.device), recipe, runtime)
            losses.append(stepper(Batch(*(tensor.to(runtime.device) for tensor in batch)), 1e-3, 0).item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_no_step_waits_for_the_device():
    recipe = tiny()
    stepper = Stepper(build_model(recipe).to(CUDA), recipe, Runtime(CUDA))
    data = WindowData(recipe, 1, 1, CUDA)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper(batch, 1e-3, step) for step, batch in enumerate(itertools.islice(data.batches(), 5))]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_shared_windows_replay_exactly():
    store = MemoryStore()
    longer = tiny({"curriculum.iterations": [2, 2, 3]})
    trained(tiny(), store, "cuda")
    assert trained(longer, store, "cuda").results[-1].metrics == trained(longer, device="cuda").results[-1].metrics


@pytest.mark.parametrize("mode", ["never", "always"])
def test_the_quick_recipe_is_learnt(mode):
    recipe, _ = load_recipe(ROOT / "recipes/quick.yaml", {"training.compile": mode})
    run = trained(recipe, device="cuda")
    assert run.runtime.compiled == (mode == "always")
    assert run.results[-1].metrics["accuracy"] > 0.9


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_a_lower_precision_changes_the_result_a_little(precision):
    rule = {"task.factory": f"{ROOT / 'search_spaces/my_rule.py'}:build", "model.width": 64, "training.lr": 1e-4}
    exact = trained(tiny(rule), device="cuda").results[-1].metrics["error"]
    lowered = trained(tiny(rule | {"training.precision": precision}), device="cuda").results[-1].metrics["error"]
    assert lowered == pytest.approx(exact, rel=0.2)
    has_tf32 = torch.cuda.get_device_capability() >= (8, 0)
    if has_tf32:
        assert lowered != exact


def test_a_sweep_trains_on_the_gpu_and_train_reuses_it(runs):
    import sortsweep

    listener = Heard()
    status = sortsweep.tune(TINY, {"training.lr": {"values": [0.01, 0.02]}}, runs=runs, listener=listener)
    assert status["counts"]["complete"] == 2
    assert "GPU each." in listener.text
    assert "eagerly" not in listener.text
    final = sortsweep.train(runs / "sweeps/sweep/best.yaml", runs=runs)
    assert final["runtime"]["device"] == "cuda"
    assert final["windows"][-1]["reused"] is True
